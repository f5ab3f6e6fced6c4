"""The plainest shift: an instrument whose gain and offset have changed, column by column.

Ranks and a kernel would both bend such a shift into one that passes for a change of class mix. So it is
looked for on the columns as they came.
"""

import numpy as np

from .._operators.products import matrix_of
from .._operators.survey import survey
from .._rows.rows import Rows, joined
from .._solvers.request import Request
from .._typing import Array
from .column_map import ColumnMap, block_of, bulk_of
from .ranks import Ranks
from .samples import copied, stepped
from .shift_test import judged_shift

DOUBTFUL = 0.2  # the p-value of "only the class mix changed" up to which a drift is looked for
_LEAST_ROWS = 50  # of the target: with fewer, a change of mix would pass for a drift
_LEVEL = 0.05


def drift_of(request: Request, source: Rows, target: Rows, rival: float) -> ColumnMap | None:
    """The map that gives the target's columns the source's means and variances, if it leaves no shift.

    It must also do better than the `rival` p-value, which is that of the columns as they are.
    """
    if target.count < _LEAST_ROWS:
        return None
    columns = np.arange(source.layout.width)
    ours, theirs = (block_of(rows.read(0, rows.count), columns) for rows in (source, target))
    (mean, deviation), (own_mean, own_deviation) = _spread(ours, source), _spread(theirs, target)
    varies = (deviation > 0) & (own_deviation > 0)
    scale = np.where(varies, deviation, 1) / np.where(varies, own_deviation, 1)
    drift = ColumnMap(columns, scale[None], (mean - scale * own_mean)[None])
    ranks = Ranks.of([ours, drift(theirs, None)])
    del ours, theirs
    samples = [copied(stepped(rows, ranks)) for rows in (source, stepped(target, drift))]
    kernel = survey(request.kernel, samples, request.seed, request.job, must_vary=False).kernel
    gram = matrix_of(kernel.in_double(), joined(samples), None, request.job)
    domains = np.repeat([0, 1], [source.count, target.count])
    shares = np.append(source.shares(), target.shares())
    pvalue = judged_shift(gram, domains, shares, np.random.default_rng(request.seed), np.ones(1))[0]
    return drift if pvalue > max(_LEVEL, 2 * rival) else None


def _spread(values: Array, rows: Rows) -> tuple[Array, Array]:
    """Each column's mean and deviation, on which no wild cell has a say."""
    low, high = bulk_of([values])
    values, shares = np.clip(values, low, high) - low, rows.shares()
    mean = shares @ values
    values -= mean
    return mean + low, np.sqrt(shares @ np.square(values, out=values))

"""The plainest shift: an instrument whose gain and offset have changed, column by column.

Ranks and a kernel would both bend such a shift into one that passes for a change of class mix. So it is
looked for on the columns as they came.
"""

from typing import NamedTuple

import numpy as np

from .._operators.products import matrix_of
from .._operators.survey import survey
from .._rows.rows import Rows, joined
from .._solvers.request import Request
from .._typing import Array
from .column_map import ColumnMap, block_of
from .drift_matching import Matching
from .ranks import Ranks
from .samples import codes_of, copied, stepped
from .shift_test import judged_shift

DOUBTFUL = 0.2  # the p-value of "only the class mix changed" up to which a drift is looked for
_LEAST_ROWS = 50  # of the target: with fewer, a change of mix would pass for a drift
_LEVEL = 0.05


class Drift(NamedTuple):
    undoing: ColumnMap | None = None
    narrowly_rejected: bool = False  # it explains the target better than a change of mix does, but not well


def drift_of(request: Request, source: Rows, target: Rows, known: Array | None, rival: float) -> Drift:
    """The map that gives the target's columns the moments of a mix of the classes, if it leaves no shift.

    `known` is that mix, if the user gave it. The map must also do better than the `rival` p-value, which is
    that of the columns as they are.
    """
    if target.count < _LEAST_ROWS:
        return Drift()
    columns, codes = np.arange(source.layout.width), codes_of(source)
    ours, theirs = (block_of(rows.read(0, rows.count), columns) for rows in (source, target))
    matching = Matching(ours, source, theirs, target)
    mix = matching.likely_mix(request.job) if known is None else known
    undoing = matching.undoing(matching.prior if mix is None else mix)
    if mix is None:  # as one class, the source brings the chance in its own mix into the test
        codes, mix = np.zeros_like(codes), np.ones(1)
    del matching
    ranks = Ranks.of([ours, undoing(theirs, None)])
    del ours, theirs
    samples = [copied(stepped(rows, ranks)) for rows in (source, stepped(target, undoing))]
    kernel = survey(request.kernel, samples, request.seed, request.job, must_vary=False).kernel
    gram = matrix_of(kernel.in_double(), joined(samples), None, request.job)
    groups = np.append(codes, np.full(target.count, len(mix)))
    shares = np.append(source.shares(), target.shares())
    pvalue = judged_shift(gram, groups, shares, np.random.default_rng(request.seed), mix)[0]
    if pvalue <= 2 * rival:
        return Drift()
    return Drift(undoing) if pvalue > _LEVEL else Drift(narrowly_rejected=True)

"""The plainest shift: an instrument whose gain and offset have changed, column by column.

Ranks and a kernel would both bend such a shift into one that passes for a change of class mix. So it is
looked for on the columns as they came.
"""

from dataclasses import replace

import numpy as np
import scipy

from .._operators.kernels import Kernel
from .._operators.products import matrix_of
from .._operators.survey import survey
from .._rows.rows import Rows, joined, rows_of
from .._runtime.resources import Job
from .._solvers.request import Request
from .._typing import Array
from .class_mix import nearest_mixture
from .column_map import FEW_ROWS, ColumnMap, block_of, bulk_of
from .discriminant import summing
from .ranks import Ranks
from .samples import codes_of, copied, stepped
from .shift_test import judged_shift, within_groups

DOUBTFUL = 0.2  # the p-value of "only the class mix changed" up to which a drift is looked for
_LEAST_ROWS = 50  # of the target: with fewer, a change of mix would pass for a drift
_LEVEL = 0.05
_ALTERNATIONS = 4  # more would wander off to mixes that explain real shifts away


def drift_of(
    request: Request, source: Rows, target: Rows, known: Array | None, rival: float
) -> ColumnMap | None:
    """The map that gives the target's columns the moments of a mix of the classes, if it leaves no shift.

    `known` is that mix, if the user gave it. The map must also do better than the `rival` p-value, which is
    that of the columns as they are.
    """
    if target.count < _LEAST_ROWS:
        return None
    columns, codes = np.arange(source.layout.width), codes_of(source)
    ours, theirs = (block_of(rows.read(0, rows.count), columns) for rows in (source, target))
    matching = _Matching(ours, source, theirs, target)
    mix = matching.likely_mix(request.job) if known is None else known
    undoing = matching.undoing(mix)
    del matching
    ranks = Ranks.of([ours, undoing(theirs, None)])
    del ours, theirs
    samples = [copied(stepped(rows, ranks)) for rows in (source, stepped(target, undoing))]
    kernel = survey(request.kernel, samples, request.seed, request.job, must_vary=False).kernel
    gram = matrix_of(kernel.in_double(), joined(samples), None, request.job)
    groups = np.append(codes, np.full(target.count, len(mix)))
    shares = np.append(source.shares(), target.shares())
    pvalue = judged_shift(gram, groups, shares, np.random.default_rng(request.seed), mix)[0]
    return undoing if pvalue > max(_LEVEL, 2 * rival) else None


class _Standardised:
    """Columns with mean 0 and deviation 1, on which no wild cell has had a say."""

    def __init__(self, values: Array, rows: Rows) -> None:
        (low, high), self.shares = bulk_of([values]), rows.shares()
        self.values = values = np.clip(values, low, high)
        values -= low
        values -= (mean := self.shares @ values)
        self.mean, self.deviation = mean + low, np.sqrt(np.einsum("i,ij,ij->j", self.shares, values, values))
        values /= np.where(self.deviation > 0, self.deviation, 1)
        self.rows = rows_of(values, rows.name, replace(rows.layout, storage="dense", single=False))


class _Matching:
    def __init__(self, ours: Array, source: Rows, theirs: Array, target: Rows) -> None:
        self._source, codes = _Standardised(ours, source), codes_of(source)
        self._prior, values = np.bincount(codes, self._source.shares), self._source.values
        self._averaging = summing(codes, within_groups(codes, self._source.shares), len(self._prior))
        self._means, self._squares = self._averaging @ values, self._averaging @ values**2
        self._target = _Standardised(theirs, target)

    def _to_mixture(self, mix: Array) -> ColumnMap:
        """Between the standardised columns."""
        mean = mix @ self._means
        deviation = np.sqrt(np.maximum(mix @ self._squares - mean**2, 0))
        return ColumnMap(np.arange(len(mean)), deviation[None], mean[None])

    def likely_mix(self, job: Job) -> Array:
        """Even two halves of one table differ in their mix, by enough to leave tight classes misplaced.

        It stays within such chance, as with free gains a part of the classes can be stretched over them all.
        """
        source, target, mix = self._source.rows, self._target.rows, self._prior
        if target.count < FEW_ROWS * len(mix):
            return mix
        kernel = Kernel("rbf", 0.5 / max(1, int(np.count_nonzero(self._source.deviation))))
        classes = self._averaging @ (self._averaging @ matrix_of(kernel, source, None, job)).T
        for _ in range(_ALTERNATIONS):
            cross = matrix_of(kernel, source, stepped(target, self._to_mixture(mix)), job)
            mix = nearest_mixture(classes, self._averaging @ (cross @ self._target.shares))
        noise = sum(side.shares @ side.shares for side in (self._source, self._target))
        chi_square = np.sum((mix - self._prior) ** 2 / ((mix + self._prior) / 2)) / noise
        return mix if scipy.special.chdtrc(len(mix) - 1, chi_square) > _LEVEL else self._prior

    def undoing(self, mix: Array) -> ColumnMap:
        source, target, between = self._source, self._target, self._to_mixture(mix)
        wanted = source.deviation * between.scale[0]
        varies = (wanted > 1e-6 * source.deviation) & (target.deviation > 0)
        scale = np.where(varies, wanted, 1) / np.where(varies, target.deviation, 1)
        shift = source.mean + source.deviation * between.shift[0] - scale * target.mean
        return replace(between, scale=scale[None], shift=shift[None])

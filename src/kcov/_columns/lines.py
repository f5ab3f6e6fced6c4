"""The line that takes each column of a target onto the source's.

Point masses and wild cells are set aside, and the rest get the source's mean and deviation. Those are linear
in the rows, so columns that go together err together, and a model that reads their differences still can.
A column that starts at an origin, as amounts and counts do, gets a gain alone, from its quantiles.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy

from .._typing import Array
from .cells import REPEATED, Cells, refuse_huge, search
from .steps import LARGEST, Affine, Line, Steps, packed

_SLICES = 24  # of equal weight, whose means serve as a column's quantiles
_FENCE = 3.5  # from the middle, in ranges between the outer deciles: 9 deviations of a normal column
_OWN_MODE = 0.06  # a larger share of far cells is a mode of its own
_LIKE_KURTOSIS = 2  # the ratio of two kurtoses, up to which both columns have a like tail
_SLIP_RANGES, _RARE = 300, 0.01  # even in a true tail, a few cells that lie this many ranges out are slips
_HEAVY = 0.1  # the share of a point mass that no sample would miss
_NEAR_ZERO = 0.1  # in deviations: a column whose lowest cells are this near 0 starts there
_SKEWED = 0.7  # the median over the mean, under which a deviation is too noisy to give a gain
_SURE_ERRORS = 2.5  # standard errors
_FALSE_DISCOVERIES = 0.01  # their share of the columns that are found to have moved
_MISFIT = 0.06  # in deviations, beyond noise, up to which a line fits
_USUAL_MISFIT = 3  # times the median column's misfit, which is allowed beside that
_MEDIAN_SQUARE = 0.455  # of a standard normal variable
_OUTLYING = 12  # squared deviations, from which a column's change is more likely its own than the common one
_LEAST_DIVISOR = 1e-300


class ColumnMoments(NamedTuple):
    mean: Array
    deviation: Array
    noise: Array  # one over the effective number of cells; 0 for an empty column


@dataclass(frozen=True, eq=False)
class Bulk:
    """One domain's cells without their point masses and wild ones, ready for any weights on the rows."""

    cells: Cells
    middle: Array  # (columns,); sums about it do not cancel
    centred: Array  # (columns, rows), 0 for a missing cell

    @staticmethod
    def of(cells: Cells) -> "Bulk":
        middle = np.nan_to_num(cells.quantiles(0.5)[0])
        return Bulk(cells, middle, np.where(cells.missing, 0, cells.values - middle[:, None]))

    def moments(self, weights: Array) -> ColumnMoments:
        shares = self.cells.shares(weights)
        mean = np.einsum("ij,ij->i", shares, self.centred)
        variance = np.einsum("ij,ij,ij->i", shares, self.centred, self.centred) - mean**2
        deviation = np.sqrt(np.where(variance > 1e-12 * mean**2, variance, 0))
        return ColumnMoments(self.middle + mean, deviation, np.einsum("ij,ij->i", shares, shares))

    @cached_property
    def kurtosis(self) -> Array:
        counts = np.maximum(self.cells.counts, 1)
        moves = np.where(self.cells.missing, 0, self.centred - (self.centred.sum(axis=1) / counts)[:, None])
        squares = _ratio(moves, np.abs(moves).max(axis=1, keepdims=True)) ** 2
        return _ratio(counts * np.einsum("ij,ij->i", squares, squares), squares.sum(axis=1) ** 2)

    def slices(self, weights: Array, chosen: Array | slice = np.s_[:]) -> Array:
        """The means of slices of equal weight, ascending, (chosen columns, slices)."""
        shares, values = self.cells.of_columns(chosen).shares(weights), self.centred[chosen]
        ends, sums = shares.cumsum(axis=1), (shares * values).cumsum(axis=1)
        edges = np.tile(np.linspace(0, 1, _SLICES + 1), (len(ends), 1))
        last = np.minimum(search(ends, edges - 1e-12), ends.shape[1] - 1)
        ends, sums, values = (np.take_along_axis(own, last, axis=1) for own in (ends, sums, values))
        means = np.diff(sums - (ends - edges) * values) * _SLICES
        return np.maximum.accumulate(means, axis=1) + self.middle[chosen, None]


@dataclass(frozen=True, eq=False)
class Matching:
    """The cells of both domains, sorted once, from which lines follow for any weights on the source."""

    columns: Array
    source: Bulk
    target: Bulk
    target_weights: Array
    origins: Array  # values that a gain alone would take onto each other, (2, columns); NaN if there are none
    anchored: Array  # whether the line must pass through the origins
    kept: Array  # the values that a line leaves as they are, (columns, k), padded with NaN
    floored: Array  # as in `Line`
    outside: Array  # the share of the target's cells in a point mass that moves with the line
    carried: Array  # the offset of a column in which the target has no cells to go by

    @staticmethod
    def of(
        columns: Array, source: Cells, target: Cells, weights: Array, carried: Array | float = 0.0
    ) -> "Matching":
        """The matching of cells that hold no codes. `weights` are the target's."""
        ends = [[cells.inwards(end, np.zeros(1, np.intp)) for cells in (source, target)] for end in (0, 1)]
        values, counts = np.moveaxis(np.array(ends)[..., 0], 2, 0)  # (low or high, domain, columns)
        shared = (values[:, 0] == values[:, 1]) & (counts.min(axis=1) > 1)
        # A mass at an end that has another value in each domain moves with the line.
        heavy = (counts >= np.maximum(REPEATED, _HEAVY * np.array([source.counts, target.counts]))).all(
            axis=1
        )
        at_top = (shared | heavy)[1] & (counts[1, 0] > 2 * counts[0, 0]) & ~shared[0]
        paired, mass = np.where(at_top, heavy[1], (shared | heavy)[0]), np.where(at_top, values[1], values[0])
        zero = target.has_spike_at_zero() & ~(paired & (mass[1] == 0))
        kept = np.where([*shared, zero], [*values[:, 0], np.zeros(len(columns))], np.nan).T
        source, target = _tamed(source, target)
        refuse_huge(target)
        bulks = [
            Bulk.of(cells.without(cells.among(np.column_stack([kept, np.where(paired, own, np.nan)]))))
            for cells, own in zip((source, target), mass, strict=True)
        ]
        low, high = values
        origins = np.where(paired, mass, np.where((low >= 0).all(axis=0), 0, np.nan))
        anchored = paired | (_is_amount(bulks[0]) & _is_amount(bulks[1]) & ~np.isnan(origins[0]))
        outside = (paired & (mass[0] != mass[1])) * target.count_of(mass[1]) / np.maximum(target.counts, 1)
        # A negative cell in later rows of a column that had none may be a code, which must stay in sight.
        floored = np.where(low[0] >= 0, np.where(low[1] < 0, 2 * low[1] - high[1], 0), LARGEST)
        return Matching(
            columns,
            bulks[0],
            bulks[1],
            weights,
            origins,
            anchored,
            kept,
            floored,
            outside,
            carried + np.zeros(len(columns)),
        )

    @cached_property
    def target_moments(self) -> ColumnMoments:
        return self.target.moments(self.target_weights)

    @cached_property
    def _target_heights(self) -> Array:
        return np.abs(
            self.target.slices(self.target_weights, self.anchored) - self.origins[1, self.anchored, None]
        )

    def lines(self, weights: Array) -> "Lines":
        """The lines to the source with these weights on its rows."""
        source, target = self.source.moments(weights), self.target_moments
        known = (source.noise > 0) & (target.noise > 0)
        scaled = known & (source.deviation > 0) & (target.deviation > 0)
        log_gain = np.log(
            np.divide(source.deviation, target.deviation, out=np.ones(len(known)), where=scaled)
        )
        noise = source.noise + target.noise
        gain_noise = noise * np.maximum(np.maximum(self.source.kurtosis, self.target.kurtosis) - 1, 1) / 4
        level = np.where(known, source.mean, target.mean + self.carried)

        through = self.anchored
        heights = np.abs(self.source.slices(weights, through) - self.origins[0, through, None])
        gains, variance = _log_gains(np.array([heights, self._target_heights]))
        log_gain[through], gain_noise[through] = gains * known[through], variance * noise[through]
        centre = target.mean + self.outside * np.nan_to_num(self.origins[1] - target.mean)
        level[through] = (self.origins[0] + np.exp(log_gain) * (centre - self.origins[1]))[through]
        return Lines(self, weights, centre, level, log_gain, source.deviation, noise, gain_noise)


@dataclass(frozen=True, eq=False)
class Lines:
    """For each column, the line source = level + exp(log_gain) (target - centre). Arrays are (columns,)."""

    matching: Matching
    weights: Array  # of the source's rows
    centre: Array
    level: Array
    log_gain: Array
    deviation: Array  # the source's
    noise: Array  # the sampling variance of the level, in squared deviations
    gain_noise: Array

    @property
    def columns(self) -> Array:
        return self.matching.columns

    @cached_property
    def _plainest(self) -> tuple[Array, Array, Array]:
        """The gain, the offset and the variance of the log gain, without what noise explains."""
        anchored, scale = self.matching.anchored, np.exp(self.log_gain)
        gain = np.where(self.log_gain**2 > _SURE_ERRORS**2 * self.gain_noise, scale, 1)
        offset, lever = self.level - gain * self.centre, gain**2 * self.gain_noise * self.centre
        noise = self.noise * self.deviation**2 + lever * self.centre
        # Most changes of unit have no offset, and the means then give a far sharper gain.
        means = _ratio(self.level * np.sign(self.centre), np.abs(self.centre))
        sharper = _ratio(self.noise * self.deviation**2, self.level**2)
        alone = (
            (gain != 1) & (offset**2 < _SURE_ERRORS**2 * noise) & (means > 0) & (sharper < self.gain_noise)
        )
        gain = np.where(alone & ~anchored, means, gain)
        origins = np.where(anchored, self.matching.origins, 0)
        offset = np.where(alone | anchored, origins[0] - gain * origins[1], offset)
        return gain, offset, np.where(alone & ~anchored, sharper, self.gain_noise)

    @property
    def gain(self) -> Array:
        """The gain of the plainest line, source = gain * target + offset. It is 1 if in doubt."""
        return self._plainest[0]

    @property
    def offset(self) -> Array:
        return self._plainest[1]

    @property
    def error(self) -> Array:
        """The standard error of the log of `gain`."""
        return np.sqrt(self._plainest[2])

    @cached_property
    def moved(self) -> Array:
        """Whether each line differs from the identity beyond its error."""
        origins, anchored = self.matching.origins, self.matching.anchored
        offsets = _ratio((self.level - self.centre) ** 2, self.noise * self.deviation**2)
        offsets = np.where(anchored, np.where(origins[0] == origins[1], 0, np.inf), offsets)
        scores = (offsets + _ratio(self.log_gain**2, self.gain_noise + 1e-6)) * (self.matching.carried == 0)
        # Benjamini and Hochberg's rule: the more columns moved, the less each must show.
        limits = -2 * np.log(_FALSE_DISCOVERIES * np.arange(len(scores), 0, -1) / max(1, len(scores)))
        return scores > limits[np.sort(scores) > limits].min(initial=LARGEST)

    @cached_property
    def misfit(self) -> Array:
        """How far the corrected quantiles lie from the source's beyond their noise, in deviations."""
        matching, ranks = self.matching, np.arange(_SLICES)
        wanted = matching.source.slices(self.weights)
        scale, shift = np.where(matching.anchored, (self.gain, self.offset), self.undone())[:, :, None]
        found = scale * matching.target.slices(matching.target_weights) + shift
        # Noise is a band of ranks, whatever the shape. It is wider where a miss would cost a whole level.
        noise = self.noise * np.where(matching.source.cells.distinct < _SLICES, 4, 1)
        reach, bounds = np.sqrt(np.outer(noise, (ranks + 0.5) * (_SLICES - ranks - 0.5))), []
        for places in (ranks - reach, ranks + reach):
            below = np.floor(places).clip(0, _SLICES - 2).astype(np.intp)
            first, second = (np.take_along_axis(wanted, below + step, axis=1) for step in (0, 1))
            bounds.append(first + (places - below) * (second - first))
        return _ratio(np.abs(found - np.clip(found, *bounds)).mean(axis=1), self.deviation)

    @property
    def fits(self) -> Array:
        """Whether a line explains each column. If none does, its shape has changed."""
        # Where the population drifts, every shape does a little. Nor should that hide a change of unit.
        usual = np.sort(np.append(self.misfit, 0))[len(self.misfit) // 2]
        return self.misfit < _MISFIT + _USUAL_MISFIT * usual + _MISFIT * np.abs(np.log(self.gain)) * (
            self.offset == 0
        )

    def outlying(self) -> Array:
        """The probability that each column's change is an outlier among those of all, (columns,)."""
        scores = np.zeros(len(self.columns))
        offsets = _ratio(self.level - self.centre, self.deviation)
        for change, noise in ((offsets, self.noise), (self.log_gain, self.gain_noise)) if len(scores) else ():
            scores += _ratio(change**2, np.median(change**2) / _MEDIAN_SQUARE + noise)
        return scipy.special.expit((scores - _OUTLYING) / 2)

    def undone(self, offsets: Array | float = 1.0, gains: Array | float = 1.0) -> tuple[Array, Array]:
        """The scales and the shifts that undo these fractions of each column's offset and gain."""
        scale = np.exp(gains * self.log_gain)
        return scale, self.centre * (1 - scale) + offsets * (self.level - self.centre)

    def step(self, offsets: Array | float = 1.0, gains: Array | float = 1.0) -> Steps:
        """The steps that undo these fractions of each column's offset and gain. Shared masses stay."""
        (scale, shift), kept = self.undone(offsets, gains), self.matching.kept
        plain = np.asarray(np.isnan(kept).all(axis=1))
        steps = (
            Affine.of(self.columns[plain], scale[plain], shift[plain]),
            self.line(~plain, scale, shift),
        )
        return tuple(step for step in steps if len(step.columns))

    def line(self, chosen: Array, scale: Array, shift: Array, *codes: Array) -> Line:
        """The step on the chosen columns that keeps their shared point masses, their sign and these codes."""
        kept = packed(np.hstack([self.matching.kept, *codes])[chosen])
        return Line(self.columns[chosen], scale[chosen], shift[chosen], kept, self.matching.floored[chosen])


def _ratio(above: Array, below: Array) -> Array:
    """The quotient, which is 0 where the divisor is."""
    return above / np.where(below > 0, below, np.inf)


def _log_gains(heights: Array) -> tuple[Array, Array]:
    """The log ratio of two sets of positive slices, (2, columns, slices), and its variance for one row.

    It is a ratio of means below the geometric mean, and a mean of logarithms above it. The slices show about
    two thirds of its variance.
    """
    logs = np.log(np.maximum(heights, _LEAST_DIVISOR))
    typical = logs.mean(axis=2, keepdims=True)
    heights = np.exp((logs - typical).clip(-50, 50))
    emphasis = 1 / (1 + heights.mean(axis=0))
    sums = (emphasis * heights).sum(axis=2, keepdims=True)
    influence = (
        _SLICES * emphasis[:, 1:] * np.diff(heights, prepend=heights[..., :1])[..., 1:] / sums
    ).cumsum(axis=2)
    return np.subtract(*(typical + np.log(sums)))[:, 0], 1.5 * influence.var(axis=2).max(axis=0)


def _tamed(*domains: Cells) -> list[Cells]:
    """Each domain's cells without wild ones. Far cells are a true tail if the other domain has one too."""
    fences = []
    for cells in domains:  # each value counts once here, so that ties do not draw the fences in
        deciles = np.rint(np.outer(np.maximum(cells.distinct - 1, 0), [0.1, 0.9])).astype(np.intp)
        low, high = cells.inwards(0, deciles)[0].T
        fences.append(((low + high) / 2, high - low))
    ends = [
        _ratio(np.abs(cells.quantiles(0, 1) - middle), unit)
        for cells, (middle, unit) in zip(domains, fences, strict=True)
    ]
    some = np.flatnonzero((np.vstack(ends) > _FENCE).any(axis=0))
    parts = [cells.of_columns(some) for cells in domains]
    reaches = [
        _ratio(np.abs(cells.values - middle[some, None]), unit[some, None])
        for cells, (middle, unit) in zip(parts, fences, strict=True)
    ]
    far = [_if_few(reach > _FENCE, _OWN_MODE) for reach in reaches]
    before = np.min([Bulk.of(cells).kurtosis for cells in parts], axis=0)
    after = np.min(
        [Bulk.of(cells.without(own)).kurtosis for cells, own in zip(parts, far, strict=True)], axis=0
    )
    tamed = []
    for cells, own, reach in zip(domains, far, reaches, strict=True):
        wild = np.zeros(cells.values.shape, bool)
        wild[some] = np.where(
            (before > _LIKE_KURTOSIS * after)[:, None], _if_few(reach > _SLIP_RANGES, _RARE), own
        )
        tamed.append(cells.without(wild))
    return tamed


def _if_few(found: Array, share: float) -> Array:
    """A mask of cells, in the columns where it holds less than this share of them."""
    return found & (found.mean(axis=1, keepdims=True) < share)


def _is_amount(bulk: Bulk) -> Array:
    """Whether a column starts at 0 and has a long tail, (columns,)."""
    moments = bulk.moments(np.ones(bulk.centred.shape[1]))
    least = bulk.cells.quantiles(0)[0]
    return (least > 0) & (least < _NEAR_ZERO * moments.deviation) & (bulk.middle < _SKEWED * moments.mean)

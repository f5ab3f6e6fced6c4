"""The one test of whether each column differs between two samples, and by how much.

Each test compares the mean of a bounded score, so that no few cells decide. A number has six scores: four
Legendre polynomials of its rank (Neyman's smooth test), and two for the tails. A level of a category, and a
missing cell, has its indicator. Inside this file a table is (columns, rows), with the source's rows first.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy

from .._typing import Array
from .dependence import copy_groups, dot, ratio, serial, sorted_blocks

FALSE_ALARMS = 0.025  # over all the columns
LEAST_DISTANCE = 0.05  # deviations
PER_SHARE = 2.5  # deviations: about the offset that moves as many rows as a change in shares does
_SCORES = 6
_PLAINLY_CHANCE = 0.05
_TESTED_LEVELS = 32  # the commonest are tested one by one, and so is any with this many cells
_TRIMMED, _FAR_RANGES = 500, 10  # one cell in so many is trimmed from a range, and so many out one is wild
_CELLS = 2**15  # tested at once


class Differences(NamedTuple):
    """How each column differs between two samples. Each field is (columns,)."""

    pvalue: Array  # of the values that are present
    if_shuffled: Array  # the same if the rows were independent, where they are evidently a series
    size: Array  # the Wasserstein distance; for a category or a flag, the share of rows with another value
    distance: Array  # without units: about the offset in deviations that changes as much
    discrete: Array  # whether it is a category or a flag
    missing: Array  # the target's share of missing cells less the source's
    missing_pvalue: Array
    missing_distance: Array

    def moved(self, false_alarms: float = FALSE_ALARMS) -> Array:
        """Whether the values moved, (columns,), at this chance of any false alarm among the columns."""
        return (self.pvalue * len(self.pvalue) < false_alarms) & (self.distance >= LEAST_DISTANCE)

    def gaps_moved(self, false_alarms: float = FALSE_ALARMS) -> Array:
        """Whether the share of missing cells moved, (columns,)."""
        sure = self.missing_pvalue * len(self.pvalue) < false_alarms
        return sure & (self.missing_distance >= LEAST_DISTANCE)


class _Sampling(NamedTuple):
    """What the tests of all columns know of the rows."""

    sides: tuple[slice, slice]
    weights: Array
    blocks: list[Array | None]  # of each side, if it is sorted
    groups: Array  # of copies
    copies: float  # the variance inflation by those

    def signed(self, present: Array) -> Array:
        """Weights, (columns, rows), that give the target's mean of the present cells less the source's."""
        signed = present * self.weights
        for side, sign in zip(self.sides, (-1, 1), strict=True):
            signed[:, side] *= ratio(np.array(sign), signed[:, side].sum(axis=1, keepdims=True))
        return signed

    def pooled(self, signed: Array) -> Array:
        """Weights, (columns, rows), that give the mean of both samples, each by its effective size."""
        pooled = np.abs(signed)
        for side, other in zip(self.sides, self.sides[::-1], strict=True):
            pooled[:, side] *= ratio(dot(signed[:, other], signed[:, other]), dot(signed, signed))[:, None]
        return pooled


def differences(
    source: Array,
    target: Array,
    categorical: Array | None = None,
    weights: tuple[Array | None, Array | None] = (None, None),
) -> Differences:
    """How each column differs between two samples of (rows, columns), in which NaN is a missing cell.

    The rows keep their order, as they may be a series. `categorical` masks the columns of level numbers.
    Blank any counter first, or the rows pass for sorted by it.
    """
    count, width = len(source) + len(target), source.shape[1]
    categorical = np.zeros(width, bool) if categorical is None else categorical
    design = _design([source, target], categorical, weights)
    found, step = np.zeros((len(Differences._fields), width)), max(1, _CELLS // count)
    for kind, test in ((~categorical, _of_numbers), (categorical, _of_levels)):
        for start in range(0, np.count_nonzero(kind), step):
            block = np.flatnonzero(kind)[start : start + step]
            values = np.empty((len(block), count))
            np.concatenate([source[:, block].T, target[:, block].T], axis=1, out=values)
            found[:, block] = [*test(values, design), *_of_gaps(np.isnan(values), design)]
    result = Differences(*found)
    return result._replace(discrete=result.discrete > 0)


def means_differ(source: Array, target: Array) -> Array:
    """The p-value and the variance inflation of each column's mean, (2, columns), for bounded scores."""
    design = _design([source, target], np.zeros(source.shape[1], bool), (None, None))
    scores = np.vstack([source, target]).T
    return np.asarray(_mean_test(scores, design.signed(np.ones(scores.shape)), design)[::2])


def _design(
    samples: list[Array], categorical: Array, weights: tuple[Array | None, Array | None]
) -> _Sampling:
    shares = [
        np.full(len(values), 1 / len(values)) if own is None else own / own.sum()
        for values, own in zip(samples, weights, strict=True)
    ]
    # A column of many levels cannot show that its own repeats are copies.
    many = categorical & (np.fmax(*(np.fmax.reduce(values) for values in samples)) >= _TESTED_LEVELS)
    groups, signed = copy_groups(samples, np.flatnonzero(~many)), np.append(-shares[0], shares[1])
    # Rows that repeat by chance fall in either sample, and cancel here.
    copies = max(1.0, (np.bincount(groups, signed) ** 2).sum() / (signed @ signed))
    sides = slice(len(samples[0])), slice(len(samples[0]), None)
    return _Sampling(sides, np.abs(signed), list(map(sorted_blocks, samples)), groups, copies)


def _mean_test(score: Array, signed: Array, design: _Sampling, excess: float = 1.0) -> Array:
    """The `pvalue`, `if_shuffled` and `inflation` of each score's mean, (3, scores).

    A score must pass as in a permutation test, and again by its spread within each sample, as a series.
    `excess` is a known factor on the variance.
    """
    pooled, gap, noise = design.pooled(signed), dot(signed, score), dot(signed, signed)
    lopsided = ratio(dot(signed * signed, signed), noise**1.5) * np.sign(gap)

    def deviate(centred: Array, inflation: Array) -> Array:
        """The gap in standard errors, less what the skew of rare values in a small sample explains."""
        variance, toward = dot(pooled * centred, centred), np.maximum(centred * np.sign(lopsided)[:, None], 0)
        skew = abs(lopsided) * ratio(dot(pooled * toward, toward * toward), variance**1.5)
        skew = np.maximum(skew * np.sqrt(inflation), 1e-4)
        z = skew * abs(gap) / np.sqrt(excess * noise * inflation * variance + 1e-24)
        return np.asarray(np.sqrt(2 * np.maximum((1 + z) * np.log1p(z) - z, 0)) / skew)  # Poisson's deviance

    shuffled = deviate(score - dot(pooled, score)[:, None], np.full(len(gap), design.copies))
    within = np.hstack([score[:, s] - dot(abs(signed[:, s]), score[:, s])[:, None] for s in design.sides])
    within *= (signed != 0) & (abs(within) > 1e-12)  # a constant's round-off would look like a series
    found = [serial(within[:, s], blocks) for s, blocks in zip(design.sides, design.blocks, strict=True)]
    own, freedoms, evident = np.array(found).transpose(1, 0, 2)
    # If nothing moved both samples are the same series, and the longer shows more of it.
    squares = np.array([dot(within[:, side], within[:, side]) for side in design.sides])
    shares = ratio(squares, squares.sum(axis=0))
    noises = np.array([dot(signed[:, side], signed[:, side]) for side in design.sides])
    borrowed = np.minimum(noises * (shares * own).sum(axis=0), np.maximum(1, noises * own))
    spread = np.minimum(1, ratio(shares * noises * noise, noises.prod(axis=0)))  # each one's, of the pooled
    inflation = ratio(np.maximum(borrowed, noises * own * evident * spread).sum(axis=0), noise)
    inflation = np.maximum(inflation, design.copies)
    freedom = 1 / np.maximum((shares**2 / freedoms).sum(axis=0), 1e-9)
    plain = np.where(noises.all(axis=0), 2 * scipy.special.ndtr(-shuffled), 1)
    pvalue = np.maximum(plain, 2 * scipy.special.stdtr(freedom, -deviate(within, inflation)))
    return np.array([pvalue, np.where(evident.any(axis=0), plain, pvalue), inflation])


def _share_distance(before: Array, after: Array) -> Array:
    """The distance between two shares. By the arcsine, a rare event counts by its ratio."""
    angles = 2 * np.arcsin(np.sqrt(np.clip([before, after], 0, 1)))
    return np.asarray(np.maximum(PER_SHARE * abs(after - before), abs(angles[1] - angles[0])))


def _of_gaps(gaps: Array, design: _Sampling) -> Array:
    """The last three fields of `Differences`, from masks of the missing cells."""
    before, after = (gaps[:, side] @ design.weights[side] for side in design.sides)
    pvalue, some = np.ones(len(gaps)), gaps.any(axis=1) & ~gaps.all(axis=1)
    if some.any():
        test = _mean_test(gaps[some].astype(float), design.signed(np.ones(gaps[some].shape)), design)
        pvalue[some] = np.where(before[some] > 0, test[0], test[1])  # one outage is news if there was none
    return np.array([after - before, pvalue, _share_distance(before, after)])


def _rounded_alike(values: Array, count: int) -> Array:
    """The values, (columns, rows), as coarse as the first `count` rows or the others were stored."""
    with np.errstate(over="ignore"):
        single = values.astype(np.float32)
    exact = (single == values) | np.isnan(values)
    is_single = (exact[:, :count].all(axis=1) | exact[:, count:].all(axis=1)) & ~np.isinf(single).any(axis=1)
    # Without its last eight bits, 0.1 + 0.2 is 0.3.
    double = ((values.view(np.uint64) + np.uint64(128)) & ~np.uint64(255)).view(np.float64)
    return np.where(is_single[:, None], single, double)


def _quantiles(values: Array) -> Array:
    """Each column's trimmed minimum, first decile, median, last decile and trimmed maximum, (5, columns)."""
    last = np.maximum(np.count_nonzero(~np.isnan(values), axis=1) - 1, 0)
    tail = np.minimum(1 + last // _TRIMMED, last // 2)
    places = np.array([tail, last // 10, last // 2, last - last // 10, last - tail])
    return np.nan_to_num(np.take_along_axis(np.sort(values), places.T, axis=1).T)


def _of_numbers(values: Array, design: _Sampling) -> list[Array]:
    """The first five fields of `Differences` for numeric columns."""
    source, present = design.sides[0], ~np.isnan(values)
    values, signed = _rounded_alike(values, source.stop), design.signed(present)
    marks = np.array([_quantiles(values[:, side]) for side in design.sides])[..., None]
    low, high = marks[:, 0].min(axis=0), marks[:, 4].max(axis=0)
    wild = (abs(values - (low + high) / 2) > _FAR_RANGES * (high - low)) & (high > low)
    _, first, centre, last, _ = marks[0 if source.stop >= min(100, values.shape[1] / 2) else 1]
    np.clip(values, low, high, out=values, where=wild)
    values = np.where(present, values - centre, 0)
    span = np.ptp(values, axis=1)
    values = ratio(values, span[:, None])  # so that no square overflows
    pooled = design.pooled(signed)
    ranks, distinct, area, moved = _ranked(values, signed, pooled)
    tails = np.arcsinh(ratio(values, np.where(last > first, ratio((last - first) / 2, span[:, None]), 1)))
    best, largest = np.zeros(values.shape), np.zeros(len(values))
    for score in _scores(ranks, tails):
        variance = dot(pooled * score, score) - dot(pooled, score) ** 2
        strength = ratio(dot(signed, score) ** 2, variance - 1e-12)
        best[strength > largest], largest = score[strength > largest], np.maximum(strength, largest)
    test = np.tile(2 * scipy.special.ndtr(-np.sqrt(ratio(largest, dot(signed, signed)))), (2, 1))
    if (suspect := test[0] < _PLAINLY_CHANCE).any():  # the full test only ever raises a p-value
        test[:, suspect] = _mean_test(best[suspect], signed[suspect], design)[:2]
    test = np.minimum(1, test * np.clip(distinct - 1, 1, _SCORES))

    shares = [abs(signed[:, side]) for side in design.sides]
    before, after = (dot(own, values[:, side]) for own, side in zip(shares, design.sides, strict=True))
    deviation = np.sqrt(dot(shares[0], (values[:, source] - before[:, None]) ** 2))
    deviation = np.where(deviation > 1e-14, deviation, values.std(axis=1))
    # A long tail swells the deviation and leaves the ranks.
    distance = np.maximum(ratio(moved, deviation), PER_SHARE * area)
    flag, least = distinct <= 2, values.min(axis=1)
    distance = np.where(flag, _share_distance(before - least, after - least), distance)
    both = shares[0].any(axis=1) & shares[1].any(axis=1)
    return [*test, moved * np.where(flag, 1, span) * both, distance * both, flag]


def _scores(ranks: Array, tails: Array) -> Iterator[Array]:
    square = ranks * ranks
    yield from (ranks, square, tails, abs(tails))
    yield ranks * (square - 0.6)
    yield square * (square - 6 / 7)


def _ranked(values: Array, signed: Array, pooled: Array) -> tuple[Array, Array, Array, Array]:
    """The midranks from -1 to 1, (columns, rows), and three figures of each column, (columns,).

    They count its distinct values, and give the area between its two distribution functions over the ranks
    and over the values.
    """
    order = np.argsort(values) + values.shape[1] * np.arange(len(values))[:, None]
    steps, weights = (
        np.diff(values.take(order), append=np.inf),
        np.array([signed.take(order), pooled.take(order)]),
    )
    ends, distinct = weights.cumsum(axis=2), np.count_nonzero(steps, axis=1)
    middles = ends - weights / 2
    if (tied := distinct < values.shape[1]).any():
        lasts = np.flatnonzero(steps[tied])  # of the runs of equal values, in all those columns
        lengths = np.diff(lasts, prepend=-1)
        for middle, end, own in zip(middles, ends, weights, strict=True):
            runs = end[tied].take(lasts) - np.add.reduceat(own[tied].ravel(), lasts + 1 - lengths) / 2
            middle[tied] = np.repeat(runs, lengths).reshape(-1, values.shape[1])
    ranks = np.empty(values.shape)
    ranks.ravel()[order.ravel()] = 2 * middles[1].ravel() - 1
    return ranks, distinct, dot(abs(middles[0]), weights[1]), dot(abs(ends[0, :, :-1]), steps[:, :-1])


def _of_levels(values: Array, design: _Sampling) -> list[Array]:
    """The first five fields of `Differences` for categories.

    Beside the level that changed most, a column of many has Pearson's statistic, as the mean of a score:
    how far each row's level leans to the target, among the rows that are no copy of it.
    """
    signed = design.signed(~np.isnan(values))
    pooled, (best, leans) = design.pooled(signed), np.zeros((2, *values.shape))
    counts, tried, sizes, distances = np.zeros((4, len(values)))
    for index, column in enumerate(values):
        levels = np.unique(np.nan_to_num(column, nan=-2), return_inverse=True)[1]
        gaps, shares = np.bincount(levels, signed[index]), np.bincount(levels, pooled[index])
        tried[index] = max(_TESTED_LEVELS, int(np.count_nonzero(np.bincount(levels) >= _TESTED_LEVELS)))
        common = np.argsort(-shares, kind="stable")[: int(tried[index])]
        best[index] = levels == common[ratio(gaps**2, shares * (1 - shares))[common].argmax()]
        counts[index] = np.count_nonzero(shares)
        if counts[index] > _TESTED_LEVELS:
            own = np.unique(design.groups * len(gaps) + levels, return_inverse=True)[1]
            leans[index] = ratio(gaps[levels] - np.bincount(own, signed[index])[own], shares[levels])
        filled = min(design.weights[side] @ ~np.isnan(column[side]) for side in design.sides)
        before = np.bincount(levels, np.maximum(-signed[index], 0))
        # Among many levels, chance alone gives many rows another value.
        chance = min(0.9, np.sqrt(shares * (signed[index] @ signed[index]) / (2 * np.pi)).sum())
        chance *= counts[index] > _TESTED_LEVELS
        sizes[index] = filled * max(0, abs(gaps).sum() / 2 - chance) / (1 - chance)
        distances[index] = _share_distance(filled * before, filled * (before + gaps))[common].max()
    test = _mean_test(best, signed, design)[:2] * np.where(counts > 2, np.minimum(counts, tried), 1)
    many = counts > _TESTED_LEVELS
    if many.any():
        # Each pair of rows counts twice in this mean, and its tail is longer than a normal one.
        scores = ratio(leans[many], abs(leans[many]).max(axis=1, keepdims=True))
        whole = _mean_test(scores, signed[many], design, excess=3.0)
        whole[:2, dot(signed[many], scores) < 0] = 1
        test[:, many] = 2 * np.minimum(test[:, many], whole[:2])
    return [*np.minimum(1, test), sizes, np.maximum(PER_SHARE * sizes, distances), np.ones(len(values))]

"""How one column differs between two samples: whether beyond chance, by how much, and in what way."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import scipy

from .._typing import Array
from .lines import plainest_line
from .serial import variance_inflation

LEAST_DISTANCE = 0.05  # deviations
PER_SHARE = 2.5  # deviations: about the offset that moves as many rows as a change in shares does
_SURE = 3.0  # standard errors
_LEVELS = 32  # of a category, that are tested one by one
_LEAST_BEND = 0.1  # deviations that a line leaves, from which the shape changed


class Test(NamedTuple):
    pvalue: float
    if_shuffled: float  # the p-value if the rows were independent


class Finding(NamedTuple):
    kind: str
    size: float
    distance: float
    test: Test
    gain: float = np.nan
    offset: float = np.nan


def mean_noise(sides: list[Array]) -> tuple[Array, list[int]]:
    """The variance of each side's mean, with its rows taken as a series, and its degrees of freedom."""
    factors, freedoms = variance_inflation([side[:, None] for side in sides])
    return np.array([side.var() / max(1, len(side) - 1) for side in sides]) * factors, freedoms


def mean_test(scores: Iterable[Array], count: int, level: float) -> Test:
    """The p-values of "some score has another mean in its first `count` rows than in the rest".

    A score must pass with the pooled variance, which rare values need, and with each side's own as a series.
    The second is tried only where the first passes the `level`.
    """
    found = []
    for score in scores:
        sides = np.split(score, [count])
        gap, pooled = abs(sides[0].mean() - sides[1].mean()), score.var() * (1 / count + 1 / len(sides[1]))
        pvalue = plain = 2 * scipy.special.ndtr(-gap / np.sqrt(pooled)) if np.ptp(score) else 1.0
        if plain < level:
            noises, freedoms = mean_noise(sides)
            noises += 1e-12 * pooled
            freedom = 1 / ((noises / noises.sum()) ** 2 @ (1 / np.maximum(freedoms, 1)))
            pvalue = max(plain, 2 * scipy.special.stdtr(freedom, -gap / np.sqrt(noises.sum())))
        found.append((pvalue, plain))
    return Test(*np.minimum(1, len(found) * np.min(found, axis=0)).tolist())


def wasserstein(first: Array, second: Array) -> float:
    """The area between two samples' distribution functions."""
    values = np.concatenate([first, second])
    order = np.argsort(values)
    gaps = np.cumsum(np.where(order < len(first), 1 / len(first), -1 / len(second)))
    return float(abs(gaps[:-1]) @ np.diff(values[order]))


def ranks(values: Array) -> Array:
    """The ranks of the values, (rows,), scaled to lie between -1 and 1. Ties get their mean rank."""
    _, indices, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (2 * np.cumsum(counts) - counts)[indices] / len(values) - 1


def _scores(values: Array) -> Iterator[Array]:
    """Neyman's smooth scores of the ranks, and two for the tails, where ranks say little."""
    yield from np.polynomial.legendre.legvander(ranks(values), 4).T[1:]
    yield (centred := values - np.median(values))
    yield abs(centred)


def of_numbers(source: Array, target: Array, level: float) -> Finding:
    """The change in a numeric column with no missing cell: an offset, a gain or a new shape."""
    pooled = np.concatenate([source, target])
    test, moved = mean_test(_scores(pooled), len(source), level), wasserstein(source, target)
    deviation = (source.std() if np.ptp(source) else pooled.std()) or 1.0
    sides = [source, target]
    means, gaps = [side.mean() for side in sides], [abs(side - side.mean()) for side in sides]
    if not (np.ptp(source) and np.ptp(target)):
        offset = float(means[1] - means[0])
        return Finding("shape", moved, moved / deviation, test, 1.0, offset)
    ratio = gaps[1].mean() / gaps[0].mean()
    noise = mean_noise(sides)[0] @ [ratio**2, 1]
    gain_noise = mean_noise([side / side.mean() for side in gaps])[0].sum()
    gain, offset = map(float, plainest_line(means[0], means[1], np.log(ratio), noise, gain_noise, _SURE))
    bend = wasserstein(source, (target - means[1]) / ratio + means[0]) / deviation
    usual = _SURE * np.sqrt(noise) / ratio / deviation
    if bend > max(_LEAST_BEND, usual) or bend > moved / deviation * 2 / 3:
        return Finding("shape", moved, moved / deviation, test, gain, offset)
    if abs(np.log(gain)) > min(LEAST_DISTANCE, moved / deviation):
        return Finding("gain", moved, moved / deviation, test, gain, offset)
    return Finding("offset", moved, moved / deviation, test, 1.0, float(means[1] - means[0]))


def of_shares(source: Array, target: Array, level: float) -> Finding:
    """The change in a categorical column, as the share of the rows that would have to take another value."""
    _, levels, counts = np.unique(np.concatenate([source, target]), return_inverse=True, return_counts=True)
    weights = np.repeat([-1 / len(source), 1 / len(target)], [len(source), len(target)])
    size = float(abs(np.bincount(levels, weights)).sum() / 2)
    order = np.minimum(np.argsort(np.argsort(-counts, kind="stable")), _LEVELS)[levels]
    tested = range(1 if len(counts) == 2 else order.max() + 1)
    test = mean_test(((order == index).astype(float) for index in tested), len(source), level)
    return Finding("category shares", size, PER_SHARE * size, test)


def of_gaps(source: Array, target: Array, level: float) -> Finding:
    """The change in the share of cells that are missing, from masks of those."""
    size = float(target.mean() - source.mean())
    test = mean_test([np.concatenate([source, target]).astype(float)], len(source), level)
    return Finding("share missing", size, PER_SHARE * abs(size), test)

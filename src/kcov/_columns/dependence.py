"""How much noisier a mean is because its rows are a series, or copies of each other."""

from typing import NamedTuple

import numpy as np
import scipy

from .._typing import Array

_MOST_COPIES = 24  # in both samples; more equal rows are a level of coarse data
_HASHED_CELLS = 2**16  # at once
_EVIDENT = 4.0  # standard errors of an autocorrelation
# Counts of slow cosines, and the ratio of their variance to the expected that chance gives once in 1,000.
_WAVES = {32: 1.95, 8: 3.27, 3: 5.42}


class Serial(NamedTuple):
    """What the order of one sample's rows does to the mean of each score. Each field is (scores,)."""

    inflation: Array  # of the mean's variance
    freedom: Array  # the degrees of freedom of that estimate
    evident: Array  # whether independent rows would hardly ever look so


def dot(first: Array, second: Array) -> Array:
    """The inner product of each row with its partner, (rows,)."""
    return np.einsum("ij,ij->i", first, second)


def ratio(top: Array, bottom: Array) -> Array:
    """`top / bottom`, and 0 where that is undefined."""
    return np.asarray(top / np.where(bottom > 0, bottom, np.inf))


def serial(centred: Array, blocks: Array | None) -> Serial:
    """The serial dependence of centred scores, (scores, rows), apart from the means of any `blocks`.

    The inflation is that of a first-order autoregression, or the variance of the slowest cosines if that is
    evidently more (Lazarus, Lewis, Stock and Watson, 2018).
    """
    count, total = centred.shape[1], dot(centred, centred)
    if blocks is not None:
        lengths = np.diff(blocks, append=count)
        centred = centred - np.repeat(np.add.reduceat(centred, blocks, axis=1) / lengths, lengths, axis=1)
    products, left = centred[:, 1:] * centred[:, :-1], dot(centred, centred)
    # A short series looks less alike than it is, as it has lost its own mean.
    alike = np.clip(ratio(products.sum(axis=1), left) * (1 + 6 / count), 0, 1 - 1 / (count + 1))
    evident = products.sum(axis=1) > _EVIDENT * np.sqrt(dot(products, products))
    inflation = (1 + alike) / (1 - alike)
    freedom, drifts = count / inflation, np.zeros(len(total), bool)
    slow = scipy.fft.dct(centred, norm="ortho")[:, 1 : max(_WAVES) + 1] ** 2
    for waves, limit in _WAVES.items():
        if waves < count // 2:
            found = count * ratio(slow[:, :waves].mean(axis=1), left)
            more = found > np.where(drifts, 1, limit) * inflation
            drifts |= more
            inflation, freedom = np.where(more, found, inflation), np.where(more, waves, freedom)
            evident |= found > 3 * limit
    inflation = np.maximum(1, inflation * ratio(left, total))
    return Serial(inflation, np.where(inflation > 1, np.maximum(freedom, 1), count), evident)


def sorted_blocks(values: Array) -> Array | None:
    """The first rows of the blocks over which a sorting column hardly varies, or None if no column is sorted.

    Rows that were sorted by a measurement are alike through it alone, and are no series.
    """
    count = len(values)
    probe = np.diff(values[:: max(1, count // 32)], axis=0)
    steps = np.diff(values[:, ~((probe > 0).any(axis=0) & (probe < 0).any(axis=0))], axis=0)
    rises, falls = (steps > 0).sum(axis=0), (steps < 0).sum(axis=0)
    changes = np.where((rises == 0) | (falls == 0), rises + falls, 0)
    if not changes.any():
        return None
    starts = np.append(0, 1 + np.flatnonzero(np.abs(steps[:, changes.argmax()]) > 0))
    middles = starts + np.diff(starts, append=count) / 2
    return starts[np.unique(middles // np.sqrt(count), return_index=True)[1]]


def copy_groups(samples: list[Array], columns: Array) -> Array:
    """A number for each row of the stacked samples, (rows,), shared by a few that are equal in `columns`."""
    keys = np.random.default_rng(0).integers(2**64, size=len(columns), dtype=np.uint64) | np.uint64(1)
    hashes = []
    for values in (part for own in samples for part in np.array_split(own, 1 + own.size // _HASHED_CELLS)):
        bits = np.ascontiguousarray(values[:, columns], np.float64).view(np.uint64)
        hashes.append((bits ^ (bits >> np.uint64(32))) @ keys)
    _, groups, sizes = np.unique(np.concatenate(hashes), return_inverse=True, return_counts=True)
    return np.where(sizes[groups] > _MOST_COPIES, len(sizes) + np.arange(len(groups)), groups)

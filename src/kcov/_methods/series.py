"""Serial dependence: how far apart two rows of a series must be to count as independent."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from .._typing import Array

_FEWEST_BLOCKS = 5  # of each series, which still allows a p-value of 0.01 between two
# In standard errors at lag 1. Independent rows pass one of them about once in 500 times.
_EVIDENT_TOGETHER, _EVIDENT_ALONE = 3.0, 3.5
_LAG_GROWTH = 1.3
_PLATEAU_LAG, _PLATEAU = 4, 0.85


@dataclass(frozen=True)
class Series:
    """Rows in their given order."""

    count: int
    # From a lag h to the inner products of each centred row with the one h later, (count - h,).
    # For one column x with mean 0, it is `lambda h: x[:-h] * x[h:]`.
    products: Callable[[int], Array]


def dependence_lags(domains: Sequence[Series]) -> list[int]:
    """For each domain, the first lag at which no positive autocorrelation shows. 1 means independent rows.

    All are 1 unless the evidence is strong, as a test loses power by any longer lag.
    """
    scores = [_z_score(series, 1) for series in domains]
    if max(scores) < _EVIDENT_ALONE and sum(scores) < _EVIDENT_TOGETHER * math.sqrt(len(scores)):
        return [1] * len(domains)
    return [_first_uncorrelated_lag(series) for series in domains]


def independent_blocks(counts: Sequence[int], lags: Sequence[int]) -> list[Array]:
    """For each domain, the row numbers of blocks that a permutation test may exchange, (blocks, length).

    The gaps are longer than the lags, since a correlation too faint to show still adds up over many columns.
    All blocks have one length, so that their means vary alike.
    """
    length = min(min(lags), max(1, min(counts) // (4 * _FEWEST_BLOCKS)))
    widest = [max(1, (count - length) // (_FEWEST_BLOCKS - 1)) for count in counts]
    return [
        np.arange(0, count - length + 1, min(2 * lag + length - 2, most))[:, None] + np.arange(length)
        for count, lag, most in zip(counts, lags, widest, strict=True)
    ]


def looks_sorted(series: Series) -> bool:
    """Whether dependent rows are as alike a few steps apart as one, as rows that are sorted by class are."""
    if series.count <= _PLATEAU_LAG or _z_score(series, 1) < _EVIDENT_ALONE:
        return False
    return bool(series.products(_PLATEAU_LAG).mean() > _PLATEAU * series.products(1).mean())


def _first_uncorrelated_lag(series: Series) -> int:
    lag, longest = 1, max(1, series.count // _FEWEST_BLOCKS)
    while lag < longest and _z_score(series, lag) > 1:
        lag = math.ceil(lag * _LAG_GROWTH)
    return min(lag, longest)


def _z_score(series: Series, lag: int) -> float:
    """The autocovariance over its standard error, taken from its own terms so that no few pairs decide."""
    products = series.products(lag)
    products = products / (np.abs(products).max(initial=0) or 1)
    return float(products.sum() / (np.linalg.norm(products) or 1))

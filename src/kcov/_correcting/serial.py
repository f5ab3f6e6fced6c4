"""The variance inflation of a mean over rows that are a series, and so not independent."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import scipy

from .._methods.series import Series, dependence_lags
from .._typing import Array


def _products(centred: Array, lag: int) -> Array:
    return np.einsum("ij,ij->i", centred[:-lag], centred[lag:])


def variance_inflation(domains: Sequence[Array]) -> tuple[list[float], list[int]]:
    """For each table of scores, the factor on the variance of their means, and its degrees of freedom.

    It is the variance of the slowest cosines over the rows (Lazarus, Lewis, Stock and Watson, 2018), and at
    least that of a first-order autoregression, since few cosines often say too little.
    """
    centred = [scores - scores.mean(axis=0) for scores in domains]
    lags = dependence_lags([Series(len(scores), partial(_products, scores)) for scores in centred])
    factors, freedoms = [], []
    for scores, lag in zip(centred, lags, strict=True):
        total, waves = np.vdot(scores, scores) or 1.0, max(1, len(scores) // (2 * lag))
        alike = max(0.0, _products(scores, 1).sum() / total)
        factor = (1 + alike) / (1 - alike)
        if lag > 1:
            slowest = scipy.fft.dct(scores, axis=0, norm="ortho")[1 : waves + 1]
            factor = max(factor, np.vdot(slowest, slowest) / waves * len(scores) / total)
        factors.append(float(factor))
        freedoms.append(waves if lag > 1 else len(scores) - 1)
    return factors, freedoms

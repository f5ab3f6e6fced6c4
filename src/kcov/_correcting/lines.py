"""Which columns moved, and the plainest line that relates a column in one domain to the same in another."""

import numpy as np

from .._typing import Array

_FALSE_DISCOVERIES = 0.005


def discoveries(pvalues: Array) -> Array:
    """Whether each column moved, (columns,), with the false discovery rate controlled.

    This is the step-down rule of Gavrilov, Benjamini and Sarkar (2009).
    """
    order, ranks = np.argsort(pvalues), np.arange(1, len(pvalues) + 1)
    limits = ranks * _FALSE_DISCOVERIES / (len(ranks) + 1 - ranks * (1 - _FALSE_DISCOVERIES))
    found = np.empty(len(ranks), bool)
    found[order] = np.logical_and.accumulate(pvalues[order] <= limits)
    return found


def plainest_line(
    start: Array, end: Array, log_gain: Array, mean_noise: Array, gain_noise: Array, sure: float
) -> tuple[Array, Array]:
    """The gains and offsets, each (columns,), that take the means `start` to the means `end`.

    A gain within `sure` standard errors of 1 is 1. Else an offset as near to 0 is 0, as in most changes of
    unit, and the means then sharpen the gain. The noises are the variances of `end` and of `log_gain`.
    """
    gain = np.where(log_gain**2 > sure**2 * gain_noise, np.exp(log_gain), 1.0)
    offset, lever = end - gain * start, gain**2 * gain_noise * start
    noise = mean_noise + lever * start + np.finfo(float).tiny
    sharpened = gain + lever * offset / noise
    through_zero = (gain != 1) & (offset**2 < sure**2 * noise) & (sharpened > 0)
    return np.where(through_zero, sharpened, gain), np.where(through_zero, 0.0, offset)

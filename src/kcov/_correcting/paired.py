"""The correction from items measured in both domains: a line for each column, and then a ridge on all."""

from typing import NamedTuple

import numpy as np
import scipy

from .._columns.steps import Affine
from .._typing import Array
from .lines import discoveries
from .stored import Mixing

_SURE = 3.0  # standard errors
_PENALTIES = np.geomspace(1e-6, 10, 15)  # on columns of variance 1, over their number
_ROUNDING = 1e-14
_NEARLY_ALL = 0.95  # of the columns moved: then noise more likely hides the change in the rest
_ONE_BAND = 0.9  # the correlation of two neighbouring columns' errors, from which they move together


class Transfer(NamedTuple):
    steps: tuple[Affine | Mixing, ...]
    agreement: float  # the R² of a typical corrected column with the source's


def transfer(source: Array, target: Array, columns: Array, allowed: Array) -> Transfer:
    """The steps that take the `target` values of these columns to the `source` ones, both (items, columns).

    The ridge is direct standardisation (Wang, Veltkamp and Kowalski, 1991), shrunk towards the lines.
    """
    both = ~np.isnan(source + target)
    counts = np.maximum(both.sum(axis=0), 1)
    wanted_mean, mean = (np.where(both, side, 0).sum(axis=0) / counts for side in (source, target))
    wanted, given = np.where(both, source - wanted_mean, 0), np.where(both, target - mean, 0)
    gain, pvalues = _gains(wanted, given, wanted_mean, mean, counts)
    given *= gain
    residuals = wanted - given
    variance, plain = (wanted**2).sum(axis=0) / counts, (residuals**2).sum(axis=0) / counts
    ridge, errors = _ridge(given, residuals, variance)
    if ridge is not None:  # where nothing moved, it can take away the target's half of the noise and no more
        ratios = plain / (2 * errors + _ROUNDING * variance + 1e-300)
        pvalues = np.minimum(pvalues, scipy.special.fdtrc(counts, counts, ratios))
    moved = _whole_bands(discoveries(3 * pvalues), residuals)
    moved = (moved | (moved.mean() > _NEARLY_ALL)) & (counts > 2) & np.isin(columns, allowed)
    offset = wanted_mean - gain * mean
    steps: list[Affine | Mixing] = [Affine.of(columns[moved], gain[moved], offset[moved])]
    if ridge is not None and moved.any():
        # The ridge was fitted on columns that all have their gain, but only the moved ones will.
        left, right = ridge[0] * np.where(moved, 1, gain)[:, None], ridge[1][:, moved]
        # In the order in which a file gives them back: BLAS rounds a product differently in the other.
        left, right = np.ascontiguousarray(left), np.ascontiguousarray(right)
        steps.append(Mixing(columns, np.where(moved, wanted_mean, mean), left, right, columns[moved]))
    varies = variance > 0
    agreement = np.median(1 - errors[varies] / variance[varies]) if varies.any() else 1
    return Transfer(tuple(steps), float(np.clip(agreement, 0, 1)))


def _gains(wanted: Array, given: Array, end: Array, start: Array, counts: Array) -> tuple[Array, Array]:
    """The gains, and the smaller p-value of a paired t-test and of Pitman's test of the variances."""
    first, second, cross = (
        (a * b).sum(axis=0) for a, b in ((wanted, wanted), (given, given), (wanted, given))
    )
    varies, freedom = (first > 0) & (second > 0), np.maximum(counts - 2, 1)
    ratio = np.sqrt(np.divide(first, second, out=np.ones(len(first)), where=varies))
    correlation = np.divide(cross, ratio * second, out=np.zeros(len(first)), where=varies)
    gain_noise = np.maximum(1 - correlation**2, _ROUNDING) / freedom
    reversal = scipy.special.stdtr(freedom, correlation / np.sqrt(gain_noise))
    sign = np.where(discoveries(reversal), -1, 1)

    mean_noise = ((wanted - given) ** 2).sum(axis=0) / counts / freedom + (_ROUNDING * end) ** 2 + 1e-300
    stretch = abs(ratio - 1 / ratio) / 2 / np.sqrt(gain_noise)
    scores = np.maximum(abs(end - start) / np.sqrt(mean_noise), stretch)
    pvalues = np.where(sign < 0, reversal, 2 * scipy.special.stdtr(freedom, -scores))
    return sign * np.where(stretch > _SURE, ratio, 1), pvalues


def _ridge(given: Array, residuals: Array, variance: Array) -> tuple[tuple[Array, Array] | None, Array]:
    """The two factors of the coefficients, and each column's mean squared error on an item that is left out.

    The penalty is that of the least error. The factors are None unless it beats the lines beyond doubt.
    """
    count, units = len(given), 1 / np.where(variance > 0, variance, np.inf)
    scale = np.sqrt(units / given.size)
    vectors, values, axes = np.linalg.svd(given * scale, full_matrices=False)
    projected = vectors.T @ residuals

    def left_out(penalty: float) -> Array:
        kept = values**2 / (values**2 + penalty)
        leverage = 1 / count + vectors**2 @ kept
        return ((residuals - (vectors * kept) @ projected) / (1 - leverage)[:, None]) ** 2

    penalties = np.append(_PENALTIES / given.shape[1], np.inf)
    # In logarithms, so that columns of pure noise, which no ridge helps, do not drown the others.
    errors = np.array([np.log(left_out(penalty) * units + _ROUNDING).mean(axis=1) for penalty in penalties])
    best = errors.mean(axis=1).argmin()
    gains = errors[-1] - errors[best]
    penalty = penalties[best if gains.mean() > _SURE * gains.std() / np.sqrt(count - 1) else -1]
    factors = scale[:, None] * axes.T, (values / (values**2 + penalty))[:, None] * projected
    return factors if np.isfinite(penalty) else None, left_out(penalty).mean(axis=0)


def _whole_bands(moved: Array, residuals: Array) -> Array:
    """`moved` widened to neighbours with correlated errors, (columns,), as a gap would kink a spectrum."""
    lengths = np.linalg.norm(residuals, axis=0)
    joined = (residuals[:, 1:] * residuals[:, :-1]).sum(axis=0) > _ONE_BAND * lengths[1:] * lengths[:-1]
    bands = np.append(0, np.cumsum(~joined))
    return np.bincount(bands, moved)[bands] > 0

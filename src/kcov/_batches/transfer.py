"""The correction that paired standards show, chosen by its error on standards that are left out.

docs/calibration.md has the method. NaN is a missing cell.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

import numpy as np
import scipy

from .._runtime.records import stored_as
from .._typing import Array

_MOST_FOLDS, _FOLD_CELLS = (
    20,
    2**22,
)  # the most folds, and the cells in all of them beyond which there are fewer
_TRANSFER_PENALTIES = np.geomspace(
    10, 1e-7, 9
)  # on columns of variance 1, over their number and that of the pairs
_FEWEST = 5  # standards, of which one can be left out to judge the others
_LINES = 3  # the forms that come before the ridges
_SIGNIFICANCE = 0.005  # of finding a change where there is none
_SPECTRUM_CHANCE = 0.03  # the same in a spectrum, where a missed change costs more than a false one
_WINDOWS = 8
_BETTER = 0.05  # the p-value under which a form beats the mean difference
_COST = 0.4  # of each step to a freer form, in the sum over the standards of the log of the squared error
_SPECTRAL_CORRELATION = 0.9  # the correlation of a spectrum's neighbouring channels
_LEAST_CHANNELS = 16  # of a spectrum
_SLIGHT = 0.02  # of a channel's deviation: standards that all agree better set no stricter norm
_ROUNDING_SHARE = 1e-14


@stored_as("Form")
@dataclass(frozen=True, eq=False)
class Form:
    """The map own * gain + offset + (target - centre) @ left @ right, in the words of `Pairs`."""

    gain: Array
    offset: Array
    centre: Array
    left: Array  # (the target's channels, rank)
    right: Array  # (rank, the source's channels)

    def __call__(self, own: Array, target: Array) -> Array:
        return own * self.gain + self.offset + np.nan_to_num(target - self.centre) @ self.left @ self.right

    def is_valid(self) -> bool:
        shaped = self.gain.shape == self.offset.shape == self.right.shape[1:] and self.gain.ndim == 1
        return shaped and self.centre.ndim == 1 and self.left.shape == (len(self.centre), len(self.right))


@dataclass(frozen=True, eq=False)
class Pairs:
    """The standards as each instrument read them, (standards, channels)."""

    source: Array
    target: Array
    own: Array  # the target on the source's channels: the same array, unless the channels differ

    def at(self, rows: Array) -> "Pairs":
        target = self.target[rows]
        return Pairs(self.source[rows], target, target if self.own is self.target else self.own[rows])

    @cached_property
    def signal(self) -> Array:
        """Whether each of the target's channels holds more than noise."""
        return _has_signal(self.target, self.source)

    @cached_property
    def inputs(self) -> Array:
        """The weight of each of the target's channels in a ridge. A spectrum's share one unit."""
        sizes = _sizes(_centred(self.target)[1])
        return self.signal / (_sizes(sizes[:, None]) if self.is_spectrum else sizes)

    @cached_property
    def units(self) -> Array:
        """The deviations of the source's channels."""
        return _sizes(_centred(self.source)[1])

    @cached_property
    def is_spectrum(self) -> bool:
        alike = _neighbours(_centred(self.source)[1]) > _SPECTRAL_CORRELATION
        return len(self.units) >= _LEAST_CHANNELS and bool(alike.mean() > 0.5)

    def forms(self, weights: Array) -> Iterator[tuple[int, Form]]:
        """The candidates with their freedom: offsets, the gains that are sure, all gains, and ridges.

        A ridge is direct standardisation (Wang, Veltkamp and Kowalski, 1991) from channels with these
        `weights`, shrunk towards the sure gains. Channels that differ may have no counterparts, so there it
        is shrunk towards zero too.
        """
        end, wanted, start, given = self._matched
        centre, inputs = _centred(self.target)
        sure, every = _gains(wanted, given, np.count_nonzero(~np.isnan(self.source + self.own), axis=0))
        for freedom, gain in ((0, np.ones(len(end))), (1, sure), (1, every)):
            yield freedom, Form(gain, end - gain * start, centre, inputs[:0].T, wanted[:0])
        scale = weights / np.sqrt(inputs.size)
        vectors, values, axes = np.linalg.svd(inputs * scale, full_matrices=False)
        left = np.ascontiguousarray(scale[:, None] * axes.T)  # as a file gives it back, for the same rounding
        for gain in [sure] if self.own is self.target else [sure, 0 * sure]:
            projected = vectors.T @ (wanted - gain * given)
            for freedom, penalty in enumerate(_TRANSFER_PENALTIES, 2):
                right = (values / (values**2 + penalty))[:, None] * projected
                yield freedom, Form(gain, end - gain * start, centre, left, right)

    @cached_property
    def _matched(self) -> tuple[Array, Array, Array, Array]:
        """The means and centred cells of `source` and then of `own`, where both have a value."""
        return *_centred(self.source + 0 * self.own), *_centred(self.own + 0 * self.source)

    @cached_property
    def errors(self) -> tuple[Array, Array]:
        """Each form's freedom, and its errors in `units` on left-out pairs, (forms, standards, channels)."""
        count = int(np.clip(_FOLD_CELLS // max(self.source.size, self.target.size), 4, _MOST_FOLDS))
        forms = _LINES + len(_TRANSFER_PENALTIES) * (1 if self.own is self.target else 2)
        folds = np.arange(len(self.source)) % count
        freedoms, errors = np.empty(forms), np.empty((forms, *self.source.shape), np.float32)
        for fold in np.unique(folds):
            out = self.at(folds == fold)
            for index, (freedom, form) in enumerate(self.at(folds != fold).forms(self.inputs)):
                freedoms[index] = freedom
                errors[index, folds == fold] = self._scaled(out.source - form(out.own, out.target))
        return freedoms, errors

    def _scaled(self, errors: Array) -> Array:
        return np.nan_to_num(errors / self.units).clip(-1e15, 1e15)  # their squares must fit float32

    def _levelled(self, scaled: Array) -> Array:
        """Values in `units`, less each scan's mean if they are spectra: a calibration ignores a baseline."""
        if not self.is_spectrum:
            return scaled
        return scaled - (scaled @ self.units / len(self.units))[:, None] / self.units

    def disagreeing(self) -> Array:
        """Whether each standard lies far further off than the others do, under every form, (standards,)."""
        if (count := len(self.source)) < _FEWEST:
            return np.zeros(count, bool)
        # A bad standard shifts the others' errors under every form, but not those from the median.
        errors = [self._scaled(_less_median(self.source - self.own)), *self.errors[1]]
        wanted, given = (abs(_less_median(side)) for side in (self.source, self.own))
        # A line is less sure far from the other standards.
        leverage = np.minimum(wanted / _usual(wanted), given / _usual(given)) ** 2 / count
        errors[2:4] = errors[2:4] / np.sqrt(1 + leverage)
        usual = np.min([np.quantile(abs(own), 0.75, axis=0) for own in errors[: 1 + _LINES]], axis=0)
        usual = np.maximum(usual, _SLIGHT * _usual(wanted / self.units))
        sizes = np.array([np.sqrt(np.mean((own / usual) ** 2, axis=1)) for own in errors])
        typical = np.quantile(sizes, 0.75, axis=1)
        plain = typical[: 1 + _LINES].min()
        # A ridge learns one bad standard from another, so it excuses one only if the rest need it too.
        counted = (np.arange(len(sizes)) <= _LINES) | (typical < plain / 2)
        # A baseline makes all channels err as one, so the limit is that of a single number.
        limit = -scipy.special.stdtrit(count / 2, _SIGNIFICANCE / count)
        return sizes[counted].min(axis=0) > limit * max(plain, 0.5)

    def best(self) -> int:
        """The index of the form with the least error, of those that surely beat the mean difference."""
        if len(self.source) < _FEWEST:
            return 0 if self.is_spectrum else 1
        freedoms, errors = self.errors

        def squares(own: Array) -> Array:
            return np.square(self._levelled(own), dtype=np.float64) + _ROUNDING_SHARE

        noise = np.min([squares(own).mean(axis=0) for own in errors], axis=0)
        losses = np.log([(squares(own) / noise).mean(axis=1) for own in errors])
        gains, count = losses[0] - losses, losses.shape[1]
        doubt = gains.std(axis=1, ddof=1) / np.sqrt(count) * -scipy.special.stdtrit(count - 1, _BETTER)
        return int(np.where(gains.mean(axis=1) > doubt, gains.sum(axis=1) - _COST * freedoms, 0).argmax())

    def form(self, index: int) -> Form:
        return next(islice(self.forms(self.inputs), index, None))[1]

    def standardising(self) -> Form:
        """The form that gives each channel the source's mean and deviation."""
        end, wanted, start, given = self._matched
        gain = np.where(wanted.any(axis=0) & given.any(axis=0), _sizes(wanted) / _sizes(given), 1)
        return replace(self.form(0), gain=gain, offset=end - gain * start)

    def moved(self, index: int) -> Array:
        """Whether each channel differs beyond its noise, given the form that was chosen, (channels,)."""
        counts = np.count_nonzero(~np.isnan(self.source + self.own), axis=0)
        differences, freedom = self._scaled(self.source - self.own), np.maximum(counts - 1, 1)
        totals = (differences**2).sum(axis=0) + _ROUNDING_SHARE * counts + 1e-300
        in_mean = (differences.sum(axis=0) ** 2 / np.maximum(counts, 1) / totals).clip(0, 1)
        pvalues = scipy.special.betainc(freedom / 2, 0.5, 1 - in_mean)  # the paired t-test
        if index:  # where nothing moved, a ridge can take away the target's half of the noise and no more
            left = np.square(self.errors[1][index], dtype=np.float64).sum(axis=0) + _ROUNDING_SHARE
            ratios = (differences**2).sum(axis=0) / left / (1 + (index >= _LINES))
            pvalues = 2 * np.minimum(pvalues, scipy.special.fdtrc(freedom, freedom, ratios))
        moved, differs = pvalues < _SIGNIFICANCE / len(pvalues), (counts > 2) & differences.any(axis=0)
        if len(self.source) < _FEWEST:  # the tests have no power
            if self.is_spectrum:
                return differs
            moved |= self.form(index).gain != 1
        if not self.is_spectrum:
            rest = differs & ~moved & self.signal
            return differs & (
                moved | (rest & (rest.any() and _chance_of_means(differences[:, rest]) < _SIGNIFICANCE))
            )
        # A smooth change that each channel's noise hides shows in the means of windows.
        starts = np.linspace(0, len(moved), _WINDOWS, endpoint=False).astype(np.intp)
        windows = np.add.reduceat(self._levelled(differences) * self.units, starts, axis=1)
        hidden = _chance_of_means(np.column_stack([windows, differences @ self.units])) < _SPECTRUM_CHANCE
        # All of it moves, as a gap would kink it.
        return differs & (moved.any() or hidden) & (self.signal | (pvalues < _SPECTRUM_CHANCE))

    def agreement(self, index: int) -> float:
        """The R² of a typical channel on standards that are left out, from 0 to 1."""
        if not (varies := self._matched[1].any(axis=0)).any():
            return 1.0
        # Blank channels have nothing to explain, unless all look blank, as when the pairs are mixed up.
        telling = _has_signal(self.source, self.own)
        left, spread = (
            np.square(self._levelled(own), dtype=np.float64).mean(axis=0)
            for own in (self.errors[1][index], self._matched[1] / self.units)
        )
        shares = (left / (spread + _ROUNDING_SHARE))[varies & telling if telling.mean() > 0.1 else varies]
        return float(np.clip(1 - np.median(shares), 0, 1))


def _less_median(values: Array) -> Array:
    """The cells less their column's median, with 0 for the missing ones."""
    filled = np.where(np.isnan(values).all(axis=0), 0, values)  # NumPy warns of an empty column
    return np.nan_to_num(values - np.nanmedian(filled, axis=0))


def _usual(sizes: Array) -> Array:
    """Each column's upper quartile, or 1 if that is 0."""
    quartiles = np.quantile(sizes, 0.75, axis=0)
    return np.where(quartiles > 0, quartiles, 1)


def _centred(values: Array) -> tuple[Array, Array]:
    """The means of the known cells, (columns,), and the cells less those, with 0 for the missing ones."""
    known = ~np.isnan(values)
    mean = np.nansum(values, axis=0) / np.maximum(known.sum(axis=0), 1)
    return mean, np.where(known & (abs(values - mean) > _ROUNDING_SHARE * abs(mean)), values - mean, 0)


def _sizes(values: Array) -> Array:
    """Each column's root mean square, or 1 if that is 0."""
    sizes = np.sqrt((values**2).mean(axis=0))
    return np.where(sizes > 0, sizes, 1)


def _correlations(first: Array, second: Array) -> Array:
    """Those of centred columns with their counterparts, (columns,)."""
    return (
        (first / _sizes(first) * (second / _sizes(second)))
        .mean(axis=0)
        .clip(_ROUNDING_SHARE - 1, 1 - _ROUNDING_SHARE)
    )


def _chance_of(correlations: Array, counts: Array | int) -> Array:
    """The two-sided p-value of each correlation."""
    return scipy.special.betainc(np.maximum(counts - 2, 1e-9) / 2, 0.5, 1 - correlations**2)


def _gains(wanted: Array, given: Array, counts: Array) -> tuple[Array, Array]:
    """The gains that surely differ from 1, and those of all columns whose two readings go together.

    A gain is the ratio of the deviations, since both instruments have noise. Noise in one alone leaves the
    true gain between the slopes of the two regressions, so a sure one has 1 beyond both.
    """
    correlation = _correlations(wanted, given)
    related = _chance_of(correlation, counts) < _SIGNIFICANCE
    gain = np.where(related, np.sign(correlation) * _sizes(wanted) / _sizes(given), 1)
    freedom = np.maximum(counts - 2, 1)
    error = np.sqrt((1 - correlation**2) / freedom) * -scipy.special.stdtrit(freedom, _SIGNIFICANCE)
    sure = (gain < 0) | (np.minimum(gain, 1 / gain) < abs(correlation) - error)
    return np.where(sure, gain, 1), gain


def _neighbours(centred: Array) -> Array:
    return _correlations(centred[:, 1:], centred[:, :-1])


def _has_signal(values: Array, other: Array) -> Array:
    """Whether each column goes with a neighbour, or with the `other` instrument's columns, (columns,).

    One that is blank in all standards does neither, and they tell nothing of its gain.
    """
    values, other = _centred(values)[1], _centred(other)[1]
    count, rank, neighbours = len(values), min(len(values) // 3, other.shape[1]), _neighbours(values)
    beside = (neighbours > _SPECTRAL_CORRELATION) | (_chance_of(neighbours, count) < _SIGNIFICANCE / 5)
    axes = np.linalg.svd(other / _sizes(other), full_matrices=False)[0][:, :rank]
    explained = ((axes.T @ values / _sizes(values)) ** 2).sum(axis=0) / count
    chance = scipy.special.betainc((count - rank - 1) / 2, rank / 2, (1 - explained).clip(0, 1))
    if values.shape == other.shape:
        chance = np.minimum(chance, _chance_of(_correlations(values, other), count))
    return (chance < _SIGNIFICANCE / 5) | np.append(beside, False) | np.append(False, beside)


def _chance_of_means(differences: Array) -> float:
    """The p-value of the columns' means together, in whatever way their noise is correlated.

    Without means, the vector of ones is a random direction among the rows, so random directions give the
    distribution of any weighted sum of its squared loadings. One weighting is Hotelling's test, in a form
    that allows more columns than rows. The other, the sum of the squared means, has more power with few rows.
    """
    vectors, values, _ = np.linalg.svd(differences / _sizes(differences), full_matrices=False)
    (count, rank), random = vectors.shape, np.random.default_rng(0)
    weights = np.array(
        [values**2 / (values**2 + 0.01 * np.median(values) ** 2 + _ROUNDING_SHARE), values**2]
    ).T
    draws = random.chisquare(1, (int(10 / _SIGNIFICANCE), rank))
    draws /= (draws.sum(axis=1) + 2 * random.gamma((count - rank) / 2, size=len(draws)))[:, None]
    return float(2 * np.mean(draws @ weights >= vectors.sum(axis=0) ** 2 @ weights / count, axis=0).min())

"""The gain and the offset of each raw column that take the target to a mix of the source's classes."""

from dataclasses import replace

import numpy as np
import scipy

from .._operators.kernels import Kernel
from .._operators.products import matrix_of
from .._rows.rows import Rows, rows_of
from .._runtime.resources import Job
from .._typing import Array
from .class_mix import nearest_mixture
from .column_map import FEW_ROWS, ColumnMap, bulk_of
from .discriminant import summing
from .samples import codes_of, stepped
from .shift_test import LEVEL, within_groups

_ALTERNATIONS = 4  # more would wander off to mixes that explain real shifts away
_CLEARLY = 2  # times the sampling variance of a log variance ratio: gains that do so much harm are left out
_LEAST_VARIANCE = 1e-3  # of a column's: less is no evidence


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

    def log_variances(self, scale: Array, axes: Array) -> Array:
        """Of the columns times `scale`, less their part along orthonormal `axes`."""
        along = self.values @ (axes * scale).T
        weighted = along.T * self.shares
        explained = axes * (2 * scale * (weighted @ self.values) - weighted @ along @ axes)
        return np.log(
            np.maximum(scale**2 * (self.deviation > 0) - explained.sum(axis=0), 0) + _LEAST_VARIANCE
        )


class Matching:
    def __init__(self, ours: Array, source: Rows, theirs: Array, target: Rows) -> None:
        """`ours` and `theirs` are the values of the two samples."""
        self._source, self._target = _Standardised(ours, source), _Standardised(theirs, target)
        codes, values, deviations = codes_of(source), self._source.values, self._source.deviation
        self.prior = np.bincount(codes, self._source.shares)
        self._averaging = summing(codes, within_groups(codes, self._source.shares), len(self.prior))
        self._means = self._averaging @ values
        strips = np.array_split(values, 1 + len(deviations) // 256, axis=1)
        self._squares = np.hstack([self._averaging @ strip**2 for strip in strips])
        self._noise = sum(side.shares @ side.shares for side in (self._source, self._target))  # 1/n + 1/m
        ones = np.ones(len(deviations))
        self._unscaled = np.divide(self._target.deviation, deviations, ones.copy(), where=deviations > 0)

        # Gains are judged across the classes, where no mix changes the variances. Else they would serve to
        # stretch a part of the classes over them all.
        axes = np.linalg.svd(self._means * np.sqrt(self.prior)[:, None], full_matrices=False)[2]
        axes = axes[: min(len(self.prior) - 1, len(deviations) // 2)]
        wanted = self._source.log_variances(ones, axes)
        scaled, unscaled = (self._target.log_variances(by, axes) - wanted for by in (ones, self._unscaled))
        self._rescales = np.mean(scaled**2 - unscaled**2) < _CLEARLY * 2 * self._noise

    def _to_mixture(self, mix: Array) -> ColumnMap:
        """Between the standardised columns."""
        mean = mix @ self._means
        scale = np.sqrt(np.maximum(mix @ self._squares - mean**2, 0)) if self._rescales else self._unscaled
        return ColumnMap(np.arange(len(mean)), scale[None], mean[None])

    def likely_mix(self, job: Job) -> Array | None:
        """Even two halves of one table differ in their mix, by enough to leave tight classes misplaced.

        None beyond such chance: a free offset can put any classes in the place of others.
        """
        source, target, mix = self._source.rows, self._target.rows, self.prior
        if target.count < FEW_ROWS * len(mix):
            return None
        kernel = Kernel("rbf", 0.5 / max(1, int(np.count_nonzero(self._source.deviation))))
        classes = self._averaging @ (self._averaging @ matrix_of(kernel, source, None, job)).T
        for _ in range(_ALTERNATIONS):
            cross = matrix_of(kernel, source, stepped(target, self._to_mixture(mix)), job)
            mix = nearest_mixture(classes, self._averaging @ (cross @ self._target.shares))
        chi_square = np.sum((mix - self.prior) ** 2 / ((mix + self.prior) / 2)) / self._noise
        return mix if scipy.special.chdtrc(len(mix) - 1, chi_square) > LEVEL else None

    def undoing(self, mix: Array) -> ColumnMap:
        source, target, between = self._source, self._target, self._to_mixture(mix)
        wanted = source.deviation * between.scale[0]
        varies = (wanted > 1e-6 * source.deviation) & (target.deviation > 0)
        scale = np.where(varies, wanted, 1) / np.where(varies, target.deviation, 1)
        shift = source.mean + source.deviation * between.shift[0] - scale * target.mean
        return replace(between, scale=scale[None], shift=shift[None])

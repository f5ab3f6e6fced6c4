"""Steps that move a domain's columns onto the source's, as the source would be under a given class mix."""

from dataclasses import dataclass

import numpy as np
import scipy
import scipy.sparse as sp

from .._columns.steps import Affine, Interpolation
from .._inputs.rows import Rows
from .._typing import Array

_KNOTS = 32  # quantiles of each column
_EVEN = np.linspace(1, -1, _KNOTS)
_FEW_ROWS = 2  # in a domain of this size, the log gains are shrunk by half
_VARIANCE_FLOOR = 0.01  # of the wanted variance, so that a nearly constant column is not blown up
_MEDIAN_SQUARE = 0.455  # of a standard normal variable
_OUTLYING = 12  # squared deviations, from which a column's change is more likely its own than the common one


def class_sums(labels: Array, weights: Array, classes: int | None = None) -> sp.csc_array:
    """The matrix that sums the weighted rows of each class, (classes, rows)."""
    shape = classes or int(labels.max()) + 1, len(labels)
    return sp.csc_array((weights, labels, np.arange(len(labels) + 1)), shape=shape)


def classes_of(sample: Rows) -> Array:
    """Each row's class number, (rows,). It is 0 throughout for rows without classes."""
    has_classes = sample.labels is not None and sample.labels.ndim == 1
    return sample.labels if has_classes else np.zeros(sample.count, np.intp)  # type: ignore[return-value]


def under_mix(sample: Rows, mix: Array) -> Array:
    """The weights of a sample's rows, (rows,), with its classes reweighted to `mix`."""
    classes, shares = classes_of(sample), sample.shares()
    return shares * mix[classes] / np.bincount(classes, shares)[classes]


@dataclass(frozen=True, eq=False)
class ColumnMoments:
    """The first two moments of each column in each class, over the cells that are not missing."""

    columns: Array
    present: Array  # the share of the class's cells, (classes, columns)
    origin: Array
    first: Array  # the class's sums about the origin, per unit of its weight
    second: Array
    size: float  # the effective number of rows

    @staticmethod
    def of(columns: Array, values: Array, sample: Rows) -> "ColumnMoments":
        classes, shares, present = classes_of(sample), sample.shares(), ~np.isnan(values)
        averaging = class_sums(classes, shares / np.bincount(classes, shares)[classes])
        values = np.where(present, values, 0)
        origin = shares @ values / np.maximum(shares @ present, 1e-300)
        values -= origin
        values *= present
        first = averaging @ values
        return ColumnMoments(
            columns, averaging @ present, origin, first, averaging @ values**2, 1 / (shares @ shares)
        )

    def of_mixture(self, mix: Array) -> tuple[Array, Array]:
        """The means and the variances of a mixture of the classes, each (columns,)."""
        present = np.maximum(mix @ self.present, 1e-300)
        mean = mix @ self.first / present
        return self.origin + mean, np.maximum(mix @ self.second / present - mean**2, 0)


@dataclass(frozen=True, eq=False)
class Gaps:
    """How far each column's mean and deviation in a domain lie from the source's."""

    columns: Array
    mean: Array  # the domain's
    offset: Array  # the wanted mean less the domain's
    log_gain: Array  # the log of the wanted deviation over the domain's
    variance: Array  # the wanted one
    noise: float  # the variance that sampling gives an offset, in those deviations

    @staticmethod
    def between(source: ColumnMoments, mix: Array, domain: ColumnMoments) -> "Gaps":
        (wanted_mean, wanted), (mean, variance) = source.of_mixture(mix), domain.of_mixture(np.ones(1))
        usual = source.of_mixture(np.full(len(mix), 1 / len(mix)))[1]
        floor = _VARIANCE_FLOOR * np.where(variance > 0, np.minimum(usual, variance), usual) + 1e-300
        log_gain = np.log(wanted + floor) / 2 - np.log(variance + floor) / 2
        log_gain *= (usual > 0) * (domain.present[0] > 0) * domain.size / (domain.size + _FEW_ROWS)
        offset, noise = (wanted_mean - mean) * (domain.present[0] > 0), 1 / source.size + 1 / domain.size
        return Gaps(
            source.columns, mean, offset, log_gain, np.where(usual > 0, wanted + floor, np.inf), noise
        )

    def undone(self, offsets: Array | float = 1.0, gains: Array | float = 1.0) -> Affine:
        """The step that undoes these fractions of each column's offset and gain."""
        scale = np.exp(gains * self.log_gain)
        return Affine.of(self.columns, scale, self.mean * (1 - scale) + offsets * self.offset)

    def outlying(self) -> Array:
        """The probability that each column's change is an outlier among those of all, (columns,)."""
        squares = self.offset**2 / self.variance, self.log_gain**2
        scores = sum(
            square / (np.median(square) / _MEDIAN_SQUARE + self.noise) for square in squares if square.size
        )
        return np.atleast_1d(scipy.special.expit((scores - _OUTLYING) / 2))[: len(self.columns)]


def quantile_knots(values: Array, weights: Array) -> tuple[Array, Array]:
    """Quantiles of each column, and their middle ranks between 0 and 1, both (columns, knots).

    The knots are even on the normal scale, so the tails get as many as the middle.
    """
    knots, ranks = np.empty((2, values.shape[1], _KNOTS))
    for index, column in enumerate(values.T):
        ordered, ends = _distribution(column, weights)
        marks = scipy.special.ndtr(_EVEN * scipy.special.ndtri(0.5 / max(2, len(ordered))))
        knots[index] = quantiles = ordered[np.minimum(ends[1:].searchsorted(marks - 1e-9), len(ordered) - 1)]
        ranks[index] = (
            ends[ordered.searchsorted(quantiles)] + ends[ordered.searchsorted(quantiles, "right")]
        ) / 2
    return knots, ranks.clip(1e-9, 1 - 1e-9)


def _distribution(column: Array, weights: Array) -> tuple[Array, Array]:
    """The cells that are not missing, ascending, and the cumulative shares of their weight, from 0."""
    order = np.argsort(column)[: len(column) - np.count_nonzero(np.isnan(column))]
    if not len(order):
        return np.zeros(1), np.array([0.0, 1.0])
    ends = np.append(0, np.cumsum(weights[order]))
    return column[order], ends / ends[-1]


def quantiles_matched(
    columns: Array, knots: Array, ranks: Array, source: Array, weights: Array
) -> Interpolation:
    """The step that takes a domain's `quantile_knots` to the weighted source's values of those ranks."""
    values = np.empty(knots.shape)
    for index, column in enumerate(source.T):
        ordered, ends = _distribution(column, weights)
        values[index] = ordered[np.minimum(ends[1:].searchsorted(ranks[index] - 1e-9), len(ordered) - 1)]
    return Interpolation(columns, knots, values)

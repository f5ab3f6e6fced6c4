"""How well the corrected target's rows sit among the source's: figures that need no labels and no units."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .._columns.mixes import class_sums, classes_of
from .._inputs.rows import Rows
from .._ridge.samples import Metric
from .._typing import Array
from .mix import nearest_mixture, softmax

_NEAREST = 3  # source rows, over which a row's distance is averaged
_USUAL = 0.95  # the quantile of the source's spacing beyond which a row lies off the source
_NEAR = 0.1  # the quantile at which the target's distances are compared with the source's
_TINY = 1e-3  # of the typical distance, since discrete rows lie at distance 0
_TILTED_AXES = 12  # kernel principal axes, along which the source is reweighted
_ROUGHLY = 10  # deviations of misfit that halve a reading's plausibility, as none fits real rows exactly
_SHARP = 4  # times the default gamma: a broader kernel sees little but the moments that a correction matches
_AXES = 30  # that describe the source, at the least


def principal_axes(gram: Array, shares: Array, count: int) -> Array:
    """The coefficients, (rows, 1 to count), such that k(x, rows) @ them gives x's principal coordinates.

    By subspace iteration, as a full decomposition is far slower. Its start ignores the order of the rows.
    """
    roots, means, size = np.sqrt(shares)[:, None], gram @ shares, gram.diagonal().max() or 1

    def centred(vectors: Array) -> Array:
        return roots * (vectors - roots * (roots.T @ vectors))

    def image(vectors: Array) -> Array:
        products = gram @ centred(vectors)
        return roots * (products - shares @ products)

    starts = np.linspace(0, len(gram) - 1, min(len(gram), count + 10)).astype(np.intp)
    # Discrete rows tie in their distance from the mean, and round-off must not choose between them.
    order = np.lexsort((gram @ (shares * means), ((gram.diagonal() - 2 * means) / size).round(9)))
    basis = roots * (gram[order[starts]].T - means[:, None])
    for _ in range(3):
        basis = np.linalg.qr(image(basis))[0]
    values, vectors = (part[..., ::-1][..., :count] for part in np.linalg.eigh(basis.T @ image(basis)))
    kept = values > 1e-7 * max(values[0], 1e-7 * size)
    return centred(basis @ vectors[:, kept]) / np.sqrt(values[kept]) if kept.any() else 0 * roots


@dataclass(frozen=True, eq=False)
class Reference:
    """A sample of the source, against which a target is judged. Its labels, if any, are its classes."""

    metric: Metric
    rows: Rows
    shares: Array

    @cached_property
    def _squares(self) -> Array:
        return self.metric.squares(self.rows)

    @cached_property
    def unit(self) -> float:
        """The mean squared distance between two rows."""
        return float(self.shares @ self._squares @ self.shares) or 1.0

    def spacing_to(self, count: int) -> Array:
        """Each row's mean distance to its `count` nearest others, (rows,), in the metric's units."""
        count = min(count, self.rows.count - 1)
        return np.sqrt(np.partition(self._squares, count)[:, : count + 1]).sum(axis=1) / max(count, 1)

    @cached_property
    def spacing(self) -> Array:
        return self.spacing_to(_NEAREST) / np.sqrt(self.unit)

    @cached_property
    def gram(self) -> Array:
        return np.exp(self._squares / -self.unit)

    @cached_property
    def variance(self) -> float:
        """In the feature space of `gram`."""
        return max(1 - float(self.shares @ self.gram @ self.shares), 1e-9)

    @cached_property
    def averaging(self) -> Array:
        """The weights that take each class's mean, (classes, rows)."""
        labels = classes_of(self.rows)
        return class_sums(labels, self.shares / np.bincount(labels, self.shares)[labels]).toarray()

    @cached_property
    def class_gram(self) -> Array:
        return self.averaging @ self.gram @ self.averaging.T

    @cached_property
    def sharp_gram(self) -> Array:
        return np.exp(self._squares * (-_SHARP / self.unit))

    @cached_property
    def noise_steepness(self) -> float:
        """One over the deviation that sampling gives a `noise_ratio`. Wide rows leave it little."""
        means = self.sharp_gram @ self.shares
        centred = self.sharp_gram - means - (means - self.shares @ means)[:, None]
        size = self.shares @ centred.diagonal()
        np.fill_diagonal(centred, 0)
        return float(size / np.sqrt(2 * self.shares @ centred**2 @ self.shares + 1e-12))

    def plausibility(self, ratio: float) -> float:
        """From 1 for a misfit within noise, down to 0. `ratio` is the misfit over its noise's mean."""
        return 1 / (1 + max(ratio - 1, 0) * self.noise_steepness / _ROUGHLY)

    @cached_property
    def axes(self) -> Array:
        return principal_axes(self.gram, self.shares, max(_AXES, 2 * len(self.averaging)))

    @cached_property
    def coordinates(self) -> Array:
        return self.gram @ self.axes

    @cached_property
    def linear(self) -> tuple[Array, Array, Array]:
        """Each row's mean squared distance from all, and the linear principal axes with their variances."""
        means = self._squares @ self.shares / self.unit
        gram = (means[:, None] + means - 1 - self._squares / self.unit) / 2  # of the centred rows
        axes = principal_axes(gram, self.shares, _AXES)
        return means, axes, self.shares @ (gram @ axes) ** 2 + 1e-300


class Reach(NamedTuple):
    """How far the target's rows lie from the nearest source rows."""

    unknown: float  # the share that lie off the source, beyond what chance gives
    stray: float  # the same, once a drift of all the rows is allowed for: a new class moves only its own
    distance: float  # the log of their distance over the source's own spacing
    spread: float  # the deviation of their distances, in units of that spacing
    off: Array  # whether each row lies off the source


@dataclass(frozen=True, eq=False)
class Placement:
    """Where a sample of the target lies among the source's rows, under one correction."""

    reference: Reference
    rows: Rows

    @cached_property
    def _squares(self) -> Array:
        """From each target row to each source row, in units of the source's typical one."""
        return self.reference.metric.squares(self.rows, self.reference.rows) / self.reference.unit

    @cached_property
    def reach(self) -> Reach:
        spacing, shares = self.reference.spacing, self.rows.shares()
        count = min(_NEAREST, len(spacing))
        # Discrete rows tie, and round-off must not choose between them.
        nearest = np.argpartition(self._squares.round(9), count - 1)[:, :count]
        distances = np.sqrt(np.take_along_axis(self._squares, nearest, 1)).mean(axis=1)
        limit = np.quantile(spacing, _USUAL) + _TINY
        drift = max(1, (np.quantile(distances, _NEAR) + _TINY) / (np.quantile(spacing, _NEAR) + _TINY))
        unknown, stray = (
            max(0.0, float(1 - shares @ (distances <= limit * by) / _USUAL)) for by in (1, drift)
        )
        ratio = (shares @ distances + _TINY) / (shares @ spacing[nearest].mean(axis=1) + _TINY)
        return Reach(
            unknown,
            stray,
            float(np.log(ratio)),
            float(distances.std() / (np.median(spacing) + _TINY)),
            distances > limit,
        )

    @cached_property
    def _own_squares(self) -> Array:
        return self.reference.metric.squares(self.rows) / self.reference.unit

    @cached_property
    def _sharp(self) -> tuple[Array, float]:
        """Under the sharp kernel, its mean value with each source row, (rows,), and with its own rows."""
        shares = self.rows.shares()
        own = shares @ np.exp(-_SHARP * self._own_squares) @ shares
        return shares @ np.exp(-_SHARP * self._squares), float(own)

    def noise_ratio(self, weights: Array, drawn: Array | None = None) -> float:
        """The squared MMD from the weighted source, over what sampling alone would give: 1 if it fits.

        The source's noise is that of the weights `drawn`, by default these.
        """
        (cross, own), shares, drawn = self._sharp, self.rows.shares(), weights if drawn is None else drawn
        length = weights @ self.reference.sharp_gram @ weights
        sides = (length, drawn @ drawn), (own, shares @ shares)
        noise = sum((1 - mean) * alone / max(1 - alone, 1e-9) for mean, alone in sides)
        return float(max(length - 2 * weights @ cross + own, 0) / (noise + 1e-9))

    def mix_ratio(self, mix: Array) -> float:
        """The `noise_ratio` of the source under a class mix."""
        return self.noise_ratio(mix @ self.reference.averaging)

    @cached_property
    def _within(self) -> tuple[float, float]:
        """The mean squared distance between its rows, and the squared length of their mean feature."""
        shares, squares = self.rows.shares(), self._own_squares
        alone = min(float(shares @ shares), 1 - 1e-9)
        return float(shares @ squares @ shares), (float(shares @ np.exp(-squares) @ shares) - alone) / (
            1 - alone
        )

    @cached_property
    def _gram(self) -> Array:
        return np.exp(-self._squares)

    @cached_property
    def _overlap(self) -> Array:
        """Each source row's mean kernel value with the target."""
        return self.rows.shares() @ self._gram

    @cached_property
    def coordinates(self) -> Array:
        """On the source's kernel principal axes, (rows, axes)."""
        return self._gram @ self.reference.axes

    def _misfit(self, weights: Array, product: float) -> float:
        """log(1 + the squared MMD from the weighted source, over its noise). `product` is w' gram w."""
        squared = (product - 2 * weights @ self._overlap + self._within[1]) / self.reference.variance
        shares = self.rows.shares()
        return float(np.log1p(max(0, squared - weights @ weights) / (weights @ weights + shares @ shares)))

    def misfit(self, mix: Array | None = None) -> float:
        """The misfit of a mixture of the classes, by default the nearest. It is 0 within sampling noise."""
        averaging, gram = self.reference.averaging, self.reference.class_gram
        mix = nearest_mixture(gram, averaging @ self._overlap) if mix is None else mix
        return self._misfit(mix @ averaging, mix @ gram @ mix)

    def selection_misfit(self) -> float:
        """The misfit of `selection`, which is small if the target is a selection of the source's rows."""
        return self._misfit(self.selection, self.selection @ self.reference.gram @ self.selection)

    @cached_property
    def selection(self) -> Array:
        """The source's weights once they are smoothly tilted towards the target, (rows,)."""
        shares, points = self.reference.shares, self.reference.coordinates[:, :_TILTED_AXES]
        centre = shares @ points
        deviations = np.sqrt(shares @ (points - centre) ** 2) + 1e-300
        points = (points - centre) / deviations
        wanted = (self._overlap @ self.reference.axes[:, :_TILTED_AXES] - centre) / deviations
        tilt, weights = np.zeros(len(wanted)), shares
        for _ in range(8):  # damped steps of Newton's method, with a ridge
            mean = weights @ points
            curvature = ((points - mean).T * weights) @ (points - mean) + 0.03 * np.eye(len(tilt))
            step = np.linalg.solve(curvature, wanted - mean - 0.03 * tilt)
            tilt += step / max(1, float(np.linalg.norm(step)) / 1.5)
            weights = softmax(points @ tilt + np.log(shares))
        return weights

    def against_correlations(self) -> float:
        """The log of the Mahalanobis distance between the domains' means over the Euclidean one.

        It is small for a change of population, which moves the mean along directions in which rows vary.
        """
        reference, shares = self.reference, self.rows.shares()
        (means, axes, variances), squares = reference.linear, shares @ self._squares
        along = ((means - squares) / 2 @ axes) ** 2
        gap = max(0, reference.shares @ squares - (1 + self._within[0]) / 2)
        width = max(len(variances), min(reference.rows.layout.width, reference.rows.count))
        floor, rest = 0.005 / width, max(0, 0.5 - variances.sum())  # the whole variance is 1/2
        across = floor + rest / max(1, width - len(variances))
        length = along @ (1 / (variances + floor)) + max(0, gap - along.sum()) / across
        usual = max(variances @ (1 / (variances + floor)) + rest / across, 1e-9)
        return float(np.log((length / usual + shares @ shares) / (2 * gap + shares @ shares)))

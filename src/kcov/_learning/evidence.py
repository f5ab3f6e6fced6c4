"""The figures by which hypotheses are weighed: how well the corrected target's rows sit among the source's.

They come from distances between the subsamples, need no target labels, and have no units.
"""

from typing import NamedTuple

import numpy as np

from .._inputs import chunks
from .._inputs.rows import Rows
from .._operators.kernels import Kernel
from .._typing import Array
from .corrections import class_sums, classes_of
from .distances import Metric, principal_axes
from .priors import nearest_mixture, softmax

_NEAREST = 3  # source rows, over which a row's distance is averaged
_USUAL = 0.95  # the quantile of the source's spacing beyond which a row lies off the source
_NEAR = 0.1  # the quantile at which the target's distances are compared with the source's
_TINY = 1e-3  # of the typical distance, since discrete rows lie at distance 0
_TILTED_AXES = 12  # kernel principal axes, along which the source is reweighted
_LINEAR_AXES = 30  # linear principal axes, for the Mahalanobis distance


class Placement(NamedTuple):
    """Where the target's subsample lies among the source's rows, under one correction."""

    rows: Rows
    overlap: Array  # each source row's mean kernel value with the target
    length: float  # the squared length of the target's mean in feature space
    nearest: Array  # source rows, (target rows, 3)
    reach: Array  # each target row's mean distance from those
    gaps: Array  # each source row's distance from the nearest target row
    squares: Array  # and its mean squared distance from them all
    variance: float
    coordinates: Array  # on the source's kernel principal axes


class Reference:
    """The source's subsample, against which the target is judged, in units of its typical distance."""

    def __init__(self, metric: Metric, rows: Rows, shares: Array) -> None:
        self._metric, self.rows, self.shares, self.labels = metric, rows, shares, classes_of(rows)
        self._squares = squares = metric.squares(rows)
        self._unit = float(shares @ squares @ shares) or 1.0
        squares /= self._unit
        self._gram, self._count = np.exp(-squares), min(_NEAREST, rows.count - 1)
        self._spacing = (
            np.sqrt(np.partition(squares, self._count)[:, : self._count + 1]).sum(axis=1) / self._count
        )
        self._averaging = class_sums(self.labels, shares / np.bincount(self.labels, shares)[self.labels])
        self._variance = max(1 - float(shares @ self._gram @ shares), 1e-9)
        self._class_gram = self._averaging @ (self._averaging @ self._gram).T
        self._axes = principal_axes(self._gram, shares, max(30, 2 * len(self._class_gram)))
        self.coordinates: Array = self._gram @ self._axes

    @property
    def kernel(self) -> Kernel:
        return self._metric.kernel

    def typical_distance(self, count: int) -> float:
        """The median row's mean distance to its `count` nearest others, in the metric's units."""
        count = min(count, self.rows.count - 1)
        distances = (
            np.sqrt(self._unit * np.partition(self._squares, count)[:, : count + 1]).sum(axis=1) / count
        )
        return float(np.median(distances) or distances.max() or 1)

    def place(self, target: Rows) -> Placement:
        """Where these rows of the target lie among the source's."""
        target_weights, within = target.shares(), self._metric.squares(target) / self._unit
        variance = float(target_weights @ within @ target_weights)
        alone = min(float(target_weights @ target_weights), 1 - 1e-9)
        length = (float(target_weights @ np.exp(-within) @ target_weights) - alone) / (1 - alone)
        squares = self._metric.squares(target, self.rows) / self._unit
        # Discrete rows tie, and round-off must not choose between them.
        nearest = np.argpartition(squares.round(9), self._count - 1)[:, : self._count]
        cross = np.exp(-squares)
        reach = np.sqrt(np.take_along_axis(squares, nearest, 1)).mean(axis=1)
        gaps = np.sqrt(squares.min(axis=0))
        return Placement(
            target,
            target_weights @ cross,
            length,
            nearest,
            reach,
            gaps,
            target_weights @ squares,
            variance,
            cross @ self._axes,
        )

    def misfit(self, target: Placement, mix: Array | None = None) -> float:
        """log(1 + the squared MMD from a mixture of the classes, by default the nearest, over its noise)."""
        cross, target_weights = self._averaging @ target.overlap, target.rows.shares()
        mix = nearest_mixture(self._class_gram, cross) if mix is None else mix
        squared = max(0, mix @ self._class_gram @ mix - 2 * mix @ cross + target.length)
        return float(
            np.log1p(squared / self._variance / (self.shares @ self.shares + target_weights @ target_weights))
        )

    def tilted_misfit(self, target: Placement) -> float:
        """The `misfit` from the source once it is smoothly reweighted towards the target.

        It is small if the target is a selection of the source's rows.
        """
        points = self.coordinates[:, :_TILTED_AXES]
        centre, target_weights = self.shares @ points, target.rows.shares()
        deviations = np.sqrt(self.shares @ (points - centre) ** 2)
        points = (points - centre) / deviations
        wanted = (target_weights @ target.coordinates[:, :_TILTED_AXES] - centre) / deviations
        tilt, weights = np.zeros(len(wanted)), self.shares
        for _ in range(8):  # damped steps of Newton's method, with a ridge
            mean = weights @ points
            curvature = ((points - mean).T * weights) @ (points - mean) + 0.03 * np.eye(len(tilt))
            step = np.linalg.solve(curvature, wanted - mean - 0.03 * tilt)
            tilt += step / max(1, float(np.linalg.norm(step)) / 1.5)
            weights = softmax((points @ tilt + np.log(self.shares))[None])[0]
        squared = weights @ self._gram @ weights - 2 * weights @ target.overlap + target.length
        return float(
            np.log1p(
                max(0, squared / self._variance - weights @ weights)
                / (weights @ weights + target_weights @ target_weights)
            )
        )

    def against_correlations(self, target: Placement) -> float:
        """The log of the Mahalanobis distance between the domains' means over the Euclidean one.

        It is small for a change of population, which moves the mean along directions in which rows vary.
        """
        means, target_weights = self._squares @ self.shares, target.rows.shares()
        gram = (means[:, None] + means - 1 - self._squares) / 2  # of the centred rows, whose variance is 1/2
        axes = principal_axes(gram, self.shares, _LINEAR_AXES)
        variances, along = self.shares @ (gram @ axes) ** 2, ((means - target.squares) / 2 @ axes) ** 2
        gap = max(0, self.shares @ target.squares - (1 + target.variance) / 2)
        width = max(1, len(variances), min(self.rows.layout.width, self.rows.count))
        floor, rest = 0.005 / width, max(0, 0.5 - variances.sum())
        across = floor + rest / max(1, width - len(variances))
        length = along @ (1 / (variances + floor)) + max(0, gap - along.sum()) / across
        usual = variances @ (1 / (variances + floor)) + rest / across
        return float(
            np.log(
                (length / max(usual, 1e-9) + target_weights @ target_weights)
                / (2 * gap + target_weights @ target_weights)
            )
        )

    def reach(self, target: Placement) -> float:
        """The log of the target rows' distance from the nearest source rows, over those rows' spacing."""
        target_weights = target.rows.shares()
        return float(
            np.log(
                (target_weights @ target.reach + _TINY)
                / (target_weights @ self._spacing[target.nearest].mean(axis=1) + _TINY)
            )
        )

    def unknown_share(self, target: Placement) -> float:
        """The share of the target's rows that lie off the source, beyond what chance gives."""
        beyond = target.rows.shares() @ (target.reach > np.quantile(self._spacing, _USUAL) + _TINY)
        return max(0.0, float(1 - (1 - beyond) / _USUAL))

    def stray_share(self, target: Placement) -> float:
        """The `unknown_share`, with distances scaled down by as much as the target's nearest rows moved.

        A drift moves every row, and a new class only its own.
        """
        near = (np.quantile(target.reach, _NEAR) + _TINY) / (np.quantile(self._spacing, _NEAR) + _TINY)
        return self.unknown_share(target._replace(reach=target.reach / max(1, near)))

    def uncovered(self, target: Placement, mix: Array) -> float:
        """The log of the source rows' distance from the target's under a mix, over their own spacing."""
        weights = mix @ self._averaging
        return float(np.log((weights @ target.gaps + _TINY) / (weights @ self._spacing + _TINY)))

    def displacement(self, corrected: Placement, plain: Placement) -> float:
        """log(1 + 20 x the mean squared distance by which a correction moves a row)."""
        if corrected is plain:
            return 0.0
        moved = corrected.rows.data - plain.rows.data
        moved = moved.data if chunks.is_sparse(moved) else moved
        return float(np.log1p(20 * np.vdot(moved, moved) / plain.rows.count / self._unit))

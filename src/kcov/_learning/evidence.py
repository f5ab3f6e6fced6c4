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

_NEAREST = 3
_USUAL = 0.95  # of the source's rows lie this near to the others
_NEAR = 0.1
_TINY = 1e-3  # of the typical distance, since discrete rows lie at distance 0
_TILTED_AXES, _LINEAR_AXES = 12, 30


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
        """The median over the rows of the mean distance to so many nearest others, in the metric's units."""
        count = min(count, self.rows.count - 1)
        distances = (
            np.sqrt(self._unit * np.partition(self._squares, count)[:, : count + 1]).sum(axis=1) / count
        )
        return float(np.median(distances) or distances.max() or 1)

    def place(self, target: Rows) -> Placement:
        own, within = target.shares(), self._metric.squares(target) / self._unit
        variance, alone = float(own @ within @ own), min(float(own @ own), 1 - 1e-9)
        length = (float(own @ np.exp(-within) @ own) - alone) / (1 - alone)
        squares = self._metric.squares(target, self.rows) / self._unit
        # Discrete rows tie, and round-off must not choose between them.
        nearest, cross = (
            np.argpartition(squares.round(9), self._count - 1)[:, : self._count],
            np.exp(-squares),
        )
        reach, gaps = (
            np.sqrt(np.take_along_axis(squares, nearest, 1)).mean(axis=1),
            np.sqrt(squares.min(axis=0)),
        )
        return Placement(
            target, own @ cross, length, nearest, reach, gaps, own @ squares, variance, cross @ self._axes
        )

    def misfit(self, target: Placement, mix: Array | None = None) -> float:
        """log(1 + the squared MMD from a mixture of the classes, by default the nearest, over its noise)."""
        cross, own = self._averaging @ target.overlap, target.rows.shares()
        mix = nearest_mixture(self._class_gram, cross) if mix is None else mix
        squared = max(0, mix @ self._class_gram @ mix - 2 * mix @ cross + target.length)
        return float(np.log1p(squared / self._variance / (self.shares @ self.shares + own @ own)))

    def tilted_misfit(self, target: Placement) -> float:
        """The same from the source's rows, smoothly reweighted towards the target, as a selection would."""
        points = self.coordinates[:, :_TILTED_AXES]
        centre, own = self.shares @ points, target.rows.shares()
        deviations = np.sqrt(self.shares @ (points - centre) ** 2)
        points, wanted = (
            (points - centre) / deviations,
            (own @ target.coordinates[:, :_TILTED_AXES] - centre) / deviations,
        )
        tilt, weights = np.zeros(len(wanted)), self.shares
        for _ in range(8):  # damped steps of Newton's method, with a ridge
            mean = weights @ points
            curvature = ((points - mean).T * weights) @ (points - mean) + 0.03 * np.eye(len(tilt))
            step = np.linalg.solve(curvature, wanted - mean - 0.03 * tilt)
            tilt += step / max(1, float(np.linalg.norm(step)) / 1.5)
            weights = softmax((points @ tilt + np.log(self.shares))[None])[0]
        squared = weights @ self._gram @ weights - 2 * weights @ target.overlap + target.length
        return float(
            np.log1p(max(0, squared / self._variance - weights @ weights) / (weights @ weights + own @ own))
        )

    def against_correlations(self, target: Placement) -> float:
        """The log of the gap's Mahalanobis length over its plain one. A population moves where it varies."""
        means, own = self._squares @ self.shares, target.rows.shares()
        gram = (means[:, None] + means - 1 - self._squares) / 2  # of the centred rows, whose variance is 1/2
        axes = principal_axes(gram, self.shares, _LINEAR_AXES)
        variances, along = self.shares @ (gram @ axes) ** 2, ((means - target.squares) / 2 @ axes) ** 2
        gap = max(0, self.shares @ target.squares - (1 + target.variance) / 2)
        width = max(1, len(variances), min(self.rows.layout.width, self.rows.count))
        floor, rest = 0.005 / width, max(0, 0.5 - variances.sum())
        across = floor + rest / max(1, width - len(variances))
        length = along @ (1 / (variances + floor)) + max(0, gap - along.sum()) / across
        usual = variances @ (1 / (variances + floor)) + rest / across
        return float(np.log((length / max(usual, 1e-9) + own @ own) / (2 * gap + own @ own)))

    def reach(self, target: Placement) -> float:
        """The log of the target rows' distance from the source's, over that of those from each other."""
        own = target.rows.shares()
        return float(
            np.log((own @ target.reach + _TINY) / (own @ self._spacing[target.nearest].mean(axis=1) + _TINY))
        )

    def unknown_share(self, target: Placement) -> float:
        """The share of the target's rows that lie off the source, beyond what chance gives."""
        beyond = target.rows.shares() @ (target.reach > np.quantile(self._spacing, _USUAL) + _TINY)
        return max(0.0, float(1 - (1 - beyond) / _USUAL))

    def stray_share(self, target: Placement) -> float:
        """The same beside the target's nearest rows. A drift moves every row, a new class only its own."""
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

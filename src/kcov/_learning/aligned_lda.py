"""The aligned hypothesis: self-trained discriminants on the target's kernel principal axes."""

from dataclasses import dataclass, replace
from functools import reduce
from typing import cast

import numpy as np

from .._columns.steps import HOST
from .._linalg.lapack import all_pairs
from .._linalg.moments import Moments, moments_of
from .._linalg.operator_functions import OperatorFunction
from .._methods.formulas import METHODS
from .._ridge.heads import Discriminant, Linear, MultiScale, unit_rows
from .._solvers.covariance import Axes, Coordinates, Covariance, Directions
from .._typing import Array
from .corrections import class_sums
from .priors import shrunk, softmax

ROUNDS = 10  # of self-training
_FORMULAS = {"kot": "kot mle", "kwc": "kwc"}
_TARGET_SHARE = 2 / 3  # of the weight in self-training
_SHARPER = 1.5  # the factor on the head's own scores, whose mean over the scales is underconfident
_ANCHOR = 0.4  # the factor on the base predictor's logits
_NEIGHBOURS = 10  # the most that are found for a row
_NEIGHBOUR_ROWS = 1000  # the most rows whose neighbours are found
_NEIGHBOUR_SHARE = 0.4  # of the within-class covariance, that steps between neighbours supply


def axis_count(classes: int) -> int:
    """The number of the target's principal axes to find, from 64 to 256."""
    return 64 if classes <= 4 else min(max(128, 2 * classes), 256)


@dataclass(frozen=True, eq=False)
class _OnAxes:
    """A domain's covariance within the span of the target's axes, as the methods' formulas ask for it."""

    principal: Axes
    moments: Moments

    def axes(self, count: int) -> Axes:
        return self.principal.first(count)

    def project(self, axes: Axes) -> tuple[Coordinates, Array]:
        size = len(axes.variances)
        return Coordinates(axes.map, mean=self.moments.mean[:size]), self.moments.covariance[:size, :size]

    def apply(self, function: OperatorFunction, directions: Directions) -> Coordinates:
        coordinates, covariance = self.project(self.axes(len(directions.lengths)))
        values, vectors = all_pairs(covariance)
        return coordinates.then((vectors.T * function(np.maximum(values, 0))) @ vectors * directions.lengths)


class TargetEmbedding:
    """A sample of the target on its own axes: the rows' directions at each scale, and their neighbours."""

    def __init__(self, axes: Axes, points: Array, shares: Array, classes: int) -> None:
        self.axes, self.points, self.shares, top = axes, points, shares, len(axes.variances)
        sizes = [2**j for j in range(1, top.bit_length()) if classes <= 2**j < top] + [top]
        # Half-whitening keeps the first axes from setting a row's length alone.
        self.stretches = [axes.variances[:size] ** -0.25 for size in sizes]
        self.directions = [unit_rows(points[:, : len(stretch)] * stretch) for stretch in self.stretches]
        self._rows = np.arange(0, len(points), -(-len(points) // _NEIGHBOUR_ROWS))
        self._nearest = _neighbours(unit_rows(points), self._rows)

    def step_scatter(self, directions: Array) -> Array:
        """The covariance of steps between neighbours, (axes, axes), scaled to a trace of 1.

        Such steps mostly stay within a class.
        """
        scatter, roots = np.zeros((directions.shape[1],) * 2), np.sqrt(self.shares[self._rows, None])
        for others in self._nearest.T:
            steps = (directions[others] - directions[self._rows]) * roots
            scatter += steps.T @ steps
        return scatter / max(scatter.trace(), 1e-12)

    def smoothness(self, labels: Array) -> float:
        """The share of neighbours that have the same label."""
        alike = (labels[self._nearest] == labels[self._rows, None]).mean(axis=1)
        return float(np.average(alike, weights=self.shares[self._rows]))


def _neighbours(points: Array, rows: Array) -> Array:
    """The indices of the nearest other unit `points` to those at `rows`, (rows, neighbours)."""
    count, nearest = min(_NEIGHBOURS, max(2, len(points) // 8), len(points) - 1), []
    for part in np.array_split(rows, 1 + len(rows) // 64):
        distances = -points[part] @ points.T
        distances[np.arange(len(part)), part] = np.inf
        nearest.append(np.argpartition(distances, count - 1, axis=1)[:, :count].copy())
    return np.vstack(nearest)


class AlignedLDA:
    """At each scale, the source mapped onto the target by `method`, and a linear discriminant on it."""

    def __init__(
        self, target: TargetEmbedding, source: Array, labels: Array, shares: Array, method: str
    ) -> None:
        """Fit the discriminants. `source` holds the source's rows on the target's axes, (rows, axes)."""
        self.target, self.mix, moments = target, np.bincount(labels, shares), moments_of(source, shares)
        covariance, by_class = cast(Covariance, _OnAxes(target.axes, moments)), class_sums(labels, shares)
        self.source_shares = shares
        self._sums: list[tuple[Array, Array]] = []
        for stretch in target.stretches:
            size = len(stretch)
            leading = moments.covariance[:size, :size]
            rho = 0.1 * leading.trace() / size + 1e-9 * target.axes.scale
            moved = METHODS[_FORMULAS[method]].align(covariance, covariance, size, rho).source
            assert moved.mixing is not None
            # The last and widest scale's map and directions are the ones kept.
            self.source_map = Linear(moved.mixing, -np.dot(moved.mean, moved.mixing))
            self.source_directions = directions = unit_rows(self.source_map(source[:, :size], HOST) * stretch)
            self._sums.append((by_class @ directions, (directions.T * shares) @ directions))
        scales = zip(target.stretches, self._sums, strict=True)
        self.head = MultiScale(
            tuple(Discriminant(stretch, _discriminant(self.mix, *sums)) for stretch, sums in scales)
        )

    def scores(self, head: MultiScale) -> Array:
        """The logits of the target's sample, (rows, classes), without the class prior.

        Fed back in self-training, the prior would let one class swallow the rest.
        """
        parts = zip(head.scales, self.target.directions, strict=True)
        return reduce(np.add, (scale.linear(directions, HOST) for scale, directions in parts)) / len(
            head.scales
        )

    def self_trained(self, anchor: Array, rounds: int) -> MultiScale:
        """The head, refitted under its own soft labels, which the `anchor` logits keep from drifting."""
        target, head, kept = self.target, self.head, 1 - _TARGET_SHARE
        seconds = [(directions.T * target.shares) @ directions for directions in target.directions]
        scatters = list(map(target.step_scatter, target.directions))
        for _ in range(rounds):
            logits = _SHARPER * self.scores(head) + _ANCHOR * anchor + np.log(self.mix)
            soft = softmax(logits) * (_TARGET_SHARE * target.shares[:, None])
            mass, scales = kept * self.mix + soft.sum(axis=0), []
            for scale, (sums, second) in enumerate(self._sums):
                sums = kept * sums + soft.T @ target.directions[scale]
                second = kept * second + _TARGET_SHARE * seconds[scale]
                scales.append(
                    replace(head.scales[scale], linear=_discriminant(mass, sums, second, scatters[scale]))
                )
            head = MultiScale(tuple(scales))
        return head


def _discriminant(mass: Array, sums: Array, second: Array, scatter: Array | None = None) -> Linear:
    """The LDA head, from each class's weight and sum. Its scores have the mean 0 in each row."""
    means = sums / np.maximum(mass, 1e-300)[:, None]
    within = second - means.T @ sums
    if scatter is not None:
        within = (1 - _NEIGHBOUR_SHARE) * within + _NEIGHBOUR_SHARE * within.trace() * scatter
    weights = np.linalg.solve(shrunk(within), means.T)
    intercepts = -0.5 * (means.T * weights).sum(axis=0)
    return Linear(weights - weights.mean(axis=1, keepdims=True), intercepts - intercepts.mean())

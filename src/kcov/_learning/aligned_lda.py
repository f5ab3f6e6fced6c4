"""The aligned hypothesis: self-trained discriminants on the target's kernel principal axes."""

from dataclasses import dataclass, replace
from functools import reduce
from typing import cast

import numpy as np

from .._linalg.lapack import all_pairs
from .._linalg.moments import Moments, moments_of
from .._linalg.operator_functions import OperatorFunction
from .._methods.formulas import METHODS
from .._solvers.covariance import Axes, Coordinates, Covariance, Directions
from .._typing import Array
from .corrections import class_sums
from .heads import Discriminant, Linear, MultiScale, unit_rows
from .priors import shrunk, softmax
from .steps import HOST

ROUNDS = 10
_FORMULAS = {"kot": "kot mle", "kwc": "kwc"}
_TARGET_SHARE = 2 / 3  # of the weight in self-training
_SHARPER, _ANCHOR = (
    1.5,
    0.4,
)  # on its own scores, whose mean over the scales is timid, and on the base predictor's
_NEIGHBOURS, _NEIGHBOUR_ROWS, _NEIGHBOUR_SHARE = 10, 1000, 0.4


def axis_count(classes: int) -> int:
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
        self.directions = [unit_rows(points[:, : len(own)] * own) for own in self.stretches]
        self._rows = np.arange(0, len(points), -(-len(points) // _NEIGHBOUR_ROWS))
        self._nearest = _neighbours(unit_rows(points), self._rows)

    def step_scatter(self, directions: Array) -> Array:
        """The covariance of steps between neighbours, which mostly stay within a class. Its trace is 1."""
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
    """The nearest others of some rows of unit length, (rows, neighbours)."""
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
        """`source` holds the coordinates of the source's rows on the target's axes."""
        self.target, self.mix, moments = target, np.bincount(labels, shares), moments_of(source, shares)
        covariance, by_class = cast(Covariance, _OnAxes(target.axes, moments)), class_sums(labels, shares)
        self.source_shares = shares
        self._sums: list[tuple[Array, Array]] = []
        for stretch in target.stretches:
            size = len(stretch)
            own = moments.covariance[:size, :size]
            rho = 0.1 * own.trace() / size + 1e-9 * target.axes.scale
            moved = METHODS[_FORMULAS[method]].align(covariance, covariance, size, rho).source
            assert moved.mixing is not None
            self.source_map = Linear(
                moved.mixing, -np.dot(moved.mean, moved.mixing)
            )  # at last the widest scale's
            self.source_directions = directions = unit_rows(self.source_map(source[:, :size], HOST) * stretch)
            self._sums.append((by_class @ directions, (directions.T * shares) @ directions))
        scales = zip(target.stretches, self._sums, strict=True)
        self.head = MultiScale(
            tuple(Discriminant(own, _discriminant(self.mix, *sums)) for own, sums in scales)
        )

    def scores(self, head: MultiScale) -> Array:
        """The target's, without the prior: fed back, that would let one class swallow the rest."""
        parts = zip(head.scales, self.target.directions, strict=True)
        return reduce(np.add, (scale.linear(directions, HOST) for scale, directions in parts)) / len(
            head.scales
        )

    def self_trained(self, anchor: Array, rounds: int) -> MultiScale:
        """The head, refitted under its own soft labels, which the `anchor` logits keep from drifting."""
        target, head, kept = self.target, self.head, 1 - _TARGET_SHARE
        seconds = [(own.T * target.shares) @ own for own in target.directions]
        scatters = list(map(target.step_scatter, target.directions))
        for _ in range(rounds):
            logits = _SHARPER * self.scores(head) + _ANCHOR * anchor + np.log(self.mix)
            soft = softmax(logits) * (_TARGET_SHARE * target.shares[:, None])
            mass, scales = kept * self.mix + soft.sum(axis=0), []
            for place, (sums, second) in enumerate(self._sums):
                sums, second = (
                    kept * sums + soft.T @ target.directions[place],
                    kept * second + _TARGET_SHARE * seconds[place],
                )
                scales.append(
                    replace(head.scales[place], linear=_discriminant(mass, sums, second, scatters[place]))
                )
            head = MultiScale(tuple(scales))
        return head


def _discriminant(mass: Array, sums: Array, second: Array, scatter: Array | None = None) -> Linear:
    """Linear discriminant analysis from each class's weight and sum. A row's scores have the mean 0."""
    means = sums / np.maximum(mass, 1e-300)[:, None]
    within = second - means.T @ sums
    if scatter is not None:
        within = (1 - _NEIGHBOUR_SHARE) * within + _NEIGHBOUR_SHARE * within.trace() * scatter
    weights = np.linalg.solve(shrunk(within), means.T)
    intercepts = -0.5 * (means.T * weights).sum(axis=0)
    return Linear(weights - weights.mean(axis=1, keepdims=True), intercepts - intercepts.mean())

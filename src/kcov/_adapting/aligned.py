"""The aligned hypothesis: self-trained discriminants on the target's kernel principal axes."""

from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import NamedTuple, cast

import numpy as np

from .._columns.mixes import class_sums
from .._columns.steps import Steps
from .._inputs.rows import Rows
from .._linalg.lapack import all_pairs
from .._linalg.moments import Moments, moments_of
from .._linalg.symmetric import leading_signs
from .._methods.formulas import METHODS
from .._operators.copies import gather
from .._operators.kernels import Kernel
from .._operators.maps import KernelMap
from .._operators.ops import HOST
from .._operators.products import matrix_of
from .._ridge.function import Term
from .._ridge.heads import Discriminant, Linear, MultiScale, unit_rows
from .._runtime.resources import Job
from .._solvers.covariance import Axes, Coordinates, Covariance, Directions, OperatorFunction
from .._typing import Array
from .evidence import principal_axes
from .mix import shrunk, softmax

_FORMULAS = {"kot": "kot mle", "kwc": "kwc"}
_ROUNDS = 10  # of self-training
_TARGET_SHARE = 2 / 3  # of the weight in self-training
_SHARPER = 1.5  # the factor on the head's own scores, whose mean over the scales is underconfident
_ANCHOR = 0.4  # the factor on the base predictor's logits
_NEIGHBOURS = 10  # the most that are found for a row
_NEIGHBOUR_ROWS = 1000  # the most rows whose neighbours are found
_NEIGHBOUR_SHARE = 0.4  # of the within-class covariance, that steps between neighbours supply


def axis_count(classes: int) -> int:
    """The number of the target's principal axes to find, from 64 to 256."""
    return 64 if classes <= 4 else min(max(128, 2 * classes), 256)


def target_axes(kernel: Kernel, rows: Rows, classes: int, job: Job) -> Axes:
    """The kernel principal axes of rows in memory, with their coordinates as `scores`."""
    gram, shares = matrix_of(kernel, rows, None, job), rows.shares()
    coefficients = principal_axes(gram, shares, axis_count(classes))
    scores = gram @ coefficients
    scores -= (offset := shares @ scores)
    scores *= (signs := leading_signs(scores))
    onto = KernelMap.of(gather(kernel, [rows], job), coefficients * signs, offset * signs)
    scale = float(shares @ gram.diagonal()) or 1.0
    return Axes(np.maximum(shares @ scores**2, 1e-14 * scale), onto, shares, scale, scores)


@dataclass(frozen=True, eq=False)
class Embedding:
    """Samples of both domains on the target's axes."""

    steps: Steps  # from the target's rows as they come to what the axes take
    axes: Axes
    points: Array  # the target's, (rows, axes)
    shares: Array
    source_points: Array
    classes: int

    @property
    def term(self) -> Term:
        return Term(self.steps, self.axes.map)

    @cached_property
    def stretches(self) -> list[Array]:
        """For each scale, a power of two of the axes, the factors that half-whiten them, (scale,).

        Without those, the first axes alone would set a row's length.
        """
        top = len(self.axes.variances)
        sizes = [2**j for j in range(1, top.bit_length()) if self.classes <= 2**j < top] + [top]
        return [self.axes.variances[:size] ** -0.25 for size in sizes]

    @cached_property
    def directions(self) -> list[Array]:
        """The target's half-whitened rows at each scale, of length 1, (rows, scale)."""
        return [unit_rows(self.points[:, : len(stretch)] * stretch) for stretch in self.stretches]

    @cached_property
    def _neighbours(self) -> tuple[Array, Array]:
        """The indices of some rows, (rows,), and of the others nearest to each in angle, (rows, count)."""
        points = unit_rows(self.points)
        rows = np.arange(0, len(points), -(-len(points) // _NEIGHBOUR_ROWS))
        count = max(1, min(_NEIGHBOURS, max(2, len(points) // 8), len(points) - 1))
        distances = -points[rows] @ points.T
        distances[np.arange(len(rows)), rows] = np.inf
        return rows, np.argpartition(distances, count - 1, axis=1)[:, :count].copy()

    @cached_property
    def step_scatters(self) -> list[Array]:
        """At each scale, the covariance of steps between neighbours, which mostly stay within a class."""
        (rows, nearest), scatters = self._neighbours, []
        for directions in self.directions:
            steps = (directions[nearest] - directions[rows, None]) * np.sqrt(self.shares[rows, None, None])
            steps = steps.reshape(nearest.size, -1)
            scatters.append(steps.T @ steps / max(np.vdot(steps, steps), 1e-12))
        return scatters

    def neighbour_agreement(self, labels: Array) -> float:
        """The share of neighbours with the same label, above chance, from 0 to 1."""
        (rows, nearest), sizes = self._neighbours, np.bincount(labels, self.shares)
        alike = np.average((labels[nearest] == labels[rows, None]).mean(axis=1), weights=self.shares[rows])
        return float(np.clip((alike - sizes @ sizes) / (1.05 - sizes @ sizes), 0, 1))

    def logits(self, head: MultiScale) -> Array:
        """The head's logits on the target's sample, (rows, classes), without the class prior."""
        parts = zip(head.scales, self.directions, strict=True)
        return reduce(np.add, (scale.linear(rows, HOST) for scale, rows in parts)) / len(head.scales)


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


class AlignedSource(NamedTuple):
    """The source, mapped onto the target at each scale, and a linear discriminant on it."""

    head: MultiScale
    mix: Array
    sums: list[tuple[Array, Array]]  # at each scale, each class's sum and the second moment
    onto_target: Linear  # at the widest scale
    directions: Array  # the source's rows there
    shares: Array


def aligned_source(embedding: Embedding, labels: Array, shares: Array, method: str) -> AlignedSource:
    """The source's rows, with these labels and weights, mapped onto the target by KWC or KOT."""
    points, axes, mix = embedding.source_points, embedding.axes, np.bincount(labels, shares)
    moments, by_class, sums, scales = moments_of(points, shares), class_sums(labels, shares), [], []
    covariance = cast(Covariance, _OnAxes(axes, moments))
    for stretch in embedding.stretches:
        size = len(stretch)
        rho = 0.1 * moments.covariance[:size, :size].trace() / size + 1e-9 * axes.scale
        moved = METHODS[_FORMULAS[method]].align(covariance, covariance, size, rho).source
        assert moved.mixing is not None
        onto_target = Linear(moved.mixing, -np.dot(moved.mean, moved.mixing))
        directions = unit_rows(onto_target(points[:, :size], HOST) * stretch)
        sums.append((by_class @ directions, (directions.T * shares) @ directions))
        scales.append(Discriminant(stretch, _discriminant(mix, *sums[-1])))
    return AlignedSource(MultiScale(tuple(scales)), mix, sums, onto_target, directions, shares)


def self_trained(embedding: Embedding, aligned: AlignedSource, anchor: Array) -> MultiScale:
    """The discriminants, refitted under their own soft labels, which the `anchor` logits keep in place."""
    head, kept, shares = aligned.head, 1 - _TARGET_SHARE, _TARGET_SHARE * embedding.shares[:, None]
    seconds = [
        kept * second + (rows * shares).T @ rows
        for (_, second), rows in zip(aligned.sums, embedding.directions, strict=True)
    ]
    for _ in range(_ROUNDS):
        soft = softmax(_SHARPER * embedding.logits(head) + _ANCHOR * anchor + np.log(aligned.mix)) * shares
        mass, scales = kept * aligned.mix + soft.sum(axis=0), []
        for scale, rows in enumerate(embedding.directions):
            sums = kept * aligned.sums[scale][0] + soft.T @ rows
            linear = _discriminant(mass, sums, seconds[scale], embedding.step_scatters[scale])
            scales.append(replace(head.scales[scale], linear=linear))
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

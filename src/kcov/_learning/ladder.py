"""The aligned classifier proper: discriminants on a ladder of dimensions, averaged.

It sees only coordinates on the target's axes. Those are nested, so one set serves every rung.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
import scipy.sparse as sp

from .._linalg.moments import moments_of
from .._linalg.symmetric import power, transport
from .._typing import Array
from .discriminant import RIDGE, discriminant, softmax, summing
from .shift_test import within_groups

HEAD_ROWS = 10_000  # per domain
_MOST_AXES = 256
_SOURCE_SHARE = 1 / 3
_SHARPER = 1.5  # the mean over rungs is too timid a soft label
_NEIGHBOURS, _NEIGHBOUR_ROWS, _NEIGHBOUR_SHARE = 10, 1000, 0.25


def axes_for(classes: int) -> int:
    return 64 if classes <= 4 else min(max(128, 2 * classes), _MOST_AXES)


@dataclass(frozen=True, eq=False)
class Rung:
    source_mean: Array
    source_map: Array
    stretch: Array
    weights: Array
    intercepts: Array

    def view(self, coordinates: Array, domain: str) -> Array:
        """Aligned, and of unit length."""
        points = coordinates[:, : len(self.stretch)]
        if domain == "source":
            points = (points - self.source_mean) @ self.source_map
        return _unit(points * self.stretch)


def _unit(points: Array) -> Array:
    return points / np.maximum(np.sqrt(np.einsum("ij,ij->i", points, points)), 1e-300)[:, None]


def head_scores(rungs: Sequence[Rung], coordinates: Array, domain: str) -> Array:
    scores = (rung.view(coordinates, domain) @ rung.weights + rung.intercepts for rung in rungs)
    return reduce(np.add, scores) / len(rungs)


class Landscape:
    """The target's rows on its own axes: each rung's view of them, and which are neighbours."""

    def __init__(
        self, points: Array, shares: Array, deviations: Array, classes: int, random: np.random.Generator
    ) -> None:
        """Rows with no share are only scored."""
        top = len(deviations)
        self.sizes = [2**j for j in range(1, top.bit_length()) if classes <= 2**j < top] + [top]
        self.shares, self.deviations = shares, deviations
        # Half-whitening keeps the first axes from setting a row's length alone.
        self.views = [_unit(points[:, :size] * deviations[:size] ** -0.5) for size in self.sizes]
        self.seconds = [(view.T * shares) @ view for view in self.views]
        self._rows, self._nearest = _neighbours(_unit(points[: np.count_nonzero(shares)]), random)
        self.steps = [self._step_scatter(view) for view in self.views]

    def _step_scatter(self, view: Array) -> Array:
        """The covariance of steps between neighbours, which mostly stay within a class. Its trace is 1."""
        scatter, roots = np.zeros((view.shape[1],) * 2), np.sqrt(len(view) * self.shares[self._rows, None])
        for others in self._nearest.T:
            steps = (view[others] - view[self._rows]) * roots
            scatter += steps.T @ steps
        return scatter / max(scatter.trace(), 1e-9)

    def smoothness(self, scores: Array) -> float:
        """The share of neighbours that get the same label."""
        labels = scores.argmax(axis=1)
        alike = (labels[self._nearest] == labels[self._rows, None]).mean(axis=1)
        return float(np.average(alike, weights=self.shares[self._rows]))


class Ladder:
    def __init__(
        self, target: Landscape, source: Array, codes: Array, weights: Array, mix: Array, method: str
    ) -> None:
        """Align the source, reweighted to `mix`, on each rung, and fit a discriminant to it."""
        shares = within_groups(codes, weights) * mix[codes]
        moments, by_class = moments_of(source, shares), summing(codes, shares, len(mix))
        self._target, self._mass = target, np.bincount(codes, shares, len(mix))
        self._sums: list[tuple[Array, Array]] = []
        self.rungs: list[Rung] = []
        for size in target.sizes:
            S, M = target.deviations[:size], moments.covariance[:size, :size]
            M = M + (RIDGE * M.trace() + 1e-12 * S @ S) / size * np.eye(size)
            matrix = transport(power(M, 0.5), np.diag(S)) if method == "kot" else power(M, -0.5) * S
            rung = Rung(moments.mean[:size].copy(), matrix, S**-0.5, np.empty(0), np.empty(0))
            view = rung.view(source, "source")
            self._sums.append((by_class @ view, (view.T * shares) @ view))
            self.rungs.append(_refitted(rung, self._mass, *self._sums[-1]))

    def scores(self, rungs: Sequence[Rung] = ()) -> Array:
        """Of the target's rows, without the prior: fed back, it would let one class swallow the rest."""
        total = np.zeros((len(self._target.shares), len(self._mass)))
        for rung, view in zip(rungs or self.rungs, self._target.views, strict=True):
            total += view @ (rung.weights / len(self.rungs))
            total += rung.intercepts / len(self.rungs)
        return total

    def refine(self, logits: Array, taught: sp.csc_array | None = None) -> None:
        """Refit on the source plus the target under soft labels. `taught` sums rows whose class is known."""
        target, own = self._target, 1 - _SOURCE_SHARE - (0 if taught is None else taught.sum())
        soft = softmax(logits)
        soft *= own * target.shares[:, None]
        mass = _SOURCE_SHARE * self._mass + soft.sum(axis=0) + (0 if taught is None else taught.sum(axis=1))
        for place, (view, (sums, second)) in enumerate(zip(target.views, self._sums, strict=True)):
            sums, second = (
                _SOURCE_SHARE * sums + soft.T @ view,
                _SOURCE_SHARE * second + own * target.seconds[place],
            )
            if taught is not None:
                rows = np.flatnonzero(weights := taught.sum(axis=0))
                sums, second = sums + taught @ view, second + (view[rows].T * weights[rows]) @ view[rows]
            self.rungs[place] = _refitted(self.rungs[place], mass, sums, second, target.steps[place])

    def self_train(self, anchor: Array, rounds: int, taught: sp.csc_array | None = None) -> None:
        """The anchor, another classifier's logits, keeps the labels from drifting."""
        for _ in range(rounds):
            logits = self.scores()
            logits *= _SHARPER
            logits += anchor
            self.refine(logits, taught)


def _refitted(rung: Rung, mass: Array, sums: Array, second: Array, scatter: Array | None = None) -> Rung:
    means = sums / np.maximum(mass, 1e-300)[:, None]
    within = second - means.T @ sums
    if scatter is not None:
        within = (1 - _NEIGHBOUR_SHARE) * within + _NEIGHBOUR_SHARE * within.trace() * scatter
    weights, intercepts = discriminant(means, within)
    return replace(rung, weights=weights, intercepts=intercepts)


def _neighbours(points: Array, random: np.random.Generator) -> tuple[Array, Array]:
    """A sample of the rows, which have unit length, and for each the nearest others."""
    rows, count = random.permutation(len(points))[:_NEIGHBOUR_ROWS], min(_NEIGHBOURS, len(points) - 1)
    nearest = []
    for part in np.array_split(rows, 1 + len(rows) // 32):
        distances = -points[part] @ points.T
        distances[np.arange(len(part)), part] = np.inf
        nearest.append(np.argpartition(distances, count - 1, axis=1)[:, :count].copy())
    return rows, np.vstack(nearest)

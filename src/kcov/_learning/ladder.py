"""The aligned classifier proper: discriminants on a ladder of dimensions, averaged.

It sees only coordinates on the target's axes. Those are nested, so one set serves every rung.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from .._linalg.moments import moments_of
from .._linalg.symmetric import power, transport
from .._rows.labels import indicators
from .._typing import Array
from .class_mix import has_moved, mix_under_shift
from .discriminant import RIDGE, discriminant, softmax

HEAD_ROWS = 10_000  # per domain
_ROUNDS = 10
_TARGET_SHARE = 2 / 3
_NEIGHBOURS, _NEIGHBOUR_ROWS, _NEIGHBOUR_SHARE = 10, 1000, 0.25


def axes_for(classes: int) -> int:
    return 64 if classes <= 4 else max(128, 2 * classes)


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
        points = points * self.stretch
        return points / np.maximum(np.sqrt(np.einsum("ij,ij->i", points, points)), 1e-300)[:, None]


def head_scores(rungs: Sequence[Rung], coordinates: Array, domain: str) -> Array:
    return _mean_scores(rungs, [rung.view(coordinates, domain) for rung in rungs])


def _mean_scores(rungs: Sequence[Rung], views: list[Array]) -> Array:
    scores = [view @ rung.weights + rung.intercepts for rung, view in zip(rungs, views, strict=True)]
    return np.mean(scores, axis=0)


def fit_head(
    source: Array, codes: Array, prior: Array, target: Array, method: str, refine: np.random.Generator | None
) -> tuple[list[Rung], Array, Array]:
    """The rungs, the estimate of the target's class mix, and the mix that the source was reweighted to."""
    averaging = indicators(codes, len(prior)) / np.bincount(codes)
    mix = used = prior
    ladder = _Ladder(source, averaging, used, target, method)
    for _ in range(2):  # the first estimate falls short, as it comes from an unweighted alignment
        mix = mix_under_shift(averaging.T @ source, _mean_scores(ladder.rungs, ladder.targets), prior)
        if not has_moved(mix, prior):
            break
        del ladder
        used, ladder = mix, _Ladder(source, averaging, mix, target, method)
    if refine is not None:
        ladder.refine(_neighbours(target, refine))
    return ladder.rungs, mix, used


class _Ladder:
    def __init__(self, source: Array, averaging: Array, mix: Array, target: Array, method: str) -> None:
        """Align the source, reweighted to `mix`, on each rung, and fit a discriminant to it."""
        top, shares = target.shape[1], averaging @ mix
        moments, deviations = moments_of(source, shares), target.std(axis=0)
        self._mix, self._source_sums = mix, []
        self.rungs: list[Rung] = []
        self.targets: list[Array] = []
        for size in [2**j for j in range(1, top.bit_length()) if len(mix) <= 2**j < top] + [top]:
            S, M = deviations[:size], moments.covariance[:size, :size]
            M = M + (RIDGE * M.trace() + 1e-12 * S @ S) / size * np.eye(size)
            matrix = transport(power(M, 0.5), np.diag(S)) if method == "kot" else power(M, -0.5) * S
            # Half-whitening keeps the first axes from setting a row's length alone.
            rung = Rung(moments.mean[:size].copy(), matrix, S**-0.5, np.empty(0), np.empty(0))
            view = rung.view(source, "source")
            sums, second = (averaging * mix).T @ view, (view.T * shares) @ view
            self._source_sums.append((sums, second))
            self.rungs.append(_refitted(rung, mix, sums, second))
            self.targets.append(rung.view(target, "target"))

    def refine(self, neighbours: tuple[Array, Array]) -> None:
        """Refit on the source plus the target under its own soft labels.

        These leave out the prior: fed back in each round, it would let the largest class swallow the rest.
        """
        kept, each = 1 - _TARGET_SHARE, _TARGET_SHARE / len(self.targets[0])
        fixed = [
            (view, kept * sums, kept * second + each * (view.T @ view), _step_scatter(view, *neighbours))
            for view, (sums, second) in zip(self.targets, self._source_sums, strict=True)
        ]
        for _ in range(_ROUNDS):
            soft = each * softmax(_mean_scores(self.rungs, self.targets))
            mass = kept * self._mix + soft.sum(axis=0)
            self.rungs = [
                _refitted(rung, mass, sums + soft.T @ view, second, scatter)
                for rung, (view, sums, second, scatter) in zip(self.rungs, fixed, strict=True)
            ]


def _refitted(rung: Rung, mass: Array, sums: Array, second: Array, scatter: Array | None = None) -> Rung:
    means = sums / mass[:, None]
    within = second - means.T @ sums
    if scatter is not None:
        within = (1 - _NEIGHBOUR_SHARE) * within + _NEIGHBOUR_SHARE * within.trace() * scatter
    weights, intercepts = discriminant(means, within)
    return replace(rung, weights=weights, intercepts=intercepts)


def _neighbours(target: Array, random: np.random.Generator) -> tuple[Array, Array]:
    """A sample of rows, and for each the nearest others by cosine."""
    points = target / np.maximum(np.linalg.norm(target, axis=1, keepdims=True), 1e-300)
    rows, count = random.permutation(len(points))[:_NEIGHBOUR_ROWS], min(_NEIGHBOURS, len(points) - 1)
    nearest = []
    for part in np.array_split(rows, 1 + len(rows) // 32):
        distances = -points[part] @ points.T
        distances[np.arange(len(part)), part] = np.inf
        nearest.append(np.argpartition(distances, count - 1, axis=1)[:, :count].copy())
    return rows, np.vstack(nearest)


def _step_scatter(view: Array, rows: Array, nearest: Array) -> Array:
    """The covariance of steps between neighbours, which mostly stay within a class. Its trace is 1."""
    scatter = np.zeros((view.shape[1],) * 2)
    for others in nearest.T:
        steps = view[others] - view[rows]
        scatter += steps.T @ steps
    return scatter / max(scatter.trace(), 1e-9)

"""The landmark solver. In a finite feature space, the data enter only through their moments."""

from collections.abc import Callable
from functools import partial

import numpy as np

from .._inputs.rows import Rows, call_beside
from .._linalg.lapack import top_pairs
from .._linalg.moments import Moments
from .._linalg.symmetric import leading_signs, product
from .._operators.maps import KernelMap
from .._operators.moments import score_moments
from .._runtime.planner import SIGN_SAMPLE
from .._runtime.resources import Job
from .._typing import Array
from .covariance import Axes, Coordinates, Directions, OperatorFunction, project_rows, rank
from .features import Features
from .request import Request
from .sketch import Sketch, sketch_of


class FiniteCovariance:
    """A covariance on landmarks from its moments alone, as a stream has them."""

    def __init__(
        self, features: Features, moments: Moments | None, name: str, count: int, captured: float, job: Job
    ) -> None:
        self.features, self.summed, self.captured = features, moments, captured
        self._name, self._count, self._job = name, count, job
        self._axes: dict[int, Axes] = {}
        self._pairs: tuple[Array, Array] | None = None
        self._root: Directions | None = None

    @property
    def _moments(self) -> Moments:
        assert self.summed is not None
        return self.summed

    @property
    def _mean(self) -> Array:
        return self._moments.mean

    def _top(self, count: int) -> tuple[Array, Array]:
        """The largest variances, (count,), and their axes, (count, m)."""
        return top_pairs(self._moments.covariance.copy(), count)

    def _along(self, vectors: Array) -> Coordinates:
        return Coordinates(self.features.map(vectors, self._mean))

    def _signs(self, scoring: KernelMap) -> Array:
        return leading_signs(scoring.on(self.features.support, self._job))

    def axes(self, count: int) -> Axes:
        if count not in self._axes:
            features = self.features
            variances, vectors = self._top(min(count, self._count - 1))
            scale = max(features.scale, variances[0])
            kept = rank(variances, features.support.count, scale, features.support.kernel, self._name)
            vectors = vectors[:kept].T * self._signs(self._along(vectors[:kept].T).base)
            mean = features.coefficients(self._mean)
            self._axes[count] = Axes(
                variances[:kept], self._along(vectors).base, mean, scale, vectors=vectors
            )
        return self._axes[count]

    def project(self, axes: Axes) -> tuple[Coordinates, Array]:
        assert axes.vectors is not None
        return self._along(axes.vectors), axes.vectors.T @ self._moments.covariance @ axes.vectors

    def overlap(self, axes: Axes, count: int) -> tuple[Coordinates, Array, Array]:
        assert axes.vectors is not None
        variances, vectors = self._top(count)
        return self._along(axes.vectors), variances, (vectors @ axes.vectors).T

    def root(self) -> Directions:
        if self._root is None:
            variances, vectors = self._top(self.features.support.count)
            self._root = Directions(vectors.T, np.sqrt(np.maximum(variances, 0)))
        return self._root

    def root_map(self) -> KernelMap:
        """The coordinates along `root`, which is how a fitted model keeps it."""
        vectors, lengths = self.root()
        return self._along(vectors * lengths).base

    def _times(self, function: Callable[[Array], Array], directions: Directions) -> Array:
        variances, basis = self._pairs = self._pairs or self._top(self.features.support.count)
        images = product(basis, directions.vectors)
        images *= function(np.maximum(variances, 0))[:, None]
        images *= directions.lengths
        return product(basis.T, images)

    def apply(self, function: OperatorFunction, directions: Directions) -> Coordinates:
        return self._along(self._times(function, directions))

    def stored_shares(self) -> None:
        return None


class LandmarkCovariance(FiniteCovariance):
    """A covariance on landmarks, from rows. It sums their full moments only when a method needs them."""

    def __init__(self, request: Request, rows: Rows, features: Features, captured: float) -> None:
        super().__init__(features, None, rows.name, rows.weighted_count, captured, request.job)
        self._request, self._rows = request, rows
        self._sketch: Sketch | None = None

    @property
    def _moments(self) -> Moments:
        self.summed = self.summed or self.features.moments(self._rows, self._job)
        return self.summed

    @property
    def _mean(self) -> Array:
        return super()._mean if self._sketch is None else self._sketch.mean

    def _top(self, count: int) -> tuple[Array, Array]:
        # KWC needs the whole spectrum: the source's to whiten it, and the target's for the block `ss`.
        if self._request.may_sketch and self._request.source_extent != "all" and self.summed is None:
            self._sketch = sketch_of(self.features, self._rows, count, self._request.seed, self._job)
        return super()._top(count) if self._sketch is None or self.summed else self._sketch[:2]

    def _signs(self, scoring: KernelMap) -> Array:
        return call_beside([self._rows.sample(SIGN_SAMPLE, 0)], partial(_signs, scoring), self._job)

    def project(self, axes: Axes) -> tuple[Coordinates, Array]:
        return project_rows(self._rows, axes, self._request)


def _signs(scoring: KernelMap, sample: Rows, *, job: Job) -> Array:
    return leading_signs(scoring.values(sample, job))


class AddedCovariance(LandmarkCovariance):
    """The covariance S of a domain that is added after the fit, and so has landmarks of its own.

    The target's axes come as kernel maps. S acts on their projection onto those landmarks' span.
    """

    def _inside(self, scoring: KernelMap) -> Array:
        values = scoring.on(self.features.support, self._job) + scoring.offset
        whitening = self.features.whitening
        return values if whitening is None else whitening.T @ values

    def overlap(self, axes: Axes, count: int) -> tuple[Coordinates, Array, Array]:
        variances, vectors = self._top(count)
        return self.project(axes)[0], variances, (vectors @ self._inside(axes.map)).T

    def apply(self, function: OperatorFunction, directions: Directions) -> Coordinates:
        """The coordinates along g(S) = g(0) + (g(S) - g(0)), whose second part is zero outside the span."""
        (scoring, lengths), at_zero = directions, function(np.zeros(1))
        inside = Directions(self._inside(scoring), lengths)
        inner = self._along(self._times(lambda values: function(values) - at_zero, inside)).base
        outer = scoring.then(lambda z: z * (lengths * at_zero))
        mean = score_moments(outer, self._rows, self._job).mean
        return Coordinates(KernelMap((*outer.terms, *inner.terms), outer.offset + mean + inner.offset))

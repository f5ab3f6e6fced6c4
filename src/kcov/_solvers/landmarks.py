"""The landmark solver. In a finite feature space, the data enter only through their moments."""

from functools import partial

import numpy as np

from .._linalg.lapack import top_pairs
from .._linalg.moments import Moments
from .._linalg.operator_functions import OperatorFunction
from .._linalg.symmetric import leading_signs
from .._operators.maps import KernelMap
from .._rows.rows import Rows, call_beside
from .._runtime.planner import SIGN_SAMPLE
from .._runtime.resources import Job
from .._typing import Array
from .covariance import Axes, Coordinates, Directions, project_rows, rank
from .features import Features
from .request import Request


class LandmarkCovariance:
    def __init__(self, request: Request, rows: Rows, features: Features, captured: float) -> None:
        self._request, self._job, self._rows = request, request.job, rows
        self._features, self.captured = features, captured
        self._summed: Moments | None = None
        self._axes: dict[int, Axes] = {}
        self._pairs: tuple[Array, Array] | None = None

    @property
    def _moments(self) -> Moments:
        self._summed = self._summed or self._features.moments(self._rows, self._job)
        return self._summed

    def _top(self, count: int) -> tuple[Array, Array]:
        return top_pairs(self._moments.covariance.copy(), count)

    def _along(self, vectors: Array) -> Coordinates:
        return Coordinates(self._features.map(vectors, self._moments.mean))

    def axes(self, count: int) -> Axes:
        if count not in self._axes:
            features, rows = self._features, self._rows
            variances, vectors = self._top(min(count, rows.weighted_count - 1))
            scale = max(features.scale, variances[0])
            kept = rank(variances, features.support.count, scale, features.support.kernel, rows.name)
            signing = partial(_signs, self._along(vectors[:kept].T).base)
            vectors = vectors[:kept].T * call_beside([rows.sample(SIGN_SAMPLE, 0)], signing, self._job)
            mean = features.coefficients(self._moments.mean)
            self._axes[count] = Axes(
                variances[:kept], self._along(vectors).base, mean, scale, vectors=vectors
            )
        return self._axes[count]

    def project(self, axes: Axes) -> tuple[Coordinates, Array]:
        return project_rows(self._rows, axes, self._request)

    def overlap(self, axes: Axes, count: int) -> tuple[Coordinates, Array, Array]:
        assert axes.vectors is not None
        variances, vectors = self._top(count)
        return self._along(axes.vectors), variances, (vectors @ axes.vectors).T

    def root(self) -> Directions:
        variances, vectors = self._top(self._features.support.count)
        return Directions(vectors.T, np.sqrt(np.maximum(variances, 0)))

    def apply(self, function: OperatorFunction, directions: Directions) -> Coordinates:
        variances, basis = self._pairs = self._pairs or self._top(self._features.support.count)
        images = basis @ directions.vectors
        images *= function(np.maximum(variances, 0))[:, None]
        images *= directions.lengths
        images = basis.T @ images
        return self._along(images)

    def stored_shares(self) -> None:
        return None

    def ridge(self, rho: float, classes: int) -> KernelMap:
        features, rows, moments = self._features, self._rows, self._moments
        assert rows.labels is not None
        prior = np.bincount(rows.labels) / rows.count
        cross = features.class_sums(rows, classes, self._job) / rows.count - np.outer(moments.mean, prior)
        directions = np.linalg.solve(moments.covariance + rho * np.eye(len(cross)), cross)
        return KernelMap.of(
            features.support, features.coefficients(directions), moments.mean @ directions - prior
        )


def _signs(scoring: KernelMap, sample: Rows, *, job: Job) -> Array:
    return leading_signs(scoring.values(sample, job))

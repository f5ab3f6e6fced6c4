"""The landmark solver. In a finite feature space, the data enter only through their moments."""

from functools import partial

import numpy as np

from .._linalg.lapack import top_pairs
from .._linalg.symmetric import leading_signs
from .._operators.moments import moment_workspace, sums_bytes
from .._operators.products import KernelMap
from .._operators.tiling import Workspace, tile_bytes
from .._rows.rows import Rows, call_beside
from .._runtime.resources import Job
from .._typing import Array
from .features import candidates_for, landmark_bytes, landmark_count, landmark_features, linear_features
from .request import SIGN_SAMPLE, Axes, Problem, SourceAxes, SourceMap, rank


def resident_bytes(problem: Problem, linear: bool) -> int:
    """The whitening matrix and the target's covariance."""
    return 16 * _size(problem, linear) ** 2


def working_bytes(problem: Problem, linear: bool) -> int:
    size = _size(problem, linear)
    count = min(size, problem.count)
    needs = [8 * size * (4 * size + 128), 0 if linear else landmark_bytes(problem)]
    # The landmarks may be the longest rows of all the candidates.
    packed = 34 * size**2 if linear else sum(2 * rows.footprint(size) for rows in candidates_for(problem))
    for rows in problem.domains:
        needs.append(8 * size**2 + moment_workspace(rows, size, packed).least())
        scoring = Workspace(rows, tile_bytes(None, count), 2 * sums_bytes(count))
        needs.append(2 * scoring.least() + 24 * count * min(rows.count, SIGN_SAMPLE))
    return max(needs)


def _size(problem: Problem, linear: bool) -> int:
    return problem.target.layout.width if linear else landmark_count(problem)


class LandmarkSolver:
    def __init__(self, problem: Problem, name: str, linear: bool) -> None:
        self.name, self._problem, self._job = name, problem, problem.job
        if linear:
            self._features = linear_features(problem.kernel, problem.target.layout.width)
            captured = [1.0] * len(problem.domains)
        else:
            self._features, captured = landmark_features(problem)
        self.captured = problem.captured(captured)

    def target_axes(self) -> Axes:
        features, rows = self._features, self._problem.target
        self._target = features.moments(rows, self._job)
        count = min(self._problem.count, rows.weighted_count - 1)
        variances, vectors = top_pairs(self._target.covariance.copy(), count)
        scale = max(features.scale, variances[0])
        count = rank(variances, features.support.count, scale, features.support.kernel, rows.name)
        directions = vectors[:count].T
        signing = partial(_signs, features.map(directions, self._target.mean))
        self._directions = directions * call_beside([rows.sample(SIGN_SAMPLE, 0)], signing, self._job)
        scoring = features.map(self._directions, self._target.mean)
        return Axes(variances[:count], scoring, features.coefficients(self._target.mean), scale)

    def source_axes(self, axes: Axes) -> SourceAxes:
        source = self._features.moments(self._problem.domains[0], self._job)
        variances, vectors = top_pairs(source.covariance, self._problem.count)
        directions = self._directions[:, : len(axes.variances)]
        return SourceAxes(
            variances, directions.T @ vectors.T, (source.mean - self._target.mean) @ directions, None
        )

    def whiten_and_colour(self, axes: Axes, rho: float) -> SourceMap:
        source = self._features.moments(self._problem.domains[0], self._job)
        mean, size = source.mean, len(source.mean)
        variances, vectors = top_pairs(source.covariance, size)
        del source
        vectors *= (np.maximum(variances, 0)[:, None] + rho) ** -0.25
        whitening = vectors.T @ vectors
        aligned = self._features.map(whitening @ (self._directions * np.sqrt(axes.variances)), mean)
        # Any square root of the target's covariance gives the same inner products.
        variances, vectors = top_pairs(self._target.covariance, size)
        vectors *= np.sqrt(np.maximum(variances, 0))[:, None]
        return SourceMap(aligned, None, self._features.map(whitening @ vectors.T, mean))

    def ridge(self) -> KernelMap:
        features, rows, classes = self._features, self._problem.target, self._problem.count
        assert rows.labels is not None
        prior, moments = np.bincount(rows.labels) / rows.count, features.moments(rows, self._job)
        cross = features.class_sums(rows, classes, self._job) / rows.count - np.outer(moments.mean, prior)
        moments.covariance[np.diag_indices(len(cross))] += self._problem.rho
        directions = np.linalg.solve(moments.covariance, cross)
        return KernelMap.of(
            features.support, features.coefficients(directions), moments.mean @ directions - prior
        )


def _signs(scoring: KernelMap, sample: Rows, *, job: Job) -> Array:
    return leading_signs(scoring.values(sample, job))

"""A domain's top axes on m landmarks, at a cost of m a row, where the full moments cost m^2.

A sample of the rows gives an orthonormal basis Q, and one pass over them all gives Y = C Q for their
covariance C. The Nyström approximation Y (Q' Y)^+ Y' then stands for C (Tropp, Yurtsever, Udell and Cevher,
2017). Vectors are columns.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import qr, svd

from .._inputs.rows import Rows, call_beside
from .._linalg.lapack import all_pairs
from .._linalg.symmetric import noise_floor
from .._runtime import planner
from .._runtime.resources import Job
from .._typing import Array
from .features import Features

# On the estimate of the scores' relative error. Default KOT, whose outputs are the most sensitive, moves
# by up to twice the estimate.
TOLERANCE = 2e-3
_FIRST_ROWS = 4096
_FIRST_TOLERANCE = 5e-2  # the error of a basis shows in the result only to second order
PROBES = 8  # random vectors that are added to each product, to estimate the residuals


class Sketch(NamedTuple):
    variances: Array
    vectors: Array  # as rows
    mean: Array


def _width(count: int) -> int:
    """The number of vectors in the basis for `count` axes, as a multiple of the SIMD width."""
    return -(-(count + max(count, 32)) // 8) * 8


def _sample_size(count: int) -> int:
    """The number of rows behind the basis. More rows lower its error, so it grows while that is cheap."""
    return max(1024, min(count // 4, 2**15), min(count // 64, 2**16))


def most_passes(features: Features, rows: Rows, count: int) -> int:
    """The number of passes after which a sketch has taken more multiplications than the full moments."""
    size, cost, columns = features.support.count, features.support.cost, _width(count) + PROBES
    full = cost + size / 2 + 4 * size**2 / rows.weighted_count  # the last term for their eigenproblem
    return min(1 + int(full / (cost + 2 * columns)), size // (3 * columns))


def sketch_of(features: Features, rows: Rows, count: int, seed: int, job: Job) -> Sketch | None:
    """The top `count` axes, or None where the full moments are the quicker way to them."""
    passes = most_passes(features, rows, count)
    if passes < 3:
        return None
    sample, means = rows.covering_sample(_sample_size(rows.weighted_count), seed), []

    def multiply(vectors: Array) -> Array:
        mean, images = features.covariance_times(vectors, rows, job)
        means.append(mean)
        return images

    with job.holding(planner.sketch_algebra(features.support.count, passes * (_width(count) + PROBES))):
        start = partial(_sampled_basis, features, count, passes, seed)
        # Fetching a cluster's sample reads its blocks once, where each pass over it would read them again.
        fetched = planner.fetched([sample]).size <= job.spare // 4
        basis = call_beside([sample], start, job) if fetched else start(sample, job=job)
        pairs = None if basis is None else sketched_pairs(multiply, basis, count, TOLERANCE, passes, seed + 1)
    return None if pairs is None else Sketch(pairs[0][:count], pairs[1][:, :count].T, means[-1])


def _sampled_basis(
    features: Features, count: int, passes: int, seed: int, sample: Rows, *, job: Job
) -> Array | None:
    """The sample's top axes, (m, width). None if they converge slowly, as those of all the rows then would.

    They converge on a part of the sample, from the span of the first landmarks, and one pass corrects them.
    """

    def top(rows: Rows, start: Array, tol: float, passes: int) -> Array | None:
        pairs = sketched_pairs(
            lambda v: features.covariance_times(v, rows, job)[1], start, count, tol, passes, seed
        )
        return None if pairs is None else pairs[1]

    first_landmarks = np.eye(features.support.count, _width(count))
    basis = top(sample.covering_sample(_FIRST_ROWS, seed), first_landmarks, _FIRST_TOLERANCE, passes)
    return basis if basis is None or sample.count <= _FIRST_ROWS else top(sample, basis, np.inf, 1)


def sketched_pairs(
    multiply: Callable[[Array], Array], block: Array, count: int, tol: float, max_passes: int, seed: int
) -> tuple[Array, Array] | None:
    """Descending eigenvalues and their vectors, at most as many as the orthonormal `block` has columns.

    The scores on the first `count` vectors have an estimated relative error below `tol`. Each further pass
    widens the basis by the residuals, as block Krylov does. None if `max_passes` are too few.
    """
    random, width = np.random.default_rng(seed), block.shape[1]
    basis = images = np.empty((len(block), 0))
    for _ in range(max_passes):
        basis = np.hstack([basis, block])
        probes = random.standard_normal((len(block), PROBES))
        probes -= basis @ (basis.T @ probes)
        products = multiply(np.hstack([block, probes]))
        images = np.hstack([images, products[:, :-PROBES]])
        values, vectors = _nystroem(basis, images)
        if len(values) <= count:
            return None
        # For a random probe p, the square of p' (C u - l u) is on average that of the residual's length.
        gaps = products[:, -PROBES:].T @ vectors[:, :count] - probes.T @ vectors[:, :count] * values[:count]
        outside = np.linalg.norm(vectors - basis @ (basis.T @ vectors), axis=0)
        if _score_error(values, np.sqrt(np.mean(gaps**2, axis=0)), outside) <= tol:
            return values[:width], vectors[:, :width]
        block = qr(np.hstack([basis, vectors[:, :width]]), mode="economic")[0][:, basis.shape[1] :]
    return None


def _nystroem(basis: Array, images: Array) -> tuple[Array, Array]:
    """The Nyström approximation's eigenpairs, without the directions that hold only round-off."""
    core = basis.T @ images
    values, rotation = all_pairs((core + core.T) / 2)
    kept = values > max(noise_floor(len(basis), values[0]), float(np.linalg.norm(core - core.T)))
    if not kept.any():
        return values[:0], basis[:, :0]
    vectors, singular, _ = svd(images @ (rotation[kept].T / np.sqrt(values[kept])), full_matrices=False)
    return singular**2, vectors


def _score_error(values: Array, residuals: Array, outside: Array) -> float:
    """The root mean square, over the wanted vectors, of the relative error in their scores.

    A residual turns its vector toward an unwanted one by their coupling over their gap, so on a flat spectrum
    even a small one matters. The approximation is exact on the basis, so the coupling is at most the residual
    times the other's length `outside` it. What the sketch has not found counts as lying at its last value.
    """
    count = len(residuals)
    wanted, others = values[:count, None], np.append(values[count:], values[-1])
    with np.errstate(divide="ignore", invalid="ignore"):
        angles = residuals[:, None] * np.append(outside[count:], 1) / (wanted - others)
    return float(np.sqrt(np.sum(angles**2 * others / wanted) / count))

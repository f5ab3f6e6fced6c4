"""A domain's top axes on landmarks, at a cost that grows with their number m, where moments cost m^2.

A sample of the rows gives a basis, and one pass over them all multiplies it by their covariance.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from .._inputs.rows import Rows, call_beside
from .._linalg.sketch import PROBES, sketched_pairs
from .._runtime import planner
from .._runtime.resources import Job
from .._typing import Array
from .features import Features

# On the estimate of the scores' relative error. Default KOT, whose outputs are the most sensitive, moves
# by up to twice the estimate.
TOLERANCE = 2e-3
_FIRST_ROWS = 4096
_FIRST_TOLERANCE = 5e-2  # the error of a basis shows in the result only to second order


class Sketch(NamedTuple):
    variances: Array
    vectors: Array  # as rows
    mean: Array


def _width(count: int) -> int:
    """The number of vectors in the basis for `count` axes, in whole vectors of the processor."""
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

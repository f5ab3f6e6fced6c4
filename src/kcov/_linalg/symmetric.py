"""Powers, covariance maps, the Cholesky factor and other functions of dense symmetric matrices."""

import numpy as np
from scipy.linalg import lapack, svd

from .._runtime.resources import Job
from .._typing import Array
from .lapack import all_pairs

EPSILON = float(np.finfo(np.float64).eps)
_STRIP_COST = 8 * 10**9  # multiplications
_PANEL_ROWS = 384
_ONE_CALL_ROWS = 1200  # rows, up to which one call of LAPACK is the faster


def product(left: Array, right: Array) -> Array:
    """left @ right, a strip of rows at a time where Ctrl-C would otherwise have to wait."""
    step = max(256, _STRIP_COST // max(1, right.size))
    if len(left) <= step:
        return left @ right
    out = np.empty((len(left), *right.shape[1:]), np.result_type(left, right))
    for start in range(0, len(left), step):
        np.matmul(left[start : start + step], right, out=out[start : start + step])
    return out


def noise_floor(size: int, largest: float, epsilon: float = EPSILON) -> float:
    """The largest eigenvalue that is round-off. Small matrices inherit more than their size suggests."""
    return max(size, 16) * epsilon * max(largest, 0.0)


def power(matrix: Array, exponent: float, epsilon: float = EPSILON) -> Array:
    """The matrix power, (n, n), in which eigenvalues below the noise floor count as zero."""
    values, vectors = all_pairs(matrix)
    kept = values > noise_floor(len(values), values[0], epsilon)
    return product(vectors[kept].T * values[kept] ** exponent, vectors[kept])


def transport(source_root: Array, target_root: Array, epsilon: float = EPSILON) -> Array:
    """S (S Ss S)^+(-1/2) S for S = `target_root`, by an SVD, as the product would square the condition."""
    left, singular, _ = svd(product(target_root, source_root), lapack_driver="gesvd")
    largest = np.linalg.norm(target_root, 2) * np.linalg.norm(source_root, 2)
    kept = singular > noise_floor(len(singular), float(largest), epsilon)
    half = product(target_root, left[:, kept]) / np.sqrt(singular[kept])
    return half @ half.T


def centre_in_place(gram: Array, weights: Array) -> None:
    """Turn K into D P K P D, whose eigenvalues are the variances in feature space. D = sqrt(weights)."""
    means, roots = gram @ weights, np.sqrt(weights)
    means -= weights @ means / 2
    gram -= means
    gram -= means[:, None]
    gram *= roots
    gram *= roots[:, None]


def leading_signs(columns: Array) -> Array:
    """Signs that make each column's largest entry positive. Near ties go to the first, whatever round-off."""
    sizes = np.abs(columns)
    leaders = (sizes >= 0.999 * sizes.max(axis=0)).argmax(axis=0)
    return np.where(columns[leaders, np.arange(columns.shape[1])] < 0, -1, 1).astype(columns.dtype)


def make_symmetric(square: Array) -> None:
    """Copy the lower triangle over the upper."""
    for row in range(1, len(square)):
        square[:row, row] = square[row, :row]


def cholesky_in_place(matrix: Array, job: Job) -> Array:
    """The C-ordered symmetric matrix, with its lower triangle replaced by L such that L L' was the matrix.

    A large one goes by panels, so that it uses the job's threads and Ctrl-C can interrupt it.
    """
    count = len(matrix)
    size = count if count <= _ONE_CALL_ROWS else _PANEL_ROWS
    for start in range(0, count, size):
        stop = min(count, start + size)
        panel, done = matrix[start:, start:stop], matrix[start:, :start]

        def update(part: slice, panel: Array = panel, done: Array = done) -> None:
            panel[part] -= done[part] @ done[: panel.shape[1]].T

        if start:
            job.split(len(panel), update, 2 * job.threads)
        upper, failed = lapack.dpotrf(panel[: stop - start].T, clean=0, overwrite_a=1)
        if failed:
            raise ValueError("the kernel is not positive semi-definite on these rows")
        panel[: stop - start] = upper.T
        if stop < count:
            panel[stop - start :] = panel[stop - start :] @ np.triu(lapack.dtrtri(upper)[0])
            job.report("ridge regression", stop, count)
    return matrix

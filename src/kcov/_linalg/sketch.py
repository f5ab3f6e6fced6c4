"""The top eigenpairs of a covariance matrix C from a few products with it, each of which is a pass over rows.

For an orthonormal basis Q and Y = C Q, the Nyström approximation Y (Q' Y)^+ Y' stands for C (Tropp,
Yurtsever, Udell and Cevher, 2017). Vectors are columns.
"""

from collections.abc import Callable

import numpy as np
from scipy.linalg import qr, svd

from .._typing import Array
from .lapack import all_pairs
from .symmetric import noise_floor

PROBES = 8  # random vectors that ride along with each product, to measure the residuals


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
    """The approximation's eigenpairs, less the directions in which round-off is all that C shows."""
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

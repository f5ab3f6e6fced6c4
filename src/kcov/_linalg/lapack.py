"""The core's BLAS and LAPACK routines, which work in place and without the GIL."""

import numpy as np

from .. import _core
from .._typing import Array

VECTOR_BYTES = 64  # `mirror_tile` multiplies by whole vectors of columns

add_second_moment = _core.add_second_moment
mirror_tile = _core.mirror_tile
multiply_by_upper = _core.multiply_by_upper


def top_pairs(matrix: Array, count: int) -> tuple[Array, Array]:
    """Descending eigenvalues, and eigenvectors as rows. Overwrites the C-ordered symmetric matrix."""
    count = min(count, len(matrix))
    values, vectors = np.empty(count, matrix.dtype), np.empty((count, len(matrix)), matrix.dtype)
    _core.top_eigenpairs(matrix, values, vectors)
    return values, vectors


def all_pairs(matrix: Array) -> tuple[Array, Array]:
    return top_pairs(np.array(matrix, np.float64, order="C"), len(matrix))

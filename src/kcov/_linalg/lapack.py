"""The core's BLAS and LAPACK routines, which work in place and without the GIL."""

import numpy as np

from .._core import add_second_moment as add_second_moment
from .._core import mirror_tile as mirror_tile
from .._core import multiply_by_upper as multiply_by_upper
from .._core import top_eigenpairs
from .._typing import Array

VECTOR_BYTES = 64  # `mirror_tile` multiplies by whole vectors of columns


def top_pairs(matrix: Array, count: int) -> tuple[Array, Array]:
    """The largest eigenvalues, (count,), and their vectors, (count, n). Overwrites the C-ordered matrix."""
    count = min(count, len(matrix))
    values, vectors = np.empty(count, matrix.dtype), np.empty((count, len(matrix)), matrix.dtype)
    top_eigenpairs(matrix, values, vectors)
    return values, vectors


def all_pairs(matrix: Array) -> tuple[Array, Array]:
    return top_pairs(np.array(matrix, np.float64, order="C"), len(matrix))

"""Sums of singular values, for the distance between two covariances."""

import numpy as np
from scipy.linalg import eigvalsh_tridiagonal, lapack, svd, svdvals

from .._typing import Array

_ONE_CALL = 4 * 10**9  # rows x columns^2, on which LAPACK's SVD takes about a second
_PANEL = 64  # reflections that are applied together
_STRIP = 64  # rows that are updated at once


def nuclear_norm(matrix: Array, spare: int) -> float:
    """The sum of the singular values. Overwrites the matrix.

    A large one takes the steps of LAPACK's SVD one at a time, so that Ctrl-C need not wait for them all.
    """
    tall = matrix if len(matrix) >= matrix.shape[1] else matrix.T
    height, width = tall.shape
    if height * width**2 <= _ONE_CALL:
        return float(svdvals(matrix.T, overwrite_a=True, check_finite=False).sum())
    if 2 * height >= 3 * width and 8 * width * (width + 8 * _STRIP) <= spare:
        triangle = np.zeros((width, width), order="F")
        for start in range(0, height, 4 * _STRIP):
            rows = tall[start : start + 4 * _STRIP]
            triangle = lapack.dtpqrt(0, min(32, width), triangle, rows, overwrite_a=1)[0]
        tall = triangle
    entries = _bidiagonal(tall)
    # This tridiagonal matrix has the singular values, with both signs, as its eigenvalues.
    values = eigvalsh_tridiagonal(np.zeros(len(entries) + 1), entries, lapack_driver="sterf")
    return float(np.abs(values).sum()) / 2


def _bidiagonal(rest: Array) -> Array:
    """The entries of a tall matrix's Householder bidiagonal form, from its two diagonals in turn."""
    entries = []
    while rest.size:
        # The matrix stands for rest - left @ right until the panel is full.
        left, right = np.zeros((_PANEL, len(rest))).T, np.zeros((_PANEL, rest.shape[1]))
        for step in range(min(_PANEL, 2 * min(rest.shape) - 1)):
            vector = rest[:, 0] - left[:, :step] @ right[:step, 0]
            # With a zero at the end, since SciPy 1.18 refuses an empty tail.
            entry, tail, scale = lapack.dlarfg(len(vector) + 1, vector[0], np.append(vector[1:], 0))
            vector[1:] = tail[:-1]
            entries.append(entry)
            vector[0], rest, right = 1, rest[:, 1:], right[:, 1:]
            right[step] = scale * (vector @ rest - vector @ left[:, :step] @ right[:step])
            left[:, step] = vector
            rest, left, right = rest.T, right.T, left.T
        by_rows = abs(rest.strides[0]) >= abs(rest.strides[1])
        target, left, right = (rest, left, right) if by_rows else (rest.T, right.T, left.T)
        for start in range(0, len(target), _STRIP):
            target[start : start + _STRIP] -= left[start : start + _STRIP] @ right
    return np.array(entries)


def squared_gap_between_roots(first: Array, second: Array) -> float:
    """The least |Q first - R second|^2 over rotations: the squared Bures distance of their Gram matrices.

    As a sum of squares it does not cancel. Each round finishes the pairs of rows whose singular values stand
    clear of round-off, and the next sees the others at their own scale.
    """
    total = 0.0
    while len(first) and len(second):
        left, values, right = svd((second @ first.T).T, overwrite_a=True, check_finite=False)
        first, second = left.T @ first, right @ second
        del left, right
        count = np.count_nonzero(values >= 1e-6 * values[0])
        first[:count] -= second[:count]
        total += np.vdot(first[:count], first[:count])
        first, second = first[count:], second[count:]
    return float(total + np.vdot(first, first) + np.vdot(second, second))

"""Ridge regression on a sample, for every penalty at once, with the errors on rows that are held out."""

import numpy as np
from scipy.linalg import lapack

from .._linalg.lapack import top_pairs
from .._linalg.symmetric import centre_in_place
from .._typing import Array

_LONGEST_TIE = 12  # more rows with one target value are a level of a coarse scale, not one item
LEAST_ERROR = 1e-12  # of the targets' variance: round-off


def coordinates(gram: Array) -> Array:
    """Points with these inner products, in as few dimensions as will do."""
    factor, order, rank, _ = lapack.dpstrf(gram.T, tol=1e-13 * gram.diagonal().max(), lower=1)
    return np.tril(factor[:, :rank])[np.argsort(order)]


def items(targets: Array) -> Array:
    """A number for each row, shared by the few rows that have the same targets.

    Those are often one item, measured twice or on two instruments, and one would give the other away.
    """
    _, codes, counts = np.unique(targets, axis=0, return_inverse=True, return_counts=True)
    codes = codes.ravel()
    tied = counts[codes] <= min(_LONGEST_TIE, len(targets) // 8)
    return np.where(tied, codes, len(counts) + np.arange(len(codes)))


class RidgePath:
    """`rhos` are `penalties` in the units of `fit_ridge`: each is that many rows' worth of the variance."""

    def __init__(self, gram: Array, targets: Array, shares: Array, penalties: Array) -> None:
        """Overwrites `gram`."""
        self._roots = np.sqrt(shares)[:, None]
        centre_in_place(gram, shares)
        self.rhos: Array = penalties * (max(gram.trace(), 0) or 1) / len(gram)
        points = coordinates(gram)
        if 2 * points.shape[1] < len(gram):
            vectors, lengths, _ = np.linalg.svd(points, full_matrices=False)
            variances = lengths**2
        else:
            del points
            variances, vectors = top_pairs(gram, len(gram))
            variances, vectors = np.maximum(variances, 0), vectors.T
        # The intercept is one more direction, which no penalty shrinks.
        self._vectors = np.column_stack([self._roots, vectors])
        self._kept = np.vstack(
            [np.ones(len(penalties)), variances[:, None] / (variances[:, None] + self.rhos)]
        )
        self._targets = self._roots * (targets - shares @ targets)
        self._along = self._vectors.T @ self._targets

    def residuals(self, place: int, folds: Array) -> Array:
        """Each row's targets, less their prediction by the fit without the row's fold."""
        vectors, kept = self._vectors, self._kept[:, place]
        residuals = self._targets - vectors @ (kept[:, None] * self._along)
        order = np.argsort(folds, kind="stable")
        sizes = np.bincount(folds)[folds[order]]
        for size in np.unique(sizes):
            members = order[sizes == size].reshape(-1, size)
            parts = vectors[members]
            leverages = (parts * kept) @ parts.transpose(0, 2, 1)
            residuals[members] = np.linalg.solve((1 + 1e-13) * np.eye(size) - leverages, residuals[members])
        return residuals / self._roots


def mean_squares(residuals: Array, shares: Array) -> Array:
    """For each output, of targets with a variance of 1."""
    return shares @ residuals**2 / shares.sum() + LEAST_ERROR


def overall(errors: Array) -> Array:
    """Over the last axis, geometrically, so that a noisy output or source does not decide alone."""
    return np.exp(np.log(errors).mean(axis=-1))

"""Ridge regression on a sample, for every penalty at once, with the errors on rows that are held out."""

import numpy as np
from scipy.linalg import lapack

from ..._linalg.lapack import top_pairs
from ..._linalg.symmetric import centre_in_place
from ..._typing import Array

LEAST_ERROR = 1e-12  # of the targets' variance: round-off
_ONE = 1 + 1e-13  # a leverage can round to 1


def coordinates(gram: Array) -> Array:
    """Points with these inner products, in as few dimensions as will do."""
    factor, order, rank, _ = lapack.dpstrf(gram.T, tol=1e-13 * gram.diagonal().max(), lower=1)
    return np.tril(factor[:, :rank])[np.argsort(order)]


class RidgePath:
    """`rhos` are `penalties` in the units of `fit_ridge`: each is that many rows' worth of the variance."""

    def __init__(self, gram: Array, targets: Array, shares: Array, penalties: Array) -> None:
        """Overwrites `gram`."""
        self._roots = np.sqrt(shares)[:, None]
        centre_in_place(gram, shares)
        self.variance = float(max(gram.trace(), 0) or 1)
        self.rhos: Array = penalties * self.variance / len(gram)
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

    def _residuals(self, place: int) -> Array:
        return self._targets - self._vectors @ (self._kept[:, place, None] * self._along)

    def left_out(self, place: int) -> Array:
        """Each row's targets, less their prediction by the fit without that row."""
        leverages = np.einsum("ij,ij,j->i", self._vectors, self._vectors, self._kept[:, place])
        return self._residuals(place) / (_ONE - leverages)[:, None] / self._roots

    def held_out(self, place: int, groups: Array) -> Array:
        """The same, by the fit without the row's whole group."""
        residuals = self._residuals(place)
        for group in np.unique(groups):
            part = self._vectors[members := groups == group]
            leverages = (part * self._kept[:, place]) @ part.T
            residuals[members] = np.linalg.solve(_ONE * np.eye(len(part)) - leverages, residuals[members])
        return residuals / self._roots


def mean_squares(residuals: Array, shares: Array) -> Array:
    """For each output, of targets with a variance of 1."""
    return shares @ residuals**2 / shares.sum() + LEAST_ERROR


def overall(errors: Array) -> Array:
    """Over the last axis, geometrically, so that a noisy output or source does not decide alone."""
    return np.exp(np.log(errors).mean(axis=-1))

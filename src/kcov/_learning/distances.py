"""Distances between rows in memory, and the principal axes of a small kernel matrix."""

from dataclasses import dataclass

import numpy as np

from .._inputs.rows import Rows
from .._operators.kernels import Kernel
from .._operators.products import matrix_of
from .._operators.validation import validation_pass
from .._runtime.resources import Job
from .._solvers.request import Request
from .._typing import Array
from .columns import has_columns

_EXTRA_AXES = 10  # beyond those wanted, so that the subspace iteration converges faster
_ITERATIONS = 3  # of the subspace iteration


@dataclass(frozen=True, eq=False)
class Metric:
    """The Euclidean distance, or the feature-space distance for a cosine, chi2 or callable kernel."""

    kernel: Kernel
    job: Job

    @staticmethod
    def on(rows: Rows, request: Request) -> "Metric":
        euclidean = has_columns(request.kernel) and request.kernel.function != "cosine"
        kernel = Kernel("linear") if euclidean else request.kernel
        return Metric(
            validation_pass(kernel, [rows], request.seed, request.job, False).kernel.in_double(), request.job
        )

    def squares(self, first: Rows, second: Rows | None = None) -> Array:
        """The squared distances, (first.count, second.count). None stands for `first`."""
        squares = matrix_of(self.kernel, first, second, self.job)
        lengths = [squares.diagonal().copy()] * 2
        if second is not None:
            lengths = [self.kernel.batch(rows.read(0, rows.count)).diagonal() for rows in (first, second)]
        squares *= -2
        squares += lengths[0][:, None]
        squares += lengths[1]
        return np.maximum(squares, 0, out=squares)


def principal_axes(gram: Array, shares: Array, count: int) -> Array:
    """The coefficients, (rows, up to count), such that k(x, rows) @ them gives x's principal coordinates.

    By subspace iteration, as a full decomposition is far slower. Its start ignores the order of the rows.
    """
    roots, means = np.sqrt(shares)[:, None], gram @ shares

    def centred(vectors: Array) -> Array:
        return roots * (vectors - roots * (roots.T @ vectors))

    def image(vectors: Array) -> Array:
        products = gram @ centred(vectors)
        return roots * (products - shares @ products)

    starts = np.linspace(0, len(gram) - 1, min(len(gram), count + _EXTRA_AXES)).astype(np.intp)
    # Discrete rows tie in their distance from the mean, and round-off must not choose between them.
    distances = (gram.diagonal() - 2 * means) / max(np.abs(gram).max(), 1e-300)
    order = np.lexsort((np.einsum("ij,ij,j->i", gram, gram, shares), distances.round(9)))
    basis = roots * (gram[:, order[starts]] - means[:, None])
    for _ in range(_ITERATIONS):
        basis = np.linalg.qr(image(basis))[0]
    values, vectors = (part[..., ::-1][..., :count] for part in np.linalg.eigh(basis.T @ image(basis)))
    kept = values > 1e-7 * max(values[0], 1e-7 * np.abs(gram).max())
    return centred(basis @ vectors[:, kept]) / np.sqrt(values[kept])

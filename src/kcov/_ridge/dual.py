"""Exact kernel ridge regression with an intercept, and its leave-one-out predictions.

A fit minimises the sum over the rows of weight x |f(row) - target|^2, plus penalty x |f|^2, for weights whose
mean is 1. A row's target is its row of labels, or the indicators of its class.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Protocol, TypeVar

import numpy as np
from scipy.linalg import cho_solve, lapack

from .._columns.sampling import labels_of, subset
from .._inputs.rows import Rows, rows_of
from .._linalg.symmetric import cholesky_in_place
from .._operators.copies import gather
from .._operators.kernels import Batch, Kernel
from .._operators.maps import KernelMap
from .._operators.products import matrix_of
from .._runtime import planner
from .._runtime.resources import Job
from .._solvers.request import Request
from .._solvers.spectrum import Spectrum
from .._typing import Array

DUAL_ROWS = 2048  # solver="auto" is exact up to here, and may then take as many landmarks
DIRECT_ROWS = 8192  # beyond these the exact solver iterates, and holds no kernel matrix
_JITTER = 1e-11  # of a matrix's trace: more than its round-off


class _Scored(Protocol):
    @property
    def error(self) -> float: ...


Tuned = TypeVar("Tuned", bound=_Scored)


def targets_of(labels: Array, outputs: int) -> Array:
    """The regression targets, (rows, outputs): the labels themselves, or indicators of the classes."""
    return labels if labels.ndim == 2 else (labels[:, None] == np.arange(outputs)).astype(np.float64)


def squared_error(predicted: Array, rows: Rows) -> float:
    """The mean over the rows of the squared distance from their targets."""
    errors = rows.shares() @ (predicted - targets_of(labels_of(rows), predicted.shape[1])) ** 2
    return float(errors.sum()) + 1e-12


def hill_climb(best: Tuned, moved: Callable[[Tuned, float], Tuned], factor: float, gain: float) -> Tuned:
    """The best of a line search, in steps of `factor` either way for as long as the error falls by `gain`."""
    for step in (1 / factor, factor):
        start = best
        while (trial := moved(best, step)).error < (1 - gain) * best.error:
            best = trial
        if best is not start:
            break
    return best


def upper_factor(matrix: Array, job: Job) -> Array:
    """A view of the symmetric matrix, with its upper triangle replaced by U such that U'U was the matrix."""
    if matrix.dtype == np.float64:
        return cholesky_in_place(matrix, job).T
    upper, failed = lapack.spotrf(matrix.T, clean=0, overwrite_a=1)  # in one piece, whatever the threads
    if failed:
        raise ValueError("the kernel is not positive semi-definite on these rows")
    return upper


class DualSolution:
    """The exact fit, given the kernel matrix, which it overwrites."""

    def __init__(self, gram: Array, targets: Array, ridges: Array, job: Job) -> None:
        """Solve the system. `ridges` is the penalty over each row's weight, (rows,)."""
        gram.flat[:: len(gram) + 1] += ridges + _JITTER * gram.trace()
        self._factor, self._targets = upper_factor(gram, job), targets
        sides = np.column_stack([targets, np.ones(len(gram))]).astype(gram.dtype)
        solved = cho_solve((self._factor, False), sides, check_finite=False).astype(np.float64)
        self.intercept: Array = solved[:, :-1].sum(axis=0) / solved[:, -1].sum()
        self.coefficients: Array = solved[:, :-1] - np.outer(solved[:, -1], self.intercept)
        self._constant = solved[:, -1] / np.sqrt(solved[:, -1].sum())

    @cached_property
    def _root(self) -> Array:
        """The system's inverse is root root' - constant constant'."""
        invert = lapack.dtrtri if self._factor.itemsize == 8 else lapack.strtri
        root = invert(self._factor, overwrite_c=1)[0]
        np.copyto(root.T, 0, where=~np.tri(len(root), dtype=bool))
        return root

    def left_out(self) -> Array:
        """Each row's prediction by the fit without it, (rows, outputs)."""
        precisions = np.einsum("ij,ij->i", self._root, self._root) - self._constant**2
        return self._targets - self.coefficients / np.maximum(precisions, 1e-100)[:, None]

    def groups_left_out(self, groups: Array) -> Array:
        """Each row's prediction by the fit without its whole group, (rows, outputs)."""
        predicted = self._targets.copy()
        for inside in groups == np.unique(groups)[:, None]:
            root, constant = self._root[inside], self._constant[inside]
            precision = root @ root.T - np.outer(constant, constant)
            predicted[inside] -= np.linalg.solve(precision, self.coefficients[inside])
        return predicted


def ridges_of(rows: Rows, penalty: float) -> Array:
    """The penalty over each row's weight, for weights whose mean is 1, (rows,)."""
    return penalty / (rows.count * rows.shares())


def gram_of(support: Batch, like: Rows, job: Job) -> Array:
    """The kernel matrix, (support, support), of prepared rows that have the layout of `like`."""
    rows = rows_of(support.rows, "the sampled rows", replace(like.layout, nonnegative=False))
    return matrix_of(replace(support.kernel, centre=None, centre_columns=None), rows, None, job)


def exact_ridge(kernel: Kernel, rows: Rows, outputs: int, penalty: float, request: Request) -> KernelMap:
    """The exact fit to the labels of all the rows, for a resolved kernel."""
    job, rows = request.job, subset(rows, np.flatnonzero(rows.shares()))
    support, targets = gather(kernel, [rows.local()], job), targets_of(labels_of(rows), outputs)
    if rows.count <= DIRECT_ROWS:
        solution = DualSolution(gram_of(support, rows, job), targets, ridges_of(rows, penalty), job)
        return KernelMap.of(support, solution.coefficients, -solution.intercept)
    tol, mean = request.tol or 1e-8, rows.shares() @ targets
    with job.holding(planner.exact_fit(rows, [], outputs, "all").resident):
        spectrum = Spectrum(support, replace(rows.local(), labels=None), job, tol, request.seed)
        limits = 10 * tol * np.sqrt(rows.shares() @ (targets - mean) ** 2) + np.finfo(np.float64).tiny
        coefficients = spectrum.resolvent_sum(np.array([penalty / rows.count]), np.ones(1), targets, limits)
        return KernelMap.of(support, coefficients, spectrum.gram.means @ coefficients - mean)

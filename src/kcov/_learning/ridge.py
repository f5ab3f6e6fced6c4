"""Kernel ridge regression with an intercept, exact or on landmarks, with its leave-one-out predictions.

A fit minimises the sum over the rows of weight x |f(row) - target|^2, plus penalty x |f|^2, for weights whose
mean is 1. A row's target is its row of labels, or the indicators of its class.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np
import scipy.sparse as sp
from scipy.linalg import cho_solve, lapack, solve_triangular

from .._columns.sampling import in_memory, labels_of, subset
from .._inputs import chunks
from .._inputs.rows import Rows, rows_of
from .._linalg.cholesky import cholesky_in_place
from .._operators.copies import gather
from .._operators.kernels import Batch, Kernel
from .._operators.maps import KernelMap
from .._operators.moments import kernel_moments
from .._operators.products import matrix_of, summed_products
from .._runtime import planner
from .._runtime.memory import MemoryEstimate, in_turn, together
from .._runtime.resources import Job
from .._solvers.request import Request
from .._solvers.spectrum import Spectrum
from .._typing import Array

EXACT_ROWS = 2048  # solver="auto" is exact up to here, then takes as many landmarks: accuracy has no step
DIRECT_ROWS = 8192  # beyond these the exact solver iterates, and holds no kernel matrix
_GROWING_FROM = 2**15  # rows, from which the default number of landmarks grows
_MOST_LANDMARKS = 3072  # these stay within half of the default budget
_KEPT_ROWS = 1024  # a kernel matrix this small is kept between penalties
_JITTER = 1e-11  # of a matrix's mean diagonal: more than its round-off

Tuned = TypeVar("Tuned")


def landmarks_for(rows: int) -> int:
    """The default number of landmarks: 2,048, growing from 32,768 rows on as their fourth root to 3,072."""
    return min(_MOST_LANDMARKS, round(EXACT_ROWS * max(1, rows / _GROWING_FROM) ** 0.25))


def targets_of(labels: Array, outputs: int) -> Array:
    """The regression targets, (rows, outputs): the labels themselves, or indicators of the classes."""
    return labels if labels.ndim == 2 else (labels[:, None] == np.arange(outputs)).astype(np.float64)


class DualSolution:
    """The exact fit, given the kernel matrix, which it overwrites. The last `held` rows can be left out."""

    def __init__(self, gram: Array, targets: Array, ridges: Array, job: Job, held: int | None = None) -> None:
        """Solve the system. `ridges` is the penalty over each row's weight, (rows,)."""
        gram.flat[:: len(gram) + 1] += ridges + _JITTER * gram.trace()
        factor, first = cholesky_in_place(gram, job).T, len(gram) - (held or len(gram))
        solved = cho_solve(
            (factor, False), np.column_stack([targets, np.ones(len(gram))]), check_finite=False
        )
        self.intercept: Array = solved[:, :-1].sum(axis=0) / solved[:, -1].sum()
        self.coefficients: Array = solved[:, :-1] - np.outer(solved[:, -1], self.intercept)
        # The last block of the system's inverse is root root' - constant constant'.
        self._root = np.triu(lapack.dtrtri(factor[first:, first:], overwrite_c=1)[0])
        self._constant = solved[first:, -1] / np.sqrt(solved[:, -1].sum())
        self._targets, self._dual = targets[first:], self.coefficients[first:]

    def left_out(self) -> Array:
        """Each held row's prediction by the fit without it, (held, outputs)."""
        precisions = np.einsum("ij,ij->i", self._root, self._root) - self._constant**2
        return self._targets - self._dual / np.maximum(precisions, 1e-300)[:, None]

    def groups_left_out(self, groups: Array) -> Array:
        """Each held row's prediction by the fit without its whole group, (held, outputs)."""
        predicted = self._targets.copy()
        for in_group in groups == np.unique(groups)[:, None]:
            precision = self._root[in_group] @ self._root[in_group].T - np.outer(
                self._constant[in_group], self._constant[in_group]
            )
            predicted[in_group] -= np.linalg.solve(precision, self._dual[in_group])
        return predicted


class Ridge(NamedTuple):
    map: KernelMap
    left_out: Array  # the predictions for the held rows


def ridge_path(request: Request, rows: Rows, outputs: int, held: Array) -> Callable[[float], Ridge]:
    """The function from a penalty to the fit on all rows. Those at the indices `held` are left out in turn.

    The request gives the resolved kernel, the solver and the landmarks as rows. No held row has weight zero.
    """
    kernel, job = request.kernel, request.job
    if in_input_space(kernel, rows):
        return _LandmarkPath(Batch(kernel, np.eye(rows.layout.width)), rows, outputs, held, job)
    if request.solver == "landmarks":
        assert isinstance(request.landmarks, Rows)
        return _LandmarkPath(gather(kernel, [request.landmarks], job), rows, outputs, held, job)
    indices = np.flatnonzero(rows.shares())
    rows, held = subset(rows, indices), np.searchsorted(indices, held)
    if rows.count > DIRECT_ROWS:
        return partial(_iterated, request, rows.local(), outputs, held)
    order = np.append(np.delete(np.arange(rows.count), held), held)
    support = Batch(kernel, chunks.pick(gather(kernel, [rows.local()], job).rows, order))
    targets, weights = targets_of(labels_of(rows)[order], outputs), rows.count * rows.shares()[order]
    kept = _gram(support, rows, job) if rows.count <= _KEPT_ROWS else None
    return partial(_direct, support, rows, kept, targets, weights, len(held), job)


def in_input_space(kernel: Kernel, rows: Rows) -> bool:
    """Whether a linear fit is cheaper on the columns themselves than on rows or landmarks."""
    fewer = rows.layout.width <= min(rows.weighted_count // 2, _MOST_LANDMARKS)
    return kernel.function == "linear" and rows.layout.storage == "dense" and fewer


def ridge_memory(request: Request, rows: Rows, outputs: int, held: int) -> MemoryEstimate:
    """The least memory that `ridge_path` and its fits can work in."""
    linear, size = in_input_space(request.kernel, rows), rows.weighted_count
    if linear or request.solver == "landmarks":
        landmarks = request.landmarks if isinstance(request.landmarks, int) else request.landmarks.count
        size = rows.layout.width if linear else min(size, landmarks)
        summing = planner.moment_plan(rows, size, 2 * planner.packed(rows, size)).least()
        solving = MemoryEstimate(landmark_matrices=16 * size**2, held_out_rows=16 * size * held)
        need = MemoryEstimate(covariance=8 * size**2) + in_turn(
            summing, solving + planner.product(rows, rows, 120)
        )
    elif size > DIRECT_ROWS:
        need = in_turn(
            together(planner.exact_fit(rows, [], outputs, "all")), MemoryEstimate(held_out_rows=25 * held**2)
        )
    else:
        copies = 2 * planner.copy_of(rows.without_zero_weights())
        need = (
            MemoryEstimate(
                kernel_matrix=8 * (size**2 + min(size, _KEPT_ROWS) ** 2), held_out_rows=17 * held**2
            )
            + copies
            + planner.product(rows, rows, 120)
        )
    return need + MemoryEstimate(targets_and_coefficients=64 * (size + held) * outputs)


def _gram(support: Batch, like: Rows, job: Job) -> Array:
    """The support's kernel matrix, (support, support). Its rows are centred already."""
    rows = rows_of(support.rows, "the sampled rows", replace(like.layout, nonnegative=False))
    return matrix_of(replace(support.kernel, centre=None, centre_columns=None), rows, None, job)


def _direct(
    support: Batch,
    like: Rows,
    gram: Array | None,
    targets: Array,
    weights: Array,
    held: int,
    job: Job,
    penalty: float,
) -> Ridge:
    with job.holding(MemoryEstimate(kernel_matrix=8 * support.count**2)):
        solution = DualSolution(
            _gram(support, like, job) if gram is None else gram.copy(), targets, penalty / weights, job, held
        )
    return Ridge(_kernel_map(support, solution.coefficients, -solution.intercept), solution.left_out())


def _iterated(request: Request, rows: Rows, outputs: int, held: Array, penalty: float) -> Ridge:
    """The exact fit by iteration. It has no inverse, so the held rows are predicted from each other alone."""
    alone = ridge_path(request, subset(rows, held), outputs, np.arange(len(held)))(penalty).left_out
    job, tol, targets = request.job, request.tol or 1e-8, targets_of(labels_of(rows), outputs)
    support, mean = gather(request.kernel, [rows], job), rows.shares() @ targets
    with job.holding(planner.exact_fit(rows, [], outputs, "all").resident):
        spectrum = Spectrum(support, replace(rows, labels=None), job, tol, request.seed)
        limits = 10 * tol * np.sqrt(rows.shares() @ (targets - mean) ** 2) + np.finfo(np.float64).tiny
        coefficients = spectrum.resolvent_sum(np.array([penalty / rows.count]), np.ones(1), targets, limits)
        return Ridge(_kernel_map(support, coefficients, spectrum.gram.means @ coefficients - mean), alone)


class LandmarkMoments:
    """The moments of the features k(x, support) and the targets, from which any penalty's fit follows."""

    def __init__(self, support: Batch, rows: Rows, outputs: int, job: Job) -> None:
        labels, self._support, self._job, self._count = labels_of(rows), support, job, rows.weighted_count
        if labels.ndim == 1:
            self._mean = np.bincount(labels, rows.weights, outputs) / rows.total_weight
            self._variance = 1 - float(self._mean @ self._mean)
        else:
            self._mean = rows.shares() @ labels
            self._variance = float(
                np.einsum("i,ij,ij", rows.shares(), labels, labels) - self._mean @ self._mean
            )
        self._moments = rows.reduce(partial(kernel_moments, support, None), job)
        with job.holding(MemoryEstimate(covariance=8 * support.count**2)):
            self._cross = rows.reduce(partial(_cross_sums, support, self._mean), job) / rows.total_weight
            self._gram = _gram(support, rows, job)

    def _factor(self, penalty: float) -> Array:
        system = self._gram * (penalty / self._count)
        system += self._moments.covariance
        system.flat[:: len(system) + 1] += _JITTER * (system.trace() or 1) / len(system)
        return cholesky_in_place(system, self._job).T

    def cross_validated(self, penalties: Array) -> tuple[float, float, Array]:
        """The least error by generalised cross-validation, with its penalty and its coefficients."""
        fits, covariance = [], self._moments.covariance
        for penalty in penalties.tolist():
            factor = self._factor(penalty), False
            coefficients = cho_solve(factor, self._cross)
            error = self._variance + np.vdot(coefficients, covariance @ coefficients - 2 * self._cross)
            freedom = 1 + cho_solve(factor, covariance).trace()
            fits.append((float(error / (1 - freedom / self._count) ** 2), penalty, coefficients))
        return min(fits, key=lambda fit: fit[0])


class _LandmarkPath(LandmarkMoments):
    """The function from a penalty to the fit, with the held rows left out in turn."""

    def __init__(self, support: Batch, rows: Rows, outputs: int, held: Array, job: Job) -> None:
        super().__init__(support, rows, outputs, job)
        with job.holding(MemoryEstimate(landmark_matrices=16 * support.count**2)):
            sample = in_memory(subset(rows, held))
        self._targets = targets_of(labels_of(rows)[held], outputs)
        self._shares = (np.ones(len(held)) if sample.weights is None else sample.weights) / rows.total_weight
        self._features = support.kernel.batch(sample.data).against(support) - self._moments.mean

    def __call__(self, penalty: float) -> Ridge:
        factor, leverages = self._factor(penalty), np.ones(len(self._shares))

        def add_leverages(part: slice) -> None:
            whitened = solve_triangular(factor, self._features[part].T, trans=1, check_finite=False)
            leverages[part] += np.einsum("ij,ij->j", whitened, whitened)

        self._job.split(len(leverages), add_leverages, 1 + self._features.size // 2**20)
        coefficients = cho_solve((factor, False), self._cross, check_finite=False)
        residuals = self._targets - self._mean - self._features @ coefficients
        left_out = self._targets - residuals / np.maximum(1 - self._shares * leverages, 1e-9)[:, None]
        return Ridge(
            _kernel_map(self._support, coefficients, self._moments.mean @ coefficients - self._mean), left_out
        )


def _cross_sums(support: Batch, mean: Array, rows: Rows, job: Job) -> Array:
    """The product of k(support, rows) and the weighted, centred targets, (support, outputs)."""

    def targets(part: slice) -> Array:
        centred = targets_of(labels_of(rows)[part], len(mean)) - mean
        return centred if rows.weights is None else centred * rows.weights[part, None]

    return summed_products(support, rows, targets, len(mean), job, f"targets of {rows.name}")


def _kernel_map(support: Batch, coefficients: Array, offset: Array) -> KernelMap:
    """The fit as a map. A linear one keeps a row of slopes for each output, and no training row."""
    if support.kernel.function != "linear":
        return KernelMap.of(support, coefficients, offset)
    if chunks.is_sparse(rows := support.rows):
        columns, indices = np.unique(rows.indices, return_inverse=True)  # all would take too much memory
        values = (
            sp.csr_array((rows.data, indices, rows.indptr), (rows.shape[0], len(columns))).T @ coefficients
        ).T
        slopes = chunks.with_values(
            chunks.repeated_row(values[0], columns, (len(values), rows.shape[1])), values.ravel()
        )
    else:
        slopes = coefficients.T @ rows
    return KernelMap.of(Batch(support.kernel, slopes), np.eye(len(offset)), offset)


def hill_climb(
    best: Tuned,
    error: Callable[[Tuned], float],
    moved: Callable[[Tuned, float], Tuned | None],
    factor: float,
    gain: float,
) -> Tuned:
    """The best of a line search, in steps of `factor` either way for as long as the error falls by `gain`."""
    for step in (1 / factor, factor):
        start = best
        while (trial := moved(best, step)) is not None and error(trial) < (1 - gain) * error(best):
            best = trial
        if best is not start:
            break
    return best

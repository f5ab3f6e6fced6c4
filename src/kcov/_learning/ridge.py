"""Kernel ridge regression with an intercept, on all of a domain's rows and within the budget."""

from dataclasses import replace
from functools import partial
from typing import Literal

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from .._linalg.symmetric import centre_in_place
from .._operators.copies import gather
from .._operators.kernels import Batch
from .._operators.maps import KernelMap
from .._operators.products import matrix_of, summed_products
from .._rows.labels import indicators
from .._rows.rows import Rows
from .._runtime import planner
from .._runtime.needs import Need, together
from .._runtime.resources import Job
from .._solvers.features import Features, landmark_count, landmark_features, landmark_samples, linear_features
from .._solvers.request import Request
from .._typing import Array

DIRECT_ROWS = 4096  # a Cholesky factor of this size takes 134 MB and under a second


def ridge_solver(asked: str, rows: Rows) -> Literal["exact", "landmarks"]:
    small = rows.weighted_count <= DIRECT_ROWS
    return "exact" if asked == "exact" or (asked == "auto" and small) else "landmarks"


def ridge_need(request: Request, rows: Rows, columns: int) -> Need:
    """The least that `fit_ridge` can work in, for targets of so many columns."""
    request = _alone(request, rows, None)
    if _in_input_space(request):
        size = rows.layout.width
        plan = planner.landmark_fit([rows], size, 1, [], [])
    elif request.solver == "landmarks":
        size = landmark_count(request)
        plan = planner.landmark_fit([rows], size, 1, *landmark_samples(request))
    else:
        size = rows.weighted_count
        matrix = Need(kernel_matrix=8 * size**2) + planner.copy_of(rows.without_zero_weights())
        plan = planner.Plan(matrix, planner.product(rows, rows, 120))
    return together(plan) + Need(targets_and_coefficients=40 * size * columns)


def fit_ridge(request: Request, rows: Rows, targets: Array, rho: float) -> KernelMap:
    """The f that minimises the weighted mean of |f(row) - target|^2, plus rho |f|^2.

    `targets` holds a row of numbers for each row, or a class number that stands for its indicator.
    """
    request = _alone(request, rows, rho)
    if targets.ndim == 1:
        mean = np.bincount(targets, rows.weights) / rows.total_weight
    else:
        mean = rows.shares() @ targets
    if _in_input_space(request):
        features = linear_features(request.kernel, rows.layout.width)
    elif request.solver == "landmarks":
        features, _ = landmark_features(request)
    else:
        return _exact(request, targets, mean, rho)
    with request.job.holding(Need(whitening=8 * features.support.count**2)):
        return _in_features(features, replace(rows, labels=targets), mean, rho, request.job)


def _alone(request: Request, rows: Rows, rho: float | None) -> Request:
    return replace(request, domains=[rows], count=1, source_need="all", rho=rho)


def _in_input_space(request: Request) -> bool:
    rows = request.target
    if request.kernel.function != "linear" or rows.layout.storage != "dense":
        return False
    most = rows.weighted_count // 2 if request.solver == "exact" else landmark_count(request)
    return rows.layout.width <= most


def _centred(targets: Array, mean: Array) -> Array:
    return (indicators(targets, len(mean)) if targets.ndim == 1 else targets) - mean


def _exact(request: Request, targets: Array, mean: Array, rho: float) -> KernelMap:
    kernel, job, weights = request.kernel.in_double(), request.job, request.target.weights
    rows, targets = (
        request.target.without_zero_weights().local(),
        targets if weights is None else targets[weights > 0],
    )
    shares = rows.shares()
    with job.holding(Need(kernel_matrix=8 * rows.count**2)):
        gram = matrix_of(kernel, rows, None, job)
    means, roots = gram @ shares, np.sqrt(shares)[:, None]
    centre_in_place(gram, shares)
    gram.flat[:: len(gram) + 1] += rho
    factor = cho_factor(gram.T, lower=True, overwrite_a=True, check_finite=False)
    coefficients = roots * cho_solve(factor, roots * _centred(targets, mean), check_finite=False)
    del gram, factor
    coefficients -= np.outer(shares, coefficients.sum(axis=0))
    return KernelMap.of(gather(kernel, [rows], job), coefficients, means @ coefficients - mean)


def _in_features(features: Features, rows: Rows, mean: Array, rho: float, job: Job) -> KernelMap:
    cross = rows.reduce(partial(_sum_products, features.support, mean), job) / rows.total_weight
    if features.whitening is not None:
        cross = features.whitening.T @ cross
    moments = features.moments(rows, job)
    moments.covariance.flat[:: len(cross) + 1] += rho
    directions = np.linalg.solve(moments.covariance, cross)
    return KernelMap.of(features.support, features.coefficients(directions), moments.mean @ directions - mean)


def _sum_products(support: Batch, mean: Array, rows: Rows, job: Job) -> Array:
    """k(support, rows) @ the weighted, centred targets."""

    def targets(part: slice) -> Array:
        assert rows.labels is not None
        centred = _centred(rows.labels[part], mean)
        return centred if rows.weights is None else centred * (rows.weights[part, None] / rows.total_weight)

    sums = summed_products(support, rows, targets, len(mean), job, f"targets of {rows.name}")
    return sums if rows.weights is None else sums * rows.total_weight

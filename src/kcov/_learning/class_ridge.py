"""Kernel ridge regression of class indicators, within the budget for any number of rows and classes."""

from dataclasses import replace

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from .._operators.copies import gather
from .._operators.kernels import Batch
from .._operators.maps import KernelMap
from .._rows.labels import indicators
from .._rows.rows import Rows
from .._runtime import planner
from .._runtime.needs import Need, together
from .._runtime.resources import Job
from .._solvers.request import Request
from .._solvers.spectrum import Spectrum
from .._typing import Array
from .ridge import fit_ridge, ridge_need
from .samples import codes_of
from .vote import widened

_PANEL = 240  # rows of the Cholesky factor
_DIRECT_ROWS, _KRYLOV_CLASSES = 2000, 32  # with more rows and fewer classes, Krylov is the faster


def _direct_need(rows: Rows, classes: int) -> Need:
    count = rows.count
    factor = Need(
        Cholesky_factor=4 * count * (count + 7 * _PANEL), coefficients=8 * (count + 4 * _PANEL) * 2 * classes
    )
    return (
        factor + planner.copy_of(rows) + 2 * planner.packed(rows, _PANEL) + planner.product(rows, rows, 120)
    )


def class_ridge_need(request: Request, rows: Rows, classes: int) -> Need:
    if request.solver == "landmarks":
        return ridge_need(request, rows, classes)
    krylov = together(planner.exact_fit(rows, [], classes, "all"))
    return min(krylov, _direct_need(rows, classes), key=lambda need: need.size)


def fit_class_ridge(request: Request, rows: Rows, classes: int, rho: float) -> KernelMap:
    """As `fit_ridge`, for rows that have class numbers as their labels and no weight of zero."""
    codes, job = codes_of(rows), request.job
    if request.solver == "landmarks":
        found = fit_ridge(request, rows, codes, rho)
        return found.then(lambda values: widened(values, np.arange(found.columns), classes))
    rows, shares, direct = rows.local(), rows.shares(), _direct_need(rows, classes)
    batch = gather(request.kernel.in_double(), [rows], job)
    krylov = planner.exact_fit(rows, [], classes, "all")
    faster = rows.count <= _DIRECT_ROWS or classes > _KRYLOV_CLASSES
    if (faster and direct.size <= job.spare) or together(krylov).size > job.spare:
        return _by_cholesky(batch, codes, classes, rho / shares, job)
    with job.holding(krylov.resident):
        spectrum = Spectrum(batch, replace(rows, labels=None), job, tol := request.tol or 1e-8, request.seed)
        prior = np.bincount(codes, shares, classes)
        limits = 10 * tol * np.sqrt(prior * np.abs(1 - prior)) + np.finfo(np.float64).tiny
        coefficients = spectrum.resolvent_sum(np.array([rho]), np.ones(1), indicators(codes, classes), limits)
        return KernelMap.of(batch, coefficients, spectrum.gram.means @ coefficients - prior)


def _by_cholesky(batch: Batch, codes: Array, classes: int, ridges: Array, job: Job) -> KernelMap:
    """The factor is kept in panels that end at the diagonal, which halves its memory."""
    panels: list[tuple[slice, Array]] = []
    solution = np.zeros((batch.count, classes + 1))
    solution[np.arange(batch.count), codes] = solution[:, -1] = 1  # the last column gives the intercept
    for start in range(0, batch.count, _PANEL):
        own = slice(start, min(start + _PANEL, batch.count))
        panel = batch.against(Batch(batch.kernel, batch.rows[own]))[: own.stop].copy()
        panel[own] += np.diag(ridges[own])
        for part, earlier in panels:
            panel[part] -= earlier[: part.start].T @ panel[: part.start]
            panel[part] = solve_triangular(earlier[part], panel[part], trans=1, check_finite=False)
        panel[own] = cholesky(panel[own] - panel[:start].T @ panel[:start], check_finite=False)
        solution[own] = solve_triangular(
            panel[own], solution[own] - panel[:start].T @ solution[:start], trans=1
        )
        panels.append((own, panel))
        job.report("ridge regression", own.stop, batch.count)
    while panels:
        own, panel = panels.pop()
        solution[own] = solve_triangular(panel[own], solution[own])
        solution[: own.start] -= panel[: own.start] @ solution[own]
    totals = solution.sum(axis=0)
    intercepts = totals[:-1] / totals[-1]
    coefficients = np.outer(solution[:, -1], -intercepts)
    coefficients += solution[:, :-1]
    return KernelMap.of(batch, coefficients, -intercepts)

"""The exact solver, whose support is the fitted rows themselves."""

import math

import numpy as np

from .._linalg.symmetric import leading_signs
from .._operators.kernels import Batch
from .._operators.moments import sums_bytes
from .._operators.products import KernelMap, gather, gathered_bytes
from .._operators.tiling import Workspace, tile_bytes
from .._rows.labels import indicators
from .._rows.rows import Rows
from .._typing import Array
from .request import SIGN_SAMPLE, Axes, Problem, SourceAxes, SourceMap, rank
from .spectrum import Spectrum, least_bytes


def resident_bytes(problem: Problem) -> int:
    """What a fit holds throughout: vectors, coefficients and scores, and copies that the model won't keep."""
    count = min(problem.count, problem.target.count)
    size = sum(8 * rows.count * (5 * count + 8) for rows in problem.spanned)
    for rows in problem.spanned:
        temporary = rows is problem.source and problem.source_need == "axes"
        size += gathered_bytes(rows) * (temporary + rows.is_remote)
    return size + 64 * count**2


def working_bytes(problem: Problem) -> int:
    count = min(problem.count, problem.target.count)
    needs = [least_bytes(problem.target, count)]
    if problem.source_need != "scores":
        needs.append(least_bytes(problem.domains[0], problem.count, function=problem.source_need == "all"))
    if problem.target.layout.storage == "sparse":
        needs.append(sum(map(gathered_bytes, problem.spanned)))
    scoring = [Workspace(rows, tile_bytes(None, count), 2 * sums_bytes(count)) for rows in problem.domains]
    return max(needs + [2 * workspace.least() for workspace in scoring])


def whitening_quadrature(rho: float, largest: float) -> tuple[Array, Array]:
    """Shifts and weights with f(l) = sum of weights / (l + shifts) to round-off, for l up to `largest`.

    f(l) = (1 / sqrt(l + rho) - 1 / sqrt(rho)) / l
         = -2 / (pi sqrt(rho)) x the integral over s > 0 of 1 / (cosh s (l + rho cosh^2 s)).
    """
    step = 0.25
    cosh = np.cosh(np.arange(step / 2, 13 + math.log1p(largest / rho) / 2, step))
    return rho * cosh**2, -2 * step / (math.pi * math.sqrt(rho) * cosh)


class ExactSolver:
    name = "exact"

    def __init__(self, problem: Problem) -> None:
        self._problem, self._job = problem, problem.job
        self._domains = [rows.local().without_zero_weights() for rows in problem.spanned]
        self._target, self._source = self._domains[0], self._domains[-1]
        kept = self._domains if problem.source_need == "all" else self._domains[:1]
        self._support = gather(problem.kernel, kept, self._job)
        self._tol = problem.tol or (1e-5 if problem.kernel.single else 1e-8)
        self.captured = problem.captured([1.0] * len(problem.domains))

    def _spectrum(self, batch: Batch, first: int, rows: Rows) -> Spectrum:
        return Spectrum(batch, first, rows, self._job, self._tol, self._problem.seed)

    def target_axes(self) -> Axes:
        """p(x) = Lt^(-1/2) Vt' t(x)."""
        rows, spectrum = self._target, self._spectrum(self._support, 0, self._target)
        variances, vectors, images = spectrum.eigenpairs(min(self._problem.count, rows.count - 1))
        count = rank(variances, rows.count, spectrum.scale, self._support.kernel, rows.name)
        coefficients = spectrum.gram.spread(vectors[:count]) / np.sqrt(variances[:count])
        del vectors
        if images is None or rows.weights is not None:  # dividing by a small weight would magnify round-off
            scores = spectrum.gram.times(coefficients)
            offset = spectrum.gram.shares @ scores
            scores -= offset
        else:
            scores, offset = (
                images[:count].T * np.sqrt(rows.count / variances[:count]),
                spectrum.gram.means @ coefficients,
            )
        del images

        probe = rows.sample(SIGN_SAMPLE, 0)
        signs = leading_signs(scores if probe is rows else scores[rows.sample_indices(SIGN_SAMPLE, 0)])
        scores *= signs
        return Axes(
            variances[:count],
            KernelMap.of(self._support, coefficients * signs, offset * signs),
            spectrum.gram.shares,
            max(spectrum.scale, variances[0]),
            scores if rows.count == self._problem.target.count else None,
        )

    def _if_whole_source(self, scores: Array) -> Array | None:
        return scores if len(scores) == self._problem.domains[0].count else None

    def source_axes(self, axes: Axes) -> SourceAxes:
        rows = self._source
        scores = axes.map.values(rows, self._job, f"scores of {rows.name}")
        spectrum = self._spectrum(gather(self._support.kernel, [rows], self._job), 0, rows)
        variances, vectors, _ = spectrum.eigenpairs(min(self._problem.count, rows.count - 1))
        kept = variances > 1e-14 * max(spectrum.scale, variances[0])
        cosines = spectrum.gram.condense(scores) @ vectors.T
        cosines = cosines[:, kept] / np.sqrt(variances[kept])
        return SourceAxes(
            variances[kept], cosines, spectrum.gram.shares @ scores, self._if_whole_source(scores)
        )

    def whiten_and_colour(self, axes: Axes, rho: float) -> SourceMap:
        """z(x) = Vt' Cts f(Css) s(x) + Vt' t(x) / sqrt(rho), where Vt' t(x) = Lt^(1/2) p(x)."""
        rows, deviations = self._source, np.sqrt(axes.variances)
        spectrum = self._spectrum(self._support, self._target.count, rows)
        coloured = axes.map.values(rows, self._job, f"scores of {rows.name}")
        coloured *= deviations
        # A residual r moves z by about r / sqrt(rho), and no gap between eigenvalues magnifies it.
        limits = 10 * self._tol * np.minimum(math.sqrt(rho) * deviations, _spread(coloured, rows))
        shifts, weights = whitening_quadrature(rho, 100 * spectrum.scale)
        own = spectrum.resolvent_sum(shifts, weights, coloured, limits)

        scores = spectrum.gram.times(own)
        coloured /= math.sqrt(rho)
        scores += coloured
        mean = spectrum.gram.shares @ scores
        scores -= mean
        del coloured, spectrum
        gains = deviations / math.sqrt(rho)
        coefficients = np.vstack([axes.map.coefficients * gains, own])
        source_map = KernelMap.of(self._support, coefficients, axes.map.offset * gains + mean)
        return SourceMap(source_map, self._if_whole_source(scores), shares=rows.shares())

    def ridge(self) -> KernelMap:
        rows, problem = self._target, self._problem
        assert problem.target.labels is not None
        targets, spectrum = (
            indicators(problem.target.labels, problem.count),
            self._spectrum(self._support, 0, rows),
        )
        limits = 10 * self._tol * _spread(targets, rows)
        coefficients = spectrum.resolvent_sum(np.array([problem.rho]), np.ones(1), targets, limits)
        offset = spectrum.gram.means @ coefficients - targets.mean(axis=0)
        return KernelMap.of(self._support, coefficients, offset)


def _spread(values: Array, rows: Rows) -> Array:
    shares = rows.shares()
    return np.sqrt(shares @ (values - shares @ values) ** 2) + np.finfo(np.float64).tiny

"""The exact solver, whose support is the fitted rows themselves."""

from typing import Any, NamedTuple

import numpy as np

from .._inputs.rows import Rows
from .._linalg.lapack import top_pairs
from .._linalg.symmetric import centre_in_place, leading_signs, product
from .._operators.copies import gather
from .._operators.kernels import Batch
from .._operators.maps import KernelMap, KernelTerm
from .._runtime.planner import SIGN_SAMPLE
from .._runtime.resources import Job
from .._typing import Array
from .covariance import Axes, Coordinates, Directions, OperatorFunction, project_rows, rank, resolvent_values
from .request import Request
from .spectrum import Spectrum


class ExactCovariance:
    """A `Covariance` that works on the centred kernel matrix of all of a domain's rows."""

    captured = 1.0

    def __init__(self, request: Request, rows: Rows) -> None:
        self._request, self._job, self._given = request, request.job, rows
        self._tol = request.tol or (1e-5 if request.kernel.single else 1e-8)
        self._gathered: tuple[Batch, Rows] | None = None
        self._axes: dict[int, Axes] = {}

    def _spectrum(self) -> Spectrum:
        """A new eigenproblem on these rows, which holds the spare budget for as long as it lives."""
        if self._gathered is None:
            rows = self._given.local().without_zero_weights()
            self._gathered = gather(self._request.kernel, [rows], self._job), rows
        return Spectrum(*self._gathered, self._job, self._tol, self._request.seed)

    def _if_whole(self, scores: Array) -> Array | None:
        return scores if len(scores) == self._given.count else None

    def axes(self, count: int) -> Axes:
        """The top `count` axes, whose map is p(x) = L^(-1/2) V' t(x)."""
        if count in self._axes:
            return self._axes[count]
        spectrum = self._spectrum()
        rows, asked = spectrum.rows, count
        variances, vectors, images = spectrum.eigenpairs(min(count, rows.count - 1))
        count = rank(variances, rows.count, spectrum.scale, spectrum.batch.kernel, rows.name)
        gram = spectrum.gram
        coefficients = gram.expand(vectors[:count]) / np.sqrt(variances[:count])
        del vectors
        if images is None or rows.weights is not None:  # dividing by a small weight would magnify round-off
            scores = gram.times(coefficients)
            offset = gram.shares @ scores
            scores -= offset
        else:
            scores = images[:count].T * np.sqrt(rows.count / variances[:count])
            offset = gram.means @ coefficients
        del images

        probe = rows.sample(SIGN_SAMPLE, 0)
        signs = leading_signs(scores if probe is rows else scores[rows.sample_indices(SIGN_SAMPLE, 0)])
        scores *= signs
        scoring = KernelMap.of(spectrum.batch, coefficients * signs, offset * signs)
        scale = max(spectrum.scale, variances[0])
        self._axes[asked] = Axes(variances[:count], scoring, gram.shares, scale, self._if_whole(scores))
        return self._axes[asked]

    def project(self, axes: Axes) -> tuple[Coordinates, Array]:
        return project_rows(self._given, axes, self._request)

    def overlap(self, axes: Axes, count: int) -> tuple[Coordinates, Array, Array]:
        spectrum = self._spectrum()
        rows = spectrum.rows
        scores = axes.map.values(rows, self._job, f"scores of {rows.name}")
        variances, vectors, _ = spectrum.eigenpairs(min(count, rows.count - 1))
        kept = variances > 1e-14 * max(spectrum.scale, variances[0])
        cosines = (spectrum.gram.condense(scores) @ vectors.T)[:, kept] / np.sqrt(variances[kept])
        return Coordinates(axes.map, self._if_whole(scores), rows.shares() @ scores), variances[kept], cosines

    def apply(self, function: OperatorFunction, directions: Directions) -> Coordinates:
        """The coordinates along g(S) = g(0) + Phi J f(C) J' Phi', where f(l) = (g(l) - g(0)) / l."""
        spectrum, (scoring, lengths), at_zero = self._spectrum(), directions, function(np.zeros(1))
        rows = spectrum.rows
        along = scoring.values(rows, self._job, f"scores of {rows.name}")
        along *= lengths
        # A residual r moves the result by about r g(0), and no gap between eigenvalues magnifies it.
        limits = 10 * self._tol * np.minimum(lengths / at_zero, _deviations(along, rows))
        inner = spectrum.resolvent_sum(*function.resolvents(100 * spectrum.scale), along, limits)
        along *= at_zero
        along += spectrum.gram.times(inner)
        outer = scoring.then(lambda z: z * (lengths * at_zero))
        both = KernelMap((*outer.terms, KernelTerm.of(spectrum.batch, inner)), outer.offset)
        return Coordinates(both, self._if_whole(along), rows.shares() @ along)

    def stored_shares(self) -> Array:
        return self._given.without_zero_weights().shares()


def _deviations(values: Array, rows: Rows) -> Array:
    weights = rows.shares()
    return np.sqrt(weights @ (values - weights @ values) ** 2) + np.finfo(np.float64).tiny


class StoredCovariance(NamedTuple):
    """A whole covariance, rebuilt at a cost of N^3 from the rows that an exact fit has stored."""

    support: Batch  # in float64
    shares: Array
    job: Job

    def root(self) -> Directions:
        """A square root of the covariance: the centred rows, times the roots of their weights."""
        return Directions(self, np.sqrt(self.shares))

    def apply(self, function: OperatorFunction, directions: Directions) -> Coordinates:
        """The coordinates along function(S) directions, for the root of another stored covariance."""
        other, lengths = directions
        gram = self.support.against(self.support)
        centre_in_place(gram, self.shares)
        variances, vectors = top_pairs(gram, len(gram))
        del gram
        vectors *= np.sqrt(self.shares)
        vectors -= np.outer(vectors.sum(axis=1), self.shares)  # now V' J
        cross = self.support.against(other.support)
        cross -= (cross @ other.shares)[:, None]
        cross *= lengths
        cross = product(vectors, cross)
        cross *= resolvent_values(*function.resolvents(100 * variances[0]), variances)[:, None]
        inner = product(vectors.T, cross)
        del vectors, cross

        gains = lengths * function(np.zeros(1))
        outer = np.outer(-other.shares, gains)
        outer[np.diag_indices(len(outer))] += gains
        terms = KernelTerm(other.support, outer), KernelTerm(self.support, inner)
        towards_mean = KernelMap.of(self.support, self.shares[:, None])
        mean: Any = sum(towards_mean.on(term.support, self.job)[:, 0] @ term.coefficients for term in terms)
        return Coordinates(KernelMap(terms, mean))

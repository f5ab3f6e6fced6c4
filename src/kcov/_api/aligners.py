"""Kernel whitening-coloring and kernel optimal transport. docs/method.md has the formulas."""

from dataclasses import dataclass, field
from functools import partial
from typing import Self

import numpy as np

from .._linalg.lapack import all_pairs
from .._linalg.symmetric import power, transport
from .._methods.fitted import Fitted
from .._operators.moments import score_moments
from .._runtime import checks
from .._solvers.request import Problem, Solver, SourceNeed
from .._typing import Array, Data
from .components import COVARIANCES, ComponentModel, Outcome, above_rho, default_rho, fitted_axes
from .invariant import InvariantKernel


@dataclass(eq=False, repr=False)
class Aligner(ComponentModel):
    def fit(
        self,
        X_source: Data,
        X_target: Data,
        *,
        source_weight: Data | None = None,
        target_weight: Data | None = None,
    ) -> Self:
        """Find the target's principal axes, and the map that carries the source onto them.

        Parameters
        ----------
        X_source, X_target : rows
            Tables of rows by features, or any sequences of samples for a callable kernel.
        source_weight, target_weight : array of shape (rows,), optional
            Whole numbers act as repeated rows.
        """
        self._fit(X_source, X_target, source_weight, target_weight, outputs=False)
        return self

    def fit_transform(
        self,
        X_source: Data,
        X_target: Data,
        *,
        source_weight: Data | None = None,
        target_weight: Data | None = None,
    ) -> tuple[Data, Data]:
        """`fit`, and return the aligned coordinates of the source and of the target."""
        source, target = self._fit(X_source, X_target, source_weight, target_weight, outputs=True)
        return source, target

    def transform(self, X: Data, domain: str = "target", *, out: Data | None = None) -> Data:
        """Aligned coordinates, of shape (rows, `n_components_`).

        Parameters
        ----------
        X : rows
            A Dask array gives a lazy result.
        domain : {"target", "source"}, default "target"
            Where the rows come from.
        out : array, optional
            Receives the result. It may be a memory map.
        """
        return self._apply(self._fitted, X, domain, out)

    def invariant_kernel(self, X_source: Data, X_target: Data) -> InvariantKernel:
        """The domain-invariant kernel on any rows of the two domains.

        Returns
        -------
        InvariantKernel
            With blocks ``ss``, ``ts`` (target x source) and ``tt``, each computed on first use.
        """
        fitted = self._fitted
        return InvariantKernel(fitted, X_source, X_target, self._job(fitted.kernel.function))

    def _fit(self, source: Data, target: Data, first: Data, second: Data, outputs: bool) -> list[Data]:
        count, rho = self._checked_size_and_rho()
        data, weights = (
            {"X_source": source, "X_target": target},
            {"source_weight": first, "target_weight": second},
        )
        posed = self._pose(data, weights, count, self._source_need(rho), rho)
        return self._run(*posed, partial(self._align, outputs=outputs), outputs)

    def _source_need(self, rho: float | None) -> SourceNeed:
        raise NotImplementedError

    def _align(self, problem: Problem, solver: Solver, outputs: bool) -> Outcome:
        raise NotImplementedError


@dataclass(eq=False, repr=False)
class KWC(Aligner):
    """Kernel whitening-coloring: the source is mapped by St^(1/2) (Ss + rho I)^(-1/2) in feature space.

    Parameters
    ----------
    n_components : int, default 30
        The number of the target's principal axes to keep.
    rho : float, optional
        Added to the source's covariance; positive. None is a tenth of the last eigenvalue.
    {settings}
    """

    def _source_need(self, rho: float | None) -> SourceNeed:
        if rho == 0:
            raise ValueError("rho must be positive for KWC, which divides by its square root")
        return "all"

    def _align(self, problem: Problem, solver: Solver, outputs: bool) -> Outcome:
        axes = solver.target_axes()
        rho = problem.rho or default_rho(axes.variances, "mle")
        axes.require_precision(10 * rho)
        if problem.rho and not 1e-14 * axes.scale <= rho <= 1e100 * axes.scale:
            raise ValueError(
                f"rho={rho:.3g} is out of KWC's range, as the kernel's values are about {axes.scale:.3g}: "
                "below 1e-14 of that, round-off would swamp the result. rho=None follows the data's scale"
            )
        source = solver.whiten_and_colour(axes, rho)
        fitted = fitted_axes(problem, solver, axes, rho)
        fitted.maps["source"] = source.map
        if source.untruncated is not None:
            fitted.maps["untruncated"] = source.untruncated
        if source.shares is not None:
            fitted.arrays["source_shares"] = source.shares
        return Outcome(fitted, len(axes.variances), {"source": source.scores, "target": axes.scores})

    def _check_state(self, fitted: Fitted) -> None:
        super()._check_state(fitted)
        if "untruncated" not in fitted.maps:
            rest = fitted.support.count - len(fitted.arrays["target_mean"])
            if fitted.arrays["source_shares"].shape != (rest,) or not rest or not fitted.numbers["rho"]:
                raise ValueError("the source's weights do not match the support")


@dataclass(eq=False, repr=False)
class KOT(Aligner):
    """Kernel optimal transport: the cheapest linear map in feature space that matches the covariances.

    Parameters
    ----------
    n_components : int, default 30
        The number of the target's principal axes to keep.
    covariance : {"factor", "mle"}, default "factor"
        "factor" is the paper's estimate of both covariances. "mle" needs no eigenpairs of the source,
        and takes about half the time.
    rho : float, optional
        Added to the source's covariance, and the factor model's noise. None is a tenth of the last
        eigenvalue.
    {settings}
    """

    covariance: str = field(default="factor", kw_only=True)

    def _source_need(self, rho: float | None) -> SourceNeed:
        return "axes" if checks.one_of(self.covariance, "covariance", COVARIANCES) == "factor" else "scores"

    def _align(self, problem: Problem, solver: Solver, outputs: bool) -> Outcome:
        """z(x) = S (S M S)^+(-1/2) S p(x)."""
        source, factor = problem.domains[0], problem.source_need == "axes"
        axes = solver.target_axes()
        existing = len(axes.variances)
        rho = (
            default_rho(axes.variances, "factor" if factor else "mle") if problem.rho is None else problem.rho
        )
        if factor:
            axes = above_rho(axes, rho)
            variances, cosines, mean, scores = solver.source_axes(axes)
            Q = cosines * np.sqrt(np.maximum(variances - rho, 0))
            S, M = np.sqrt(axes.variances - rho), Q @ Q.T
        else:
            keep = outputs and not source.is_remote and source.result_dtype == axes.map.coefficients.dtype
            scores = np.empty((source.count, existing), source.result_dtype) if keep else None
            moments = score_moments(axes.map, source, problem.job, scores)
            S, M, mean = np.sqrt(axes.variances), moments.covariance, moments.mean
        M = M + rho * np.eye(len(M))
        axes.require_precision(10 * all_pairs(M)[0][-1])
        matrix = transport(power(M, 0.5), np.diag(S))

        fitted = fitted_axes(problem, solver, axes, rho)
        fitted.maps["source"] = axes.map.then(matrix, mean)
        if scores is not None and outputs:
            problem.job.split(len(scores), partial(_move, scores, mean, matrix), 1 + scores.size // 2**14)
        return Outcome(fitted, existing, {"source": scores, "target": axes.scores})


def _move(scores: Array, mean: Array, matrix: Array, part: slice) -> None:
    scores[part] = (scores[part] - mean) @ matrix

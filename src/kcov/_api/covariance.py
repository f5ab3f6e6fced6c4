"""The covariance of one sample in a kernel's feature space."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from .._methods.fitted import Fitted
from .._runtime import checks
from .._solvers.request import Problem, Solver
from .._typing import Array, Data
from .components import COVARIANCES, ComponentModel, Outcome, above_rho, default_rho, fitted_axes


@dataclass(eq=False, repr=False)
class KernelCovariance(ComponentModel):
    """The leading part of a sample's covariance in a kernel's feature space; also kernel PCA.

    Parameters
    ----------
    n_components : int, default 30
        The number of principal axes.
    covariance : {"mle", "factor"}, default "mle"
        "factor" takes `rho` off each variance as noise, and drops the axes that have nothing left.
    rho : float, optional
        The factor model's noise variance. None is a tenth of the last eigenvalue.
    {settings}
    """

    covariance: str = field(default="mle", kw_only=True)

    _domains = ("target",)

    @property
    def covariance_(self) -> Array:
        """The estimate, as a diagonal matrix in the coordinates that `transform` gives."""
        return np.diag(self.eigenvalues_ - self._fitted.numbers["noise"])

    @property
    def captured_variance_(self) -> float:  # type: ignore[override]
        """The share of the variance in feature space that the landmarks span. 1 if exact."""
        return self._fitted.numbers["captured_target"]

    def fit(self, X: Data, *, sample_weight: Data | None = None) -> Self:
        """Find the principal axes.

        Parameters
        ----------
        X : rows
            A table of rows by features, or any sequence of samples for a callable kernel.
        sample_weight : array of shape (rows,), optional
            Whole numbers act as repeated rows.
        """
        self._fit(X, sample_weight, outputs=False)
        return self

    def fit_transform(self, X: Data, *, sample_weight: Data | None = None) -> Data:
        """`fit`, and return the scores of `X`."""
        return self._fit(X, sample_weight, outputs=True)[0]

    def transform(self, X: Data, *, out: Data | None = None) -> Data:
        """Kernel PCA scores, of shape (rows, `n_components_`).

        Parameters
        ----------
        X : rows
            A Dask array gives a lazy result.
        out : array, optional
            Receives the result. It may be a memory map.
        """
        return self._apply(self._fitted, X, "target", out)

    def _check_state(self, fitted: Fitted) -> None:
        super()._check_state(fitted)
        fitted.numbers["noise"]

    def _fit(self, X: Data, weights: Data | None, outputs: bool) -> list[Data]:
        covariance = checks.one_of(self.covariance, "covariance", COVARIANCES)
        count, given_rho = self._checked_size_and_rho()

        def estimate(problem: Problem, solver: Solver) -> Outcome:
            axes = solver.target_axes()
            existing = len(axes.variances)
            rho = default_rho(axes.variances, covariance) if given_rho is None else given_rho
            if covariance == "factor":
                axes = above_rho(axes, rho)
            fitted = fitted_axes(problem, solver, axes, rho)
            fitted.numbers["noise"] = rho if covariance == "factor" else 0.0
            return Outcome(fitted, existing, {"target": axes.scores})

        posed = self._pose({"X": X}, {"sample_weight": weights}, count, "scores", given_rho)
        return self._run(*posed, estimate, outputs)

"""What the models that output principal components share."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from .._methods.fitted import Fitted
from .._runtime import checks
from .._runtime.errors import warn
from .._solvers.choice import require_room, solve, surveyed
from .._solvers.request import Axes, Problem, Solver
from .._typing import Array, Data
from .model import Model

COVARIANCES = ("factor", "mle")


@dataclass(frozen=True, eq=False)
class Outcome:
    fitted: Fitted
    existing: int  # components before rho removed any
    scores: dict[str, Array | None]  # outputs for the fitted rows that came for free


@dataclass(eq=False, repr=False)
class ComponentModel(Model):
    n_components: int = 30
    rho: float | None = field(default=None, kw_only=True)

    @property
    def n_components_(self) -> int:
        """The number of output columns."""
        return self._fitted.maps["target"].columns

    @property
    def eigenvalues_(self) -> Array:
        """The target's variances along its axes, descending, in the units of `rho`."""
        values = self._fitted.arrays["eigenvalues"]
        single = self._fitted.layout.single and values[-1] > 1e-37 and values[0] < 1e38
        return values.astype(np.float32 if single else np.float64)

    @property
    def rho_(self) -> float:
        """The regulariser that was used."""
        return self._fitted.numbers["rho"]

    @property
    def captured_variance_(self) -> dict[str, float]:
        """By domain, the share of its variance in feature space that the landmarks span. 1 if exact."""
        return {domain: self._fitted.numbers[f"captured_{domain}"] for domain in self._domains}

    def _check_state(self, fitted: Fitted) -> None:
        for domain in self._domains:
            fitted.numbers[f"captured_{domain}"]
        shapes = {(fitted.maps[domain].columns,) for domain in self._domains}
        if shapes != {fitted.arrays["eigenvalues"].shape} or fitted.numbers["rho"] < 0:
            raise ValueError("the eigenvalues do not match the maps")
        if fitted.arrays["target_mean"].shape != fitted.maps["target"].coefficients.shape[:1]:
            raise ValueError("the target's mean does not match its map")

    def _checked_size_and_rho(self) -> tuple[int, float | None]:
        rho = None if self.rho is None else checks.positive_number(self.rho, "rho", or_zero=True)
        return checks.whole_number(self.n_components, "n_components"), rho

    def _run(
        self, problem: Problem, solver: str, method: Callable[[Problem, Solver], Outcome], outputs: bool
    ) -> list[Data]:
        """Fit, and return the domains' outputs if they are wanted. The model changes only at the end."""
        results = []
        with problem.job as job:
            require_room([problem], solver)
            problem = surveyed(problem)
            outcome = solve(problem, solver, method)
            for domain, rows in zip(self._domains, problem.domains, strict=True) if outputs else ():
                scores = outcome.scores.pop(domain)
                if scores is None or rows.is_remote:
                    results.append(outcome.fitted.maps[domain].apply(rows, job, f"transform of {rows.name}"))
                else:
                    results.append(np.ascontiguousarray(scores, rows.result_dtype))
        _warn_if_fewer(problem, outcome)
        self._state = outcome.fitted
        return results


def default_rho(variances: Array, covariance: str) -> float:
    """A tenth of the last variance. Only the factor model, which would drop components, goes below 1e-6."""
    return float(max(0.1 * variances[-1], 0 if covariance == "factor" else 1e-6 * variances[0]))


def above_rho(axes: Axes, rho: float) -> Axes:
    """The factor model gives no weight to a component at or below rho."""
    count = int(np.count_nonzero(axes.variances > rho))
    if not count:
        raise ValueError(
            f"rho={rho:.6g} leaves the factor model no component: the largest eigenvalue is "
            f"{axes.variances[0]:.6g}. Pass a smaller rho, or None"
        )
    return axes.first(count)


def fitted_axes(problem: Problem, solver: Solver, axes: Axes, rho: float) -> Fitted:
    arrays = {"eigenvalues": axes.variances, "target_mean": axes.mean}
    return Fitted.of(problem, solver.name, axes.map, {"rho": rho, **solver.captured}, arrays)


def _warn_if_fewer(problem: Problem, outcome: Outcome) -> None:
    fitted, reasons = outcome.fitted, []
    count = fitted.maps["target"].columns
    if outcome.existing < problem.count:
        within = " within the landmarks' span" if fitted.solver == "landmarks" else ""
        reasons.append(f"{problem.target.name} has rank {outcome.existing} in feature space{within}")
    if count < outcome.existing:
        reasons.append(f"rho={fitted.numbers['rho']:.3g} is above all but {count} eigenvalues")
    if reasons:
        warn(f"n_components={problem.count} was asked, but {' and '.join(reasons)}: n_components_ is {count}")

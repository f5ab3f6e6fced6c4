"""What all models share: their settings, their fitted state, and applying a fitted map."""

import numbers
import os
from dataclasses import dataclass, fields
from typing import ClassVar

import numpy as np

from .._methods.fitted import Fitted
from .._operators.bandwidth import checked_kernel
from .._operators.outputs import apply_map
from .._operators.products import snapshot
from .._rows.opening import open_like, open_together, with_weights
from .._rows.rows import Rows
from .._runtime import checks
from .._runtime.errors import NotFittedError
from .._runtime.resources import Job
from .._solvers.choice import chosen_solver
from .._solvers.request import Problem, SourceNeed
from .._typing import Data
from .settings import SETTINGS_DOC, Settings, default_threads


@dataclass(eq=False, repr=False)
class Model(Settings):
    _domains: ClassVar[tuple[str, ...]] = ("source", "target")

    def __init_subclass__(cls) -> None:
        cls.__doc__ = cls.__doc__ and cls.__doc__.replace("{settings}", SETTINGS_DOC)

    def __post_init__(self) -> None:
        self._state: Fitted | None = None

    def __repr__(self) -> str:
        values = (
            (item, getattr(self, item.name)) for item in sorted(fields(self), key=lambda f: bool(f.kw_only))
        )
        changed = [
            f"{item.name}={value!r}"
            if not hasattr(value, "shape") or value.shape == ()
            else f"{item.name}=..."
            for item, value in values
            if type(value) is not type(item.default) or value != item.default
        ]
        return f"{type(self).__name__}({', '.join(changed)})"

    @property
    def _fitted(self) -> Fitted:
        if self._state is None:
            raise NotFittedError(f"this {type(self).__name__} is not fitted yet: call fit first")
        return self._state

    @property
    def gamma_(self) -> float | None:
        """The kernel's scale, or None for a kernel without one."""
        return self._fitted.kernel.gamma

    @property
    def solver_(self) -> str:
        """The solver that ran: "exact" or "landmarks"."""
        return self._fitted.solver

    @property
    def n_features_in_(self) -> int:
        """The number of features. Absent if the samples were not a table."""
        if self._fitted.layout.storage == "samples":
            raise AttributeError("the fitted samples were not a table, so there is no n_features_in_")
        return self._fitted.layout.width

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model as one ``.npz`` file, for `kcov.load`.

        Parameters
        ----------
        path : str or path
            Used as given. A file that is there already stays whole if the save fails.
        """
        from .saving import save

        save(self, path)

    def _check_state(self, fitted: Fitted) -> None:
        """Raise ValueError or KeyError unless a loaded state has all that this class reads."""
        raise NotImplementedError

    def _job(self, kernel: object) -> Job:
        return Job(self.max_memory, default_threads(kernel, self.n_threads), self.progress)

    def _pose(
        self, data: dict[str, Data], weights: dict[str, Data], count: int, need: SourceNeed, rho: float | None
    ) -> tuple[Problem, str]:
        """Check the settings and open the domains, source first. Also returns the solver's name."""
        kernel = checked_kernel(self.kernel, self.gamma, self.degree, self.coef0)
        solver = checks.one_of(self.solver, "solver", ("auto", "exact", "landmarks"))
        tol = None if self.tol is None else checks.positive_number(self.tol, "tol")
        opened = open_together(data, kernel.function)
        domains = [
            with_weights(rows, weights[name], name) for rows, name in zip(opened, weights, strict=True)
        ]
        landmarks: int | Rows
        if isinstance(self.landmarks, numbers.Number | np.generic | str | None):
            landmarks = checks.whole_number(self.landmarks, "landmarks")
        else:
            landmarks = open_like(domains[0].layout, self.landmarks, "landmarks")
            if not landmarks.count:
                raise ValueError("landmarks has no rows")
            landmarks = snapshot(landmarks)
        source = domains[0] if len(domains) > 1 else None
        seed, job = checks.seed(self.random_state), self._job(kernel.function)
        problem = Problem(kernel, domains[-1], source, count, need, rho, landmarks, tol, seed, job)
        return problem, chosen_solver(solver, problem)

    def _apply(self, fitted: Fitted, X: Data, domain: str, out: Data | None = None) -> Data:
        scoring = fitted.maps[checks.one_of(domain, "domain", self._domains)]
        return apply_map(scoring, fitted.open(X, "X", domain), self._job(fitted.kernel.function), out)

"""Functions of a covariance operator, in the two forms that the solvers need."""

import math
from typing import Any, NamedTuple, Protocol

import numpy as np

from .._typing import Array


class OperatorFunction(Protocol):
    def __call__(self, values: Array) -> Array:
        """g on eigenvalues that are not negative."""

    def resolvents(self, largest: float) -> tuple[Array, Array]:
        """(g(l) - g(0)) / l = sum of weights / (l + shifts), for l up to `largest`. Shifts ascend."""


class InverseRoot(NamedTuple):
    """g(l) = 1 / sqrt(l + rho)."""

    rho: float

    def __call__(self, values: Array) -> Array:
        return (values + self.rho) ** -0.5

    def resolvents(self, largest: float) -> tuple[Array, Array]:
        """Of -2 / (pi sqrt(rho)) x the integral over s > 0 of 1 / (cosh s (l + rho cosh^2 s))."""
        step = 0.25  # the midpoint rule is then exact to round-off
        cosh = np.cosh(np.arange(step / 2, 13 + math.log1p(largest / self.rho) / 2, step))
        return self.rho * cosh**2, -2 * step / (math.pi * math.sqrt(self.rho) * cosh)


def resolvent_values(shifts: Array, weights: Array, values: Array) -> Any:
    return sum(
        weight / (np.maximum(values, 0) + shift) for shift, weight in zip(shifts, weights, strict=True)
    )

"""Functions of a covariance operator, in the two forms that the solvers need."""

import math
from typing import Any, NamedTuple, Protocol

import numpy as np

from .._typing import Array


class OperatorFunction(Protocol):
    def __call__(self, values: Array) -> Array:
        """The function g of each of these eigenvalues, which are not negative."""

    def resolvents(self, largest: float) -> tuple[Array, Array]:
        """Ascending shifts and weights, with (g(l) - g(0)) / l = sum weights / (l + shifts) to `largest`."""


class InverseRoot(NamedTuple):
    """The function g(l) = 1 / sqrt(l + rho)."""

    rho: float

    def __call__(self, values: Array) -> Array:
        return (values + self.rho) ** -0.5

    def resolvents(self, largest: float) -> tuple[Array, Array]:
        """A quadrature of -2 / (pi sqrt(rho) cosh s (l + rho cosh^2 s)) over s > 0, as shifts and weights."""
        step = 0.25  # the midpoint rule is then exact to round-off
        cosh = np.cosh(np.arange(step / 2, 13 + math.log1p(largest / self.rho) / 2, step))
        return self.rho * cosh**2, -2 * step / (math.pi * math.sqrt(self.rho) * cosh)


def resolvent_values(shifts: Array, weights: Array, values: Array) -> Any:
    return sum(
        weight / (np.maximum(values, 0) + shift) for shift, weight in zip(shifts, weights, strict=True)
    )

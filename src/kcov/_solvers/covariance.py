"""One domain's covariance S in feature space: what every solver provides, and all that a method sees."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from .._inputs.rows import Rows
from .._linalg.symmetric import EPSILON
from .._operators.kernels import Kernel
from .._operators.maps import KernelMap
from .._operators.moments import score_moments
from .._runtime.errors import PrecisionLostError
from .._runtime.resources import Job
from .._typing import Array
from .request import Request

SINGLE_RANGE = 1e-4  # float32 carries variances down to this share of k(x, x)


class OperatorFunction(Protocol):
    """A function of a covariance operator, in the two forms that the solvers need."""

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


class Directions(NamedTuple):
    """Vectors in feature space: `vectors`, in whatever form their solver keeps, times `lengths`."""

    vectors: Any
    lengths: Array


@dataclass(frozen=True, eq=False)
class Axes:
    """Principal axes in feature space."""

    variances: Array
    map: KernelMap  # row -> p(row), its coordinates about the domain's mean
    mean: Array  # that mean, as coefficients over the support
    scale: float  # the size of kernel values, to which round-off is relative
    scores: Array | None = None  # p of the fitted rows, if the solver computed them anyway
    vectors: Array | None = None  # as columns, in a finite feature space

    def first(self, count: int) -> "Axes":
        if count == len(self.variances):
            return self
        scores, vectors = (None if part is None else part[:, :count] for part in (self.scores, self.vectors))
        return Axes(
            self.variances[:count],
            self.map.then(lambda z: z[:, :count]),
            self.mean,
            self.scale,
            scores,
            vectors,
        )

    def scaled(self, lengths: Array) -> Directions:
        return Directions(self.map if self.vectors is None else self.vectors, lengths)

    def require_precision(self, variance: float) -> None:
        if self.map.kernel.single and variance < SINGLE_RANGE * self.scale:
            raise PrecisionLostError


@dataclass(frozen=True, eq=False)
class Coordinates:
    """The map x -> (base(x) - mean) @ mixing, which is centred on one domain."""

    base: KernelMap
    scores: Array | None = None  # base of that domain's rows, if the solver computed them anyway
    mean: Array | float = 0.0
    mixing: Array | None = None

    def then(self, matrix: Array) -> "Coordinates":
        return replace(self, mixing=matrix if self.mixing is None else self.mixing @ matrix)

    def _mixed(self, values: Array) -> Array:
        return values if self.mixing is None else values @ self.mixing

    @property
    def map(self) -> KernelMap:
        return self.base.then(self._mixed, self.mean)

    def of_own_rows(self, job: Job) -> Array | None:
        """The fitted rows' coordinates, (rows, columns), written over their scores. None without those."""
        if (scores := self.scores) is None or self._mixed(scores[:1]).shape != scores[:1].shape:
            return None

        def move(part: slice) -> None:
            scores[part] = self._mixed(scores[part] - self.mean)

        job.split(len(scores), move, 1 + scores.size // 2**14)
        return scores


class Operator(Protocol):
    def root(self) -> Directions:
        """Vectors whose outer products sum to S."""

    def apply(self, function: OperatorFunction, directions: Directions) -> Coordinates:
        """The coordinates along function(S) directions."""


class Covariance(Protocol):
    """One domain's covariance S. No call changes it, so one target can serve several sources."""

    captured: float  # the share of the variance that the solver's feature space holds

    def axes(self, count: int) -> Axes:
        """The top `count` principal axes, or as many as exist."""

    def project(self, axes: Axes) -> tuple[Coordinates, Array]:
        """The coordinates on any domain's axes U, and their covariance U' S U."""

    def overlap(self, axes: Axes, count: int) -> tuple[Coordinates, Array, Array]:
        """The coordinates on U, the top `count` variances of S, and the cosines from U to their axes."""

    def apply(self, function: OperatorFunction, directions: Directions) -> Coordinates:
        """The coordinates along function(S) directions."""

    def stored_shares(self) -> Array | None:
        """The rows' normalised weights, from which a `StoredCovariance` rebuilds S. None on landmarks."""


def project_rows(rows: Rows, axes: Axes, request: Request) -> tuple[Coordinates, Array]:
    """The result of `Covariance.project`, from one pass over the rows that forms no other covariance."""
    on_the_host = not (rows.is_remote or rows.device_name)
    keep = request.wants_scores and on_the_host and rows.result_dtype == axes.map.kernel.dtype
    scores = np.empty((rows.count, axes.map.columns), rows.result_dtype) if keep else None
    moments = score_moments(axes.map, rows, request.job, scores)
    return Coordinates(axes.map, scores, moments.mean), moments.covariance


def rank(variances: Array, size: int, scale: float, kernel: Kernel, name: str) -> int:
    """The number of the descending variances that are more than round-off."""
    floor = max(max(size, 100) * EPSILON, 10 * kernel.epsilon) * max(scale, variances[0])
    count = int(np.count_nonzero(variances > floor))
    if kernel.single and variances[-1] < SINGLE_RANGE * max(scale, variances[0]):
        raise PrecisionLostError
    if not count:
        raise ValueError(
            f"the kernel cannot tell the rows of {name} apart, so they have no covariance in its feature "
            "space; if gamma is given, it may be too small"
        )
    return count

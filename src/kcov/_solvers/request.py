"""What a solver is asked, and what it answers."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol, TypeAlias

import numpy as np

from .._linalg.symmetric import EPSILON
from .._operators.kernels import Kernel
from .._operators.products import KernelMap
from .._rows.rows import Rows
from .._runtime.errors import PrecisionLostError
from .._runtime.resources import Job
from .._typing import Array

# How much of the source's covariance is needed: its part on the target's axes, its own axes, or all of it.
SourceNeed: TypeAlias = Literal["scores", "axes", "all"]

SINGLE_RANGE = 1e-4  # float32 carries variances down to this share of k(x, x)
SIGN_SAMPLE = 4096


@dataclass(frozen=True, eq=False)
class Problem:
    kernel: Kernel
    target: Rows
    source: Rows | None
    count: int  # components asked for
    source_need: SourceNeed
    rho: float | None
    landmarks: int | Rows
    tol: float | None
    seed: int
    job: Job

    @property
    def domains(self) -> list[Rows]:
        return [self.target] if self.source is None else [self.source, self.target]

    def captured(self, shares: list[float]) -> dict[str, float]:
        return dict(zip(("captured_target", "captured_source"), reversed(shares), strict=False))

    @property
    def spanned(self) -> list[Rows]:
        """The domains whose own covariance is needed, target first."""
        return [self.target] if self.source_need == "scores" else self.domains[::-1]


@dataclass(frozen=True, eq=False)
class Axes:
    """The target's principal axes in feature space."""

    variances: Array
    map: KernelMap  # row -> p(row)
    mean: Array  # coefficients over the support of the target's mean
    scale: float  # the size of kernel values, to which round-off is relative
    scores: Array | None = None  # p of the fitted rows, if the solver came by them

    def first(self, count: int) -> "Axes":
        if count == len(self.variances):
            return self
        kept = KernelMap.of(self.map.support, self.map.coefficients[:, :count], self.map.offset[:count])
        scores = None if self.scores is None else self.scores[:, :count]
        return Axes(self.variances[:count], kept, self.mean, self.scale, scores)

    def require_precision(self, variance: float) -> None:
        if self.map.support.kernel.single and variance < SINGLE_RANGE * self.scale:
            raise PrecisionLostError


class SourceAxes(NamedTuple):
    variances: Array
    cosines: Array  # target axes x source axes
    mean: Array  # of p over the source
    scores: Array | None  # p of the source's rows


class SourceMap(NamedTuple):
    map: KernelMap
    scores: Array | None
    untruncated: KernelMap | None = None  # KWC's b(x), if the solver has it
    shares: Array | None = None  # otherwise the source's weights, from which to rebuild it


class Solver(Protocol):
    name: str
    captured: dict[str, float]

    def target_axes(self) -> Axes: ...

    def source_axes(self, axes: Axes) -> SourceAxes: ...

    def whiten_and_colour(self, axes: Axes, rho: float) -> SourceMap:
        """x -> the coordinates on `axes` of St^(1/2) (Ss + rho I)^(-1/2) (phi(x) - the source's mean)."""

    def ridge(self) -> KernelMap:
        """Ridge regression of the only domain's class indicators, with rho added to its covariance."""


def rank(variances: Array, size: int, scale: float, kernel: Kernel, name: str) -> int:
    """How many of the descending variances are more than round-off."""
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

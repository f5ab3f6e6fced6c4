"""What a solver is asked for, and the part of that which a fitted model remembers."""

from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

from .._inputs.opening import open_like
from .._inputs.rows import Layout, Rows
from .._operators.kernels import Kernel
from .._runtime.records import stored_as
from .._runtime.resources import Job
from .._typing import Array, Chunk, Data

# How much of a source's covariance is needed: its part on the target's axes, its own axes, or all of it.
SourceExtent: TypeAlias = Literal["scores", "axes", "all"]


@stored_as("Setup")
@dataclass(frozen=True, eq=False)
class Setup:
    """What a fitted model remembers of its request: the columns, the resolved kernel and the solver."""

    layout: Layout
    kernel: Kernel
    solver: Literal["exact", "landmarks"]
    given_landmarks: Chunk

    def open(self, data: Data, name: str, translation: Array | None = None) -> Rows:
        """New rows, as the fit saw its own."""
        rows = open_like(self.layout, data, name)
        return rows if translation is None else replace(rows, translation=translation)


@dataclass(frozen=True, eq=False)
class Request:
    """One fit's checked settings and opened domains."""

    kernel: Kernel
    domains: list[Rows]  # the sources, then the target
    solver: Literal["exact", "landmarks"]
    landmarks: int | Rows
    tol: float | None
    seed: int
    job: Job
    count: int = 1  # of the axes to find
    source_extent: SourceExtent = "scores"
    rho: float | None = None
    wants_scores: bool = False  # whether to keep the fitted rows' coordinates, for fit_transform
    may_sketch: bool = False  # whether the top axes on landmarks may be approximate

    @property
    def target(self) -> Rows:
        return self.domains[-1]

    @property
    def sources(self) -> list[Rows]:
        return self.domains[:-1]

    @property
    def spanned(self) -> list[Rows]:
        """The domains whose own covariance is needed, target first."""
        return [self.target, *(() if self.source_extent == "scores" else self.sources)]

    def setup(self, kernel: Kernel) -> Setup:
        given = self.landmarks.data if isinstance(self.landmarks, Rows) else None
        return Setup(self.target.layout, kernel, self.solver, given)

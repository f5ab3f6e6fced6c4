"""What a fitted `Corrector` is: column steps for each group. It says nothing of how they were found."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from .._adapting.report import Diagnostics
from .._batches.standards import Mixing, Regrid
from .._columns.steps import Affine, Line
from .._inputs import chunks
from .._operators.ops import HOST, Ops
from .._runtime.records import stored_as
from .._solvers.request import Setup
from .._typing import Array, Chunk, Data


@stored_as("CorrectionGroup")
@dataclass(frozen=True, eq=False)
class Group:
    """The steps and the diagnostics of one site or instrument."""

    steps: tuple[Affine | Line | Mixing | Regrid, ...]
    diagnostics: Diagnostics

    @property
    def moved(self) -> Array:
        """The columns that the steps change, ascending."""
        changed = (step.outputs if isinstance(step, Mixing) else step.columns for step in self.steps)
        return np.unique(np.concatenate([np.empty(0, np.intp), *changed]))

    def __call__(self, chunk: Chunk, ops: Ops = HOST) -> Chunk:
        for step in self.steps:
            chunk = step(chunk, ops) if len(step.columns) else chunk
        return chunk


@stored_as("Correction")
@dataclass(frozen=True, eq=False)
class Correction:
    setup: Setup
    names: Data  # of the groups, as a tuple; empty without target_groups
    groups: tuple[Group, ...]

    def is_valid(self) -> bool:
        columns = [step.columns for group in self.groups for step in group.steps]
        width = self.setup.layout.width
        return (
            isinstance(self.names, tuple)
            and all(isinstance(name, Hashable) for name in self.names)
            and len(self.groups) == max(1, len(self.names))
            and all(indices.ndim == 1 and indices.dtype.kind == "i" for indices in columns)
            and all((np.diff(indices, prepend=-1, append=width) > 0).all() for indices in columns)
        )


@dataclass(frozen=True, eq=False)
class ByGroup:
    """The `step` of `Rows` that takes each row through its own group's steps, by default the first's."""

    groups: tuple[Group, ...]

    @property
    def added(self) -> int:
        return max([0, *(len(step.columns) for group in self.groups for step in group.steps)])

    def __call__(self, chunk: Chunk, groups: Array | None, ops: Ops | None = None) -> Chunk:
        if groups is None or not len(groups):
            return self.groups[0](chunk)
        indices = {number: np.flatnonzero(groups == number) for number in np.unique(groups)}
        parts = chunks.concatenate(
            [self.groups[number](chunk[members]) for number, members in indices.items()]
        )
        return parts[np.argsort(np.concatenate(list(indices.values())))]

"""What the regressor's fit leaves behind."""

import math
from dataclasses import dataclass, replace

import numpy as np

from .._operators.maps import KernelMap
from .._rows.rows import Rows
from .._runtime.resources import Job
from .._solvers.request import Setup
from .._typing import Array, Data
from .column_map import ColumnMap
from .neighbours import Neighbours
from .report import Findings


@dataclass(frozen=True, eq=False)
class Predictor:
    """The sum of maps with different kernels."""

    members: tuple[KernelMap, ...]

    @property
    def outputs(self) -> int:
        return self.members[0].columns

    def values(self, rows: Rows, job: Job, out: Data = None) -> Data:
        out = np.empty((rows.count, self.outputs)) if out is None else out
        for place, member in enumerate(self.members):
            member.write(rows, job, out, "predict", add=place > 0)
        return out

    def times(self, factors: Array) -> "Predictor":
        """With one factor for each output."""
        return Predictor(tuple(member.then(lambda values: values * factors) for member in self.members))

    def plus(self, amounts: Array) -> "Predictor":
        first, *others = self.members
        return Predictor((replace(first, offset=first.offset - amounts), *others))

    def is_sound(self) -> bool:
        return len({member.columns for member in self.members}) == 1


@dataclass(frozen=True, eq=False)
class Regression:
    setup: Setup
    names: Data  # of the sources, as a tuple; empty without source_groups
    correction: ColumnMap  # of each source and, last, of the target
    centre: Array  # the members see (corrected columns - centre) * scale
    scale: Array
    source: Predictor
    target: Predictor
    flat: bool  # whether y_source had one dimension
    source_errors: Array  # the sizes of held-out errors, ascending for each output
    labelled_errors: Array
    neighbours: Neighbours
    findings: Findings

    @property
    def view(self) -> ColumnMap:
        return self.correction.then(self.scale, self.centre)

    def is_sound(self) -> bool:
        columns, width, outputs = self.correction.columns, self.setup.layout.width, self.source.outputs
        every = self.setup.layout.storage != "dense" or len(columns) in (0, width)
        errors = self.source_errors, self.labelled_errors
        return (
            isinstance(self.names, tuple)
            and len(self.correction.scale) == max(1, len(self.names)) + 1
            and self.centre.shape == self.scale.shape == columns.shape
            and every
            and bool((columns < width).all())
            and self.target.outputs == outputs
            and all(part.shape[1:] == (outputs,) for part in errors)
            and len(self.source_errors) > 0
        )


def conformal_rank(count: int, coverage: float) -> int:
    """Which of `count` ascending errors, from 1, a new error stays under with this probability."""
    return max(1, math.ceil((count + 1) * coverage - 1e-9))

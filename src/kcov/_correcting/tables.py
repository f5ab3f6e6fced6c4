"""The samples of two tables that `compare` and `Corrector` work on, and the memory that those take."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from .._columns.profile import is_mostly_zero
from .._columns.sampling import in_memory, stratified, subset
from .._inputs.rows import Rows
from .._operators.kernels import Kernel
from .._operators.rowwise import row_plan, sum_rows
from .._runtime import planner
from .._runtime.memory import MemoryEstimate, in_turn, together
from .._runtime.resources import Job
from .._typing import Array

LINEAR = Kernel("linear")
_COMPARED_CELLS, _COMPARED_ROWS = 2**20, (1024, 2**14)


def stored_by_zeros(domains: Sequence[Rows]) -> list[Rows]:
    """The rows as sparse ones if most cells are 0 and else as dense ones, whatever their container."""
    storage = "sparse" if is_mostly_zero(list(domains)) else "dense"
    return [replace(rows, layout=replace(rows.layout, storage=storage)) for rows in domains]  # type: ignore[arg-type]


def sample_size(rows: Rows) -> int:
    return int(np.clip(_COMPARED_CELLS // filled_width(rows), *_COMPARED_ROWS))


def filled_width(rows: Rows) -> int:
    """The most columns that over half of the rows can fill."""
    return max(1, min(rows.layout.width, 2 * rows.entries(rows.count) // rows.count))


def sampling_memory(domains: Sequence[Rows], size: int) -> tuple[MemoryEstimate, MemoryEstimate]:
    """The memory of samples of this size, and the further memory to check all rows and draw the samples."""
    samples = [rows.distinct_sample(size, 0) for rows in domains]
    priorities = MemoryEstimate(priorities=80 * min(max(rows.count for rows in domains), 2**16 + size))
    stages = [planner.snapshot_of(rows, rows.count) + priorities for rows in samples]
    stages += [row_plan(rows, 0, MemoryEstimate()).least() for rows in domains]
    return together(map(planner.copy_of, samples)), in_turn(*stages)


def refuse_bad_cells(domains: Sequence[Rows], job: Job) -> None:
    for rows in domains:
        sum_rows(rows, job, lambda *_: (), 0, MemoryEstimate(), stage=f"reading {rows.name}")


def sample_indices(rows: Rows, size: int, seed: int) -> Array:
    """A sample's row indices, ascending to keep a series in order. Tables of one length get the same ones."""
    return stratified(rows, size, np.random.default_rng(seed))[0]


def sample_at(rows: Rows, indices: Array) -> Rows:
    return replace(in_memory(subset(rows, indices)), groups=None)

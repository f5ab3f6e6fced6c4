"""A function of each row, or a sum over the rows, written once for the host, a device and a cluster.

The function gets a block of checked rows, which it must not write to, and the `Ops` of the device on which it
runs. The block is a NumPy or CSR array on the host, and a tensor on a device. Several threads may call it
at once, and on a cluster it is pickled. Outside a pass, `function(chunk, Ops())` gives the same values.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np

from .._inputs import chunks
from .._inputs.rows import Rows
from .._runtime import planner
from .._runtime.memory import MemoryEstimate
from .._runtime.resources import Job
from .._runtime.tiling import ChunkPlan, cached_block
from .._typing import Array, Chunk, Data
from .maps import KernelMap
from .ops import Ops
from .passes import Pass


class RowInfo(NamedTuple):
    """The weights, labels and groups of a block's rows, each a NumPy array of shape (rows,)."""

    weights: Array  # ones, if none were given
    labels: Array | None
    groups: Array | None


def row_plan(
    rows: Rows, width: int, memory_per_row: MemoryEstimate, maps: Sequence[KernelMap] = ()
) -> ChunkPlan:
    """The chunk plan of `map_rows`. A caller can require its `least()` beforehand."""
    plans = [planner.tile_plan(rows, scoring.columns, scoring.kernel) for scoring in maps]
    without_maps = ChunkPlan(rows, MemoryEstimate(tiles=2560))
    widest = max(plans, key=lambda plan: plan.per_row.size, default=without_maps)
    per_row = widest.per_row + memory_per_row + MemoryEstimate(results=16 * width)
    return replace(widest, per_row=per_row, longest=min(plan.longest for plan in [widest, *plans]))


def _planned(chunk_plan: ChunkPlan, job: Job, maps: Sequence[KernelMap], cost: int, held: int = 0) -> Pass:
    rows, cost = chunk_plan.rows, cost + sum(scoring.row_cost for scoring in maps)
    longest = min((cached_block(rows, scoring.kernel.dtype) for scoring in maps), default=480)
    return Pass(chunk_plan, job, cost, held, longest_block=longest)


def _cut(chunk: Chunk, part: slice) -> Chunk:
    return chunks.csr_rows(chunk, part.start, part.stop) if chunks.is_sparse(chunk) else chunk[part]


def map_rows(
    rows: Rows,
    job: Job,
    function: Callable[[Chunk, Ops], Data],
    width: int,
    memory_per_row: MemoryEstimate,
    *,
    maps: Sequence[KernelMap] = (),
    cost: int = 0,
    stage: str = "",
    out: Data = None,
) -> Data:
    """`function(block, ops)` for all rows, (rows, width), where the rows are and lazy if they are.

    `maps` are those that it evaluates, whose memory and time are counted here. `memory_per_row` and `cost`,
    in multiplications, are what else it takes for one row. `out` receives the values for local rows, in
    place of a new array of the rows' result type.
    """

    def transform(part: Rows, job: Job) -> Data:
        run = _planned(row_plan(part, width, memory_per_row, maps), job, maps, cost)

        def values_of(chunk: Chunk) -> Iterator[Data]:
            return (function(_cut(chunk, block), run.ops) for block in run.blocks(chunks.length(chunk)))

        result = part.blank(width, job) if out is None else out
        run.write(stage, values_of, result)
        return result

    return rows.map(transform, width, job) if out is None else transform(rows, job)


@dataclass(frozen=True, eq=False)
class _Totals:
    arrays: tuple[Any, ...] = ()

    def __add__(self, other: "_Totals") -> "_Totals":
        both = self.arrays and other.arrays
        return _Totals(tuple(map(add, self.arrays, other.arrays)) if both else self.arrays or other.arrays)


def sum_rows(
    rows: Rows,
    job: Job,
    function: Callable[[Chunk, Ops, RowInfo], Sequence[Data]],
    size: int,
    memory_per_row: MemoryEstimate,
    *,
    maps: Sequence[KernelMap] = (),
    cost: int = 0,
    stage: str = "",
) -> tuple[Array, ...]:
    """The sums over all blocks of the arrays that `function(block, ops, info)` returns, in float64.

    They hold `size` numbers in all. The split of the rows is fixed, so the bits are the same each time.
    Without rows the tuple is empty. The other arguments are those of `map_rows`.
    """

    def summarise(part: Rows, job: Job) -> _Totals:
        chunk_plan = replace(row_plan(part, 0, memory_per_row, maps), fixed=MemoryEstimate(sums=24 * size))
        run = _planned(chunk_plan, job, maps, cost, chunk_plan.fixed.size).with_reserve()
        ops, totals = run.ops, [list[Data]() for _ in range(run.tiling.workers)]

        def step(total: list[Data], span: slice, chunk: Chunk) -> Iterator[int]:
            for block in run.blocks(span.stop - span.start):
                within = slice(span.start + block.start, span.start + block.stop)
                count = block.stop - block.start
                weights, labels, groups = (
                    None if values is None else values[within]
                    for values in (part.weights, part.labels, part.groups)
                )
                info = RowInfo(np.ones(count) if weights is None else weights, labels, groups)
                terms = function(_cut(chunk, block), ops, info)
                total[:] = total or [ops.zeros(tuple(term.shape)) for term in terms]
                for running, term in zip(total, terms, strict=True):
                    running += term
                yield count

        run.sum(stage, [partial(step, total) for total in totals])
        return reduce(add, (_Totals(tuple(map(ops.get, totals.pop()))) for _ in range(len(totals))))

    return rows.reduce(summarise, job).arrays if rows.count else ()

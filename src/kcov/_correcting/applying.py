"""Reading all of a table's rows through a correction's steps."""

from functools import partial

from .._columns.steps import Steps, stepped, through
from .._inputs import chunks
from .._inputs.rows import Rows
from .._operators.rowwise import map_rows
from .._ridge.function import steps_memory
from .._runtime.memory import MemoryEstimate
from .._runtime.planner import READ_AHEAD
from .._runtime.resources import Job
from .._runtime.tiling import ChunkPlan
from .._typing import Chunk, Data

_PIECE_ENTRY = 24  # bytes: a value and its column, in its piece and while the pieces are joined


def corrected_rows(rows: Rows, steps: Steps, job: Job) -> Data:
    """The rows after the steps, (rows, columns). Sparse rows stay sparse."""
    if rows.layout.storage == "sparse" and rows.count:
        return rows.map(partial(_sparse_rows, steps), rows.layout.width, job)
    return map_rows(rows, job, partial(through, steps), rows.layout.width, steps_memory(rows, steps))


def _sparse_rows(steps: Steps, rows: Rows, job: Job) -> Chunk:
    chunk_plan = ChunkPlan(stepped(rows, steps))
    with job.holding(MemoryEstimate(pieces_of_the_result=_PIECE_ENTRY * rows.entries(rows.count))):
        job.require(chunk_plan.least() + READ_AHEAD, f"the tiles of {rows.name}")
        return chunks.concatenate(
            [chunk.astype(rows.result_dtype) for chunk in chunk_plan.tiling(job, 0).chunks()]
        )

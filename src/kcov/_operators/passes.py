"""The one loop over an argument's rows, on the host's threads or on a device."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from typing import Any, Self, TypeAlias

import numpy as np

from .._runtime.resources import Job
from .._runtime.tiling import ChunkPlan
from .._typing import Array, Chunk, Data
from .device_ops import ops_for

# Works on a chunk, given its slice of the rows, and yields how many rows it has done since it last did.
ChunkWork: TypeAlias = Callable[[slice, Chunk], Iterable[int]]


class Pass:
    """One pass over local rows, planned within the job's budget, for `cost` multiplications a row.

    `held` counts bytes that it keeps on a device, and `limits` are those of `ChunkPlan.tiling`.
    """

    def __init__(self, chunk_plan: ChunkPlan, job: Job, cost: int = 0, held: int = 0, **limits: Any) -> None:
        self.ops, self._job, self._cost = ops_for(job, held), job, cost
        self.tiling = self.ops.tiling(chunk_plan, job, cost, **limits)
        self.rows = self.tiling.rows

    def with_reserve(self) -> Self:
        """This pass, with one more worker if a long sum has room for it."""
        self.tiling = self.tiling.with_reserve(self.rows.count * self._cost, self._job.spare)
        return self

    def chunks(self, size: int | None = None) -> Iterator[tuple[slice, Chunk]]:
        """The slice and the rows of each chunk in turn, for work on the calling thread."""
        size = size or self.tiling.chunk
        return self.ops.chunks(self.rows, range(0, self.rows.count, size), size)

    def blocks(self, count: int) -> Iterator[slice]:
        """The slices of the blocks in a chunk of `count` rows."""
        size = self.tiling.block
        return (slice(start, min(count, start + size)) for start in range(0, count, size))

    def sum(self, stage: str, steps: Sequence[ChunkWork]) -> None:
        """Give each worker's step a fixed share of the chunks, so that sums have the same bits each time."""
        self._run(stage, steps, self.tiling.dealt(self.rows.count))

    def write(
        self,
        stage: str,
        values_of: Callable[[Chunk], Iterable[Data]],
        out: Data,
        add: bool = False,
        indices: Array | None = None,
    ) -> None:
        """Write the results of each chunk, block by block, to `out` or to its rows at `indices`."""
        # Chunked formats such as Zarr lose writes when two threads share a chunk.
        writing = nullcontext() if isinstance(out, np.ndarray) else threading.Lock()

        def step(part: slice, chunk: Chunk) -> Iterator[int]:
            start = part.start
            for values in values_of(chunk):
                index = slice(start, start := start + len(values))
                with writing:
                    self.ops.store(out, index if indices is None else indices[index], values, add)
                yield len(values)

        self._run(stage, [step] * self.tiling.workers, self.tiling.shared(self.rows.count))

    def _run(self, stage: str, steps: Sequence[ChunkWork], starts_by_worker: Sequence[Iterable[int]]) -> None:
        def worker(step: ChunkWork, starts: Iterable[int]) -> Iterator[int]:
            for part, chunk in self.ops.chunks(self.rows, starts, self.tiling.chunk):
                yield from step(part, chunk)
                del chunk  # before the next is read

        self._job.run(stage, self.rows.count, list(map(worker, steps, starts_by_worker)))

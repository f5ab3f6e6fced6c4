"""Turning a memory budget into tile sizes and a number of threads."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from .memory import MemoryEstimate
from .resources import Job, Shared

# Multiples of 48 fill whole panels on every vector path.
_BLOCKS = (480, 240, 96, 48, 16)
_CACHE_BYTES = 2**18
_MEMORY_CHUNK_BYTES = 2**22
_FILE_CHUNK_BYTES = 2**26
_AHEAD_SHARE = 0.7  # of a pass's memory, at most, for a file's own chunks
_HUGE_PAGE = 2**21  # NumPy asks for these, so the heap can grow by one for a few bytes
_THREAD_STACK = MemoryEstimate(thread_stacks=2**16)
SPAN_BYTES = 2**20  # read at once from a file, to pick scattered rows
# Bytes per stored number while a chunk is read, checked, prepared and packed.
_DENSE_ENTRY = 34
SPARSE_ENTRY = 80
_STEP_COST = 10**9  # multiplications between two returns to Python, so that Ctrl-C is prompt
_THREAD_COST = 4 * 10**6  # multiplications that repay starting a thread


# A `Rows`, of which a plan reads only the shape and the storage. Its layer lies above this one.
Table: TypeAlias = Any


def chunk_of(rows: Table, count: int) -> MemoryEstimate:
    count = min(count, max(1, rows.count))
    entry = SPARSE_ENTRY if rows.layout.storage == "sparse" else _DENSE_ENTRY
    spans = 2 * SPAN_BYTES * (rows.selection is not None and not rows.in_memory)
    return MemoryEstimate(chunks_of_rows=entry * rows.entries(count) + spans + rows.bytes_before_dense(count))


@dataclass(frozen=True)
class Tiling:
    """The block and chunk sizes, and the number of workers, of a pass that fits its budget."""

    block: int  # rows on the left side of a tile
    chunk: int  # rows read at once
    workers: int
    size: int  # bytes, over all workers
    rows: Table  # what the pass should read: it fetches ahead where the container needs that

    def chunks(self) -> Iterator[Any]:
        return self.rows.chunks(self.chunk)

    def dealt(self, count: int) -> list[range]:
        """The chunks' first rows, dealt to the workers in a fixed split, so that sums are reproducible."""
        step = self.workers * self.chunk
        return [range(worker * self.chunk, count, step) for worker in range(self.workers)]

    def shared(self, count: int) -> list[Iterator[int]]:
        """The chunks' first rows, as one iterator for all workers, so that a free one takes the next."""
        return [Shared(range(0, count, self.chunk))] * self.workers

    def with_reserve(self, cost: int, spare: float) -> "Tiling":
        """This tiling with one more worker, if `spare` bytes and a sum of `cost` multiplications allow it.

        The threads then take the workers in turn, so that a slow core does not hold up a fixed split.
        """
        size = self.size // self.workers * (self.workers + 1)
        if self.workers == 1 or cost < 4 * _STEP_COST * self.workers or size > spare:
            return self
        return replace(self, workers=self.workers + 1, size=size)


@dataclass(frozen=True)
class ChunkPlan:
    """The memory that one worker holds in a pass over `rows`, for any size of block and chunk."""

    rows: Table
    per_row: MemoryEstimate = field(default_factory=MemoryEstimate)  # for each row of a block
    fixed: MemoryEstimate = field(default_factory=MemoryEstimate)
    longest: int = _BLOCKS[0]  # rows in a block, at most

    def size(self, block: int, chunk: int) -> int:
        return (
            chunk_of(self.rows, chunk).size + block * self.per_row.size + self.fixed.size + _THREAD_STACK.size
        )

    def least(self) -> MemoryEstimate:
        return chunk_of(self.rows, _BLOCKS[-1]) + _BLOCKS[-1] * self.per_row + self.fixed + _THREAD_STACK

    def tiling(self, job: Job, cost_per_row: int, share: float = 1.0, longest_block: int = 480) -> Tiling:
        """The tiling with the most threads and then the largest tiles, in a `share` of the spare budget."""
        job.require(least := self.least(), f"the tiles of {self.rows.name}")
        count, spare = self.rows.count, max((job.spare - _HUGE_PAGE) * share, least.size)
        threads = max(1, min(job.threads, count * cost_per_row // _THREAD_COST, count // _BLOCKS[-1]))
        allowance = int(_AHEAD_SHARE * (spare - least.size))
        # With threads, the pages of a file's cache are kept twice, and its bands are cut shorter.
        alone = 4 * self.rows.cache > allowance
        threads = 1 if alone else threads
        rows, ahead = self.rows.reading_ahead(allowance, threads, None if alone else job)
        spare -= ahead
        if threads > 1:
            threads = max(1, min(threads, int(spare // self.size(48, 48))))
        longest = min(self.longest, count if threads == 1 else count // (2 * threads))
        longest = min(longest_block, max(_BLOCKS[-1], longest))
        block = next(b for b in _BLOCKS if b <= longest and threads * self.size(b, b) <= spare)

        chunk = block
        limit = min(spare / threads, _MEMORY_CHUNK_BYTES if self.rows.in_memory else _FILE_CHUNK_BYTES)
        longest = count if threads == 1 else count // (16 * threads)
        while chunk < longest and chunk_of(self.rows, 2 * chunk).size <= limit:
            if threads * self.size(block, 2 * chunk) > spare:
                break
            chunk *= 2
        return Tiling(block, chunk, threads, threads * self.size(block, chunk) + ahead, rows)


def cached_block(rows: Table, dtype: Any) -> int:
    """The longest block whose packed rows stay in the cache. BLAS does its own blocking of wide rows."""
    width = rows.layout.width
    if rows.layout.storage != "dense" or width >= 512:
        return _BLOCKS[0]
    return max(96, _CACHE_BYTES // (width * dtype().itemsize))


def is_small(cost: int) -> bool:
    """Whether this many multiplications take less time than setting up threads."""
    return cost < _THREAD_COST


def rows_per_step(cost_per_row: int) -> int:
    """The number of rows whose work takes some tens of milliseconds at most."""
    return max(1, _STEP_COST // (240 * cost_per_row)) * 240


def spans(start: int, stop: int, cost_per_row: int) -> Iterator[tuple[int, int]]:
    """[start, stop) in pieces of `rows_per_step`."""
    step = rows_per_step(cost_per_row)
    return ((first, min(stop, first + step)) for first in range(start, stop, step))

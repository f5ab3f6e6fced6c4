"""Turning a memory budget into tile sizes and a number of threads."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from .._rows.rows import SPARSE_FOOTPRINT, Rows
from .._runtime.resources import Job
from .callables import CALLABLE_ROWS
from .kernels import Batch, Kernel

# Multiples of 48 fill whole panels on every vector path.
_BLOCKS = (480, 240, 96, 48, 16)
_CACHE_BYTES = 2**18
_MEMORY_CHUNK_BYTES = 2**22
_FILE_CHUNK_BYTES = 2**26
_THREAD_BYTES = 2**16
_STRIP_BYTES = 8 * 320  # per left row: the core's scratch strip and frequent sparse columns
_STEP_COST = 10**9  # multiplications between two returns to Python, so that Ctrl-C is prompt
_THREAD_COST = 4 * 10**6  # multiplications that repay starting a thread


@dataclass(frozen=True)
class Tiling:
    block: int  # rows on the left side of a tile
    chunk: int  # rows read at once
    workers: int
    size: int  # bytes, over all workers

    def dealt(self, count: int) -> list[range]:
        """The chunks' starts for each worker. Sums need this fixed split to give the same bits each time."""
        step = self.workers * self.chunk
        return [range(worker * self.chunk, count, step) for worker in range(self.workers)]

    def shared(self, count: int) -> list[Iterator[int]]:
        """The chunks' starts, to whichever worker is free."""
        return [iter(range(0, count, self.chunk))] * self.workers

    def with_reserve(self, cost: int, spare: float) -> "Tiling":
        """One more worker, if a long sum of `cost` multiplications has room for it in `spare` bytes.

        The threads then take the workers in turn, so that a slow core does not hold up a fixed split.
        """
        size = self.size // self.workers * (self.workers + 1)
        if self.workers == 1 or cost < 4 * _STEP_COST * self.workers or size > spare:
            return self
        return replace(self, workers=self.workers + 1, size=size)


@dataclass(frozen=True)
class Workspace:
    """What one worker needs to walk over `rows`."""

    rows: Rows
    per_row: int = 0  # bytes for each row of a block
    fixed: int = 0

    def size(self, block: int, chunk: int) -> int:
        return self.rows.footprint(chunk) + block * self.per_row + self.fixed + _THREAD_BYTES

    def least(self) -> int:
        return self.size(_BLOCKS[-1], _BLOCKS[-1])

    def plan(self, job: Job, cost_per_row: int, share: float = 1.0, longest_block: int = 480) -> Tiling:
        """The most threads and then the largest tiles that fit in a `share` of the spare budget."""
        job.require(self.least(), f"the tiles of {self.rows.name}")
        count, spare = self.rows.count, max(job.spare * share, self.least())
        threads = max(1, min(job.threads, count * cost_per_row // _THREAD_COST, count // _BLOCKS[-1]))
        if threads > 1:
            threads = max(1, min(threads, int(spare // self.size(48, 48))))
        longest = min(longest_block, max(_BLOCKS[-1], count if threads == 1 else count // (2 * threads)))
        block = next(b for b in _BLOCKS if b <= longest and threads * self.size(b, b) <= spare)

        chunk = block
        limit = min(spare / threads, _MEMORY_CHUNK_BYTES if self.rows.in_memory else _FILE_CHUNK_BYTES)
        longest = count if threads == 1 else count // (16 * threads)
        while chunk < longest and self.rows.footprint(2 * chunk) <= limit:
            if threads * self.size(block, 2 * chunk) > spare:
                break
            chunk *= 2
        return Tiling(block, chunk, threads, threads * self.size(block, chunk))


def tile_bytes(kernel: Kernel | None, columns: int) -> int:
    """Bytes for each left row of a tile that is multiplied by `columns` vectors. None allows any kernel."""
    strip = 4 * 8 * CALLABLE_ROWS if kernel is None or callable(kernel.function) else _STRIP_BYTES
    filled = 0 if kernel is None or kernel.centre_columns is None else len(kernel.centre_columns)
    return strip + 4 * 8 * columns + SPARSE_FOOTPRINT * filled


def cached_block(kernel: Kernel, rows: Rows) -> int:
    """The longest block whose packed rows stay in the cache. BLAS does its own blocking of wide rows."""
    width = rows.layout.width
    if rows.layout.storage != "dense" or width >= 512:
        return _BLOCKS[0]
    return max(96, _CACHE_BYTES // (width * kernel.dtype().itemsize))


def is_small(count: int, support: Batch) -> bool:
    """Whether `count` rows against the support take less time than setting up threads."""
    return count * support.count * support.cost < _THREAD_COST


def spans(start: int, stop: int, cost_per_row: int) -> Iterator[tuple[int, int]]:
    """[start, stop) in pieces that each take some tens of milliseconds at most."""
    step = max(1, _STEP_COST // (240 * cost_per_row)) * 240
    return ((first, min(stop, first + step)) for first in range(start, stop, step))

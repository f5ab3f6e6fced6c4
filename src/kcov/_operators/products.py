"""Kernel matrices and their products over whole arguments, tile by tile."""

from collections.abc import Iterator

import numpy as np

from .._inputs.rows import Rows
from .._runtime import planner
from .._runtime.memory import MemoryEstimate
from .._runtime.resources import Job, Shared
from .._runtime.tiling import cached_block, chunk_of
from .._typing import Array, Data
from .device_ops import ops_for
from .kernels import UNIT_DIAGONAL, Batch, Kernel
from .maps import KernelMap, KernelTerm
from .ops import Ops


def _product_with(batch: Batch, vectors: Data, ops: Ops) -> KernelMap:
    """The map x -> k(x, batch) @ vectors, for a batch that is where the pass runs."""
    dtype = batch.kernel.dtype
    vectors = np.require(vectors, dtype, ["C", "A"]) if isinstance(vectors, np.ndarray) else vectors
    return KernelMap((KernelTerm(batch, ops.put(vectors, dtype)),), np.zeros(vectors.shape[1], dtype))


def multiply(
    kernel: Kernel, first: Rows, second: Rows, vectors: Array | Rows, job: Job, out: Data, stage: str
) -> None:
    """out += k(first, second) @ vectors. Each row of `second` is read once."""
    columns, size = out.shape[1], max(16, second.count)
    job.require(planner.product(first, second, columns, kernel), "the tiles of this product")
    per_row = MemoryEstimate(
        vectors=(26 if isinstance(vectors, Rows) else 8) * columns,
        row_terms=planner.tile_plan(second, 0, kernel).per_row.size // 64,
    )
    while (held := chunk_of(second, size) + size * per_row).size > job.spare // 2 and size > 16:
        size = max(16, size // 2)
    with job.holding(held):
        ops = ops_for(job)
        for start in range(0, second.count, size):
            stop = start + size
            some = ops.read(vectors, start, stop) if isinstance(vectors, Rows) else vectors[start:stop]
            product = _product_with(ops.batch(kernel, ops.read(second, start, stop)), some, ops)
            product.write(first, job, out, stage, add=True)
            del some, product


def fill_matrix(
    kernel: Kernel, first: Rows, second: Rows | None, job: Job, out: Data, less: Array | None = None
) -> None:
    """out[i, j] = k(first[i], second[j]) - less[i] - less[j]. Without `second`, one triangle is copied."""
    other = first if second is None else second
    job.require(planner.product(first, other, 0, kernel), "the tiles of this matrix")
    ops, cost = ops_for(job), 64 * max(first.count, other.count)
    down, across = (
        # A tile that is written out takes the memory of a product with 120 vectors.
        ops.tiling(
            planner.tile_plan(rows, 120, kernel),
            job,
            cost,
            share=0.5,
            longest_block=cached_block(rows, kernel.dtype),
        )
        for rows in (first, other)
    )
    height, width = (min(tiling.chunk, ops.longest_side) for tiling in (down, across))
    strip, dtype = max(480, down.block), np.float32 if out.dtype.itemsize == 4 else np.float64
    direct = (
        ops.xp is np and out.dtype == kernel.dtype and out.strides[1] == out.itemsize and out.flags.aligned
    )
    corners = Shared(
        (top, left)
        for top in range(0, first.count, height)
        for left in range(0, top + 1 if second is None else other.count, width)
    )

    def batch_at(rows: Rows, start: int, count: int) -> Batch:
        size = 8 * count * (rows.layout.width + 1)
        return ops.cached(
            (rows, start), size, lambda: ops.batch(kernel, ops.read(rows, start, start + count))
        )

    def worker() -> Iterator[int]:
        for top, left in corners:
            right, band = batch_at(down.rows, top, height), batch_at(across.rows, left, width)
            diagonal = second is None and left == top
            for begin in range(0, band.count, across.block):
                end = min(band.count, begin + across.block)
                block, columns = band.block(begin, end), slice(left + begin, left + end)
                for start in range(0, right.count, strip):
                    stop = min(right.count, start + strip)
                    rows = slice(top + start, top + stop)
                    tile = (
                        out[rows, columns] if direct else ops.empty((stop - start, end - begin), kernel.dtype)
                    )
                    block.fill(right.operand, start, tile)
                    if diagonal and kernel.function in UNIT_DIAGONAL:
                        ones = np.arange(max(start, begin), min(stop, end))
                        tile[ops.put(ones - start), ops.put(ones - begin)] = 1
                    if less is not None:
                        tile -= ops.put(less[rows, None])
                        tile -= ops.put(less[columns])
                    if not direct:
                        with np.errstate(over="ignore"):
                            ops.store(out, (rows, columns), tile := ops.put(tile, dtype))
                    ops.refuse_overflow(tile)
                    if second is None and not diagonal:
                        ops.store(out, (columns, rows), tile.T)
                    del tile
                    yield (stop - start) * (end - begin)
            if diagonal:
                ops.make_symmetric(out[top : top + height, top : top + height])

    total = first.count * other.count // (1 + (second is None))
    job.run("kernel matrix", total, [worker() for _ in range(min(down.workers, across.workers))])


def matrix_of(kernel: Kernel, first: Rows, second: Rows | None, job: Job) -> Array:
    """k(first, second) on the host, (first.count, second.count). None stands for `first`."""
    out = np.empty((first.count, (first if second is None else second).count), kernel.dtype)
    fill_matrix(kernel, first, second, job, out)
    return out

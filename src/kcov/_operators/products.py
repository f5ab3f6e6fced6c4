"""Kernel matrices and their products over whole arguments, tile by tile."""

from collections.abc import Callable, Iterator

import numpy as np

from .._linalg.symmetric import make_symmetric
from .._rows.rows import Rows
from .._runtime import planner
from .._runtime.needs import Need
from .._runtime.resources import Job, Shared
from .._runtime.tiling import Walk, cached_block, chunk_of
from .._typing import Array
from . import device_passes
from .kernels import UNIT_DIAGONAL, Batch, Kernel, refuse_overflow
from .maps import KernelMap


def multiply(
    kernel: Kernel, first: Rows, second: Rows, vectors: Array | Rows, job: Job, out: Array, stage: str
) -> None:
    """out += k(first, second) @ vectors."""
    columns, size = out.shape[1], max(16, second.count)
    job.require(planner.product(first, second, columns, kernel), "the tiles of this product")
    if job.device is not None:
        return device_passes.multiply(kernel, first, second, vectors, job, out, stage)
    per_row = Need(
        vectors=(26 if isinstance(vectors, Rows) else 8) * columns,
        row_terms=planner.tile_walk(second, 0, kernel).per_row.size // 64,
    )
    while (held := chunk_of(second, size) + size * per_row).size > job.spare // 2 and size > 16:
        size = max(16, size // 2)
    with job.holding(held):
        for start in range(0, second.count, size):
            stop = start + size
            own = vectors.read(start, stop) if isinstance(vectors, Rows) else vectors[start:stop]
            KernelMap.of(kernel.batch(second.read(start, stop)), own).write(first, job, out, stage, add=True)
            del own


def summed_products(
    support: Batch, rows: Rows, vectors: Callable[[slice], Array], columns: int, job: Job, stage: str
) -> Array:
    """k(support, rows) @ vectors, which are made for each stretch of the rows."""
    sums = np.zeros((support.count, columns))
    tiling = Walk(rows, fixed=Need(target_sums=24 * sums.size)).plan(job, 0, share=0.5)
    if job.device is not None:
        return device_passes.summed_products(support, rows, vectors, columns, job, stage)
    size = min(tiling.chunk, max(16, job.spare // (64 * columns)))
    for start in range(0, rows.count, size):
        batch = support.kernel.batch(tiling.rows.read(start, start + size))
        sums += KernelMap.of(batch, vectors(slice(start, start + size))).on(support, job)
        job.report(stage, start + batch.count, rows.count)
    return sums


def fill_matrix(
    kernel: Kernel, first: Rows, second: Rows | None, job: Job, out: Array, less: Array | None = None
) -> None:
    """out[i, j] = k(first[i], second[j]) - less[i] - less[j]. Without `second`, one triangle is copied."""
    other = first if second is None else second
    job.require(planner.product(first, other, 0, kernel), "the tiles of this matrix")
    if job.device is not None:
        return device_passes.fill_matrix(kernel, first, second, job, out, less)
    tilings = [
        planner.tile_walk(rows, 120, kernel).plan(  # a written tile is as large as 120 columns of products
            job, 64 * max(first.count, other.count), share=0.5, longest_block=cached_block(rows, kernel.dtype)
        )
        for rows in (first, other)
    ]
    block_rows, height, width = tilings[1].block, tilings[0].chunk, tilings[1].chunk
    direct = out.dtype == kernel.dtype and out.strides[1] == out.itemsize and out.flags.aligned
    corners = Shared(
        (top, left)
        for top in range(0, first.count, height)
        for left in range(0, top + 1 if second is None else other.count, width)
    )

    def worker() -> Iterator[int]:
        for top, left in corners:
            right, columns = (
                kernel.batch(t.rows.read(s, s + t.chunk)) for t, s in zip(tilings, (top, left), strict=True)
            )
            for begin in range(0, columns.count, block_rows):
                end = min(columns.count, begin + block_rows)
                block = columns.block(begin, end)
                for start in range(0, right.count, 480):
                    rows = slice(top + start, top + min(right.count, start + 480))
                    view = out[rows, left + begin : left + end]
                    tile = view if direct else np.empty(view.shape, kernel.dtype)
                    block.fill(right.operand, start, tile)
                    if second is None and left == top and kernel.function in UNIT_DIAGONAL:
                        on_diagonal = np.arange(max(start, begin), min(start + len(tile), end))
                        tile[on_diagonal - start, on_diagonal - begin] = 1
                    if less is not None:
                        tile -= less[rows, None]
                        tile -= less[left + begin : left + end]
                    if not direct:
                        with np.errstate(over="ignore"):
                            view[...] = tile
                    refuse_overflow(view)
                    if second is None and left < top:
                        out[left + begin : left + end, rows] = tile.T
                    yield tile.size
            if second is None and left == top:
                make_symmetric(out[top : top + height, top : top + height])

    workers = min(tiling.workers for tiling in tilings)
    job.run("kernel matrix", out.size // (1 + (second is None)), [worker() for _ in range(workers)])


def matrix_of(kernel: Kernel, first: Rows, second: Rows | None, job: Job) -> Array:
    out = np.empty((first.count, (first if second is None else second).count), kernel.dtype)
    fill_matrix(kernel, first, second, job, out)
    return out

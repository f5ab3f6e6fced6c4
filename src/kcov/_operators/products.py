"""Kernel matrices and their products over whole arguments, tile by tile."""

import copy
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

from .._linalg.symmetric import make_symmetric
from .._rows import chunks
from .._rows.rows import Rows
from .._runtime.resources import Job
from .._typing import Array, Chunk, Data
from .kernels import UNIT_DIAGONAL, Batch, Kernel, refuse_overflow
from .tiling import Tiling, Workspace, cached_block, spans, tile_bytes


class Readout(NamedTuple):
    """A further step for each row of a map's values."""

    function: Callable[[Array], Array]
    width: int
    working: int  # numbers per row that it holds meanwhile


@dataclass(frozen=True, eq=False)
class KernelMap:
    """rows -> k(rows, support) @ coefficients - offset, over as much of the support as has coefficients."""

    support: Batch
    coefficients: Array
    offset: Array
    readout: Readout | None = None

    @staticmethod
    def of(support: Batch, coefficients: Array, offset: Array | None = None) -> "KernelMap":
        dtype = support.kernel.dtype
        offset = np.zeros(coefficients.shape[1]) if offset is None else offset
        return KernelMap(support, np.require(coefficients, dtype, ["C", "A"]), offset.astype(dtype))

    @property
    def columns(self) -> int:
        return self.coefficients.shape[1]

    @property
    def width(self) -> int:
        return self.columns if self.readout is None else self.readout.width

    @property
    def row_cost(self) -> int:
        return len(self.coefficients) * (self.support.cost + self.columns)

    def then(self, matrix: Array, shift: Array) -> "KernelMap":
        """This map followed by z -> (z - shift) @ matrix."""
        return KernelMap.of(self.support, self.coefficients @ matrix, (self.offset + shift) @ matrix)

    def plan(self, rows: Rows, job: Job, fixed: int = 0) -> Tiling:
        kernel = self.support.kernel
        workspace = Workspace(
            rows, tile_bytes(kernel, self.columns + (self.readout.working if self.readout else 0)), fixed
        )
        return workspace.plan(job, self.row_cost, longest_block=cached_block(kernel, rows))

    def blocks(self, chunk: Chunk, block_rows: int) -> Iterator[tuple[int, Array | None]]:
        """(first row, values) for each block of the chunk, with (first row, None) between its steps."""
        batch = self.support.kernel.batch(chunk)
        for first in range(0, batch.count, block_rows):
            last = min(batch.count, first + block_rows)
            block = batch.block(first, last)
            values = np.zeros((last - first, self.columns), self.coefficients.dtype)
            cost = (last - first) * (self.support.cost + self.columns)
            for start, stop in spans(0, len(self.coefficients), cost):
                if start:
                    yield first, None
                block.add_product(self.support.operand, start, self.coefficients[start:stop], values)
            values -= self.offset
            refuse_overflow(values)
            yield first, values if self.readout is None else self.readout.function(values)

    def write(self, rows: Rows, job: Job, out: Data, stage: str = "", add: bool = False) -> None:
        tiling = self.plan(rows, job)
        # Chunked formats such as Zarr lose writes when two threads share a chunk.
        writing = nullcontext() if isinstance(out, np.ndarray) else threading.Lock()

        def worker(starts: Iterator[int]) -> Iterator[int]:
            for start in starts:
                for first, values in self.blocks(rows.read(start, start + tiling.chunk), tiling.block):
                    if values is not None:
                        part = slice(start + first, start + first + len(values))
                        with writing:
                            out[part] = out[part] + values if add else values
                    yield 0 if values is None else len(values)

        job.run(stage, rows.count, [worker(starts) for starts in tiling.shared(rows.count)])

    def values(self, rows: Rows, job: Job, stage: str = "") -> Array:
        """In float64, for a solver."""
        out = np.empty((rows.count, self.columns))
        self.write(rows, job, out, stage)
        return out

    def on(self, batch: Batch, job: Job) -> Array:
        """`values` for rows that are prepared already."""
        out = np.zeros((batch.count, self.columns), self.coefficients.dtype)

        def fill(part: slice) -> None:
            batch.block(part.start, part.stop).add_product(
                self.support.operand, 0, self.coefficients, out[part]
            )

        job.split(batch.count, fill, 1 + batch.count // 96)
        return out - self.offset

    def apply(self, rows: Rows, job: Job, stage: str) -> Data:
        """In the dtype that users get. Lazy if the rows are."""

        def transform(part: Rows, job: Job) -> Array:
            out = np.empty((part.count, self.width), part.result_dtype)
            self.write(part, job, out, stage)
            return out

        return rows.map(transform, self.width, job)


def gather(kernel: Kernel, parts: Sequence[Rows], job: Job) -> Batch:
    """All the rows, prepared, in memory of their own."""

    def prepared() -> Iterator[Chunk]:
        for rows in parts:
            yield from map(kernel.prepare, rows.chunks(Workspace(rows).plan(job, 0).chunk))

    layout = parts[0].layout
    if layout.storage == "dense":
        # A callable sees its rows in the precision in which they came.
        single = layout.single if callable(kernel.function) else kernel.single
        return Batch(kernel, _stacked(prepared(), sum(rows.count for rows in parts), layout.width, single))
    joined = chunks.concatenate(list(prepared()))
    return Batch(kernel, copy.deepcopy(joined) if layout.storage == "samples" else joined)


def snapshot(rows: Rows) -> Rows:
    """A checked copy that later edits of the input do not reach."""
    single, rows, layout = rows.single and rows.translation is None, rows.local(), rows.layout
    size = max(1, 2**15 * rows.count // max(1, rows.entries(max(1, rows.count))))
    if layout.storage == "dense" or not rows.count:
        data = _stacked(rows.chunks(size), rows.count, layout.width, single)
    else:
        data = chunks.concatenate(list(rows.chunks(size)))
    data = copy.deepcopy(data) if layout.storage == "samples" else data
    return Rows(data, rows.name, layout, rows.count, rows.single, lock=None)


def _stacked(parts: Iterator[Array], count: int, width: int, single: bool) -> Array:
    whole, start = np.empty((count, width), np.float32 if single else np.float64), 0
    for chunk in parts:
        whole[start : start + len(chunk)] = chunk
        start += len(chunk)
    return whole


def gathered_bytes(rows: Rows) -> int:
    """The peak of `gather`, whose sparse chunks exist twice while they are joined."""
    return rows.entries(max(1, rows.count)) * (28 if rows.layout.storage == "sparse" else 8) + 8 * rows.count


def product_bytes(first: Rows, second: Rows, kernel: Kernel | None, columns: int) -> int:
    """The least that `multiply` and `fill_matrix` can work in."""
    return 2 * sum(Workspace(rows, tile_bytes(kernel, columns)).least() for rows in (first, second))


def multiply(
    kernel: Kernel, first: Rows, second: Rows, vectors: Array, job: Job, out: Array, stage: str
) -> None:
    """out += k(first, second) @ vectors."""
    job.require(product_bytes(first, second, kernel, vectors.shape[1]), "the tiles of this product")
    size, converted = max(16, second.count), 8 * vectors.shape[1] + tile_bytes(kernel, 0) // 64
    while size > 16 and second.footprint(size) + size * converted > job.spare // 2:
        size = max(16, size // 2)
    with job.holding(second.footprint(size) + size * converted):
        for start in range(0, second.count, size):
            part = KernelMap.of(kernel.batch(second.read(start, start + size)), vectors[start : start + size])
            part.write(first, job, out, stage, add=True)


def fill_matrix(
    kernel: Kernel, first: Rows, second: Rows | None, job: Job, out: Array, less: Array | None = None
) -> None:
    """out[i, j] = k(first[i], second[j]) - less[i] - less[j]. Without `second`, one triangle is copied."""
    other = first if second is None else second
    job.require(product_bytes(first, other, kernel, 0), "the tiles of this matrix")
    longer = max(first, other, key=lambda rows: (rows.count, rows.footprint(16)))
    tilings = [
        Workspace(rows, tile_bytes(kernel, 0) + 8 * 480).plan(
            job, longer.count * 64, share=0.5, longest_block=cached_block(kernel, rows)
        )
        for rows in (first, other)
    ]
    block_rows = min(tiling.block for tiling in tilings)
    size = min(tiling.chunk for tiling in tilings)
    direct = out.dtype == kernel.dtype and out.strides[1] == out.itemsize and out.flags.aligned
    corners = iter(
        [
            (top, left)
            for top, left in product(range(0, first.count, size), range(0, other.count, size))
            if second is not None or left <= top
        ]
    )

    def worker() -> Iterator[int]:
        for top, left in corners:
            right, columns = (kernel.batch(r.read(s, s + size)) for r, s in ((first, top), (other, left)))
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
                make_symmetric(out[top : top + size, top : top + size])

    workers = min(tiling.workers for tiling in tilings)
    job.run("kernel matrix", out.size // (1 + (second is None)), [worker() for _ in range(workers)])


def matrix_of(kernel: Kernel, first: Rows, second: Rows | None, job: Job) -> Array:
    out = np.empty((first.count, (first if second is None else second).count), kernel.dtype)
    fill_matrix(kernel, first, second, job, out)
    return out

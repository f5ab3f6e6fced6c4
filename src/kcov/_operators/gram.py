"""One domain's Gram matrix as an operator. One triangle is kept as far as it fits, the rest recomputed."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._backends.protocol import Block
from .._linalg.lapack import VECTOR_BYTES, mirror_tile
from .._linalg.symmetric import centre_in_place
from .._rows.rows import Rows
from .._runtime import planner
from .._runtime.resources import Job
from .._runtime.tiling import cached_block, spans
from .._typing import Array
from .device_passes import DeviceGram
from .kernels import Batch, refuse_overflow

_PIECE = 2**16  # numbers


@dataclass(eq=False)
class _Strip:
    """Columns [start, stop) of the matrix, from its top down to the end of the diagonal tile."""

    start: int
    stop: int
    kept: bool = False
    values: Array | None = None

    @property
    def size(self) -> int:
        return self.stop * (self.stop - self.start)


class Gram:
    """K for the rows of `batch`, and C = D P K P D, which is J K J for equal weights.

    Takes what is spare of the job's budget when it is made.
    """

    def __init__(self, batch: Batch, rows: Rows, columns: int, job: Job) -> None:
        self.count, self.columns, self.name = rows.count, columns, rows.name
        self.shares = rows.shares()
        self._batch, self._job, self._roots = batch, job, np.sqrt(self.shares)
        self._passes = 0
        self._means: Array | None = None
        self._buffers: Array = np.empty(0)
        self._on_device = None if job.device is None else DeviceGram(batch, job)

        walk = planner.tile_walk(rows, columns, batch.kernel, mirrored=True)
        longest = cached_block(rows, batch.kernel.dtype)
        tiling = walk.plan(job, rows.count * 2 * columns, share=0.5, longest_block=longest)
        tiling = tiling.with_reserve(rows.count**2 // 2 * self._entry_cost(stored=False), job.spare / 2)
        room = job.spare - tiling.workers * walk.size(tiling.block, tiling.block)
        starts = range(0, rows.count, tiling.block)
        strips = [_Strip(start, min(rows.count, start + tiling.block)) for start in starts]
        self._dealt: list[list[_Strip]] = [[] for _ in range(tiling.workers)]
        loads = [0] * tiling.workers
        for strip in sorted(strips, key=lambda strip: -strip.size):
            size = strip.size * batch.kernel.dtype().itemsize + 4096
            strip.kept = size <= room
            room -= size * strip.kept
            worker = loads.index(min(loads))
            loads[worker] += strip.size * self._entry_cost(stored=strip.kept)
            self._dealt[worker].append(strip)
        self._load = sum(loads)

    def _entry_cost(self, stored: bool) -> int:
        return 2 * self.columns + (0 if stored else self._batch.cost)

    def _tiles(self, strip: _Strip) -> Iterator[tuple[slice, Array | None, Block]]:
        """(rows, the tile if it is kept, the strip's block), with the diagonal tile last."""
        batch, width, values = self._batch, strip.stop - strip.start, strip.values
        block: Any = batch.block(strip.start, strip.stop) if values is None else None
        if strip.kept and values is None:
            values = np.empty((strip.stop, width), batch.kernel.dtype)
        cost = width * self._entry_cost(stored=strip.values is not None)
        for start, stop in [*spans(0, strip.start, cost), (strip.start, strip.stop)]:
            if values is not None and strip.values is None:
                block.fill(batch.operand, start, values[start:stop])
            yield slice(start, stop), None if values is None else values[start:stop], block
        strip.values = values

    def _next_pass(self) -> str:
        self._passes += 1
        return f"kernel of {self.name}, pass {self._passes}"

    def _by_rows(self, work: Callable[[slice], object], columns: int) -> None:
        """In pieces whose temporaries stay in the cache."""
        self._job.split(self.count, work, 1 + self.count * columns // _PIECE)

    def times(self, vectors: Array) -> Array:
        """K @ vectors."""
        out = np.empty(vectors.shape)
        for start in range(0, vectors.shape[1], self.columns):
            part = slice(start, start + self.columns)
            self._multiply(vectors[:, part].__getitem__, out[:, part])
        return out

    def _multiply(self, vectors: Callable[[slice], Array], out: Array) -> None:
        """out = K @ the vectors, whose rows are asked for in pieces."""
        if self._on_device is not None:
            return self._on_device.multiply(vectors(slice(None)), out, self._next_pass())
        dtype, used = self._batch.kernel.dtype, out.shape[1]
        lanes = VECTOR_BYTES // dtype().itemsize
        shape = 1 + len(self._dealt), self.count, -(-used // lanes) * lanes
        if self._buffers.shape != shape:  # fresh pages cost more than the work between two passes
            del self._buffers
            self._buffers = np.zeros(shape, dtype)
        padded, *sums = self._buffers

        def load(part: slice) -> None:
            padded[part, :used] = vectors(part)

        def worker(strips: list[_Strip], total: Array) -> Iterator[int]:
            total.fill(0)
            for strip in strips:
                own = slice(strip.start, strip.stop)
                for rows, tile, block in self._tiles(strip):
                    left, right = padded[own], padded[rows]
                    if tile is None:
                        block.mirror(
                            self._batch.operand, rows.start, (left, right), (total[own], total[rows])
                        )
                    else:
                        mirror_tile(tile, left, right, total[own], total[rows])
                    yield len(left) * len(right) * self._entry_cost(stored=strip.kept)

        def collect(part: slice) -> None:
            out[part] = sums[0][part, :used]
            with np.errstate(over="ignore", invalid="ignore"):
                for total in sums[1:]:
                    out[part] += total[part, :used]
                refuse_overflow(out[part].astype(dtype, copy=False))

        self._by_rows(load, used)
        self._job.run(self._next_pass(), self._load, list(map(worker, self._dealt, sums)))
        self._by_rows(collect, used)

    def spread(self, vectors: Array) -> Array:
        """D P on the rows of `vectors`: the coefficients over the domain's rows that they stand for."""
        coefficients = vectors * self._roots
        coefficients -= np.outer(coefficients.sum(axis=1), self.shares)
        return coefficients.T

    def condense(self, values: Array) -> Array:
        """P D on the columns of `values`, as rows: the transpose of `spread`."""
        return (values - self.shares @ values).T * self._roots

    def centred_times(self, vectors: Array) -> Array:
        """C on the rows of `vectors`."""
        count, totals = len(vectors), vectors @ self._roots
        out = np.empty((self.count, count + (self._means is None)))

        def spread(part: slice) -> Array:
            values = vectors[:, part] * self._roots[part]
            values -= np.outer(totals, self.shares[part])
            return values.T if self._means is not None else np.column_stack([values.T, self.shares[part]])

        self._multiply(spread, out)
        if self._means is None:
            self._means, out = out[:, -1].copy(), out[:, :-1]
        images, means = np.empty(vectors.shape), (self.shares @ out)[:, None]

        def condense(part: slice) -> None:
            np.subtract(out[part].T, means, out=images[:, part])
            images[:, part] *= self._roots[part]

        self._by_rows(condense, count)
        return images

    @property
    def means(self) -> Array:
        """K @ shares, which rides along with the first product by C."""
        if self._means is None:
            self._means = self.times(self.shares[:, None])[:, 0]
        return self._means

    def centred_matrix(self) -> Array:
        matrix = np.empty((self.count, self.count))

        def worker(strips: list[_Strip]) -> Iterator[int]:
            for strip in strips:
                own = slice(strip.start, strip.stop)
                for rows, tile, block in self._tiles(strip):
                    for start in range(rows.start, rows.stop, 48):
                        part = slice(start, min(rows.stop, start + 48))
                        if tile is None:
                            values = np.empty(matrix[part, own].shape, self._batch.kernel.dtype)
                            block.fill(self._batch.operand, start, values)
                        else:
                            values = tile[start - rows.start :][:48]
                        refuse_overflow(values)
                        matrix[part, own], matrix[own, part] = values, values.T
                        yield values.size

        if self._on_device is None:
            total = sum(strip.size for strips in self._dealt for strip in strips)
            self._job.run(self._next_pass(), total, list(map(worker, self._dealt)))
        else:
            self._on_device.fill(matrix, self._next_pass())
        centre_in_place(matrix, self.shares)
        return matrix

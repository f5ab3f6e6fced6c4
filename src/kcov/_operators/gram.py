"""One domain's Gram matrix as an operator. One triangle is kept as far as it fits, the rest recomputed."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._inputs.rows import Rows
from .._linalg.lapack import VECTOR_BYTES, mirror_tile
from .._linalg.symmetric import centre_in_place
from .._runtime import planner
from .._runtime.resources import Job
from .._runtime.tiling import cached_block
from .._typing import Array, Data
from .device_ops import ops_for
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
    """The Gram matrix K of `batch`, and its centred form C = D P K P D, which is J K J for equal weights.

    Takes what is spare of the job's budget when it is made. A device keeps no tiles: recomputing them takes
    it less time than the host's step between two passes. `size` is the bytes that it takes beside its tiles.
    """

    def __init__(
        self,
        batch: Batch,
        rows: Rows,
        columns: int,
        job: Job,
        *,
        stores: bool = True,
        with_means: bool = True,
    ) -> None:
        self.count, self.columns, self.name = rows.count, columns, rows.name
        self.shares = rows.shares()
        self._batch, self._job, self._roots = batch, job, np.sqrt(self.shares)
        self._passes = 0
        self._means: Array | None = None if with_means else np.empty(0)
        self._buffers: Data = np.empty(0)
        self._ops = ops_for(job)

        chunk_plan = planner.tile_plan(rows, columns, batch.kernel, mirrored=True)
        longest = cached_block(rows, batch.kernel.dtype)
        tiling = self._ops.tiling(chunk_plan, job, rows.count * 2 * columns, share=0.5, longest_block=longest)
        tiling = tiling.with_reserve(rows.count**2 // 2 * self._entry_cost(stored=False), job.spare / 2)
        self.size = tiling.workers * chunk_plan.size(tiling.block, tiling.block)
        room = (job.spare - self.size) * stores
        edges = [
            (start, min(rows.count, start + tiling.block)) for start in range(0, rows.count, tiling.block)
        ]
        if job.device is not None:
            room, edges = 0, list(self._ops.spans(batch, rows.count, 0))
        strips = [_Strip(*pair) for pair in edges]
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

    def _tiles(self, strip: _Strip) -> Iterator[tuple[slice, Array | None, Any]]:
        """Each tile of a strip, the diagonal last: its rows, its values if kept, and the strip's block."""
        batch, width, values = self._batch, strip.stop - strip.start, strip.values
        block: Any = self._ops.block(batch, strip.start, strip.stop) if values is None else None
        if strip.kept and values is None:
            values = np.empty((strip.stop, width), batch.kernel.dtype)
        cost = width * self._entry_cost(stored=strip.values is not None)
        for start, stop in [*self._ops.spans(batch, strip.start, cost), (strip.start, strip.stop)]:
            if values is not None and strip.values is None:
                block.fill(batch.operand, start, values[start:stop])
            yield slice(start, stop), None if values is None else values[start:stop], block
        strip.values = values

    def _next_pass(self) -> str:
        self._passes += 1
        return f"kernel of {self.name}, pass {self._passes}"

    def _by_rows(self, work: Callable[[slice], object], columns: int) -> None:
        """Call `work` on pieces of the rows whose temporaries stay in the cache. A device takes one copy."""
        on_host = self._job.device is None
        self._job.split(self.count, work, 1 + self.count * columns // _PIECE * on_host)

    def times(self, vectors: Array) -> Array:
        """K @ vectors, (rows, columns)."""
        out = np.empty(vectors.shape)
        for start in range(0, vectors.shape[1], self.columns):
            part = slice(start, start + self.columns)
            self._multiply(vectors[:, part].__getitem__, out[:, part])
        return out

    def _multiply(self, vectors: Callable[[slice], Array], out: Array) -> None:
        """out = K @ the vectors, whose rows are asked for in pieces."""
        ops, dtype, used = self._ops, self._batch.kernel.dtype, out.shape[1]
        lanes = VECTOR_BYTES // dtype().itemsize
        shape = 1 + len(self._dealt), self.count, -(-used // lanes) * lanes
        if self._buffers.shape != shape:  # fresh pages cost more than the work between two passes
            del self._buffers
            self._buffers = ops.zeros(shape, dtype)
        padded, *sums = self._buffers

        def load(part: slice) -> None:
            ops.store(padded, (part, slice(used)), vectors(part))

        def worker(strips: list[_Strip], total: Data) -> Iterator[int]:
            total[...] = 0
            for strip in strips:
                columns = slice(strip.start, strip.stop)
                for rows, tile, block in self._tiles(strip):
                    left, right = padded[columns], padded[rows]
                    if tile is None:
                        operand = ops.operand(self._batch, rows.start, rows.stop)
                        block.mirror(*operand, (left, right), (total[columns], total[rows]))
                    else:
                        mirror_tile(tile, left, right, total[columns], total[rows])
                    yield len(left) * len(right) * self._entry_cost(stored=strip.kept)

        def collect(part: slice) -> None:
            out[part] = ops.get(sums[0][part, :used])
            with np.errstate(over="ignore", invalid="ignore"):
                for total in sums[1:]:
                    out[part] += total[part, :used]
                refuse_overflow(out[part].astype(dtype, copy=False))

        self._by_rows(load, used)
        self._job.run(self._next_pass(), self._load, list(map(worker, self._dealt, sums)))
        self._by_rows(collect, used)

    def expand(self, vectors: Array) -> Array:
        """The coefficients over the domain's rows, (rows, vectors), of these `vectors`: D P on each."""
        coefficients = vectors * self._roots
        coefficients -= np.outer(coefficients.sum(axis=1), self.shares)
        return coefficients.T

    def condense(self, values: Array) -> Array:
        """P D on each column of `values`, (columns, rows): the transpose of `expand`."""
        return (values - self.shares @ values).T * self._roots

    def centred_times(self, vectors: Array) -> Array:
        """The products with C of the rows of `vectors`, (vectors, rows)."""
        count, totals = len(vectors), vectors @ self._roots
        out = np.empty((self.count, count + (self._means is None)))

        def expand(part: slice) -> Array:
            values = vectors[:, part] * self._roots[part]
            values -= np.outer(totals, self.shares[part])
            return values.T if self._means is not None else np.column_stack([values.T, self.shares[part]])

        self._multiply(expand, out)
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
        """The kernel's row means K @ shares, (rows,), which the first product by C computes as well."""
        if self._means is None:
            self._means = self.times(self.shares[:, None])[:, 0]
        return self._means

    def centred_matrix(self) -> Array:
        matrix = np.empty((self.count, self.count))
        step = 48 if self._job.device is None else self.count  # rows whose transpose stays in the cache

        def worker(strips: list[_Strip]) -> Iterator[int]:
            for strip in strips:
                columns = slice(strip.start, strip.stop)
                for rows, tile, block in self._tiles(strip):
                    operand, first = self._ops.operand(self._batch, rows.start, rows.stop)
                    for start in range(rows.start, rows.stop, step):
                        part = slice(start, min(rows.stop, start + step))
                        if tile is None:
                            values = matrix[part, columns]
                            if self._job.device is None:
                                values = np.empty(values.shape, self._batch.kernel.dtype)
                            block.fill(operand, first + start - rows.start, values)
                        else:
                            values = tile[start - rows.start :][:step]
                        refuse_overflow(values)
                        matrix[part, columns], matrix[columns, part] = values, values.T
                        yield values.size

        total = sum(strip.size for strips in self._dealt for strip in strips)
        self._job.run(self._next_pass(), total, list(map(worker, self._dealt)))
        centre_in_place(matrix, self.shares)
        return matrix

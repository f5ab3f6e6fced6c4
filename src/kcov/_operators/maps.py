"""Every fitted map is one kernel product, so transform, saving and Dask each exist once."""

import threading
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .._rows.rows import Rows
from .._runtime import planner
from .._runtime.resources import Job
from .._runtime.tiling import Tiling, Walk, cached_block, spans
from .._typing import Array, Chunk, Data
from .device_passes import DeviceMap
from .kernels import Batch, Kernel, refuse_overflow


class Readout(NamedTuple):
    """A further step for each row of a map's values."""

    function: Callable[[Array], Array]
    width: int
    working: int  # numbers per row that it holds meanwhile


@dataclass(frozen=True, eq=False)
class Term:
    support: Batch
    coefficients: Array

    @staticmethod
    def of(support: Batch, coefficients: Array) -> "Term":
        return Term(support, np.require(coefficients, support.kernel.dtype, ["C", "A"]))


@dataclass(frozen=True, eq=False)
class KernelMap:
    """rows -> k(rows, support) @ coefficients - offset. In terms, so that maps can share a support."""

    terms: tuple[Term, ...]
    offset: Array
    readout: Readout | None = field(default=None, metadata={"saved": False})

    @staticmethod
    def of(support: Batch, coefficients: Array, offset: Array | None = None) -> "KernelMap":
        offset = np.zeros(coefficients.shape[1]) if offset is None else offset
        return KernelMap((Term.of(support, coefficients),), offset.astype(support.kernel.dtype))

    @property
    def kernel(self) -> Kernel:
        return self.terms[0].support.kernel

    @property
    def columns(self) -> int:
        return len(self.offset)

    @property
    def width(self) -> int:
        return self.columns if self.readout is None else self.readout.width

    @cached_property
    def row_cost(self) -> int:
        return sum(term.support.count * (term.support.cost + self.columns) for term in self.terms)

    def then(self, step: Callable[[Array], Array], shift: Array | float = 0.0) -> "KernelMap":
        """This map followed by z -> step(z - shift), for a step that is linear in each row."""
        terms = tuple(Term.of(term.support, step(term.coefficients)) for term in self.terms)
        return KernelMap(terms, step((self.offset + shift)[None])[0].astype(self.offset.dtype))

    def walk(self, rows: Rows, summed: bool = False) -> Walk:
        columns = self.columns + (self.readout.working if self.readout else 0)
        return planner.tile_walk(rows, columns, self.kernel, summed=summed)

    def plan(self, rows: Rows, job: Job, summed: bool = False) -> Tiling:
        walk = self.walk(rows, summed)
        return walk.plan(job, self.row_cost, longest_block=cached_block(rows, self.kernel.dtype))

    def blocks(self, chunk: Chunk, block_rows: int) -> Iterator[tuple[int, Array | None]]:
        """(first row, values) for each block of the chunk, with (first row, None) between its steps."""
        batch = self.kernel.batch(chunk)
        for first in range(0, batch.count, block_rows):
            last = min(batch.count, first + block_rows)
            block, values = (
                batch.block(first, last),
                np.zeros((last - first, self.columns), self.offset.dtype),
            )
            for term in self.terms:
                support = term.support
                for start, stop in spans(0, support.count, len(values) * (support.cost + self.columns)):
                    if start:
                        yield first, None
                    block.add_product(support.operand, start, term.coefficients[start:stop], values)
            yield first, self._finished(values)

    def at_once(self, chunk: Chunk) -> Array:
        """For a few rows, whose work takes less time than dividing it would."""
        operand = self.kernel.batch(chunk).operand
        block, values = (
            operand.block(0, operand.count),
            np.zeros((operand.count, self.columns), self.offset.dtype),
        )
        for term in self.terms:
            block.add_product(term.support.operand, 0, term.coefficients, values)
        return self._finished(values)

    def _finished(self, values: Array) -> Array:
        values -= self.offset
        refuse_overflow(values)
        return values if self.readout is None else self.readout.function(values)

    def write(
        self, rows: Rows, job: Job, out: Data, stage: str = "", add: bool = False, places: Array | None = None
    ) -> None:
        """To the rows of `out` at `places`, or to all."""
        tiling = self.plan(rows, job)
        if job.device is not None:
            return DeviceMap(self, job).write(rows, out, stage, add, places)
        # Chunked formats such as Zarr lose writes when two threads share a chunk.
        writing = nullcontext() if isinstance(out, np.ndarray) else threading.Lock()

        def worker(starts: Iterator[int]) -> Iterator[int]:
            for start in starts:
                for first, values in self.blocks(tiling.rows.read(start, start + tiling.chunk), tiling.block):
                    if values is not None:
                        part = slice(start + first, start + first + len(values))
                        index = part if places is None else places[part]
                        with writing:
                            out[index] = out[index] + values if add else values
                    yield 0 if values is None else len(values)

        job.run(stage, rows.count, [worker(starts) for starts in tiling.shared(rows.count)])

    def values(self, rows: Rows, job: Job, stage: str = "") -> Array:
        """In float64, for a solver."""
        out = np.empty((rows.count, self.columns))
        self.write(rows, job, out, stage)
        return out

    def on(self, batch: Batch, job: Job) -> Array:
        """`values` for rows that are prepared already."""
        out = np.zeros((batch.count, self.columns), self.offset.dtype)
        if job.device is not None:
            return DeviceMap(self, job).on(batch, out)

        def fill(part: slice) -> None:
            block = batch.block(part.start, part.stop)
            for term in self.terms:
                support = term.support
                for start, stop in spans(0, support.count, len(out[part]) * (support.cost + self.columns)):
                    block.add_product(support.operand, start, term.coefficients[start:stop], out[part])

        job.split(batch.count, fill, 1 + batch.count // 96)
        return out - self.offset

    def apply(self, rows: Rows, job: Job, stage: str) -> Data:
        """In the dtype that users get. Lazy if the rows are."""

        def transform(part: Rows, job: Job) -> Array:
            out = part.blank(self.width, job)
            self.write(part, job, out, stage)
            return out

        return rows.map(transform, self.width, job)

"""Every fitted map is one kernel product, so transform, saving and Dask each exist once."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._backends.protocol import Block
from .._inputs.rows import Rows
from .._runtime import planner
from .._runtime.records import stored_as
from .._runtime.resources import Job
from .._runtime.tiling import ChunkPlan, cached_block
from .._typing import Array, Chunk, Data
from .device_ops import ops_for
from .kernels import Batch, Kernel, refuse_overflow
from .ops import HOST, Ops
from .passes import Pass


@stored_as("Term")
@dataclass(frozen=True, eq=False)
class KernelTerm:
    """One summand of a `KernelMap`: k(rows, support) @ coefficients."""

    support: Batch
    coefficients: Array

    @staticmethod
    def of(support: Batch, coefficients: Array) -> "KernelTerm":
        return KernelTerm(support, np.require(coefficients, support.kernel.dtype, ["C", "A"]))


@stored_as("KernelMap")
@dataclass(frozen=True, eq=False)
class KernelMap:
    """The map rows -> k(rows, support) @ coefficients - offset, in terms so that maps can share a support."""

    terms: tuple[KernelTerm, ...]
    offset: Array

    @staticmethod
    def of(support: Batch, coefficients: Array, offset: Array | None = None) -> "KernelMap":
        offset = np.zeros(coefficients.shape[1]) if offset is None else offset
        return KernelMap((KernelTerm.of(support, coefficients),), offset.astype(support.kernel.dtype))

    @property
    def kernel(self) -> Kernel:
        return self.terms[0].support.kernel

    @property
    def columns(self) -> int:
        return len(self.offset)

    @cached_property
    def row_cost(self) -> int:
        return sum(term.support.count * (term.support.cost + self.columns) for term in self.terms)

    def then(self, step: Callable[[Array], Array], shift: Array | float = 0.0) -> "KernelMap":
        """This map followed by z -> step(z - shift), for a step that is linear in each row."""
        terms = tuple(KernelTerm.of(term.support, step(term.coefficients)) for term in self.terms)
        return KernelMap(terms, step((self.offset + shift)[None])[0].astype(self.offset.dtype))

    def chunk_plan(self, rows: Rows, summed: bool = False) -> ChunkPlan:
        return planner.tile_plan(rows, self.columns, self.kernel, summed=summed)

    def planned(self, rows: Rows, job: Job, summed: bool = False) -> Pass:
        """The pass of this map over these rows. Refuses a budget that is too small."""
        chunk_plan, longest = self.chunk_plan(rows, summed), cached_block(rows, self.kernel.dtype)
        return Pass(chunk_plan, job, self.row_cost, chunk_plan.fixed.size, longest_block=longest)

    def _products(self, block: Block, count: int, ops: Ops) -> Data:
        values = ops.zeros((count, self.columns), self.offset.dtype)
        for term in self.terms:
            support, cost = term.support, count * (term.support.cost + self.columns)
            for start, stop in ops.spans(support, support.count, cost, self.columns):
                coefficients = ops.constant(term.coefficients, start, stop)
                block.add_product(*ops.operand(support, start, stop), coefficients, values)
        return values

    def _finished(self, values: Data, ops: Ops) -> Data:
        values -= ops.constant(self.offset)
        ops.refuse_overflow(values)
        return values

    def evaluate(self, chunk: Chunk, ops: Ops) -> Data:
        """The values for one block of a pass, (rows, columns), in the kernel's precision."""
        batch = ops.batch(self.kernel, chunk)
        return self._finished(self._products(batch.block(0, batch.count), batch.count, ops), ops)

    def at_once(self, chunk: Chunk) -> Array:
        """The values for a few rows on the host, whose work takes less time than dividing it would."""
        operand = self.kernel.batch(chunk).operand
        block = operand.block(0, operand.count)
        values = np.zeros((operand.count, self.columns), self.offset.dtype)
        for term in self.terms:
            block.add_product(term.support.operand, 0, term.coefficients, values)
        return self._finished(values, HOST)

    def by_block(self, chunk: Chunk, run: Pass) -> Iterator[tuple[slice, Data]]:
        """The slice and the values, (rows, columns), of each block in a chunk."""
        ops, batch = run.ops, run.ops.batch(self.kernel, chunk)
        for part in run.blocks(batch.count):
            block, count = batch.block(part.start, part.stop), part.stop - part.start
            yield part, self._finished(self._products(block, count, ops), ops)

    def write(
        self,
        rows: Rows,
        job: Job,
        out: Data,
        stage: str = "",
        add: bool = False,
        indices: Array | None = None,
    ) -> None:
        """Write the values for local rows to `out`, or to its rows at `indices`."""
        run = self.planned(rows, job)
        run.write(stage, lambda chunk: (values for _, values in self.by_block(chunk, run)), out, add, indices)

    def values(self, rows: Rows, job: Job, stage: str = "") -> Array:
        """The values for local rows, (rows, columns), in float64 on the host."""
        out = np.empty((rows.count, self.columns))
        self.write(rows, job, out, stage)
        return out

    def on(self, batch: Batch, job: Job) -> Array:
        """The values for rows that are prepared already, (batch.count, columns), on the host."""
        out = np.zeros((batch.count, self.columns), self.offset.dtype)
        self.add_on(batch, out, ops_for(job), job)
        refuse_overflow(out)
        return out - self.offset

    def add_on(self, batch: Batch, out: Data, ops: Ops, job: Job) -> None:
        """out += k(batch, support) @ coefficients."""

        def fill(part: slice) -> None:
            block = ops.block(batch, part.start, part.stop)
            ops.store(out, part, self._products(block, part.stop - part.start, ops), add=True)

        ops.split(batch, fill, self.columns, job)

    def apply(self, rows: Rows, job: Job, stage: str) -> Data:
        """The values as users get them, (rows, width): where the rows are, and lazy if they are."""

        def transform(part: Rows, job: Job) -> Array:
            out = part.blank(self.columns, job)
            self.write(part, job, out, stage)
            return out

        return rows.map(transform, self.columns, job)

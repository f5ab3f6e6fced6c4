"""Kernels with their parameters resolved, and batches of rows prepared for them."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from .._backends.cpu import CpuOperand
from .._backends.protocol import Backend, Block, Formula, Operand
from .._inputs import chunks
from .._runtime.errors import KernelOverflowError
from .._runtime.records import stored_as
from .._runtime.tiling import spans
from .._typing import Array, Chunk, KernelFunction
from .callables import CallableOperand

NAMES = ("linear", "rbf", "poly", "laplacian", "chi2", "cosine", "exponential")
UNIT_DIAGONAL = ("rbf", "laplacian", "chi2", "exponential")


@stored_as("Kernel")
@dataclass(frozen=True, eq=False)
class Kernel:
    """A kernel with its parameters. `bandwidth.resolve` fills in gamma, the centre and the precision."""

    function: str | KernelFunction
    gamma: float | None = None
    degree: int = 3
    coef0: float = 1.0
    # Subtracted from every row, since products of rows far from the origin cancel. For sparse rows it
    # covers only `centre_columns`, which they fill anyway.
    centre: Array | None = None
    centre_columns: Array | None = None
    mode: Literal["plain", "direct", "exponent"] = "plain"  # see Formula
    single: bool = False
    coarse: bool = False  # a callable that returns float32

    @property
    def dtype(self) -> type[np.floating[Any]]:
        return np.float32 if self.single else np.float64

    @property
    def epsilon(self) -> float:
        """The relative rounding error of a kernel value."""
        return float(np.finfo(np.float32 if self.single or self.coarse else np.float64).eps)

    @cached_property
    def formula(self) -> Formula:
        return Formula(self.function, self.gamma or 0.0, self.degree, self.coef0, self.mode)

    def in_double(self) -> "Kernel":
        return replace(self, single=False)

    def prepare(self, chunk: Chunk) -> Chunk:
        """The chunk centred or normalised, in the working precision. It may be a view of the chunk."""
        if callable(self.function):
            return chunk
        if chunks.is_sparse(chunk):
            return self._prepare_sparse(chunk)
        if self.function == "cosine":
            chunk = chunk / _nonzero(np.abs(chunk).max(axis=1, keepdims=True)).astype(np.float64)
            chunk /= _nonzero(np.linalg.norm(chunk, axis=1, keepdims=True))
        elif self.centre is not None:
            # The centre of float32 data is a float32 number, so casting it loses nothing.
            chunk = chunk - self.centre.astype(self.dtype, copy=False)
        if chunk.dtype == self.dtype and chunk.flags.c_contiguous and chunk.flags.aligned:
            return chunk
        with np.errstate(over="ignore"):  # shows in the kernel's values, and is refused there
            return chunk.astype(self.dtype, order="C")

    def _prepare_sparse(self, chunk: Chunk) -> Chunk:
        count = chunk.shape[0]
        if self.function == "cosine":
            owners = np.repeat(np.arange(count), np.diff(chunk.indptr))
            values = chunk.data.astype(np.float64)
            values /= _nonzero(np.bincount(owners, np.abs(values), count))[owners]
            values /= _nonzero(np.sqrt(np.bincount(owners, values**2, count)))[owners]
            chunk = chunks.with_values(chunk, values)
        elif self.centre is not None and self.centre_columns is not None:
            chunk = chunk - chunks.repeated_row(self.centre, self.centre_columns, chunk.shape)
        return chunks.with_values(chunk, chunk.data.astype(self.dtype, copy=False))

    def batch(self, chunk: Chunk) -> "Batch":
        return Batch(self, self.prepare(chunk))


def _nonzero(divisors: Array) -> Array:
    return np.where(divisors > 0, divisors, 1)


@stored_as("Batch")
@dataclass(frozen=True, eq=False)
class Batch:
    """Prepared rows, ready to be either side of a tile."""

    kernel: Kernel
    rows: Chunk
    operand: Operand = field(init=False)

    def __post_init__(self) -> None:
        kernel = self.kernel
        backend: Backend = CallableOperand if callable(kernel.function) else CpuOperand
        object.__setattr__(self, "operand", backend(kernel.formula, self.rows))

    def __reduce__(self) -> tuple[Any, ...]:
        return Batch, (self.kernel, self.rows)

    @property
    def count(self) -> int:
        return self.operand.count

    @property
    def cost(self) -> int:
        return self.operand.cost

    def block(self, start: int, stop: int) -> Block:
        """Rows [start, stop), packed as the left side of tiles."""
        return self.operand.block(start, stop)

    def converted(self, kernel: Kernel) -> "Batch":
        """The same rows in another precision."""
        if kernel.single == self.kernel.single:
            return self
        if chunks.is_sparse(self.rows):
            return Batch(kernel, chunks.with_values(self.rows, self.rows.data.astype(kernel.dtype)))
        return Batch(kernel, self.rows.astype(kernel.dtype))

    def against(self, other: "Batch") -> Array:
        """The kernel matrix of two small batches, (self.count, other.count), on this thread."""
        out = np.empty((self.count, other.count), self.kernel.dtype)
        for start in range(0, other.count, 240):
            stop = min(other.count, start + 240)
            block = other.block(start, stop)
            for first, last in spans(0, self.count, (stop - start) * self.cost):
                block.fill(self.operand, first, out[first:last, start:stop])
        refuse_overflow(out)
        return out

    def diagonal(self) -> Array:
        """The kernel value k(x, x) of each row, (count,)."""
        out = np.ones(self.count)
        if self.kernel.function not in UNIT_DIAGONAL:
            for first in range(0, self.count, 48):
                tile = np.empty((min(48, self.count - first),) * 2, self.kernel.dtype)
                self.block(first, first + len(tile)).fill(self.operand, first, tile)
                out[first : first + len(tile)] = tile.diagonal()
        refuse_overflow(out)
        return out


def refuse_overflow(values: Array) -> None:
    if np.count_nonzero(np.isfinite(values)) < values.size:  # on one row, far quicker than all()
        raise KernelOverflowError(
            f"kernel values overflow {values.dtype}: rescale the data, or lower gamma or the degree"
        )

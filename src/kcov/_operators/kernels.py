"""Kernels with their parameters settled, and batches of rows prepared for them."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from .. import _core
from .._rows import chunks
from .._typing import Array, Chunk, KernelFunction

NAMES = ("linear", "rbf", "poly", "laplacian", "chi2", "cosine")
UNIT_DIAGONAL = ("rbf", "laplacian", "chi2")
CALLABLE_ROWS = 480  # the most right-hand rows in one call of a callable


@dataclass(frozen=True, eq=False)
class Kernel:
    function: str | KernelFunction
    gamma: float | None = None
    degree: int = 3
    coef0: float = 1.0
    # Subtracted from every row, since products of rows far from the origin cancel. For sparse rows it
    # covers only `centre_columns`, which they fill anyway.
    centre: Array | None = None
    centre_columns: Array | None = None
    mode: Literal["plain", "direct", "exponent"] = "plain"  # see _core.dense_operand
    single: bool = False
    coarse: bool = False  # a callable that returns float32

    @property
    def dtype(self) -> type[np.floating[Any]]:
        return np.float32 if self.single else np.float64

    @property
    def epsilon(self) -> float:
        """The relative rounding error of a kernel value."""
        return float(np.finfo(np.float32 if self.single or self.coarse else np.float64).eps)

    def in_double(self) -> "Kernel":
        return replace(self, single=False)

    def prepare(self, chunk: Chunk) -> Chunk:
        """Centred or normalised, in the working precision. May be a view of the chunk."""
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


class Batch:
    """Prepared rows, ready to be either side of a tile."""

    def __init__(self, kernel: Kernel, rows: Chunk) -> None:
        self.kernel, self.rows, self.count = kernel, rows, chunks.length(rows)
        self.operand: Any = rows
        if callable(kernel.function):
            self.cost = 100  # a guess at the multiplications in one kernel value
            return
        formula = kernel.function, kernel.gamma or 0.0, kernel.degree, kernel.coef0, kernel.mode
        if chunks.is_sparse(rows):
            rows.sort_indices()
            indices = rows.indices.astype(np.int32, copy=False), rows.indptr.astype(np.int64, copy=False)
            self.operand = _core.sparse_operand(formula, rows.data, *indices, rows.shape[1])
            self.cost = 32 + 2 * rows.nnz // self.count
        else:
            self.operand = _core.dense_operand(formula, rows)
            self.cost = 16 + rows.shape[1] * {"chi2": 16, "laplacian": 3}.get(kernel.function, 1)

    def __reduce__(self) -> tuple[Any, ...]:
        return Batch, (self.kernel, self.rows)

    def block(self, start: int, stop: int) -> "_core.Block | CallableBlock":
        """Rows [start, stop) as the left side of tiles."""
        if callable(self.kernel.function):
            return CallableBlock(self.kernel.function, self.rows[start:stop])
        return _core.Block(self.operand, start, stop)

    def converted(self, kernel: Kernel) -> "Batch":
        """The same rows in another precision."""
        if kernel.single == self.kernel.single:
            return self
        if chunks.is_sparse(self.rows):
            return Batch(kernel, chunks.with_values(self.rows, self.rows.data.astype(kernel.dtype)))
        return Batch(kernel, self.rows.astype(kernel.dtype))

    def against(self, other: "Batch") -> Array:
        """k(self, other) for small batches, on this thread."""
        out = np.empty((self.count, other.count), self.kernel.dtype)
        for start in range(0, other.count, 240):
            stop = min(other.count, start + 240)
            other.block(start, stop).fill(self.operand, 0, out[:, start:stop])
        refuse_overflow(out)
        return out

    def diagonal(self, start: int = 0, stop: int | None = None) -> Array:
        """k(x, x) for each row."""
        stop = self.count if stop is None else stop
        out = np.ones(stop - start)
        if self.kernel.function not in UNIT_DIAGONAL:
            for first in range(start, stop, 48):
                tile = np.empty((min(48, stop - first),) * 2, self.kernel.dtype)
                self.block(first, first + len(tile)).fill(self.operand, first, tile)
                out[first - start : first - start + len(tile)] = tile.diagonal()
        refuse_overflow(out)
        return out


def refuse_overflow(values: Array) -> None:
    if not np.isfinite(values).all():
        raise ValueError(
            f"kernel values overflow {values.dtype}: rescale the data, or lower gamma or the degree"
        )


def evaluate(function: KernelFunction, first: Chunk, second: Chunk) -> Array:
    """A callable's block, checked. It may be the caller's own memory, so it is only ever read."""
    block = function(first.copy(), second.copy())  # in case it edits its arguments
    values = chunks.as_floats(block.toarray() if chunks.is_sparse(block) else block, "the kernel's result")
    shape = chunks.length(first), chunks.length(second)
    if values.shape != shape:
        raise ValueError(
            f"the kernel returned shape {values.shape} for batches of {shape[0]} and {shape[1]} samples, "
            f"but a block of shape {shape} is needed"
        )
    if not np.isfinite(values).all():
        raise ValueError("the kernel returned NaN or infinity")
    return values


class CallableBlock:
    """The methods of `_core.Block`, for a callable kernel."""

    fuses_moments = False

    def __init__(self, function: KernelFunction, left: Chunk) -> None:
        self._function, self._left = function, left

    def _strips(self, right: Chunk, start: int, count: int) -> Any:
        for first in range(0, count, CALLABLE_ROWS):
            last = min(count, first + CALLABLE_ROWS)
            yield (
                slice(first, last),
                evaluate(self._function, self._left, right[start + first : start + last]),
            )

    def fill(self, right: Chunk, start: int, out: Array) -> None:
        for part, values in self._strips(right, start, len(out)):
            out[part] = values.T

    def add_product(self, right: Chunk, start: int, vectors: Array, out: Array) -> None:
        for part, values in self._strips(right, start, len(vectors)):
            out += values @ vectors[part]

    def mirror(
        self,
        right: Chunk,
        start: int,
        left_vectors: Array,
        right_vectors: Array,
        left_out: Array,
        right_out: Array,
    ) -> None:
        for part, values in self._strips(right, start, len(right_out)):
            if not np.may_share_memory(left_out, right_out):
                left_out += values @ right_vectors[part]
            right_out[part] += values.T @ left_vectors

"""A user's function as a back end."""

from collections.abc import Iterator
from typing import Self

import numpy as np

from .._backends.cpu import TileSums
from .._backends.protocol import Formula
from .._inputs import chunks
from .._runtime.planner import CALLABLE_ROWS
from .._typing import Array, Chunk, KernelFunction


def evaluate(function: KernelFunction, first: Chunk, second: Chunk) -> Array:
    """A callable's checked values, (first, second). They may be its own memory, so they are only read."""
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


class CallableOperand:
    """Samples under a callable kernel. They are their own `Block`, as a function needs no packing."""

    def __init__(self, formula: Formula, rows: Chunk) -> None:
        self._formula, self._rows = formula, rows
        self.count, self.cost, self.dtype = chunks.length(rows), 100, np.float64  # the cost is a guess

    def block(self, start: int, stop: int) -> "CallableOperand":
        return CallableOperand(self._formula, self._rows[start:stop])

    def sums(self, whitening: Array | None, tile_rows: int) -> TileSums:
        return TileSums(self, self, whitening, tile_rows)

    def _strips(self, right: Self, start: int, count: int) -> Iterator[tuple[slice, Array]]:
        function = self._formula.function
        assert callable(function)
        for first in range(0, count, CALLABLE_ROWS):
            last = min(count, first + CALLABLE_ROWS)
            yield (
                slice(first, last),
                evaluate(function, self._rows, right._rows[start + first : start + last]),
            )

    def fill(self, right: Self, start: int, out: Array) -> None:
        for part, values in self._strips(right, start, len(out)):
            out[part] = values.T

    def add_product(self, right: Self, start: int, vectors: Array, out: Array) -> None:
        for part, values in self._strips(right, start, len(vectors)):
            out += values @ vectors[part]

    def add_moment_product(
        self, right: Self, start: int, roots: Array, origin: Array, vectors: Array, out: tuple[Array, Array]
    ) -> None:
        for part, values in self._strips(right, start, len(roots)):
            gaps = (values - origin[:, None]) * roots[part]
            out[0][...] += gaps @ roots[part]
            out[1][...] += gaps @ (gaps.T @ vectors)

    def mirror(self, right: Self, start: int, vectors: tuple[Array, Array], out: tuple[Array, Array]) -> None:
        for part, values in self._strips(right, start, len(out[1])):
            if not np.may_share_memory(*out):
                out[0][...] += values @ vectors[1][part]
            out[1][part] += values.T @ vectors[0]

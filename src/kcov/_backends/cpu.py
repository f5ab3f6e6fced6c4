"""The back end on the Cython core, for every named kernel on dense or sparse rows."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .._core import Block, Operand, dense_operand, sparse_operand
from .._core import TileSums as PanelSums
from .._linalg.moments import RunningSums
from .._typing import Array, Chunk
from .protocol import Formula, KernelSums
from .tile_sums import TileSums, rows_per_step


class CpuOperand:
    def __init__(self, formula: Formula, rows: Chunk) -> None:
        self.count, self.dtype = rows.shape[0], rows.dtype
        if isinstance(rows, np.ndarray):
            self.core = dense_operand((*formula,), rows)
            self.cost = 16 + rows.shape[1] * {"chi2": 16, "laplacian": 3}.get(str(formula.function), 1)
        else:
            rows.sort_indices()
            indices = rows.indices.astype(np.int32, copy=False), rows.indptr.astype(np.int64, copy=False)
            self.core = sparse_operand((*formula,), rows.data, *indices, rows.shape[1])
            self.cost = 32 + 2 * rows.nnz // self.count

    def block(self, start: int, stop: int) -> "_CpuBlock":
        return _CpuBlock(Block(self.core, start, stop))

    def sums(self, whitening: Array | None, tile_rows: int) -> KernelSums:
        block = self.block(0, self.count)
        if whitening is None and block.core.fuses_moments:
            return _FusedSums(self, block.core)
        return TileSums(self, block, whitening, tile_rows)


class _CpuBlock(NamedTuple):
    core: Block

    def fill(self, right: CpuOperand, start: int, out: Array) -> None:
        self.core.fill(right.core, start, out)

    def add_product(self, right: CpuOperand, start: int, vectors: Array, out: Array) -> None:
        self.core.add_product(right.core, start, vectors, out)

    def add_moment_product(
        self,
        right: CpuOperand,
        start: int,
        roots: Array,
        origin: Array,
        vectors: Array,
        out: tuple[Array, Array],
    ) -> None:
        self.core.add_moment_product(right.core, start, roots, origin, vectors, *out)

    def mirror(
        self, right: CpuOperand, start: int, vectors: tuple[Array, Array], out: tuple[Array, Array]
    ) -> None:
        self.core.mirror(right.core, start, *vectors, *out)


class _FusedSums(RunningSums):
    """Running moments that the core sums without writing a tile. (operand, first row) stands for one."""

    def __init__(self, landmarks: CpuOperand, block: Block) -> None:
        super().__init__(landmarks.count)
        self._block, self._step = block, rows_per_step(landmarks)

    def add(self, rows: CpuOperand, weights: Array) -> Iterator[int]:
        for first in range(0, rows.count, self._step):
            part = weights[first : first + self._step].astype(rows.dtype)
            self.add_tile((rows.core, first), part)
            yield len(part)

    def _begin(self, tile: tuple[Operand, int], weights: Array, weight: float) -> None:
        total = np.zeros((len(self._first), 1), weights.dtype)
        self._block.add_product(*tile, weights[:, None], total)
        self._origin = total[:, 0] / weight
        self._run = PanelSums(self._block, self._origin.view(np.uint8))

    def _add(self, tile: tuple[Operand, int], weights: Array) -> None:
        self._run.add(*tile, np.sqrt(weights))

    def _flush(self) -> None:
        self._run.drain(self._first, self._second)

"""The back end on the Cython core, for every named kernel on dense or sparse rows."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .._core import Block as CoreBlock
from .._core import Operand as CoreOperand
from .._core import TileSums as PanelSums
from .._core import (
    dense_operand,
    sparse_operand,
)
from .._linalg.lapack import multiply_by_upper
from .._linalg.moments import RunningSums
from .._typing import Array, Chunk
from .protocol import Block, Formula, KernelSums, Operand

_MOMENT_STEP_COST = 3 * 10**9  # multiplications between two returns to Python, so that Ctrl-C is prompt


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
        return _CpuBlock(CoreBlock(self.core, start, stop))

    def sums(self, whitening: Array | None, tile_rows: int) -> KernelSums:
        block = self.block(0, self.count)
        if whitening is None and block.core.fuses_moments:
            return _FusedSums(self, block.core)
        return TileSums(self, block, whitening, tile_rows)


class _CpuBlock(NamedTuple):
    core: CoreBlock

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

    def __init__(self, landmarks: CpuOperand, block: CoreBlock) -> None:
        super().__init__(landmarks.count)
        self._block, self._step = block, _summed_at_once(landmarks)

    def add(self, rows: CpuOperand, weights: Array) -> Iterator[int]:
        for first in range(0, rows.count, self._step):
            part = weights[first : first + self._step].astype(rows.dtype)
            self.add_tile((rows.core, first), part)
            yield len(part)

    def _begin(self, tile: tuple[CoreOperand, int], weights: Array, weight: float) -> None:
        total = np.zeros((len(self._first), 1), weights.dtype)
        self._block.add_product(*tile, weights[:, None], total)
        self._origin = total[:, 0] / weight
        self._run = PanelSums(self._block, self._origin.view(np.uint8))

    def _add(self, tile: tuple[CoreOperand, int], weights: Array) -> None:
        self._run.add(*tile, np.sqrt(weights))

    def _flush(self) -> None:
        self._run.drain(self._first, self._second)


def _summed_at_once(landmarks: Operand) -> int:
    return 96 * max(1, _MOMENT_STEP_COST // (96 * landmarks.count * (landmarks.cost + landmarks.count)))


class TileSums(RunningSums):
    """Running moments of tiles that are written out, for any back end on the host."""

    def __init__(self, landmarks: Operand, block: Block, whitening: Array | None, tile_rows: int) -> None:
        super().__init__(landmarks.count)
        self._block, self._whitening = block, whitening
        self._tile = np.empty((min(tile_rows, _summed_at_once(landmarks)), landmarks.count), landmarks.dtype)

    def add(self, rows: Operand, weights: Array) -> Iterator[int]:
        for first in range(0, rows.count, len(self._tile)):
            tile = self._tile[: rows.count - first]
            self._block.fill(rows, first, tile)
            if self._whitening is not None:
                multiply_by_upper(tile, self._whitening)
            self.add_tile(tile, weights[first : first + len(tile)].astype(tile.dtype))
            yield len(tile)

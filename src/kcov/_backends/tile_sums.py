"""The landmark moments for any back end that can write out tiles."""

from collections.abc import Iterator

import numpy as np

from .._linalg.lapack import multiply_by_upper
from .._linalg.moments import RunningSums
from .._typing import Array
from .protocol import Block, Operand

_STEP_COST = 3 * 10**9  # multiplications between two returns to Python, so that Ctrl-C is prompt


def rows_per_step(landmarks: Operand) -> int:
    return 96 * max(1, _STEP_COST // (96 * landmarks.count * (landmarks.cost + landmarks.count)))


class TileSums(RunningSums):
    def __init__(self, landmarks: Operand, block: Block, whitening: Array | None, tile_rows: int) -> None:
        super().__init__(landmarks.count)
        self._block, self._whitening = block, whitening
        self._tile = np.empty((min(tile_rows, rows_per_step(landmarks)), landmarks.count), landmarks.dtype)

    def add(self, rows: Operand, weights: Array) -> Iterator[int]:
        for first in range(0, rows.count, len(self._tile)):
            tile = self._tile[: rows.count - first]
            self._block.fill(rows, first, tile)
            if self._whitening is not None:
                multiply_by_upper(tile, self._whitening)
            self.add_tile(tile, weights[first : first + len(tile)].astype(tile.dtype))
            yield len(tile)

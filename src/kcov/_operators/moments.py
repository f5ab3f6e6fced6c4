"""Weighted means and covariances that add over tiles, threads and workers."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from .. import _core
from .._rows.rows import Rows
from .._runtime.resources import Job
from .._typing import Array, Chunk
from .kernels import Batch
from .products import KernelMap, make_symmetric
from .tiling import Tiling

_SINGLE_RUN = 8192  # rows summed in float32 before the sum moves to float64


@dataclass(frozen=True, eq=False)
class Moments:
    weight: float
    mean: Array
    covariance: Array

    def __add__(self, other: "Moments") -> "Moments":
        if not (self.weight and other.weight):
            return self if self.weight else other
        weight, gap = self.weight + other.weight, other.mean - self.mean
        share = other.weight / weight
        covariance = (1 - share) * self.covariance
        for start in range(0, len(gap), 64):  # in strips, to need no further matrix
            part = slice(start, start + 64)
            covariance[part] += share * (other.covariance[part] + np.outer((1 - share) * gap[part], gap))
        return Moments(weight, self.mean + share * gap, covariance)


def moments_of(values: Array, shares: Array) -> Moments:
    mean = shares @ values
    centred = values - mean
    return Moments(1.0, mean, (centred.T * shares) @ centred)


@dataclass(frozen=True)
class KernelTile:
    """`count` rows of a batch against a block, for the core to sum without writing them out."""

    block: Any
    batch: Batch
    first: int
    count: int

    def __len__(self) -> int:
        return self.count

    @property
    def dtype(self) -> type[np.floating[Any]]:
        return self.batch.kernel.dtype


Tiles = Callable[[Chunk, int], Iterator[tuple[int, Array | KernelTile | None]]]


class _Sums:
    """Sums about the first tile's mean, since a covariance would drown in the square of the mean."""

    def __init__(self, width: int) -> None:
        self._weight, self._origin = 0.0, np.zeros(width)
        self._first, self._second = np.zeros(width), np.zeros((width, width))
        self._run: Any = self._second  # the latest rows' sums, in their own precision
        self._run_rows = 0

    def add(self, tile: Array | KernelTile, weights: Array) -> None:
        """Overwrites the tile."""
        factors = weights.astype(tile.dtype)
        weight = float(factors.sum(dtype=np.float64))
        if not weight:
            return
        if not self._weight:
            self._begin(tile, factors, weight)
        self._weight += weight
        if isinstance(tile, KernelTile):
            self._run.add(tile.batch.operand, tile.first, np.sqrt(factors))
        else:
            tile -= self._origin
            self._first += factors @ tile
            if (factors != 1).any():
                tile *= np.sqrt(factors)[:, None]
            _core.add_second_moment(tile, self._run)
        self._run_rows += len(tile)
        if self._run_rows >= _SINGLE_RUN:
            self._flush()

    def _begin(self, tile: Array | KernelTile, factors: Array, weight: float) -> None:
        if isinstance(tile, KernelTile):
            total = np.zeros((len(self._first), 1), tile.dtype)
            tile.block.add_product(tile.batch.operand, tile.first, factors[:, None], total)
            self._origin = total[:, 0] / weight
            self._run = _core.TileSums(tile.block, self._origin.view(np.uint8))
        else:
            self._origin = factors @ tile / weight
            if tile.dtype == np.float32:
                self._run = np.zeros(self._second.shape, np.float32)

    def _flush(self) -> None:
        if isinstance(self._run, _core.TileSums):
            self._run.drain(self._first, self._second)
        elif self._run is not self._second:
            self._second += self._run
            self._run.fill(0)
        self._run_rows = 0

    def finish(self, unit: float) -> Moments:
        self._flush()
        self._run = covariance = self._second
        shift = self._first / (self._weight or 1)
        for start in range(0, len(shift), 64):
            part, stop = slice(start, start + 64), start + 64
            strip = covariance[part, :stop]
            strip /= self._weight or 1
            strip -= np.outer(shift[part], shift[:stop])
        make_symmetric(covariance)
        return Moments(self._weight * unit, self._origin + shift, covariance)


def sums_bytes(width: int) -> int:
    return 12 * width**2 + 64 * width


def accumulate(rows: Rows, width: int, open_tiles: Callable[[], Tiles], tiling: Tiling, job: Job) -> Moments:
    """Each worker calls `open_tiles` once, and gets a function from a chunk and its start to its tiles."""
    parts = [_Sums(width) for _ in range(tiling.workers)]
    unit = 1.0 if rows.weights is None else float(rows.weights.max()) or 1.0  # keeps float32 in range

    def worker(sums: _Sums, starts: range) -> Iterator[int]:
        tiles = open_tiles()
        for start in starts:
            for first, values in tiles(rows.read(start, start + tiling.chunk), start):
                if values is not None:
                    weights = rows.weights_of(start + first, start + first + len(values))
                    sums.add(values, np.ones(len(values)) if weights is None else weights / unit)
                yield 0 if values is None else len(values)

    job.run(f"moments of {rows.name}", rows.count, list(map(worker, parts, tiling.dealt(rows.count))))
    return reduce(add, (parts.pop().finish(unit) for _ in range(len(parts))))


def score_moments(scoring: KernelMap, rows: Rows, job: Job, out: Array | None = None) -> Moments:
    """The moments of the rows' images under a map. `out` receives the images."""

    def summarise(part: Rows, job: Job) -> Moments:
        tiling = scoring.plan(part, job, fixed=2 * sums_bytes(scoring.columns))
        tiling = tiling.with_reserve(part.count * scoring.row_cost, job.spare)

        def tiles(chunk: Chunk, start: int) -> Iterator[tuple[int, Array | None]]:
            for first, values in scoring.blocks(chunk, tiling.block):
                if values is not None and out is not None:
                    out[start + first : start + first + len(values)] = values
                yield first, None if values is None else values.astype(np.float64, copy=False)

        return accumulate(part, scoring.columns, lambda: tiles, tiling, job)

    return rows.reduce(summarise, job)

"""The kernel passes for a job that has a device: one thread, large tiles, and results that stay there.

Each is called by the host's pass of the same name, which describes it.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, cast

import numpy as np

from .._linalg.moments import Moments
from .._rows.rows import Rows
from .._runtime.resources import Job
from .._typing import Array, Data, Tensor
from .device_walks import DeviceWalk, Support
from .kernels import UNIT_DIAGONAL, Batch, Kernel, refuse_overflow


class DeviceMap:
    """A `KernelMap` for the length of one pass, with a `share` of the room for supports."""

    def __init__(self, scoring: Any, job: Job, share: float = 1) -> None:
        assert scoring.readout is None  # a step in NumPy
        self._map, self._walk = scoring, DeviceWalk(job)
        self._offset = self._walk.device.put(scoring.offset)
        self._supports = [
            Support(self._walk, term.support, term.coefficients, share / len(scoring.terms))
            for term in scoring.terms
        ]

    def values(self, operand: Any) -> Tensor:
        values, block = self._offset.neg().repeat(operand.count, 1), operand.block(0, operand.count)
        for support in self._supports:
            for _, piece, coefficients in support.pieces():
                block.add_product(piece, 0, coefficients, values)
        self._walk.refuse_overflow(values)
        return values

    def _chunks(self, rows: Rows, stage: str) -> Iterator[tuple[slice, Tensor]]:
        size = self._walk.chunk_rows(rows.layout.width, self._map.columns)
        for part, operand in self._walk.operands(self._map.kernel, rows, size, stage):
            yield part, self.values(operand)

    def write(self, rows: Rows, out: Data, stage: str, add: bool, places: Array | None) -> None:
        for part, values in self._chunks(rows, stage):
            self._walk.device.store(out, part if places is None else places[part], values, add)

    def on(self, batch: Batch, out: Array) -> Array:
        size = self._walk.chunk_rows(batch.rows.shape[1], self._map.columns)
        for start in range(0, batch.count, size):
            operand = self._walk.operand(batch.kernel, batch.rows[start : start + size])
            self._walk.device.store(out, slice(start, start + size), self.values(operand))
        return out

    def score_moments(self, rows: Rows, out: Array | None) -> Moments:
        device, unit = self._walk.device, _unit(rows)
        sums = device.sums(self._map.columns)
        for part, values in self._chunks(rows, f"moments of {rows.name}"):
            if out is not None:
                device.store(out, part, values)
            sums.add_tile(device.put(values, np.float64), _weights(rows, part) / unit)
        return _finished(sums, unit)


def kernel_moments(support: Batch, whitening: Array | None, rows: Rows, job: Job) -> Moments:
    matrices = 8 * support.count**2 * (2 + (whitening is not None))  # the sums, and one tile's
    walk, unit = DeviceWalk(job, held=matrices + 2 * support.rows.nbytes), _unit(rows)
    size = walk.chunk_rows(rows.layout.width)
    sums = walk.operand(support.kernel, support.rows).sums(whitening, size)
    for part, operand in walk.operands(support.kernel, rows, size, f"moments of {rows.name}"):
        for _ in sums.add(operand, _weights(rows, part) / unit):
            pass
    moments = _finished(sums, unit)
    refuse_overflow(moments.covariance.diagonal())
    return moments


def _unit(rows: Rows) -> float:
    """Of the weights, to keep float32 in range."""
    return 1.0 if rows.weights is None else float(rows.weights.max()) or 1.0


def _weights(rows: Rows, part: slice) -> Array:
    return np.ones(part.stop - part.start) if rows.weights is None else rows.weights[part]


def _finished(sums: Any, unit: float) -> Moments:
    moments: Moments = sums.finish()
    return replace(moments, weight=moments.weight * unit)


def sums_about(origin: Array, rows: Rows, job: Job) -> tuple[Array, float, bool]:
    """The weighted sum of the rows' gaps to `origin`, that of their squared lengths, and if any is not 0."""
    walk = DeviceWalk(job)
    device = walk.device
    centre = device.put(origin)
    first, second, largest = centre.new_zeros(len(origin)), centre.new_zeros(()), centre.new_zeros(())
    for part, chunk in walk.chunks(rows, walk.chunk_rows(len(origin)), f"reading {rows.name}"):
        gaps, weights = chunk - centre, centre.new_ones(len(chunk))
        if rows.weights is not None:
            weights = device.put(rows.weights[part])
            gaps.masked_fill_(weights[:, None] == 0, 0)
        first += weights @ gaps
        largest = largest.maximum(gaps.abs_().amax())
        second += weights @ gaps.square_().sum(1)
    return device.get(first), float(second), bool(largest)


def multiply(
    kernel: Kernel, first: Rows, second: Rows, vectors: Array | Rows, job: Job, out: Data, stage: str
) -> None:
    walk = DeviceWalk(job)
    size = walk.chunk_rows(first.layout.width, out.shape[1])
    for part, left in walk.operands(kernel, first, size, stage):
        block, total = left.block(0, left.count), walk.device.empty(out[part].shape, kernel.dtype).zero_()
        read = walk.chunks(vectors, size) if isinstance(vectors, Rows) else None
        for rows, right in walk.operands(kernel, second, size):
            block.add_product(right, 0, next(read)[1] if read else cast(Array, vectors)[rows], total)
        walk.refuse_overflow(total)
        walk.device.store(out, part, total, add=True)


def summed_products(
    support: Batch, rows: Rows, vectors: Callable[[slice], Array], columns: int, job: Job, stage: str
) -> Array:
    walk = DeviceWalk(job, held=16 * support.count * columns)
    pieces, sums = Support(walk, support), walk.device.empty((support.count, columns), np.float64).zero_()
    for part, right in walk.operands(
        support.kernel, rows, walk.chunk_rows(rows.layout.width, columns), stage
    ):
        own = walk.device.put(vectors(part), right.dtype)
        for place, left, _ in pieces.pieces():
            left.block(0, left.count).add_product(right, 0, own, sums[place])
    walk.refuse_overflow(sums)
    return walk.device.get(sums)


def roots(rows: Rows, job: Job) -> Iterator[tuple[int, Array, Array]]:
    """For each chunk: its length, its mean, and a triangular F with F' F its scatter about that."""
    walk, width = DeviceWalk(job), rows.layout.width
    for _, chunk in walk.chunks(rows, walk.chunk_rows(width)):
        origin = chunk[0].double()
        gaps = chunk - origin
        shift = gaps.mean(0)
        factor = gaps.sub_(shift).geqrf()[0][:width].triu()
        yield len(chunk), walk.device.get(origin + shift), walk.device.get(factor)


def fill_matrix(
    kernel: Kernel, first: Rows, second: Rows | None, job: Job, out: Data, less: Array | None
) -> None:
    walk = DeviceWalk(job)
    device, size = walk.device, min(walk.side, walk.chunk_rows(first.layout.width))
    for rows, right in walk.operands(kernel, first, size, "kernel matrix"):
        other, stop = (first, rows.stop) if second is None else (second, None)
        for columns, left in walk.operands(kernel, other, size, stop=stop):
            tile = device.empty((right.count, left.count), kernel.dtype)
            left.block(0, left.count).fill(right, 0, tile)
            diagonal = second is None and rows == columns
            if diagonal and kernel.function in UNIT_DIAGONAL:
                tile.fill_diagonal_(1)
            if less is not None:
                tile -= device.put(less[rows, None])
                tile -= device.put(less[columns])
            if diagonal:
                tile.tril_().add_(tile.tril(-1).T)
            tile = device.put(tile, np.float32 if out.dtype.itemsize == 4 else np.float64)
            walk.refuse_overflow(tile)
            device.store(out, (rows, columns), tile)
            if second is None and not diagonal:
                device.store(out, (columns, rows), tile.T)
            del tile


class DeviceGram:
    """Recomputes one triangle at each pass, which takes a GPU less time than the host's step between two."""

    def __init__(self, batch: Batch, job: Job) -> None:
        self._walk, self._dtype, self._count = DeviceWalk(job), batch.kernel.dtype, batch.count
        self._support = Support(self._walk, batch)

    def _tiles(self, stage: str) -> Iterator[tuple[slice, slice, Any, Any]]:
        """(columns, rows, the columns' block, the rows' operand), down to the diagonal."""
        for columns, left, _ in self._support.pieces():
            for rows, right, _ in self._support.pieces(columns.stop):
                yield columns, rows, left.block(0, left.count), right
            self._walk.job.report(stage, columns.stop**2, self._count**2)

    def multiply(self, vectors: Array, out: Array, stage: str) -> None:
        device = self._walk.device
        given = device.put(vectors, self._dtype)
        total = given.new_zeros(given.shape)
        for columns, rows, block, right in self._tiles(stage):
            block.mirror(right, 0, (given[columns], given[rows]), (total[columns], total[rows]))
        self._walk.refuse_overflow(total)
        device.store(out, ..., total)

    def fill(self, matrix: Array, stage: str) -> None:
        for columns, rows, block, right in self._tiles(stage):
            block.fill(right, 0, matrix[rows, columns])
            refuse_overflow(matrix[rows, columns])
            if rows != columns:
                matrix[columns, rows] = matrix[rows, columns].T

"""Eigenpairs and functions of a centred Gram operator, by the faster of dsyevr and Krylov that fits."""

import math
from dataclasses import dataclass

import numpy as np

from .._linalg.krylov import Eigenpairs, Krylov
from .._linalg.lapack import VECTOR_BYTES, top_pairs
from .._operators.gram import Gram, gram_workspace
from .._operators.kernels import Batch
from .._rows.rows import Rows
from .._runtime.errors import NotConvergedError
from .._runtime.resources import Job
from .._typing import Array

MAX_PASSES = 2000
_NARROWEST = 16  # a whole vector of columns in either precision


def dense_is_faster(length: int, count: int) -> bool:
    return length < 400 + 6 * count


def _dense_bytes(length: int, count: int) -> int:
    return 8 * length * (length + min(length, count) + 128 + 4 * _NARROWEST)


def _least_capacity(count: int, block: int) -> int:
    return count + count // 2 + 3 * block


def _krylov_fits_in(length: int, count: int, block: int) -> bool:
    return _least_capacity(count, block) + block <= length


def least_bytes(rows: Rows, count: int, function: bool = False) -> int:
    """The least that `Spectrum` needs for `count` eigenpairs, or for a function of the operator."""
    length = rows.count
    routes = [_dense_bytes(length, length if function else count)]
    if _krylov_fits_in(length, 0 if function else count, _NARROWEST):
        capacity = 6 * _NARROWEST if function else _least_capacity(count, _NARROWEST)
        routes.append(Krylov.bytes_for(length, _NARROWEST, capacity))
    return min(routes) + _tile_bytes(rows, _NARROWEST)


def _tile_bytes(rows: Rows, block: int) -> int:
    """Twice the least, as centring can double the entries of sparse rows."""
    return 2 * gram_workspace(rows, None, block).least()


@dataclass(eq=False)
class Spectrum:
    """Solves on the rows of `batch` from `first` on. Leaves `gram` behind for further products."""

    batch: Batch
    first: int
    rows: Rows
    job: Job
    tol: float
    seed: int

    def __post_init__(self) -> None:
        self.scale = float(self.rows.shares() @ self.batch.diagonal(self.first, self.first + self.rows.count))
        self._lanes = VECTOR_BYTES // self.batch.kernel.dtype().itemsize

    def eigenpairs(self, count: int) -> Eigenpairs:
        length = self.rows.count
        count = min(count, length)
        block = self._eigen_block(count)
        floor = self.batch.kernel.epsilon * self.scale / 4 or np.finfo(np.float64).tiny
        dense = _dense_bytes(length, count)
        while (krylov := self._krylov(count, block, 24 * block + 4 * count, dense, count)) is not None:
            try:
                pairs = krylov.eigenpairs(count, self.tol, float(floor))
            except NotConvergedError:
                if not self._fits(dense, _NARROWEST):
                    raise
                break
            if not _may_hide_copies(pairs.values, krylov.block, 100 * (self.tol * pairs.values + floor)):
                return pairs
            if krylov.block < block:
                needed = Krylov.bytes_for(length, block, _least_capacity(count, block))
                needed = min(needed, dense) if _krylov_fits_in(length, count, block) else dense
                self.job.require(needed + _tile_bytes(self.rows, block), "this many repeated eigenvalues")
                break
            block = -(-count // self._lanes) * self._lanes
            del pairs, krylov
        return Eigenpairs(*top_pairs(self._matrix(dense), count))

    def resolvent_sum(self, shifts: Array, weights: Array, values: Array, limits: Array) -> Array:
        """Coefficients D P g(C) P D values, for g(l) = sum of weights / (l + shifts).

        `limits` bounds each column's residual.
        """
        length, count = values.shape
        groups = -(-count // 64)
        block = -(-count // (groups * self._lanes)) * self._lanes
        dense = _dense_bytes(length, length)
        krylov = self._krylov(2 * _NARROWEST, block, min(48 * block, 1024), dense, count)
        if krylov is not None:
            try:
                out = np.empty(values.shape)
                for start in range(0, count, krylov.block):
                    part = slice(start, start + krylov.block)
                    vectors = self.gram.condense(values[:, part])
                    out[:, part] = self.gram.spread(
                        krylov.resolvent_sum(shifts, weights, vectors, limits[part])
                    )
                return out
            except NotConvergedError:
                if not self._fits(dense, _NARROWEST):
                    raise
        del krylov
        spectrum, basis = top_pairs(self._matrix(dense), length)
        gains = sum(
            weight / (np.maximum(spectrum, 0) + shift) for shift, weight in zip(shifts, weights, strict=True)
        )
        return self.gram.spread(self.gram.condense(values) @ basis.T * gains @ basis)

    def _eigen_block(self, count: int) -> int:
        """Narrow blocks need the fewest products, and wide ones the fewest passes, which recompute tiles."""
        triangle = self.rows.count**2 * self.batch.kernel.dtype().itemsize // 2
        recomputing = self.batch.cost * max(0, 1 - 0.7 * self.job.spare / triangle)  # per entry and pass
        if not recomputing:
            return max(self._lanes, 8 if count <= 32 else 16)
        return 16 * (1 + (count > 64 or (count > 8 and recomputing > 100)))

    def _fits(self, size: int, block: int) -> bool:
        return size + _tile_bytes(self.rows, block) <= self.job.spare

    def _open_gram(self, beside: int, columns: int) -> None:
        self.__dict__.pop("gram", None)  # its tiles go before the new ones come
        with self.job.holding(beside):
            self.gram = Gram(self.batch, self.first, self.rows, columns, self.job)

    def _matrix(self, size: int) -> Array:
        self.job.require(size + _tile_bytes(self.rows, _NARROWEST), f"the kernel matrix of {self.rows.name}")
        self._open_gram(size, _NARROWEST)
        return self.gram.centred_matrix()

    def _krylov(self, kept: int, block: int, wanted: int, dense: int, count: int) -> Krylov | None:
        """The widest block up to `block` that fits, with up to `wanted` vectors. None if dense is better."""
        length = self.rows.count
        dense_fits = self._fits(dense, _NARROWEST)
        if dense_fits and dense_is_faster(length, count):
            return None
        for width in (block, min(block, _NARROWEST)):
            capacity = min(_least_capacity(kept, width), length - width)
            if capacity < min(kept, count) + 2 * width:
                continue
            if not self._fits(Krylov.bytes_for(length, width, capacity), width):
                continue
            most = min(wanted, length - width) - width
            while capacity <= most and self._fits(
                2 * Krylov.bytes_for(length, width, capacity + width), width
            ):
                capacity += width
            self._open_gram(Krylov.bytes_for(length, width, capacity), width)
            # Past this many passes, the dense route would have been done.
            passes = min(MAX_PASSES, math.ceil(length / width)) if dense_fits else MAX_PASSES
            return Krylov(self.gram.centred_times, length, width, capacity, passes, self.seed)
        return None


def _may_hide_copies(values: Array, block: int, slack: Array) -> bool:
    """A block finds no more copies of an eigenvalue than it is wide, so others may be missing after them."""
    firsts, lasts = values[: max(0, len(values) - block)], values[block - 1 : -1]
    slack = slack[: len(firsts)]
    return bool(np.any((firsts - lasts <= slack) & (firsts - values[-1] > slack)))

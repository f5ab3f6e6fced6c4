"""Eigenpairs and functions of a centred Gram operator, by the faster of dsyevr and Krylov that fits."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from .._inputs.rows import Rows
from .._linalg.krylov import Eigenpairs, Krylov
from .._linalg.lapack import VECTOR_BYTES, top_pairs
from .._operators.gram import Gram
from .._operators.kernels import Batch
from .._runtime import planner
from .._runtime.errors import KernelOverflowError, NotConvergedError
from .._runtime.memory import MemoryEstimate, in_turn
from .._runtime.planner import NARROWEST
from .._runtime.resources import Job
from .._typing import Array
from .covariance import resolvent_values

MAX_PASSES = 2000
_COARSE_TOL = 1e-5  # the residual that float32 passes can reach
_COARSE_RANGE = 1e-6  # of k(x, x): the smallest eigenvalue that refinement brings back from float32
_COARSE_FROM = 24  # multiplications for each entry and pass, from which recomputing in float64 is slower
_COARSE_PASSES = 100
_CORRECTION_BLOCKS = 8  # blocks of float32 corrections between two float64 passes


def dense_is_faster(length: int, count: int) -> bool:
    return length < 400 + 6 * count


@dataclass(eq=False)
class Spectrum:
    """The eigenproblem of the rows of `batch`. After a solution, `gram` serves further products."""

    batch: Batch
    rows: Rows
    job: Job
    tol: float
    seed: int

    def __post_init__(self) -> None:
        self.scale = float(self.rows.shares() @ self.batch.diagonal())
        self._memory = planner.Eigenproblem(self.rows)
        self._lanes = VECTOR_BYTES // self.batch.kernel.dtype().itemsize

    def eigenpairs(self, count: int) -> Eigenpairs:
        length = self.rows.count
        count = min(count, length)
        block = self._eigen_block(count)
        floor = self.batch.kernel.epsilon * self.scale / 4 or np.finfo(np.float64).tiny
        dense = self._memory.dense(count)
        if self._recomputing() > _COARSE_FROM and not dense_is_faster(length, count):
            with suppress(NotConvergedError, KernelOverflowError):
                if (pairs := self._refined_from_single(count, float(floor))) is not None:
                    return pairs
            self.__dict__.pop("gram", None)
        while (krylov := self._krylov(count, block, 24 * block + 4 * count, dense, count)) is not None:
            try:
                pairs = krylov.eigenpairs(count, self.tol, float(floor))
            except NotConvergedError:
                if not self._fits(dense, NARROWEST):
                    raise
                break
            if not _may_hide_copies(pairs.values, krylov.block, 100 * (self.tol * pairs.values + floor)):
                return pairs
            if krylov.block < block:
                self.job.require(self._memory.least(count, block), "this many repeated eigenvalues")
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
        dense = self._memory.dense(length)
        krylov = self._krylov(2 * NARROWEST, block, min(48 * block, 1024), dense, count)
        if krylov is not None:
            try:
                out = np.empty(values.shape)
                for start in range(0, count, krylov.block):
                    part = slice(start, start + krylov.block)
                    vectors = self.gram.condense(values[:, part])
                    out[:, part] = self.gram.expand(
                        krylov.resolvent_sum(shifts, weights, vectors, limits[part])
                    )
                return out
            except NotConvergedError:
                if not self._fits(dense, NARROWEST):
                    raise
        del krylov
        spectrum, basis = top_pairs(self._matrix(dense), length)
        gains = resolvent_values(shifts, weights, spectrum)
        return self.gram.expand(self.gram.condense(values) @ basis.T * gains @ basis)

    def _refined_from_single(self, count: int, floor: float) -> Eigenpairs | None:
        """The eigenpairs, from float32 passes that one or two in float64 refine. Twice the tiles then fit.

        None if that does not fit or does not suit the spectrum.
        """
        kernel, length, job = self.batch.kernel, self.rows.count, self.job
        block, widest = NARROWEST * (1 + (count > 64)), max(2 * NARROWEST, count + 1)
        capacity, corrections = 12 * block + 4 * count, (1 + _CORRECTION_BLOCKS) * count
        held = in_turn(
            self._memory.krylov(block, capacity), self._memory.krylov(count, corrections + 2 * count)
        )
        held += planner.copy_of(self.rows)
        named = kernel.mode == "plain" and not (kernel.single or callable(kernel.function))
        fits = self._fits(held + self._memory.tiles(widest), widest)
        if not (named and fits and 2 * max(capacity, corrections) <= length):
            return None
        self.__dict__.pop("gram", None)
        with job.holding(held), np.errstate(over="ignore"):
            self.gram = Gram(self.batch, self.rows, widest, job, stores=False)
            with job.holding(MemoryEstimate(gram_products=self.gram.size)):
                single = self.batch.converted(replace(kernel, single=True))
                coarse = Gram(single, self.rows, max(block, count), job, with_means=False)
        krylov = Krylov(coarse.centred_times, length, block, capacity, _COARSE_PASSES, self.seed, job)
        rounding = single.kernel.epsilon * self.scale / 4
        pairs = krylov.eigenpairs(count, _COARSE_TOL, rounding)
        slack = 100 * (_COARSE_TOL * pairs.values + rounding)
        if not pairs.values[-1] > _COARSE_RANGE * self.scale or _may_hide_copies(pairs.values, block, slack):
            return None
        return replace(krylov, block=count, capacity=corrections).refined(
            self.gram.centred_times, pairs, self.tol, floor
        )

    def _recomputing(self) -> float:
        """The mean multiplications for each entry and pass that go to tiles for which there is no room."""
        triangle = self.rows.count**2 * self.batch.kernel.dtype().itemsize // 2
        return self.batch.cost * max(0, 1 - 0.7 * self.job.spare / triangle)

    def _eigen_block(self, count: int) -> int:
        """The Krylov block's width. Narrow ones need the fewest products, and wide ones the fewest passes."""
        if not (recomputing := self._recomputing()):
            return max(self._lanes, 8 if count <= 32 else 16)
        return 16 * (1 + (count > 64 or (count > 8 and recomputing > 100)))

    def _fits(self, memory: MemoryEstimate, block: int) -> bool:
        return memory.size + self._memory.tiles(block).size <= self.job.spare

    def _open_gram(self, beside: MemoryEstimate, columns: int) -> None:
        self.__dict__.pop("gram", None)  # its tiles go before the new ones come
        with self.job.holding(beside):
            self.gram = Gram(self.batch, self.rows, columns, self.job)

    def _matrix(self, memory: MemoryEstimate) -> Array:
        self.job.require(memory + self._memory.tiles(), f"the kernel matrix of {self.rows.name}")
        self._open_gram(memory, NARROWEST)
        return self.gram.centred_matrix()

    def _krylov(self, kept: int, block: int, wanted: int, dense: MemoryEstimate, count: int) -> Krylov | None:
        """An iteration with the widest block up to `block` that fits, or None if dense is better."""
        length = self.rows.count
        dense_fits = self._fits(dense, NARROWEST)
        if dense_fits and dense_is_faster(length, count):
            return None
        for width in (block, min(block, NARROWEST)):
            capacity = min(planner.least_capacity(kept, width), length - width)
            if capacity < min(kept, count) + 2 * width:
                continue
            if not self._fits(self._memory.krylov(width, capacity), width):
                continue
            most = min(wanted, length - width) - width
            while capacity <= most and self._fits(2 * self._memory.krylov(width, capacity + width), width):
                capacity += width
            self._open_gram(self._memory.krylov(width, capacity), width)
            # Past this many passes, the dense route would have been done.
            passes = min(MAX_PASSES, math.ceil(length / width)) if dense_fits else MAX_PASSES
            return Krylov(self.gram.centred_times, length, width, capacity, passes, self.seed, self.job)
        return None


def _may_hide_copies(values: Array, block: int, slack: Array) -> bool:
    """Whether copies of an eigenvalue may be missing: a block finds no more of them than it is wide."""
    firsts, lasts = values[: max(0, len(values) - block)], values[block - 1 : -1]
    slack = slack[: len(firsts)]
    return bool(np.any((firsts - lasts <= slack) & (firsts - values[-1] > slack)))

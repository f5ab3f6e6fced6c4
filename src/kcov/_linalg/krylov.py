"""Restarted block Lanczos, for the top eigenpairs and for rational functions of a symmetric operator.

Vectors are rows. Both iterations stop on residuals, and raise if they run out of passes.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from .._runtime.errors import NotConvergedError
from .._runtime.planner import ROTATED_COLUMNS
from .._runtime.resources import Job
from .._typing import Array
from .lapack import all_pairs, top_pairs
from .symmetric import EPSILON

_SPLIT_COST = 2 * 10**6  # multiplications that repay waking a thread
_EXACT_PASSES = 3  # at most, to refine the eigenpairs of a coarse operator


class Eigenpairs(NamedTuple):
    values: Array
    vectors: Array
    images: Array | None = None  # the operator on the vectors, if that came without a further pass


@dataclass(frozen=True)
class Krylov:
    """A symmetric operator on vectors of `length`, and the sizes of an iteration on it."""

    operator: Callable[[Array], Array]
    length: int
    block: int
    capacity: int  # vectors kept between restarts; with one more block, at most `length`
    max_passes: int
    seed: int
    job: Job

    def eigenpairs(self, count: int, tol: float, floor: float) -> Eigenpairs:
        """The top `count` pairs, each with a residual below tol x its eigenvalue + floor."""
        basis, next_check, worst = _Basis(self), count + self.block, math.inf
        basis.begin(basis.random.standard_normal((self.block, self.length)))
        for _ in range(self.max_passes):
            basis.grow()
            if basis.size < next_check and not basis.is_full:
                continue
            kept = count + (self.capacity - count - self.block) // 3 if basis.is_full else count
            values, rotation = top_pairs(basis.projected(), kept)
            residuals = basis.residuals(rotation[:count])
            worst = float(np.max(residuals / (tol * np.abs(values[:count]) + floor)))
            if worst <= 1:
                return basis.ritz_pairs(values[:count], rotation[:count])
            if basis.is_full:
                basis.restart(values, rotation)
            # A check costs size^3, so on small problems wait until one could succeed.
            cheap = 200 * basis.size**3 < self.length**2 * self.block
            next_check = basis.size + self.block * (1 if cheap else int(math.log10(worst) / 1.2))
        raise self._not_converged("eigenpairs", worst)

    def refined(
        self, exact: Callable[[Array], Array], pairs: Eigenpairs, tol: float, floor: float
    ) -> Eigenpairs:
        """The eigenpairs of `exact` to the tolerance, refined from those of `operator`, its float32 copy.

        One exact pass gives the true residuals, and coarse passes then find the corrections. The coarse
        operator's error counts only in proportion to those, and is added to the residuals that are tested.
        """
        block, noise, worst = self.block, None, math.inf
        for _ in range(_EXACT_PASSES):
            basis = _Basis(self)
            basis.begin(pairs.vectors.copy())
            images = exact(first := basis.vectors[:block])
            if noise is None:  # twice the most that the two operators differ on these vectors
                assert pairs.images is not None
                noise = 2 * np.linalg.norm(images - first @ pairs.vectors.T @ pairs.images, axis=1).max()
            basis.grow(images)
            exact_coupling = basis.coupling
            del images, pairs
            while True:
                values, rotation = top_pairs(basis.projected(), block)
                residuals, limits = basis.residuals(rotation), tol * np.abs(values) + floor
                unseen = noise * np.linalg.norm(rotation[:, block:], axis=1)
                worst = float(np.max((residuals + unseen) / limits))
                if basis.is_full or np.all(residuals <= np.maximum(limits - unseen, unseen)):
                    break
                basis.grow()
                basis.couple_first_block(exact_coupling)
            pairs = basis.ritz_pairs(values, rotation)
            if worst <= 1:
                return pairs
            del basis, first
        raise self._not_converged("eigenpairs", worst)

    def resolvent_sum(self, shifts: Array, weights: Array, vectors: Array, limits: Array) -> Array:
        """The sum of weights[j] (C + shifts[j])^-1 on each vector, (vectors, length), within `limits`.

        The limits are on the residuals. All shifts share one basis and leave residuals in its next block,
        so that a restart loses none. The first shift is the smallest, and converges last.
        """
        basis, block, worst = _Basis(self), self.block, math.inf
        start = np.zeros((block, self.length))
        start[: len(vectors)] = vectors
        residuals = np.tile(basis.begin(start)[: len(vectors)], (len(shifts), 1, 1))
        total = np.zeros_like(vectors)
        del start
        slowest, fill = residuals[0], np.zeros((block, block))
        for _ in range(self.max_passes):
            # A block LDL' step of the projected system gives the residual without the solution.
            pivot = basis.grow() + shifts[0] * np.eye(block) - fill
            step = np.linalg.solve(pivot, basis.coupling)
            slowest, fill = -slowest @ step, basis.coupling.T @ step
            worst = float(np.max(np.linalg.norm(slowest, axis=1) / limits))
            if worst > 1 and not basis.is_full:
                continue
            values, rotation = all_pairs(basis.projected())
            combined = np.zeros((len(vectors), basis.size))
            for index, (shift, weight) in enumerate(zip(shifts, weights, strict=True)):
                solution = residuals[index] @ rotation[:, :block].T / (np.maximum(values, 0) + shift)
                combined += weight * solution
                residuals[index] = -solution @ rotation[:, -block:] @ basis.coupling
            total += basis.combined(combined @ rotation)
            if worst <= 1:
                return total
            basis.restart(values[:0], rotation[:0])
            slowest, fill = residuals[0], np.zeros((block, block))
        raise self._not_converged("matrix function", worst)

    def _not_converged(self, what: str, worst: float) -> NotConvergedError:
        return NotConvergedError(
            f"the {what} did not converge in {self.max_passes} passes: a residual is {worst:.3g} times its "
            'limit. Raise max_memory, tol or rho, or use solver="landmarks"'
        )


class _Basis:
    """Orthonormal rows V, and a next block N, with V C = projected V + [0; coupling] N."""

    def __init__(self, plan: Krylov) -> None:
        self._plan, self.size = plan, 0
        self.random = np.random.default_rng(plan.seed)
        self.vectors = np.empty((plan.capacity + plan.block, plan.length))
        self.coupling = np.zeros((plan.block, plan.block))
        self._lower = np.zeros((plan.capacity, plan.capacity))

    @property
    def is_full(self) -> bool:
        return self.size + self._plan.block > self._plan.capacity

    def projected(self) -> Array:
        lower = self._lower[: self.size, : self.size]
        return np.where(np.tri(self.size, dtype=bool), lower, lower.T)

    def _by_columns(self, work: Callable[[slice], Any], cost: int) -> list[Any]:
        """The results for equal parts of the columns, each of which takes `cost` multiplications."""
        length, job = self._plan.length, self._plan.job
        parts = max(1, min(job.threads, length * cost // _SPLIT_COST))
        return job.map(work, [slice(i * length // parts, (i + 1) * length // parts) for i in range(parts)])

    def _multiply(self, weights: Array, rows: Array, out: Array) -> Array:
        self._by_columns(lambda part: np.matmul(weights, rows[:, part], out=out[:, part]), weights.size)
        return out

    def combined(self, weights: Array) -> Array:
        """The combinations weights @ V of the basis, (len(weights), length)."""
        return self._multiply(weights, self.vectors[: self.size], np.empty((len(weights), self._plan.length)))

    def begin(self, block: Array) -> Array:
        """The block's coordinates, (block, block), in the basis that it starts."""
        self._absorb(block)
        return self.coupling

    def residuals(self, rotation: Array) -> Array:
        """The length of the residual of each Ritz vector, rotation @ V."""
        return np.linalg.norm(rotation[:, -self._plan.block :] @ self.coupling, axis=1)

    def ritz_pairs(self, values: Array, rotation: Array) -> Eigenpairs:
        vectors, block = self.combined(rotation), self._plan.block
        images = rotation[:, -block:] @ self.coupling @ self.vectors[self.size : self.size + block]
        for image, value, vector in zip(images, values, vectors, strict=True):
            image += value * vector
        return Eigenpairs(values, vectors, images)

    def couple_first_block(self, coupling: Array) -> None:
        """Take the first block's couplings from its own pass, which was more precise than the later ones."""
        block = self._plan.block
        self._lower[block : self.size, :block] = 0
        self._lower[block : 2 * block, :block] = coupling.T

    def grow(self, images: Array | None = None) -> Array:
        """The new diagonal block of the projection, after a pass of the operator or from its `images`."""
        new = slice(self.size, self.size + self._plan.block)
        self.size = new.stop
        images = self._plan.operator(self.vectors[new]) if images is None else images
        self._lower[new, : self.size] = self._absorb(images)
        return self._lower[new, new]

    def restart(self, values: Array, rotation: Array) -> None:
        """Keep only these Ritz pairs and the next block."""
        kept, block = len(values), self._plan.block
        for start in range(0, self._plan.length, ROTATED_COLUMNS):
            part = self.vectors[:, start : start + ROTATED_COLUMNS]
            part[:kept] = rotation @ part[: self.size]
            part[kept : kept + block] = part[self.size : self.size + block]
        self._lower[:kept, :kept] = np.diag(values)
        self.size = kept

    def _remove(self, basis: Array, block: Array, scratch: Array) -> tuple[Array, Array]:
        """The block's coordinates along `basis`, and the Gram matrix of its rest, which overwrites it."""
        cost = len(block) * len(basis)
        along = reduce(np.add, self._by_columns(lambda part: block[:, part] @ basis[:, part].T, cost))

        def subtract(part: slice) -> Array:
            rest = block[:, part]
            rest -= np.matmul(along, basis[:, part], out=scratch[:, part])
            return rest @ rest.T

        return along, reduce(np.add, self._by_columns(subtract, cost))

    def _absorb(self, block: Array) -> Array:
        """The block's coordinates in the basis, (block, size). What is left of it becomes the next block.

        Overwrites the block.
        """
        basis, height = self.vectors[: self.size], len(block)
        scale = max(block.max(), -block.min()) or 1.0
        block /= scale
        coordinates, coupling = np.zeros((height, self.size)), np.eye(height)
        # Nearly all of the block lies along the last two blocks, so one sweep of the rest usually does.
        first, following = max(0, self.size - 2 * height), self.vectors[self.size : self.size + height]
        for sweep in range(20):
            along, products = self._remove(basis[first:], block, following)
            coordinates[:, first:] += coupling @ along
            squares, directions = np.linalg.eigh(products)
            lengths = np.sqrt(np.maximum(squares, max(1e-14 * squares[-1], 1e-60)))
            coupling = coupling @ directions * lengths
            self._multiply((directions / lengths).T, block, following)
            if sweep and squares[0] > 0.25 and squares[-1] < 4:
                self.coupling = coupling * scale
                return coordinates * scale
            block[...] = following
            # Where the operator offers no new direction, a random one goes on to find repeated eigenvalues.
            # Rounding leaks the other directions into it, so its coupling is judged against theirs.
            spent = np.linalg.norm(coupling, axis=0) < EPSILON * max(1.0, 4 * float(np.linalg.norm(coupling)))
            spent &= squares < max(1e-14 * squares[-1], 1e-30)
            if spent.any():
                fresh = self.random.standard_normal((spent.sum(), block.shape[1]))
                block[spent], coupling[:, spent] = fresh / math.sqrt(block.shape[1]), 0
            first = 0
        raise NotConvergedError("the Krylov basis could not be made orthonormal")

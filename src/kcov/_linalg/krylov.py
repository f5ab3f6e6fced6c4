"""Restarted block Lanczos, for the top eigenpairs and for rational functions of a symmetric operator.

Vectors are rows. Both iterations stop on residuals, and raise if they run out of passes.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._runtime.errors import NotConvergedError
from .._runtime.planner import ROTATED_COLUMNS
from .._runtime.resources import Job
from .._typing import Array
from .lapack import all_pairs, top_pairs
from .symmetric import EPSILON

_THREADED_SWEEP = 10**6  # multiplications that repay waking the threads
_SWEEP_PARTS = 3  # each needs a block of its own


class Eigenpairs(NamedTuple):
    values: Array
    vectors: Array
    images: Array | None = None  # the operator on the vectors, if that came without a further pass


@dataclass(frozen=True)
class Krylov:
    operator: Callable[[Array], Array]
    length: int
    block: int
    capacity: int  # vectors kept between restarts; with one more block, at most `length`
    max_passes: int
    seed: int
    job: Job

    def eigenpairs(self, count: int, tol: float, floor: float) -> Eigenpairs:
        """Until each residual is below tol x its eigenvalue + floor."""
        basis, next_check, worst = _Basis(self), count + self.block, math.inf
        basis.begin(basis.random.standard_normal((self.block, self.length)))
        for _ in range(self.max_passes):
            basis.grow()
            if basis.size < next_check and not basis.is_full:
                continue
            kept = count + (self.capacity - count - self.block) // 3 if basis.is_full else count
            values, rotation = top_pairs(basis.projected(), kept)
            leftover = rotation[:count, -self.block :] @ basis.coupling
            residuals = np.linalg.norm(leftover, axis=1)
            worst = float(np.max(residuals / (tol * np.abs(values[:count]) + floor)))
            if worst <= 1:
                vectors = basis.combined(rotation[:count])
                images = leftover @ basis.vectors[basis.size : basis.size + self.block]
                for image, value, vector in zip(images, values, vectors, strict=False):
                    image += value * vector
                return Eigenpairs(values[:count], vectors, images)
            if basis.is_full:
                basis.restart(values, rotation)
            # A check costs size^3, so on small problems wait until one could succeed.
            cheap = 200 * basis.size**3 < self.length**2 * self.block
            next_check = basis.size + self.block * (1 if cheap else int(math.log10(worst) / 1.2))
        raise self._not_converged("eigenpairs", worst)

    def resolvent_sum(self, shifts: Array, weights: Array, vectors: Array, limits: Array) -> Array:
        """Sum of weights[j] (C + shifts[j])^-1 on each vector, until its residual is below its limit.

        All shifts share one basis and leave residuals in its next block, so that a restart loses none.
        The first shift is the smallest, and converges last.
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
        self._scratch = np.empty((min(_SWEEP_PARTS, plan.job.threads), plan.block, plan.length))
        self.coupling = np.zeros((plan.block, plan.block))
        self._lower = np.zeros((plan.capacity, plan.capacity))

    @property
    def is_full(self) -> bool:
        return self.size + self._plan.block > self._plan.capacity

    def projected(self) -> Array:
        lower = self._lower[: self.size, : self.size]
        return np.where(np.tri(self.size, dtype=bool), lower, lower.T)

    def combined(self, weights: Array) -> Array:
        """weights @ V."""
        length, rows = self._plan.length, self.vectors[: self.size]
        out = np.empty((len(weights), length))

        def fill(part: slice) -> None:
            np.matmul(weights, rows[:, part], out=out[:, part])

        self._plan.job.split(
            length, fill, min(self._plan.job.threads, out.size * self.size // _THREADED_SWEEP)
        )
        return out

    def begin(self, block: Array) -> Array:
        """Returns the block's coordinates in the first block of the basis."""
        self._absorb(block)
        return self.coupling

    def grow(self) -> Array:
        """One pass of the operator. Returns the new diagonal block of the projection."""
        new = slice(self.size, self.size + self._plan.block)
        self.size = new.stop
        self._lower[new, : self.size] = self._absorb(self._plan.operator(self.vectors[new]))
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

    def _remove(self, basis: Array, block: Array) -> Array:
        """Take from the block its part along these rows, and return that part's coordinates."""
        along, job = np.empty((len(block), len(basis))), self._plan.job
        shares = self._scratch if along.size * block.shape[1] > _THREADED_SWEEP else self._scratch[:1]

        def project(index: int) -> None:
            rows = slice(index * len(basis) // len(shares), (index + 1) * len(basis) // len(shares))
            along[:, rows] = block @ basis[rows].T
            np.matmul(along[:, rows], basis[rows], out=shares[index])

        if len(shares) == 1:
            project(0)
        else:
            job.map(project, range(len(shares)))
        for share in shares:
            block -= share
        return along

    def _absorb(self, block: Array) -> Array:
        """Split the block into coordinates in the basis, which are returned, and the next block.

        Overwrites the block.
        """
        basis, height = self.vectors[: self.size], len(block)
        scale = max(block.max(), -block.min()) or 1.0
        block /= scale
        coordinates, coupling = np.zeros((height, self.size)), np.eye(height)
        # Nearly all of the block lies along the last two blocks, so one sweep of the rest usually does.
        first, following = max(0, self.size - 2 * height), self.vectors[self.size : self.size + height]
        for sweep in range(20):
            coordinates[:, first:] += coupling @ self._remove(basis[first:], block)
            squares, directions = np.linalg.eigh(block @ block.T)
            lengths = np.sqrt(np.maximum(squares, max(1e-14 * squares[-1], 1e-60)))
            coupling = coupling @ directions * lengths
            if sweep and squares[0] > 0.25 and squares[-1] < 4:
                np.matmul((directions / lengths).T, block, out=following)
                self.coupling = coupling * scale
                return coordinates * scale
            block[...] = np.matmul((directions / lengths).T, block, out=following)
            # Where the operator offers no new direction, a random one goes on to find repeated eigenvalues.
            spent = np.linalg.norm(coupling, axis=0) < EPSILON
            spent &= squares < max(1e-14 * squares[-1], 1e-30)
            if spent.any():
                fresh = self.random.standard_normal((spent.sum(), block.shape[1]))
                block[spent], coupling[:, spent] = fresh / math.sqrt(block.shape[1]), 0
            first = 0
        raise NotConvergedError("the Krylov basis could not be made orthonormal")

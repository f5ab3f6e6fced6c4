"""Choosing landmarks by randomly pivoted Cholesky (Chen, Epperly, Tropp and Webber).

Each landmark is drawn in proportion to the part of k(x, x) that the earlier ones leave unexplained, so
duplicates are never taken and small clusters are not missed. The candidates cover the rows evenly.
"""

import numpy as np
from scipy.linalg import solve_triangular

from .._inputs import chunks
from .._operators.kernels import Batch, refuse_overflow
from .._runtime.planner import PROPOSALS
from .._runtime.resources import Job
from .._typing import Array

CANDIDATES_PER_LANDMARK = 4
_ROWS_AT_ONCE = 1024


def resolution(batch: Batch) -> float:
    """The share of k(x, x) below which an unexplained part is round-off."""
    return 1e-5 if batch.kernel.coarse else 1e-13


def choose(candidates: Batch, targets: int, count: int, seed: int, job: Job) -> Array:
    """The ascending indices of up to `count` landmarks among the candidates.

    Pivots are proposed in batches and thinned by rejection, which is exact.
    The first `targets` candidates are the target's. They supply the first half, since every output lies on
    the target's axes and a more varied source would otherwise take nearly all the landmarks.
    """
    random = np.random.default_rng(seed)
    residual = candidates.diagonal()
    floor = resolution(candidates) * residual
    factor = np.empty((candidates.count, count))
    chosen: list[int] = []
    while len(chosen) < count:
        residual[residual <= floor] = 0
        reserved = len(chosen) < count // 2 and residual[:targets].any() and targets < len(residual)
        ends = np.cumsum(residual[:targets] if reserved else residual)
        if not ends[-1]:
            break
        proposed = np.searchsorted(ends, random.random(PROPOSALS) * ends[-1], side="right")
        proposed = np.minimum(proposed, len(ends) - 1)
        columns = _unexplained(candidates, proposed, factor[:, : len(chosen)], job)
        bars = np.maximum(random.random(PROPOSALS) * residual[proposed], floor[proposed])
        accepted, triangle = _thin(columns[proposed], bars, (count // 2 if reserved else count) - len(chosen))
        residual[proposed] = columns[proposed, np.arange(PROPOSALS)]
        if accepted:
            mixing = np.zeros((PROPOSALS, len(accepted)))
            mixing[accepted] = solve_triangular(triangle, np.eye(len(accepted)), lower=True).T
            _extend(factor[:, len(chosen) : len(chosen) + len(accepted)], residual, columns, mixing, job)
            residual[proposed[accepted]] = 0
            chosen.extend(proposed[accepted])
        job.report("choosing landmarks", len(chosen), count)
    return np.sort(np.array(chosen, np.intp))


def _unexplained(candidates: Batch, proposed: Array, factor: Array, job: Job) -> Array:
    """The proposed columns of K - factor factor'."""
    batch = Batch(candidates.kernel, chunks.pick(candidates.rows, proposed))
    columns, explained = np.empty((candidates.count, batch.count)), factor[proposed].T

    def fill(part: slice) -> None:
        batch.block(0, batch.count).fill(candidates.operand, part.start, columns[part])
        refuse_overflow(columns[part])
        columns[part] -= factor[part] @ explained

    job.split(candidates.count, fill, -(-candidates.count // _ROWS_AT_ONCE))
    return columns


def _extend(new: Array, residual: Array, columns: Array, mixing: Array, job: Job) -> None:
    """Fill the factor's new columns, and take what they explain from the residual."""

    def fill(part: slice) -> None:
        new[part] = values = columns[part] @ mixing
        residual[part] -= np.einsum("ij,ij->i", values, values)

    job.split(len(new), fill, -(-len(new) // _ROWS_AT_ONCE))


def _thin(block: Array, bars: Array, most: int) -> tuple[list[int], Array]:
    """The proposals that rejection sampling accepts, and their Cholesky factor, (accepted, accepted).

    One is accepted if its residual, after those accepted before it, still clears its bar.
    """
    accepted: list[int] = []
    lower = np.zeros_like(block)
    for index, bar in enumerate(bars):
        column = block[:, index] - lower @ lower[index]
        if column[index] > bar and len(accepted) < most:
            lower[index:, len(accepted)] = column[index:] / np.sqrt(column[index])
            accepted.append(index)
    return accepted, lower[accepted, : len(accepted)]

"""Passes that sum the moments of a domain's rows, under a kernel or under a map."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from .._backends.protocol import KernelSums
from .._linalg.moments import Moments, RunningSums
from .._rows.rows import Rows, rows_of
from .._runtime import planner
from .._runtime.needs import Need
from .._runtime.resources import Job
from .._runtime.tiling import Tiling
from .._typing import Array, Chunk
from . import device_passes
from .kernels import Batch, refuse_overflow
from .maps import KernelMap


def _accumulate(
    rows: Rows, parts: list[Any], add_chunk: Callable[..., Iterator[int]], tiling: Tiling, job: Job
) -> Moments:
    """Each worker has one of the `parts`, and calls `add_chunk(part, chunk, first row, weights)`."""
    unit = 1.0 if rows.weights is None else float(rows.weights.max()) or 1.0  # keeps float32 in range

    def worker(sums: Any, starts: range) -> Iterator[int]:
        for start in starts:
            stop = min(rows.count, start + tiling.chunk)
            weights = np.ones(stop - start) if rows.weights is None else rows.weights[start:stop] / unit
            yield from add_chunk(sums, tiling.rows.read(start, stop), start, weights)

    job.run(f"moments of {rows.name}", rows.count, list(map(worker, parts, tiling.dealt(rows.count))))
    moments = reduce(add, (parts.pop().finish() for _ in range(len(parts))))
    return replace(moments, weight=moments.weight * unit)


def kernel_moments(support: Batch, whitening: Array | None, rows: Rows, job: Job) -> Moments:
    """The moments of k(row, support) @ whitening over local rows."""
    count = support.count
    walk = planner.moment_walk(rows, count, planner.packed(rows_of(support.rows, "", rows.layout), count))
    with job.holding(Need(covariance=8 * count**2)):
        cost = count * (support.cost + count // 2)
        tiling = walk.plan(job, cost).with_reserve(rows.count * cost, job.spare)
    if job.device is not None:
        return device_passes.kernel_moments(support, whitening, rows, job)

    def add_chunk(sums: KernelSums, chunk: Chunk, _: int, weights: Array) -> Iterator[int]:
        return sums.add(support.kernel.batch(chunk).operand, weights)

    parts = [support.operand.sums(whitening, tiling.block) for _ in range(tiling.workers)]
    with np.errstate(over="ignore", invalid="ignore"):
        moments = _accumulate(rows, parts, add_chunk, tiling, job)
    refuse_overflow(moments.covariance.diagonal())
    return moments


def score_moments(scoring: KernelMap, rows: Rows, job: Job, out: Array | None = None) -> Moments:
    """The moments of the rows' images under a map. `out` receives the images."""

    def summarise(part: Rows, job: Job) -> Moments:
        tiling = scoring.plan(part, job, summed=True)
        if job.device is not None:
            return device_passes.DeviceMap(scoring, job).score_moments(part, out)
        tiling = tiling.with_reserve(part.count * scoring.row_cost, job.spare)

        def add_chunk(sums: RunningSums, chunk: Chunk, start: int, weights: Array) -> Iterator[int]:
            for first, values in scoring.blocks(chunk, tiling.block):
                if values is not None:
                    if out is not None:
                        out[start + first : start + first + len(values)] = values
                    sums.add_tile(values.astype(np.float64, copy=False), weights[first : first + len(values)])
                yield 0 if values is None else len(values)

        parts = [RunningSums(scoring.columns) for _ in range(tiling.workers)]
        return _accumulate(part, parts, add_chunk, tiling, job)

    return rows.reduce(summarise, job)

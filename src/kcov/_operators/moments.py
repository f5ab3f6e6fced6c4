"""Passes that sum the moments of a domain's rows, under a kernel or under a map."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np

from .._backends.protocol import KernelSums
from .._linalg.moments import Moments, RunningSums
from .._rows.rows import Rows, rows_of
from .._runtime import planner
from .._runtime.needs import Need
from .._runtime.resources import Job
from .._typing import Array, Chunk
from .kernels import Batch, refuse_overflow
from .maps import KernelMap
from .passes import Pass


def _accumulate(run: Pass, new_sums: Callable[[], Any], add_chunk: Callable[..., Iterator[int]]) -> Moments:
    """The pooled moments of all workers, each of which calls `add_chunk(sums, place, chunk, weights)`."""
    rows, parts = run.rows, [new_sums() for _ in range(run.tiling.workers)]
    unit = 1.0 if rows.weights is None else float(rows.weights.max()) or 1.0  # keeps float32 in range

    def step(index: int, part: slice, chunk: Chunk) -> Iterator[int]:
        weights = np.ones(part.stop - part.start) if rows.weights is None else rows.weights[part] / unit
        return add_chunk(parts[index], part, chunk, weights)

    run.sum(f"moments of {rows.name}", [partial(step, index) for index in range(len(parts))])
    moments = reduce(add, (parts.pop().finish() for _ in range(len(parts))))
    return replace(moments, weight=moments.weight * unit)


def kernel_moments(support: Batch, whitening: Array | None, rows: Rows, job: Job) -> Moments:
    """The mean and covariance of k(row, support) @ whitening over local rows."""
    count = support.count
    walk = planner.moment_walk(rows, count, planner.packed(rows_of(support.rows, "", rows.layout), count))
    # On a device: the sums, one tile's, the whitening and the support.
    held = 8 * count * (count * (1 + (whitening is not None)) + 2 * rows.layout.width)
    with job.holding(Need(covariance=8 * count**2)):
        run = Pass(walk, job, count * (support.cost + count // 2), held).with_reserve()
    landmarks, _ = run.ops.operand(support, 0, count)

    def add_chunk(sums: KernelSums, _: slice, chunk: Chunk, weights: Array) -> Iterator[int]:
        return sums.add(run.ops.batch(support.kernel, chunk).operand, weights)

    with np.errstate(over="ignore", invalid="ignore"):
        moments = _accumulate(run, partial(landmarks.sums, whitening, run.tiling.block), add_chunk)
    refuse_overflow(moments.covariance.diagonal())
    return moments


def score_moments(scoring: KernelMap, rows: Rows, job: Job, out: Array | None = None) -> Moments:
    """The mean and covariance of the rows' images under a map. `out` receives the images."""

    def summarise(part: Rows, job: Job) -> Moments:
        run = scoring.planned(part, job, summed=True).with_reserve()

        def add_chunk(sums: RunningSums, place: slice, chunk: Chunk, weights: Array) -> Iterator[int]:
            for block, values in scoring.by_block(chunk, run):
                if out is not None:
                    run.ops.store(out[place], block, values)
                sums.add_tile(run.ops.put(values, np.float64), weights[block])
                yield len(values)

        return _accumulate(run, partial(run.ops.sums, scoring.columns), add_chunk)

    return rows.reduce(summarise, job)

"""Passes that sum the moments of a domain's rows, under a kernel or under a map."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np

from .._backends.protocol import Block, KernelSums
from .._inputs import chunks
from .._inputs.rows import Rows, rows_of
from .._linalg.moments import Moments, RunningSums
from .._runtime import planner
from .._runtime.memory import MemoryEstimate
from .._runtime.resources import Job
from .._runtime.tiling import rows_per_step
from .._typing import Array, Chunk, Data
from .kernels import Batch, refuse_overflow
from .maps import KernelMap
from .passes import Pass


def _unit(rows: Rows) -> float:
    """The number by which weights are divided, to keep float32 in range."""
    return 1.0 if rows.weights is None else float(rows.weights.max()) or 1.0


def _weights(rows: Rows, part: slice, unit: float) -> Array:
    return np.ones(part.stop - part.start) if rows.weights is None else rows.weights[part] / unit


def _panels(support: Batch, rows: Rows) -> MemoryEstimate:
    return planner.packed(rows_of(support.rows, "", rows.layout), support.count)


def _accumulate(run: Pass, new_sums: Callable[[], Any], add_chunk: Callable[..., Iterator[int]]) -> Moments:
    """The pooled moments of all workers, each of which calls `add_chunk(sums, part, chunk, weights)`."""
    rows, parts = run.rows, [new_sums() for _ in range(run.tiling.workers)]
    unit = _unit(rows)

    def step(index: int, part: slice, chunk: Chunk) -> Iterator[int]:
        return add_chunk(parts[index], part, chunk, _weights(rows, part, unit))

    run.sum(f"moments of {rows.name}", [partial(step, index) for index in range(len(parts))])
    moments = reduce(add, (parts.pop().finish() for _ in range(len(parts))))
    return replace(moments, weight=moments.weight * unit)


def kernel_moments(support: Batch, whitening: Array | None, rows: Rows, job: Job) -> Moments:
    """The mean and covariance of k(row, support) @ whitening over local rows."""
    count = support.count
    chunk_plan = planner.moment_plan(rows, count, _panels(support, rows))
    # On a device: the sums, one tile's, the whitening and the support.
    held = 8 * count * (count * (1 + (whitening is not None)) + 2 * rows.layout.width)
    with job.holding(MemoryEstimate(covariance=8 * count**2)):
        run = Pass(chunk_plan, job, count * (support.cost + count // 2), held).with_reserve()
    landmarks, _ = run.ops.operand(support, 0, count)

    def add_chunk(sums: KernelSums, _: slice, chunk: Chunk, weights: Array) -> Iterator[int]:
        return sums.add(run.ops.batch(support.kernel, chunk).operand, weights)

    with np.errstate(over="ignore", invalid="ignore"):
        moments = _accumulate(run, partial(landmarks.sums, whitening, run.tiling.block), add_chunk)
    refuse_overflow(moments.covariance.diagonal())
    return moments


def covariance_product(support: Batch, vectors: Array, rows: Rows, job: Job) -> tuple[Array, Array]:
    """The mean of k(row, support), (m,), and its covariance times `vectors`, (m, columns), in one pass."""
    # Sums are taken about a typical row, since a covariance would drown in the square of the mean.
    some = Batch(support.kernel, chunks.pick(support.rows, np.arange(min(48, support.count))))
    origin, vectors = some.against(support).mean(axis=0), np.require(vectors, support.kernel.dtype, "C")
    origin, unit = origin.astype(vectors.dtype), _unit(rows)
    with np.errstate(over="ignore", invalid="ignore"):
        sums = rows.reduce(partial(_sketch_sums, support, origin, vectors, unit), job)
        sums /= rows.total_weight / unit
        shift = sums[:, 0]
        product = sums[:, 1:] - np.outer(shift, shift @ vectors)
    refuse_overflow(product)
    return origin + shift, product


def _sketch_sums(support: Batch, origin: Array, vectors: Array, unit: float, rows: Rows, job: Job) -> Array:
    """The weighted sums of g = k(row, support) - origin and of g (g' vectors), side by side."""
    (count, columns), kernel = vectors.shape, support.kernel
    chunk_plan = planner.sketch_plan(rows, count, columns, _panels(support, rows))
    cost = count * (support.cost + 2 * columns)
    run = Pass(chunk_plan, job, cost, 8 * count * (3 * columns + 2 * rows.layout.width)).with_reserve()
    ops, shared = run.ops, (run.ops.put(origin), run.ops.put(vectors))
    # A callable's tiles are held whole. The core's are not, and its sums move to float64 at each step.
    size = max(run.tiling.block, 0 if callable(kernel.function) else min(4800, rows_per_step(cost // 3)))

    def step(landmarks: Block, out: tuple[Data, Data], part: slice, chunk: Chunk) -> Iterator[int]:
        right = ops.batch(kernel, chunk).operand
        roots = np.sqrt(_weights(rows, part, unit)).astype(kernel.dtype)
        for start in range(0, right.count, size):
            landmarks.add_moment_product(right, start, roots[start : start + size], *shared, out)
            yield min(size, right.count - start)

    totals = [(ops.zeros((count,)), ops.zeros((count, columns))) for _ in range(run.tiling.workers)]
    run.sum(f"sketch of {rows.name}", [partial(step, ops.block(support, 0, count), out) for out in totals])
    return reduce(add, (np.column_stack([ops.get(first), ops.get(second)]) for first, second in totals))


def score_moments(scoring: KernelMap, rows: Rows, job: Job, out: Array | None = None) -> Moments:
    """The mean and covariance of the rows' images under a map. `out` receives the images."""

    def summarise(part: Rows, job: Job) -> Moments:
        run = scoring.planned(part, job, summed=True).with_reserve()

        def add_chunk(sums: RunningSums, span: slice, chunk: Chunk, weights: Array) -> Iterator[int]:
            for block, values in scoring.by_block(chunk, run):
                if out is not None:
                    run.ops.store(out[span], block, values)
                sums.add_tile(run.ops.put(values, np.float64), weights[block])
                yield len(values)

        return _accumulate(run, partial(run.ops.sums, scoring.columns), add_chunk)

    return rows.reduce(summarise, job)

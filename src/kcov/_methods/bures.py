"""The Bures and Wasserstein distances between two samples in a kernel's feature space."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from operator import add

import numpy as np
from scipy.linalg import lapack

from .._inputs import chunks
from .._inputs.rows import Rows
from .._linalg.singular import nuclear_norm, squared_gap_between_roots
from .._linalg.symmetric import power
from .._operators.copies import gather
from .._operators.device_ops import ops_for
from .._operators.gram import Gram
from .._operators.kernels import Batch, Kernel
from .._operators.ops import Ops
from .._operators.products import matrix_of
from .._operators.summary import squared_gap, summarise
from .._operators.validation import validation_pass
from .._runtime import planner
from .._runtime.errors import warn
from .._runtime.memory import MemoryEstimate, first_within, in_turn, smaller_counts, together
from .._runtime.planner import ROOT_ROWS
from .._runtime.resources import Job
from .._runtime.tiling import ChunkPlan
from .._solvers.features import linear_features
from .._typing import Array, Chunk, Data

# A squared distance is a difference of traces. Below these shares of them, cancellation has cost it:
_CANCELLED = 1e-6  # some of its digits
_DROWNED = 1e-12  # nearly all


def squared_gaps(
    kernel: Kernel, domains: list[Rows], samples: list[Rows], seed: int, job: Job
) -> tuple[float, float]:
    """The squared distance between the means, and the squared Bures distance between the covariances.

    The second is tr Ss + tr St - 2 tr (Ss^(1/2) St Ss^(1/2))^(1/2).
    """
    linear = _has_few_features(kernel, samples)
    plan = planner.bures(samples, linear)
    require_room(lambda some: planner.bures(some, _has_few_features(kernel, some)), domains, samples, job)
    kernel, moved = validation_pass(kernel, domains, seed, job, must_vary=False)[:2]
    kernel = kernel.in_double()
    with job.holding(plan.resident):
        near = [replace(samples[0], translation=moved[0].translation), samples[1]]
        means, traces, cross = (_in_input_space if linear else _by_kernels)(kernel, near, job)
        covariances = traces - 2 * nuclear_norm(cross, job.spare)
        del cross
    if kernel.function == "linear" and covariances < _CANCELLED * traces:
        if (memory := planner.roots(samples)).size <= job.spare:
            means, covariances = _by_roots(samples, job)
        elif covariances < _DROWNED * traces:
            warn(
                f"the distance between the covariances is below {math.sqrt(_DROWNED * traces):.2g}, where "
                "round-off hides it: rescale any very large columns, or pass "
                f'max_memory="{job.enough_for(memory)}"'
            )
    if moved[0].translation is not None:
        means = squared_gap(*(rows.reduce(summarise, job) for rows in domains))
    return max(0.0, means), max(0.0, covariances)


def _has_few_features(kernel: Kernel, samples: list[Rows]) -> bool:
    layout, longest = samples[0].layout, max(rows.count for rows in samples)
    return kernel.function == "linear" and layout.storage == "dense" and 3 * layout.width < longest


def require_room(
    plan: Callable[[list[Rows]], planner.Plan], domains: list[Rows], samples: list[Rows], job: Job
) -> None:
    """Refuses samples whose `plan` is over the budget, and advises a `max_rows` that would do."""

    def memory(some: list[Rows]) -> MemoryEstimate:
        return in_turn(together(plan(some)), planner.validation_memory(domains))

    def fewer_rows() -> Iterator[tuple[str, MemoryEstimate]]:
        for size in smaller_counts(max(rows.count for rows in samples), 32):
            yield f"pass max_rows={size}", memory([rows.distinct_sample(size, 0) for rows in domains])

    if (asked := memory(samples)).size > job.spare:
        job.require(asked, "the distance between these rows", first_within(fewer_rows(), job.spare))


def _by_roots(samples: list[Rows], job: Job) -> tuple[float, float]:
    """Both squared gaps from QR factors: slower, but right where the columns' scales differ vastly."""
    roots = [rows.reduce(root_of, job) for rows in samples]
    gap = roots[0].mean - roots[1].mean
    factors = [root.factor / math.sqrt(root.count) for root in roots]
    del roots
    return float(gap @ gap), squared_gap_between_roots(*factors)


def _in_input_space(kernel: Kernel, samples: list[Rows], job: Job) -> tuple[float, float, Data]:
    features = linear_features(kernel, samples[0].layout.width)
    source, target = (features.moments(rows, job) for rows in samples)
    gap, traces = source.mean - target.mean, source.covariance.trace() + target.covariance.trace()
    return float(gap @ gap), float(traces), power(source.covariance, 0.5) @ power(target.covariance, 0.5)


def _by_kernels(kernel: Kernel, samples: list[Rows], job: Job) -> tuple[float, float, Data]:
    """The means' squared gap, tr Ss + tr St, and Cts, which has the singular values of St^(1/2) Ss^(1/2)."""
    source, target = (rows.local() for rows in samples)

    def mean_and_trace(batch: Batch, rows: Rows) -> tuple[float, float]:
        weights = rows.shares()
        mean = float(weights @ Gram(batch, rows, 8, job).times(weights[:, None])[:, 0])
        return mean, float(batch.diagonal().mean()) - mean

    means, traces = np.sum([mean_and_trace(gather(kernel, [r], job), r) for r in (source, target)], axis=0)
    cross = matrix_of(kernel, target, source, job)
    means -= 2 * cross.mean()
    cross -= cross.mean(axis=0)
    cross -= cross.mean(axis=1)[:, None]
    cross /= math.sqrt(cross.size)
    return float(means), float(traces), cross


@dataclass(frozen=True, eq=False)
class Root:
    """A square root of the rows' scatter by QR, which keeps the variances that sums of squares lose."""

    count: int
    mean: Array
    factor: Array  # F, with F' F the scatter about the mean
    triangular: bool = False  # as it is once it would have more rows than columns

    def __add__(self, other: "Root") -> "Root":
        count, gap, width = self.count + other.count, other.mean - self.mean, len(self.mean)
        mean = self.mean + gap * (other.count / count)
        between = gap * math.sqrt(self.count * other.count / count)
        new = np.vstack([*([] if self.triangular else [self.factor]), other.factor, between])
        if len(new) <= width and not self.triangular:
            return Root(count, mean, new)
        top = self.factor if self.triangular else np.zeros((width, width))
        return Root(count, mean, lapack.dtpqrt(0, min(16, width), top, new)[0], triangular=True)


def root_of(rows: Rows, job: Job) -> Root:
    ops = ops_for(job)
    size = ROOT_ROWS if job.device is None else ops.tiling(ChunkPlan(rows), job, 0).chunk
    return reduce(
        add, (_centred(chunk, ops) for _, chunk in ops.chunks(rows, range(0, rows.count, size), size))
    )


def _centred(chunk: Chunk, ops: Ops) -> Root:
    factor = ops.put(chunk.toarray() if chunks.is_sparse(chunk) else chunk, np.float64)
    origin, count = factor[0], len(factor)
    factor = factor - origin
    shift = factor.mean(0)
    factor -= shift
    if ops.xp is not np:  # only a triangle leaves the device
        factor = factor.geqrf()[0][: factor.shape[1]].triu()
    return Root(count, ops.get(origin + shift), ops.get(factor))

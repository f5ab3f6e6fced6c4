"""The Bures and Wasserstein distances between two samples in a kernel's feature space."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from .._inputs.rows import Rows
from .._linalg.singular import nuclear_norm, squared_gap_between_roots
from .._linalg.symmetric import power
from .._operators.copies import gather
from .._operators.gram import Gram
from .._operators.kernels import Batch, Kernel
from .._operators.products import matrix_of
from .._operators.roots import root_of
from .._operators.summary import squared_gap, summarise
from .._operators.validation import validation_pass
from .._runtime import planner
from .._runtime.errors import warn
from .._runtime.memory import MemoryEstimate, first_within, in_turn, smaller_counts, together
from .._runtime.resources import Job
from .._solvers.features import linear_features
from .._typing import Data

# Shares of the total variance, below which a squared distance has lost some of its digits, and nearly all.
_CANCELLED, _DROWNED = 1e-6, 1e-12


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

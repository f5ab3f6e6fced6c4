"""How far apart two samples are in a kernel's feature space."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from .._linalg.singular import nuclear_norm, squared_gap_between_roots
from .._linalg.symmetric import power
from .._operators.copies import gather
from .._operators.gram import Gram
from .._operators.kernels import Batch, Kernel
from .._operators.products import matrix_of
from .._operators.roots import root_of
from .._operators.summary import squared_gap, summarise
from .._operators.survey import survey
from .._rows.rows import Rows, rows_of
from .._runtime import planner
from .._runtime.errors import warn
from .._runtime.needs import Need, first_within, in_turn, smaller_counts, together
from .._runtime.resources import Job
from .._solvers.features import linear_features
from .._typing import Data

_PERMUTATIONS_AT_ONCE = 64
# Shares of the total variance, below which a squared distance has lost some of its digits, and nearly all.
_CANCELLED, _DROWNED = 1e-6, 1e-12


def mean_discrepancy(
    kernel: Kernel, domains: list[Rows], samples: list[Rows], draws: int, seed: int, job: Job
) -> tuple[float, float]:
    """The unbiased squared MMD of the samples, and its p-value over `draws` permutations."""
    n, m = (rows.count for rows in samples)
    plan = planner.permutation_test(samples, _PERMUTATIONS_AT_ONCE)
    _require_room(partial(planner.permutation_test, at_once=_PERMUTATIONS_AT_ONCE), domains, samples, job)
    # The samples were drawn before the survey could translate the source, and so keep their gap.
    settled = survey(kernel, domains, seed, job, must_vary=False).kernel.in_double()
    with job.holding(plan.resident):
        pooled = gather(settled, [rows.local() for rows in samples], job)
        gram = Gram(pooled, rows_of(pooled.rows, "both", domains[0].layout), _PERMUTATIONS_AT_ONCE, job)
    diagonal = pooled.diagonal()
    totals = gram.times(np.ones((n + m, 1)))[:, 0] - diagonal

    random, statistics = np.random.default_rng(seed), []
    for start in range(0, draws + 1, _PERMUTATIONS_AT_ONCE):
        marks = np.zeros((min(_PERMUTATIONS_AT_ONCE, draws + 1 - start), n + m))
        marks[:, :n] = 1
        shuffled = marks[1:] if start == 0 else marks  # the first split is the real one
        random.permuted(shuffled, axis=1, out=shuffled)
        within_source = np.einsum("ij,ji->i", marks, gram.times(marks.T)) - marks @ diagonal
        across = marks @ totals - within_source
        within_target = totals.sum() - within_source - 2 * across
        statistics.extend(within_source / (n * n - n) + within_target / (m * m - m) - 2 * across / (n * m))
    reached = np.count_nonzero(np.array(statistics) >= statistics[0] - 1e-12 * diagonal.mean())
    return float(statistics[0]), int(reached) / (draws + 1)


def squared_gaps(
    kernel: Kernel, domains: list[Rows], samples: list[Rows], seed: int, job: Job
) -> tuple[float, float]:
    """Between the means, and between the covariances: tr Ss + tr St - 2 tr (Ss^(1/2) St Ss^(1/2))^(1/2)."""
    linear = _has_few_features(kernel, samples)
    plan = planner.bures(samples, linear)
    _require_room(lambda some: planner.bures(some, _has_few_features(kernel, some)), domains, samples, job)
    kernel, moved = survey(kernel, domains, seed, job, must_vary=False)[:2]
    kernel = kernel.in_double()
    with job.holding(plan.resident):
        near = [replace(samples[0], translation=moved[0].translation), samples[1]]
        means, traces, cross = (_in_input_space if linear else _by_kernels)(kernel, near, job)
        covariances = traces - 2 * nuclear_norm(cross, job.spare)
        del cross
    if kernel.function == "linear" and covariances < _CANCELLED * traces:
        if (need := planner.roots(samples)).size <= job.spare:
            means, covariances = _by_roots(samples, job)
        elif covariances < _DROWNED * traces:
            warn(
                f"the distance between the covariances is below {math.sqrt(_DROWNED * traces):.2g}, where "
                "round-off hides it: rescale any very large columns, or pass "
                f'max_memory="{job.enough_for(need)}"'
            )
    if moved[0].translation is not None:
        means = squared_gap(*(rows.reduce(summarise, job) for rows in domains))
    return max(0.0, means), max(0.0, covariances)


def _has_few_features(kernel: Kernel, samples: list[Rows]) -> bool:
    layout, longest = samples[0].layout, max(rows.count for rows in samples)
    return kernel.function == "linear" and layout.storage == "dense" and 3 * layout.width < longest


def _require_room(
    plan: Callable[[list[Rows]], planner.Plan], domains: list[Rows], samples: list[Rows], job: Job
) -> None:
    def need(some: list[Rows]) -> Need:
        return in_turn(together(plan(some)), planner.surveying(domains))

    def fewer_rows() -> Iterator[tuple[str, Need]]:
        for size in smaller_counts(max(rows.count for rows in samples), 32):
            yield f"pass max_rows={size}", need([rows.distinct_sample(size, 0) for rows in domains])

    if (asked := need(samples)).size > job.spare:
        job.require(asked, "the distance between these rows", first_within(fewer_rows(), job.spare))


def _by_roots(samples: list[Rows], job: Job) -> tuple[float, float]:
    """Slower, but right where columns differ in scale by many orders of magnitude."""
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
    """The singular values of Cts are those of St^(1/2) Ss^(1/2)."""
    source, target = (rows.local() for rows in samples)

    def mean_and_trace(batch: Batch, rows: Rows) -> tuple[float, float]:
        shares = rows.shares()
        mean = float(shares @ Gram(batch, rows, 8, job).times(shares[:, None])[:, 0])
        return mean, float(batch.diagonal().mean()) - mean

    means, traces = np.sum([mean_and_trace(gather(kernel, [r], job), r) for r in (source, target)], axis=0)
    cross = matrix_of(kernel, target, source, job)
    means -= 2 * cross.mean()
    cross -= cross.mean(axis=0)
    cross -= cross.mean(axis=1)[:, None]
    cross /= math.sqrt(cross.size)
    return float(means), float(traces), cross

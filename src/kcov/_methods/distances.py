"""How far apart two samples are in a kernel's feature space."""

import math
from dataclasses import replace

import numpy as np

from .._linalg.singular import nuclear_norm, squared_gap_between_roots
from .._linalg.symmetric import power
from .._operators.copies import gather
from .._operators.gram import Gram
from .._operators.kernels import Batch, Kernel
from .._operators.products import matrix_of
from .._operators.roots import root_of
from .._operators.summary import summarise
from .._operators.survey import survey
from .._rows.rows import Rows, rows_of
from .._runtime import planner
from .._runtime.errors import warn
from .._runtime.needs import in_turn, together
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
    job.require(in_turn(together(plan), planner.surveying(domains)), "this test", "lower max_rows")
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
    layout, longest = domains[0].layout, max(rows.count for rows in samples)
    linear = kernel.function == "linear" and layout.storage == "dense" and 3 * layout.width < longest
    plan = planner.bures(samples[0], samples[1], linear)
    job.require(in_turn(together(plan), planner.surveying(domains)), "this distance", "pass max_rows")
    kernel, moved, _ = survey(kernel, domains, seed, job, must_vary=False)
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
        source, target = (rows.reduce(summarise, job) for rows in domains)
        means = float(np.sum((source.mean - target.mean) ** 2))
    return max(0.0, means), max(0.0, covariances)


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

"""How far apart two samples are in a kernel's feature space."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import svdvals

from .._linalg.symmetric import power
from .._operators.bandwidth import checked_kernel
from .._operators.gram import Gram, gram_workspace
from .._operators.kernels import Batch, Kernel
from .._operators.products import gather, gathered_bytes, matrix_of, product_bytes
from .._operators.summary import summarise
from .._operators.survey import require_two_rows, survey, survey_bytes
from .._rows.opening import open_together
from .._rows.rows import Rows, rows_of
from .._runtime import checks
from .._runtime.resources import Job
from .._solvers.features import linear_features
from .._typing import Data, KernelFunction
from .settings import DEFAULT_MEMORY, default_threads

_PERMUTATIONS_AT_ONCE = 64


class MMDResult(NamedTuple):
    """The outcome of `kcov.mmd`."""

    statistic: float
    pvalue: float


def mmd(
    X_source: Data,
    X_target: Data,
    kernel: str | KernelFunction = "rbf",
    *,
    gamma: float | None = None,
    degree: int = 3,
    coef0: float = 1.0,
    n_permutations: int = 499,
    max_rows: int | None = 5000,
    random_state: object = 0,
    max_memory: int | str = DEFAULT_MEMORY,
    n_threads: int | None = None,
) -> MMDResult:
    """The maximum mean discrepancy, and a permutation test of whether both samples share one distribution.

    Parameters
    ----------
    X_source, X_target : rows
    kernel, gamma, degree, coef0, random_state, max_memory, n_threads
        As for the models.
    n_permutations : int, default 499
        The smallest p-value is 1 / (n_permutations + 1).
    max_rows : int or None, default 5000
        A larger domain is sampled down to this, as the cost is quadratic.

    Returns
    -------
    statistic : float
        The unbiased estimate of the squared distance between the mean embeddings. It can be negative.
    pvalue : float
    """
    draws, seed = checks.whole_number(n_permutations, "n_permutations"), checks.seed(random_state)
    asked = checked_kernel(kernel, gamma, degree, coef0)
    domains, samples = _open(X_source, X_target, kernel, max_rows, seed)
    n, m = (rows.count for rows in samples)
    held = sum(map(gathered_bytes, samples)) + 48 * (n + m) * _PERMUTATIONS_AT_ONCE
    tiles = 2 * sum(gram_workspace(rows, None, _PERMUTATIONS_AT_ONCE).least() for rows in samples)
    with Job(max_memory, default_threads(kernel, n_threads)) as job:
        job.require(max(held + tiles, survey_bytes(domains)), "this test", "lower max_rows")
        # The samples were drawn before the survey could translate the source, and so keep their gap.
        settled = survey(asked, domains, seed, job, must_vary=False).kernel.in_double()
        with job.holding(held):
            pooled = gather(settled, [rows.local() for rows in samples], job)
            gram = Gram(
                pooled, 0, rows_of(pooled.rows, "both", domains[0].layout), _PERMUTATIONS_AT_ONCE, job
            )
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
            statistics.extend(
                within_source / (n * n - n) + within_target / (m * m - m) - 2 * across / (n * m)
            )
    reached = np.count_nonzero(np.array(statistics) >= statistics[0] - 1e-12 * diagonal.mean())
    return MMDResult(float(statistics[0]), int(reached) / (draws + 1))


def bures_distance(
    X_source: Data,
    X_target: Data,
    kernel: str | KernelFunction = "rbf",
    *,
    gamma: float | None = None,
    degree: int = 3,
    coef0: float = 1.0,
    max_rows: int | None = None,
    random_state: object = 0,
    max_memory: int | str = DEFAULT_MEMORY,
    n_threads: int | None = None,
) -> float:
    """The Bures distance between two samples' covariances in feature space.

    Its square is tr Ss + tr St - 2 tr (Ss^(1/2) St Ss^(1/2))^(1/2), for covariances divided by N.
    It costs N^3, but is linear in N for the linear kernel on dense rows.

    Parameters
    ----------
    X_source, X_target : rows
    kernel, gamma, degree, coef0, random_state, max_memory, n_threads
        As for the models.
    max_rows : int, optional
        A larger domain is sampled down to this. Smaller samples give larger distances.
    """
    job = Job(max_memory, default_threads(kernel, n_threads))
    asked = checked_kernel(kernel, gamma, degree, coef0)
    return math.sqrt(_squared_gaps(X_source, X_target, asked, max_rows, checks.seed(random_state), job)[1])


def wasserstein_distance(
    X_source: Data,
    X_target: Data,
    kernel: str | KernelFunction = "rbf",
    *,
    gamma: float | None = None,
    degree: int = 3,
    coef0: float = 1.0,
    max_rows: int | None = None,
    random_state: object = 0,
    max_memory: int | str = DEFAULT_MEMORY,
    n_threads: int | None = None,
) -> float:
    """The 2-Wasserstein distance between Gaussians with the samples' means and covariances in feature space.

    Its square is that of `bures_distance`, whose parameters it takes, plus that of the gap between the means.
    """
    job = Job(max_memory, default_threads(kernel, n_threads))
    asked = checked_kernel(kernel, gamma, degree, coef0)
    return math.sqrt(sum(_squared_gaps(X_source, X_target, asked, max_rows, checks.seed(random_state), job)))


def _open(
    source: Data, target: Data, kernel: object, max_rows: object, seed: int
) -> tuple[list[Rows], list[Rows]]:
    domains = open_together({"X_source": source, "X_target": target}, kernel)
    for rows in domains:
        require_two_rows(rows)
    if max_rows is None:
        return domains, domains
    size = checks.whole_number(max_rows, "max_rows", least=2)
    return domains, [rows.distinct_sample(size, seed + index) for index, rows in enumerate(domains)]


def _squared_gaps(
    X_source: Data, X_target: Data, kernel: Kernel, max_rows: object, seed: int, job: Job
) -> tuple[float, float]:
    """Between the means, and between the covariances."""
    domains, samples = _open(X_source, X_target, kernel.function, max_rows, seed)
    layout, (n, m) = domains[0].layout, (rows.count for rows in samples)
    linear = kernel.function == "linear" and layout.storage == "dense" and 3 * layout.width < max(n, m)
    held = 64 * layout.width**2 if linear else 8 * n * m + 1024 * (n + m) + sum(map(gathered_bytes, samples))
    with job:
        tiles = 2 * product_bytes(samples[0], samples[1], None, 8) + 2**20
        job.require(max(held + tiles, survey_bytes(domains)), "this distance", "pass max_rows")
        kernel, moved, _ = survey(kernel, domains, seed, job, must_vary=False)
        kernel = kernel.in_double()
        with job.holding(held):
            samples = [replace(samples[0], translation=moved[0].translation), samples[1]]
            means, traces, cross = (_in_input_space if linear else _by_kernels)(kernel, samples, job)
        fidelity = svdvals(cross.T, overwrite_a=True, check_finite=False).sum()
        if moved[0].translation is not None:
            source, target = (rows.reduce(summarise, job) for rows in domains)
            means = float(np.sum((source.mean - target.mean) ** 2))
    return max(0.0, means), max(0.0, traces - 2 * float(fidelity))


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
        mean = float(shares @ Gram(batch, 0, rows, 8, job).times(shares[:, None])[:, 0])
        return mean, float(batch.diagonal().mean()) - mean

    means, traces = np.sum([mean_and_trace(gather(kernel, [r], job), r) for r in (source, target)], axis=0)
    cross = matrix_of(kernel, target, source, job)
    means -= 2 * cross.mean()
    cross -= cross.mean(axis=0)
    cross -= cross.mean(axis=1)[:, None]
    cross /= math.sqrt(cross.size)
    return float(means), float(traces), cross

"""Resolving a kernel on data: its default gamma, its centre and its working precision."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from operator import add

import numpy as np
from scipy.linalg import block_diag

from .._inputs.rows import Rows, call_beside, joined
from .._runtime import checks
from .._runtime.planner import PROBE_ROWS
from .._runtime.resources import Job
from .kernels import NAMES, Kernel
from .ops import HOST
from .products import multiply
from .summary import Summary, TameRows, summarise, tame_summary

_DISTANCE_SAMPLE = 512
# |a|^2 + |b|^2 - 2ab errs by about epsilon x gamma x the rows' squared distance from the centre.
SINGLE_REACH = 30
_DOUBLE_REACH = 1e5


def checked_kernel(kernel: object, gamma: object, degree: object, coef0: object) -> Kernel:
    if isinstance(kernel, str) and kernel == "precomputed":
        raise ValueError(
            'kernel="precomputed" is not supported: with a Gram matrix G over all rows, pass '
            "kernel=lambda a, b: G[np.ix_(a, b)] and give row indices in place of the rows"
        )
    if isinstance(degree, float) and degree.is_integer():
        degree = int(degree)
    if (power := checks.whole_number(degree, "degree")) > 1000:
        raise ValueError(f"degree must be at most 1000, but is {degree!r}")
    return Kernel(
        kernel if callable(kernel) else checks.one_of(kernel, "kernel", NAMES),
        None if gamma is None else checks.positive_number(gamma, "gamma"),
        power,
        checks.finite_number(coef0, "coef0"),
    )


def summary_for(kernel: Kernel, rows: Rows, job: Job) -> Summary:
    """The rows' summary. It leaves out wild rows if the kernel fades with distance, and so ignores them."""
    fades = kernel.function in ("rbf", "exponential", "laplacian")
    return tame_summary(rows, job) if fades else rows.reduce(summarise, job)


def resolve(
    kernel: Kernel, domains: Sequence[Rows], summaries: Sequence[Summary], seed: int, job: Job
) -> Kernel:
    """A named kernel with its gamma, centre and precision resolved on the data.

    The linear kernel comes back centred too, which changes no covariance.
    """
    name, layout, pooled = kernel.function, domains[0].layout, reduce(add, summaries)
    if name == "cosine":
        return replace(kernel, gamma=None, single=layout.single)
    sparse = layout.storage == "sparse"
    centred = name in ("linear", "rbf", "exponential") or (name == "laplacian" and sparse)
    with np.errstate(over="ignore"):
        uncentred = pooled.mean[~pooled.filled] if centred else pooled.mean
        radius = pooled.variance + pooled.wild / (pooled.weight or 1) + float(uncentred @ uncentred)
    if pooled.varies and not (pooled.variance > 1e-280 and radius < 1e280):
        names = " and ".join(rows.name for rows in domains)
        raise ValueError(f"the squares of the values in {names} are beyond float64's range: rescale them")
    if centred and pooled.filled.any():
        centre, indices = pooled.mean[pooled.filled], np.flatnonzero(pooled.filled)
        columns = indices if pooled.columns is None else pooled.columns[indices].astype(np.intp)
        kernel = replace(
            kernel,
            centre=centre.astype(np.float32).astype(np.float64) if layout.single else centre,
            centre_columns=columns if sparse else None,
        )

    gamma = None if name == "linear" else kernel.gamma
    if gamma is None and name != "linear":
        typical = radius if name == "poly" else 2 * pooled.variance
        if name in ("laplacian", "chi2"):
            typical = _mean_distance(kernel, domains, summaries, seed, job) or math.sqrt(typical)
        elif name == "exponential":
            typical = math.sqrt(typical)
        gamma = 1 / (typical or 1)
    reach = (gamma or 0) * radius
    single = layout.single and 1e-20 < radius < 1e20
    if name == "rbf":
        single = single and reach < SINGLE_REACH
    elif name == "exponential":
        single = single and (gamma or 0) * math.sqrt(radius) < math.sqrt(SINGLE_REACH)
    elif name == "poly":
        single = single and abs(kernel.degree * math.log10(reach + abs(kernel.coef0) or 1)) < 10
    elif name != "linear":
        # Sparse distances are corrections to |a| + |b|, which cancel.
        single = single and not sparse
        reach = (gamma or 0) * math.sqrt(radius) * sparse
    # The exponential kernel's tiles recompute the entries that cancel, one by one.
    direct = name not in ("linear", "poly", "exponential") and reach > _DOUBLE_REACH
    return replace(kernel, gamma=gamma, single=single, mode="direct" if direct else "plain")


def _mean_distance(
    kernel: Kernel, domains: Sequence[Rows], summaries: Sequence[Summary], seed: int, job: Job
) -> float:
    """The mean of the kernel's own distance over ordered pairs of the pooled rows, from samples."""
    portions = np.array([rows.total_weight for rows in domains])
    samples = [rows.sample(max(16, 2 * _DISTANCE_SAMPLE // max(2, len(domains))), seed) for rows in domains]
    samples = [
        _tame(rows) if summary.wild else rows for rows, summary in zip(samples, summaries, strict=True)
    ]
    means = call_beside(samples, partial(_mean_exponents, replace(kernel, gamma=1.0, mode="exponent")), job)
    portions /= portions.sum()
    return max(0.0, -float(portions @ means @ portions))


def _tame(sample: Rows) -> Rows:
    """A sample without its wild rows."""
    sample = sample.local()
    bulk = TameRows.of(sample.sample(PROBE_ROWS, 0).read(0, PROBE_ROWS))
    squares = np.concatenate([bulk.squares(chunk, HOST) for chunk in sample.chunks(PROBE_ROWS)])
    return sample.take(kept := np.flatnonzero(squares <= bulk.limit), sample.shares()[kept])


def _mean_exponents(kernel: Kernel, *samples: Rows, job: Job) -> list[list[float]]:
    if len(samples) > 2:  # one product, as there may be many pairs
        pool, averaging = joined(samples), block_diag(*(rows.shares()[:, None] for rows in samples))
        sums = np.zeros(averaging.shape)
        multiply(kernel, pool, pool, averaging, job, sums, stage="")
        return (averaging.T @ sums).tolist()

    def mean(first: Rows, second: Rows) -> float:
        out = np.zeros((first.count, 1))
        multiply(kernel, first, second, second.shares()[:, None], job, out, stage="")
        return float(first.shares() @ out[:, 0])

    return [[mean(first, second) for second in samples] for first in samples]

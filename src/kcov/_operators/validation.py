"""What a fit checks of its domains, and of the kernel on them, before it solves anything."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigvalsh

from .._inputs import chunks
from .._inputs.rows import Rows, call_beside, joined
from .._runtime.errors import warn
from .._runtime.planner import PROBE_ROWS
from .._runtime.resources import Job
from .bandwidth import resolve, summary_for
from .callables import evaluate
from .kernels import UNIT_DIAGONAL, Kernel
from .maps import KernelMap
from .products import matrix_of, multiply
from .summary import Summary, moved_onto, squared_gap

_NEIGHBOUR_SAMPLE = 512
_CLEARLY = 1e-4  # of the largest value: more than round-off explains, even in float32
_DOMAIN_NAMES = {"X_source": "X_source (the source domain)", "X_target": "X_target (the target domain)"}


def _title(rows: Rows) -> str:
    return _DOMAIN_NAMES.get(rows.name, rows.name)


def require_two_rows(rows: Rows) -> None:
    if rows.weighted_count < 2:
        amount = "only one row (1 sample)" if rows.weighted_count else "no rows"
        weighted = " of positive weight" if rows.count > 1 else ""
        raise ValueError(f"{_title(rows)} has {amount}{weighted}, but a covariance needs at least 2")


class ValidationResult(NamedTuple):
    kernel: Kernel  # resolved on the data
    domains: list[Rows]
    summaries: list[Summary]  # none for samples that are not a table


def validation_pass(
    kernel: Kernel,
    domains: Sequence[Rows],
    seed: int,
    job: Job,
    must_vary: bool = True,
    move: Callable[[Rows, Summary, Summary], Rows] | None = None,
) -> ValidationResult:
    """The resolved kernel, the domains and their summaries, from one validation pass over every row.

    It refuses what has no covariance. `move` brings each domain onto the last.
    """
    domains = list(domains)
    tabular = domains[0].layout.storage != "samples"
    summaries = [summary_for(kernel, rows, job) for rows in domains] if tabular else []
    for index, rows in enumerate(domains if must_vary else []):
        if not (summaries[index].varies if tabular else _kernel_varies(kernel, rows, job)):
            raise ValueError(f"all rows of {_title(rows)} are equal, so it has no covariance")

    for index, summary in enumerate(summaries[:-1]):
        # No covariance under the linear kernel can tell such a move.
        if move or (kernel.function == "linear" and _no_common_centre(summary, summaries[-1])):
            moved = (move or moved_onto)(domains[index], summary, summaries[-1])
            summaries[index] = _summary_after_move(kernel, domains[index], moved, summary, job)
            domains[index] = moved

    gamma_given = kernel.gamma is not None
    if callable(kernel.function):
        kernel = replace(kernel, gamma=None)
    else:
        kernel = resolve(kernel, domains, summaries, seed, job)
    if callable(kernel.function) or (kernel.function == "poly" and kernel.coef0 < 0):
        samples = [rows.sample(-(-2 * PROBE_ROWS // max(2, len(domains))), seed) for rows in domains]
        kernel = replace(kernel, coarse=call_beside(samples, partial(_probe, kernel), job))
    if gamma_given and kernel.function in UNIT_DIAGONAL:
        _warn_if_narrow(kernel, domains[-1], seed, job)
    return ValidationResult(kernel, domains, summaries)


def _summary_after_move(kernel: Kernel, given: Rows, rows: Rows, before: Summary, job: Job) -> Summary:
    """The summary of the moved `rows`. Dense ones as they were given need no further pass for it."""
    if rows is given:
        return before
    if rows.layout.storage == "sparse" or given.step or given.translation is not None:
        return summary_for(kernel, rows, job)
    assert rows.translation is not None
    return replace(before, mean=before.mean + rows.translation[1])


def _no_common_centre(source: Summary, target: Summary) -> bool:
    return 1e3 * min(source.variance, target.variance) < squared_gap(source, target) < np.inf


def _kernel_varies(kernel: Kernel, rows: Rows, job: Job) -> bool:
    """Whether any sample differs from the first, by k(x, first): they may have no equality of their own."""
    rows = rows.without_zero_weights()
    towards_first = KernelMap.of(kernel.batch(rows.read(0, 1)), np.ones((1, 1)))
    with_itself = towards_first.values(rows.take(np.arange(1)), job)[0, 0]
    for chunk in rows.chunks(16):
        if (towards_first.at_once(chunk) != with_itself).any():
            return True
    # A first sample of zeros is orthogonal to all others, yet differs from them.
    return bool(np.ptp(matrix_of(kernel, rows.sample(PROBE_ROWS, 0), None, job)))


def _probe(kernel: Kernel, *samples: Rows, job: Job) -> bool:
    """Whether the kernel's values have only float32's precision. Refuses one that is no inner product."""
    rows = joined(samples)
    if callable(kernel.function):
        gram = evaluate(kernel.function, rows.data, rows.data)
    else:
        gram = matrix_of(kernel.in_double(), rows, None, job)
    widened = rows.layout.single and not (np.frexp(gram)[0] * 2**24 % 1).any()
    coarse, gram = chunks.is_single(gram.dtype) or widened, gram.astype(np.float64)
    largest = np.abs(gram).max()
    if np.abs(gram - gram.T).max() > _CLEARLY * largest:
        raise ValueError("the kernel is not symmetric: k(a, b) differs from k(b, a)")
    centred = gram - gram.mean(axis=0) - gram.mean(axis=1)[:, None] + gram.mean()
    for values in (eigvalsh(gram), eigvalsh(centred)):
        if values[0] < -_CLEARLY * max(values[-1], largest):
            raise ValueError(
                f"the kernel is not positive semi-definite: its matrix on {rows.count} of the rows "
                f"has eigenvalues from {values[0]:.3g} to {values[-1]:.3g}"
            )
    return coarse


def _warn_if_narrow(kernel: Kernel, rows: Rows, seed: int, job: Job) -> None:
    others = rows.weighted_count - 1
    sample = rows.without_zero_weights().distinct_sample(_NEIGHBOUR_SAMPLE, seed)
    mean = call_beside([sample], partial(_mean_between_rows, kernel), job)
    if mean < min(0.25 / others, 0.02):
        warn(
            f"gamma={kernel.gamma:.3g} looks too large: the kernel matrix of {rows.name} is nearly the "
            f"identity, with a mean of {mean:.1g} off its diagonal. gamma=None follows the data's scale"
        )


def _mean_between_rows(kernel: Kernel, rows: Rows, *, job: Job) -> float:
    sums = np.zeros((rows.count, 1))
    multiply(kernel, rows, rows, np.ones((rows.count, 1)), job, sums, stage="")
    return max(0.0, float(sums.mean() - 1) / (rows.count - 1))

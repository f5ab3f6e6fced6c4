"""The maximum mean discrepancy (Gretton et al., 2012), and its permutation test."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial

import numpy as np

from .._inputs import chunks
from .._inputs.rows import Rows, rows_of
from .._operators.copies import gather
from .._operators.gram import Gram
from .._operators.kernels import Batch, Kernel
from .._operators.validation import validation_pass
from .._runtime import planner
from .._runtime.errors import warn
from .._runtime.memory import in_turn, together
from .._runtime.resources import Job
from .._typing import Array, Chunk
from .bures import require_room
from .series import Series, dependence_lags, independent_blocks, looks_sorted

_PERMUTATIONS_AT_ONCE = 64
_LAG_TILE = 48  # rows
_SCALED_AT_ONCE = 2**14  # numbers


def mean_discrepancy(
    kernel: Kernel, domains: list[Rows], samples: list[Rows], draws: int, seed: int, job: Job
) -> tuple[float, float]:
    """The unbiased squared MMD of the samples, and its p-value over `draws` permutations.

    Where neighbouring rows are alike, the test exchanges blocks of rows that lie far enough apart.
    """
    counts = [rows.count for rows in samples]
    require_room(partial(_plan, kernel), domains, samples, job)
    # The samples were drawn before the validation pass could translate the source, and so keep their gap.
    # Rows that are to be scaled only need checking here, for which the RBF kernel draws no sample.
    checking = Kernel("rbf") if _drops_units(kernel) else kernel
    resolved = validation_pass(checking, domains, seed, job, must_vary=False).kernel.in_double()
    with job.holding(_plan(kernel, samples).resident):
        local = [rows.local() for rows in samples]
        pooled = _unitless(kernel, local, seed, job) if _drops_units(kernel) else gather(resolved, local, job)
        del local
        gram = Gram(pooled, rows_of(pooled.rows, "both", domains[0].layout), _PERMUTATIONS_AT_ONCE, job)
    diagonal, random = pooled.diagonal(), np.random.default_rng(seed)
    spans = slice(0, counts[0]), slice(counts[0], sum(counts))
    sums = gram.times(np.repeat(np.eye(2), counts, axis=0))
    series = [_as_series(pooled, span, sums[span, side] - diagonal[span]) for side, span in enumerate(spans)]
    statistic = (
        sum(
            (sums[span, side].sum() - diagonal[span].sum()) / (count**2 - count)
            for side, (span, count) in enumerate(zip(spans, counts, strict=True))
        )
        - 2 * sums[spans[0], 1].mean() / counts[1]
    )

    source, target = independent_blocks(counts, dependence_lags(series))
    blocks = np.vstack([source, counts[0] + target])
    within_blocks = diagonal[blocks[:, 0]] if blocks.shape[1] == 1 else _block_means(pooled, blocks)
    statistics = np.concatenate(
        list(_split_statistics(gram, blocks, within_blocks, len(source), draws, random))
    )
    pvalue = np.count_nonzero(statistics >= statistics[0] - 1e-12 * diagonal.mean()) / (draws + 1)
    if pvalue > 0.01 and (names := [r.name for r, s in zip(samples, series, strict=True) if looks_sorted(s)]):
        warn(
            f"the rows of {' and '.join(names)} are alike over long stretches, so mmd takes them for a "
            f"series with only {len(blocks)} independent parts. If they are merely sorted, shuffle them"
        )
    return float(statistic), float(pvalue)


def _drops_units(kernel: Kernel) -> bool:
    return kernel.gamma is None and kernel.function in ("rbf", "laplacian", "exponential")


def _plan(kernel: Kernel, samples: list[Rows]) -> planner.Plan:
    resident, working = planner.permutation_test(samples, _PERMUTATIONS_AT_ONCE)
    if _drops_units(kernel):  # the scaled rows are validated while they are held
        sums = together(planner.summary_plan(rows).least() for rows in samples)
        working = in_turn(working, sums + planner.summaries(samples))
    return planner.Plan(resident, working)


def _unitless(kernel: Kernel, samples: list[Rows], seed: int, job: Job) -> Batch:
    """The pooled rows with all columns on one scale, which must not depend on the domain labels."""
    layout = replace(samples[0].layout, single=False)
    table = gather(Kernel("linear"), samples, job).rows
    remove_units(table, float(np.finfo(np.float32 if any(rows.single for rows in samples) else float).eps))
    kernel = validation_pass(kernel, [rows_of(table, "both", layout)], seed, job, must_vary=False).kernel
    # Dense columns are centred already, and so need no second copy.
    return (replace(kernel, centre=None) if layout.storage == "dense" else kernel).batch(table)


def _tile(pooled: Batch, first: int, second: int, shape: tuple[int, int]) -> Array:
    """The kernel matrix between the rows from `first` on and those from `second` on."""
    tile = np.empty(shape)
    pooled.block(second, second + shape[1]).fill(pooled.operand, first, tile)
    return tile


def _as_series(pooled: Batch, span: slice, sums: Array) -> Series:
    """One domain's rows as a series in feature space. `sums` has each row's sum of k with the others."""
    count = len(sums)
    means = sums / (count - 1)
    means -= means.mean() / 2

    @cache
    def products(lag: int) -> Array:
        starts = range(span.start, span.stop - lag, _LAG_TILE)
        sizes = (min(_LAG_TILE, span.stop - lag - start) for start in starts)
        values = [
            _tile(pooled, s, s + lag, (n, n)).diagonal().copy() for s, n in zip(starts, sizes, strict=True)
        ]
        return np.concatenate(values) - means[:-lag] - means[lag:]

    return Series(count, products)


def _block_means(pooled: Batch, blocks: Array) -> Array:
    """The mean kernel value within each block of neighbouring rows, (blocks,)."""
    length = blocks.shape[1]
    strips = [(start, min(_LAG_TILE, length - start)) for start in range(0, length, _LAG_TILE)]
    sums = [
        sum(_tile(pooled, first, first + start, (length, size)).sum() for start, size in strips)
        for first in blocks[:, 0].tolist()
    ]
    return np.array(sums) / length**2


def _split_statistics(
    gram: Gram, blocks: Array, within_blocks: Array, n: int, draws: int, random: np.random.Generator
) -> Iterator[Array]:
    """The unbiased squared MMD between the means of `n` blocks and of the rest, a batch of splits at a time.

    The first split is the real one, and `draws` random ones follow. `within_blocks` is from `_block_means`.
    """

    def times(marks: Array) -> Array:
        """The product of `marks`, (splits, blocks), with the kernel matrix of the blocks' means."""
        weights = np.zeros((gram.count, len(marks)))
        weights[blocks] = marks.T[:, None]
        return gram.times(weights)[blocks].sum(axis=1).T / blocks.shape[1] ** 2

    m, totals = len(blocks) - n, times(np.ones((1, len(blocks))))[0] - within_blocks
    for start in range(0, draws + 1, _PERMUTATIONS_AT_ONCE):
        marks = np.zeros((min(_PERMUTATIONS_AT_ONCE, draws + 1 - start), n + m))
        marks[:, :n] = 1
        shuffled = marks[1:] if start == 0 else marks
        random.permuted(shuffled, axis=1, out=shuffled)
        within_source = np.einsum("ij,ij->i", marks, times(marks)) - marks @ within_blocks
        across = marks @ totals - within_source
        within_target = totals.sum() - within_source - 2 * across
        yield within_source / (n * n - n) + within_target / (m * m - m) - 2 * across / (n * m)


def remove_units(table: Chunk, epsilon: float) -> None:
    """Divides each column of a float64 table, in place, by its variance over its mean absolute deviation.

    For a normal column that is 1.25 standard deviations. For a rare flag or word it is half its usual
    value, where the standard deviation would let the rarest drown the others. Dense columns are centred too.
    A column that varies by no more than the input's rounding error, `epsilon`, becomes zero.
    """
    if chunks.is_sparse(table):
        _in_sparse_table(table, epsilon)
        return
    origin = table[0].copy()
    table -= origin
    table -= table.mean(axis=0)
    parts = np.array_split(table, min(len(table), 1 + table.size // _SCALED_AT_ONCE))
    absolute, squared = sum(np.abs(part).sum(axis=0) for part in parts), np.einsum("ij,ij->j", table, table)
    table *= _factors(np.asarray(absolute), squared, epsilon * np.abs(origin))


def _in_sparse_table(table: Chunk, epsilon: float) -> None:
    count, used = table.shape[0], np.unique(table.indices)

    def entries() -> Iterator[tuple[Array, Array]]:
        for start in range(0, table.nnz, _SCALED_AT_ONCE):
            part = slice(start, start + _SCALED_AT_ONCE)
            yield used.searchsorted(table.indices[part]), table.data[part]

    means, zeros = np.zeros(len(used)), np.full(len(used), float(count))
    for indices, values in entries():
        np.add.at(means, indices, values / count)
        np.subtract.at(zeros, indices, 1.0)
    absolute, squared = zeros * np.abs(means), zeros * means**2
    for indices, values in entries():
        np.add.at(absolute, indices, np.abs(values - means[indices]))
        np.add.at(squared, indices, (values - means[indices]) ** 2)
    # Summing the means one by one adds an error of its own.
    factors = _factors(absolute, squared, max(epsilon, count * 2.0**-53) * np.abs(means))
    for indices, values in entries():
        values *= factors[indices]


def _factors(absolute: Array, squared: Array, rounding: Array) -> Array:
    varies = squared > 2 * rounding * absolute
    return np.divide(absolute, squared, out=np.zeros(len(squared)), where=varies)

"""Comparing two tables column by column, and then the pairs of their columns."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy

from .._columns.steps import block_of, through
from .._inputs.rows import Rows, rows_of
from .._runtime.memory import MemoryEstimate, in_turn
from .._runtime.resources import Job
from .._typing import Array
from . import tables
from .column_tests import (
    LEAST_DISTANCE,
    PER_SHARE,
    Finding,
    Test,
    mean_test,
    of_gaps,
    of_numbers,
    of_shares,
    ranks,
)

_FALSE_ALARMS = 0.025  # among the columns, and again among the pairs
_BLOCK = 64  # columns
_LEAST_FILLED = 8  # cells of a mostly zero column, under which no change could show
_PAIRED_COLUMNS, _PAIRED_ROWS, _LISTED_PAIRS, _LEAST_CORRELATION = 1024, 4096, 20, 0.1
_CERTAIN = Test(0.0, 0.0)


class ColumnResult(NamedTuple):
    """What the comparison found in one column."""

    finding: Finding  # the largest that is beyond chance, or else that on its values
    moved: bool
    missing: float  # the change in the share of missing cells
    hidden: bool = False  # whether it would have moved if the rows were independent
    keeps_ranks: bool = False  # whether it holds numbers that at most a line moved


ABSENT = ColumnResult(Finding("absent", 1.0, PER_SHARE, _CERTAIN), moved=True, missing=1.0)


def compared(
    domains: list[Rows], seed: int, job: Job
) -> tuple[dict[int, ColumnResult], list[tuple[int, int, float, float]]]:
    """The result for each column, and the pairs of columns whose correlation changed, with its two values."""
    domains = tables.stored_by_zeros(domains)
    size = min(map(tables.sample_size, domains))
    held, sampling = tables.sampling_memory(domains, size)
    job.require(held + in_turn(sampling, *_working_memory(domains, size)), "the comparison")
    with job.holding(held):
        tables.refuse_bad_cells(domains, job)
    indices = [tables.sample_indices(rows, size, seed) for rows in domains]
    samples, layout = list(map(tables.sample_at, domains, indices)), domains[0].layout
    if layout.storage == "dense":
        used = np.setdiff1d(np.arange(layout.width), layout.left_out).astype(np.intp)
    else:
        filled = np.concatenate([rows.data.indices[rows.data.data != 0] for rows in samples])
        used, counts = np.unique(filled, return_counts=True)
        used = used[counts >= _LEAST_FILLED]
    results: dict[int, ColumnResult] = {}
    for start in range(0, len(used), _BLOCK):
        block = used[start : start + _BLOCK]
        found = _column_results(samples, indices, block, _FALSE_ALARMS / len(used))
        results.update(zip(block.tolist(), found, strict=True))
        job.report("comparing columns", len(results), len(used))
    steady = np.array([column for column, result in results.items() if result.keeps_ranks], np.intp)
    return results, _changed_pairs(samples, _evenly(steady, _PAIRED_COLUMNS), seed)


def _working_memory(domains: list[Rows], size: int) -> list[MemoryEstimate]:
    rows, width = sum(min(size, domain.count) for domain in domains), domains[0].layout.width
    paired = min(width, _PAIRED_COLUMNS)
    entries = sum(domain.entries(size) for domain in domains) * (domains[0].layout.storage == "sparse")
    reading = MemoryEstimate(tiles=2**21, sparse_entries=24 * entries)
    columns = MemoryEstimate(sampled_columns=rows * (48 * min(width, _BLOCK) + 200))
    ranked = min(rows, 2 * _PAIRED_ROWS) * paired
    pairs = MemoryEstimate(ranked_columns=32 * ranked, correlations=96 * paired**2)
    return [reading + columns, reading + pairs]


def _evenly(items: Array, most: int) -> Array:
    return items if len(items) <= most else items[np.linspace(0, len(items) - 1, most).astype(np.intp)]


def _column_results(
    samples: list[Rows], indices: list[Array], block: Array, level: float
) -> Iterator[ColumnResult]:
    layout = samples[0].layout
    categories = tuple(layout.categories[column] for column in block) if layout.categories else ()
    layout = replace(
        layout, storage="dense", width=len(block), columns=None, categories=categories, left_out=()
    )
    sides = [rows_of(block_of(rows.data, block), rows.name, layout) for rows in samples]
    columns = tables.typed(sides, [0 * drawn for drawn in indices])  # a counter is compared as any column is
    reasons = {note.column: note.kind for note in columns.left_out}
    winsorised = [through(columns.winsorise, rows.data) for rows in sides]
    for index in range(len(block)):
        gaps = [np.isnan(side[:, index]) for side in winsorised]
        values = [side[~missing, index] for side, missing in zip(winsorised, gaps, strict=True)]
        missing = of_gaps(gaps[0], gaps[1], level)
        if reasons.get(index) == "absent":
            finding = missing._replace(kind="absent", test=_CERTAIN)
            yield ColumnResult(finding, bool(missing.size), missing.size)
            continue
        is_category = bool(categories) and categories[index] is not None
        is_number = index in columns.movable or (index in reasons and not is_category)
        finding = (of_numbers if is_number else of_shares)(values[0], values[1], level)
        if index in reasons:
            finding = finding._replace(
                kind="stuck", gain=0.0, offset=np.nan if is_category else float(values[1][0])
            )
        findings = [finding, missing] if any(map(np.any, gaps)) else [finding]
        large = [found for found in findings if found.distance >= LEAST_DISTANCE]
        sure = [found for found in large if found.test.pvalue < level / len(findings)]
        hidden = not sure and any(found.test.if_shuffled < level / len(findings) for found in large)
        keeps_ranks = not is_category and all(found.kind in ("offset", "gain") for found in sure)
        largest = max(sure or [finding], key=lambda found: found.distance)
        yield ColumnResult(largest, bool(sure), missing.size, hidden, keeps_ranks)


def _normal_scores(values: Array) -> Array:
    """The normal scores of each column, (rows, columns): of variance 1 where present, and 0 where missing."""
    scores = np.zeros(values.shape)
    for index, column in enumerate(values.T):
        if (present := ~np.isnan(column)).any():
            normal = scipy.special.ndtri((ranks(column[present]) + 1) / 2)
            scores[present, index] = (normal - normal.mean()) / normal.std() if np.ptp(normal) else 0
    return scores


def _changed_pairs(samples: list[Rows], columns: Array, seed: int) -> list[tuple[int, int, float, float]]:
    """The pairs of columns whose correlation changed, each with its value in the source and in the target.

    They are correlations of each domain's normal scores, which no change in a single column alters.
    """
    if len(columns) < 2:
        return []
    sides = [
        _normal_scores(block_of(rows.distinct_sample(_PAIRED_ROWS, seed).read(0, _PAIRED_ROWS), columns))
        for rows in samples
    ]
    first, second = (side.T @ side / len(side) for side in sides)
    noise = sum(((side**2).T @ side**2 / len(side)) / len(side) for side in sides) + 1e-12
    scores = np.triu((second - first) ** 2 / noise * (abs(second - first) >= _LEAST_CORRELATION), 1)
    level, found = _FALSE_ALARMS / (len(columns) * (len(columns) - 1) / 2), []
    for a, b in zip(
        *np.unravel_index(np.argsort(-scores, axis=None)[:_LISTED_PAIRS], scores.shape), strict=True
    ):
        if not scores[a, b]:
            break
        # The first-order change of a correlation with each row. Products alone would overstate its noise.
        influences = [
            side[:, a] * side[:, b] - r[a, b] / 2 * (side[:, a] ** 2 + side[:, b] ** 2 - r[a, a] - r[b, b])
            for side, r in zip(sides, (first, second), strict=True)
        ]
        before, after = (float(r[a, b] / (np.sqrt(r[a, a] * r[b, b]) or 1)) for r in (first, second))
        # Fisher's test guards few rows, whose influences look too small for the pair that stands out.
        gap = np.ptp(np.arctanh(np.clip([before, after], -0.999, 0.999)))
        fisher = 2 * scipy.special.ndtr(-gap / np.sqrt(sum(1 / max(1, len(side) - 3) for side in sides)))
        if fisher < level and mean_test([np.concatenate(influences)], len(sides[0]), level).pvalue < level:
            found.append((int(columns[a]), int(columns[b]), before, after))
    return found

"""Comparing two tables column by column, and then the pairs of their columns."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import scipy

from .._columns.change import Change
from .._columns.profile import Profile
from .._columns.steps import block_of
from .._columns.testing import FALSE_ALARMS, means_differ
from .._columns.words import ColumnChange, Comparison
from .._inputs.rows import Rows, rows_of
from .._runtime.memory import MemoryEstimate, in_turn
from .._runtime.resources import Job
from .._typing import Array
from . import tables

_BLOCK_COLUMNS = 256  # columns
_LEAST_FILLED = 8  # cells of a mostly zero column, under which no change could show
_PAIRED_COLUMNS, _PAIRED_ROWS, _LISTED_PAIRS, _LEAST_CORRELATION = 1024, 4096, 20, 0.1
_KEEP_RANKS = ("none", "offset", "gain")


class Compared(NamedTuple):
    """What the comparison found, with columns by their names. `kcov.Changes` describes the fields."""

    columns: list[ColumnChange]
    words: dict[Any, str]
    distributions: dict[Any, dict[str, Any]]
    pairs: list[tuple[Any, Any, float, float]]
    inconclusive: list[Any]
    ids: list[Any]
    bands: list[tuple[Any, Any]]


def compared(domains: list[Rows], names: Sequence[Any], seed: int, job: Job) -> Compared:
    """The changes between samples of two tables, all of whose rows are checked."""
    domains = tables.stored_by_zeros(domains)
    size = min(map(tables.sample_size, domains))
    job.require(comparison_memory(domains), "the comparison")
    with job.holding(tables.sampling_memory(domains, size)[0]):
        tables.refuse_bad_cells(domains, job)
    indices = [tables.sample_indices(rows, size, seed) for rows in domains]
    samples = list(map(tables.sample_at, domains, indices))
    used, result, steady, runs = _used_columns(samples), Compared([], {}, {}, [], [], [], []), [], []
    for start in range(0, len(used), _BLOCK_COLUMNS):
        block = used[start : start + _BLOCK_COLUMNS]
        source, target = (_dense(rows, block) for rows in samples)
        change = Change.between(
            Profile.of(tables.LINEAR, source, indices[0], False), source, target, indices[1]
        )
        comparison = Comparison.of(change, source, target, share=len(block) / len(used))
        own = [names[column] for column in block.tolist()]
        records = [comparison.record(at, name) for at, name in enumerate(own)]
        result.columns.extend(records)
        for at in np.flatnonzero(comparison.moved).tolist():
            result.words[own[at]] = comparison.words(at, own)
            result.distributions[own[at]] = comparison.distribution(at)
        result.inconclusive.extend(own[at] for at in np.flatnonzero(comparison.hidden))
        result.ids.extend(own[at] for at in np.flatnonzero(comparison.ids))
        runs += [block[band[[0, -1]]].tolist() for band in comparison.bands() if len(band) > 1]
        is_number = np.array([levels is None for levels in comparison.categories]) & ~comparison.ids
        steady += block[is_number & [record.kind in _KEEP_RANKS for record in records]].tolist()
        job.report("comparing columns", len(result.columns), len(used))
    pairs = _changed_pairs(samples, _evenly(np.array(steady, np.intp), _PAIRED_COLUMNS), seed)
    return result._replace(
        pairs=[(names[a], names[b], before, after) for a, b, before, after in pairs],
        bands=[(names[first], names[last]) for first, last in _joined(runs)],
    )


def _used_columns(samples: list[Rows]) -> Array:
    if (layout := samples[0].layout).storage == "dense":
        return np.setdiff1d(np.arange(layout.width), layout.left_out).astype(np.intp)
    filled = np.concatenate([rows.data.indices[rows.data.data != 0] for rows in samples])
    used, counts = np.unique(filled, return_counts=True)
    return used[counts >= _LEAST_FILLED]


def _dense(sample: Rows, columns: Array) -> Rows:
    """Some columns of a sample, as a dense table of their own."""
    layout = sample.layout
    categories = tuple(layout.categories[column] for column in columns) if layout.categories else ()
    layout = replace(
        layout, storage="dense", width=len(columns), columns=None, categories=categories, left_out=()
    )
    return rows_of(block_of(sample.data, columns), sample.name, layout)


def _joined(runs: list[list[int]]) -> list[list[int]]:
    """The first and the last column of each band, in order, with those joined that a block's end has cut."""
    bands: list[list[int]] = []
    for first, last in sorted(runs):
        bands.append([bands.pop()[0] if bands and bands[-1][1] + 1 == first else first, last])
    return bands


def comparison_memory(domains: list[Rows]) -> MemoryEstimate:
    """The memory that `compared` takes, for tables that are stored by their zeros."""
    size = min(map(tables.sample_size, domains))
    held, sampling = tables.sampling_memory(domains, size)
    rows, width = sum(min(size, domain.count) for domain in domains), domains[0].layout.width
    paired, block = min(width, _PAIRED_COLUMNS), min(width, _BLOCK_COLUMNS)
    entries = sum(domain.entries(size) for domain in domains) * (domains[0].layout.storage == "sparse")
    reading = MemoryEstimate(tiles=2**21, sparse_entries=24 * entries)
    tests = 160 * min(rows * block, max(rows, 2**16))
    columns = MemoryEstimate(sampled_columns=rows * (72 * block + 200) + tests, correlations=200 * block**2)
    ranked = min(rows, 2 * _PAIRED_ROWS) * paired
    pairs = MemoryEstimate(ranked_columns=32 * ranked, correlations=96 * paired**2)
    return held + in_turn(sampling, reading + columns + pairs)


def _evenly(items: Array, most: int) -> Array:
    return items if len(items) <= most else items[np.linspace(0, len(items) - 1, most).astype(np.intp)]


def _normal_scores(values: Array) -> Array:
    """The normal scores of each column, (rows, columns): of variance 1 where present, and 0 where missing."""
    scores = np.zeros(values.shape)
    for index, column in enumerate(values.T):
        if (present := ~np.isnan(column)).any():
            _, indices, counts = np.unique(column[present], return_inverse=True, return_counts=True)
            normal = scipy.special.ndtri((counts.cumsum() - counts / 2) / counts.sum())[indices]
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
    level, found = FALSE_ALARMS / (len(columns) * (len(columns) - 1) / 2), []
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
        # In a series the squares are about as alike as the products, and one estimate is often too low.
        scored = (
            np.column_stack([own, side[:, [a, b]] ** 2]) for own, side in zip(influences, sides, strict=True)
        )
        pvalues, inflations = means_differ(*scored)
        error = np.sqrt(inflations.max() * sum(1 / max(1, len(side) - 3) for side in sides))
        if max(pvalues[0], 2 * scipy.special.ndtr(-gap / error)) < level:
            found.append((int(columns[a]), int(columns[b]), before, after))
    return found

"""Samples of a labelled domain in which every class and every source has its say."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from .._operators.copies import snapshot
from .._rows.labels import even_sample
from .._rows.rows import Rows, Step
from .._typing import Array, Chunk, Tensor

_AT_ONCE = 2**14


def codes_of(rows: Rows) -> Array:
    assert rows.labels is not None
    return rows.labels


def keeping(rows: Rows, places: Array, weights: Array | None = None) -> Rows:
    """Some rows with their labels and, unless others are given, their weights."""
    if weights is None and rows.weights is not None:
        weights = rows.weights[places]
    if len(places) == rows.count:
        return replace(rows, weights=weights)
    return replace(rows.take(places, weights), labels=None if rows.labels is None else rows.labels[places])


def counted(rows: Rows) -> Rows:
    """Without the rows of weight zero."""
    return rows if rows.weighted_count == rows.count else keeping(rows, np.flatnonzero(rows.shares()))


def by_class(rows: Rows, size: int, random: np.random.Generator) -> Rows:
    """About `size` rows, evenly from each class of each source, and weighted to stand for all.

    Rows whose labels are numbers to predict, in columns, count as one class.
    """
    if rows.count <= size:
        return rows
    codes = cells = codes_of(rows) if codes_of(rows).ndim == 1 else np.zeros(rows.count, np.intp)
    if rows.groups is not None:
        cells = codes * (int(rows.groups.max()) + 1) + rows.groups
    # No cell can give more than `size` rows, so the large ones are thinned first.
    odds = 2 * size / np.maximum(np.bincount(cells), 1)
    starts = range(0, rows.count, _AT_ONCE)
    pieces = ((start, odds[cells[start : start + _AT_ONCE]]) for start in starts)
    kept = np.concatenate([start + np.flatnonzero(random.random(len(own)) < own) for start, own in pieces])
    places = kept[even_sample(cells[kept], size, random)]
    places = np.union1d(places, _firsts_of_missing(codes, kept, places))
    weights, own = np.ones(len(places)) if rows.weights is None else rows.weights[places], cells[places]
    weights *= np.bincount(cells, rows.weights)[own] / np.bincount(own, weights)[own]
    return keeping(rows, places, weights)


def _firsts_of_missing(codes: Array, kept: Array, places: Array) -> Array:
    """With more cells than rows, a class may have been passed over."""
    classes, firsts = np.unique(codes[kept], return_index=True)
    return kept[firsts[~np.isin(classes, codes[places])]]


def copied(rows: Rows) -> Rows:
    """As read, in memory."""
    return replace(snapshot(rows), weights=rows.weights, labels=rows.labels, groups=rows.groups)


class Chain:
    """Two steps of `Rows`, in turn."""

    def __init__(self, first: Step, second: Step) -> None:
        self.first, self.second, self.added = first, second, max(first.added, second.added)

    def __call__(self, chunk: Chunk, groups: Array | None) -> Chunk:
        return self.second(self.first(chunk, groups), groups)

    def on_device(self, chunk: Tensor, groups: Array | None, put: Callable[[Array], Tensor]) -> Tensor:
        return self.second.on_device(self.first.on_device(chunk, groups, put), groups, put)


def stepped(rows: Rows, step: Step | None) -> Rows:
    """The rows with one more step."""
    if step is None:
        return rows
    return replace(rows, step=step if rows.step is None else Chain(rows.step, step))

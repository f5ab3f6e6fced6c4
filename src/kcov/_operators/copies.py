"""Rows gathered in memory of their own: all of them, or a bounded sample of a stream."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from .._inputs import chunks
from .._inputs.opening import open_like
from .._inputs.rows import Layout, Rows
from .._runtime.records import stored_as
from .._runtime.resources import Job
from .._runtime.tiling import ChunkPlan
from .._typing import Array, Chunk
from .kernels import Batch, Kernel


def gather(kernel: Kernel, parts: Sequence[Rows], job: Job) -> Batch:
    """All the rows as one batch that is prepared for the kernel, in memory of its own."""

    def prepared() -> Iterator[Chunk]:
        for rows in parts:
            yield from map(kernel.prepare, ChunkPlan(rows).tiling(job, 0).chunks())

    layout = parts[0].layout
    if layout.storage == "dense":
        # A callable sees its rows in the precision in which they came.
        single = layout.single if callable(kernel.function) else kernel.single
        return Batch(kernel, _stacked(prepared(), sum(rows.count for rows in parts), layout.width, single))
    joined = chunks.concatenate(list(prepared()))
    return Batch(kernel, copy.deepcopy(joined) if layout.storage == "samples" else joined)


def snapshot(rows: Rows) -> Rows:
    """The rows as a checked copy that later edits of the input do not reach."""
    single = rows.single and rows.translation is None and rows.step is None
    rows, layout = rows.local(), rows.layout
    size = max(1, 2**15 * rows.count // max(1, rows.entries(max(1, rows.count))))
    source, _ = rows.reading_ahead(max(2**22, 2 * rows.entries(max(1, rows.count))), 1)
    if layout.storage == "dense" or not rows.count:
        data = _stacked(source.chunks(size), rows.count, layout.width, single)
    else:
        data = chunks.concatenate(list(source.chunks(size)))
    data = copy.deepcopy(data) if layout.storage == "samples" else data
    return Rows(data, rows.name, layout, rows.count, rows.single, lock=None)


def _stacked(parts: Iterator[Array], count: int, width: int, single: bool) -> Array:
    whole, start = np.empty((count, width), np.float32 if single else np.float64), 0
    for chunk in parts:
        whole[start : start + len(chunk)] = chunk
        start += len(chunk)
    return whole


@stored_as("Reservoir")
@dataclass(frozen=True, eq=False)
class Reservoir:
    """All of a stream's rows while they are few, and then a priority sample (Duffield, Lund and Thorup).

    The sample's weights keep sums unbiased.
    """

    rows: Chunk
    weights: Array
    priorities: Array  # weight / uniform
    threshold: float = 0.0  # the highest priority that was dropped

    def opened(self, name: str, layout: Layout) -> Rows:
        rows = open_like(replace(layout, columns=None), self.rows, name)
        return replace(rows, layout=layout, weights=np.maximum(self.weights, self.threshold))

    def is_valid(self) -> bool:
        return (
            self.weights.shape == self.priorities.shape == (chunks.length(self.rows),)
            and self.weights.min() > 0
        )


def with_rows(held: Reservoir | None, rows: Rows, most: int, random: np.random.Generator) -> Reservoir:
    """The reservoir after more rows, all of positive weight, with `most` rows at most."""
    weights = np.ones(rows.count) if rows.weights is None else rows.weights
    priorities, threshold, earlier = weights / (1 - random.random(rows.count)), 0.0, 0
    if held is not None:
        weights, priorities = np.append(held.weights, weights), np.append(held.priorities, priorities)
        threshold, earlier = held.threshold, len(held.weights)
    kept = np.arange(len(weights))
    if len(kept) > most:
        order = np.argpartition(priorities, -most - 1)
        kept, threshold = np.sort(order[-most:]), max(threshold, float(priorities[order[-most - 1]]))
    old, new = kept[kept < earlier], kept[kept >= earlier] - earlier
    pieces = [] if held is None else [chunks.pick(held.rows, old)]
    pieces += [snapshot(rows.take(new)).data] if len(new) else []
    return Reservoir(chunks.concatenate(pieces), weights[kept], priorities[kept], threshold)

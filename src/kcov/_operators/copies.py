"""Rows gathered in memory of their own."""

import copy
from collections.abc import Iterator, Sequence

import numpy as np

from .._inputs import chunks
from .._inputs.rows import Rows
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

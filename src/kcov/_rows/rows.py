"""Rows of one argument, read a chunk at a time and checked as they are read."""

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import scipy.sparse as sp

from .._runtime.resources import Job
from .._runtime.tiling import SPAN_BYTES
from .._typing import Array, Chunk, Data, Result
from . import chunks

_WEIGHTS_AT_ONCE = 4096


@dataclass(frozen=True)
class Layout:
    """What a fit saw, and so what later rows are converted to or must match."""

    storage: Literal["dense", "sparse", "samples"]
    width: int
    columns: tuple[str, ...] | None
    single: bool
    nonnegative: bool


@dataclass(frozen=True, eq=False)
class Rows:
    data: Data
    name: str
    layout: Layout
    count: int
    single: bool
    weights: Array | None = None
    labels: Array | None = None  # class numbers
    translation: Array | None = None  # two rows: columns, and what is added to each
    column_order: Array | None = None
    selection: Array | None = None  # ascending positions in `data`
    first_row: int = 0  # the number that messages give to the first row of `data`
    index: Any = None  # pandas' names for the rows
    lock: Any = field(default_factory=threading.Lock)  # not every file format can be read by two threads

    @property
    def in_memory(self) -> bool:
        return isinstance(self.data, np.ndarray | list) or chunks.is_sparse(self.data)

    @property
    def is_remote(self) -> bool:
        return False

    @property
    def result_dtype(self) -> type[np.floating[Any]]:
        return np.float32 if self.single and self.layout.single else np.float64

    @cached_property
    def total_weight(self) -> float:
        return float(self.count if self.weights is None else self.weights.sum())

    @cached_property
    def weighted_count(self) -> int:
        """The number of rows whose weight is not zero."""
        return self.count if self.weights is None else int(np.count_nonzero(self.weights))

    def weights_of(self, start: int, stop: int) -> Array | None:
        return None if self.weights is None else self.weights[start:stop]

    def shares(self) -> Array:
        """Weights that sum to one."""
        return (np.ones(self.count) if self.weights is None else self.weights) / self.total_weight

    def entries(self, count: int) -> int:
        """The most numbers that a chunk of `count` rows can hold."""
        if self.layout.storage != "sparse" or not chunks.is_sparse(self.data):
            return count * max(1, self.layout.width)
        starts = self.data.indptr
        if self.selection is not None:
            lengths = starts[self.selection + 1] - starts[self.selection]
            return int(np.sort(lengths)[-count:].sum()) + count
        aligned = np.diff(starts[::count], append=starts[-1]).max()
        return int(min(2 * int(aligned), starts[-1])) + count

    def read(self, start: int, stop: int) -> Chunk:
        """May be a view of the input."""
        stop = min(stop, self.count)
        chunk = self._unchecked(start, stop)
        if self._fault(chunk) is not None:
            # Threads meet faults in any order, so look for the first from the top.
            for begin in range(0, stop, stop - start):
                fault = self._fault(self._unchecked(begin, min(stop, begin + stop - start)))
                if fault is not None:
                    row = begin + fault[0] if self.selection is None else self.selection[begin + fault[0]]
                    raise ValueError(f"{self.name} has {fault[1].format(row=self.first_row + row)}")
        return chunk if self.translation is None else chunks.translated(chunk, *self.translation)

    def _fault(self, chunk: Chunk) -> tuple[int, str] | None:
        if self.layout.storage == "samples":
            return None
        values = chunk.data if self.layout.storage == "sparse" else chunk
        if not np.isfinite(values).all():
            return chunks.first_row_with(chunk, ~np.isfinite(values)), "NaN or infinity in row {row}"
        if self.layout.nonnegative and values.min(initial=0) < 0:
            complaint = 'a negative value in row {row}, but the "chi2" kernel needs non-negative data'
            return chunks.first_row_with(chunk, values < 0), complaint
        return None

    def _unchecked(self, start: int, stop: int) -> Chunk:
        if self.selection is None:
            return self._converted(self._slice(start, stop))
        positions = self.selection[start:stop]
        if self.in_memory:
            return self._converted(chunks.pick(self.data, positions))
        span = max(1, SPAN_BYTES // (8 * max(1, self.layout.width)))
        groups = np.split(positions, np.flatnonzero(np.diff(positions // span)) + 1)
        return chunks.concatenate(
            [chunks.pick(self._converted(self._slice(g[0], g[-1] + 1)), g - g[0]) for g in groups]
        )

    def _slice(self, start: int, stop: int) -> Data:
        if isinstance(self.data, np.ndarray | list):
            return self.data[start:stop]
        if chunks.is_sparse(self.data):
            return chunks.csr_rows(self.data, start, stop)
        with self.lock:
            return chunks.row_slice(self.data, start, stop)

    def _converted(self, raw: Data) -> Chunk:
        if self.layout.storage == "samples":
            return raw
        if chunks.is_sparse(raw):
            raw.sum_duplicates()  # on a copy
            chunk = chunks.with_values(raw, chunks.as_floats(raw.data, self.name))
            return chunk if self.layout.storage == "sparse" else chunk.toarray()
        dense = chunks.as_floats(raw, self.name)
        if self.column_order is not None:
            dense = dense[:, self.column_order]
        return sp.csr_array(dense) if self.layout.storage == "sparse" else dense

    def take(self, indices: Array, weights: Array | None = None) -> Self:
        """A view of the rows at ascending `indices`."""
        positions = indices if self.selection is None else self.selection[indices]
        return replace(
            self, selection=positions, count=len(indices), weights=weights, labels=None, index=None
        )

    def without_zero_weights(self) -> Self:
        if self.weights is None or self.weighted_count == self.count:
            return self
        indices = np.flatnonzero(self.weights)
        return self.take(indices, self.weights[indices])

    def sample(self, size: int, seed: int) -> Self:
        """All rows if they are few, else one from each of `size` equal stretches of their total weight.

        So sorted rows are covered evenly, and whole-number weights draw what repeated rows would.
        """
        if max(self.total_weight, self.weighted_count) <= size:
            return self.without_zero_weights()
        return self.take(self.sample_indices(size, seed))

    def covering_sample(self, size: int, seed: int) -> Self:
        """Half by weight and half by row, so that no heavy row crowds out the rest. Reweighted to suit."""
        if self.weights is None or self.weighted_count <= size:
            return self.sample(size, seed) if self.weights is None else self.without_zero_weights()
        odds = self.weights / self.total_weight
        odds[self.weights > 0] += 1 / self.weighted_count
        indices, times = np.unique(replace(self, weights=odds).sample_indices(size, seed), return_counts=True)
        return self.take(indices, times * self.weights[indices] / odds[indices])

    def distinct_sample(self, size: int, seed: int) -> Self:
        """Like `sample`, but blind to weights, and no row comes twice."""
        if self.count <= size:
            return replace(self, weights=None)
        edges = np.arange(size + 1) * self.count // size
        return self.take(np.random.default_rng(seed).integers(edges[:-1], edges[1:]))

    def sample_indices(self, size: int, seed: int) -> Array:
        marks = (np.arange(size) + np.random.default_rng(seed).random(size)) * (self.total_weight / size)
        if self.weights is None:
            return np.minimum(marks.astype(np.intp), self.count - 1)
        indices, passed = np.zeros(size, np.intp), 0.0
        for start in range(0, self.count, _WEIGHTS_AT_ONCE):
            ends = passed + np.cumsum(self.weights[start : start + _WEIGHTS_AT_ONCE])
            indices += np.searchsorted(ends, marks, side="right")
            passed = ends[-1]
        return np.minimum(indices, self.count - 1)

    def chunks(self, size: int) -> Iterator[Chunk]:
        return (self.read(start, start + size) for start in range(0, self.count, size))

    # A cluster's rows override the four methods below, and so run the same code on their workers.

    def local(self) -> "Rows":
        return self

    def reduce(self, summarise: Callable[["Rows", Job], Result], job: Job) -> Result:
        """`summarise` returns something that adds over parts of the rows."""
        return summarise(self, job)

    def map(self, transform: Callable[["Rows", Job], Array], columns: int, job: Job) -> Data:
        return transform(self, job)

    def call(self, function: Callable[..., Result], samples: Sequence["Rows"], job: Job) -> Result:
        return function(*samples, job=job)


def call_beside(samples: Sequence[Rows], function: Callable[..., Result], job: Job) -> Result:
    """`function(*samples, job=job)`, run on a worker if any of the samples lives on a cluster."""
    return max(samples, key=lambda rows: rows.is_remote).call(function, samples, job)


def rows_of(chunk: Chunk, name: str, layout: Layout) -> Rows:
    """Rows that have been read already."""
    return Rows(chunk, name, layout, chunks.length(chunk), layout.single)


def joined(samples: Sequence[Rows]) -> Rows:
    """A few samples, read and stacked."""
    parts = [rows.read(0, rows.count) for rows in samples]
    return rows_of(chunks.concatenate(parts), "the sampled rows", samples[0].layout)

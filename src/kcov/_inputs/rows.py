"""Rows of one argument, read a chunk at a time and checked as they are read."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Literal, Protocol, Self

import numpy as np
import scipy.sparse as sp

from .._runtime.records import stored_as
from .._runtime.resources import Job
from .._typing import Array, Chunk, Data, Result
from . import chunks, tensors
from .readers import Bands, Reader, fitted_bands

_TALLIED_AT_ONCE = 4096  # weights or row lengths
_SEARCHED_AT_ONCE = 2**17  # numbers
_BAND_ENTRY = 40  # bytes for a stored number while a sparse band is gathered


@stored_as("Layout")
@dataclass(frozen=True)
class Layout:
    """The columns and storage that a fit saw, which later rows are converted to or must match."""

    storage: Literal["dense", "sparse", "samples"]
    width: int
    columns: tuple[str, ...] | None
    single: bool
    nonnegative: bool
    missing: bool = False  # whether missing cells are read as NaN, or refused
    # Empty, or for each column None or its sorted levels. A cell is read as its level's index, or as -1.
    categories: tuple[Any, ...] = ()
    left_out: tuple[int, ...] = ()  # the columns that are read as 0

    @property
    def is_encoded(self) -> bool:
        return bool(self.categories or self.left_out)

    def column_name(self, index: int) -> str | int:
        return self.columns[index] if self.columns else index


class Step(Protocol):
    """A change to each row as it is read, which may depend on the row's group. It leaves its input alone."""

    @property
    def added(self) -> int:
        """The most entries that it adds to a sparse row."""

    def __call__(self, chunk: Chunk, groups: Array | None, ops: Any = None) -> Chunk:
        """The changed chunk. A tensor comes with the `Ops` of its device."""


@dataclass(frozen=True, eq=False)
class Rows:
    """One opened argument. `read` gives any stretch of it as checked floats, whatever its container."""

    data: Data  # a NumPy, CSR or Dask array, a `Reader`, or a list of samples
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
    part_of: str = ""  # the name that messages give to `data`, if these rows are only some of it
    bands: Bands | None = None
    step: Step | None = None
    groups: Array | None = None  # a number for each row, which `take` keeps
    device_name: str | None = None  # the PyTorch device that the rows came on, to which their results go
    lock: Any = field(default_factory=threading.Lock)  # not every file format can be read by two threads

    @property
    def in_memory(self) -> bool:
        if isinstance(self.data, Reader):
            return self.data.in_memory
        return isinstance(self.data, np.ndarray | list) or chunks.is_sparse(self.data)

    @property
    def cache(self) -> int:
        return self.data.cache if isinstance(self.data, Reader) else 0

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

    def groups_of(self, start: int, stop: int) -> Array | None:
        return None if self.groups is None else self.groups[start:stop]

    def shares(self) -> Array:
        """The rows' weights, scaled to sum to one, (rows,)."""
        return (np.ones(self.count) if self.weights is None else self.weights) / self.total_weight

    def entries(self, count: int) -> int:
        """The most numbers that a chunk of `count` rows can hold."""
        if self.layout.storage != "sparse" or self._starts is None:
            return count * max(1, self.layout.width)
        moved = 0 if self.translation is None else self.translation.shape[1]
        return self._stored_entries(count) + count * (1 + moved + (self.step.added if self.step else 0))

    def bytes_before_dense(self, count: int) -> int:
        """The bytes that gathering a chunk takes, where a reader gives sparse rows to a dense fit."""
        if self.layout.storage != "dense" or not isinstance(self.data, Reader) or self.data.starts is None:
            return 0
        return _BAND_ENTRY * self._stored_entries(count) if self.count else 0

    @property
    def _starts(self) -> Array | None:
        return self.data.indptr if chunks.is_sparse(self.data) else getattr(self.data, "starts", None)

    def _stored_entries(self, count: int) -> int:
        starts = self._starts
        assert starts is not None
        if self.selection is None:
            aligned = np.diff(starts[::count], append=starts[-1]).max()
            return int(min(2 * int(aligned), starts[-1]))
        lengths, times = self._row_lengths
        return int(lengths @ np.diff(np.minimum(times.cumsum(), count), prepend=0))

    @cached_property
    def _row_lengths(self) -> tuple[Array, Array]:
        """The distinct lengths of the selected sparse rows, descending, and how many rows have each."""
        starts, tally = self._starts, Counter[int]()
        assert starts is not None
        assert self.selection is not None
        for first in range(0, self.count, _TALLIED_AT_ONCE):
            positions = self.selection[first : first + _TALLIED_AT_ONCE]
            tally.update((starts[positions + 1] - starts[positions]).tolist())
        lengths = sorted(tally, reverse=True)
        return np.array(lengths, np.int64), np.array([tally[length] for length in lengths], np.int64)

    def reading_ahead(self, allowance: int, threads: int, job: Job | None = None) -> tuple[Self, int]:
        """These rows with a read-ahead cache for one pass, and the bytes that the cache takes."""
        reader = self.data
        if not isinstance(reader, Reader) or reader.grain == 1 or not self.count:
            return self, 0
        edges = np.append(np.arange(0, reader.shape[0], reader.grain), reader.shape[0])
        edges = edges if self.selection is None else np.unique(np.searchsorted(self.selection, edges))

        def size_of(count: int) -> int:
            if reader.starts is not None:
                return _BAND_ENTRY * (self._stored_entries(count) + count)
            return count * (reader.copies * reader.shape[1] * reader.dtype.itemsize + 32)

        room = max(allowance - reader.overhead, allowance // 4)
        edges, kept, size = fitted_bands(edges, size_of, room, threads + (threads > 1))
        fetch = (
            self._fetched if job is None or not reader.cache else partial(job.on_one_thread, self._fetched)
        )
        return replace(self, bands=Bands(fetch, edges, kept)), min(allowance, size + reader.overhead)

    def read(self, start: int, stop: int) -> Chunk:
        """The checked floats of these rows, (rows, width). They may be a view of the input."""
        stop = min(stop, self.count)
        try:
            chunk = self._checked(start, stop)
        except ValueError:
            # Threads meet faults in any order, and bands read ahead, so look for the first from the top.
            step = max(stop - start, _SEARCHED_AT_ONCE * 16 // self.entries(16))
            plain = replace(self, bands=None)
            end = self.count if self.bands else stop
            for begin in range(0, end, step):
                try:
                    plain._checked(begin, min(end, begin + step))
                except chunks.BadValueError as fault:
                    raise ValueError(str(self._located(fault, begin))) from None
            raise
        chunk = chunk if self.translation is None else chunks.translated(chunk, *self.translation)
        return chunk if self.step is None else self.step(chunk, self.groups_of(start, stop))

    def _located(self, fault: chunks.BadValueError, start: int) -> chunks.BadValueError:
        row = start + fault.row if self.selection is None else self.selection[start + fault.row]
        column: Any = fault.column
        if self.layout.columns and column is not None:
            if self.column_order is not None:
                column = self.column_order.tolist().index(column)
            column = self.layout.columns[column]
        return chunks.BadValueError(self.part_of or self.name, fault.complaint, self.first_row + row, column)

    def _checked(self, start: int, stop: int) -> Chunk:
        raw = self.bands.read(start, stop) if self.bands and start < stop else self._fetched(start, stop)
        if self.layout.storage == "samples":
            return raw
        if sparse := chunks.is_sparse(raw):
            raw.sum_duplicates()  # on a copy
        values = chunks.as_floats(raw.data if sparse else raw, self.name, chunks.ONLY_LEARNERS)
        chunk: Chunk = chunks.with_values(raw, values) if sparse else values
        if np.count_nonzero(np.isfinite(values)) < values.size:  # for one row, quicker than all()
            self._refuse_non_finite(chunk, values)
        if self.layout.nonnegative and values.min(initial=0) < 0:
            complaint = 'has a negative value in row {row}, but the "chi2" kernel needs non-negative data'
            raise chunks.bad_value(self.name, complaint, chunk, values < 0)
        if self.column_order is not None:
            chunk = chunks.with_columns(chunk, self.column_order)
        if sparse == (self.layout.storage == "sparse"):
            return chunk
        return chunk.toarray() if sparse else sp.csr_array(chunk)

    def _refuse_non_finite(self, chunk: Chunk, values: Array) -> None:
        if not self.layout.missing:
            flagged = ~np.isfinite(values)
            advice = chunks.ONLY_LEARNERS if np.isnan(values.flat[flagged.argmax()]) else ""
            raise chunks.bad_value(self.name, "has NaN or infinity in row {row}" + advice, chunk, flagged)
        if (flagged := np.isinf(values)).any():
            raise chunks.bad_value(self.name, "has infinity in row {row}", chunk, flagged)

    def _fetched(self, start: int, stop: int) -> Data:
        positions = None if self.selection is None else self.selection[start:stop]
        if isinstance(self.data, Reader):
            if stop <= start:
                return np.empty((0, self.layout.width), self.data.dtype)
            with self.lock:
                return self.data.read(start, stop) if positions is None else self.data.pick(positions)
        if positions is not None:
            return chunks.pick(self.data, positions)
        return (
            chunks.csr_rows(self.data, start, stop) if chunks.is_sparse(self.data) else self.data[start:stop]
        )

    def take(self, indices: Array, weights: Array | None = None) -> Self:
        """A view of the rows at ascending `indices`."""
        positions = indices if self.selection is None else self.selection[indices]
        return replace(
            self,
            selection=positions,
            count=len(indices),
            weights=weights,
            labels=None,
            groups=None if self.groups is None else self.groups[indices],
            index=None,
            bands=None,
        )

    def without_zero_weights(self) -> Self:
        if self.weights is None or self.weighted_count == self.count:
            return self
        indices = np.flatnonzero(self.weights)
        return self.take(indices, self.weights[indices])

    def sample(self, size: int, seed: int) -> Self:
        """A sample with a row from each of `size` equal stretches of the total weight, or all of a few rows.

        So sorted rows are covered evenly, and whole-number weights draw what repeated rows would.
        """
        if max(self.total_weight, self.weighted_count) <= size:
            return self.without_zero_weights()
        # A row that two stretches share comes once, with the weight of both.
        indices, times = np.unique(self.sample_indices(size, seed), return_counts=True)
        return self.take(indices, None if len(indices) == size else times.astype(np.float64))

    def covering_sample(self, size: int, seed: int) -> Self:
        """A reweighted sample, half by weight and half by row, so that no heavy row crowds out the rest."""
        if self.weights is None or self.weighted_count <= size:
            return self.sample(size, seed) if self.weights is None else self.without_zero_weights()
        odds = self.weights / self.total_weight
        np.add(odds, 1 / self.weighted_count, out=odds, where=self.weights > 0)
        indices, times = np.unique(replace(self, weights=odds).sample_indices(size, seed), return_counts=True)
        return self.take(indices, times * self.weights[indices] / odds[indices])

    def distinct_sample(self, size: int, seed: int) -> Self:
        """A uniform sample without repeats or weights. All pairs are equally likely, even in sorted rows."""
        if self.count <= size:
            return replace(self, weights=None)
        return self.take(np.sort(np.random.default_rng(seed).choice(self.count, size, replace=False)))

    def sample_indices(self, size: int, seed: int) -> Array:
        marks = (np.arange(size) + np.random.default_rng(seed).random(size)) * (self.total_weight / size)
        if self.weights is None:
            return np.minimum(marks.astype(np.intp), self.count - 1)
        indices, passed = np.zeros(size, np.intp), 0.0
        for start in range(0, self.count, _TALLIED_AT_ONCE):
            ends = passed + np.cumsum(self.weights[start : start + _TALLIED_AT_ONCE])
            indices += np.searchsorted(ends, marks, side="right")
            passed = ends[-1]
        return np.minimum(indices, self.count - 1)

    def blank(self, columns: int, job: Job) -> Data:
        """An empty array for the result of a `map`, (rows, columns), or a tensor for a pass on a GPU."""
        return tensors.blank((self.count, columns), self.result_dtype, self.device_name, job)

    def chunks(self, size: int) -> Iterator[Chunk]:
        return (self.read(start, start + size) for start in range(0, self.count, size))

    # A cluster's rows override the five methods below, and so run the same code on their workers.

    def local(self) -> "Rows":
        return self

    def streamed(self) -> "Rows":
        return self

    def reduce(self, summarise: Callable[["Rows", Job], Result], job: Job) -> Result:
        """The result of `summarise` on all the rows. It must add up over parts of them."""
        return summarise(self, job)

    def map(self, transform: Callable[["Rows", Job], Array], columns: int, job: Job) -> Data:
        return tensors.delivered(transform(self, job), self.device_name)

    def call(self, function: Callable[..., Result], samples: Sequence["Rows"], job: Job) -> Result:
        return function(*samples, job=job)


def call_beside(samples: Sequence[Rows], function: Callable[..., Result], job: Job) -> Result:
    """`function(*samples, job=job)`, run on a worker if any of the samples lives on a cluster."""
    return max(samples, key=lambda rows: rows.is_remote).call(function, samples, job)


def rows_of(chunk: Chunk, name: str, layout: Layout) -> Rows:
    """The `Rows` of a chunk that has been read already."""
    return Rows(chunk, name, layout, chunks.length(chunk), layout.single)


def joined(samples: Sequence[Rows]) -> Rows:
    """The `Rows` of a few samples, read and stacked."""
    parts = [rows.read(0, rows.count) for rows in samples]
    return rows_of(chunks.concatenate(parts), "the sampled rows", samples[0].layout)

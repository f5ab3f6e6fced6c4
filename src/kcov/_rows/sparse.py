"""Sparse matrices that are not CSR in memory, read as CSR rows without converting them whole."""

from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import scipy.sparse as sp

from .._typing import Array, Chunk, Data
from . import chunks
from .readers import Reader
from .sparse_entries import (
    FrameColumns,
    Scan,
    of_blocks,
    of_columns,
    of_diagonals,
    of_dictionary,
    of_triples,
)

_AT_ONCE = 2**15  # stored entries
_WORKED_OUT = {"dok": of_dictionary, "dia": of_diagonals, "bsr": of_blocks}


def sparse_rows(matrix: Data, name: str) -> Chunk | Reader:
    if matrix.format in ("csc", "coo", "bsr"):
        chunks.require_sound(matrix, name)
    if matrix.format == "csr" or matrix.nnz <= _AT_ONCE:
        return chunks.checked_csr(matrix, name)
    if matrix.format == "lil":
        return _Lists(matrix, name)
    if matrix.format == "csc":
        return _Columns(matrix)
    if matrix.format == "coo":
        return _Entries(matrix, matrix.nnz, partial(of_triples, matrix), _AT_ONCE)
    entries = matrix.data.size if matrix.format == "dia" else matrix.nnz
    # Working out an entry's place takes several arrays, so these pieces are shorter.
    return _Entries(matrix, entries, partial(_WORKED_OUT[matrix.format], matrix), _AT_ONCE // 4)


def sparse_frame_rows(frame: Data) -> Chunk | Reader:
    """From a pandas frame whose columns are all sparse."""
    columns = FrameColumns(frame)
    if not (entries := int(columns.starts[-1])):
        return sp.csr_array(columns.shape, dtype=columns.dtype)
    reader = _Entries(columns, entries, partial(of_columns, columns), _AT_ONCE)
    return reader if entries > _AT_ONCE else reader.read(0, len(frame))


def stored_sparse_rows(dataset: Data, name: str) -> Reader:
    """From AnnData's CSR or CSC dataset, which is three arrays in a file."""
    file = _File(dataset, name)
    if dataset.format == "csr":
        return _StoredRows(file)
    return _Entries(file, int(file.starts[-1]), partial(of_columns, file), _AT_ONCE)


class _Lists(Reader):
    """LIL, which has two lists for each row."""

    def __init__(self, matrix: Data, name: str) -> None:
        self.matrix, self.name, self.shape, self.dtype = matrix, name, matrix.shape, matrix.dtype
        self.starts = _starts_of(matrix.rows)

    def read(self, start: int, stop: int) -> Chunk:
        return self.pick(np.arange(start, min(stop, self.shape[0])))

    def pick(self, positions: Array) -> Chunk:
        rows = self.matrix.rows[positions]
        values = np.fromiter(chain.from_iterable(self.matrix.data[positions]), self.dtype)
        arrays = values, np.fromiter(chain.from_iterable(rows), np.intp), _starts_of(rows)
        return chunks.checked_csr(sp.csr_array(arrays, shape=(len(rows), self.shape[1])), self.name)


def _starts_of(lists: Array) -> Array:
    starts = np.fromiter(chain([0], map(len, lists)), np.intp, len(lists) + 1)
    return np.cumsum(starts, out=starts)


class _Scanned(Reader):
    """Finding any row takes a scan of all the entries."""

    overhead = 64 * _AT_ONCE

    def __init__(self, matrix: Data, entries: int, row_numbers: Iterator[Array]) -> None:
        self.matrix, self.shape, self.dtype = matrix, matrix.shape, matrix.dtype
        self.grain = max(1, self.shape[0])
        self.starts = starts = np.zeros(self.shape[0] + 1, np.int32 if entries < 2**31 else np.int64)
        for numbers in row_numbers:
            np.add.at(starts[1:], numbers, starts.dtype.type(1))
        np.cumsum(starts, out=starts)

    def read(self, start: int, stop: int) -> Chunk:
        return self._rows(slice(start, stop))

    def pick(self, positions: Array) -> Chunk:
        return self._rows(positions)

    def _rows(self, wanted: Any) -> Chunk:
        raise NotImplementedError


def _pieces(array: Array) -> Iterator[Array]:
    return (array[start : start + _AT_ONCE] for start in range(0, len(array), _AT_ONCE))


class _Columns(_Scanned):
    def __init__(self, matrix: Data) -> None:
        super().__init__(matrix, matrix.nnz, _pieces(matrix.indices[: matrix.nnz]))

    def _rows(self, wanted: Any) -> Chunk:
        return sp.csr_array(self.matrix[wanted, :])


class _Entries(_Scanned):
    """Entries in any order, scanned `size` at a time. Pieces with none of the rows are passed over."""

    def __init__(self, matrix: Data, entries: int, scan: Scan, size: int) -> None:
        self._scan, self._size, self._firsts = scan, size, range(0, entries, size)
        self._reach: list[tuple[int, int]] = []  # of each piece: its lowest and its highest row
        super().__init__(matrix, entries, self._row_numbers())

    def _row_numbers(self) -> Iterator[Array]:
        for rows, _ in self._scan(self._firsts, self._size):
            self._reach.append((int(rows.min()), int(rows.max())) if len(rows) else (0, -1))
            yield rows

    def _rows(self, wanted: Any) -> Chunk:
        sliced = isinstance(wanted, slice)
        positions, repeats = (np.arange(wanted.start, wanted.stop), None) if sliced else _distinct(wanted)
        kind = np.int32 if len(positions) < 2**31 else np.int64
        found = [(np.empty(0, self.dtype), np.empty(0, kind), np.empty(0, np.int32))]
        reaches = zip(self._firsts, self._reach, strict=True)
        firsts = [first for first, (low, high) in reaches if low <= positions[-1] and high >= positions[0]]
        for rows, values_and_columns in self._scan(firsts, self._size):
            near = np.flatnonzero((rows >= positions[0]) & (rows <= positions[-1]))
            places = rows[near] - wanted.start if sliced else np.searchsorted(positions, rows[near])
            if (kept := positions[places] == rows[near]).any():
                values, columns = values_and_columns(near[kept])
                found.append((values, places[kept].astype(kind), columns.astype(np.int32)))
        values, places, columns = map(np.concatenate, zip(*found, strict=True))
        del found
        matrix = sp.csr_array((values, (places, columns)), shape=(len(positions), self.shape[1]))
        return matrix if repeats is None else matrix[repeats]


def _distinct(positions: Array) -> tuple[Array, Array | None]:
    distinct, places = np.unique(positions, return_inverse=True)
    return distinct, None if len(distinct) == len(positions) else places


class _File:
    """Its arrays are opened for each read, since HDF5 fills megabytes of cache for one that stays open."""

    def __init__(self, dataset: Data, name: str) -> None:
        self.name, self.format, self.shape, self._group = name, dataset.format, dataset.shape, dataset.group
        self.dtype, self.starts = self._group["data"].dtype, self._group["indptr"][...]
        entries = min(self._group[key].shape[0] for key in ("data", "indices"))
        whole = len(self.starts) == self.shape[self.format == "csc"] + 1 and self.starts[0] == 0
        self._require(whole and self.starts[-1] <= entries and np.all(self.starts[:-1] <= self.starts[1:]))

    def values(self, first: int, last: int) -> Array:
        return self._group["data"][int(first) : int(last)]

    def indices(self, first: int, last: int) -> Array:
        found = self._group["indices"][int(first) : int(last)]
        self._require(found.min(initial=0) >= 0 and found.max(initial=0) < self.shape[self.format == "csr"])
        return found

    def _require(self, sound: object) -> None:
        if not sound:
            raise ValueError(f"{self.name} is a malformed {self.format.upper()} matrix: its file is damaged")


class _StoredRows(Reader):
    def __init__(self, file: _File) -> None:
        self.file, self.shape, self.dtype, self.starts = file, file.shape, file.dtype, file.starts

    def read(self, start: int, stop: int) -> Chunk:
        starts = self.file.starts[start : stop + 1]
        values, indices = self.file.values(starts[0], starts[-1]), self.file.indices(starts[0], starts[-1])
        return sp.csr_array((values, indices, starts - starts[0]), shape=(len(starts) - 1, self.shape[1]))

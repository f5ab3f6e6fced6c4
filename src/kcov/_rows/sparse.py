"""Sparse matrices that are not CSR in memory, read as CSR rows without converting them whole."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp

from .._typing import Array, Chunk, Data
from . import chunks
from .readers import Reader

_AT_ONCE = 2**15  # stored entries


def sparse_rows(matrix: Data, name: str) -> Chunk | Reader:
    if matrix.format not in ("csc", "coo") or len(matrix.data) <= _AT_ONCE:
        return chunks.checked_csr(matrix, name)
    chunks.require_sound(matrix, name)
    return _Columns(matrix) if matrix.format == "csc" else _Triples(matrix, matrix.nnz)


def stored_sparse_rows(dataset: Data, name: str) -> Reader:
    """From AnnData's CSR or CSC dataset, which is three arrays in a file."""
    file = _File(dataset, name)
    return _StoredRows(file) if dataset.format == "csr" else _StoredColumns(file)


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
    """Entries in any order, scanned `_AT_ONCE` at a time."""

    def __init__(self, matrix: Data, entries: int) -> None:
        self._firsts = range(0, entries, _AT_ONCE)
        super().__init__(matrix, entries, map(self._row_numbers, self._firsts))

    def _row_numbers(self, first: int) -> Array:
        raise NotImplementedError

    def _values_and_columns(self, first: int, kept: Array) -> tuple[Array, Array]:
        raise NotImplementedError

    def _rows(self, wanted: Any) -> Chunk:
        sliced = isinstance(wanted, slice)
        positions, repeats = (np.arange(wanted.start, wanted.stop), None) if sliced else _distinct(wanted)
        found = [(np.empty(0, self.dtype), np.empty(0, np.int32), np.empty(0, np.int32))]
        for first in self._firsts:
            rows = self._row_numbers(first)
            near = np.flatnonzero((rows >= positions[0]) & (rows <= positions[-1]))
            places = rows[near] - wanted.start if sliced else np.searchsorted(positions, rows[near])
            if (kept := positions[places] == rows[near]).any():
                values, columns = self._values_and_columns(first, near[kept])
                found.append((values, places[kept].astype(rows.dtype), columns.astype(np.int32)))
        values, places, columns = map(np.concatenate, zip(*found, strict=True))
        del found
        matrix = sp.csr_array((values, (places, columns)), shape=(len(positions), self.shape[1]))
        return matrix if repeats is None else matrix[repeats]


def _distinct(positions: Array) -> tuple[Array, Array | None]:
    distinct, places = np.unique(positions, return_inverse=True)
    return distinct, None if len(distinct) == len(positions) else places


class _Triples(_Entries):
    def _row_numbers(self, first: int) -> Array:
        return self.matrix.row[first : first + _AT_ONCE]

    def _values_and_columns(self, first: int, kept: Array) -> tuple[Array, Array]:
        return self.matrix.data[first + kept], self.matrix.col[first + kept]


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
        found = self._group["indices"][int(first) : int(min(last, self.starts[-1]))]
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


class _StoredColumns(_Entries):
    def __init__(self, file: _File) -> None:
        self.file = file
        super().__init__(file, int(file.starts[-1]))

    def _row_numbers(self, first: int) -> Array:
        return self.file.indices(first, first + _AT_ONCE)

    def _values_and_columns(self, first: int, kept: Array) -> tuple[Array, Array]:
        values = self.file.values(first + kept[0], first + kept[-1] + 1)[kept - kept[0]]
        return values, np.searchsorted(self.file.starts, first + kept, side="right") - 1

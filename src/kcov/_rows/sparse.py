"""Sparse matrices that are not CSR in memory, read as CSR rows without converting them whole."""

from collections.abc import Callable, Iterator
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
    return _Columns(matrix) if matrix.format == "csc" else _Triples(matrix)


def stored_sparse_rows(dataset: Data, name: str) -> Reader:
    """From AnnData's CSR or CSC dataset, which is three arrays in a file."""
    return (_StoredRows if dataset.format == "csr" else _StoredColumns)(dataset, name)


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


class _Triples(_Scanned):
    def __init__(self, matrix: Data) -> None:
        super().__init__(matrix, matrix.nnz, _pieces(matrix.row))

    def _rows(self, wanted: Any) -> Chunk:
        sliced = isinstance(wanted, slice)
        positions, repeats = (np.arange(wanted.start, wanted.stop), None) if sliced else _distinct(wanted)
        found = []
        for rows, columns, values in zip(
            *map(_pieces, (self.matrix.row, self.matrix.col, self.matrix.data)), strict=True
        ):
            near = np.flatnonzero((rows >= positions[0]) & (rows <= positions[-1]))
            places = rows[near] - wanted.start if sliced else np.searchsorted(positions, rows[near])
            kept = positions[places] == rows[near]
            found.append((values[near[kept]], places[kept].astype(rows.dtype), columns[near[kept]]))
        values, places, columns = map(np.concatenate, zip(*found, strict=True))
        del found
        matrix = sp.csr_array((values, (places, columns)), shape=(len(positions), self.shape[1]))
        return matrix if repeats is None else matrix[repeats]


def _distinct(positions: Array) -> tuple[Array, Array | None]:
    distinct, places = np.unique(positions, return_inverse=True)
    return distinct, None if len(distinct) == len(positions) else places


def _stored_lines(dataset: Data, name: str) -> tuple[Array, Callable[[int, int], Chunk]]:
    """Where each row of a CSR dataset or column of a CSC one starts, and a reader of them as CSR rows."""
    group = dataset.group
    starts, length = group["indptr"][...], dataset.shape[dataset.format == "csr"]

    def lines(first: int, last: int) -> Chunk:
        entries = slice(int(starts[first]), int(starts[last]))
        # Opened for each read, since HDF5 fills a cache of megabytes for an array that stays open.
        arrays = group["data"][entries], group["indices"][entries], starts[first : last + 1] - starts[first]
        return chunks.checked_csr(sp.csr_array(arrays, shape=(last - first, length)), name)

    return starts, lines


class _StoredRows(Reader):
    def __init__(self, dataset: Data, name: str) -> None:
        self.shape, self.dtype = dataset.shape, dataset.dtype
        self.starts, self._lines = _stored_lines(dataset, name)

    def read(self, start: int, stop: int) -> Chunk:
        return self._lines(start, stop)


class _StoredColumns(_Scanned):
    def __init__(self, dataset: Data, name: str) -> None:
        starts, self._lines = _stored_lines(dataset, name)
        marks = np.searchsorted(starts, np.arange(0, starts[-1], _AT_ONCE))
        self._edges = np.unique([0, *marks, len(starts) - 1])
        super().__init__(dataset, int(starts[-1]), (strip.indices for strip in self._strips()))

    def _strips(self) -> Iterator[Chunk]:
        return map(self._lines, self._edges[:-1], self._edges[1:])

    def _rows(self, wanted: Any) -> Chunk:
        return sp.csr_array(chunks.concatenate([strip[:, wanted] for strip in self._strips()]).T)

"""Sparse matrices as CSR rows. CSC and files are read in bands, and SciPy converts the other formats."""

from collections.abc import Iterable, Iterator
from importlib import import_module
from typing import Any

import numpy as np
import scipy.sparse as sp

from .._typing import Array, Chunk, Data
from . import chunks
from .readers import Reader

_AT_ONCE = 2**15  # stored entries


def sparse_rows(matrix: Data, name: str) -> Chunk | Reader:
    """A CSR array, or a reader of a large CSC matrix."""
    if matrix.format != "csc" or matrix.nnz <= _AT_ONCE:
        return chunks.checked_csr(matrix, name)
    chunks.require_valid(matrix, name)
    return _CscInMemory(matrix)


def sparse_frame_rows(frame: Data, dtype: np.dtype[Any]) -> Chunk:
    """A CSR array from a pandas frame whose columns are all sparse."""
    if frame.dtypes.nunique() > 1:  # pandas would join booleans and numbers as objects
        frame = frame.astype(import_module("pandas").SparseDtype(dtype, 0))
    return sp.csr_array(frame.sparse.to_coo())


def stored_sparse_rows(dataset: Data, name: str) -> Reader:
    """A reader of AnnData's CSR or CSC dataset, which is three arrays in a file."""
    return (_StoredCsr if dataset.format == "csr" else _StoredCsc)(_File(dataset, name))


class _File:
    """The arrays of a stored matrix. Each read opens them anew, as HDF5 caches megabytes for an open one."""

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

    def _require(self, valid: object) -> None:
        if not valid:
            raise ValueError(f"{self.name} is a malformed {self.format.upper()} matrix: its file is damaged")


class _StoredCsr(Reader):
    def __init__(self, file: _File) -> None:
        self.file, self.shape, self.dtype, self.starts = file, file.shape, file.dtype, file.starts

    def read(self, start: int, stop: int) -> Chunk:
        starts = self.file.starts[start : stop + 1]
        values, indices = self.file.values(starts[0], starts[-1]), self.file.indices(starts[0], starts[-1])
        return sp.csr_array((values, indices, starts - starts[0]), shape=(len(starts) - 1, self.shape[1]))


class _CscReader(Reader):
    """A reader of a CSC matrix, in which finding any row takes a scan of all the entries."""

    overhead = 64 * _AT_ONCE

    def __init__(self, matrix: Data, entries: int, row_numbers: Iterable[Array]) -> None:
        self.matrix, self.shape, self.dtype = matrix, matrix.shape, matrix.dtype
        self.grain = max(1, self.shape[0])
        self.starts = starts = np.zeros(self.shape[0] + 1, np.int32 if entries < 2**31 else np.int64)
        for numbers in row_numbers:
            np.add.at(starts[1:], numbers, starts.dtype.type(1))
        np.cumsum(starts, out=starts)


class _CscInMemory(_CscReader):
    def __init__(self, matrix: Data) -> None:
        pieces = np.array_split(matrix.indices[: matrix.nnz], 1 + matrix.nnz // _AT_ONCE)
        super().__init__(matrix, matrix.nnz, pieces)

    def read(self, start: int, stop: int) -> Chunk:
        return sp.csr_array(self.matrix[start:stop, :])

    def pick(self, positions: Array) -> Chunk:
        return sp.csr_array(self.matrix[positions, :])


class _StoredCsc(_CscReader):
    def __init__(self, file: _File) -> None:
        self._file, self._entries = file, int(file.starts[-1])
        super().__init__(file, self._entries, (rows for _, rows in self._scan()))

    def _scan(self) -> Iterator[tuple[int, Array]]:
        """For each piece of the entries, the number of its first one and the row of each."""
        for first in range(0, self._entries, _AT_ONCE):
            yield first, self._file.indices(first, min(self._entries, first + _AT_ONCE))

    def read(self, start: int, stop: int) -> Chunk:
        return self.pick(np.arange(start, min(stop, self.shape[0])))

    def pick(self, positions: Array) -> Chunk:
        wanted, repeats = np.unique(positions, return_inverse=True)
        found = [(np.empty(0, self.dtype), np.empty(0, np.int32), np.empty(0, np.int32))]
        for first, rows in self._scan():
            near = np.flatnonzero((rows >= wanted[0]) & (rows <= wanted[-1]))
            indices = wanted.searchsorted(rows[near])
            if (kept := wanted[indices] == rows[near]).any():
                entries = first + near[kept]
                values = self._file.values(entries[0], entries[-1] + 1)[entries - entries[0]]
                columns = self._file.starts.searchsorted(entries, side="right") - 1
                found.append((values, indices[kept].astype(np.int32), columns.astype(np.int32)))
        values, indices, columns = map(np.concatenate, zip(*found, strict=True))
        del found
        matrix = sp.csr_array((values, (indices, columns)), shape=(len(wanted), self.shape[1]))
        return matrix if len(wanted) == len(positions) else matrix[repeats]

"""Some of a table's rows and columns, in any order, read without a copy of them all."""

import numpy as np
import scipy.sparse as sp

from .._runtime.tiling import SPAN_BYTES
from .._typing import Array, Data
from . import chunks
from .readers import Reader, split_by


def _positions(index: slice | Array, length: int) -> Array:
    if isinstance(index, slice):
        return np.arange(*index.indices(length))
    return np.flatnonzero(index) if index.dtype == bool else np.asarray(index).ravel() % length


class SubsetReader(Reader):
    def __init__(self, table: Data, rows: slice | Array, columns: slice | Array) -> None:
        """`table` is a NumPy or CSR array or a `Reader`. An array holds positions, or is a mask."""
        self._rows, self._columns = map(_positions, (rows, columns), table.shape)
        self._table, self.shape, self.dtype = table, (len(self._rows), len(self._columns)), table.dtype
        self._all_columns = np.array_equal(self._columns, np.arange(table.shape[1]))
        reader = table if isinstance(table, Reader) else Reader()
        self.in_memory, self.grain, self.copies = reader is not table or reader.in_memory, reader.grain, 2
        starts = table.indptr if chunks.is_sparse(table) else reader.starts
        # Whole rows are fetched, and may be far wider than what is kept of them.
        row_bytes = table.shape[1] * self.dtype.itemsize
        self._at_once = max(self.grain, SPAN_BYTES // row_bytes)
        self.overhead = reader.overhead + (2 * self._at_once * row_bytes if starts is None else 0)
        self.cache = reader.cache
        if starts is not None:  # they count the whole rows' entries, so plans allow for those
            self._at_once = table.shape[0]
            self.starts = np.append(0, np.cumsum(starts[self._rows + 1] - starts[self._rows]))

    def read(self, start: int, stop: int) -> Data:
        return self.pick(np.arange(start, min(stop, self.shape[0])))

    def pick(self, positions: Array) -> Data:
        wanted = self._rows[positions]
        if isinstance(self._table, np.ndarray):  # any order costs it the same, so one copy does
            return self._table[wanted if self._all_columns else np.ix_(wanted, self._columns)]
        order = np.argsort(wanted, kind="stable")
        groups = split_by(wanted[order], wanted[order] // self._at_once)
        parts = [self._fetched(group) for group in groups]
        found = parts[0] if len(parts) == 1 else chunks.concatenate(parts)
        del parts
        return found if (np.diff(wanted) >= 0).all() else found[np.argsort(order)]

    def _fetched(self, positions: Array) -> Data:
        rows = self._table.pick(positions) if isinstance(self._table, Reader) else self._table[positions]
        rows = rows if self._all_columns else rows[:, self._columns]
        return sp.csr_array(rows) if chunks.is_sparse(rows) else rows

"""The stored entries of each sparse layout, a piece at a time and in the layout's own order.

Each scan takes the ascending numbers of the entries that start the wanted pieces, and the pieces' size.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, islice
from typing import Protocol, TypeAlias

import numpy as np

from .._typing import Array, Data

# Row numbers, and what gives the values and the columns at some places among them.
Piece: TypeAlias = tuple[Array, Callable[[Array], tuple[Array, Array]]]
Scan: TypeAlias = Callable[[Iterable[int], int], Iterator[Piece]]


class Compressed(Protocol):
    """The three arrays of CSR or CSC, wherever they are."""

    starts: Array

    def values(self, first: int, last: int) -> Array: ...

    def indices(self, first: int, last: int) -> Array: ...


def _piece(rows: Array, values: Array, columns: Array) -> Piece:
    return rows, lambda kept: (values[kept], columns[kept])


def _numbered(count: int, firsts: Iterable[int], size: int) -> Iterator[Array]:
    return (np.arange(first, min(count, first + size)) for first in firsts)


def of_triples(matrix: Data, firsts: Iterable[int], size: int) -> Iterator[Piece]:
    for first in firsts:
        yield _piece(*(array[first : first + size] for array in (matrix.row, matrix.data, matrix.col)))


def of_dictionary(matrix: Data, firsts: Iterable[int], size: int) -> Iterator[Piece]:
    keys, values, passed = iter(matrix.keys()), iter(matrix.values()), 0
    for first in firsts:
        part, passed = (first - passed, first - passed + size), first + size
        places = np.fromiter(chain.from_iterable(islice(keys, *part)), np.intp)
        yield _piece(places[::2], np.fromiter(islice(values, *part), matrix.dtype), places[1::2])


def of_diagonals(matrix: Data, firsts: Iterable[int], size: int) -> Iterator[Piece]:
    for entries in _numbered(matrix.data.size, firsts, size):
        diagonals, columns = np.divmod(entries, matrix.data.shape[1])
        rows, values = columns - matrix.offsets[diagonals], matrix.data[diagonals, columns]
        stored = (rows >= 0) & (rows < matrix.shape[0]) & (columns < matrix.shape[1]) & (values != 0)
        yield _piece(rows[stored], values[stored], columns[stored])


def of_blocks(matrix: Data, firsts: Iterable[int], size: int) -> Iterator[Piece]:
    height, width = matrix.blocksize
    for entries in _numbered(matrix.nnz, firsts, size):
        blocks, down, across = np.unravel_index(entries, matrix.data.shape)
        rows = height * (np.searchsorted(matrix.indptr, blocks, side="right") - 1) + down
        yield _piece(
            rows, matrix.data[blocks, down, across], across + width * matrix.indices[blocks].astype(np.intp)
        )


def of_columns(columns: Compressed, firsts: Iterable[int], size: int) -> Iterator[Piece]:
    def fetched(first: int, kept: Array) -> tuple[Array, Array]:
        values = columns.values(first + kept[0], first + kept[-1] + 1)[kept - kept[0]]
        return values, np.searchsorted(columns.starts, first + kept, side="right") - 1

    count = int(columns.starts[-1])
    for first in firsts:
        yield columns.indices(first, min(count, first + size)), partial(fetched, first)


class FrameColumns:
    """pandas' sparse columns, as if they were joined into CSC."""

    def __init__(self, frame: Data) -> None:
        self._arrays, self.shape = [column.array for _, column in frame.items()], frame.shape
        self.starts = np.cumsum([0, *(len(array.sp_values) for array in self._arrays)])
        single = np.result_type(*{array.sp_values.dtype for array in self._arrays}) == np.float32
        self.dtype = np.dtype(np.float32 if single else np.float64)

    def values(self, first: int, last: int) -> Array:
        parts = [array.sp_values[part] for array, part in self._spanned(first, last)]
        return np.concatenate(parts, dtype=self.dtype)

    def indices(self, first: int, last: int) -> Array:
        return np.concatenate([array.sp_index.indices[part] for array, part in self._spanned(first, last)])

    def _spanned(self, first: int, last: int) -> Iterator[tuple[Data, slice]]:
        left, right = np.searchsorted(self.starts, [first, last - 1], side="right")
        for array, start in zip(
            self._arrays[left - 1 : right], self.starts[left - 1 : right].tolist(), strict=True
        ):
            yield array, slice(max(first - start, 0), last - start)

"""Tables that are read column by column, since some of their columns are not plain numbers."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self, TypeAlias

import numpy as np

from .._typing import Array, Data
from . import chunks, foreign
from .readers import Reader

# From some cells of one column, as its library holds them, to a float for each.
Converter: TypeAlias = Callable[[Data], Array]

# Where each column is converted by a call of its own, many rows repay it.
_BAND_ENTRIES, _BAND_ROWS = 2**21, (2**11, 2**14)


def band_rows(width: int) -> int:
    return int(np.clip(_BAND_ENTRIES // max(1, width), *_BAND_ROWS))


class ColumnsReader(Reader):
    """A reader that sends some columns through converters, and converts the numeric rest as one block."""

    copies = 4  # Arrow picks rows, joins the pieces of each column, converts it, and then stacks them
    name: str
    others: Sequence[int] = ()  # the columns whose type does not show that they hold numbers
    categorical: Sequence[int] = ()  # those among them that are declared to be categories
    converters: Mapping[int, Converter]

    def pieces(self, rows: slice | Array) -> Iterator[Any]:
        """The rows of a slice, or at ascending positions, as tables in memory."""
        raise NotImplementedError

    def column(self, piece: Any, index: int) -> Data:
        return piece[:, index]

    def numbers(self, piece: Any) -> Array:
        return chunks.as_floats(piece, self.name)

    def converting(self, converters: Mapping[int, Converter]) -> Self:
        """A reader of the same table that gives float64. `converters` must cover the `others`."""
        twin = copy.copy(self)
        twin.converters, twin.dtype = converters, np.dtype(np.float64)
        twin.grain = self.grain if self.grain > 1 else band_rows(self.shape[1])
        return twin

    def read(self, start: int, stop: int) -> Array:
        return self._floats(slice(int(start), min(int(stop), self.shape[0])))

    def pick(self, positions: Array) -> Array:
        return self._floats(positions)

    def _floats(self, rows: slice | Array) -> Array:
        parts: list[Array] = []
        for piece in self.pieces(rows):
            parts.append(self._converted(piece, parts) if self.converters else self.numbers(piece))
        return parts[0] if len(parts) == 1 else chunks.concatenate(parts)

    def _converted(self, piece: Any, earlier: list[Array]) -> Array:
        out, faults = np.empty(piece.shape, order="F"), []
        if plain := [index for index in range(self.shape[1]) if index not in self.converters]:
            out[:, plain] = self.numbers(piece[:, plain])
        for index, convert in self.converters.items():
            try:
                out[:, index] = convert(self.column(piece, index))
            except chunks.BadValueError as fault:
                row = sum(map(len, earlier)) + fault.row
                faults.append(chunks.BadValueError(self.name, fault.complaint, row, index))
        if faults:
            raise min(faults, key=lambda fault: fault.row)
        return out


class _ArrayColumns(ColumnsReader):
    def __init__(self, table: Data, name: str) -> None:
        self._table, self.name, self.shape, self.dtype = table, name, table.shape, table.dtype
        self.others, self.converters = range(table.shape[1] * (table.dtype.kind not in "biuf")), {}
        self.in_memory = not isinstance(table, Reader) or table.in_memory
        if isinstance(table, Reader):
            self.grain, self.overhead, self.cache = table.grain, table.overhead, table.cache

    def pieces(self, rows: slice | Array) -> Iterator[Array]:
        if not isinstance(table := self._table, Reader):
            piece = table[rows]
        else:
            piece = table.read(rows.start, rows.stop) if isinstance(rows, slice) else table.pick(rows)
        yield piece.toarray() if chunks.is_sparse(piece) else piece


def by_columns(table: Data, name: str) -> ColumnsReader:
    """A reader of a NumPy, CSR or Dask array or of a `Reader`, whose rows come dense."""
    if foreign.is_dask(table):
        from .dask_rows import BlockReader, as_declared

        table = BlockReader(as_declared(table, name), name)
    return table if isinstance(table, ColumnsReader) else _ArrayColumns(table, name)

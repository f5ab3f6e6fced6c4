"""A user's rows with other values in some columns, in the container and types that they came in."""

import re
from dataclasses import replace
from importlib import import_module
from typing import Any

import numpy as np

from .._columns.steps import with_block
from .._inputs import chunks, foreign
from .._inputs.cells import as_levels, factorize
from .._inputs.columns import by_columns
from .._inputs.holding import Held
from .._inputs.opening import column_order
from .._inputs.rows import Layout, Rows
from .._typing import Array, Chunk, Data
from .same_container import holding


def with_own_levels(layout: Layout, table: Held, name: str, indices: Array) -> Layout:
    """The layout with the new levels of the table's rows at `indices` after the known ones.

    Another spelling of a known level is new too, since a user's model may tell the two apart.
    """
    categories = list(layout.categories)
    order = column_order(table.columns, layout.columns, name)
    reader = by_columns(table.data, name)
    for piece in reader.pieces(indices) if categories else ():
        for column, known in enumerate(categories):
            if known is not None:
                cells = reader.column(piece, column if order is None else int(order[column]))
                categories[column] = tuple(dict.fromkeys([*known, *as_levels(factorize(cells)[0])]))
    return replace(layout, categories=tuple(categories))


class Editor:
    """The rows of `X` at ascending `indices`. `rows` is `X` as it was opened, with all of its levels."""

    def __init__(self, X: Data, rows: Rows, indices: Array) -> None:
        self._X, self._rows, self._part = X, rows.take(indices), _rows_at(X, indices)

    def with_columns(self, columns: Array, values: Array) -> Data:
        """A copy in which the layout's ascending `columns` hold these values, (rows, columns)."""
        part, rows = self._part, self._rows
        positions = (columns if rows.column_order is None else rows.column_order[columns]).tolist()
        levels = [rows.layout.categories[column] if rows.layout.categories else None for column in columns]
        new = list(zip(positions, values.T, levels, strict=True))
        if foreign.is_instance(part, "pandas", "DataFrame"):
            return _pandas(part, new)
        if foreign.is_instance(part, "polars", "DataFrame"):
            frame = part.with_columns(_polars(part[:, at], cells, known) for at, cells, known in new)
            return frame.lazy() if foreign.is_instance(self._X, "polars", "LazyFrame") else frame
        if foreign.is_instance(part, "pyarrow", "Table", "RecordBatch"):
            return _arrow(part, new)
        if isinstance(part, list):
            array = _array(np.array(part, object), new)
            return list(array.astype(float)) if isinstance(part[0], np.ndarray) else array.tolist()
        if isinstance(part, np.ndarray):
            return _array(part, new)
        return self._of_numbers(columns, values)

    def _of_numbers(self, columns: Array, values: Array) -> Data:
        chunk = with_values(self._rows.read(0, self._rows.count), columns, values)
        order = self._rows.column_order
        chunk = chunk if order is None else chunks.with_columns(chunk, np.argsort(order))
        cells = self._part.X if foreign.is_instance(self._part, "anndata", "AnnData") else self._part
        if chunks.is_sparse(cells):
            chunk = type(cells)(chunk)
        elif chunks.is_sparse(chunk):
            chunk = chunk.toarray()
        out = holding(self._part, chunk, True, _holds(getattr(cells, "dtype", ""), values))
        return import_module("dask.array").from_array(out) if foreign.is_dask(self._part) else out


def with_values(chunk: Chunk, columns: Array, values: Array) -> Chunk:
    """A copy of dense or sparse rows with other values in some columns."""
    if chunks.is_sparse(chunk):
        return with_block(chunk, columns, values)
    chunk = np.array(chunk)
    chunk[:, columns] = values
    return chunk


def _rows_at(X: Data, indices: Array) -> Data:
    if foreign.is_instance(X, "polars", "LazyFrame"):
        return X.collect()[indices]
    if foreign.is_instance(X, "pyarrow", "Table", "RecordBatch"):
        return X.take(indices)
    if foreign.is_instance(X, "anndata", "AnnData") and X.isbacked and X.is_view:  # which has no views
        return X.to_memory()[indices]
    if isinstance(X, list | tuple):
        return [X[index] for index in indices]
    if chunks.is_sparse(X):
        return X.tocsr()[indices].asformat(X.format)
    return X.iloc[indices] if hasattr(X, "iloc") else X[indices]


def _holds(dtype: Any, values: Array) -> bool:
    """Whether a numeric type of any library can hold the values, as told by its name."""
    name, values = str(dtype).lower(), values[~np.isnan(values)]
    if (integer := re.search(r"(u?)int(\d+)|bool", name)) is None:
        return True
    span = 2 ** int(integer[2] or 1)
    low = -span // 2 * (integer[1] == "")
    return bool(((values % 1 == 0) & (values >= low) & (values < low + span)).all())


def _cells(old: Data, values: Array, levels: tuple[Any, ...]) -> list[Any]:
    """The levels at these indices, each as the `old` column writes it, and None for a missing cell."""
    written = factorize(old)[0]
    spelling = dict(zip(as_levels(written), written.tolist(), strict=True))
    choices = [spelling.get(level, level) for level in levels]
    return [choices[int(value)] if value >= 0 else None for value in values]


def _pandas(frame: Data, new: list[Any]) -> Data:
    pd, out = import_module("pandas"), frame.copy()
    for position, values, levels in new:
        old = frame.iloc[:, position]
        dtype = old.dtype if levels is not None or _holds(old.dtype, values) else np.float64
        if isinstance(dtype, pd.CategoricalDtype):
            values = values if levels is None else _cells(pd.Series(dtype.categories), values, levels)
            added = pd.Index(values).dropna().unique().difference(dtype.categories, sort=False)
            dtype = old.cat.add_categories(added).dtype if len(added) else dtype
        elif levels is not None:
            values = _cells(old, values, levels)
        column = pd.Series(values, frame.index).astype(dtype)
        if pd.api.types.is_object_dtype(dtype):  # None and NaN are two levels to some encoders
            column = column.mask(column.isna(), old)
        out.isetitem(position, column)
    return out


def _polars(old: Data, values: Array, levels: tuple[Any, ...] | None) -> Data:
    pl, dtype = import_module("polars"), old.dtype
    if levels is None:
        column = pl.Series(old.name, values, nan_to_null=old.null_count() > 0)
        return column.cast(dtype) if _holds(dtype, values) else column
    if dtype == pl.Enum:
        used = (levels[int(value)] for value in np.unique(values[values >= 0]))
        dtype = pl.Enum(list(dict.fromkeys([*dtype.categories, *used])))
    return pl.Series(old.name, _cells(old, values, levels), strict=False).cast(dtype)


def _arrow(table: Data, new: list[Any]) -> Data:
    pa, arrays = import_module("pyarrow"), list(table.columns)
    for position, values, levels in new:
        old = arrays[position]
        if levels is not None:
            arrays[position] = pa.array(_cells(pa.chunked_array(old), values, levels), old.type)
        else:
            column = pa.array(values, from_pandas=old.null_count > 0)
            arrays[position] = column.cast(old.type, safe=False) if _holds(old.type, values) else column
    return type(table).from_arrays(arrays, names=table.schema.names)


def _array(array: Array, new: list[Any]) -> Array:
    out = array.astype(array.dtype if all(_holds(array.dtype, values) for _, values, _ in new) else float)
    for position, values, levels in new:
        if levels is not None:
            values = np.array(_cells(array[:, position], values, levels), array.dtype.char)
            out = out.astype(np.promote_types(out.dtype, values.dtype), copy=False)  # for longer text
        out[:, position] = values
    return out

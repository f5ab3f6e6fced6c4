"""Opening users' data as `Rows`: what kind it is, and whether it matches the other arguments or the fit."""

import numbers
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._typing import Array, Data
from . import chunks, foreign
from .rows import Layout, Rows

_MAX_WIDTH = 2**31 - 2


class _Table(NamedTuple):
    data: Data
    single: bool
    sparse: bool
    columns: tuple[str, ...] | None
    index: Data


def open_together(arguments: Mapping[str, Data], kernel: object) -> list[Rows]:
    """Open the arguments of one call in one layout, which is sparse if any of them is."""
    if callable(kernel) and not all(map(_looks_like_table, arguments.values())):
        columns = next(filter(None, map(_column_names, arguments.values())), None)
        layout = Layout("samples", len(columns or ()), columns, single=False, nonnegative=False)
        return [open_like(layout, data, name) for name, data in arguments.items()]
    tables = {name: _as_table(data, name) for name, data in arguments.items()}
    first = next(iter(tables))
    layout = Layout(
        "sparse" if any(table.sparse for table in tables.values()) else "dense",
        width=int(tables[first].data.shape[1]),
        columns=next((table.columns for table in tables.values() if table.columns), None),
        single=all(table.single for table in tables.values()),
        nonnegative=kernel == "chi2",
    )
    return [_open_table(layout, table, name, first) for name, table in tables.items()]


def open_like(layout: Layout, data: Data, name: str) -> Rows:
    if layout.storage != "samples":
        return _open_table(layout, _as_table(data, name), name, "the fitted data")
    if isinstance(data, str | bytes | Mapping | set | frozenset) or not isinstance(data, Iterable):
        raise ValueError(f"{name} must be a sequence of samples, but is a {type(data).__name__}")
    samples: Data = data
    if _is_dask(data):
        raise ValueError(f"{name} is a Dask collection, which must be a 2-D array of numbers")
    if chunks.is_sparse(data):
        raise ValueError(f"{name} is a sparse matrix, but the other rows are not a table of numbers")
    samples = np.asarray(data) if hasattr(data, "__array__") or isinstance(data, range) else list(samples)
    if (order := _column_order(_column_names(data), layout.columns, name)) is not None:
        samples = samples[:, order]
    return Rows(samples, name, layout, len(samples), single=False)


def with_weights(rows: Rows, weights: Data | None, name: str) -> Rows:
    if weights is None:
        return rows
    values = chunks.as_floats(weights, name).astype(np.float64, copy=False)
    if values.shape != (rows.count,):
        raise ValueError(f"{name} has shape {values.shape}, but {rows.name} has {rows.count} rows")
    sound = np.isfinite(values) & (values >= 0)
    if not sound.all():
        raise ValueError(f"{name} must be finite and not negative, but is not in row {sound.argmin()}")
    if values.any() and not 1e-100 < values.max() < 1e100:
        raise ValueError(f"{name} must be rescaled: its largest value is {values.max():.3g}")
    if rows.count and not values.any():
        raise ValueError(f"{name} is zero in every row")
    return replace(rows, weights=values)


def finite_array(data: Data, name: str) -> Array:
    """A small dense argument, read whole."""
    if chunks.is_sparse(data):
        raise ValueError(f"{name} is sparse, but a dense array is needed")
    array = chunks.as_floats(data, name)
    if array.size and not (np.isfinite(array.min()) and np.isfinite(array.max())):
        row = np.argwhere(~np.isfinite(np.atleast_1d(array)))[0, 0]
        raise ValueError(f"{name} has NaN or infinity in row {row}")
    return array


def _is_dask(data: Data) -> bool:
    return hasattr(type(data), "__dask_graph__")


def _column_names(data: Data) -> tuple[str, ...] | None:
    return tuple(map(str, data.columns)) if hasattr(data, "columns") and hasattr(data, "dtypes") else None


def _looks_like_table(data: Data) -> bool:
    """For a callable kernel, which takes anything else as it comes. One column of integers is indices."""
    if chunks.is_sparse(data) or _is_dask(data):
        return True
    if not hasattr(data, "shape"):
        if not isinstance(data, Sequence) or not data:
            return False
        if not all(isinstance(row, list | tuple | np.ndarray) for row in data):
            return False
        if any(len(row) != len(data[0]) for row in data):
            return False
        if not all(isinstance(value, numbers.Real) for row in data for value in row):
            return False
    elif len(data.shape) != 2:
        return False
    head = chunks.row_slice(data, 0, 1)
    if head.dtype.kind == "O":
        return all(isinstance(value, numbers.Real) for value in head.flat)
    return head.dtype.kind == "f" or (head.dtype.kind in "biu" and head.shape[1] > 1)


def _as_table(data: Data, name: str) -> _Table:
    if _is_dask(data) and not hasattr(data, "chunks"):
        raise ValueError(f"{name} is a Dask frame: pass {name}.to_dask_array(lengths=True)")
    if not hasattr(data, "shape") or isinstance(data, np.matrix):
        try:
            data = np.asarray(data)
        except ValueError as error:
            raise ValueError(f"{name} has rows of unequal length, but a 2-D table is needed") from error
    if len(data.shape) != 2:
        hint = "; one row is X[None, :], and one feature is X[:, None]" if len(data.shape) == 1 else ""
        raise ValueError(
            f"{name} is {len(data.shape)}-D with shape {tuple(data.shape)}, "
            f"but a 2-D table of rows by features is needed{hint}"
        )
    if _is_dask(data) and np.isnan(data.shape).any():
        raise ValueError(f"{name} has chunks of unknown size: call {name}.compute_chunk_sizes() first")
    if not 0 < data.shape[1] <= _MAX_WIDTH:
        raise ValueError(f"{name} has {data.shape[1]} features, but from 1 to {_MAX_WIDTH} are needed")

    columns = _column_names(data)
    if columns:
        for column in dict(zip(map(str, data.dtypes), data.columns, strict=True)).values():
            chunks.as_floats(np.asarray(data[column].head(1)), f"{name} column {column!r}")
    dtype = getattr(data, "dtype", None)
    if not isinstance(dtype, np.dtype):
        dtype = chunks.row_slice(data, 0, 1).dtype
    chunks.check_dtype(dtype, name)
    sparse = chunks.is_sparse(data._meta if _is_dask(data) else data)
    if chunks.is_sparse(data):
        data = chunks.checked_csr(data, name)
    return _Table(data, chunks.is_single(dtype), sparse, columns, foreign.index_of(data))


def _open_table(layout: Layout, table: _Table, name: str, reference: str) -> Rows:
    order = _column_order(table.columns, layout.columns, name)
    count, width = map(int, table.data.shape)
    if width != layout.width:
        raise ValueError(f"{name} has {width} features, but {reference} has {layout.width}")
    if _is_dask(table.data):
        from .dask_rows import DaskRows

        return DaskRows(table.data, name, layout, count, table.single)
    return Rows(table.data, name, layout, count, table.single, column_order=order, index=table.index)


def _column_order(given: tuple[str, ...] | None, wanted: tuple[str, ...] | None, name: str) -> Array | None:
    if given is None or wanted is None or given == wanted:
        return None
    if set(given) != set(wanted):
        missing, extra = sorted(set(wanted) - set(given)), sorted(set(given) - set(wanted))
        raise ValueError(f"{name} has other columns than expected: missing {missing[:9]}, extra {extra[:9]}")
    places = {column: place for place, column in enumerate(given)}
    if not len(places) == len(given) == len(wanted):
        raise ValueError(f"{name} has its columns in another order, and repeated names cannot be matched")
    return np.array([places[column] for column in wanted])

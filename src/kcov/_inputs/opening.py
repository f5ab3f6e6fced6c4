"""Opening users' data as `Rows`: what kind it is, and whether it matches the other arguments or the fit."""

import numbers
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from .._runtime.errors import warn
from .._typing import Array, Data
from . import chunks, foreign
from .encoding import encoded, with_encoding
from .holding import Held, as_table, unwrap
from .labels import paired
from .readers import ColumnReader, Reader
from .rows import Layout, Rows


def open_together(arguments: Mapping[str, Data], kernel: object) -> list[Rows]:
    """The `Rows` of each argument of one call, in one layout, which is sparse if any of them is."""
    return _open_all(arguments, kernel, any_cells=False)


def open_tables(arguments: Mapping[str, Data], kernel: object) -> list[Rows]:
    """The `Rows` of each argument, as from `open_together`, but with missing cells, text and dates.

    Their layout holds the encoding, by which `open_like` reads any later table. It takes a pass over the
    columns that are not plain numbers, and warns of those that it leaves out.
    """
    return _open_all(arguments, kernel, takes_any_cells(kernel))


def takes_any_cells(kernel: object) -> bool:
    """Whether `open_tables` encodes for this kernel. The others must see the user's own values."""
    return not callable(kernel) and kernel != "chi2"


def _open_all(arguments: Mapping[str, Data], kernel: object, any_cells: bool) -> list[Rows]:
    given = {name: unwrap(data, name) for name, data in arguments.items()}
    columns = next(filter(None, (held.columns for held in given.values())), None)
    if callable(kernel) and not all(_looks_like_table(held.data) for held in given.values()):
        layout = Layout("samples", len(columns or ()), columns, single=False, nonnegative=False)
        return [open_like(layout, held, name) for name, held in given.items()]
    tables = {name: as_table(held, name, any_cells) for name, held in given.items()}
    first = next(iter(tables))
    layout = Layout(
        "sparse" if any(is_sparse(table.data) for table in tables.values()) else "dense",
        width=int(tables[first].data.shape[1]),
        columns=columns,
        single=all(chunks.is_single(table.data.dtype) for table in tables.values()),
        nonnegative=kernel == "chi2",
        missing=any_cells,
    )
    if any_cells:
        for name, table in tables.items():
            if doubt := getattr(table.data, "doubtful_gaps", ""):
                warn(f"{name} {doubt}")
        orders = {name: _matched_columns(layout, table, name, first) for name, table in tables.items()}
        layout = with_encoding(layout, tables, orders)
    return [_open_table(layout, table, name, first) for name, table in tables.items()]


def open_like(layout: Layout, data: Data, name: str) -> Rows:
    """The `Rows` of new data, converted to a fit's layout or refused if they do not match it."""
    if isinstance(data, Rows):
        return data
    held = unwrap(data, name)
    if layout.storage != "samples":
        return _open_table(layout, as_table(held, name, layout.missing), name, "the fitted data")
    samples = held.data.whole() if isinstance(held.data, Reader) else held.data
    if is_sparse(samples):
        raise ValueError(f"{name} is a sparse matrix, but the other rows are not a table of numbers")
    if foreign.is_dask(samples):
        raise ValueError(f"{name} is a Dask collection, which must be a 2-D array of numbers")
    if hasattr(samples, "__array__") or isinstance(samples, range):
        samples = np.asarray(foreign.as_numpy(samples))
    elif isinstance(samples, str | bytes | Mapping | set | frozenset) or not isinstance(samples, Iterable):
        raise ValueError(f"{name} must be a sequence of samples, but is a {type(samples).__name__}")
    else:
        samples = list(samples)
    if (order := column_order(held.columns, layout.columns, name)) is not None:
        samples = samples[:, order]
    rows = Rows(samples, name, layout, len(samples), single=False, index=held.index)
    return _part(replace(rows, device_name=held.device_name), held.part)


def with_weights(rows: Rows, weights: Data | None, name: str) -> Rows:
    if weights is None:
        return rows
    values = chunks.as_floats(paired(weights, rows, name), name).astype(np.float64, copy=False)
    if values.size != rows.count:
        raise ValueError(f"{name} has shape {values.shape}, but {rows.name} has {rows.count} rows")
    values = values.ravel()
    valid = np.isfinite(values) & (values >= 0)
    if not valid.all():
        raise ValueError(f"{name} must be finite and not negative, but is not in row {valid.argmin()}")
    if values.any() and not 1e-100 < values.max() < 1e100:
        raise ValueError(f"{name} must be rescaled: its largest value is {values.max():.3g}")
    if rows.count and not values.any():
        raise ValueError(f"{name} is zero in every row")
    return replace(rows, weights=values)


def open_vectors(data: Data, name: str) -> tuple[Rows, tuple[int, ...]]:
    """One dense vector or a table of them, and the shape that it came in."""
    held = unwrap(data, name)
    if is_sparse(values := held.data):
        raise ValueError(f"{name} is sparse, but a dense array is needed")
    if isinstance(values, list | tuple) and values and np.ndim(foreign.as_numpy(values[0])):
        values = as_table(held, name).data
    elif not hasattr(values, "shape") and not foreign.is_instance(values, "pyarrow", "Array", "ChunkedArray"):
        values = foreign.as_numpy(values)
    shape = tuple(values.shape) if hasattr(values, "shape") else (len(values),)
    if len(shape) not in (1, 2):
        raise ValueError(f"{name} has shape {shape}, but a vector or a 2-D table of them is needed")
    if shape[1:] == (0,):
        values = np.zeros((shape[0], 1), foreign.as_numpy(values).dtype)
    elif len(shape) == 1:
        values = values[:, None] if foreign.is_dask(values) or held.device_name else ColumnReader(values)
    return open_together({name: replace(held, data=values)}, None)[0], shape


def finite_array(data: Data, name: str) -> Array:
    """A small dense argument, read whole."""
    held = unwrap(data, name)
    if is_sparse(held.data):
        raise ValueError(f"{name} is sparse, but a dense array is needed")
    if isinstance(held.data, Reader):
        rows = open_together({name: held}, None)[0]
        return rows.read(0, rows.count).astype(rows.result_dtype, copy=False)
    array = chunks.as_floats(held.data, name)
    if array.size and not (np.isfinite(array.min()) and np.isfinite(array.max())):
        raise chunks.bad_value(name, "has NaN or infinity in row {row}", array, ~np.isfinite(array))
    return array


def is_sparse(data: Data) -> bool:
    if isinstance(data, Reader):
        return data.starts is not None
    stored = foreign.is_instance(data, "anndata.abc", "CSRDataset", "CSCDataset")
    return stored or chunks.is_sparse(foreign.empty_block(data) if foreign.is_dask_array(data) else data)


def _looks_like_table(data: Data) -> bool:
    """Whether a callable kernel gets `data` as floats, or as it comes. One column of integers is indices."""
    if is_sparse(data) or foreign.is_dask(data):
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
    head = data.head() if isinstance(data, Reader) else foreign.as_numpy(foreign.sliced(data, 0, 1))
    if head.dtype.kind == "O":
        return all(isinstance(value, numbers.Real) for value in head.flat)
    return head.dtype.kind == "f" or (head.dtype.kind in "biu" and head.shape[1] > 1)


def _matched_columns(layout: Layout, table: Held, name: str, reference: str) -> Array | None:
    """The table's index for each column of the layout, (width,), or None if the order is the same."""
    order, width = column_order(table.columns, layout.columns, name), int(table.data.shape[1])
    if width != layout.width:
        raise ValueError(f"{name} has {width} features, but {reference} has {layout.width}")
    return order


def _open_table(layout: Layout, table: Held, name: str, reference: str) -> Rows:
    order = _matched_columns(layout, table, name, reference)
    data = encoded(table.data, name, layout, order) if layout.missing else table.data
    count, single = int(data.shape[0]), chunks.is_single(data.dtype)
    if foreign.is_dask(data):
        from .dask_rows import DaskRows, as_declared

        data = as_declared(data, name)
        if order is not None:
            data = data.map_blocks(chunks.with_columns, order, meta=foreign.empty_block(data))
        return _part(DaskRows(data, name, layout, count, single, index=table.index), table.part)
    rows = Rows(
        data,
        name,
        layout,
        count,
        single,
        column_order=order,
        index=table.index,
        device_name=table.device_name,
    )
    return _part(rows, table.part)


def _part(rows: Rows, part: slice | Array | None) -> Rows:
    if part is None:
        return rows
    rows = replace(rows, part_of="X", index=None)
    if not isinstance(part, slice):
        return rows.take(part)
    if isinstance(rows.data, np.ndarray | list):
        return replace(rows, data=rows.data[part], count=part.stop - part.start, first_row=part.start)
    return rows.take(np.arange(part.start, part.stop))


def column_order(given: tuple[str, ...] | None, wanted: tuple[str, ...] | None, name: str) -> Array | None:
    """The index in `given` of each `wanted` column, (columns,), or None if they need no matching.

    Names may be numbers, such as wavelengths.
    """
    if given is None or wanted is None or given == wanted:
        return None
    if set(given) != set(wanted):
        return _order_by_value(given, wanted, name)
    indices = {column: index for index, column in enumerate(given)}
    if not len(indices) == len(given) == len(wanted):
        raise ValueError(f"{name} has its columns in another order, and repeated names cannot be matched")
    return np.array([indices[column] for column in wanted])


def _order_by_value(given: tuple[str, ...], wanted: tuple[str, ...], name: str) -> Array:
    """The `column_order` of names that are numbers, and differ by no more than float32's rounding."""
    missing, extra = sorted(set(wanted) - set(given)), sorted(set(given) - set(wanted))
    complaint = f"{name} has other columns than expected: missing {missing[:9]}, extra {extra[:9]}"
    try:
        actual, expected = np.array(given, float), np.array(wanted, float)
    except ValueError:
        raise ValueError(complaint) from None
    grid = np.sort(expected)
    if len(actual) == len(grid) and np.isfinite([actual, grid]).all():
        tolerance = np.minimum(2e-7 * np.abs(grid).max(), np.diff(grid).min(initial=np.inf) / 4)
        if (np.abs(np.sort(actual) - grid) < tolerance).all():
            return np.argsort(actual)[np.argsort(np.argsort(expected))]
    raise ValueError(
        f"{complaint}. Its grid has {len(actual)} values from {given[0]} to {given[-1]}, and the expected "
        f"one {len(expected)} from {wanted[0]} to {wanted[-1]}: interpolate onto that, or pass a plain array"
    )

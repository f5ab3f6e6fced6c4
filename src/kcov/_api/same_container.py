"""A user's table with new values in some columns, as the kind of container that it came in."""

import copy
import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._correcting.applying import corrected_rows
from .._inputs import chunks, foreign
from .._inputs.encoding import has_other_columns
from .._inputs.holding import Held
from .._inputs.opening import is_sparse, open_like
from .._inputs.readers import ListReader
from .._inputs.rows import Rows
from .._operators.rowwise import map_rows
from .._runtime.memory import MemoryEstimate
from .._runtime.planner import READ_AHEAD
from .._runtime.resources import Job
from .._typing import Array, Data

_EXACT_INTEGERS = 2**53
# xarray's and netCDF's names.
_PACKING = {"dtype", "scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned", "filters"}
_PACKING |= {"least_significant_digit", "significant_digits", "quantize_mode", "serializer", "fill_value"}
_RANGES = {"valid_range", "valid_min", "valid_max", "actual_range"}


def like(X: Data, table: Held, rows: Rows, moved: Array, job: Job) -> Data:
    """`X` with the `moved` columns as `rows` read them. `table` and `rows` are `X` as it was opened.

    Arrays and frames are copied and only those columns written, so that no other cell is ever converted.
    """
    rows = replace(rows, layout=replace(rows.layout, storage="dense"))
    indices = moved if rows.column_order is None else rows.column_order[moved]

    def write(columns: list[Array]) -> None:
        out = _Columns(columns)
        job.require(READ_AHEAD, "the correction of X")
        map_rows(
            rows,
            job,
            lambda chunk, _: chunk[:, moved],
            len(moved),
            MemoryEstimate(),
            stage="correcting",
            out=out,
        )

    if foreign.is_instance(X, "pandas", "DataFrame"):
        return _pandas(X, indices.tolist(), write)
    if hasattr(table.data, "frame"):
        return _frame(X, table, indices.tolist(), write)
    if isinstance(X, np.ndarray):
        return _array(X, indices, write)
    if isinstance(X, list | tuple) and (has_other_columns(table.data) or rows.layout.is_encoded):
        return _array(
            table.data.whole() if isinstance(table.data, ListReader) else table.data, indices, write
        )
    # What is left holds only numbers. As they are, those pass through float64 unchanged.
    layout = replace(rows.layout, categories=(), left_out=(), single=True)
    layout = replace(layout, storage="sparse" if is_sparse(table.data) else "dense")
    values = corrected_rows(
        replace(open_like(layout, table, rows.name), step=rows.step, groups=rows.groups), (), job
    )
    if rows.column_order is not None:
        values = chunks.with_columns(values, np.argsort(rows.column_order))
    return holding(X, values, changed=len(moved) > 0, was_float=table.data.dtype.kind == "f")


@dataclass(frozen=True)
class _Columns:
    """The `out` of a pass, which writes each column to an array of its own, and skips missing cells."""

    columns: list[Array]

    def __setitem__(self, rows: slice, values: Array) -> None:
        for column, cells in zip(self.columns, values.T, strict=True):
            np.copyto(column[rows], cells, where=~np.isnan(cells))


def _array(X: Array, indices: Array, write: Callable[[list[Array]], None]) -> Array:
    widens = len(indices) and X.dtype.kind not in "fO"
    if widens and X.dtype.kind in "iu" and X.size and max(int(X.max()), -int(X.min())) > _EXACT_INTEGERS:
        raise ValueError("X has integers beyond 2**53, which an array of floats would round: pass a frame")
    out = X.astype(np.float64 if widens else X.dtype, subok=not isinstance(X, np.memmap))
    write([np.asarray(out)[:, index] for index in indices])
    return out


def _pandas(X: Data, indices: list[int], write: Callable[[list[Array]], None]) -> Data:
    import pandas as pd  # type: ignore[import-untyped]

    types: dict[int, Any] = dict.fromkeys(indices, np.dtype(np.float64))
    for index, dtype in zip(indices, X.dtypes.iloc[indices], strict=True):
        if dtype.kind == "f":
            types[index] = dtype
        elif dtype.kind in "iub" and not isinstance(dtype, np.dtype):
            types[index] = pd.Float64Dtype()
    new = {
        p: np.full(len(X), np.nan, "f4" if getattr(t, "itemsize", 8) == 4 else "f8") for p, t in types.items()
    }
    write(list(new.values()))
    columns = {
        index: pd.Series(new.pop(index), dtype=types[index], copy=False)
        if index in types
        else X.iloc[:, index].reset_index(drop=True)
        for index in range(X.shape[1])
    }
    out = pd.DataFrame(columns, copy=False)
    out.index, out.columns, out.attrs = X.index, X.columns, copy.deepcopy(X.attrs)
    return out


def _frame(X: Data, table: Held, indices: list[int], write: Callable[[list[Array]], None]) -> Data:
    """A Polars or Arrow frame with new values in some columns. It shares the rest, which are immutable."""
    import narwhals.stable.v2 as nw

    is_arrow = foreign.is_instance(X, "pyarrow", "Table", "RecordBatch")
    frame: Any = nw.from_arrow(X, backend="pyarrow") if is_arrow else nw.from_native(X)
    old = [frame.get_column(table.data.names[index]) for index in indices]
    values = [np.full(len(frame), np.nan, "f4" if column.dtype == nw.Float32 else "f8") for column in old]
    write(values)
    new = [
        nw.new_series(column.name, cells, backend=frame.implementation)
        for column, cells in zip(old, values, strict=True)
    ]
    new = [
        cells.zip_with(~column.is_null(), column.cast(cells.dtype)) if column.null_count() else cells
        for column, cells in zip(old, new, strict=True)
    ]
    out = (frame.with_columns(new) if new else frame).to_native()
    if is_arrow and (notes := X.schema.pandas_metadata):
        out = out.replace_schema_metadata(X.schema.metadata | {b"pandas": _as_floats(notes, old)})
    if foreign.is_instance(X, "pyarrow", "RecordBatch"):
        return type(X).from_arrays([column.combine_chunks() for column in out.columns], schema=out.schema)
    return out


def _as_floats(notes: dict[str, Any], columns: list[Any]) -> str:
    """Arrow's notes for `to_pandas`, with the `columns` that held no floats before described as floats."""
    widened = {column.name for column in columns if not column.dtype.is_float()}
    for entry in notes["columns"]:
        if entry.get("field_name", entry["name"]) in widened:
            nullable = entry["numpy_type"].startswith(("Int", "UInt"))
            entry |= {"pandas_type": "float64", "numpy_type": "Float64" if nullable else "float64"}
    return json.dumps(notes)


def holding(X: Data, values: Data, changed: bool, was_float: bool) -> Data:
    """The values in a container like `X`. Those of a file stay a NumPy or CSR array."""
    keeps_type = was_float or not changed
    if foreign.is_instance(X, "anndata", "AnnData"):
        notes = {name: dict(getattr(X, name)) for name in ("uns", "obsm", "varm", "obsp", "varp", "layers")}
        notes["layers"].pop(None, None)  # newer versions of anndata list X itself there
        raw = X.raw if X.raw is None or X.isbacked else X.raw.copy()
        return type(X)(values, X.obs.copy(), X.var.copy(), raw=raw, **copy.deepcopy(notes))
    if foreign.is_tensor(X) and not chunks.is_sparse(values):
        import torch

        return torch.as_tensor(values, dtype=X.dtype if keeps_type else None, device=X.device)
    if keeps_type and isinstance(getattr(X, "dtype", None), np.dtype):
        values = values.astype(X.dtype, copy=False)
    if foreign.is_instance(X, "xarray", "DataArray"):
        out = X.copy(data=values)
        if changed:  # a file would wrap or mask the new values by the old ones' packing and range
            out.encoding = {key: value for key, value in out.encoding.items() if key not in _PACKING}
            out.attrs = {key: value for key, value in out.attrs.items() if key not in _RANGES}
        return out
    return type(X)(values) if chunks.is_sparse(X) else values

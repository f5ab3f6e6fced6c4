"""Recognising other libraries' containers without importing those libraries."""

import sys
from importlib import import_module
from typing import Any

import numpy as np

from .._typing import Array, Data


def is_instance(data: Data, module: str, *classes: str) -> bool:
    """Whether `data` is of one of these classes. It cannot be if their module has not been imported."""
    return isinstance(data, tuple(getattr(sys.modules.get(module), name, ()) for name in classes))


def is_tensor(data: Data) -> bool:
    return is_instance(data, "torch", "Tensor")


def is_narrow(tensor: Data) -> bool:
    """Whether it holds floats of under 32 bits, most kinds of which NumPy lacks."""
    return bool(tensor.is_floating_point() and tensor.element_size() < 4)


def is_dask(data: Data) -> bool:
    lazy = hasattr(type(data), "__dask_graph__")
    return lazy and not is_instance(data, "xarray", "DataArray", "Dataset", "Variable")


def is_dask_array(data: Data) -> bool:
    return is_dask(data) and hasattr(data, "chunks")


def empty_block(array: Data) -> Data:
    """An empty array of the kind that a Dask array's blocks are, dense or sparse."""
    return import_module("dask.array.utils").meta_from_array(array)


def index_of(data: Data) -> Any:
    """The pandas index that names the rows, or None."""
    if is_instance(data, "pandas", "DataFrame", "Series"):
        return data.index
    if is_instance(data, "anndata", "AnnData", "Raw"):
        return data.obs_names
    if is_instance(data, "xarray", "DataArray") and data.ndim:
        return data.indexes.get(data.dims[0])
    return None


def stored_chunk(data: Data, writing: bool = False) -> tuple[int, ...] | None:
    """The shape of the largest piece that a file reads or writes at once, or None if it has no pieces."""
    try:
        shape = (writing and getattr(data, "shards", None)) or getattr(data, "chunks", None)
    except NotImplementedError:  # Zarr's, where they are uneven
        shape = tuple(max(sizes) for sizes in (data.write_chunk_sizes if writing else data.read_chunk_sizes))
    if is_instance(data, "xarray", "Variable", "DataArray"):
        shape = tuple(map(data.encoding.get("preferred_chunks", {}).get, data.dims))
    return shape if isinstance(shape, tuple) and all(isinstance(n, int) and n > 0 for n in shape) else None


def sliced(data: Data, start: int, stop: int) -> Data:
    """The rows from `start` to `stop` by position, whatever the index."""
    rows: Data = getattr(data, "iloc", data)
    return rows[int(start) : int(stop)]


def as_numpy(data: Data) -> Array:
    """A NumPy array as from `np.asarray`, but of any tensor too, and with any mask kept."""
    if is_tensor(data):
        return (data.cpu().double() if is_narrow(data) else data).to_dense().numpy(force=True)
    if isinstance(data, list | tuple):
        for row in dict(zip(map(type, data), data, strict=True)).values():  # one of each type
            if is_tensor(row) or isinstance(row, np.ma.MaskedArray):
                parts = [as_numpy(row) for row in data]
                masks = [np.ma.getmaskarray(part) for part in parts]
                return np.ma.array(np.array([np.asarray(part) for part in parts]), mask=masks)
    return data if isinstance(data, np.ma.MaskedArray) else np.asarray(data)

"""Recognising other libraries' containers without importing those libraries."""

import sys
from typing import Any

import numpy as np

from .._typing import Array, Data


def is_instance(data: Data, module: str, *classes: str) -> bool:
    """Nobody holds an object of a library that has not been imported."""
    return isinstance(data, tuple(getattr(sys.modules.get(module), name, ()) for name in classes))


def is_tensor(data: Data) -> bool:
    return is_instance(data, "torch", "Tensor")


def is_narrow(tensor: Data) -> bool:
    """Whether it holds floats of under 32 bits, most kinds of which NumPy lacks."""
    return bool(tensor.is_floating_point() and tensor.element_size() < 4)


def is_dask(data: Data) -> bool:
    lazy = hasattr(type(data), "__dask_graph__")
    return lazy and not is_instance(data, "xarray", "DataArray", "Dataset", "Variable")


def index_of(data: Data) -> Any:
    """The pandas index that names the rows, or None."""
    if is_instance(data, "pandas", "DataFrame", "Series"):
        return data.index
    if is_instance(data, "anndata", "AnnData"):
        return data.obs_names
    if is_instance(data, "xarray", "DataArray") and data.ndim:
        return data.indexes.get(data.dims[0])
    return None


def stored_chunk(data: Data) -> tuple[int, ...] | None:
    """The shape of the pieces in which a file keeps an array."""
    shape = getattr(data, "chunks", None)
    if is_instance(data, "xarray", "Variable", "DataArray"):
        shape = tuple(map(data.encoding.get("preferred_chunks", {}).get, data.dims))
    return shape if isinstance(shape, tuple) and all(isinstance(n, int) and n > 0 for n in shape) else None


def sliced(data: Data, start: int, stop: int) -> Data:
    """By position, whatever the index."""
    rows: Data = getattr(data, "iloc", data)
    return rows[int(start) : int(stop)]


def as_numpy(data: Data) -> Array:
    """Like `np.asarray`, but it reads any tensor and keeps any mask."""
    if is_tensor(data):
        return (data.cpu().double() if is_narrow(data) else data).numpy(force=True)
    if isinstance(data, list | tuple):
        for row in dict(zip(map(type, data), data, strict=True)).values():  # one of each type
            if is_tensor(row) or isinstance(row, np.ma.MaskedArray):
                parts = [as_numpy(row) for row in data]
                masks = [np.ma.getmaskarray(part) for part in parts]
                return np.ma.array(np.array([np.asarray(part) for part in parts]), mask=masks)
    return data if isinstance(data, np.ma.MaskedArray) else np.asarray(data)

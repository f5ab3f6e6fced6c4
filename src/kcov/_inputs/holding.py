"""Taking a user's container apart into its values and the names of its rows and columns."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain
from os import PathLike
from typing import Any

import numpy as np
import scipy.sparse as sp

from .._typing import Array, Data
from . import chunks, foreign, tensors
from .readers import ListReader, Reader, SliceReader, StoreReader, TensorReader
from .sparse import sparse_frame_rows, sparse_rows, stored_sparse_rows

_ONE_DIMENSION = (
    "; one row is X[None, :], one feature is X[:, None], and a column of vectors is numpy.stack(X)"
)
_MAX_WIDTH = 2**31 - 2
_LISTED_AT_ONCE = 2**17  # numbers
_LARGEST_BACKED_VIEW = 10**7  # cells


@dataclass(frozen=True, eq=False)
class Held:
    """A container's values, with the names of its rows and columns. It is taken wherever rows are."""

    data: Data
    names: tuple[Any, ...] | None = None  # of the columns
    index: Data = None
    part: slice | Array | None = None  # the ascending rows to use, if not all; messages then name X
    device_name: str | None = None  # the PyTorch device that it came on

    @property
    def columns(self) -> tuple[str, ...] | None:
        return tuple(map(str, self.names)) if self.names else None


def unwrap(data: Data, name: str) -> Held:
    """The values and names in a container. No cell is converted or checked yet."""
    if isinstance(data, Held):
        return data
    if isinstance(data, np.ndarray | list | tuple | range) or chunks.is_sparse(data):
        return Held(data)
    index = foreign.index_of(data)
    if foreign.is_instance(data, "anndata", "AnnData", "Raw"):
        return Held(_cells(data, name), tuple(data.var_names), index)
    if foreign.is_instance(data, "xarray", "Dataset"):
        raise ValueError(f"{name} is an xarray Dataset: pass one variable, or {name}.to_dataarray().T")
    if foreign.is_instance(data, "xarray", "DataArray"):
        names = data.indexes.get(data.dims[1]) if data.ndim == 2 else None
        # Dates differ from one table to the next, and so are no names.
        names = tuple(names) if names is not None and names.dtype.kind not in "mM" else None
        return Held(data.data if data.chunks else data.variable, names, index)
    if foreign.is_tensor(data):
        return Held(_as_array(data.detach(), name), device_name=tensors.device_of(data))
    if foreign.is_dask(data):
        return Held(data)
    # Python objects are in memory already, and cannot go to a file.
    if hasattr(type(data), "collect_batches") and "Object" not in map(str, data.collect_schema().dtypes()):
        from .lazy_frames import QueryReader

        return Held(query := QueryReader(data, name), query.names)
    from .frames import frame_reader

    if (frame := frame_reader(data, name)) is None:
        return Held(data, index=index)
    if index is not None and frame.names and frame.is_sparse:
        return Held(sparse_frame_rows(frame.native, frame.dtype), frame.names, index)
    return Held(frame, frame.names, index)


def _cells(data: Data, name: str) -> Data:
    """The `X` of an AnnData or of its `raw`. A view gives a copy, as AnnData hides its parent."""
    if getattr(data, "is_view", False) and data.isbacked and data.n_obs * data.n_vars > _LARGEST_BACKED_VIEW:
        raise ValueError(
            f"{name} is a view of a backed AnnData with over {_LARGEST_BACKED_VIEW:,} cells, which cannot be "
            f"read in bands: pass {name}.to_memory(), or {name}.copy(filename=...), or the whole AnnData "
            "to kcov.sklearn with sample_domain"
        )
    if (values := data.X) is None:
        raise ValueError(f"{name} is an AnnData without X: pass one of its layers, or an entry of obsm")
    is_plain = isinstance(values, np.ndarray) and not np.ma.is_masked(values)
    return np.asarray(values) if is_plain else values  # a view's own class watches every write


def _as_array(tensor: Data, name: str) -> Data:
    """The tensor as a NumPy or SciPy array, if that takes no dense copy of a table."""
    layout = str(tensor.layout)
    if layout != "torch.strided" and tensor.ndim == 1:
        return _as_array(tensor.to_dense(), name)
    if layout != "torch.strided" and (tensor.ndim != 2 or tensor.dense_dim()):
        raise ValueError(
            f"{name} is a sparse tensor with {tensor.ndim} dimensions, {tensor.dense_dim()} of them dense, "
            "but a table needs two sparse ones: call to_dense()"
        )
    if layout == "torch.sparse_csr":
        arrays = tensor.values(), tensor.col_indices(), tensor.crow_indices()
        return sp.csr_array(tuple(map(foreign.as_numpy, arrays)), shape=tuple(tensor.shape))
    if layout != "torch.strided":
        tensor = tensor.to_sparse_coo().coalesce()
        values, (rows, columns) = foreign.as_numpy(tensor.values()), foreign.as_numpy(tensor.indices())
        return sp.coo_array((values, (rows, columns)), shape=tuple(tensor.shape))
    return tensor.numpy(force=True) if tensor.is_cpu and not foreign.is_narrow(tensor) else tensor


def as_table(held: Held, name: str, any_cells: bool = False) -> Held:
    """`held` with a 2-D NumPy, CSR or Dask array or a `Reader`, of numbers unless `any_cells` is set."""
    data = held.data
    if isinstance(data, list | tuple) and data:
        held = replace(held, device_name=tensors.device_of(data[0]))
    if foreign.is_dask(data) and not foreign.is_dask_array(data):
        raise ValueError(f"{name} is a Dask frame: pass {name}.to_dask_array(lengths=True)")
    if foreign.is_dask(data) and not hasattr(data, "to_delayed"):
        raise ValueError(
            f"{name} comes from Dask's experimental query planning, which gives no access to single blocks: "
            'set "array.query-planning" to False before dask.array is imported'
        )
    if not hasattr(data, "shape") or isinstance(data, np.matrix):
        data = _listed(data, name)
    if len(data.shape) != 2:
        hint = _ONE_DIMENSION if len(data.shape) == 1 else ""
        if isinstance(held.data, Mapping | Iterator | str | PathLike):
            hint = f", not a {type(held.data).__name__}"
        raise ValueError(
            f"{name} is {len(data.shape)}-D with shape {tuple(data.shape)}, "
            f"but a 2-D table of rows by features is needed{hint}"
        )
    if foreign.is_dask(data) and np.isnan(data.shape).any():
        raise ValueError(f"{name} has chunks of unknown size: call {name}.compute_chunk_sizes() first")
    if not 0 < data.shape[1] <= _MAX_WIDTH:
        raise ValueError(f"{name} has {data.shape[1]} features, but from 1 to {_MAX_WIDTH} are needed")
    data = _readable(data, name)
    if not any_cells or data.dtype.kind in "cV":
        chunks.check_dtype(data.dtype, name, chunks.ONLY_LEARNERS)
    if not any_cells and isinstance(data, Reader):
        data.require_numbers()
    return held if data is held.data else replace(held, data=data)


def _listed(data: Data, name: str) -> Array | Reader:
    unequal = ValueError(f"{name} has rows of unequal length, but a 2-D table is needed")
    try:
        first = foreign.as_numpy(data[0] if isinstance(data, list | tuple) and data else ())
        if first.ndim != 1 or not first.size:
            return foreign.as_numpy(data)
        cells = chain.from_iterable(row for row in data if isinstance(row, list | tuple))
        has_text = any(issubclass(kind, str | bytes) for kind in set(map(type, cells)))
        if any(len(row) != len(first) for row in data):
            raise unequal
        reader = ListReader(data, len(first), has_text)
        return reader if len(data) * first.size > _LISTED_AT_ONCE else reader.read(0, len(data))
    except (ValueError, TypeError) as error:
        raise unequal from error


def _readable(data: Data, name: str) -> Data:
    if isinstance(data, np.ndarray | Reader) or foreign.is_dask(data):
        return data
    if chunks.is_sparse(data):
        chunks.check_dtype(data.dtype, name)
        return sparse_rows(data, name)
    if foreign.is_instance(data, "anndata.abc", "CSRDataset", "CSCDataset"):
        return stored_sparse_rows(data, name)
    if foreign.is_tensor(data):
        return TensorReader(data)
    stored = foreign.stored_chunk(data)
    return SliceReader(data) if stored is None else StoreReader(data, stored)

"""The ways in which people hold data. A maker takes an array and an empty folder, and may skip the test."""

from itertools import cycle
from math import gcd

import numpy as np
import scipy.sparse as sp
from pytest import importorskip  # noqa: PT013


def names(X):
    return [f"f{column}" for column in range(X.shape[1])]


def by_name(X):
    return dict(zip(names(X), np.ascontiguousarray(X.T), strict=True))


def read_only(X, _):
    X = X.copy()
    X.flags.writeable = False
    return X


def memory_map(X, folder):
    np.save(folder / "X.npy", X)
    return np.load(folder / "X.npy", "r")


def diagonals(X, _):
    """With nonsense in the cells that lie outside the matrix, as the format allows."""
    offsets = np.arange(1 - len(X), X.shape[1])
    data, (rows, columns) = np.full((len(offsets), X.shape[1] + 1), np.nan, X.dtype), np.indices(X.shape)
    data[columns - rows - offsets[0], columns] = X
    return sp.dia_array((data, offsets), X.shape)


def pandas(X, _=None):
    return importorskip("pandas").DataFrame(X, index=np.arange(len(X))[::-1], columns=names(X))


def polars(X, _=None):
    return importorskip("polars").DataFrame(by_name(X))


def arrow(X, _=None):
    pa = importorskip("pyarrow")
    table = pa.table(by_name(X))
    return pa.concat_tables([table[: len(X) // 3], table[len(X) // 3 :]])


def xarray(X, _=None):
    return importorskip("xarray").DataArray(X, dims=("row", "feature"), coords={"feature": names(X)})


def dask(X, _=None):
    return importorskip("dask.array").from_array(X, (min(20_000, len(X) // 2 + 1), *X.shape[1:]))


def hdf5(X, folder, chunks=None):
    file = importorskip("h5py").File(
        folder / "X.h5", "w", rdcc_nbytes=0
    )  # its cache would fill the least budget
    return file.create_dataset("X", data=X, chunks=chunks, compression=chunks and "lzf")


def zarr(X, folder, chunks=None):
    chunks = chunks or (min(len(X), 4096), *X.shape[1:])
    array = importorskip("zarr").open(
        folder / "X.zarr", mode="w", shape=X.shape, chunks=chunks, dtype=X.dtype
    )
    array[:] = X
    return array


def anndata(X, _=None):
    data = importorskip("anndata").AnnData(X)
    data.var_names = names(X)
    return data


def backed(X, folder):
    anndata(X).write_h5ad(folder / "X.h5ad")
    return importorskip("anndata").read_h5ad(folder / "X.h5ad", backed="r")


def viewed(X, folder, hold):
    """Out of a larger AnnData, with its rows shuffled and its columns reversed."""
    order = np.random.default_rng(0).permutation(len(X) + 3)[: len(X)]
    whole = np.full((len(X) + 3, X.shape[1] + 1), np.nan, X.dtype)
    whole[order, :0:-1] = X
    data = hold(whole, folder)
    data.var_names = ["unwanted", *names(X)[::-1]]
    return data[order, names(X)]


def raw(X, _):
    """With fewer genes left in X than in raw."""
    data = anndata(X)
    data.raw = data
    return data[:, :1].raw


def tensor(X, _=None):
    return importorskip("torch").tensor(X)


# Rows. Every maker keeps the values and their precision, but "list" makes them float64.
TABLES = {
    "array": lambda X, _: X.copy(),
    "fortran": lambda X, _: np.asfortranarray(X),
    "strided": lambda X, _: np.repeat(X[::-1], 2, 1)[::-1, ::2],
    "read-only": read_only,
    "memory map": memory_map,
    "masked": lambda X, _: np.ma.array(X, mask=np.zeros(X.shape, bool)),
    "list": lambda X, _: X.tolist(),
    "list of arrays": lambda X, _: list(X),
    "csr": lambda X, _: sp.csr_matrix(X),
    "csc": lambda X, _: sp.csc_array(X),
    "coo": lambda X, _: sp.coo_array(X),
    "lil": lambda X, _: sp.lil_array(sp.csr_array(X)),
    "dok": lambda X, _: sp.dok_array(X),
    "dia": diagonals,
    "bsr": lambda X, _: sp.bsr_array(X, blocksize=tuple(gcd(length, 6) for length in X.shape)),
    "sparse frame": lambda X, _: pandas(X).astype(importorskip("pandas").SparseDtype(X.dtype, 0)),
    "pandas": pandas,
    "pandas nullable": lambda X, _: pandas(X).astype(X.dtype.name.capitalize()),
    "pandas on arrow": lambda X, _: arrow(X).to_pandas(types_mapper=importorskip("pandas").ArrowDtype),
    "polars": polars,
    "polars lazy": lambda X, _: polars(X).lazy(),
    "arrow": arrow,
    "arrow batch": lambda X, _: importorskip("pyarrow").record_batch(by_name(X)),
    "xarray": xarray,
    "xarray on dask": lambda X, _: xarray(dask(X)),
    "dask": dask,
    "hdf5": hdf5,
    "hdf5 by columns": lambda X, folder: hdf5(X, folder, (min(len(X), 50_000), 1)),
    "zarr": zarr,
    "zarr by columns": lambda X, folder: zarr(X, folder, (min(len(X), 50_000), 2)),
    "anndata": anndata,
    "anndata csr": lambda X, _: anndata(sp.csr_matrix(X)),
    "anndata backed": backed,
    "anndata backed csr": lambda X, folder: backed(sp.csr_matrix(X), folder),
    "anndata backed csc": lambda X, folder: backed(sp.csc_matrix(X), folder),
    "anndata backed .X": lambda X, folder: backed(sp.csr_matrix(X), folder).X,
    "anndata view's raw": raw,
    "anndata view": lambda X, folder: viewed(X, folder, anndata),
    "anndata csc view": lambda X, folder: viewed(X, folder, lambda X, _: anndata(sp.csc_matrix(X))),
    "anndata backed view": lambda X, folder: viewed(X, folder, backed),
    "anndata backed csr view": lambda X, folder: viewed(X, folder, lambda X, f: backed(sp.csr_matrix(X), f)),
    "tensor": tensor,
    "tensor with gradient": lambda X, _: tensor(X).requires_grad_(),
}

# Labels, targets and weights, from a 1-D array. Those in TEXT_COLUMNS can hold text too.
TEXT_COLUMNS = {
    "array": lambda y, _: y.copy(),
    "column": lambda y, _: y[:, None],
    "objects": lambda y, _: y.astype(object),
    "masked": lambda y, _: np.ma.array(y, mask=np.zeros(len(y), bool)),
    "list": lambda y, _: y.tolist(),
    "pandas": lambda y, _: importorskip("pandas").Series(y, index=np.arange(len(y))[::-1]),
    "pandas nullable": lambda y, _: importorskip("pandas").Series(y).convert_dtypes(),
    "pandas categories": lambda y, _: importorskip("pandas").Series(y, dtype="category"),
    "polars": lambda y, _: importorskip("polars").Series(y),
    "polars lazy": lambda y, _: importorskip("polars").LazyFrame({"y": y}),
    "arrow": lambda y, _: importorskip("pyarrow").chunked_array([y[:5], y[5:]]),
    "xarray": lambda y, _: importorskip("xarray").DataArray(y),
    "dask": dask,
}
COLUMNS = TEXT_COLUMNS | {
    "hdf5": hdf5,
    "zarr": zarr,
    "tensor": tensor,
    "tensor with gradient": lambda y, _: tensor(y.astype(float)).requires_grad_(),
}


def partners(kind, makers):
    """The kinds among `makers` to try beside this one.

    Tensors meet only tensors. CI has PyTorch where few other containers are, so a mixed pair may never run.
    """
    return [name for name in makers if ("tensor" in name) == ("tensor" in kind)]


# Every kind of table beside one kind of column, which also reaches every kind of column.
PAIRS = [
    pair
    for kind in ("array", "tensor")
    for pair in zip(partners(kind, TABLES), cycle(partners(kind, COLUMNS)))
]

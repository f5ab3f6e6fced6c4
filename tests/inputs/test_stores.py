"""Files and lazy arrays are read and written along their own chunks, and never held whole."""

from collections import Counter
from itertools import product

import numpy as np
import oracle
import pytest
import scipy.sparse as sp
from containers import TABLES, backed, hdf5, zarr
from support import assert_close, domains, traced_peak

import kcov


class Watched:
    """Counts how often each chunk of a real store is touched."""

    def __init__(self, array):
        self.array, self.shape, self.dtype, self.chunks = array, array.shape, array.dtype, array.chunks
        self.reads, self.writes = Counter(), Counter()

    def touched(self, key):
        parts = key if isinstance(key, tuple) else (key, slice(None))
        spans = (range(length)[part] for length, part in zip(self.shape, parts, strict=True))
        return product(*(range(s[0] // n, s[-1] // n + 1) for s, n in zip(spans, self.chunks, strict=True)))

    def __getitem__(self, key):
        self.reads.update(self.touched(key))
        return self.array[key]

    def __setitem__(self, key, values):
        self.writes.update(self.touched(key))
        self.array[key] = values


@pytest.mark.parametrize("store", [hdf5, zarr])
@pytest.mark.parametrize("height", [40_000, 15_000])
def test_each_chunk_is_read_once_a_pass_and_written_once(store, height, tmp_path):
    X = domains(40_000, 2, 6)[0]
    model = kcov.KernelCovariance(4, n_threads=2).fit(X[:200])
    (tmp_path / "out").mkdir()
    given = Watched(store(X, tmp_path, (height, 1)))
    out = Watched(store(np.zeros((40_000, 4)), tmp_path / "out", (height, 1)))
    expected, bands = model.transform(X), -(-40_000 // height)
    assert_close(model.transform(given), expected)
    assert list(given.reads.values()) == [1] * 6 * bands
    model.transform(X, out=out)
    assert (list(out.writes.values()), out.reads) == ([1] * 4 * bands, {})
    assert_close(out.array[:], expected)


@pytest.mark.parametrize(
    "kind", [kind for kind in TABLES if "backed" in kind and "view" not in kind] + ["csc"]
)
def test_backed_files_and_csc_are_not_converted_whole(kind, tmp_path):
    X = domains(12_000, 2, 50)[0]
    model, held = kcov.KernelCovariance(1, n_threads=1).fit(X[:20]), TABLES[kind](X, tmp_path)
    model.max_memory = "7MB"
    scores, peak = traced_peak(lambda: model.transform(held))
    assert peak < X.nbytes
    assert_close(scores, model.transform(X))


@pytest.mark.parametrize(
    "kind", ["coo", "lil", "bsr", "sparse frame", "anndata view", "anndata backed csr view"]
)
def test_a_converted_container_counts_as_input(kind, tmp_path):
    X = domains(12_000, 2, 50)[0]
    model, held = kcov.KernelCovariance(1, n_threads=1).fit(X[:20]), TABLES[kind](X, tmp_path)
    expected, model.max_memory = model.transform(X), "4MB"
    assert X.nbytes > 4e6
    assert_close(model.transform(held), expected)


def test_zarr_with_uneven_chunks(tmp_path):
    module, X = pytest.importorskip("zarr", "3.2"), domains(90, 2, 4)[0]
    with module.config.set({"array.rectilinear_chunks": True}):
        given, out, weights = (
            module.create_array(
                tmp_path / name, shape=shape, chunks=[[10, 50, 30], [1, 3]][: len(shape)], dtype=float
            )
            for name, shape in (("X", X.shape), ("out", X.shape), ("weights", (90,)))
        )
        given[:], weights[:] = X, X[:, 0]
        kcov.KernelCovariance(4).fit(given, sample_weight=weights).transform(given, out=out)
        assert_close(out[:], kcov.KernelCovariance(4).fit_transform(X, sample_weight=X[:, 0]))


def test_kernel_matmul_holds_neither_a_dask_array_nor_its_vectors_whole():
    da = pytest.importorskip("dask.array")
    B = domains(60_000, 2, 30)[0]
    V = np.random.default_rng(0).integers(-9, 9, (60_000, 30), np.int8)
    lazy = da.from_array(B, ((4000,) * 14 + (0, 1000, 3000), 20))
    kcov.kernel_matmul(B[:5], lazy[:9], V[:9])  # Dask imports much on first use
    product, peak = traced_peak(lambda: kcov.kernel_matmul(B[:5], lazy, V, gamma=0.3, max_memory="12MB"))
    assert peak < 12e6 < B.nbytes
    assert_close(product, kcov.kernel_matrix(B[:5], B, gamma=0.3) @ V)


def test_kernel_matrix_of_sparse_dask_blocks_that_are_too_many_to_hold():
    B = domains(900, 2, 30)[0]
    lazy = pytest.importorskip("dask.array").from_array(B, (400, 30)).map_blocks(sp.csr_array)
    assert_close(
        kcov.kernel_matrix(lazy, B[:9], gamma=0.3, max_memory="4MB"), oracle.kernel("rbf", B, B[:9], 0.3)
    )


@pytest.mark.parametrize("storage", [sp.csr_matrix, sp.csc_matrix])
@pytest.mark.parametrize("key", ["indices", "indptr"])
def test_a_damaged_sparse_file_is_refused(storage, key, tmp_path):
    backed(storage(domains()[0]), tmp_path).file.close()
    with pytest.importorskip("h5py").File(tmp_path / "X.h5ad", "r+") as file:
        file["X"][key][3] = 10**6
    with pytest.raises(ValueError, match=r"X is a malformed CS. matrix"):
        kcov.KernelCovariance(2).fit(
            pytest.importorskip("anndata").read_h5ad(tmp_path / "X.h5ad", backed="r")
        )

"""The same data gives the same numbers in every container and layout."""

import numpy as np
import oracle
import pytest
import scipy.sparse as sp
from containers import COLUMNS, TABLES, anndata, backed, partners
from support import METHODS, aligner, assert_close, domains
from tensors import cuda

import kcov


@pytest.mark.filterwarnings("ignore:.*paired with it by position")
@pytest.mark.parametrize(("seed", "kind"), list(enumerate(TABLES)))
def test_random_fits_agree_with_plain_arrays(seed, kind, hold):
    random = np.random.default_rng(seed)
    dtype = np.float64 if kind == "list" else random.choice([np.float32, np.float64])
    Xs, Xt = (
        X * (X > 0.2) for X in domains(*random.integers(60, 200, 2), random.integers(4, 7), seed, dtype)
    )
    weights = random.integers(0, 4, len(Xs))
    settings = {"kernel": random.choice(["rbf", "laplacian", "poly", "linear"]), "landmarks": 40}
    model = aligner(random.choice(METHODS), 2, solver=random.choice(["exact", "landmarks"]), **settings)
    expected = model.fit_transform(Xs, Xt, source_weight=weights)
    other, column = (
        random.choice([k for k in partners(kind, kinds) if k != "list"]) for kinds in (TABLES, COLUMNS)
    )
    source, target = hold(TABLES[kind], Xs), hold(TABLES[other], Xt)
    outputs = model.fit_transform(source, target, source_weight=hold(COLUMNS[column], weights))
    outputs, tolerance = tuple(map(np.asarray, outputs)), 1e-3 if dtype == np.float32 else 1e-7
    assert outputs[0].dtype == outputs[1].dtype == dtype
    assert_close(outputs, expected, tolerance)
    assert_close(model.transform(source, "source"), expected[0], tolerance)


@pytest.mark.parametrize("kind", TABLES)
def test_every_function_takes_it(kind, hold):
    A, B = domains(40, 30, 4)
    held = hold(TABLES[kind], A)
    assert_close(kcov.kernel_matrix(held, gamma=0.3), oracle.kernel("rbf", A, A, 0.3))
    assert_close(kcov.kernel_matrix(B, held, lambda a, b: a @ b.T), B @ A.T)
    assert_close(kcov.mmd(held, B, n_permutations=9), np.array(kcov.mmd(A, B, n_permutations=9)))
    assert_close(kcov.wasserstein_distance(B, held), kcov.wasserstein_distance(B, A))
    model = kcov.KernelCovariance(2, solver="landmarks", landmarks=held)
    assert_close(model.fit_transform(held), kcov.KernelCovariance(2).fit_transform(A))
    model = kcov.KOT(2).fit(A, B)
    assert_close(model.invariant_kernel(held, B).ts, model.invariant_kernel(A, B).ts)
    if not any(word in kind for word in ("csr", "csc", "coo", "lil", "dok", "dia", "bsr", "sparse", ".X")):
        assert_close(kcov.kernel_matmul(B, held, held, gamma=0.3), oracle.kernel("rbf", B, A, 0.3) @ A)
        assert_close(
            kcov.top_eigenpairs(hold(TABLES[kind], A.T @ A), 4)[0], np.linalg.eigvalsh(A.T @ A)[::-1]
        )


@pytest.mark.parametrize("kind", TABLES)
def test_the_first_bad_value_is_named_by_row_and_column(kind, hold):
    X = domains(60, 2, 4)[0]
    X[[41, 41, 50], [2, 3, 0]] = np.nan
    with pytest.raises(ValueError, match=r"^column (2|'f2') of X has NaN or infinity in row 41\b"):
        kcov.KernelCovariance(2).fit(hold(TABLES[kind], X))


@pytest.mark.filterwarnings("ignore:.*converting a masked element")
def test_masked_cells_are_missing_in_any_nesting(hold):
    X = np.ma.array(np.round(9 * domains(60, 2, 4)[0]).astype(int))
    X[41, 2] = np.ma.masked
    for held in (X, list(X), tuple(X[:20]) + tuple(X.data[20:41]) + tuple(X[41:]), [list(row) for row in X]):
        with pytest.raises(ValueError, match="column 2 of X has NaN or infinity in row 41"):
            kcov.KernelCovariance(2).fit(held)
    with pytest.raises(ValueError, match=r"sample_weight must be finite.*row 41"):
        kcov.KernelCovariance(2).fit(X.data, sample_weight=X[:, 2])


def test_a_banded_matrix():
    band = sp.dia_array((domains(3, 2, 40)[0], [-1, 0, 4]), (30, 40))
    assert_close(
        kcov.kernel_matrix(band, gamma=0.3), oracle.kernel("rbf", band.toarray(), band.toarray(), 0.3)
    )


def test_repeated_entries_of_coo_add_up(hold):
    X = domains(60, 2, 4)[0]
    half = sp.coo_array(X / 2)
    twice = sp.coo_array((np.tile(half.data, 2), (np.tile(half.row, 2), np.tile(half.col, 2))), X.shape)
    assert_close(kcov.kernel_matrix(twice, gamma=0.3), oracle.kernel("rbf", X, X, 0.3))
    assert twice.nnz == 2 * X.size


@pytest.mark.parametrize("kind", COLUMNS)
def test_one_vector_in_any_container(kind, hold):
    A, v = domains(40, 2, 4)[0], np.arange(40) - 9
    product = kcov.kernel_matmul(A, None, hold(COLUMNS[kind], v), gamma=0.3)
    assert product.ndim == 1 + (kind in ("column", "polars lazy"))
    assert_close(product.ravel(), oracle.kernel("rbf", A, A, 0.3) @ v)


def test_tensors_that_numpy_cannot_view():
    torch = pytest.importorskip("torch")
    X = torch.tensor(domains(40, 2, 4)[0]).bfloat16().requires_grad_()
    plain = X.detach().double()
    expected = kcov.KernelCovariance(2).fit_transform(plain.numpy(), sample_weight=plain.numpy()[:, 0])
    for held in (X, list(X), torch.nn.Parameter(plain), plain.to_sparse(), plain.half()):
        scores = kcov.KernelCovariance(2).fit_transform(held, sample_weight=X[:, 0])
        assert isinstance(scores, np.ndarray)
        assert_close(scores, expected)


def test_sparse_tensors_that_are_no_tables():
    torch, X = pytest.importorskip("torch"), domains(40, 2, 4)[0]
    vector = torch.tensor(X[:, 0]).to_sparse()
    assert_close(kcov.kernel_matmul(X, None, vector, gamma=0.3), oracle.kernel("rbf", X, X, 0.3) @ X[:, 0])
    expected = kcov.KernelCovariance(2).fit_transform(X, sample_weight=X[:, 0])
    assert_close(kcov.KernelCovariance(2).fit_transform(X, sample_weight=vector), expected)
    with pytest.raises(ValueError, match="A is 1-D"):
        kcov.kernel_matrix(vector)
    with pytest.raises(ValueError, match=r"A is a sparse tensor .* 1 of them dense.*to_dense"):
        kcov.kernel_matrix(torch.tensor(X).to_sparse(1))


@pytest.mark.usefixtures("gpu")
def test_an_inference_tensor_as_out():
    torch, X = pytest.importorskip("torch"), domains(40, 2, 4)[0]
    with torch.inference_mode():
        on_host, on_gpu = torch.empty(40, 40, dtype=torch.float64), cuda(np.empty((40, 40)))
    assert_close(kcov.kernel_matrix(X, gamma=0.3, out=on_host), oracle.kernel("rbf", X, X, 0.3))
    with pytest.raises(ValueError, match="out is an inference tensor"):
        kcov.kernel_matrix(cuda(X), out=on_gpu)


@pytest.mark.parametrize("storage", [np.asarray, sp.csr_matrix])
def test_masked_views_of_an_anndata_and_of_its_raw(storage):
    X, mask = domains(60, 2, 4)[0], np.arange(60) % 3 > 0
    cells = anndata(storage(X))
    cells.raw = cells
    for held in (
        cells[mask],
        cells[mask].raw,
        cells.raw[mask],
        cells[:50][mask[:50]],
        cells[mask, [2, 0, 3, 1]],
    ):
        rows = X[mask][: held.shape[0]]
        assert_close(kcov.kernel_matrix(cells, held, gamma=0.3), oracle.kernel("rbf", X, rows, 0.3))


def test_a_large_backed_view_says_what_to_pass(tmp_path):
    cells = backed(sp.eye(4000, format="csr"), tmp_path)
    with pytest.raises(ValueError, match=r"X is a view of a backed AnnData.*X\.to_memory\(\)"):
        kcov.KernelCovariance(2).fit(cells[:3000])


@pytest.mark.parametrize("seed", range(3))
def test_wavelengths_are_matched_by_value(seed):
    xr, (Xs, Xt), grid = (
        pytest.importorskip("xarray"),
        domains(width=30, seed=seed),
        np.linspace(400, 2500, 30),
    )

    def spectra(X, wavelengths):
        return xr.DataArray(X, dims=("row", "nm"), coords={"nm": wavelengths})

    model, expected = kcov.KOT(3), kcov.KOT(3).fit_transform(Xs, Xt)
    assert_close(model.fit_transform(spectra(Xs, grid), spectra(Xt, grid)[:, ::-1]), expected)
    order = np.random.default_rng(seed).permutation(30)
    assert_close(model.transform(spectra(Xt, np.float32(grid))[:, order]), expected[1])
    with pytest.raises(ValueError, match=r"30 values from 762\.06.* to 2862\.06.* 30 from 400.0 to 2500.0"):
        model.transform(spectra(Xt, grid + 5 * (grid[1] - grid[0])))

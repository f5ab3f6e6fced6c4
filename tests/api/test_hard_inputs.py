"""Inputs that break tools of this kind. Labels are in test_classifier.py, and files in test_saving.py."""

import pickle
import warnings

import numpy as np
import oracle
import pytest
import scipy.sparse as sp
from support import METHODS, aligner, assert_close, assert_same_geometry, domains, moved, traced_peak

import kcov

pytestmark = pytest.mark.parametrize("method", METHODS)
both_solvers = pytest.mark.parametrize("solver", ["exact", "landmarks"])


def is_real_and_finite(outputs):
    return all(Z.dtype.kind == "f" and np.isfinite(Z).all() and Z.any() for Z in outputs)


@both_solvers
@pytest.mark.parametrize(("factor", "dtype"), [(1, np.float64), (1000, np.float64), (1000, np.float32)])
def test_few_wide_rows(method, solver, factor, dtype):
    Xs, Xt = (np.random.default_rng(0).normal(size=(2, 20, 100)) * factor).astype(dtype)
    model = aligner(method, solver=solver)
    with pytest.warns(kcov.KcovWarning, match="rank 19") as caught:
        outputs = model.fit_transform(Xs, Xt)
    assert is_real_and_finite(outputs)
    assert (len(caught), model.n_components_) == (1, 19)
    assert_close((model.transform(Xs, "source"), model.transform(Xt)), outputs, 1e-4)


@both_solvers
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.filterwarnings("ignore::kcov.KcovWarning")
def test_smooth_curves(method, solver, kernel, dtype):
    peaks = np.random.default_rng(0).uniform(0.4, 0.6, (2, 30, 1))
    Xs, Xt = np.exp(-((np.linspace(0, 1, 200) - peaks) ** 2) / 0.1).astype(dtype)
    model = aligner(method, kernel=kernel, solver=solver)
    outputs = model.fit_transform(Xs, 1.1 * Xt)
    assert is_real_and_finite(outputs)
    assert_close((model.transform(Xs, "source"), model.transform(1.1 * Xt)), outputs, 1e-3)


@both_solvers
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(("count", "width"), [(40, 12), (40, 60), (600, 400)])
def test_rank_two_gives_two_components_and_one_warning(method, solver, count, width, dtype):
    random = np.random.default_rng(0)
    Xs, Xt = (random.normal(size=(2, count, 2)) @ random.normal(size=(2, width))).astype(dtype)
    model = aligner(method, 10, kernel="linear", solver=solver)
    with pytest.warns(kcov.KcovWarning, match="rank 2") as caught:
        outputs = model.fit_transform(Xs, Xt)
    assert (len(caught), model.n_components_, caught[0].filename) == (1, 2, __file__)
    assert_close((model.transform(Xs, "source"), model.transform(Xt)), outputs)


@both_solvers
def test_zero_row_constant_column_and_repeated_rows(method, solver):
    Xs, Xt = (np.repeat(X[:12], 9, axis=0) for X in domains())
    Xs[:, 1], Xt[:, 1] = 3, 3
    Xs[0], Xt[5] = 0, 0
    for kernel in oracle.KERNELS:
        model = aligner(method, 5, kernel=kernel, solver=solver, center=False)
        outputs, rows = model.fit_transform(Xs, Xt), (Xs, Xt, Xs[:0], Xt[:0])
        expected = oracle.Aligned(method, rows, kernel, 5, model.rho_, gamma=model.gamma_)
        assert_same_geometry(outputs, (expected.source, expected.target), 1e-5)


@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("domain", ["source", "target"])
@pytest.mark.parametrize(("count", "cause"), [(0, "no rows"), (1, "one row"), (700, "are equal")])
def test_domain_without_covariance(method, domain, count, cause, storage):
    good, bad = domains()[0], storage(np.tile([0.1, 0, 0.7, 1e8 / 3, 0, 0, 0, 1], (count, 1)))
    with pytest.raises(ValueError, match=f"X_{domain}.*{cause}"):
        aligner(method).fit(*((bad, good) if domain == "source" else (good, bad)))


@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_first_non_finite_row_is_named(method, value, storage):
    Xs, Xt = domains(100, 30_000)
    model = aligner(method, 3).fit(Xs, Xs + 1)
    Xt[[17_001, 17_500, 29_000], 2] = value
    with pytest.raises(ValueError, match=r"X_target has NaN or infinity in row 17001\b"):
        aligner(method).fit(Xs, storage(Xt))
    with pytest.raises(ValueError, match=r"X has NaN or infinity in row 17001\b"):
        model.transform(storage(Xt))


@both_solvers
@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("kernel", ["rbf", "laplacian", "linear"])
@pytest.mark.parametrize(("offset", "dtype", "tolerance"), [(1e8, np.float64, 1e-6), (1e4, np.float32, 1e-3)])
def test_offset_gives_the_result_of_centred_data(method, solver, kernel, offset, dtype, tolerance, storage):
    far = [(X + offset).astype(dtype) for X in domains()]
    near = [X.astype(np.float64) - offset for X in far]
    model, reference = (aligner(method, 4, kernel=kernel, solver=solver) for _ in range(2))
    assert_close(model.fit_transform(*map(storage, far)), reference.fit_transform(*near), tolerance)
    assert_close(
        model.transform(storage(far[0]), "source"), reference.transform(near[0], "source"), tolerance
    )
    assert_close(model.invariant_kernel(*far).tt, reference.invariant_kernel(*near).tt, tolerance)


def test_means_agree_after_a_translation(method):
    Xs, _ = domains()
    Zs, Zt = aligner(method, 4, kernel="linear").fit_transform(Xs, Xs + 10)
    assert np.abs(Zs.mean(axis=0) - Zt.mean(axis=0)).max() < 1e-10


@both_solvers
@pytest.mark.parametrize("count", [60, 700])
@pytest.mark.parametrize("gamma", [300, 1e9])
def test_very_narrow_rbf(method, solver, count, gamma):
    Xs, Xt = np.random.default_rng(0).normal(size=(2, count, 8))
    with pytest.warns(kcov.KcovWarning, match="gamma.*too large"):
        outputs = aligner(method, 10, gamma=gamma, solver=solver, landmarks=200).fit_transform(Xs, Xt)
    assert outputs[1].shape == (count, 10)
    assert is_real_and_finite(outputs[1:])
    assert np.isfinite(outputs[0]).all()


def test_wide_sparse_in_any_format_is_never_densified(method):
    random = np.random.default_rng(0)
    entries = random.random(6000), (random.integers(200, size=6000), 25 * random.integers(2000, size=6000))
    both = sp.csr_array(entries, shape=(200, 50_000))
    Xs, Xt = both[:100], both[100:]
    expected = aligner(method, 4).fit_transform(Xs[:, ::25].toarray(), Xt[:, ::25].toarray())
    long = Xt.copy()
    long.indices, long.indptr = long.indices.astype(np.int64), long.indptr.astype(np.int64)
    for kind in (sp.csr_matrix, sp.csc_array, sp.coo_matrix, sp.lil_array, sp.dok_array, sp.bsr_array):
        outputs, peak = traced_peak(lambda kind=kind: aligner(method, 4).fit_transform(kind(Xs), long))
        assert_close(outputs, expected)
        assert peak < 100 * 50_000 * 8 / 4


def test_mixed_kinds_of_numbers(method):
    Xs, Xt = (np.round(3 * X) for X in domains())
    expected = aligner(method, 3).fit_transform(Xs, Xt)
    for source, target in [
        (sp.csr_matrix(Xs), Xt),
        (Xs, sp.coo_array(Xt.astype(np.int8))),
        (Xs.astype(np.float32), Xt),
        (Xs.astype(np.uint8), Xt.astype(np.int64)),
        (Xs.tolist(), Xt.astype(object)),
        (Xs.astype(">f8"), Xt.astype(np.float16)),
    ]:
        outputs = aligner(method, 3).fit_transform(source, target)
        assert outputs[0].dtype == outputs[1].dtype == np.float64
        assert_close(outputs, expected)
    flags = Xs > 1, Xt > 1
    assert_close(
        aligner(method, 3).fit_transform(*flags), aligner(method, 3).fit_transform(*(1.0 * X for X in flags))
    )


@both_solvers
@pytest.mark.parametrize("kernel", ["rbf", "poly", "cosine"])
def test_array_layouts_and_later_edits_change_nothing(method, solver, kernel, tmp_path):
    Xs, Xt = domains()
    model = aligner(method, 3, kernel=kernel, solver=solver)
    expected = model.fit_transform(Xs, Xt)
    np.save(tmp_path / "source.npy", Xs)
    locked = Xs.copy()
    locked.flags.writeable = False
    for source in (
        locked,
        np.load(tmp_path / "source.npy", "r"),
        np.repeat(Xs, 2, 1)[:, ::2],
        np.asfortranarray(Xs),
    ):
        assert_close(model.fit_transform(source, Xt), expected, 1e-9)
        assert np.array_equal(source, Xs)
    source, target = Xs.copy(), Xt.copy()
    blocks, reference = (
        model.fit(source, target).invariant_kernel(source, target),
        model.invariant_kernel(Xs, Xt).ss,
    )
    source[:], target[:] = 1, 2
    assert_close((model.transform(Xs, "source"), model.transform(Xt)), expected, 1e-9)
    model.fit(Xt, Xs)
    assert np.array_equal(blocks.ss, reference)


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_frames_are_matched_by_name(method, library):
    DataFrame, names = pytest.importorskip(library).DataFrame, list("abcdefgh")
    Xs, Xt = domains()
    source, target = (DataFrame(dict(zip(names, X.T, strict=True))) for X in (Xs, Xt))
    expected, model = aligner(method, 3).fit_transform(Xs, Xt), aligner(method, 3)
    assert_close(model.fit_transform(source, target[names[::-1]]), expected)
    assert_close(model.transform(target[names[3:] + names[:3]]), expected[1])
    with pytest.raises(ValueError, match=r"missing \['h'\], extra \['z'\]"):
        model.transform(DataFrame(dict(zip("abcdefgz", Xt.T, strict=True))))
    with pytest.raises(ValueError, match="X_source column 'b' holds text"):
        model.fit(DataFrame({"a": [1.0, 2], "b": ["1", "2"]}), target)


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (np.full((5, 8), "a"), "holds text.*real numbers"),
        (np.ones((5, 8), complex), "holds complex numbers.*real numbers"),
        (np.ones(8), "is 1-D.*2-D"),
        (np.ones((5, 8, 2)), "is 3-D.*2-D"),
        (np.eye(7), "has 7 features, but .* has 8"),
        ([[1, 2], [3]], "has rows of unequal length"),
        (np.ma.masked_equal(np.eye(8), 1), "has NaN"),
        (None, "is 0-D"),
    ],
)
def test_wrong_kinds_of_table(method, bad, cause):
    model = aligner(method, 3).fit(*domains())
    with pytest.raises(ValueError, match=f"X_target {cause}"):
        model.fit(domains()[0], bad)
    with pytest.raises(ValueError, match=f"X {cause}"):
        model.transform(bad)


def test_kernels_that_do_not_apply(method):
    Xs, Xt = domains()
    with pytest.raises(ValueError, match=r"X_target has a negative value in row 0.*chi2"):
        aligner(method, kernel="chi2").fit(Xs, -Xt)
    for function, cause in [
        (lambda a, b: 1 - oracle.kernel("rbf", a, b, 1), "not positive semi-definite"),
        (lambda a, b: a @ b.T + a[:, :1], "not symmetric"),
        (lambda a, b: np.ones(len(a)), "returned shape"),
        (lambda a, b: np.full((len(a), len(b)), np.nan), "returned NaN"),
    ]:
        with pytest.raises(ValueError, match=cause):
            aligner(method, kernel=function).fit(Xs, Xt)
    rounded = aligner(method, 3, kernel=lambda a, b: (a @ b.T).astype(np.float32)).fit_transform(Xs, Xt)
    assert_close(rounded, aligner(method, 3, kernel="linear").fit_transform(Xs, Xt), 1e-4)


@both_solvers
@pytest.mark.usefixtures("vector_path")
@pytest.mark.parametrize("kernel", oracle.KERNELS)
def test_one_row_alone_as_in_a_batch(method, solver, kernel):
    Xs, Xt = domains(width=11)
    model = aligner(method, 5, kernel=kernel, solver=solver).fit(Xs, Xt)
    for domain in ("source", "target"):
        assert_close(model.transform(Xs[7:8], domain), model.transform(Xs, domain)[7:8], 1e-9)
    assert model.transform(Xs[:0]).shape == (0, 5)


@both_solvers
def test_five_fits_give_the_same_bits(method, solver):
    Xs, Xt = domains(1100, 1000)
    settings = {"solver": solver, "landmarks": 100, "n_threads": 3}
    assert (
        len({np.vstack(aligner(method, 6, **settings).fit_transform(Xs, Xt)).tobytes() for _ in range(5)})
        == 1
    )


def test_impossible_requests_are_refused_with_the_way_out(method):
    Xs, Xt = domains(width=2)
    with pytest.raises(ValueError, match=r'1kB, too small.*pass max_memory="\d+[kM]B"'):
        aligner(method, 2, max_memory="1kB").fit(Xs, Xt)
    blocks = aligner(method, 2).fit(Xs, Xt).invariant_kernel(np.ones((10**6, 2)), Xt[:2])
    with pytest.raises(ValueError, match="take 8TB: use the aligned coordinates"):
        _ = blocks.ss
    assert blocks.ts.shape == (2, 10**6)


def test_model_holds_nothing_of_size_n_by_n(method, tmp_path):
    model = aligner(method, 5).fit(*domains(2000, 2000))
    model.save(tmp_path / "model.npz")
    assert max(len(pickle.dumps(model)), (tmp_path / "model.npz").stat().st_size) < 2000 * 2000 // 4


@both_solvers
@pytest.mark.parametrize("kernel", oracle.KERNELS)
@pytest.mark.parametrize("factor", [1e-30, 1e30])
def test_one_factor_on_all_data_changes_nothing(method, solver, kernel, factor):
    Xs, Xt = domains()
    expected = np.vstack(aligner(method, 4, kernel=kernel, solver=solver).fit_transform(Xs, Xt))
    scaled = np.vstack(
        aligner(method, 4, kernel=kernel, solver=solver).fit_transform(Xs * factor, Xt * factor)
    )
    assert_close(scaled / (factor if kernel == "linear" else 1), expected)


def test_rho_above_some_eigenvalues(method):
    Xs, Xt = domains()
    values = kcov.KernelCovariance(6, gamma=0.3).fit(Xt).eigenvalues_
    model = aligner(method, 6, gamma=0.3, rho=(values[2] + values[3]) / 2)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        outputs = model.fit_transform(Xs, Xt)
    kept = 3 if method == "factor" else 6
    assert outputs[0].shape[1] == outputs[1].shape[1] == model.n_components_ == kept
    assert ["rho" in str(warning.message) for warning in caught] == [True] * (method == "factor")
    expected = oracle.Aligned(method, (moved(Xs, Xt), Xt, Xs[:0], Xt[:0]), "rbf", 6, model.rho, gamma=0.3)
    assert_same_geometry(outputs, (expected.source, expected.target))
    if method == "factor":
        with pytest.raises(ValueError, match=f"largest eigenvalue is {values[0]:.6g}"):
            kcov.KOT(gamma=0.3, rho=1).fit(Xs, Xt)


@pytest.mark.parametrize(
    "setting",
    [
        {"n_components": 0},
        {"n_components": 2.5},
        {"kernel": "gaussian"},
        {"gamma": -1},
        {"gamma": "scale"},
        {"rho": np.nan},
        {"degree": 1.5},
        {"solver": "fast"},
        {"landmarks": 0},
        {"max_memory": "lots"},
        {"n_threads": 0},
        {"tol": 0},
        {"random_state": -1},
        {"progress": "yes"},
    ],
    ids=str,
)
def test_bad_settings_are_named(method, setting):
    with pytest.raises(ValueError, match=f"^{next(iter(setting))} must"):
        aligner(method, **setting).fit(*domains())


def test_misuse_of_a_model(method):
    model = aligner(method, 2)
    assert not hasattr(model, "eigenvalues_")
    with pytest.raises(ValueError, match="not fitted"):
        model.transform(np.eye(8))
    with pytest.raises(ValueError, match="domain must be one of"):
        model.fit(*domains()).transform(np.eye(8), domain="test")


@both_solvers
@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array])
@pytest.mark.parametrize(("gap", "dtype", "tolerance"), [(1e8, np.float64, 1e-6), (1e3, np.float32, 1e-3)])
def test_domains_far_apart_under_the_linear_kernel(method, solver, storage, gap, dtype, tolerance, tmp_path):
    Xs, Xt = domains(40, 40, 100, dtype=dtype)
    far, model, reference = (
        Xt + dtype(gap),
        *(aligner(method, 3, kernel="linear", solver=solver) for _ in "ab"),
    )
    expected = reference.fit_transform(Xs, far.astype(float) - gap)
    assert_close(model.fit_transform(storage(Xs), storage(far)), expected, tolerance)
    model.save(tmp_path / "model")
    assert_close(kcov.load(tmp_path / "model").transform(Xs, "source"), expected[0], tolerance)
    assert_close(model.invariant_kernel(Xs, far).ss, reference.invariant_kernel(Xs, Xt).ss, tolerance)


def test_a_callable_cannot_change_the_input_and_gets_columns_by_name(method):
    def doubling(a, b):
        a *= 2
        return a[:, :3].astype(float) @ b[:, :3].astype(float).T

    Xs, Xt = domains()
    expected = aligner(method, 2, kernel=doubling).fit_transform(Xs, Xt)
    assert np.array_equal(Xs, domains()[0])
    frames = [pytest.importorskip("pandas").DataFrame(X).assign(note="text") for X in (Xs, Xt)]
    assert_close(
        aligner(method, 2, kernel=doubling).fit_transform(frames[0], frames[1].iloc[:, ::-1]), expected
    )

"""Budgets, the Krylov iterations, landmarks and weights."""

import numpy as np
import oracle
import pytest
import scipy.sparse as sp
from scipy.sparse.linalg import eigsh
from support import (
    METHODS,
    aligner,
    assert_close,
    assert_same_geometry,
    budget_that_would_do,
    domains,
    moved,
    traced_peak,
)

import kcov
from kcov._operators.gram import Gram
from kcov._runtime import checks
from kcov._runtime.memory import MemoryEstimate
from kcov._runtime.planner import Eigenproblem
from kcov._solvers import spectrum


@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("method", METHODS)
def test_budgets_from_tiny_to_ample_agree_and_are_kept(method, storage):
    Xs, Xt = map(storage, domains(1300, 1200))

    def fit(budget):
        model = aligner(method, 6, max_memory=budget, n_threads=2)
        return model, model.fit_transform(Xs, Xt)

    least, (_, expected) = budget_that_would_do(fit), fit("1GB")
    assert checks.byte_count(least) < 8 * 1200**2 * 0.55
    for budget in (least, "8MB", "12MB"):
        (model, outputs), peak = traced_peak(lambda budget=budget: fit(budget))
        assert peak < checks.byte_count(budget)
        assert_close(outputs, expected)
        assert_close((model.transform(Xs, "source"), model.transform(Xt)), expected)


@pytest.mark.parametrize("seed", range(24))
@pytest.mark.filterwarnings("ignore::kcov.KcovWarning")
def test_the_budget_that_a_refusal_quotes_does_do(seed):
    random = np.random.default_rng(seed)
    counts, width = random.choice([3, 20, 70, 130, 500], 2), random.choice([1, 5, 300])
    Xs, Xt = domains(*counts, width, dtype=random.choice([np.float32, np.float64]))
    Xs = sp.csr_array(Xs) if seed % 4 == 0 else Xs
    settings = {
        "kernel": random.choice(oracle.KERNELS[:4]),
        "solver": ("exact", "landmarks")[seed % 2],
        "landmarks": int(random.choice([8, 150])),
        "n_threads": int(random.integers(1, 5)),
    }
    count = int(random.choice([1, 7, 60]))

    def fit(budget):
        return aligner(METHODS[seed % 3], count, max_memory=budget, **settings).fit_transform(Xs, Xt)

    assert_same_geometry(fit(budget_that_would_do(fit)), fit("1GB"), 1e-3)


def test_a_small_budget_is_refused_before_any_row_is_read():
    class Unreadable:
        shape, dtype = (50_000, 32), np.dtype(float)

        def __getitem__(self, rows):
            raise AssertionError("a row was read")

    with pytest.raises(ValueError, match='use solver="landmarks"'):
        kcov.KWC(solver="exact", max_memory="20MB").fit(Unreadable(), Unreadable())


@pytest.mark.parametrize("method", METHODS)
def test_krylov_restarts_on_a_flat_spectrum(method, monkeypatch):
    monkeypatch.setattr(Eigenproblem, "dense", lambda *_: MemoryEstimate(kernel_matrix=10**15))
    Xs, Xt = np.random.default_rng(0).normal(size=(2, 500, 150))
    expected = oracle.Aligned(method, (moved(Xs, Xt), Xt, Xs[:0], Xt[:0]), "rbf", 5, 1e-5, gamma=0.003)

    def fit(budget):
        return aligner(method, 5, gamma=0.003, rho=1e-5, max_memory=budget).fit_transform(Xs, Xt)

    assert_same_geometry(fit(budget_that_would_do(fit)), (expected.source, expected.target))


def test_krylov_finds_an_eigenvalue_repeated_more_often_than_its_block_is_wide():
    random = np.random.default_rng(0)
    values = np.concatenate([np.full(20, 2.0), np.linspace(1, 0.5, 12), np.linspace(0.01, 0.001, 868)])
    vectors = np.linalg.qr(np.column_stack([np.ones(901), random.normal(size=(901, 900))]))[0][:, 1:]
    model = kcov.KernelCovariance(24, kernel="linear").fit(vectors * np.sqrt(901 * values))
    assert_close(model.eigenvalues_, values[:24])


@pytest.mark.parametrize(
    ("model", "what"), [(kcov.KOT(5), "eigenpairs"), (kcov.KWC(2, rho=1e-9), "matrix function")]
)
def test_not_converging_is_an_error_unless_dsyevr_fits(model, what, monkeypatch):
    Xs, Xt = domains(900, 900 if what == "eigenpairs" else 50)
    expected = model.fit_transform(Xs, Xt)
    monkeypatch.setattr(spectrum, "MAX_PASSES", 2)
    assert_close(model.fit_transform(Xs, Xt), expected, 1e-5)
    monkeypatch.setattr(model, "max_memory", "6MB")
    with pytest.raises(kcov.NotConvergedError, match=f"{what} did not converge"):
        model.fit(Xs, Xt)


@pytest.mark.parametrize(
    ("decay", "unit", "weighted", "refined"),
    [(0.95, 1, False, True), (1, 1, True, True), (0.95, 1e30, False, False)],
    ids=["decaying", "flat and weighted", "beyond float32"],
)
def test_passes_in_float32_end_at_the_residuals_of_float64(decay, unit, weighted, refined, monkeypatch):
    X = np.random.default_rng(0).normal(size=(2400, 70)) * decay ** np.arange(70)
    shares = 1.0 + weighted * (np.arange(2400) % 3)
    shares, multiply, passes = shares / shares.sum(), Gram.centred_times, []

    def counted(gram, vectors):
        passes.append(gram._batch.kernel.single)
        return multiply(gram, vectors)

    monkeypatch.setattr(Gram, "centred_times", counted)
    model = kcov.KernelCovariance(6, gamma=0.02 / unit**2, max_memory="24MB", n_threads=2)
    scores, peak = traced_peak(
        lambda: model.fit_transform(X * unit, sample_weight=shares if weighted else None)
    )
    assert (passes.count(False) <= 2 < passes.count(True)) == refined
    assert peak < 24e6
    C, values = oracle.kernel("rbf", X, X, 0.02), model.eigenvalues_
    for _ in range(2):
        C = ((C - shares @ C) * np.sqrt(shares)[:, None]).T
    vectors = np.sqrt(shares)[:, None] * scores / np.sqrt(values)
    assert (np.linalg.norm(C @ vectors - vectors * values, axis=0) < 1e-8 * values).all()
    assert_close(values, np.sort(eigsh(C, 6, v0=X[:, 0])[0])[::-1], 1e-12)


@pytest.mark.parametrize(("count", "solver"), [(10_000, "exact"), (10_001, "landmarks")])
def test_auto_goes_by_size(count, solver):
    assert kcov.KOT(2, covariance="mle", landmarks=20).fit(*domains(count, 50)).solver_ == solver


@pytest.mark.parametrize("method", METHODS)
def test_given_landmarks_against_nystroem_features(method):
    Xs, Xt = domains(300, 250)
    L = np.vstack([Xs[:20], Xt[:20]])
    psi = [
        oracle.kernel("rbf", X, L, 0.3) @ oracle.power(oracle.kernel("rbf", L, L, 0.3), -0.5)
        for X in (Xs, Xt)
    ]
    expected = oracle.Aligned(method, (*psi, psi[0][:0], psi[1][:0]), "linear", 4, 1e-3)
    model = aligner(method, 4, gamma=0.3, rho=1e-3, solver="landmarks", landmarks=L, center=False)
    assert_same_geometry(model.fit_transform(Xs, Xt), (expected.source, expected.target))
    assert_close(model.invariant_kernel(Xs, Xt).ss, expected.ss)
    for domain, X, features in (("source", Xs, psi[0]), ("target", Xt, psi[1])):
        share = features.var(axis=0).sum() / (1 - oracle.kernel("rbf", X, X, 0.3).mean())
        assert model.captured_variance_[domain] == pytest.approx(share)


def test_landmarks_find_every_cluster_of_sorted_rows():
    random, sizes = np.random.default_rng(0), [2000, *[40] * 15]
    X = np.repeat(10 * np.eye(16), sizes, axis=0) + random.normal(0, 0.02, (sum(sizes), 16))
    model = kcov.KernelCovariance(15, solver="landmarks", landmarks=40).fit(X)
    assert_close(model.eigenvalues_, kcov.KernelCovariance(15, solver="exact").fit(X).eigenvalues_, 1e-3)


@pytest.mark.parametrize("width", [1, 2, 5, 12, 40])
@pytest.mark.parametrize("method", METHODS)
def test_float32_landmarks_agree_with_float64(method, width):
    Xs, Xt = domains(2500, 2500, width, dtype=np.float32)
    model = aligner(method, min(10, 4 * width), solver="landmarks", landmarks=300)
    single = model.fit_transform(Xs, Xt)
    assert single[0].dtype == np.float32
    assert_close(single, model.fit_transform(Xs.astype(float), Xt.astype(float)), 1e-3)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_the_defaults_keep_their_budget_on_400_000_rows(dtype):
    Xs, Xt = np.random.default_rng(0).normal(size=(2, 400_000, 5)).astype(dtype)
    model, peak = traced_peak(lambda: kcov.KOT(landmarks=128, max_memory="24MB", n_threads=2).fit(Xs, Xt))
    assert (model.solver_, model.n_components_) == ("landmarks", 30)
    assert peak < 24e6


@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("solver", ["exact", "landmarks"])
@pytest.mark.parametrize("kernel", oracle.KERNELS)
@pytest.mark.parametrize("method", METHODS)
def test_whole_weights_equal_repeated_rows(method, kernel, solver, storage):
    Xs, Xt = (X * (X > 0.1) for X in domains(90 + 200 * (kernel == "laplacian"), 70))
    ws, wt = (np.random.default_rng(1).integers(0, 6, len(X)) for X in (Xs, Xt))
    weighted, repeated = (
        aligner(method, 4, kernel=kernel, solver=solver, landmarks=Xt[:30]) for _ in range(2)
    )
    outputs = weighted.fit_transform(storage(Xs), storage(Xt), source_weight=ws, target_weight=wt)
    repeated.fit(np.repeat(Xs, ws, axis=0), np.repeat(Xt, wt, axis=0))
    assert (weighted.gamma_, weighted.rho_) == pytest.approx((repeated.gamma_, repeated.rho_))
    assert_close(outputs, (repeated.transform(Xs, "source"), repeated.transform(Xt)))
    for block in ("ss", "tt"):
        assert_close(*(getattr(model.invariant_kernel(Xs, Xt), block) for model in (weighted, repeated)))


@pytest.mark.parametrize(
    ("weights", "cause"),
    [
        ([1, 2], "shape"),
        ([-1] * 90, "not negative"),
        ([0] * 90, "zero in every row"),
        ([1] + [0] * 89, "one row"),
    ],
)
def test_bad_weights(weights, cause):
    with pytest.raises(ValueError, match=cause):
        kcov.KOT().fit(*domains(), source_weight=weights)


@pytest.mark.parametrize("count", [400, 3000])
def test_a_heavy_row_does_not_crowd_out_the_landmarks(count):
    X, weights = domains(count, width=3)[0], np.append(1e7, np.ones(count - 1))
    exact, model = (
        kcov.KernelCovariance(5, gamma=0.1, solver=s, landmarks=200) for s in ("exact", "landmarks")
    )
    assert_close(*(m.fit(X, sample_weight=weights).eigenvalues_ for m in (model, exact)), 1e-4)


@pytest.mark.parametrize("rho", [0, 1e-30, 1e300])
def test_kwc_refuses_a_rho_that_it_cannot_honour(rho):
    with pytest.raises(ValueError, match=r"rho.*KWC"):
        kcov.KWC(3, rho=rho).fit(*domains())


@pytest.mark.parametrize("block", ["ss", "ts", "tt"])
def test_the_invariant_kernel_keeps_the_budget_that_it_quotes(block):
    Xs, Xt = (np.round(9 * X).astype(np.int8) for X in domains(700, 600, 500))
    model = kcov.KWC(3, n_threads=2).fit(Xs, Xt)

    def compute(budget):
        model.max_memory = budget
        return getattr(model.invariant_kernel(Xs, Xt), block)

    budget = budget_that_would_do(compute)
    if block == "ss":  # it needs the whole kernel matrix, and says so when it is asked for
        budget = budget_that_would_do(lambda _: compute(budget))
    result, peak = traced_peak(lambda: compute(budget))
    assert peak - result.nbytes - 8 * (Xs.size + Xt.size) < checks.byte_count(budget)

"""The sketch behind solver="auto", against the alignment of explicit Nyström features."""

from functools import cache

import numpy as np
import oracle
import pytest
import scipy.sparse as sp
from support import aligner, assert_close, budget_that_would_do, traced_peak
from tensors import cuda, home

import kcov
from kcov._runtime import checks
from kcov._solvers import choice
from kcov._solvers.sketch import sketched_pairs

ROWS, LANDMARKS, AXES, GAMMA, RHO = 5000, 440, 5, 0.05, 1e-5


@pytest.fixture(autouse=True)
def few_rows_are_many(monkeypatch):
    monkeypatch.setattr(choice, "EXACT_ROWS", 1000)


def decaying():
    Xs, Xt = np.random.default_rng(0).normal(size=(2, ROWS, 24)) * 0.85 ** np.arange(24)
    return 0.1 + Xs, 1.2 * Xt


def flat():
    """Sparse rows whose 300 columns are all alike, as the rare words of a text are."""
    random = np.random.default_rng(0)
    return tuple(random.random((2, ROWS, 300)) * (random.random((2, ROWS, 300)) < 0.03))


@cache
def explicit(make):
    """The rows, the landmarks, and the rows' Nyström features."""
    Xs, Xt = make()
    L = np.vstack([Xs[: LANDMARKS // 2], Xt[: LANDMARKS // 2]])
    whitening = oracle.power(oracle.kernel("rbf", L, L, GAMMA), -0.5)
    return Xs, Xt, L, *(oracle.kernel("rbf", X, L, GAMMA) @ whitening for X in (Xs, Xt))


def fitted(method, make, holder=np.asarray, weights=None, **settings):
    """The outputs, the stages that were run, and the same outputs from the full moments."""
    (Xs, Xt, L, Fs, Ft), stages = explicit(make), set()
    settings |= {"gamma": GAMMA, "rho": RHO, "landmarks": L, "center": False}
    model = aligner(method, AXES, progress=lambda stage, *_: stages.add(stage), **settings)
    outputs = model.fit_transform(holder(Xs), holder(Xt), target_weight=weights)
    Fs, Ft = Fs - Fs.mean(axis=0), Ft - np.average(Ft, axis=0, weights=weights)
    covariances = oracle.covariance(Fs), np.cov(Ft.T, aweights=weights, bias=True)
    return outputs, stages, oracle.align(method, Fs, Ft, *covariances, AXES, model.rho)


def gram_distance(actual, expected):
    A, B = np.asarray(actual[::5], np.float64), expected[::5]
    return np.linalg.norm(A @ A.T - B @ B.T) / np.linalg.norm(B @ B.T)


@pytest.mark.parametrize(
    ("method", "holder"),
    [("mle", "float64"), ("factor", "float32"), ("factor", "sparse"), ("factor", "gpu"), ("factor", "dask")],
)
def test_a_decaying_spectrum_needs_no_moments(method, holder, request):
    holders = {"float64": np.float64, "float32": np.float32, "sparse": sp.csr_array, "gpu": cuda}
    if holder == "gpu":
        request.getfixturevalue("gpu")
    if holder == "dask":
        holders["dask"] = lambda X: pytest.importorskip("dask.array").from_array(X, (1500, 24))
    weights = np.arange(ROWS) % 3 if holder in ("float64", "dask") else None
    outputs, stages, expected = fitted(method, decaying, holders[holder], weights)
    assert holder == "dask" or "sketch of X_target" in stages
    assert "moments of X_target" not in stages
    for actual, full in zip(outputs, expected, strict=True):
        assert gram_distance(home(actual) if holder == "gpu" else actual, full) < 5e-3


def test_a_flat_spectrum_is_as_accurate():
    outputs, stages, expected = fitted("factor", flat, sp.csr_array)
    assert "sketch of X_target" in stages
    assert max(map(gram_distance, outputs, expected)) < 5e-3


@pytest.mark.parametrize(("method", "solver"), [("kwc", "auto"), ("mle", "landmarks")])
def test_kwc_and_an_explicit_solver_keep_the_full_moments(method, solver):
    outputs, _, expected = fitted(method, decaying, solver=solver)
    assert max(map(gram_distance, outputs, expected)) < 1e-6


def test_budgets_and_threads_agree_and_the_least_budget_is_kept():
    X = decaying()[0]

    def fit(budget, threads=1):
        return kcov.KernelCovariance(AXES, landmarks=X[:LANDMARKS], max_memory=budget, n_threads=threads).fit(
            X
        )

    least = budget_that_would_do(fit)
    model, peak = traced_peak(lambda: fit(least))
    assert peak < checks.byte_count(least)
    assert_close(model.transform(X[:99]), fit("1GB", 3).transform(X[:99]))


def test_rows_of_lower_rank_than_asked_are_told_so():
    X = decaying()[0]
    with pytest.warns(kcov.KcovWarning, match="has rank 3"):
        kcov.KernelCovariance(AXES, landmarks=X[:LANDMARKS]).fit(X[np.arange(ROWS) % 4])


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("decay", [0.5, 1, 2])
def test_the_check_holds_the_error_below_its_tolerance_from_a_poor_start(decay, seed):
    random, values = np.random.default_rng(seed), (1 + np.arange(300.0)) ** -decay
    start, passes = np.linalg.qr(random.normal(size=(300, 16)))[0], []
    _, vectors = sketched_pairs(lambda V: passes.append(V) or values[:, None] * V, start, 6, 2e-3, 12, seed)
    scores = np.sqrt(values)[:, None] * vectors[:, :6]
    expected = np.diag(np.where(np.arange(300) < 6, values, 0))
    assert np.linalg.norm(scores @ scores.T - expected) < 2e-3 * np.linalg.norm(expected)
    assert sketched_pairs(lambda V: values[:, None] * V, start, 6, 2e-3, len(passes) - 1, seed) is None

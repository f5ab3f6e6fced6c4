"""Wide rows fit in the default budget."""

import numpy as np
import pytest
import scipy.sparse as sp
from support import assert_close, budget_that_would_do, domains, traced_peak

import kcov
from kcov._runtime.checks import byte_count


def hashed(X, width):
    """The same rows, with their columns spread over `width`."""
    X = sp.csr_array(X)
    return sp.csr_array((X.data, X.indices * (width // X.shape[1]) + 7, X.indptr), (X.shape[0], width))


def texts():
    """With columns that only one domain uses, and one that every row fills, far from zero."""
    Xs, Xt = (X * (np.median(X, axis=0) < X) for X in domains(100, 100, 12))
    Xs[:, 1] = Xt[:, 2] = 0
    Xs[:, 3] += 1e6
    Xt[:, 3] += 1e6
    return Xs, Xt


def added_later(Xs, Xt, path):
    kcov.KOT(3, center=True).fit(Xs, Xt).save(path)
    return kcov.load(path).add_domain(Xs[:60], "later").transform(Xs, "later")


CALLS = {
    "KOT": lambda Xs, Xt, _: kcov.KOT(3).fit_transform(Xs, Xt, source_weight=np.arange(100) % 3),
    "KWC": lambda Xs, Xt, _: kcov.KWC(3, center=True, solver="landmarks").fit_transform(Xs, Xt),
    "groups": lambda Xs, Xt, _: kcov.KOT(3).fit_transform(Xs, Xt, source_groups=np.arange(100) % 2),
    "add_domain": added_later,
    "partial_fit": lambda Xs, Xt, _: (
        kcov.KOT(3).partial_fit(Xs, "source").partial_fit(Xt, "target").transform(Xt)
    ),
    "matrix": lambda Xs, Xt, _: kcov.kernel_matrix(Xs, Xt, "laplacian"),
    "mmd": lambda Xs, Xt, _: kcov.mmd(Xs, Xt).statistic,
    "far apart": lambda Xs, Xt, _: kcov.wasserstein_distance(Xs, 1.001 * Xt, "linear"),
}


@pytest.mark.parametrize("name", CALLS)
def test_sparse_rows_cost_nothing_for_their_empty_columns(name, tmp_path):
    Xs, Xt = texts()
    result, peak = traced_peak(lambda: CALLS[name](hashed(Xs, 2**24), hashed(Xt, 2**24), tmp_path / "wide"))
    assert peak < 2**23
    assert_close(result, CALLS[name](Xs, Xt, tmp_path / "narrow"))


def test_a_domain_of_few_entries_beside_one_of_many():
    Xs, Xt = texts()
    Xt = np.tile(Xt, (20, 1))
    wide = hashed(Xs, 2**16 + 8), hashed(Xt, 2**16 + 8)
    model = kcov.KOT(3, center=True, solver="landmarks", landmarks=Xt[:40])
    expected = model.fit_transform(Xs, Xt)
    model.landmarks = wide[1][:40]
    assert_close(model.fit_transform(*wide), expected)


def test_dense_rows_of_8192_columns():
    """Few distinct rows keep this quick. The plan sees only the shape, and all candidates are still read."""
    distinct = np.random.default_rng(0).integers(0, 9, (8, 8192), np.int8)
    X = distinct[np.arange(10_001) % 8]
    model, peak = traced_peak(lambda: kcov.KWC(3).fit(X, X))
    assert peak < 10**9
    expected = kcov.KernelCovariance(3).fit(distinct, sample_weight=np.bincount(np.arange(10_001) % 8))
    assert_close(model.eigenvalues_, expected.eigenvalues_)


def test_a_large_corpus_in_as_many_columns():
    """Its entries are too many for a summary of the used columns alone."""
    random, count = np.random.default_rng(0), 22_000
    columns = np.sort(random.integers(0, 2**24, (count, 100)), axis=1).ravel()
    X = sp.csr_array((np.ones(len(columns)), columns, 100 * np.arange(count + 1)), (count, 2**24))
    model, peak = traced_peak(lambda: kcov.KOT(2, landmarks=8, center=True).fit(X, X))
    assert peak < 0.85e9
    assert model.gamma_ == pytest.approx(1 / 200, 1e-3)  # the rows hardly overlap


@pytest.mark.filterwarnings("ignore:trust")
@pytest.mark.parametrize("learner", [kcov.AlignedClassifier, kcov.AlignedRegressor])
def test_the_learners_take_wide_rows(learner):
    """Dense ones are only planned here: tests/budget_trials.py holds the plans to real memory."""
    Xs, Xt = (hashed(X, 2**24) for X in texts())
    assert traced_peak(lambda: learner().fit(Xs, np.arange(100) % 2, Xt).predict(Xt))[1] < 2**24
    X, y = np.broadcast_to(np.arange(10_001.0)[:, None], (10_001, 8192)), np.arange(10_001) % 2
    assert byte_count(budget_that_would_do(lambda budget: learner(max_memory=budget).fit(X, y, X))) <= 10**9


def test_the_budget_counts_the_entries_that_centring_adds_to_sparse_rows():
    random, count = np.random.default_rng(0), 40_000
    Xs, Xt = (
        sp.csr_array((random.random(count), random.integers(500, size=count), np.arange(count + 1)))
        for _ in range(2)
    )
    model = kcov.KOT(2, center=True, solver="landmarks", landmarks=16, max_memory="14MB")
    assert traced_peak(lambda: model.fit(Xs, Xt))[1] < 14e6

import numpy as np
import oracle
import pytest
import scipy.sparse as sp
from support import domains

import kcov
from kcov._linalg import singular


def gaussian_distances(Fs, Ft):
    source, target = oracle.covariance(Fs), oracle.covariance(Ft)
    fidelity = np.linalg.norm(oracle.power(source, 0.5) @ oracle.power(target, 0.5), "nuc")
    squared = source.trace() + target.trace() - 2 * fidelity
    return np.sqrt(squared), np.sqrt(squared + np.sum((Fs.mean(axis=0) - Ft.mean(axis=0)) ** 2))


def distances(*samples, **settings):
    return kcov.bures_distance(*samples, **settings), kcov.wasserstein_distance(*samples, **settings)


@pytest.mark.parametrize("kernel", oracle.KERNELS)
def test_distances_against_explicit_features(kernel):
    Xs, Xt = domains()
    pooled = np.vstack([Xs, Xt])
    features = np.split(oracle.explicit_features(oracle.kernel(kernel, pooled, pooled, 0.3)), [len(Xs)])
    assert distances(Xs, Xt, kernel=kernel, gamma=0.3) == pytest.approx(gaussian_distances(*features), 1e-5)


@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array])
def test_linear_distances_against_pot(storage):
    gaussian = pytest.importorskip("ot.gaussian")
    Xs, Xt = domains()
    covariances, means = [oracle.covariance(X) for X in (Xs, Xt)], [X.mean(axis=0) for X in (Xs, Xt)]
    expected = [gaussian.bures_wasserstein_distance(*m, *covariances) for m in (np.zeros((2, 8)), means)]
    assert distances(storage(Xs), storage(Xt), kernel="linear") == pytest.approx(expected, 1e-7)


def test_alignment_closes_the_distance():
    Xs, Xt = domains()
    model = kcov.KOT(5, covariance="mle", rho=0)
    Zs, Zt = model.fit_transform(Xs, Xt)
    before = distances(model.transform(Xs), Zt, kernel="linear")
    assert max(distances(Zs, Zt, kernel="linear")) < 1e-5 * min(before)


def test_too_many_rows_are_refused_with_the_way_out():
    Xs, Xt = domains(100_000, 100_000, 2)
    with pytest.raises(ValueError, match="pass max_rows"):
        kcov.bures_distance(Xs, Xt)
    sampled = kcov.bures_distance(Xs, Xt, "linear", max_rows=3000)
    assert sampled == pytest.approx(kcov.bures_distance(Xs, Xt, "linear"), 0.15)
    assert 0 < kcov.bures_distance(Xs, Xt, max_rows=300) < np.sqrt(2)  # each trace is under 1
    assert kcov.mmd(Xs, Xt, max_rows=300).pvalue == 1 / 500


@pytest.mark.parametrize("kernel", oracle.KERNELS)
def test_mmd_is_the_unbiased_statistic(kernel):
    Xs, Xt = domains()
    ss, tt = (oracle.kernel(kernel, X, X, 0.3)[~np.eye(len(X), dtype=bool)].mean() for X in (Xs, Xt))
    expected = ss + tt - 2 * oracle.kernel(kernel, Xs, Xt, 0.3).mean()
    assert kcov.mmd(Xs, Xt, kernel, gamma=0.3).statistic == pytest.approx(expected, 1e-9)


def test_mmd_pvalue_is_that_of_all_permutations():
    from scipy.stats import permutation_test

    def statistic(a, b):
        within = sum(
            (np.exp(-(np.subtract.outer(x, x) ** 2)).sum() - len(x)) / (len(x) ** 2 - len(x)) for x in (a, b)
        )
        return within - 2 * np.exp(-(np.subtract.outer(a, b) ** 2)).mean()

    a, b = np.array([0.0, 0.3, 0.9, 1.4, 0.5]), np.array([1.0, 1.7, 0.8, 2.2])
    exact = permutation_test((a, b), statistic, alternative="greater").pvalue
    assert kcov.mmd(a[:, None], b[:, None], gamma=1, n_permutations=20_000).pvalue == pytest.approx(
        exact, abs=0.01
    )
    assert kcov.mmd(np.ones((5, 2)), np.ones((6, 2))).pvalue == 1


def test_linear_distances_between_far_domains():
    Xs, Xt = domains(40, 40, 100)
    bures = gaussian_distances(Xs, Xt)[0]
    gap = np.linalg.norm(Xt.mean(axis=0) + 1e8 - Xs.mean(axis=0))
    assert distances(Xs, Xt + 1e8, kernel="linear") == pytest.approx((bures, gap), 1e-6)
    assert kcov.mmd(Xs, Xt + 1e8, "linear").statistic == pytest.approx(gap**2)


def test_a_subsample_of_sorted_rows_is_unbiased():
    """One row from each stretch would rarely pair two rows of one class, and give about -0.04."""
    random = np.random.default_rng(0)
    Xs, Xt = (10 * np.arange(40).repeat(25)[:, None] + random.normal(0, 0.1, (1000, 1)) for _ in range(2))
    ss, tt = (oracle.kernel("rbf", X, X, 0.3)[~np.eye(len(X), dtype=bool)].mean() for X in (Xs, Xt))
    expected = ss + tt - 2 * oracle.kernel("rbf", Xs, Xt, 0.3).mean()
    settings = [
        {"gamma": 0.3, "max_rows": 40, "n_permutations": 19, "random_state": 2 * s} for s in range(40)
    ]
    statistics = np.array([kcov.mmd(Xs, Xt, **each).statistic for each in settings])
    Xs, Xt = random.permutation(Xs), random.permutation(Xt)  # the p-value takes sorted rows for a series
    pvalues = np.array([kcov.mmd(Xs, Xt, **each).pvalue for each in settings])
    assert statistics.mean() == pytest.approx(expected, abs=3 * statistics.std() / np.sqrt(40))
    assert 0.35 < pvalues.mean() < 0.7


def with_large_columns(count, width, scales):
    """A positive map is its own optimal transport, so the distances are how far it moves the rows."""
    random = np.random.default_rng(0)
    Xs, large = random.normal(size=(count, width)), len(scales)
    Xs[:, -large:] += random.normal(1, 1, (count, 1)) * scales
    mixing = random.normal(size=(width - large,) * 2)
    Xt = Xs.copy()
    Xt[:, :-large] = Xs[:, :-large] @ (np.eye(len(mixing)) + mixing @ mixing.T / width) + 1
    moves = Xt - Xs
    expected = np.sqrt([moves.var(axis=0).sum(), (moves**2).mean(axis=0).sum()])
    return Xs, random.permutation(np.vstack([Xt, Xt])), expected


@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("shape", [(300, 4), (10, 5), (40, 100), (150, 280)])
@pytest.mark.parametrize("scales", [[1e4], [1e8], [1e8, 1e8], [1e5, 1e9]])
def test_linear_distances_with_columns_of_a_far_larger_scale(scales, shape, storage):
    Xs, Xt, expected = with_large_columns(*shape, scales)
    assert distances(storage(Xs), storage(Xt), kernel="linear") == pytest.approx(expected, 1e-6)


def test_large_columns_in_dask_blocks():
    da = pytest.importorskip("dask.array")
    Xs, Xt, expected = with_large_columns(300, 6, [1e8])
    lazy = da.from_array(Xs, ((1, 2, 290, 7), 6)), da.from_array(Xt, (100, 3))
    assert distances(*lazy, kernel="linear") == pytest.approx(expected, 1e-6)


def test_a_distance_lost_in_round_off_warns_with_a_budget_that_finds_it():
    *samples, expected = with_large_columns(30, 20, [1e8])
    samples = [sp.hstack([sp.csr_array(X), sp.csr_array((len(X), 5000))], "csr") for X in samples]
    with pytest.warns(kcov.KcovWarning, match="round-off hides it") as caught:
        kcov.bures_distance(*samples, "linear", max_memory="10MB")
    budget = str(caught[0].message).split('"')[1]
    assert kcov.bures_distance(*samples, "linear", max_memory=budget) == pytest.approx(expected[0], 1e-6)


@pytest.mark.parametrize("spare", [0, 10**9])
@pytest.mark.parametrize("shape", [(2, 2), (2, 30), (32, 32), (33, 32), (33, 33), (70, 97), (600, 100)])
def test_the_nuclear_norm_in_steps_is_the_sum_of_lapacks_singular_values(shape, spare, monkeypatch):
    monkeypatch.setattr(singular, "_ONE_CALL", 0)
    matrix = np.random.default_rng(0).normal(size=shape) * 0.97 ** np.arange(shape[1])
    assert singular.nuclear_norm(matrix.copy(), spare) == pytest.approx(np.linalg.norm(matrix, "nuc"), 1e-13)

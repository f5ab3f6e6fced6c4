import numpy as np
import oracle
import pytest
import scipy.sparse as sp
from support import domains

import kcov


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
    assert kcov.bures_distance(Xs, Xt, max_rows=300) > 0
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

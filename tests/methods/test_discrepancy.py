"""`mmd` on rows in a series, and on columns in mixed units."""

import numpy as np
import oracle
import pytest
import scipy.sparse as sp
from scipy.signal import lfilter

import kcov
from kcov._methods import discrepancy
from kcov._methods.series import Series, dependence_lags


def series(seed, count, width, correlation):
    noise = np.random.default_rng(seed).normal(size=(count + 100, width))
    return lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], noise, axis=0)[100:]


def alarms(pairs):
    return sum(kcov.mmd(*pair, n_permutations=99, n_threads=1).pvalue <= 0.05 for pair in pairs)


@pytest.mark.parametrize(("correlation", "width"), [(0.5, 1), (0.5, 5), (0.9, 1), (0.9, 5), (0.9, 40)])
def test_halves_of_one_series_raise_few_alarms(correlation, width):
    assert alarms(np.split(series(seed, 400, width, correlation), 2) for seed in range(40)) <= 6


def test_a_series_beside_independent_rows():
    assert alarms((series(seed, 600, 3, 0), series(seed + 99, 150, 3, 0.8)) for seed in range(40)) <= 6


@pytest.mark.parametrize(("correlation", "shift"), [(0.5, 0.7), (0.9, 2)])
def test_a_shift_in_a_series_is_found(correlation, shift):
    halves = (np.split(series(seed, 600, 5, correlation), 2) for seed in range(10))
    assert alarms((first, second + shift) for first, second in halves) >= 9


def test_independent_rows_get_the_plain_test(monkeypatch):
    pairs = [(series(seed, 120, 4, 0), series(seed + 99, 80, 4, 0) + 0.2) for seed in range(20)]
    found = [kcov.mmd(*pair, n_permutations=63) for pair in pairs]
    monkeypatch.setattr(discrepancy, "dependence_lags", lambda _: [1, 1])
    assert found == [kcov.mmd(*pair, n_permutations=63) for pair in pairs]


def test_blocks_are_permuted_as_their_means_would_be(monkeypatch):
    """Under the linear kernel, a block's mean in feature space is its mean row."""
    Xs, Xt = np.split(series(0, 2400, 2, 0), 2)
    means = [
        np.array([X[start : start + 50].mean(axis=0) for start in range(0, 1151, 148)]) for X in (Xs, Xt)
    ]
    expected = kcov.mmd(*means, "linear").pvalue
    monkeypatch.setattr(discrepancy, "dependence_lags", lambda _: [50, 50])
    assert 0.05 < kcov.mmd(Xs, Xt, "linear").pvalue == expected < 0.95


def test_sorted_rows_are_told_to_shuffle():
    Xs, Xt = (series(seed, 300, 3, 0) + 4 * np.arange(3).repeat(100)[:, None] for seed in (0, 1))
    with pytest.warns(kcov.KcovWarning, match="merely sorted, shuffle"):
        kcov.mmd(Xs, Xt)


@pytest.mark.parametrize("seed", range(3))
def test_the_lag_of_a_single_column(seed):
    def lag(x):
        x = x - x.mean()
        return dependence_lags([Series(len(x), lambda h: x[:-h] * x[h:])])[0]

    assert lag(series(seed, 2000, 1, 0)[:, 0]) == 1
    assert lag(series(seed, 2000, 1, 0)[:, 0].repeat(6)) in range(6, 12)


def people(seed, moved):
    random = np.random.default_rng(seed)
    income, age, ratio, chance = random.normal(size=(4, 200))
    return np.column_stack(
        [5e4 + 15e3 * income, 40 + 10 * (age + moved), 0.3 + 0.1 * (ratio + moved), chance < moved]
    )


@pytest.mark.parametrize("kernel", ["rbf", "laplacian", "exponential"])
@pytest.mark.parametrize("seed", range(3))
def test_no_unit_hides_a_change(seed, kernel):
    Xs, Xt = people(seed, 0), people(seed + 99, 1)
    found = kcov.mmd(Xs, Xt, kernel)
    assert found.pvalue < 0.01
    units, origins = np.array([1e-3, 12, 1e9, 1e-7]), np.array([0, 1e6, 0, 0])
    for storage in (np.asarray, sp.csr_array):
        assert kcov.mmd(*(storage(X * units + origins) for X in (Xs, Xt)), kernel) == pytest.approx(
            found, 1e-6
        )


def test_the_default_statistic_is_that_of_the_documented_scaling():
    pooled = np.vstack([people(0, 0), people(1, 1)])
    gaps = pooled - pooled.mean(axis=0)
    scaled = gaps * np.abs(gaps).mean(axis=0) / gaps.var(axis=0)
    K = oracle.kernel("rbf", scaled, scaled, 0.5 / scaled.var(axis=0).sum()) - np.eye(400)
    expected = (K[:200, :200].sum() + K[200:, 200:].sum()) / (200 * 199) - 2 * K[:200, 200:].mean()
    assert kcov.mmd(pooled[:200], pooled[200:]).statistic == pytest.approx(expected, 1e-9)


@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array])
def test_rounding_in_a_constant_column_is_no_change(storage):
    Xs, Xt = (series(seed, 100, 2, 0).astype(np.float32) for seed in (0, 1))
    padded = np.pad(Xs, [(0, 0), (0, 1)], constant_values=0.1), np.column_stack([Xt, np.full(100, 0.1)])
    assert kcov.mmd(*map(storage, padded)) == pytest.approx(kcov.mmd(Xs, Xt), 1e-6)

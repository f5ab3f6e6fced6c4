"""A wild cell sets neither the default bandwidth nor the mean that the source is moved by."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.spatial.distance import cdist

import kcov


def classes(seed, rows=400):
    random = np.random.default_rng(seed)
    y = np.arange(rows) % 2
    return *(random.normal(size=(2, rows, 10)) + 1.2 * y[:, None]), y


def formula(kernel, source, target):
    pooled = np.vstack([source - source.mean(axis=0), target - target.mean(axis=0)])
    if kernel == "laplacian":
        return 1 / cdist(pooled, pooled, "cityblock").mean()
    return cdist(pooled, pooled, "sqeuclidean").mean() ** (-1 if kernel == "rbf" else -0.5)


@pytest.mark.parametrize("make", [np.asarray, np.float32, sp.csr_array])
@pytest.mark.parametrize(("side", "rows", "cell"), [(0, [0], 9999), (1, [7], 9999), (0, [3, 50, 99], -1e9)])
def test_the_other_rows_are_aligned_as_without_it(make, side, rows, cell):
    *domains, y = classes(side)
    gamma = formula("rbf", *domains)
    domains[side][rows, 2] = cell
    model = kcov.KOT(30)
    source, target = model.fit_transform(*map(make, domains))
    assert model.gamma_ == pytest.approx(gamma, rel=0.01)
    weights = np.linalg.lstsq(source, y - 0.5, rcond=None)[0]
    assert np.mean((target @ weights > 0) == y) > 0.94  # the best possible is 0.97


@pytest.mark.parametrize("kernel", ["laplacian", "exponential"])
def test_the_other_kernels_of_a_distance(kernel):
    source, target, _ = classes(0, 200)
    gamma = formula(kernel, source, target)
    source[5, 2] = 9999
    assert kcov.KOT(5, kernel=kernel).fit(source, target).gamma_ == pytest.approx(gamma, rel=0.01)


def test_a_dask_array_gives_the_same():
    da, (source, target, _) = pytest.importorskip("dask.array"), classes(0)
    source[100, 2] = 9999
    gamma = kcov.KOT(5).fit(da.from_array(source, (50, -1)), target).gamma_
    assert gamma == pytest.approx(formula("rbf", np.delete(source, 100, 0), target))


TAME = {
    "lognormal": lambda random: random.lognormal(size=(2, 400, 2)),
    "Student's t": lambda random: random.standard_t(3, size=(2, 400, 3)),
    "rare flags": lambda random: 1.0 * (random.random((2, 400, 3)) < 0.01),
    "a far class": lambda random: random.normal(size=(2, 400, 2)) + 500 * (random.random((2, 400, 1)) < 0.15),
}


@pytest.mark.parametrize("make", TAME.values(), ids=TAME)
def test_long_tails_keep_the_exact_formula(make):
    for seed in range(3):
        domains = make(np.random.default_rng(seed))
        assert kcov.KOT(1).fit(*domains).gamma_ == pytest.approx(formula("rbf", *domains), rel=1e-10)

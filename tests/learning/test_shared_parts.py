"""The parts that both learners use, against scikit-learn, SciPy and plain refits."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.linalg import cholesky
from scipy.stats import norm, rankdata
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.neighbors import KNeighborsRegressor, NearestNeighbors
from sklearn.preprocessing import normalize
from support import assert_close, domains

import kcov
from kcov._api.settings import validate_request
from kcov._columns.sampling import stratified
from kcov._columns.steps import HOST, Affine, Interpolation, Winsorise
from kcov._inputs.opening import open_together
from kcov._learning import ridge
from kcov._learning.corrections import quantile_knots
from kcov._learning.priors import mix_beside_drift
from kcov._learning.sources import source_weights
from kcov._linalg.cholesky import cholesky_in_place
from kcov._ridge.function import NearestRows
from kcov._ridge.heads import NeighbourMean
from kcov._runtime.resources import Job

X, NEW = domains(60, 20, 5)
RANDOM = np.random.default_rng(0)
WEIGHTS, Y = RANDOM.integers(0, 4, 60).astype(float), np.sin(3 * X[:, :2]) + RANDOM.normal(0, 0.1, (60, 2))


def explicit_features(kernel):
    rows = np.vstack([X, NEW])
    values, vectors = np.linalg.eigh(rbf_kernel(rows, gamma=0.7) if kernel == "rbf" else rows @ rows.T)
    return np.split(vectors * np.sqrt(np.maximum(values, 0)), [len(X)])


@pytest.mark.parametrize("classes", [False, True])
@pytest.mark.parametrize("solver", ["exact", "landmarks", "iterated"])
@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_ridge_and_its_left_out_rows_are_scikit_learns(kernel, solver, classes, monkeypatch):
    if solver == "iterated":
        monkeypatch.setattr(ridge, "DIRECT_ROWS", 10)
    model = kcov.KOT(kernel=kernel, gamma=0.7, solver=solver.replace("iterated", "exact"), landmarks=X)
    request, held = (
        validate_request(model, {"X": X, "new": NEW}, {"weight": WEIGHTS, "other": None}),
        np.flatnonzero(WEIGHTS)[3:9],
    )
    labels = np.arange(60) % 3 if classes else Y
    targets, (features, new) = np.eye(3)[labels] if classes else Y, explicit_features(kernel)
    with request.job as job:
        found = ridge.ridge_path(request, replace(request.domains[0], labels=labels), targets.shape[1], held)(
            0.4
        )
        oracle = Ridge(0.4 * WEIGHTS[WEIGHTS > 0].mean())
        assert_close(
            found.map.values(request.target, job), oracle.fit(features, targets, WEIGHTS).predict(new), 1e-5
        )
    if solver != "iterated":
        refits = [
            oracle.fit(features, targets, WEIGHTS * (np.arange(60) != row)).predict(features[[row]])
            for row in held
        ]
        assert_close(found.left_out, np.vstack(refits), 1e-5)


def test_groups_that_are_left_out_equal_refits():
    features, groups, expected = explicit_features("rbf")[0], np.arange(60) % 4, np.empty_like(Y)
    for out in groups == np.arange(4)[:, None]:
        expected[out] = Ridge(0.2).fit(features[~out], Y[~out], WEIGHTS[~out] + 1).predict(features[out])
    solution = ridge.DualSolution(features @ features.T, Y, 0.2 / (WEIGHTS + 1), Job("1GB"))
    assert_close(solution.groups_left_out(groups), expected)


def test_a_cholesky_factor_by_blocks_is_scipys():
    points = RANDOM.normal(size=(1300, 20))
    matrix = points @ points.T + np.eye(1300)
    with Job("1GB", 2) as job:
        assert_close(np.tril(cholesky_in_place(matrix.copy(), job)), cholesky(matrix, lower=True), 1e-10)


@pytest.mark.parametrize("weighted", [False, True])
def test_a_sample_repeats_no_row_has_every_class_and_stands_for_all(weighted):
    random, count = np.random.default_rng(1), 150_000
    labels = np.sort(random.choice(4, count, p=[0.7, 0.29, 0.01, 0]))
    labels[-1], values = 3, random.random(count) + labels
    weights = random.lognormal(size=count) * (np.arange(count) % 7 != 1) if weighted else None
    rows = replace(open_together({"X": values[:, None]}, "rbf")[0], labels=labels, weights=weights)
    places, shares = stratified(rows, 1000, random)
    assert len(set(places)) == len(places) == 1000
    assert np.bincount(labels[places])[2] > 80
    assert_close(np.bincount(labels[places], shares), np.bincount(labels, rows.shares()))
    assert shares @ values[places] == pytest.approx(rows.shares() @ values, abs=0.04)
    assert all(
        (np.diff(draw(count - 1, 0).selection) > 0).all()
        for draw in (rows.sample, rows.covering_sample)
        if not weighted
    )


def test_the_nearest_rows_are_scikit_learns():
    kernel = validate_request(kcov.KOT(kernel="linear"), {"X": X}, {"weight": None}).kernel
    found = NearestRows(kernel.batch(X), 5).evaluate(NEW, HOST)[:, 0]
    assert_close(found, NearestNeighbors().fit(X).kneighbors(NEW)[0].mean(axis=1))


def test_the_neighbours_mean_is_scikit_learns():
    random = np.random.default_rng(0)
    sample, points, scores = *(normalize(random.normal(size=(n, 8))) for n in (12, 200)), random.random(12)
    cosines = np.sort(points @ sample.T)
    points = points[cosines[:, -3] - cosines[:, -4] > 0.02]
    assert len(points) > 100
    found = NeighbourMean(np.ones(8), sample, scores, 3, 0.02)(7 * points, HOST)[:, 0]
    assert_close(found, KNeighborsRegressor(3).fit(sample, scores).predict(points))


@pytest.mark.parametrize("held", [np.asarray, sp.csr_array])
def test_a_step_changes_only_its_columns(held):
    dense, groups, columns = X * (X > 0.5), np.arange(60) % 2, np.array([1, 3])
    step = Affine(columns, np.array([[2.0, 3], [4, 5]]), np.array([[1.0, 0], [-1, 7]]))
    expected = dense.copy()
    expected[:, columns] = dense[:, columns] * step.scale[groups] + step.shift[groups]
    assert_close(sp.csr_array(step(held(dense), HOST, groups)).toarray(), expected)
    winsorise = Winsorise(columns, np.array([[0.0, 0], [1, 1]]), np.full(2, 10.0), np.full(2, 10.0))
    wild = winsorise(held([[1e6, 1e6, 0, 9, 0], [0, 16, 0, -1e6, 0]]))
    assert sp.csr_array(wild).toarray().tolist() == [[1e6, 1, 0, 9, 0], [0, 6, 0, 0, 0]]


def test_ranks_are_normal_scores_and_a_missing_cell_stays_missing():
    random = np.random.default_rng(0)
    values = np.column_stack([random.lognormal(size=999), random.poisson(0.5, 999), np.ones(999)])
    gapped = np.vstack([values, np.full((50, 3), np.nan)])
    knots, ranks = quantile_knots(gapped, np.ones(1049))
    scores = Interpolation(np.arange(3), knots, norm.ppf(ranks))(gapped)
    assert np.abs(scores[:999] - norm.ppf((rankdata(values, axis=0) - 0.5) / 999)).max() < 0.15
    assert np.isnan(scores[999:]).all()


@pytest.mark.parametrize("drift", [0, 0.5])
def test_a_change_of_mix_is_told_from_a_drift(drift):
    random, shares = np.random.default_rng(0), np.full(900, 1 / 900)
    labels, truth = np.arange(900) % 3, random.choice(3, 900, p=[0.7, 0.2, 0.1])
    source, target = (random.normal(size=(900, 30)) + 8 * np.eye(30)[own] for own in (labels, truth))
    found = mix_beside_drift(source, labels, shares, target + drift * random.normal(size=30), shares)
    assert found.mix == pytest.approx(np.bincount(truth) / 900, abs=0.02 + drift / 4)
    assert found.drift == pytest.approx(drift**2, abs=0.01 + drift**2 / 2)


def test_only_a_source_without_signal_is_dropped():
    scores, groups = RANDOM.normal(size=(800, 1)), np.arange(800) // 200
    targets = scores + RANDOM.normal(size=(800, 1)) * np.array([0.3, 0.3, 1.5, 0.3])[groups, None]
    targets[:200] = RANDOM.permutation(targets[:200])
    assert source_weights(scores, targets, groups, 4) == pytest.approx([0, 1, 1, 1], abs=0.01)

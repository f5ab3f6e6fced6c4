"""The solvers and the stored parts of the base predictor, against scikit-learn, SciPy and plain refits."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.linalg import cholesky
from scipy.special import softmax
from scipy.stats import norm, rankdata
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.neighbors import KNeighborsRegressor, NearestNeighbors
from sklearn.preprocessing import normalize
from support import assert_close, domains

import kcov
from kcov._api.settings import validate_request
from kcov._columns.cells import Cells
from kcov._columns.sampling import stratified
from kcov._columns.steps import Affine, Interpolation, Winsorise
from kcov._inputs.opening import open_together
from kcov._linalg.symmetric import cholesky_in_place
from kcov._operators.copies import gather
from kcov._operators.ops import HOST
from kcov._ridge import dual, landmarks
from kcov._ridge.function import NearestRows
from kcov._ridge.heads import NeighbourMean, UnderMixes
from kcov._ridge.linear import Design, linear_ridge
from kcov._ridge.primal import Training
from kcov._runtime.resources import Job

X, NEW = domains(60, 20, 5)
RANDOM = np.random.default_rng(0)
WEIGHTS, Y = RANDOM.integers(0, 4, 60).astype(float), np.sin(3 * X[:, :2]) + RANDOM.normal(0, 0.1, (60, 2))


def explicit_features(kernel):
    rows = np.vstack([X, NEW])
    values, vectors = np.linalg.eigh(rbf_kernel(rows, gamma=0.7) if kernel == "rbf" else rows @ rows.T)
    return np.split(vectors * np.sqrt(np.maximum(values, 0)), [len(X)])


def weighted_request(labels, X=X, **settings):
    model = kcov.KOT(gamma=0.7, **settings)
    request = validate_request(model, {"X": X, "new": NEW}, {"weight": WEIGHTS, "other": None})
    return request, replace(request.domains[0], labels=labels)


def refits(features, targets, penalty):
    """The fit to all rows, and the prediction for each row of some weight by the fit without it."""
    oracle, rows = Ridge(penalty * WEIGHTS[WEIGHTS > 0].mean()), np.flatnonzero(WEIGHTS)
    each = [
        oracle.fit(features, targets, WEIGHTS * (np.arange(60) != i)).predict(features[[i]]) for i in rows
    ]
    return oracle.fit(features, targets, WEIGHTS), np.vstack(each)


@pytest.mark.parametrize("classes", [False, True])
@pytest.mark.parametrize("solver", ["exact", "landmarks", "iterated"])
@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_ridge_and_its_left_out_rows_are_scikit_learns(kernel, solver, classes, monkeypatch):
    monkeypatch.setattr(dual, "DIRECT_ROWS", 10 if solver == "iterated" else 100)
    request, rows = weighted_request(labels := np.arange(60) % 3 if classes else Y, kernel=kernel)
    targets, (features, new) = np.eye(3)[labels] if classes else Y, explicit_features(kernel)
    (oracle, expected), outputs = refits(features, targets, 0.4), targets.shape[1]
    training = Training.of(rows, outputs, 60, RANDOM)
    with request.job as job:
        support = gather(request.kernel, [training.rows], job)
        if solver == "landmarks":
            found = landmarks.fit_on(support, support, training, 0.4, False, job)
            scoring = landmarks.on_all_rows(found, rows, (), None, job)
            left_out = found.left_out(training, ())
        else:
            scoring, ridges = (
                dual.exact_ridge(request.kernel, rows, outputs, 0.4, request),
                dual.ridges_of(training.rows, 0.4),
            )
            left_out = dual.DualSolution(support.against(support), training.targets, ridges, job).left_out()
        assert_close(scoring.values(request.target, job), oracle.predict(new), 1e-5)
    assert_close(left_out, expected, 1e-5)


def test_passes_carry_a_samples_fit_to_all_the_rows(monkeypatch):
    for name, value in {
        "_TRAINING_BYTES": 1,
        "_PASS_GAIN": 1e-14,
        "_MOST_PASSES": 60,
        "_CURVATURE_ROWS": 6,
    }.items():
        monkeypatch.setattr(landmarks, name, value)
    request, rows = weighted_request(Y)
    values, vectors = np.linalg.eigh(rbf_kernel(X[:10], gamma=0.7))
    features, new = (rbf_kernel(part, X[:10], gamma=0.7) @ vectors / np.sqrt(values) for part in (X, NEW))
    with request.job as job:
        scoring = landmarks.landmark_ridge(request.kernel, rows, rows.take(np.arange(10)), 0.4, job)
        assert_close(scoring.values(request.target, job), refits(features, Y, 0.4)[0].predict(new), 1e-5)


@pytest.mark.parametrize(("width", "held"), [(5, 60), (40, 60), (40, 20)])
@pytest.mark.parametrize("stored", [np.asarray, sp.csr_array])
def test_the_linear_model_is_scikit_learns_by_each_route(width, held, stored, monkeypatch):
    monkeypatch.setattr("kcov._ridge.linear._PENALTIES", np.array([0.5]))
    features = np.random.default_rng(3).random((60, width)).round(1)
    rows = replace(open_together({"X": stored(features)}, "linear")[0], labels=Y, weights=WEIGHTS)
    some = Training.of(rows, 2, held, np.random.default_rng(0))
    variance = np.cov(features[some.indices].T, aweights=some.shares, bias=True).trace()
    oracle, expected = refits(features, Y, 0.5 * variance)
    with Job("1GB") as job:
        function, left_out = linear_ridge(Design.of((), some.rows), rows, some, some, job)
        assert_close(function.values(rows, job), oracle.predict(features), 1e-4)
    if held == 60:
        assert_close(left_out, expected, 1e-6)


def test_probabilities_under_several_mixes_follow_bayes_rule():
    logits, mixes = RANDOM.normal(size=(9, 3)), RANDOM.dirichlet(np.ones(3), 2)
    expected = np.tensordot([0.3, 0.7], softmax(logits + np.log(mixes[:, None]), axis=2), 1)
    assert_close(UnderMixes(mixes, np.array([0.3, 0.7]))(logits, HOST), expected)


def test_groups_that_are_left_out_equal_refits():
    features, groups, expected = explicit_features("rbf")[0], np.arange(60) % 4, np.empty_like(Y)
    for out in groups == np.arange(4)[:, None]:
        expected[out] = Ridge(0.2).fit(features[~out], Y[~out], WEIGHTS[~out] + 1).predict(features[out])
    solution = dual.DualSolution(features @ features.T, Y, 0.2 / (WEIGHTS + 1), Job("1GB"))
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
    knots, ranks = Cells.of(gapped).knots(np.ones(1049))
    scores = Interpolation(np.arange(3), knots, norm.ppf(ranks))(gapped)
    assert np.abs(scores[:999] - norm.ppf((rankdata(values, axis=0) - 0.5) / 999)).max() < 0.15
    assert np.isnan(scores[999:]).all()

"""Kinds of input on which a learner can be wrong in silence, each beside what is right."""

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import average_precision_score, recall_score
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from support import assert_close

import kcov
import kcov.sklearn

pytestmark = pytest.mark.filterwarnings("ignore:trust")
seeds = pytest.mark.parametrize("seed", range(2))


@pytest.mark.parametrize("count", [19, 20, 30, 49, 50, 143])
def test_the_readmes_example_on_few_target_rows(count):
    Xs, Xt, y, truth = train_test_split(*load_breast_cancer(return_X_y=True), random_state=0)
    Xt = 1.3 * Xt + Xs.std(axis=0)
    each = (
        SVC()
        .fit(StandardScaler().fit_transform(Xs), y)
        .score(StandardScaler().fit(Xt[:count]).transform(Xt), truth)
    )
    assert kcov.AlignedClassifier().fit(Xs, y, Xt[:count]).score(Xt, truth) >= each - 0.05


def test_one_row_more_than_the_subsample_is_no_shift():
    X = np.random.default_rng(0).normal(size=(1751, 100))
    model = kcov.AlignedClassifier().fit(X[:1000], X[:1000, 0] > 0, X[1000:])
    assert model.score(X[1000:], X[1000:, 0] > 0) >= 0.9
    assert not model.adapted_
    assert model.shift_ratios_.max() < 1.5


def test_a_rare_class_is_found_under_a_shift():
    random = np.random.default_rng(0)
    y = random.random((2, 4000)) < 0.005
    Xs, Xt = random.normal(size=(2, 4000, 10)) + 5 * np.eye(10)[0] * y[:, :, None]
    Xt = Xt @ (np.eye(10) + 0.15 * random.normal(size=(10, 10))) + 0.3
    chances = kcov.AlignedClassifier().fit(Xs, y[0], Xt).predict_proba(Xt)[:, 1]
    assert average_precision_score(y[1], chances) >= 0.8
    assert chances.mean() < 0.02


def test_the_share_of_a_smaller_class_is_right_with_no_shift():
    random = np.random.default_rng(0)
    Xs, Xt = X = random.normal(size=(2, 4000, 10))
    y, truth = X[:, :, 0] + 0.3 * random.normal(size=(2, 4000)) > 1.08
    model = kcov.AlignedClassifier().fit(Xs, y, Xt)
    assert model.target_mix_[1] == pytest.approx(truth.mean(), abs=0.015)
    linear = recall_score(truth, LogisticRegression().fit(Xs, y).predict(Xt))
    assert recall_score(truth, model.predict(Xt)) >= linear - 0.03


@seeds
def test_a_flag_whose_share_changes_is_never_moved(seed):
    random = np.random.default_rng(seed)
    flags, X = random.random((2, 700)) < np.array([[0.2], [0.8]]), random.normal(size=(2, 700, 3))
    value = np.where(flags, -X[:, :, 0], X[:, :, 0]) + X[:, :, 1] / 2
    Xs, Xt = np.dstack([X, flags])
    plain = SVC().fit(Xs, value[0] > 0).score(Xt, value[1] > 0)
    assert kcov.AlignedClassifier().fit(Xs, value[0] > 0, Xt).score(Xt, value[1] > 0) >= plain - 0.02
    regressor = kcov.AlignedRegressor(correction="standardise").fit(Xs, value[0], Xt)
    assert np.array_equal(regressor.transform(Xt)[:, 3], Xt[:, 3])


@pytest.mark.parametrize(("genes", "depth", "least"), [(200, 1, 0.9), (600, 0.05, 0.5)])
def test_counts_at_another_depth_give_the_same_from_any_container(genes, depth, least):
    random = np.random.default_rng(0)
    rates, y = depth * random.lognormal(0, 0.7, (4, genes)), random.integers(4, size=(2, 300))
    Xs, Xt = random.poisson(rates[y[0]]), random.poisson(rates[y[1]] / (5 if depth == 1 else 1.5))
    dense, sparse = (
        kcov.AlignedClassifier().fit(held(Xs), y[0], held(Xt)) for held in (np.asarray, sp.csr_array)
    )
    assert_close(sparse.predict_proba(sp.csr_array(Xt)), dense.predict_proba(Xt), 1e-5)
    assert dense.score(Xt, y[1]) > least


@seeds
def test_dead_channels_are_left_out_and_named(seed):
    random, channels = np.random.default_rng(seed), np.linspace(0, 1, 100)
    contents = random.normal([10, 5, 3], 1, (2, 200, 3))
    Xs, Xt = contents @ np.exp(-(((channels - [[0.3], [0.4], [0.7]]) / 0.1) ** 2)) + random.normal(
        0, 0.05, (2, 200, 100)
    )
    Xt[:, 27:34] = 0
    model = kcov.AlignedRegressor().fit(Xs, contents[0, :, 0], Xt)
    assert model.score(Xt, contents[1, :, 0]) >= 0.99
    assert ", ".join(f"column {column}" for column in range(27, 34)) + "." in model.report().corrected


@pytest.mark.parametrize(("gain", "seed"), [(10, 0), (60, 1)])
def test_a_column_in_another_unit(gain, seed):
    random = np.random.default_rng(seed)
    Xs, Xt = X = random.normal(size=(2, 500, 10))
    y, truth = X[:, :, 0] + 0.3 * random.normal(size=(2, 500))
    Xt[:, 0] *= gain
    model = kcov.AlignedRegressor().fit(Xs, y, Xt)
    assert model.score(Xt, truth) >= 0.85
    assert model.report().moved.startswith("The features differ. Most of all, column 0")
    corrected = kcov.AlignedRegressor(correction="standardise").fit(Xs, y, Xt).transform(Xt)
    assert corrected[:, 0].std() == pytest.approx(Xs[:, 0].std(), rel=0.03)


@seeds
def test_rare_large_values_that_matter_are_kept(seed):
    random = np.random.default_rng(seed)
    X = random.normal(size=(2, 800, 5))
    X[:, :, 0] += (random.random((2, 800)) < 0.015) * random.uniform(200, 400, (2, 800))
    (Xs, Xt), (y, truth) = X, 0.1 * X[:, :, 0] + X[:, :, 1] + 0.1 * random.normal(size=(2, 800))
    least = Ridge().fit(Xs, y).score(Xt, truth) - 0.01
    Xs[5, 3] = Xt[9, 4] = 999999
    model = kcov.AlignedRegressor().fit(Xs, y, Xt)
    assert model.score(Xt, truth) >= least > 0.98
    line = np.outer(np.geomspace(1, 1e7, 20_000), np.eye(5)[1])
    predicted = model.predict(line)
    assert (np.abs(np.diff(predicted)) <= 3 * np.diff(line[:, 1])).all()  # y's slope along it is 1


@pytest.mark.parametrize("order", ["in order", "shuffled"])
@pytest.mark.parametrize("clock", ["counter", "time"])
def test_a_column_that_counts_the_rows_does_no_harm(clock, order):
    random = np.random.default_rng(0)
    X = random.normal(size=(800, 5))
    # A real change must not be undone with it. Shuffled, a counter is a drifted column for all one can see.
    X[400:, 1] += 0.3 * (order == "in order")
    y = X @ [1, 2, -1, 0, 0] + 0.05 * random.normal(size=800)
    times = np.arange(800.0) if clock == "counter" else 1.7e9 + random.exponential(60, 800).cumsum()
    if order == "shuffled":
        times = np.append(random.permutation(times[:400]), random.permutation(times[400:]))
    timed = np.column_stack([X, times])
    model = kcov.AlignedRegressor().fit(timed[:400], y[:400], timed[400:])
    without = kcov.AlignedRegressor().fit(X[:400], y[:400], X[400:]).score(X[400:], y[400:])
    assert model.score(timed[400:], y[400:]) >= without - 0.01
    assert "column 5" in str(model.report())


@seeds
@pytest.mark.parametrize(("gain", "offset"), [(1, 0), (1.5, 3)])
def test_an_answer_from_a_difference_that_noise_ruined_is_not_trusted(gain, offset, seed):
    random = np.random.default_rng(seed)
    Xs, Xt = X = random.normal(size=(2, 500, 12))
    y, truth = X[..., 1].copy()
    X[..., 1] = X[..., 0] + 0.03 * X[..., 1]
    assert kcov.AlignedRegressor().fit(Xs, y, gain * Xt + offset).report().trust > 0.5
    Xt[:, 1] += 0.1 * random.normal(size=500)  # a noisier sensor, whose variance hardly changes
    with pytest.warns(kcov.KcovWarning, match="trust .* is low"):
        model = kcov.AlignedRegressor().fit(Xs, y, gain * Xt + offset)
    assert model.score(gain * Xt + offset, truth) < 0


def test_a_chequerboard_gets_its_own_bandwidth():
    X = np.random.default_rng(0).random((12_000, 2))
    y = (4 * X).astype(int).sum(axis=1) % 2
    assert (
        kcov.AlignedClassifier().fit(X[:10_000], y[:10_000], X[10_000:]).score(X[10_000:], y[10_000:]) >= 0.97
    )


@pytest.mark.parametrize("learner", [kcov.AlignedClassifier, kcov.AlignedRegressor])
def test_the_order_of_the_rows_does_not_matter(learner):
    random = np.random.default_rng(0)
    y = random.integers(5, size=(2, 300))
    Xs, Xt = random.normal(size=(5, 8))[y] + random.normal(size=(2, 300, 8))
    Xt = Xt @ (np.eye(8) + 0.3 * random.normal(size=(8, 8))) + 1
    first, second = np.argsort(y)
    model = learner().fit(Xs, y[0], Xt)
    assert_close(learner().fit(Xs[first], y[0][first], Xt[second]).predict(Xt), model.predict(Xt), 1e-6)
    assert learner().fit(Xs, y[0], Xt[1:]).score(Xt, y[1]) == pytest.approx(model.score(Xt, y[1]), abs=0.02)


@pytest.mark.parametrize("estimator", ["AlignedClassifier", "AlignedRegressor", "KOTAdapter"])
def test_each_target_of_a_stacked_table_is_corrected_by_itself(estimator):
    random, ids = np.random.default_rng(0), np.tile([1, -1, -2], 200)
    y = random.integers(2, size=600)
    X = (
        random.normal(size=(600, 4))
        + 2.5 * y[:, None]
        + np.array([[0, 0, 0, 0], [6, 9, 2, 6], [-6, -3, -9, 4]])[np.arange(600) % 3]
    )
    model = getattr(kcov.sklearn, estimator)(**{"n_components": 3} if "KOT" in estimator else {})
    if "KOT" in estimator:
        Z = model.fit_transform(X, sample_domain=ids)
        assert_close(model.transform(X, sample_domain=ids), Z)
        predicted = LogisticRegression().fit(Z[ids > 0], y[ids > 0]).predict(Z)
    else:
        predicted = model.fit(X, y, sample_domain=ids).predict(X, sample_domain=ids)
    assert min(np.mean((predicted.round() == y)[ids == own]) for own in (-1, -2)) > 0.95
    with pytest.warns(kcov.KcovWarning, match="several targets"):
        model.transform(X)


@pytest.mark.parametrize("learner", [kcov.AlignedClassifier, kcov.AlignedRegressor])
@pytest.mark.parametrize("specimens", [40, 1200])
def test_replicate_scans_do_not_vouch_for_each_other(learner, specimens):
    random = np.random.default_rng(0)
    X, y = random.normal(size=(2, specimens, 50)), random.integers(2, size=specimens)
    scans = X.repeat(2, axis=1) + 0.1 * random.normal(size=(2, 2 * specimens, 50))
    twice = learner().fit(scans[0], y.repeat(2), scans[1, :80]).report().trust
    once = learner().fit(scans[0, :2000:2], y[:1000], scans[1, :80:2]).report().trust
    assert twice < once + 0.15 < 0.65


def test_intervals_from_replicate_scans_cover():
    covered = []
    for seed in range(25):
        random = np.random.default_rng(seed)
        X = random.normal(size=(310, 8))
        y = X[:, 0] + random.normal(0, np.where(np.arange(310) < 100, 0.2, 1))
        scans = X[100:110].repeat(3, axis=0) + 0.02 * random.normal(size=(30, 8))
        model = kcov.AlignedRegressor().fit(
            X[:100], y[:100], X[110:160], X_labelled=scans, y_labelled=y[100:110].repeat(3)
        )
        low, high = model.predict_interval(X[110:])
        covered.append(np.mean((low <= y[110:]) & (y[110:] <= high)))
    assert np.mean(covered) == pytest.approx(0.9, abs=0.05)  # three standard errors

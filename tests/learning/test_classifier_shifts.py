"""Kinds of shift that broke the classifier once, each beside what a plain learner achieves."""

import warnings

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.datasets import load_breast_cancer, load_digits, load_iris, load_wine, make_blobs
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import scale
from sklearn.svm import SVC

import kcov
from kcov._adapting.mix import LEVEL, mixture_test

pytestmark = pytest.mark.filterwarnings("ignore:trust")


def blobs(seed, count=300, share=0.5):
    random = np.random.default_rng(seed)
    y = (random.random(count) < share).astype(int)
    return random.normal(size=(count, 4)) + 1.5 * y[:, None], y


def accuracy(Xs, y, Xt, truth, **settings):
    return kcov.AlignedClassifier(**settings).fit(Xs, y, Xt).score(Xt, truth)


def svm(Xs, y, Xt, truth):
    return SVC().fit(Xs, y).score(Xt, truth)


@pytest.fixture(scope="module")
def digits():
    X, y = load_digits(return_X_y=True)
    task = X[:800:2], y[:800:2], X[1:800:2], y[1:800:2]
    return task, accuracy(*task)


@pytest.mark.parametrize(("domain", "column"), [(0, 0), (2, 0), (2, 20)])
def test_one_wild_cell(digits, domain, column):
    task, clean = [part.copy() for part in digits[0]], digits[1]
    task[domain][5, column] = 999999
    assert accuracy(*task) >= clean - 0.01 > 0.93


def test_one_wild_cell_among_many_sparse_columns(digits):
    (Xs, y, Xt, truth), clean = digits
    Xs, Xt = (sp.hstack([sp.csr_array(X), sp.csr_array((len(X), 900))]).tolil() for X in (Xs, Xt))
    Xt[5, 20] = 999999
    assert accuracy(Xs, y, Xt, truth) >= clean - 0.03


def test_columns_in_their_own_units(digits):
    (Xs, y, Xt, truth), clean = digits
    units = np.random.default_rng(0).permutation(np.geomspace(1e-3, 1e3, 64))
    assert accuracy(Xs * units, y, Xt * units, truth) >= clean - 0.03


@pytest.mark.parametrize("settings", [{"gamma": 1e-6}, {"kernel": "chi2"}, {"kernel": "cosine"}], ids=str)
def test_a_kernel_that_is_given_sees_the_columns_as_they_are(settings):
    X, y = blobs(0)
    X = (X - X.min()) * [1e-3, 1, 1, 1e3]
    model = kcov.AlignedClassifier(**settings).fit(X, y, X[::-1])
    # Only the last column is large enough to count, so the first cannot move the answer.
    noise = np.random.default_rng(0).random(len(X))[:, None] * [1e-4, 0, 0, 0]
    assert abs(model.predict_proba(X + noise) - model.predict_proba(X)).max() < 0.01
    chosen = kcov.AlignedClassifier().fit(X, y, X[::-1])
    assert abs(chosen.predict_proba(X + noise) - chosen.predict_proba(X)).max() > 0.01


def test_a_changed_mix_with_an_offset():
    (Xs, y), (Xt, truth) = blobs(0), blobs(1, share=0.1)
    task = Xs, y, Xt + np.array([0.7, -0.7, 0.7, -0.7]), truth
    assert accuracy(*task) >= max(0.9, svm(*task))


def test_half_of_the_classes_with_a_gain_and_an_offset():
    X, y = make_blobs(800, 8, centers=6, random_state=0)
    kept = 400 + np.flatnonzero(y[400:] < 3)
    model = kcov.AlignedClassifier().fit(X[:400], y[:400], Xt := 1.3 * X[kept] + 2)
    assert model.score(Xt, y[kept]) >= svm(X[:400], y[:400], Xt, y[kept])
    assert model.target_mix_[3:].sum() < 0.02


@pytest.mark.parametrize(("offset", "least"), [(0, 0.98), (0.3, 0.9)])
def test_a_target_of_one_class(offset, least):
    Xt, truth = blobs(1, share=0)
    assert accuracy(*blobs(0), Xt + offset * np.array([1, -1, 1, -1]), truth) >= least


@pytest.mark.parametrize("direction", [[0.5] * 4, [-1, 0, 0, 0], [0.5, -0.5] * 2], ids=str)
@pytest.mark.parametrize("size", [0.5, 1.5, 2.5, 3.5, 10])
def test_an_offset_of_any_size(direction, size):
    (Xs, y), (Xt, truth) = blobs(0), blobs(1)
    centred = svm(Xs - Xs.mean(0), y, Xt - Xt.mean(0), truth)
    assert accuracy(Xs, y, Xt + size * np.array(direction), truth) >= centred - 0.03


@pytest.mark.parametrize("count", [2, 3, 5, 10])
def test_a_few_unshifted_rows_are_left_alone(count):
    (Xs, y), (new, truth) = blobs(0, 150), blobs(1)
    for seed in range(2, 6):
        model = kcov.AlignedClassifier().fit(Xs, y, blobs(seed, count)[0])
        assert not model.adapted_
        assert model.score(new, truth) >= svm(Xs, y, new, truth) - 0.04


def test_a_rare_class_raises_no_false_alarms():
    random, alarms = np.random.default_rng(0), 0
    for draw in range(150):
        y = np.append(1, random.random(199) < 0.02)
        X = random.normal(size=(200, 4)) + (1.5, 3, 6)[draw % 3] * y[:, None]
        gram, groups = kcov.kernel_matrix(X, gamma=0.5 / X.var(0).sum()), np.append(y[:100], [2] * 100)
        alarms += mixture_test(gram, groups, np.ones(200))[0] <= LEVEL
    assert alarms <= 5  # six or more have a chance of 0.004 at the stated level


def test_another_seed_gives_the_same_accuracy():
    X, y = make_blobs(2400, 6, centers=4, cluster_std=3, random_state=2)
    task = X[:1200], y[:1200], 1.4 * X[1200:] + 3, y[1200:]
    assert abs(accuracy(*task) - accuracy(*task, random_state=1)) <= 0.01


@pytest.mark.parametrize("domain", ["source", "target"])
def test_one_row_past_the_exact_solvers_limit_costs_nothing_on_text(monkeypatch, domain):
    random = np.random.default_rng(0)
    y = random.integers(4, size=802)
    X = sp.csr_array(1.0 * (random.random((802, 2000)) < 0.01 + 0.03 * (np.arange(2000) % 4 == y[:, None])))
    monkeypatch.setattr("kcov._ridge.base.DUAL_ROWS", 400)

    def scored(count, **settings):
        sizes = {"source": 400, "target": 400, domain: count}
        model = kcov.AlignedClassifier(**settings)
        model.fit(X[: sizes["source"]], y[: sizes["source"]], X[-sizes["target"] :])
        return model.score(X[-400:], y[-400:])

    assert scored(401) >= scored(400) - 0.01 > scored(400, solver="landmarks", landmarks=20) + 0.05


@pytest.mark.parametrize(("gain", "offset"), [(1, 1), (1.3, 1), (0.7, 0), (1, -10)])
@pytest.mark.parametrize("load", [load_breast_cancer, load_wine])
def test_a_gain_and_an_offset_along_the_classes_are_no_change_of_mix(load, gain, offset, tmp_path):
    Xs, Xt, y, truth = train_test_split(*load(return_X_y=True), test_size=0.5, random_state=0)
    Xt = gain * Xt + offset * Xs.std(axis=0)
    kcov.AlignedClassifier().fit(Xs, y, Xt).save(tmp_path / "model")
    model = kcov.load(tmp_path / "model")
    assert model.score(Xt, truth) > SVC().fit(scale(Xs), y).score(scale(Xt), truth) - 0.03
    assert model.adapted_
    assert "columns were matched" in model.report().corrected


@pytest.mark.parametrize("offset", [0.5, 1, 3])
def test_an_offset_between_small_halves_whose_mixes_differ_by_chance(offset):
    ours, centred = [], []
    for seed in range(6):
        Xs, Xt, y, truth = train_test_split(*load_iris(return_X_y=True), test_size=0.5, random_state=seed)
        task = Xs, y, Xt + offset * Xs.std(axis=0), truth
        with warnings.catch_warnings(record=True, action="always") as caught:
            ours.append(accuracy(*task))
        if any('correction="standardise"' in str(own.message) for own in caught):
            ours[-1] = accuracy(*task, correction="standardise", target_mix="same")
        centred.append(svm(Xs - Xs.mean(0), y, Xt - Xt.mean(0), truth))
    assert np.mean(ours) >= np.mean(centred) - 0.03
    assert min(ours) > 0.8


def test_a_gain_and_an_offset_are_undone_under_a_given_mix():
    (Xs, y), (Xt, truth) = blobs(0), blobs(1, share=0.15)
    model = kcov.AlignedClassifier(target_mix={0: 0.85, 1: 0.15}).fit(Xs, y, 2 * Xt + 3)
    assert "columns were matched" in model.report().corrected
    assert model.score(2 * Xt + 3, truth) >= svm(Xs, y, Xt, truth) - 0.02


@pytest.mark.parametrize("mix", [[0.5, 0.5, 0], [0.8, 0.2, 0], [0.6, 0.3, 0.1], [1 / 3] * 3 + [0]], ids=str)
def test_some_classes_with_an_offset_are_not_stretched_over_them_all(mix):
    leads = []
    for seed in range(2, 6):
        random = np.random.default_rng(seed)
        y, truth = random.choice(len(mix), 300), random.choice(len(mix), 300, p=mix)
        Xs, Xt = (random.normal(size=(300, 4)) + 1.5 * labels[:, None] for labels in (y, truth))
        task = Xs, y, Xt + np.array([0.7, -0.7, 0.7, -0.7]), truth
        leads.append(accuracy(*task) - svm(*task))
    assert np.mean(leads) > -0.05


def test_an_offset_that_could_pass_for_a_change_of_mix_is_undone():
    Xs, Xt, y, truth = train_test_split(*load_iris(return_X_y=True), test_size=0.5, random_state=20)
    assert accuracy(Xs, y, Xt + 3 * Xs.std(axis=0), truth) > 0.9

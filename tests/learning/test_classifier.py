import numpy as np
import oracle
import pytest
import scipy.sparse as sp
from sklearn.datasets import make_blobs
from sklearn.linear_model import Ridge
from sklearn.preprocessing import scale
from sklearn.svm import SVC
from support import assert_close, budget_that_would_do, error, traced_peak

import kcov
from bench import harm
from kcov._runtime import checks


def blobs(count=300, classes=3, shift=4.0, width=6):
    X, y = make_blobs(2 * count, width, centers=classes, cluster_std=2, random_state=1)
    return X[:count], y[:count], X[count:] * (1 + shift / 10) + shift, y[count:]


@pytest.mark.parametrize("name", harm.WITHOUT_SHIFT)
def test_no_harm_without_a_feature_shift(name):
    task = harm.WITHOUT_SHIFT[name](0)
    model = kcov.AlignedClassifier().fit(*task[:3])
    assert not model.adapted_
    assert task.accuracy(model.predict(task.X_target)) >= harm.svm_accuracy(task) - 1.5
    assert (
        np.abs(
            model.target_mix_ - np.bincount(task.y_target, minlength=len(model.classes_)) / len(task.y_target)
        ).max()
        < 0.08
    )


@pytest.mark.parametrize(
    "settings", [{}, {"method": "kwc"}, {"solver": "landmarks"}, {"refine": False}], ids=str
)
def test_blurred_digits(settings):
    task = harm.blurred_digits(0)
    model = kcov.AlignedClassifier(**settings).fit(*task[:3])
    assert (model.adapted_, model.shift_pvalue_) == (True, 0.01)
    assert model.shift_ratios_[0] > 50
    assert task.accuracy(model.predict(task.X_target)) >= 93


def test_a_shift_in_second_moments_alone_is_seen():
    Xs, Xt = np.random.default_rng(0).normal(size=(2, 400, 5))
    Xt[:, 1] = 0.8 * Xt[:, 2] + 0.6 * Xt[:, 1]
    model = kcov.AlignedClassifier(kernel="linear").fit(Xs - Xs.mean(0), Xs[:, 0] > 0, Xt - Xt.mean(0))
    assert model.shift_ratios_[0] < 1 < 5 < model.shift_ratios_[1]
    assert model.shift_pvalue_ == 0.01


@pytest.mark.filterwarnings("ignore:trust")
def test_false_alarms_are_rare_in_two_dimensions():
    random, alarms = np.random.default_rng(0), 0
    for _ in range(60):
        y, other = random.random(80) < 0.5, random.random(80) < 0.8
        Xs, Xt = (random.normal(size=(80, 2)) + 2 * labels[:, None] for labels in (y, other))
        alarms += kcov.AlignedClassifier().fit(Xs, y, Xt).shift_pvalue_ <= 0.01
    assert alarms <= 3


@pytest.mark.parametrize("solver", ["exact", "landmarks"])
def test_the_base_predictor_is_kernel_ridge_regression(solver):
    Xs, y, Xt, _ = (own[:250] for own in blobs(shift=0))  # rows 260 and 261 pass for scans of one item
    model = kcov.AlignedClassifier(kernel="rbf", gamma=0.005, solver=solver).fit(Xs, y, Xt)
    features, found = (
        oracle.explicit_features(oracle.kernel("rbf", Xs, Xs, 0.005)),
        model.decision_function(Xs, "source"),
    )
    # Whichever penalty it chose, the log odds are those scores, times a slope and plus a bias.
    penalties = 0.3 * np.outer(5.0 ** np.arange(-6, 3), 4.0 ** np.arange(-3, 4)).ravel()
    scores = (np.diff(Ridge(penalty).fit(features, np.eye(3)[y]).predict(features)) for penalty in penalties)
    assert min(error(scale(np.diff(found)), scale(own)) for own in scores) < 1e-5


@pytest.mark.parametrize("shift", [0, 4])
@pytest.mark.parametrize("kernel", ["rbf", "linear", "laplacian", "poly"])
def test_prediction_is_per_row_covers_new_rows_and_ignores_scale(kernel, shift):
    Xs, y, Xt, truth = blobs(shift=shift)
    model = kcov.AlignedClassifier(kernel=kernel).fit(Xs, y, Xt[:200])
    probabilities = model.predict_proba(Xt[200:])
    assert_close(probabilities.sum(axis=1), np.ones(100))
    assert_close(model.predict_proba(Xt[207:208]), probabilities[7:8])
    assert np.array_equal(model.predict(Xt[200:]), probabilities.argmax(axis=1))
    assert min(model.score(Xt[200:], truth[200:]), model.score(Xs, y, "source")) > 0.95
    assert_close(
        model.fit(1e6 * Xs, y, sp.csr_array(1e6 * Xt[:200])).predict_proba(1e6 * Xt[200:]),
        probabilities,
        1e-4,
    )


@pytest.mark.parametrize(
    "names", [["b", "a"], [-1, 1], [True, False], [0.5, 2.0], np.array(["x", "$y"], object)], ids=str
)
@pytest.mark.parametrize("shift", [0, 4])
def test_labels_come_back_in_kind(names, shift):
    Xs, y, Xt, truth = blobs(classes=2, shift=shift)
    names = np.asarray(names)
    predicted = kcov.AlignedClassifier().fit(Xs, names[y], Xt).predict(Xt)
    assert predicted.dtype == names.dtype
    assert np.mean(predicted == names[truth]) > 0.95


@pytest.mark.filterwarnings("ignore:trust")
@pytest.mark.parametrize("shift", [0, 4])
@pytest.mark.parametrize(("count", "classes"), [(2, 1), (4, 2), (50, 1), (300, 3), (700, 70)])
def test_a_class_with_one_row_and_any_number_of_classes(count, classes, shift):
    Xs, y, Xt, truth = blobs(count, classes, shift, width=12)
    y[0] = 99
    model = kcov.AlignedClassifier().fit(Xs.astype(np.float32), y, Xt.astype(np.float32))
    probabilities = model.predict_proba(Xt.astype(np.float32))
    assert (probabilities.shape, probabilities.dtype) == ((count, len(set(y))), np.float32)
    assert_close(probabilities.sum(axis=1), np.ones(count), 1e-5)
    assert count < 50 or model.score(Xt, truth) > 0.9


def test_one_class():
    Xs, _, Xt, _ = blobs()
    assert kcov.AlignedClassifier().fit(Xs, ["only"] * 300, Xt).predict(Xt[:2]).tolist() == ["only"] * 2


@pytest.mark.parametrize(
    ("y", "cause"),
    [
        ([0, 1], "shape"),
        ([0, 1, np.nan, 1], "missing label in row 2"),
        (["a", np.nan, "b", "a"], "missing label in row 1"),
        (["a", "b", None, "a"], "missing label in row 2"),
        (["a", 1, "b", "a"], "mixes"),
        ([0.1, 0.2, 0.3, 0.4], "continuous"),
    ],
)
def test_bad_labels(y, cause):
    with pytest.raises(ValueError, match=f"y_source.*{cause}"):
        kcov.AlignedClassifier().fit(np.eye(4), y, np.eye(4))


@pytest.mark.parametrize(
    ("solver", "count", "shift"), [("exact", 1200, 0), ("exact", 1200, 4), ("landmarks", 30_000, 4)]
)
def test_the_least_budget_is_kept(solver, count, shift):
    Xs, y, Xt, truth = blobs(count, shift=shift)

    def fit(budget):
        model = kcov.AlignedClassifier(solver=solver, landmarks=100, max_memory=budget, n_threads=2)
        return model.fit(Xs, y, Xt)

    least = budget_that_would_do(fit)
    model, peak = traced_peak(lambda: fit(least))
    assert peak < checks.byte_count(least)
    assert model.score(Xt, truth) >= SVC().fit(Xs[:999], y[:999]).score(Xt[:999], truth[:999]) - 0.015


@pytest.mark.filterwarnings("ignore:trust")
@pytest.mark.parametrize(
    ("width", "gap", "storage"),
    [
        (2, 3, np.asarray),
        (4, 3, sp.csr_array),
        (10, 5, np.asarray),
        (10, 1000, np.asarray),
        (10, 1000, sp.csr_array),
        (30, 4, sp.csr_array),
    ],
)
def test_a_far_translation_along_the_label_axis_does_not_mirror_the_classes(width, gap, storage):
    Xs, Xt = np.random.default_rng(0).normal(size=(2, 600, width))
    moved = storage(Xt + gap * np.eye(width)[0])
    model = kcov.AlignedClassifier().fit(storage(Xs), Xs[:, 0] > 0, moved)
    assert model.adapted_
    assert min(model.score(moved, Xt[:, 0] > 0), model.score(Xs, Xs[:, 0] > 0, "source")) > 0.85

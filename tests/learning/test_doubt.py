"""Shifts that no method can resolve without help: the learners must say so, and take the help."""

import warnings

import numpy as np
import pytest
from sklearn.datasets import load_digits, load_iris
from sklearn.model_selection import train_test_split

import kcov

TWO_READINGS = r"cannot tell whether .*pass correction=.*, or .*pass correction="


def moved_population(seed, offset, regression):
    random = np.random.default_rng(seed)
    Xs, Xt = random.normal(size=(2, 700, 5))
    Xt += offset * (1 if regression else np.eye(5)[0])
    return (
        Xs,
        Xs.sum(axis=1) if regression else Xs[:, 0] > 0,
        Xt,
        Xt.sum(axis=1) if regression else Xt[:, 0] > 0,
    )


CASES = [(kcov.AlignedClassifier, 0.5), (kcov.AlignedClassifier, 1), (kcov.AlignedRegressor, 3)]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(("learner", "offset"), CASES)
def test_an_offset_that_may_be_real_gets_both_readings(learner, offset, seed):
    Xs, y, Xt, truth = moved_population(seed, offset, learner is kcov.AlignedRegressor)
    with pytest.warns(kcov.KcovWarning, match=TWO_READINGS) as caught:
        report = learner().fit(Xs, y, Xt).report()
    assert 'correction="none"' in str(caught[0].message)
    assert report.doubt > 0.1
    assert report.trust < 0.8
    assert sum(report.hypotheses.values()) == pytest.approx(1)
    with warnings.catch_warnings(action="ignore"):
        assert learner(correction="none").fit(Xs, y, Xt).score(Xt, truth) > 0.95


@pytest.mark.filterwarnings("ignore:trust")
@pytest.mark.parametrize(("learner", "offset"), CASES[1:])
def test_labelled_rows_settle_it(learner, offset):
    scores = {0: [], 5: [], 30: []}
    for seed in range(3):
        Xs, y, Xt, truth = (
            part[:250] for part in moved_population(seed, offset, learner is kcov.AlignedRegressor)
        )
        for count, found in scores.items():
            model = learner().fit(Xs, y, Xt[30:], X_labelled=Xt[:count], y_labelled=truth[:count])
            found.append(model.score(Xt[30:], truth[30:]))
        assert model.report().doubt < 0.1
    assert np.mean(scores[5]) > min(np.mean(scores[0]), 0.95)
    assert min(scores[30]) > 0.93


@pytest.mark.parametrize("offset", [1, 3])
def test_no_split_of_iris_is_wrong_in_silence(offset):
    """An offset along a row of classes can pass for another mix. A split is right, or says what to pass."""
    for seed in range(15, 30):
        Xs, Xt, y, truth = train_test_split(*load_iris(return_X_y=True), test_size=0.5, random_state=seed)
        Xt = Xt + offset * Xs.std(axis=0)
        with warnings.catch_warnings(record=True, action="always") as caught:
            model = kcov.AlignedClassifier().fit(Xs, y, Xt)
        named = any('correction="standardise"' in str(own.message) for own in caught)
        assert model.score(Xt, truth) >= 0.75 or (named and model.report().trust < 0.8)
        with warnings.catch_warnings(action="ignore"):
            settled = kcov.AlignedClassifier(correction="standardise", target_mix="same").fit(Xs, y, Xt)
        assert settled.score(Xt, truth) >= 0.75


@pytest.mark.parametrize("seed", range(2))
def test_a_target_of_other_classes(seed):
    random = np.random.default_rng(seed)
    y, truth = random.integers(4, size=400), random.integers(4, 6, size=300)
    Xs, Xt = (random.normal(size=(len(labels), 6)) + 6 * np.eye(6)[labels] for labels in (y, truth))
    with pytest.warns(kcov.KcovWarning, match="trust"):
        assert kcov.AlignedClassifier().fit(Xs, y, Xt).report().trust < 0.8


def test_the_share_of_rows_of_no_known_class():
    X, y = load_digits(return_X_y=True)
    known = np.flatnonzero(y[::2] < 5) * 2
    with pytest.warns(kcov.KcovWarning, match="like no source row"):
        report = kcov.AlignedClassifier().fit(X[known], y[known], X[1::2]).report()
    assert report.trust < 0.8
    assert report.unknown_share == pytest.approx(0.5, abs=0.2)
    assert (
        kcov.AlignedClassifier().fit(X[known], y[known], X[1::2][y[1::2] < 5]).report().unknown_share < 0.05
    )

"""`adapt` gives what a fresh fit would, without the source's rows."""

import pickle
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from support import assert_close

import kcov

pytestmark = pytest.mark.filterwarnings("ignore:trust")
LEARNERS = [kcov.AlignedClassifier, kcov.AlignedRegressor]


def rows(seed, count=200):
    random = np.random.default_rng(seed)
    y = random.integers(3, size=count)
    return random.normal(size=(count, 5)) + 2.5 * np.eye(5)[y], y


def outputs(model, X):
    return np.column_stack([getattr(model, "predict_proba", model.predict)(X), model.novelty(X)])


@pytest.mark.parametrize("held", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("learner", LEARNERS)
def test_it_equals_a_fresh_fit_and_leaves_the_learner(learner, held, tmp_path, monkeypatch):
    (Xs, y), (first, _), (later, truth) = rows(0), rows(1), rows(2)
    later, groups = held(1.5 * later + [3, -2, 0, 1, 4]), np.arange(200) % 2
    extras = {"target_weight": 1 + groups, "X_labelled": later[:7], "y_labelled": truth[:7]}
    model = learner().fit(held(Xs), y, held(first), source_groups=groups)
    fresh = learner().fit(held(Xs), y, later, source_groups=groups, **extras)
    before = outputs(model, first)
    model.save(tmp_path / "model")
    monkeypatch.delattr("kcov._adapting.source.fit_base")
    for earlier in (model, kcov.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        adapted = earlier.adapt(later, **extras)
        assert_close(outputs(adapted, later), outputs(fresh, later), 1e-10)
        assert str(adapted.report()) == str(fresh.report())
    assert np.array_equal(outputs(model, first), before)
    assert adapted.score(later, truth) > model.score(later, truth) + 0.1


@pytest.mark.parametrize("learner", LEARNERS)
def test_it_equals_a_fresh_fit_on_many_rows_with_levels_that_the_first_target_lacked(learner):
    pd = pytest.importorskip("pandas")

    def frame(seed, count, sites):
        X, y = rows(seed, count)
        return pd.DataFrame(X).add_prefix("x").assign(site=np.resize(sites, count)), y

    (Xs, y), (first, _) = frame(0, 2300, ["b", "d"]), frame(1, 100, ["b"])
    later = frame(2, 2200, ["b", "d"] * 5 + ["a"])[0].eval("x0 = 10 * x0")
    adapted = learner(landmarks=50).fit(Xs, y, first).adapt(later)
    assert_close(outputs(adapted, later), outputs(learner(landmarks=50).fit(Xs, y, later), later), 1e-6)


def test_a_class_that_one_targets_labels_added_is_not_carried_over():
    (Xs, y), (Xt, _) = rows(0), rows(1)
    model = kcov.AlignedClassifier().fit(Xs, y, Xt, X_labelled=Xt[:2], y_labelled=[0, 7])
    assert (model.classes_.tolist(), model.adapt(Xt).classes_.tolist()) == ([0, 1, 2, 7], [0, 1, 2])


def test_bad_calls():
    (Xs, y), (Xt, _) = rows(0), rows(1)
    with pytest.raises(kcov.NotFittedError):
        kcov.AlignedRegressor().adapt(Xt)
    model = kcov.AlignedRegressor().fit(Xs, y, Xt)
    for X, cause in ((Xt[:, :3], "3 features"), (Xt[:1], "only one row"), (Xt * np.inf, "infinity")):
        with pytest.raises(ValueError, match=f"X_target.*{cause}"):
            model.adapt(X)
    with pytest.raises(ValueError, match="lacks what adapt needs: refit"):
        kcov.load(Path(__file__).parents[1] / "fixtures/v4/regressor.npz").adapt(np.eye(4))

"""The learners on a GPU: the real one if there is one, and else the imitation."""

import copy
import pickle

import numpy as np
import pytest
from support import assert_close, domains
from tensors import cuda, home

import kcov

clone = pytest.importorskip("sklearn.base").clone
pytestmark = pytest.mark.filterwarnings("ignore::kcov.KcovWarning")


@pytest.mark.parametrize(("solver", "kernel"), [("exact", "poly"), ("landmarks", "laplacian")])
def test_the_regressor_agrees_with_the_core(gpu, solver, kernel):
    Xs, Xt = domains(200, 100)
    y, groups, weights = np.sin(Xs[:, :2]), np.arange(200) % 2, 1.0 + np.arange(200) % 3
    Xs[:, 3] += groups
    Xt[7, 2] = 999999

    def results(moved):
        model = kcov.AlignedRegressor(kernel=kernel, solver=solver, landmarks=30)
        extras = {
            "source_groups": groups,
            "source_weight": weights,
            "X_labelled": Xt[20:32],
            "y_labelled": y[:12],
        }
        model.fit(moved(Xs), moved(y), X := moved(Xt), **{name: moved(part) for name, part in extras.items()})
        scores = np.array([model.score(X, moved(y[:100]))])
        return (
            moved(scores),
            model.predict(X, 1),
            *model.predict_interval(X),
            model.transform(X),
            model.novelty(X),
        )

    for result, expected in zip(results(cuda), results(np.asarray), strict=True):
        assert_close(home(result), expected)


@pytest.mark.parametrize(("names", "solver"), [([3, 8], "landmarks"), (["cat", "dog", "eel"], "exact")])
def test_the_classifier_agrees_with_the_core(gpu, names, solver):
    random, codes = np.random.default_rng(0), np.arange(180) % len(names)
    Xs, Xt = random.normal(size=(2, 180, 6)) + 3 * np.eye(6)[codes]
    Xt, y, numeric = Xt @ (np.eye(6) + 0.2) + 4, np.array(names)[codes], len(names) == 2

    def results(moved):
        model, labels = kcov.AlignedClassifier(solver=solver, landmarks=40), moved(y) if numeric else y
        model.fit(moved(Xs), labels, moved(Xt), source_groups=np.arange(180) // 90)
        assert model.adapted_
        methods = model.predict_proba, model.decision_function, model.transform, model.novelty
        outputs = [method(moved(X), domain) for X, domain in ((Xs, 1), (Xt, "target")) for method in methods]
        return outputs, model.predict(moved(Xt)), model.score(moved(Xt), labels)

    (outputs, predicted, score), expected = results(cuda), results(np.asarray)
    for result, other in zip(outputs, expected[0], strict=True):
        assert_close(home(result), other)
    assert ((home(predicted) if numeric else predicted) == expected[1]).all()
    assert score == expected[2]


@pytest.mark.parametrize("name", ["KOTAdapter", "AlignedRegressor"])
def test_scikit_learn_estimators(gpu, name):
    kind = getattr(kcov.sklearn, name)
    X, ids = domains(150)[0], np.array([0, -1, 1] * 50)
    X[ids < 0] += 0.05

    def results(moved, **settings):
        estimator, rows = kind(separate_sources=True, **settings), moved(X)
        estimator.set_params(**({"n_components": 3} if name == "KOTAdapter" else {}))
        outputs = [estimator.fit_transform(rows, moved(X[:, 0]), sample_domain=moved(ids))]
        if name == "AlignedRegressor":
            outputs += estimator.predict_interval(rows, sample_domain=ids)
            outputs.append(moved(np.array([estimator.score(rows, moved(X[:, 0]))])))
        return estimator, outputs

    estimator, outputs = results(cuda, device="cuda:0")
    for result, expected in zip(outputs, results(np.asarray)[1], strict=True):
        assert_close(home(result), expected)
    restored = pickle.loads(pickle.dumps(estimator))
    assert (restored.device, restored.model_.device) == (None, None)
    assert clone(estimator).device == copy.deepcopy(estimator).model_.device == estimator.device == "cuda:0"


@pytest.mark.parametrize("kind", [kcov.AlignedRegressor, kcov.AlignedClassifier])
def test_the_rows_stay_on_the_device(simulated, small_tiles, kind):
    small_tiles["cuda"], traffic = 2**20, []
    for count in (12_000, 18_000):
        Xs, Xt = np.random.default_rng(0).normal(size=(2, count, 24))
        y, simulated.to_host = Xs[:, 0] > 0, 0
        model = kind(kernel="rbf", solver="landmarks", landmarks=20).fit(cuda(Xs), y, X := cuda(Xt + 1))
        for method in (model.predict, model.transform, model.novelty):
            assert method(X).is_cuda
        traffic.append(simulated.to_host)
    assert 0 < traffic[1] < traffic[0] + 6000 * 16  # a label for each further row, at most

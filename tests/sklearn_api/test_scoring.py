"""Cross-validation in which source rows fall in the test fold."""

import pickle
import re
from pathlib import Path

import numpy as np
import pytest
import sklearn
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, r2_score, roc_auc_score
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from kcov.sklearn import AlignedClassifier, AlignedRegressor, KOTAdapter, make_domain_scorer

pytestmark = pytest.mark.filterwarnings("ignore::kcov.KcovWarning")
FOLDS = KFold(2, shuffle=True, random_state=0)


@pytest.fixture(autouse=True)
def routing():
    with sklearn.config_context(enable_metadata_routing=True):
        yield


def stacked(seed):
    y, domain = np.arange(240) % 2, np.repeat([1, -1], 120)
    return np.random.default_rng(seed).normal(size=(240, 3)) + 4 * (y + 2 * (domain < 0))[:, None], y, domain


@pytest.mark.parametrize("seed", range(3))
def test_each_row_gets_its_own_domains_map(seed):
    X, y, domain = stacked(seed)
    model = make_pipeline(KOTAdapter(2), LogisticRegression())
    settings = {"cv": FOLDS, "params": {"sample_domain": domain}, "error_score": "raise"}
    assert cross_val_score(model, X, y, scoring=make_domain_scorer("accuracy"), **settings).min() > 0.97
    assert cross_val_score(model, X, y, scoring="accuracy", **settings).max() < 0.9


@pytest.mark.parametrize(
    ("model", "scoring", "method", "metric", "mask"),
    [
        (AlignedClassifier(), "accuracy", "predict", accuracy_score, -1),
        (AlignedClassifier(), "roc_auc", "decision_function", roc_auc_score, None),
        (AlignedRegressor(), "r2", "predict", r2_score, np.nan),
    ],
)
def test_masked_target_rows_are_not_scored(model, scoring, method, metric, mask):
    X, y, domain = stacked(0)
    y, weights, known = y ^ (np.arange(240) % 7 == 0), 1 + np.arange(240) % 3, np.arange(240) < 150
    predicted = getattr(model.fit(X, y, sample_domain=domain), method)(X, sample_domain=domain)
    scorer = pickle.loads(pickle.dumps(make_domain_scorer(scoring)))
    score = scorer(model, X, np.where(known, y, mask), sample_domain=domain, sample_weight=weights)
    assert score == pytest.approx(metric(y[known], predicted[known], sample_weight=weights[known]))
    with pytest.raises(ValueError, match="got no sample_domain"):
        scorer(model, X, y)


def test_in_a_search():
    X, y, domain = stacked(0)
    model, grid = make_pipeline(KOTAdapter(), LogisticRegression()), {"kotadapter__n_components": [1, 2]}
    search = GridSearchCV(model, grid, scoring=make_domain_scorer("accuracy"), cv=FOLDS, error_score="raise")
    assert search.fit(X, y, sample_domain=domain).best_score_ > 0.97


def test_a_fitted_search_is_scored_by_its_best_estimator():
    X, y, domain = stacked(0)
    model, scorer = make_pipeline(KOTAdapter(), LogisticRegression()), make_domain_scorer("accuracy")
    search = GridSearchCV(model, {"kotadapter__n_components": [2]}, scoring=scorer, cv=FOLDS)
    assert scorer(search.fit(X, y, sample_domain=domain), X, y, sample_domain=domain) > 0.97


@pytest.mark.parametrize("routed", [True, False])
def test_an_estimator_that_knows_no_domains_is_scored_too(routed):
    X, y, domain = stacked(0)
    model = make_pipeline(StandardScaler(), LogisticRegression()).fit(X[:120], y[:120])
    with sklearn.config_context(enable_metadata_routing=routed):
        assert make_domain_scorer("accuracy")(model, X, y, sample_domain=domain) == model.score(X, y) < 0.9


@pytest.mark.usefixtures("gpu")
def test_predictions_on_a_gpu_are_scored():
    torch, (X, y, domain) = pytest.importorskip("torch"), stacked(0)
    model = AlignedClassifier().fit(X, y, sample_domain=domain)
    on_gpu = [torch.from_numpy(values).to("cuda") for values in (X, y, domain)]
    assert make_domain_scorer("accuracy")(model, *on_gpu) > 0.97


@pytest.mark.parametrize("seed", range(3))
def test_the_manuals_predictions_for_held_out_rows_use_each_rows_map(seed):
    """`cross_val_predict` routes nothing to `predict`."""
    X, y, sample_domain = stacked(seed)
    page = (Path(__file__).parents[2] / "docs/sklearn.md").read_text()
    names = {"np": np, "sklearn": sklearn, "X": X, "y": y, "sample_domain": sample_domain, "folds": FOLDS}
    names["plain"] = make_pipeline(KOTAdapter(2), LogisticRegression())
    exec(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[-1], names)
    assert np.mean(names["predicted"] == y) > 0.97


def test_a_clone_keeps_its_kind_of_output():
    pd, (X, _, domain) = pytest.importorskip("pandas"), stacked(0)
    twin = clone(KOTAdapter(2).set_output(transform="pandas"))
    assert isinstance(twin.fit_transform(X, sample_domain=domain), pd.DataFrame)

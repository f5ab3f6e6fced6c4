"""Cross-validation in which source rows fall in the test fold."""

import pickle

import numpy as np
import pytest
import sklearn
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, r2_score, roc_auc_score
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline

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


def test_a_clone_keeps_its_kind_of_output():
    pd, (X, _, domain) = pytest.importorskip("pandas"), stacked(0)
    twin = clone(KOTAdapter(2).set_output(transform="pandas"))
    assert isinstance(twin.fit_transform(X, sample_domain=domain), pd.DataFrame)

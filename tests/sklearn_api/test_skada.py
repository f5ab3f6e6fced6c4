"""kcov.sklearn in the real skada's pipelines, scorers and searches."""

import numpy as np
import pytest
import sklearn
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import StandardScaler
from support import assert_close

import kcov
from kcov.sklearn import AlignedClassifier, AlignedRegressor, KOTAdapter, KWCAdapter

ADAPTERS = {KWCAdapter: kcov.KWC, KOTAdapter: kcov.KOT}
each_adapter = pytest.mark.parametrize("Adapter", ADAPTERS)


@pytest.fixture
def skada():
    with sklearn.config_context():  # importing skada turns routing on for the whole process
        module = pytest.importorskip("skada")
        sklearn.set_config(enable_metadata_routing=True)
        yield module


@each_adapter
def test_skada_pipelines(skada, Adapter, shuffled):
    X, y, domain = shuffled
    target = domain < 0
    classifier = skada.make_da_pipeline(Adapter(2), LogisticRegression())
    classifier.fit(X, np.where(target, -1, y), sample_domain=domain)
    assert np.mean(classifier.predict(X[target]) == y[target]) > 0.95
    regressor = skada.make_da_pipeline(Adapter(2), Ridge())
    regressor.fit(X, np.where(target, np.nan, y + 0.5), sample_domain=domain)
    Zs, Zt = ADAPTERS[Adapter](2).fit_transform(X[~target], X[target])
    expected = Ridge().fit(Zs, y[~target] + 0.5).predict(Zt)
    assert_close(regressor.predict(X[target], sample_domain=domain[target]), expected)


def test_classifier_in_a_skada_pipeline(skada, shuffled):
    X, y, domain = shuffled
    pipeline = skada.make_da_pipeline(StandardScaler(), AlignedClassifier())
    pipeline.fit(X, np.where(domain < 0, -1, y), sample_domain=domain)
    assert np.mean(pipeline.predict(X[domain < 0]) == y[domain < 0]) > 0.95


@each_adapter
def test_grid_search_with_circular_validation(skada, Adapter, shuffled):
    X, y, domain = shuffled
    search = GridSearchCV(
        skada.make_da_pipeline(Adapter(), LogisticRegression()),
        {f"{Adapter.__name__.lower()}__n_components": [1, 2]},
        scoring=skada.metrics.CircularValidation(),
        cv=skada.model_selection.SourceTargetShuffleSplit(2, test_size=0.3, random_state=0),
        error_score="raise",
    )
    search.fit(X, np.where(domain < 0, -1, y), sample_domain=domain)
    assert search.best_score_ > 0.9
    assert np.mean(search.predict(X[domain < 0]) == y[domain < 0]) > 0.9


def weighted_logistic():
    return LogisticRegression().set_fit_request(sample_weight=True).set_score_request(sample_weight=True)


@each_adapter
def test_a_reweighter_before_the_adapter(skada, Adapter, shuffled):
    X, y, domain = shuffled
    target = domain < 0
    weights = skada.DensityReweightAdapter().fit_transform(X, sample_domain=domain)[1]["sample_weight"]
    assert not weights[target].any()
    pipeline = skada.make_da_pipeline(skada.DensityReweightAdapter(), Adapter(2), weighted_logistic())
    pipeline.fit(X, np.where(target, -1, y), sample_domain=domain)
    core = ADAPTERS[Adapter](2).fit(X[~target], X[target], source_weight=weights[~target])
    assert_close(pipeline[1].transform(X[target]), core.transform(X[target]))


@pytest.mark.parametrize("steps", ["adapter", "classifier"])
def test_allow_source_and_skadas_scorers(skada, steps, shuffled):
    X, y, domain = shuffled
    X, y, domain = skada.utils.source_target_merge(X[domain >= 0], X[domain < 0], y[domain >= 0], None)
    source, metrics = domain >= 0, skada.metrics
    pipeline = skada.make_da_pipeline(
        *([KOTAdapter(2), weighted_logistic()] if steps == "adapter" else [AlignedClassifier()])
    ).fit(X, y, sample_domain=domain)
    rows = {"X": X[source], "sample_domain": domain[source], "allow_source": True}
    assert np.mean(pipeline.predict(**rows) == y[source]) == pipeline.score(y=y[source], **rows) > 0.95
    truth = np.append(y[source], shuffled[1][shuffled[2] < 0])
    assert metrics.SupervisedScorer()(pipeline, X, y, sample_domain=domain, target_labels=truth) > 0.95
    for scorer in (metrics.ImportanceWeightedScorer(), metrics.CircularValidation()):
        assert scorer(pipeline, X, y, sample_domain=domain) > 0.9
    for name in (
        "PredictionEntropyScorer",
        "SoftNeighborhoodDensity",
        "DeepEmbeddedValidation",
        "MixValScorer",
    ):
        assert np.isfinite(getattr(metrics, name)()(pipeline, X, y, sample_domain=domain))


def test_labelled_rows_need_skadas_masking_off(skada, shuffled):
    X, _, domain = shuffled
    y, known = X[:, 0] + 9 * (domain < 0), np.arange(400) < 30
    pipeline = skada.make_da_pipeline(StandardScaler(), AlignedRegressor(), mask_target_labels=False)
    pipeline.fit(X, y, sample_domain=domain, labelled=known)
    assert pipeline.score(X[domain < 0], y[domain < 0]) > 0.95
    with pytest.raises(ValueError, match="mask_target_labels=False"):
        skada.make_da_pipeline(AlignedRegressor()).fit(X, y, sample_domain=domain, labelled=known)


@pytest.mark.filterwarnings("error::UserWarning:sklearn")  # as of names that the next step had not seen
def test_the_corrector_on_a_frame(skada):
    pd, random = pytest.importorskip("pandas"), np.random.default_rng(0)
    X, domain = pd.DataFrame(random.normal(10, 1, (800, 3)), columns=list("abc")), np.repeat([1, -1], 400)
    y = (X.a > 10).to_numpy(int)
    X.loc[400:, "a"] *= 60
    pipeline = skada.make_da_pipeline(kcov.sklearn.Corrector(), LogisticRegression())
    assert pipeline.fit(X, y.copy(), sample_domain=domain).score(X[400:], y[400:]) > 0.9
    assert isinstance(kcov.sklearn.Corrector().fit_transform(X, sample_domain=domain), pd.DataFrame)


def test_the_domain_scorer_takes_skadas_pipelines(skada, shuffled):
    X, y, domain = shuffled
    pipeline = skada.make_da_pipeline(KOTAdapter(2), LogisticRegression())
    pipeline.fit(X, y.copy(), sample_domain=domain)
    assert kcov.sklearn.make_domain_scorer("accuracy")(pipeline, X, y, sample_domain=domain) > 0.95

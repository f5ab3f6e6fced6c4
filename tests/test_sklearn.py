"""kcov.sklearn with scikit-learn and the real skada."""

import numpy as np
import pytest
import scipy.sparse as sp
import sklearn
from sklearn.datasets import make_blobs
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import assert_close

import kcov
from kcov.sklearn import AlignedClassifier, KOTAdapter, KWCAdapter

ADAPTERS = {KWCAdapter: kcov.KWC, KOTAdapter: kcov.KOT}
each_adapter = pytest.mark.parametrize("Adapter", ADAPTERS)


@pytest.fixture
def shuffled():
    """Rows of two source ids and two target ids, in no order."""
    X, y = make_blobs(400, 5, cluster_std=1.5, random_state=1)
    domain = np.random.default_rng(0).choice([0, 3, -1, -2], 400)
    X[domain < 0] = 1.3 * X[domain < 0] + 6
    return X, y, domain


@pytest.mark.filterwarnings("ignore::kcov.KcovWarning")  # the checks pass no sample_domain
@parametrize_with_checks([KWCAdapter(), KOTAdapter(), AlignedClassifier()])
def test_estimator_checks(estimator, check):
    check(estimator)


@each_adapter
@pytest.mark.parametrize("storage", [np.asarray, sp.csr_matrix])
def test_rows_keep_their_order_and_their_domains_map(Adapter, storage, shuffled):
    X, _, domain = shuffled
    source, weights = domain >= 0, np.arange(400) % 3
    core = ADAPTERS[Adapter](3).fit(
        X[source], X[~source], source_weight=weights[source], target_weight=weights[~source]
    )
    expected, adapter = np.where(source[:, None], core.transform(X, "source"), core.transform(X)), Adapter(3)
    assert_close(adapter.fit_transform(storage(X), sample_domain=domain, sample_weight=weights), expected)
    assert_close(adapter.transform(storage(X), sample_domain=domain), expected)
    assert_close(adapter.transform(X, sample_domain=1), core.transform(X, "source"))
    assert_close(adapter.transform(X), core.transform(X))


@each_adapter
def test_missing_domains(Adapter, shuffled):
    X, _, domain = shuffled
    with pytest.warns(kcov.KcovWarning, match="sample_domain"):
        Z = Adapter(3).fit_transform(X)
    assert_close(Z, kcov.KernelCovariance(3).fit_transform(X))
    with pytest.raises(ValueError, match="no target row"):
        Adapter(3).fit(X, sample_domain=abs(domain))
    with pytest.raises(ValueError, match="sample_domain has shape"):
        Adapter(3).fit(X, sample_domain=domain[1:])


def test_set_output_and_feature_names(shuffled):
    pd = pytest.importorskip("pandas")
    X, _, domain = shuffled
    frame = pd.DataFrame(X, columns=list("abcde"), index=np.arange(400) * 2)
    adapter = KOTAdapter(2).set_output(transform="pandas")
    Z = adapter.fit_transform(frame, sample_domain=domain)
    assert (list(Z.columns), list(Z.index)) == (["kotadapter0", "kotadapter1"], list(frame.index))
    assert_close(adapter.transform(frame, sample_domain=domain), Z)
    with pytest.raises(ValueError, match="same order"):
        adapter.transform(frame[list("edcba")])


def test_classifier_ends_a_plain_pipeline_and_never_reads_target_labels(shuffled):
    X, y, domain = shuffled
    y, target = y - 1, domain < 0
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(StandardScaler(), AlignedClassifier())
        masked = pipeline.fit(X, np.where(target, -1, y), sample_domain=domain).predict_proba(X[target])
        pipeline.fit(X, np.where(target, np.nan, y), sample_domain=domain)
        assert np.array_equal(pipeline.predict_proba(X[target]), masked)
        assert pipeline.classes_.tolist() == [-1, 0, 1]
        assert pipeline.score(X, y, sample_domain=domain) > 0.97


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


@pytest.mark.parametrize("estimator", [KOTAdapter(2), AlignedClassifier()], ids=repr)
def test_a_failed_refit_leaves_the_estimator_as_it_was(estimator, shuffled):
    X, y, domain = shuffled
    before = vars(estimator.fit(X, y, sample_domain=domain)).copy()
    with pytest.raises(ValueError, match="no target row"):
        estimator.fit(X[:, :2], y, sample_domain=1)
    assert all(value is before[name] for name, value in vars(estimator).items())

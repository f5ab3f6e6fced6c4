"""kcov.sklearn with scikit-learn, and against the core classes on each domain's rows."""

import numpy as np
import pytest
import scipy.sparse as sp
import sklearn
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import assert_close, assert_same_geometry

import kcov
from kcov.sklearn import AlignedClassifier, AlignedRegressor, KOTAdapter, KWCAdapter

ADAPTERS = {KWCAdapter: kcov.KWC, KOTAdapter: kcov.KOT}
each_adapter = pytest.mark.parametrize("Adapter", ADAPTERS)


@pytest.mark.filterwarnings("ignore::kcov.KcovWarning")  # the checks pass no sample_domain
@parametrize_with_checks([KWCAdapter(), KOTAdapter(), AlignedClassifier(), AlignedRegressor()])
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
    assert list(adapter.feature_names_in_) == list("abcde")


@pytest.mark.parametrize("names", [list("abcde"), [4, 0, 1, 2, 3]])
def test_columns_are_matched_by_name(names, shuffled):
    X, _, domain = shuffled
    frame = pytest.importorskip("pandas").DataFrame(X, columns=names)
    adapter = KOTAdapter(2).fit(frame, sample_domain=domain)
    expected = KOTAdapter(2).fit_transform(X, sample_domain=domain)
    assert_close(adapter.transform(frame[names[::-1]], sample_domain=domain), expected)
    with pytest.raises(ValueError, match="other columns"):
        adapter.transform(frame.rename(columns={names[0]: 9}))


def test_numbers_stored_as_text_are_read_as_scikit_learn_reads_them(shuffled):
    X, _, domain = shuffled
    frame = pytest.importorskip("pandas").DataFrame(X, columns=list("abcde")).astype({"b": str})
    adapter = KOTAdapter(2).fit(X, sample_domain=domain)
    for text in (frame, X.astype(str), X.astype(str).tolist()):
        assert_close(KOTAdapter(2).fit(text, sample_domain=domain).model_.transform(X), adapter.transform(X))
    with pytest.raises(ValueError, match="'b'"):
        adapter.fit(frame.assign(b="word"), sample_domain=domain)


def test_a_bad_cell_is_named_by_its_row_in_x(shuffled):
    X, _, domain = shuffled
    for cell in (np.nan, np.ma.masked):
        broken = np.ma.array(X, copy=True)
        broken[391, 2] = cell
        with pytest.raises(ValueError, match=r"X has .* row 391"):
            KOTAdapter(2).fit(broken, sample_domain=domain)


@each_adapter
@pytest.mark.parametrize("max_memory", ["1GB", "8MB"])
def test_separate_sources_and_added_ones(Adapter, max_memory, shuffled):
    X, _, domain = shuffled
    X[domain == 3] *= 1.2
    source, adapter = domain >= 0, Adapter(3, separate_sources=True, max_memory=max_memory)
    core = ADAPTERS[Adapter](3).fit(X[source], X[~source], source_groups=domain[source])
    each = [core.transform(X, name) for name in (0, 3, "target")]
    expected = np.select([domain[:, None] == 0, domain[:, None] == 3], each[:2], each[2])
    assert_close(adapter.fit_transform(X, sample_domain=domain), expected)
    many = np.arange(40_000) % 400  # more results than the small budget can copy at once
    assert_close(adapter.transform(X[many], sample_domain=domain[many]), expected[many])
    with pytest.raises(ValueError, match="one of 0, 3, 'target', but is 7"):
        adapter.transform(X, sample_domain=7)
    late = adapter.add_domain(0.9 * X, 7).transform(X, sample_domain=7)
    assert_close(late, core.add_domain(0.9 * X, 7).transform(X, 7))
    with pytest.raises(ValueError, match="separate_sources=True"):
        Adapter(3).fit(X, sample_domain=domain).add_domain(X, 7)


@each_adapter
def test_batches_of_both_domains_equal_one_fit(Adapter, shuffled):
    X, _, domain = shuffled
    settings, weights = {"gamma": 0.01, "landmarks": X[:30]}, np.arange(400) % 3
    whole = Adapter(3, solver="landmarks", **settings).fit(X, sample_domain=domain, sample_weight=weights)
    stream = Adapter(3, **settings)
    for part in np.array_split(np.arange(400), 3):
        stream.partial_fit(X[part], sample_domain=domain[part], sample_weight=weights[part])
    with pytest.raises(ValueError, match="NaN"):  # after the batch's source rows have been summed
        stream.partial_fit(np.where(domain[:, None] < 0, np.nan, 2 * X), sample_domain=domain)
    assert_same_geometry(*([model.transform(X, sample_domain=domain)] for model in (stream, whole)))
    with pytest.raises(ValueError, match="after an exact fit"):
        Adapter(3).fit(X, sample_domain=domain).partial_fit(X)


@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array])
def test_the_regressor_reads_only_labelled_target_rows(storage, shuffled):
    X, _, domain = shuffled
    y, source, X = X[:, :2] ** 2, domain >= 0, storage(X)
    known = np.arange(400) < 40
    core = kcov.AlignedRegressor().fit(
        X[source], y[source], X[~source], source_groups=domain[source],
        X_labelled=X[known & ~source], y_labelled=y[known & ~source],
    )  # fmt: skip
    with sklearn.config_context(enable_metadata_routing=True):
        model = make_pipeline(AlignedRegressor(separate_sources=True))
        model.fit(X, np.where((source | known)[:, None], y, None), sample_domain=domain, labelled=known)
    for name, rows in {0: domain == 0, 3: domain == 3, "target": ~source}.items():
        for method in ("predict", "novelty", "transform"):
            actual = getattr(model[0], method)(X, sample_domain=domain)[rows]
            expected = getattr(core, method)(X[rows], name)
            assert abs(actual - expected).max() < 1e-6 * abs(expected).max()
    assert_close(model[0].predict_interval(X, 0.8), core.predict_interval(X, 0.8))
    assert_close(model[0].score(X, y), core.score(X, y))
    assert str(model[0].report()) == str(core.report())
    with pytest.raises(ValueError, match="labelled must be a mask"):
        AlignedRegressor().fit(X, y, sample_domain=domain, labelled=np.arange(400))


@pytest.mark.parametrize("names", [[5, 6, 7], ["a", "b", "c"]])
@pytest.mark.parametrize("mask", [None, np.nan, -1])
def test_any_mask_can_stand_in_the_target_rows(names, mask, shuffled):
    X, y, domain = shuffled
    labels = [names[code] for code in y]
    masked = [label if source else mask for label, source in zip(labels, domain >= 0, strict=True)]
    model = AlignedClassifier().fit(X, masked, sample_domain=domain)
    assert model.classes_.tolist() == names
    assert model.score(X, labels, sample_domain=domain) > 0.97
    with pytest.raises(ValueError, match="but the classes are"):
        model.score(X, y if names[0] == "a" else y.astype(str))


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


@pytest.mark.parametrize("estimator", [KOTAdapter(2), AlignedClassifier()], ids=repr)
def test_a_failed_refit_leaves_the_estimator_as_it_was(estimator, shuffled):
    X, y, domain = shuffled
    before = vars(estimator.fit(X, y, sample_domain=domain)).copy()
    with pytest.raises(ValueError, match="no target row"):
        estimator.fit(X[:, :2], y, sample_domain=1)
    assert vars(estimator).keys() == before.keys()
    assert all(value is before[name] for name, value in vars(estimator).items())

"""`Monitor`. The oracle is the model's true score on the batch, from labels that the monitor never sees."""

import copy
import io
import json
import pickle
import re
import warnings
from functools import cache

import numpy as np
import pytest
from containers import TABLES
from numpy.testing import assert_allclose
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import accuracy_score, r2_score, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeRegressor
from test_pages import Page

import kcov
from kcov._monitoring.blame import restored

LABELS = np.array(["no", "yes"])


def warnings_ignored():
    return warnings.catch_warnings(action="ignore", category=kcov.KcovWarning)


def drawn(seed, rows=400, regression=False):
    """Column 0 counts most, column 1 less, and the other two not at all."""
    random = np.random.default_rng(seed)
    X = random.normal(10, 2, (rows, 4))
    y = 2 * X[:, 0] + X[:, 1] + 1.5 * random.normal(size=rows)
    return X, y if regression else LABELS[(y > 30).astype(int)]


@cache
def watched(regression=False):
    model = (Ridge if regression else LogisticRegression)().fit(*drawn(0, regression=regression))
    return kcov.Monitor(model).fit(*drawn(1, regression=regression))


def true_scores(model, X, y):
    if not hasattr(model, "classes_"):
        return {"rmse": np.sqrt(np.mean((model.predict(X) - y) ** 2)), "r2": r2_score(y, model.predict(X))}
    return {
        "accuracy": accuracy_score(y, model.predict(X)),
        "auc": roc_auc_score(y, model.decision_function(X)),
    }


def table(seed, rows=300):
    pd, random = pytest.importorskip("pandas"), np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "hours": random.integers(1, 40, rows).astype("int32"),
            "plan": pd.Categorical(random.choice(["basic", "plus", "max"], rows)),
            "city": random.choice(["Oslo", "Lima"], rows),
            "fee": random.normal(50, 9, rows).astype("float32"),
        },
        index=random.permutation(rows),
    )
    return X, ((X["hours"] - 20) / 8 + 4 * (X["city"] == "Oslo") - 2 + random.normal(size=rows) > 0).astype(
        int
    )


@pytest.mark.parametrize("regression", [False, True])
def test_without_a_shift_the_intervals_cover_and_are_as_narrow_as_sampling_allows(regression):
    monitor, covered, scores, widths = watched(regression), [], [], []
    reference = true_scores(monitor.model, *drawn(1, regression=regression))
    for seed in range(2, 14):
        X, y = drawn(seed, regression=regression)
        check, truth = monitor.check(X), true_scores(monitor.model, X, y)
        assert not check.alert
        assert {name: score.reference for name, score in check.metrics.items()} == pytest.approx(reference)
        covered += [
            score.interval[0] <= truth[name] <= score.interval[1] for name, score in check.metrics.items()
        ]
        scores.append(truth[check.metric])
        widths.append(np.diff(check.interval))
    assert np.mean(covered) >= 0.75
    assert np.mean(widths) < 1.5 * 2 * 1.645 * np.sqrt(2) * np.std(scores)


@pytest.mark.parametrize("regression", [False, True])
def test_a_broken_column_is_found_and_the_gain_from_corrector_is_told(regression):
    monitor, (X, y) = watched(regression), drawn(2, regression=regression)
    broken = X + np.array([8, 0, 0, 12])
    check, truth = monitor.check(broken, name="week 14"), true_scores(monitor.model, broken, y)
    assert check.alert
    assert check.expected == pytest.approx(truth[check.metric], rel=0.15)
    assert check.columns.moved == list(check.effects) == [0, 3] == [own.column for own in check.columns][:2]
    assert check.columns[0].distance < check.columns[1].distance
    with warnings_ignored():
        mended = kcov.Corrector().fit(drawn(1)[0], broken).transform(broken)
    assert check.corrected == pytest.approx(true_scores(monitor.model, mended, y)[check.metric], rel=0.2)
    assert all(words in str(check) for words in ("week 14", "got worse", "column 0", "Corrector"))
    if regression:
        assert check.effects[0] == pytest.approx(8 * monitor.model.coef_[0], rel=0.1)


@pytest.mark.parametrize("task", ["classification", "regression"])
@pytest.mark.parametrize(
    "change", [lambda x: 60 * x, lambda x: np.exp(x / 2), lambda x: 0 * x, lambda x: x**2 % 1]
)
def test_a_column_that_the_model_ignores_raises_no_alert(task, change):
    def model(X):
        return 2 * X[:, 0] + 10 if task == "regression" else LABELS[(X[:, 0] > 10).astype(int)]

    monitor, X = kcov.Monitor(model, task=task).fit(*drawn(1, 200, task == "regression")), drawn(2)[0]
    X[:, 1] = change(X[:, 1])
    check = monitor.check(X)
    assert (check.alert, check.effects, check.corrected) == (False, {1: 0}, None)
    assert check.expected == pytest.approx(check.reference)


def test_a_loss_of_auc_alone_raises_an_alert():
    def chances(X):
        return 0.4 / (1 + np.exp(13 - np.nan_to_num(X[:, 0], nan=10)))  # never the likelier class

    X, y = drawn(1, 1500, regression=True)
    monitor, (X, y) = kcov.Monitor(chances, task="classification").fit(X, y > 36), drawn(2, 1500, True)
    X[:, 0] = np.nan
    check = monitor.check(X)
    assert (check.alert, check.metrics["accuracy"].alert) == (True, False)
    assert check.metrics["auc"].expected == pytest.approx(roc_auc_score(y > 36, chances(X)), abs=0.05)
    assert "AUC" in check.verdict


def test_a_model_far_better_than_its_judge_raises_no_alert():
    def exact(X):
        return np.sin(X[:, 0] * X[:, 1] / 4) + X[:, 2]

    X, noise = drawn(1)[0], np.random.default_rng(0).normal(0, 0.01, 400)
    with warnings_ignored():
        monitor = kcov.Monitor(exact, task="regression").fit(X, exact(X) + noise)
    assert sum(monitor.check(drawn(seed, 100)[0]).alert for seed in range(2, 12)) <= 1


@pytest.mark.parametrize("form", ["labels", "probabilities", "second class"])
def test_predictions_stand_in_for_the_model(form):
    model, (X, y), batch = watched().model, drawn(1), drawn(2)[0] + np.array([8, 0, 0, 12])
    predict = {
        "labels": model.predict,
        "probabilities": model.predict_proba,
        "second class": lambda X: model.predict_proba(X)[:, 1].tolist(),
    }[form]
    check = (
        kcov.Monitor(task="classification")
        .fit(X, y, predictions=predict(X))
        .check(batch, predictions=predict(batch))
    )
    asked = kcov.Monitor(predict, task="classification").fit(X, y).check(batch)
    assert check.metrics == asked.metrics
    assert list(check.metrics) == ["accuracy", "auc"][: 1 + (form != "labels")]
    assert check.expected == watched().check(batch).expected
    assert (check.columns.moved, check.corrected) == ([0, 3], None)


@cache
def on_an_array():
    return watched(True).check(drawn(2, 60, True)[0] + np.array([9, 0, 0, 0]))


@pytest.mark.parametrize("kind", TABLES)
def test_the_model_gets_the_container_that_the_user_gave(kind, tmp_path):
    X = drawn(2, 60, True)[0] + np.array([9, 0, 0, 0])
    given, seen, monitor = TABLES[kind](X, tmp_path), [], copy.copy(watched(True))

    def model(rows):
        seen.append(type(rows))
        opened = monitor._fitted.setup.open(rows, "rows")
        return watched(True).model.predict(opened.local().read(0, opened.count))

    monitor.model = model
    check, expected = monitor.check(given), on_an_array()
    assert list(check.effects.values()) == pytest.approx([expected.effects[0]])
    assert (check.expected, check.corrected) == pytest.approx((expected.expected, expected.corrected))
    is_file = kind.startswith(("hdf5", "zarr", "memory map", "anndata backed .X", "anndata view's raw"))
    assert len(seen) == 3
    assert len(set(seen)) == 1 or is_file


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow", "objects"])
def test_a_table_keeps_its_types_and_a_respelt_level_is_blamed(library):
    module, ((X, y), (batch, truth)) = (
        pytest.importorskip(library.replace("objects", "pandas")),
        (table(1), table(2)),
    )
    hold = {"polars": "from_pandas", "pyarrow": "table"}.get(library)
    encoding = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), [1, 2]), remainder="passthrough"
    )
    pipeline, types = make_pipeline(encoding, LogisticRegression(max_iter=500)).fit(*table(0)), set()

    def held(frame):
        frame = frame.reset_index(drop=True)
        return getattr(module, hold)(frame) if hold else frame.to_numpy() if library == "objects" else frame

    def model(rows):
        types.add(str(rows.schema.types if library == "pyarrow" else getattr(rows, "dtypes", rows.__class__)))
        frame = rows.to_pandas() if hold else module.DataFrame(rows, columns=X.columns)
        return pipeline.predict_proba(frame)

    batch = batch.assign(city=batch["city"].str.upper(), hours=batch["hours"] + 8, fee=batch["fee"] * 2)
    given = held(batch)
    check = kcov.Monitor(model, task="classification").fit(held(X), y.to_numpy()).check(given)
    assert len(types) == 1
    assert check.columns.moved[0] == (2 if library == "objects" else "city")
    assert check.alert
    assert check.interval[0] <= pipeline.score(batch, truth) <= check.interval[1]
    assert str(given) == str(held(batch))


@pytest.mark.parametrize(
    "name", ["lightgbm.LGBMClassifier", "xgboost.XGBClassifier", "xgboost.XGBRegressor", "lightgbm.Booster"]
)
def test_boosted_models_on_a_frame_with_categories_and_gaps(name):
    def frame(seed):
        X, y = table(seed)
        return X.assign(city=X["city"].astype("category"), fee=X["fee"].mask(X["fee"] > 60)), y

    library, kind = name.split(".")
    settings = {"verbose": -1} if library == "lightgbm" else {"enable_categorical": True}
    make = getattr(pytest.importorskip(library), kind.replace("Booster", "LGBMClassifier"))
    model, (batch, y) = make(n_estimators=60, max_depth=3, n_jobs=1, **settings).fit(*frame(0)), frame(2)
    before = pickle.dumps(model)
    monitor = (
        kcov.Monitor(model.booster_, task="classification") if kind == "Booster" else kcov.Monitor(model)
    )
    batch = batch.assign(hours=batch["hours"] * 60, plan=batch["plan"].where(batch["plan"] != "max", "plus"))
    check = monitor.fit(*frame(1)).check(batch)
    truth = (
        np.sqrt(np.mean((model.predict(batch) - y) ** 2)) if "Regressor" in kind else model.score(batch, y)
    )
    assert (check.alert, check.columns.moved) == (True, ["hours", "plan"])
    assert check.expected == pytest.approx(truth, abs=0.08)
    assert pickle.dumps(model) == before


def test_margins_rank_the_rows_and_a_class_may_be_missing_from_the_reference():
    X, y = drawn(1)
    model = LinearSVC().fit(*drawn(0))
    assert kcov.Monitor(model).fit(X, y).check(X).metrics["auc"].reference == pytest.approx(
        true_scores(model, X, y)["auc"]
    )
    y = np.digitize(drawn(1, regression=True)[1], [25, 30, 35])
    model = LogisticRegression(max_iter=500).fit(
        drawn(0)[0], np.digitize(drawn(0, regression=True)[1], [25, 30, 35])
    )
    check = kcov.Monitor(model).fit(X[y > 0], y[y > 0]).check(X[y > 0])
    assert check.reference == pytest.approx(model.score(X[y > 0], y[y > 0]))


def test_several_outputs_have_one_rmse():
    X, y = drawn(1, regression=True)
    monitor = kcov.Monitor(lambda X: X[:, :2] * [2, 1] + [10, 0], task="regression").fit(X, np.c_[y, X[:, 1]])
    check = monitor.check(drawn(2)[0] + [0, 12, 0, 0])
    assert check.reference == pytest.approx(np.sqrt(np.mean((2 * X[:, 0] + 10 - y) ** 2) / 2))
    assert check.expected == pytest.approx(np.sqrt((2.5**2 + 12**2) / 2), rel=0.15)


@pytest.mark.parametrize(
    "model", [RandomForestClassifier(20, random_state=0), DecisionTreeRegressor(random_state=0)]
)
def test_a_reference_that_the_model_was_trained_on_gets_a_warning(model):
    X, y = drawn(1, regression=hasattr(model, "get_depth"))
    with pytest.warns(kcov.KcovWarning, match="trained on X_reference"):
        kcov.Monitor(model.fit(X, y)).fit(X, y)
    kcov.Monitor(model).fit(*drawn(2, regression=hasattr(model, "get_depth")))


@pytest.mark.parametrize("regression", [False, True])
def test_a_file_holds_all_but_the_model(regression, tmp_path):
    monitor, batch = watched(regression), drawn(2)[0] + np.array([8, 0, 0, 0])
    monitor.save(tmp_path / "monitor.npz")
    loaded, expected = kcov.load(tmp_path / "monitor.npz"), monitor.check(batch).to_dict()
    assert loaded.model is None
    with pytest.raises(ValueError, match=r"set monitor\.model"):
        loaded.check(batch)
    loaded.model = monitor.model
    assert (
        loaded.check(batch).to_dict()
        == expected
        == pickle.loads(pickle.dumps(monitor)).check(batch).to_dict()
    )


def test_the_page_and_the_dict(tmp_path):
    check = watched().check(drawn(2)[0] + np.array([8, 0, 0, 12]), name="<i>week</i>")
    found = json.loads(json.dumps(check.to_dict(), allow_nan=False))
    assert (found["expected"], found["interval"], found["alert"]) == (check.expected, [*check.interval], True)
    assert [(own["column"], own["effect"]) for own in found["columns"][:2]] == list(check.effects.items())
    check.to_html(tmp_path / "page.html")
    texts = Page(tmp_path / "page.html").texts
    assert texts[:4] == ["Check of <i>week</i>", check.verdict, "accuracy", f"{check.expected:.3g}"]
    assert texts.index(check.columns.words[0]) < texts.index(check.columns.words[3])


def test_history():
    ax = pytest.importorskip("matplotlib.figure").Figure().subplots()
    names = {r"$\oops$": 0, None: 8}
    checks = [watched().check(drawn(2)[0] + [offset, 0, 0, 0], name=name) for name, offset in names.items()]
    assert kcov.plot.history(checks, ax=ax) is ax
    ax.figure.savefig(io.BytesIO())
    assert [label.get_text() for label in ax.get_xticklabels()] == [r"$\oops$", "2"]
    assert_allclose(np.array(ax.collections[0].get_segments())[:, :, 1], [own.interval for own in checks])
    assert_allclose(ax.lines[0].get_ydata(), [own.expected for own in checks])
    assert ax.lines[1].get_xdata().tolist() == [1]
    with pytest.raises(ValueError, match="metric 'rmse'"):
        kcov.plot.history(checks, metric="rmse")


def test_a_column_is_restored_by_the_least_change():
    random, reference = np.random.default_rng(0), np.arange(100.0)
    order = random.permutation(100)
    assert_allclose(restored(np.exp(reference[order] / 9), reference, False, random), reference[order])
    cells = np.repeat([0, 1, 3, np.nan], [5, 3, 2, 10])
    after = restored(cells, np.repeat([0, 1, 2, np.nan], [3, 3, 4, 10]), True, random)
    assert np.bincount(after[:10].astype(int)).tolist() == [3, 3, 4]
    assert ((after == cells).sum(), np.isnan(after).sum()) == (6, 10)
    assert sorted(restored(np.full(100, np.nan), reference, False, random)) == reference.tolist()


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (lambda X: LABELS, r"shape \(2,\), but X_reference has 400 rows"),
        (lambda X: X, r"shape \(400, 4\), but a label or 2 probabilities"),
        (lambda X: X[:, 0], "neither a label nor a probability in row 0"),
        (lambda X: X[:, 0] > 10, "holds numbers such as False, but the classes are text"),
        (lambda X: ["maybe"] * len(X), "none of the model's answers is a class"),
        (lambda X: np.full(len(X), np.nan), "missing"),
        (lambda X: None, r"shape \(\)"),
    ],
)
def test_answers_of_the_wrong_shape_or_kind(answer, message):
    with pytest.raises(ValueError, match=message):
        kcov.Monitor(answer, task="classification").fit(*drawn(1))


def test_bad_input():
    X, y = drawn(1)
    for call, error, message in (
        (lambda: watched().check(X[:, :3]), ValueError, "X_batch has 3 features"),
        (lambda: watched().check(X[:9]), ValueError, "X_batch has too few rows"),
        (lambda: watched().check(X * [1, np.inf, 1, 1]), ValueError, "X_batch has infinity"),
        (
            lambda: watched(True).check(X, predictions=X),
            ValueError,
            r"shape \(400, 4\), but y_reference has 1",
        ),
        (lambda: kcov.Monitor(len).check(X), kcov.NotFittedError, "call fit"),
        (lambda: kcov.Monitor(len).fit(X, y), ValueError, "pass task="),
        (lambda: kcov.Monitor("model.pkl").fit(X, y), TypeError, "predict method"),
        (lambda: kcov.Monitor(task="classification").fit(X, y), ValueError, "pass predictions="),
        (lambda: kcov.Monitor(watched().model).fit(X, y[1:]), ValueError, "y_reference has shape"),
        (lambda: kcov.Monitor(watched().model).fit(X, ["no"] * 400), ValueError, "one class"),
    ):
        with pytest.raises(error, match=message):
            call()


def test_a_refusal_quotes_a_budget_that_works_and_changes_no_result():
    (X, y), batch = drawn(1), drawn(2)[0] + np.array([8, 0, 0, 0])
    monitor = kcov.Monitor(watched().model, max_memory="1KB")
    for call in (lambda: monitor.fit(X, y), lambda: monitor.check(batch)):
        monitor.max_memory = "1KB"
        with pytest.raises(kcov.BudgetError) as refusal:
            call()
        monitor.max_memory = re.search(r'max_memory="(.*?)"', str(refusal.value))[1]
        found = call()
    expected = watched().check(batch)
    assert (found.expected, found.corrected) == pytest.approx((expected.expected, expected.corrected))

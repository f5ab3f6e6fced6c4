"""The learners on tables as people hold them: with text, categories, dates and missing cells."""

import pickle

import numpy as np
import pytest
from support import assert_close, traced_peak

import kcov
import kcov.sklearn

pd = pytest.importorskip("pandas")
pytestmark = pytest.mark.filterwarnings("ignore:trust")
LEARNERS = [kcov.AlignedClassifier, kcov.AlignedRegressor]
EFFECTS = {"north": -2.0, "south": 0.0, "east": 2.0}


def table(seed, count=300, shares=(0.4, 0.3, 0.3), gaps=0.3):
    """Being missing predicts the answer, and so do the site and the dose."""
    random = np.random.default_rng(seed)
    site, missing = random.choice(list(EFFECTS), count, p=shares), random.random(count) < gaps
    frame = pd.DataFrame(
        {"dose": random.normal(size=count), "site": site, "income": random.normal(5e4, 1e4, count)}
    )
    frame.loc[missing, "income"] = np.nan
    return frame, frame["dose"].to_numpy() + frame["site"].map(EFFECTS).to_numpy() + 3 * missing - 0.7


def answers(learner, values):
    return values > 0 if "Classifier" in learner.__name__ else values


def outputs(model, X):
    return getattr(model, "predict_proba", model.predict)(X)


@pytest.mark.parametrize("learner", LEARNERS)
def test_categories_and_gaps_predict_and_are_never_corrected(learner):
    scores = []
    for seed in (4, 2, 0):
        (Xs, y), (Xt, truth) = table(seed), table(seed + 1, shares=(0.05, 0.15, 0.8), gaps=0.6)
        model = learner().fit(Xs, answers(learner, y), Xt)
        scores.append(model.score(Xt, answers(learner, truth)))
    assert np.mean(scores) > 0.95
    assert "column 'income' (missing cells went from" in model.report().moved
    if learner is kcov.AlignedRegressor:  # to a classifier, the class mix explains some of it
        moved = (Xs["site"].value_counts() - Xt["site"].value_counts()).abs().sum() / 600
        assert f"column 'site' ({moved:.0%} of the rows have another value" in model.report().moved


@pytest.mark.parametrize("learner", LEARNERS)
def test_every_container_and_a_single_row_give_the_same(learner, tmp_path):
    pl, pa = pytest.importorskip("polars"), pytest.importorskip("pyarrow")
    (Xs, y), (Xt, _) = table(0), table(1)
    Xt["dose"] += 4
    model = learner().fit(Xs, answers(learner, y), Xt)
    expected, reordered = (
        outputs(model, Xt),
        Xt.astype({"site": pd.CategoricalDtype(["south", "west", "east", "north"])}),
    )
    as_enum = pl.from_pandas(Xt).with_columns(pl.col("site").cast(pl.Enum(list(EFFECTS))))
    model.save(tmp_path / "model")
    for other in (reordered, as_enum, as_enum.lazy(), pa.table(reordered), Xt[Xt.columns[::-1]]):
        assert_close(outputs(model, other), expected, 1e-12)
    for other in (
        kcov.load(tmp_path / "model"),
        pickle.loads(pickle.dumps(model)),
        learner().fit(pa.table(Xs), answers(learner, y), as_enum),
    ):
        assert_close(outputs(other, Xt), expected, 1e-8)
    assert_close(np.concatenate([outputs(model, Xt[row : row + 1]) for row in range(6)]), expected[:6], 1e-8)
    with pytest.warns(kcov.KcovWarning, match="'site' in 100%, such as 'west'"):
        assert_close(outputs(model, Xt.assign(site="west")), outputs(model, Xt.assign(site=None)), 1e-12)


def test_dates_ids_and_a_column_that_one_domain_lacks_are_left_out_and_named():
    (Xs, y), (Xt, truth) = table(0), table(1)
    extras = {"day": pd.Timestamp("2024-05-01"), "id": [f"row {row}" for row in range(300)]}
    Xs, Xt = Xs.assign(**extras, leak=y), Xt.assign(**extras, leak=np.nan)
    with pytest.warns(kcov.KcovWarning, match="'day'.*'id'") as caught:
        model = kcov.AlignedRegressor().fit(Xs, y, Xt)
    assert len(caught) == 1
    assert model.score(Xt, truth) > 0.95
    assert "wholly missing in one domain: column 'leak'" in model.report().corrected


def test_thousands_of_levels_stay_within_the_budget():
    random = np.random.default_rng(0)
    X = pd.DataFrame(
        {"x": random.normal(size=20_000), "shop": random.zipf(1.15, 20_000).clip(max=5000).astype(str)}
    )
    y = X["x"].to_numpy() + 2 * (X["shop"] == "2").to_numpy()
    assert X["shop"].nunique() > 2000
    model = kcov.AlignedRegressor(landmarks=100, max_memory="160MB", n_threads=2)
    assert traced_peak(lambda: model.fit(X[:19_000], y[:19_000], X[19_000:]))[1] < 160e6
    assert model.score(X[19_000:], y[19_000:]) > 0.98


def test_no_column_hides_the_change_of_another_by_its_unit():
    random = np.random.default_rng(0)
    Xs, Xt = random.normal([5e4, 40, 0.5], [1e4, 10, 0.1], (2, 300, 3))
    Xt[:, 1:] += [15, 0.2]
    model = kcov.AlignedClassifier().fit(Xs, Xs[:, 0] > 5e4, Xt)
    assert model.shift_pvalue_ == 0.01
    assert all(f"column {column} (x became" in model.report().moved for column in (1, 2))


def test_text_where_the_other_domain_has_numbers_and_masked_labels_are_refused():
    (Xs, y), (Xt, truth) = table(0), table(1)
    with pytest.raises(ValueError, match="'dose'"):
        kcov.AlignedRegressor().fit(Xs, y, Xt.assign(dose="1,5"))
    with pytest.raises(ValueError, match=r"y_labelled has -1.*leave those rows out"):
        kcov.AlignedClassifier().fit(
            Xs, 1 * (y > 0), Xt, X_labelled=Xt, y_labelled=np.where(truth > 2, 1, -1)
        )


@pytest.mark.parametrize("name", ["AlignedClassifier", "AlignedRegressor"])
def test_the_scikit_learn_estimators_take_them_too(name):
    (Xs, y), (Xt, truth), learner = table(0), table(1), getattr(kcov.sklearn, name)
    X, ids = pd.concat([Xs, Xt], ignore_index=True), np.repeat([1, -1], 300)
    model = learner().fit(X, answers(learner, np.append(y, y)), sample_domain=ids)
    assert model.score(Xt, answers(learner, truth)) > 0.93


def test_a_budget_too_small_for_the_default_landmarks_names_them():
    X = np.random.default_rng(0).normal(size=(200_000, 3))
    with pytest.raises(kcov.BudgetError, match="landmarks="):
        kcov.AlignedRegressor(max_memory="200MB").fit(X, X[:, 0], X)


def test_a_kernel_that_is_given_is_the_only_one():
    Xs, Xt = np.random.default_rng(0).normal(size=(2, 200, 3))
    model = kcov.AlignedRegressor(kernel="linear", correction="none").fit(Xs, Xs[:, 0] ** 2 + Xs[:, 1], Xt)
    assert_close(model.predict((Xt[:100] + Xt[100:]) / 2), model.predict(Xt).reshape(2, 100).mean(axis=0))
    assert kcov.AlignedClassifier(gamma=0.3).fit(Xs, Xs[:, 0] > 0, Xt).gamma_ == 0.3

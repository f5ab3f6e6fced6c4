import pickle
import warnings

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.linear_model import RidgeCV
from sklearn.metrics import r2_score
from support import assert_close, budget_that_would_do, letter_counts, letter_kernel, traced_peak, words

import kcov
from kcov._runtime.checks import byte_count

pytestmark = pytest.mark.filterwarnings("ignore:trust in the predictions:kcov.KcovWarning")


def site(count=150, seed=0, offset=0.0, gain=1.0, level=0.0):
    """Six noisy sensors of two causes. `level` moves a cause; `offset` and `gain` only the sensors."""
    random = np.random.default_rng(seed)
    causes = random.normal(size=(count, 2)) + np.array([level, 0])
    X = causes @ np.random.default_rng(99).normal(size=(2, 6)) + 0.2 * random.normal(size=(count, 6))
    y = 50 + 10 * causes[:, 0] + 3 * np.sin(2 * causes[:, 1]) + random.normal(size=count)
    return X * gain + offset * np.array([1, -1, 1, 1, -1, 1]), y


def sites(*settings, count=80):
    parts = [site(count, seed, **each) for seed, each in enumerate(settings, 10)]
    X, y = map(np.concatenate, zip(*parts, strict=True))
    return X, y, np.repeat(list("abcdefg")[: len(parts)], count)


def fitted(*arguments, **options):
    return kcov.AlignedRegressor().fit(*arguments, **options)


Xs, ys = site()
Xt, yt = site(seed=1, offset=3, gain=1.4)
MODEL = fitted(Xs, ys, Xt)


@pytest.mark.parametrize("offset", [0, 0.5, 3, 1000])
def test_no_size_of_offset_costs_much_beside_centring(offset):
    X, y = site(seed=1, offset=offset)
    centred = RidgeCV().fit(Xs - Xs.mean(axis=0), ys).predict(X - X.mean(axis=0))
    assert fitted(Xs, ys, X).score(X, y) > r2_score(y, centred) - 0.02


def test_a_target_that_truly_lies_higher_is_not_pulled_back():
    X, y = site(seed=1, level=0.8)
    assert (
        fitted(Xs, ys, X).score(X, y)
        > 0.9
        > kcov.AlignedRegressor(correction="centre").fit(Xs, ys, X).score(X, y)
    )


@pytest.mark.parametrize("count", [2, 5])
def test_a_tiny_unshifted_target_is_left_alone(count):
    X, y = site(seed=2)
    assert fitted(Xs, ys, X[:count]).score(X, y) > 0.9


def test_units_and_a_wild_cell_do_not_matter():
    units = 10.0 ** np.arange(-3, 3)
    assert_close(fitted(Xs * units, ys * 1e6, Xt * units).predict(Xt * units), MODEL.predict(Xt) * 1e6)
    for spoilt in range(2):
        both = [Xs.copy(), Xt.copy()]
        both[spoilt][3, 2] = 999999
        assert fitted(both[0], ys, both[1]).score(both[1], yt) > MODEL.score(Xt, yt) - 0.01


def test_several_outputs_and_their_score():
    def both(y):
        return np.column_stack([y, 1e4 - 100 * y])

    model = fitted(Xs, both(ys), Xt)
    assert_close(model.predict(Xt), both(MODEL.predict(Xt)))
    assert model.score(Xt, both(yt)) == pytest.approx(r2_score(both(yt), model.predict(Xt)))
    weighted = r2_score(yt, MODEL.predict(Xt), sample_weight=np.arange(150) % 3)
    assert MODEL.score(Xt, yt, sample_weight=np.arange(150) % 3) == pytest.approx(weighted)
    assert fitted(Xs, ys[:, None], Xt).predict(Xt).shape == (150, 1)
    assert_close(MODEL.predict(Xt[:1]), MODEL.predict(Xt)[:1], 1e-12)


def test_transform_undoes_an_offset_and_a_gain():
    model = kcov.AlignedRegressor(correction="standardise").fit(Xs, ys, 1.5 * Xs + 7)
    assert_close(model.transform(1.5 * Xs + 7), Xs, 0.06)
    assert_close(model.transform(Xs, "source"), Xs)
    assert model.score(Xs, ys, "source") > 0.95


def test_novelty_marks_rows_off_the_sources():
    strange = Xt[:20] + 3 * np.random.default_rng(0).normal(size=(20, 6))
    assert np.median(MODEL.novelty(Xs, "source")) == pytest.approx(1, abs=0.3)
    assert np.quantile(MODEL.novelty(Xt), 0.9) < np.quantile(MODEL.novelty(strange), 0.2)


@pytest.mark.parametrize("moved", ["offset", "level"])
def test_leaving_a_source_out_tells_drift_from_real_change(moved):
    X, y, groups = sites(*({moved: amount} for amount in (-1, -0.3, 0.4, 1)))
    X_new, y_new = site(seed=1, **{moved: 0.9})
    model = fitted(X, y, X_new, source_groups=groups)
    assert model.score(X_new, y_new) > 0.92
    assert model.score(X[:80], y[:80], "a") > 0.92


@pytest.mark.parametrize("offset", [3, 1000])
def test_sources_that_agree_do_not_vouch_for_a_far_target(offset):
    X, y = site(seed=1, offset=offset)
    assert fitted(Xs, ys, X, source_groups=np.arange(150) % 3).score(X, y) > 0.92


def test_a_column_that_only_names_the_domain_is_no_drift():
    X, y = site(seed=1, level=0.8)
    X = np.insert(X, 0, 2021, axis=1)
    assert fitted(np.insert(Xs, 0, 2020, axis=1), ys, X).score(X, y) > 0.9


@pytest.mark.parametrize("seed", range(3))
def test_a_shuffled_twin_of_a_small_source_is_left_out(seed):
    random = np.random.default_rng(seed)
    causes = random.normal(size=(30, 10))
    X, y = np.tile(causes * 0.5 ** np.arange(10) @ random.normal(size=(10, 50)), (2, 1)), causes[:, -1]
    X += 1e-4 * random.normal(size=X.shape)
    model = fitted(X, np.append(y, random.permutation(y)), X, source_groups=np.repeat(["a", "b"], 30))
    assert model.report().source_shares["b"] < 0.2


def test_a_shuffled_source_is_left_out():
    X, y, groups = sites({}, {"offset": 1}, {"offset": -1})
    clean = fitted(X, y, Xt, source_groups=groups)
    y[:80] = np.random.default_rng(0).permutation(y[:80])
    model = fitted(X, y, Xt, source_groups=groups)
    assert clean.report().source_shares == pytest.approx(dict.fromkeys("abc", 1 / 3))
    assert model.report().source_shares == pytest.approx({"a": 0, "b": 0.5, "c": 0.5})
    without = fitted(X[80:], y[80:], Xt, source_groups=groups[80:])
    assert model.score(Xt, yt) > without.score(Xt, yt) - 0.01
    assert "a 0%, b 50%, c 50%" in str(model.report())


@pytest.mark.parametrize("count", [1, 10, 600])
def test_labelled_rows_teach_what_the_columns_cannot_show(count):
    X, y = site(count, seed=3, offset=3, gain=1.4)
    model = fitted(Xs, ys, Xt, X_labelled=X, y_labelled=y + 30)
    assert MODEL.score(Xt, yt + 30) < 0
    assert model.score(Xt, yt + 30) > (0.9 if count > 1 else 0)
    assert model.score(Xs, ys, "source") > 0.95


def test_intervals_cover_a_noisier_target_once_it_has_labels():
    X, y = site(2060, seed=4, offset=2)
    y += 5 * np.random.default_rng(0).normal(size=len(y))
    model = fitted(Xs, ys, X[:200], X_labelled=X[:60], y_labelled=y[:60])
    for coverage in (0.5, 0.9):
        low, high = model.predict_interval(X[60:], coverage)
        assert np.mean((low < y[60:]) & (y[60:] < high)) == pytest.approx(coverage, abs=0.1)
    with pytest.warns(kcov.KcovWarning, match="coverage is the source's.* takes 99 .* had 60"):
        model.predict_interval(X, 0.99)
    X, y = site(1000, seed=5)
    low, high = MODEL.predict_interval(X, domain="source")
    assert np.mean((low < y) & (y < high)) == pytest.approx(0.9, abs=0.05)


def test_trust_is_low_for_noise():
    assert MODEL.report().trust > 0.8
    with pytest.warns(kcov.KcovWarning, match="trust .* is low"):
        model = fitted(Xs, np.random.default_rng(0).permutation(ys), Xt)
    assert "which is low" in str(model.report())


def test_rows_of_no_weight_do_not_count():
    def with_junk(values):
        return np.concatenate([values, 40 - 3 * values[:30]])

    weights = np.repeat([7.0, 0], [150, 30])
    model = fitted(with_junk(Xs), with_junk(ys), with_junk(Xt), source_weight=weights, target_weight=weights)
    assert_close(model.predict(Xt), MODEL.predict(Xt))


@pytest.mark.parametrize("held", [np.asarray, sp.csr_array])
def test_whole_weights_equal_repeated_rows_in_any_order(held):
    random = np.random.default_rng(0)
    times, order = random.integers(0, 5, 40), random.permutation(40)
    X, y, new = Xs[:40], ys[:40], Xt[:40]
    repeated = fitted(held(X.repeat(times, 0)), y.repeat(times), held(new.repeat(times, 0)))
    weights = {"source_weight": times[order], "target_weight": times[order] / 7}
    assert_close(
        fitted(held(X[order]), y[order], held(new[order]), **weights).predict(Xt), repeated.predict(Xt), 1e-9
    )


def test_a_constant_target_and_a_group_of_one_row():
    with warnings.catch_warnings(action="error"):
        model = fitted(Xs, np.full(150, 0.1), Xt)
    assert_close(model.predict(Xt), np.full(150, 0.1), 1e-12)
    assert model.score(Xt, np.full(150, 0.1)) == 1
    assert fitted(Xs, ys, Xt, source_groups=["lone"] + ["rest"] * 149).score(Xt, yt) > 0.85


@pytest.mark.parametrize("held", ["sparse", "dask", "float32", "landmarks"])
def test_other_storage_gives_the_dense_result(held):
    X, y, groups = sites({}, {"offset": 1}, count=50)
    convert = {"sparse": sp.csr_array, "float32": np.float32}.get(held, np.asarray)
    if held == "dask":
        convert = lambda X: pytest.importorskip("dask.array").from_array(X, (60, 6))  # noqa: E731
    model = kcov.AlignedRegressor(solver="landmarks" if held == "landmarks" else "auto")
    model.fit(convert(X), y, convert(Xt), source_groups=groups, X_labelled=convert(Xt[:9]), y_labelled=yt[:9])
    dense = fitted(X, y, Xt, source_groups=groups, X_labelled=Xt[:9], y_labelled=yt[:9])
    for method in ("predict", "novelty", "transform"):
        result = getattr(model, method)(convert(Xt))
        assert result.dtype == convert(Xt).dtype
        assert_close(result.toarray() if sp.issparse(result) else result, getattr(dense, method)(Xt), 1e-4)


def test_wide_sparse_rows_stay_sparse():
    X = sp.random(400, 50_000, 0.0002, "csr", random_state=np.random.default_rng(0)).tolil()
    X[:, :2] = np.random.default_rng(0).random((400, 2)) < 0.3
    y = X[:, :2] @ np.array([2, -1])
    model, peak = traced_peak(lambda: fitted(X[:200], y[:200], X[200:]))
    assert peak < 40e6
    assert model.score(X[200:], y[200:]) > 0.8
    assert model.transform(X[200:]).nnz == X[200:].nnz


@pytest.mark.parametrize("kernel", ["linear", "rbf", "poly", "cosine", "chi2"])
def test_each_kernel(kernel):
    X, y = site(seed=1)
    assert kcov.AlignedRegressor(kernel=kernel).fit(Xs + 20, ys, X + 20).score(X + 20, y) > 0.88


@pytest.mark.parametrize("held", [np.asarray, sp.csr_array])
def test_wide_rows_lose_nothing_where_landmarks_take_over(held, monkeypatch):
    monkeypatch.setattr("kcov._ridge.base.DUAL_ROWS", 200)
    X = np.random.default_rng(0).normal(size=(400, 80))
    scores = {}
    for count in (200, 201):
        model = kcov.AlignedRegressor(landmarks=30).fit(
            held(X[:count]), X[:count].sum(axis=1), held(X[count:])
        )
        scores[model.solver_] = model.score(X[count:], X[count:].sum(axis=1))
    assert scores["landmarks"] > scores["exact"] - 0.01 > 0.9


def test_a_callable_kernel_on_text():
    source, target = words(120, "abcd"), words(60, "abcd")
    y_source, y_target = (letter_counts(texts) @ [1, -1, 0, 2] for texts in (source, target))
    model = kcov.AlignedRegressor(kernel=letter_kernel).fit(source, y_source, target)
    assert pickle.loads(pickle.dumps(model)).score(target, y_target) > 0.9
    with pytest.raises(ValueError, match="not a table"):
        model.transform(target)


def test_a_refusal_quotes_a_budget_that_is_kept():
    X, y, groups = sites(*[{}] * 5, count=6000)

    def fit(budget):
        model = kcov.AlignedRegressor(max_memory=budget, landmarks=100, n_threads=2)
        return model.fit(X, y, X[::-1], source_groups=groups)

    budget = budget_that_would_do(fit)
    model, peak = traced_peak(lambda: fit(budget))
    assert byte_count(budget) / 3 < peak < byte_count(budget)
    model.max_memory = "2MB"  # so that it scores in pieces
    assert model.score(X, y) == pytest.approx(r2_score(y, model.predict(X)))
    assert model.score(X[:999], y[:999]) > 0.95


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"y_source": ys[1:]}, "y_source has shape"),
        ({"y_source": np.where(np.arange(150) == 7, np.nan, ys)}, "y_source has a missing .* row 7"),
        ({"y_source": ["1.5"] * 150}, "y_source holds text"),
        ({"source_groups": ["a"] * 3}, "source_groups has shape"),
        ({"source_groups": ["a", "target"] * 75}, 'source_groups .* "target"'),
        ({"source_weight": -ys}, "source_weight must be"),
        ({"X_labelled": Xt[:3]}, "X_labelled is given without y_labelled"),
        ({"y_labelled": yt[:3]}, "y_labelled is given without X_labelled"),
        ({"X_labelled": Xt[:3], "y_labelled": yt[:2]}, "y_labelled has shape"),
        ({"X_labelled": Xt[:3], "y_labelled": Xt[:3]}, "y_labelled has 6 outputs"),
        ({"X_labelled": Xt[:3, :2], "y_labelled": yt[:3]}, "X_labelled has 2 features"),
        ({"X_labelled": Xt[:3] * np.inf, "y_labelled": yt[:3]}, "X_labelled has infinity in row 0"),
        ({"X_target": Xt[:1]}, "X_target .* only one row"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(options, message):
    model = pickle.loads(pickle.dumps(MODEL))
    with pytest.raises(ValueError, match=message):
        model.fit(**{"X_source": Xs, "y_source": ys, "X_target": Xt} | options)
    assert np.array_equal(model.predict(Xt), MODEL.predict(Xt))


def test_bad_questions():
    model = fitted(Xs[:40], ys[:40], Xt, source_groups=[1, 2] * 20)
    with pytest.raises(ValueError, match="domain must be one of 1, 2, 'target', but is 'source'"):
        model.predict(Xt, "source")
    with pytest.raises(ValueError, match="coverage must lie between 0 and 1"):
        model.predict_interval(Xt, 90)
    with pytest.raises(ValueError, match="correction must be"):
        kcov.AlignedRegressor(correction="all").fit(Xs, ys, Xt)

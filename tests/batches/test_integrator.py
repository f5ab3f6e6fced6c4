"""Covariates, several keys, a reference and later batches, against the rows before their batches' effects."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
import sklearn
from made_batches import EVEN, drawn, error
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import assert_close, budget_that_would_do

import kcov
import kcov.sklearn

pd = pytest.importorskip("pandas")
each_seed = pytest.mark.parametrize("seed", range(3))


def sites(seed, means=(35, 50, 65), rows=200):
    """Rows that fall with age, their sites, their ages, and the rows without the sites' offsets."""
    random, site = np.random.default_rng(seed), np.repeat(np.arange(len(means)), rows)
    age = random.normal(np.array(means)[site], 8)
    clean = -0.05 * age[:, None] + random.normal(size=(len(age), 30))
    return clean + random.normal(size=(len(means), 30))[site], site, age, clean


def slope(Z, age):
    return np.polyfit(age, Z.mean(axis=1), 1)[0]


@each_seed
@pytest.mark.parametrize("gaps", [0, 0.1])
def test_a_covariate_that_goes_with_the_sites_is_kept(seed, gaps):
    X, site, age, clean = sites(seed)
    known = np.random.default_rng(9).random(X.shape) >= gaps
    Z = kcov.integrate(np.where(known, X, np.nan), site, keep=age)
    assert np.polyfit(age, np.mean(Z, axis=1, where=known), 1)[0] == pytest.approx(-0.05, rel=0.1)
    assert np.std(Z - clean, axis=0, where=known).mean() < 0.25  # the offsets have a deviation of 1


@pytest.mark.parametrize("hold", ["pandas", "polars", "pyarrow", "dict", "rows", "objects"])
def test_numbers_and_categories_are_kept_together(hold):
    X, site, age, _ = sites(0)
    ill = np.random.default_rng(0).random(600) < 0.15 + 0.35 * site
    X[:, :5] += 2 * ill[:, None]
    columns = {"age": age, "state": np.where(ill, "ill", "well")}
    if hold in ("polars", "pyarrow"):
        keep = getattr(pytest.importorskip(hold), "table" if hold == "pyarrow" else "DataFrame")(columns)
    else:
        frame = pd.DataFrame(columns)
        keep = {"pandas": frame, "dict": columns, "objects": frame.to_numpy()}.get(
            hold, frame.to_numpy().tolist()
        )
    slopes = LinearRegression().fit(np.column_stack([age, ill]), kcov.integrate(X, site, keep=keep)).coef_
    assert slopes[:, 0].mean() == pytest.approx(-0.05, rel=0.1)
    assert slopes[:5, 1].mean() == pytest.approx(2, rel=0.1)


def test_declared_categories_are_no_numbers_and_may_span_all_columns():
    X, batches, types, clean = drawn([[150, 20, 30], [20, 30, 150]], width=3)
    X, clean = X[:, :2], clean[:, :2]
    assert error(kcov.integrate(X, batches, keep=pd.Categorical(types)), clean) < 0.2


def test_a_covariate_that_a_key_determines_is_refused():
    X, site, age, _ = sites(0)
    keys = pd.DataFrame({"day": np.arange(600) % 4, "site": site})
    for scanner in (np.array(["old", "old", "new"])[site], 1.5 * site):
        with pytest.raises(ValueError, match=r"keep\['scanner'\] is determined by batches\['site'\]"):
            kcov.integrate(X, keys, keep=pd.DataFrame({"age": age, "scanner": scanner}))
    with pytest.raises(ValueError, match="keep determines batches: each of its levels lies in one batch"):
        kcov.integrate(X, site, keep=[f"patient {row // 2}" for row in range(600)])
    assert_close(kcov.integrate(X, site, keep=np.ones(600)), kcov.integrate(X, site))


def keyed(seed, first, second, rows, design):
    random = np.random.default_rng(seed)
    clean, one = drawn([[rows // 3] * 3], seed=seed)[3], random.integers(first, size=rows)
    other = {
        "crossed": random.integers(second, size=rows),
        "uneven": (one + random.integers(3, size=rows)) % second,
        "nested": one // 2,
    }[design]
    effects = random.normal(size=(first, 10))[one] + random.normal(size=(second, 10))[other]
    return clean + effects, pd.DataFrame({"donor": one, "library": [f"L{n}" for n in other]}), clean


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    ("first", "second", "rows", "design"),
    [(8, 8, 1500, "crossed"), (30, 12, 1200, "crossed"), (8, 8, 1500, "uneven"), (8, 4, 1500, "nested")],
)
def test_each_keys_effect_is_taken_out(seed, first, second, rows, design):
    X, keys, clean = keyed(seed, first, second, rows, design)
    # The effects come to 4.5, and a regression that knew the types would leave this much of them:
    least = np.sqrt(10 * (first + second) / rows)
    assert error(kcov.integrate(X, keys), clean) < 2 * least


def test_keys_are_matched_by_name_or_by_position():
    X, keys, _ = keyed(0, 3, 2, 300, "crossed")
    atlas = kcov.Integrator().fit(X, keys)
    Z, some = atlas.transform(X, keys), ((keys.donor == 1) & (keys.library == "L0")).to_numpy()
    assert np.array_equal(atlas.transform(X, keys[["library", "donor"]]), Z)
    assert np.array_equal(kcov.integrate(X, keys.to_numpy()), Z)
    for names in ({"library": "L0", "donor": 1}, (1, "L0")):
        assert_close(atlas.transform(X[some], names), Z[some])
    with pytest.raises(ValueError, match=r"but the fit had \['donor', 'library'\]"):
        atlas.transform(X, keys.donor)
    with pytest.raises(ValueError, match="donor 7 with library 'L0', which was not fitted"):
        atlas.transform(X, (7, "L0"))
    for reference, rows in (("L0", keys.library == "L0"), ({"donor": 1}, keys.donor == 1), ((1, "L0"), some)):
        assert np.array_equal((kcov.integrate(X, keys, reference=reference) == X).all(axis=1), rows)
    with pytest.raises(ValueError, match="which several keys have"):
        kcov.integrate(X, keys.assign(library=np.arange(300) % 2), reference=0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("gain", [1, 3])
def test_the_reference_comes_back_bit_for_bit_and_the_others_go_there(dtype, gain):
    X, batches, _, clean = drawn([*EVEN, [200, 100, 0]])
    ours = batches == 1
    X, truth = X.astype(dtype), gain * (clean + (X - clean)[ours][0])
    X[ours] *= gain
    Z = kcov.integrate(X, np.array(["a", "b", "c"])[batches], reference="b")
    assert Z[ours].tobytes() == X[ours].tobytes()
    assert np.sqrt(np.mean((Z - truth)[~ours] ** 2)) < 0.25 * gain


def test_rows_that_the_fit_did_not_see_are_mapped_one_by_one():
    X, batches, _, clean = drawn([[400, 200], [200, 400]])
    atlas = kcov.Integrator().fit(X[::2], batches[::2])
    Z = atlas.transform(X, batches)
    assert error(Z[1::2], clean[1::2]) < 0.6
    assert np.array_equal(atlas.transform(X[::2], batches[::2]), kcov.integrate(X[::2], batches[::2]))
    assert_close(atlas.transform(X[1:2], batches[1]), Z[1:2])
    assert atlas.transform(X[:0], []).shape == (0, 10)


@each_seed
def test_later_batches_move_no_earlier_row_and_keep_their_own_types(seed):
    counts = [[150, 150, 0], [150, 150, 0], [100, 50, 150], [100, 0, 200]]
    X, batches, types, clean = drawn(counts, seed=seed)
    early = batches < 2
    atlas = kcov.Integrator().fit(X[early], batches[early])
    before = atlas.transform(X[early], batches[early])
    for batch in (2, 3):
        atlas.add_batch(X[batches == batch], batch)
    assert atlas.transform(X[early], batches[early]).tobytes() == before.tobytes()
    left = atlas.transform(X, batches) - clean
    left -= left[early].mean(axis=0)
    for batch, kind in zip(*np.nonzero(counts), strict=True):
        assert (
            np.linalg.norm(left[(batches == batch) & (types == kind)].mean(axis=0)) < 1
        )  # types are 8 apart


@each_seed
def test_a_later_site_keeps_its_covariate(seed):
    X, site, age, _ = sites(seed, (35, 50, 75))
    atlas = kcov.Integrator().fit(X[:400], site[:400], keep=age[:400])
    with pytest.raises(ValueError, match="needs the same covariates"):
        atlas.add_batch(X[400:], 2)
    Z = atlas.add_batch(X[400:], 2, keep=age[400:]).transform(X, site)
    assert slope(Z, age) == pytest.approx(-0.05, rel=0.1)


def test_a_new_donor_in_known_libraries():
    X, keys, clean = keyed(0, 4, 2, 1800, "crossed")
    new = (keys.donor == 3).to_numpy()
    atlas = kcov.Integrator().fit(X[~new], keys[~new]).add_batch(X[new], keys[new])
    assert error(atlas.transform(X, keys), clean) < 0.6


def test_saving_and_pickling(tmp_path):
    X, site, age, _ = sites(0, (40, 50, 60, 45), rows=60)
    frame = pd.DataFrame(abs(X[:, :5]) * (X[:, 5:10] > -3)).rename(columns=str).assign(kind=["a", "b"] * 120)
    keep = pd.DataFrame({"age": age, "sex": ["f", "m", "m"] * 70 + ["x"] * 30})
    names = np.array(["north", "south", "east", "west"])[site]
    atlas = kcov.Integrator().fit(frame[:120], names[:120], keep=keep[:120], reference="north")
    atlas.add_batch(frame[120:180], "east", keep=keep[120:180]).save(tmp_path / "atlas.npz")
    twins = kcov.load(tmp_path / "atlas.npz"), pickle.loads(pickle.dumps(atlas))
    results = [
        own.add_batch(frame[180:], "west", keep=keep[180:]).transform(frame, names) for own in (atlas, *twins)
    ]
    assert_close(results[1], results[0])
    assert_close(results[2], results[0])
    atlas._state = replace(atlas._state, anchors=atlas._state.anchors[:, 1:])
    atlas.save(tmp_path / "atlas.npz")
    with pytest.raises(ValueError, match="damaged"):
        kcov.load(tmp_path / "atlas.npz")


def test_the_budget_changes_no_later_batch():
    X, batches, *_ = drawn([*EVEN, [100, 100, 100]])

    def added(budget):
        atlas = kcov.Integrator().fit(X[batches < 2], batches[batches < 2])
        atlas.max_memory = budget
        return atlas.add_batch(X[batches == 2], 2).transform(X, batches)

    assert_close(added(budget_that_would_do(added)), added("1GB"))


def test_bad_input():
    X, batches, *_ = drawn(EVEN)
    with pytest.raises(kcov.NotFittedError):
        kcov.Integrator().transform(X, batches)
    atlas = kcov.Integrator().fit(X, batches)
    calls = {
        "batches has 'c', which was not fitted: call add_batch": lambda: atlas.transform(X, "c"),
        "batches has 1, which is fitted already": lambda: atlas.add_batch(X, 1),
        "too small to correct, and 'c' has 3": lambda: atlas.add_batch(X[:3], "c"),
        "the fit had none": lambda: atlas.add_batch(X, "c", keep=X[:, 0]),
        "X has 9 features": lambda: atlas.add_batch(X[:, 1:], "c"),
        "reference is 'c', but batches has only 0, 1": lambda: atlas.fit(X, batches, reference="c"),
        "keep has a missing or infinite value in row 1": lambda: atlas.fit(
            X, batches, keep=[1, np.nan] * 300
        ),
        "keep has a missing label in row 1": lambda: atlas.fit(X, batches, keep=["a", None] * 300),
        r"keep has shape \(5,\)": lambda: atlas.fit(X, batches, keep=np.arange(5)),
        "keep must hold a value for each row": lambda: atlas.fit(X, batches, keep="age"),
        "batches must name the batch of each row": lambda: atlas.fit(X, "site"),
    }
    for message, call in calls.items():
        with pytest.raises(ValueError, match=message):
            call()
    assert np.array_equal(atlas.transform(X, batches), kcov.integrate(X, batches))


@pytest.mark.filterwarnings("ignore::kcov.KcovWarning")  # the checks pass no batches
@parametrize_with_checks([kcov.sklearn.Integrator()])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_a_pipeline_routes_batches_and_covariates():
    X, site, age, _ = sites(0)
    frame = pd.DataFrame(X).rename(columns=str).assign(kind=["a", "b"] * 300)
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(kcov.sklearn.Integrator(reference=1), LinearRegression())
        pipeline.set_output(transform="pandas").fit(frame, age, batches=site, keep=age)
        Z = kcov.integrate(frame, site, keep=age, reference=1)
        assert_close(pipeline.predict(frame, batches=site), LinearRegression().fit(Z, age).predict(Z), 1e-8)
        assert list(pipeline[0].transform(frame, batches=site).columns[-3:]) == ["29", "kind_a", "kind_b"]
        with pytest.raises(ValueError, match="transform needs batches"):
            pipeline.predict(frame)

"""`Corrector`, on rows whose true values are known."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
from containers import TABLES
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import budget_that_would_do, traced_peak

import kcov
import kcov.sklearn
from kcov._runtime.checks import byte_count

each_seed = pytest.mark.parametrize("seed", range(3))


def clumps(seed, mix=None, rows=600, width=12):
    """A source of four clumps, and a target with those in another mix."""
    random = np.random.default_rng(seed)
    centres = 10 + 2 * random.normal(size=(4, width))
    return [centres[random.choice(4, rows, p=own)] + random.normal(size=(rows, width)) for own in (None, mix)]


def spectra(seed, rows=60):
    """The same items on two instruments. The second is blurred, moved, and has a baseline."""
    random, grid = np.random.default_rng(seed), np.linspace(0, 1, 100)
    amounts, peaks = random.uniform(0.5, 1.5, (rows, 4)), np.array([[0.2], [0.4], [0.6], [0.8]])
    source, target = (
        amounts @ np.exp(-(((grid - peaks - move) / width) ** 2)) for move, width in ((0, 0.08), (0.03, 0.1))
    )
    return np.array([source, target + 0.3 + 0.2 * grid]) + 0.002 * random.normal(size=(2, rows, 100))


def error(corrected, truth):
    """In the deviations of the worst column."""
    return (np.sqrt(((corrected - truth) ** 2).mean(axis=0)) / truth.std(axis=0)).max()


def untouched(corrected, given):
    return np.flatnonzero((corrected == given).all(axis=0)).tolist()


@each_seed
@pytest.mark.parametrize("mix", [None, [0.7, 0.1, 0.1, 0.1], [0, 0, 0.5, 0.5]])
def test_another_population_is_left_alone(seed, mix):
    source, target = clumps(seed, mix)
    assert kcov.Corrector().fit(source, target).transform(target).tobytes() == target.tobytes()


@each_seed
@pytest.mark.parametrize("mix", [None, [0.7, 0.1, 0.1, 0.1]])
def test_changes_of_unit_are_undone_in_their_columns_alone(seed, mix):
    source, truth = clumps(seed, mix)
    target = truth.copy()
    target[:, 0], target[:, 1] = 60 * truth[:, 0], 1.8 * truth[:, 1] + 32
    fix = kcov.Corrector().fit(source, target)
    assert untouched(fix.transform(target), target) == list(range(2, 12))
    assert error(fix.transform(target), truth) < 0.25
    assert "column 0 to 0.01" in fix.report().corrected
    assert sum(fix.report().hypotheses.values()) == pytest.approx(1)


@each_seed
@pytest.mark.parametrize("width", [1, 5])
def test_a_drift_of_plain_normal_rows_is_undone_in_full(seed, width):
    source, truth = np.random.default_rng(seed).normal(size=(2, 1000, width))
    assert error(kcov.Corrector().fit(source, 2 * truth + 3).transform(2 * truth + 3), truth) < 0.2


@each_seed
@pytest.mark.filterwarnings("ignore::kcov.KcovWarning")
def test_a_drift_beside_a_new_mix_ends_nearer_than_by_standardising(seed):
    source, truth = clumps(seed, [0.7, 0.1, 0.1, 0.1], width=30)
    target = 1.3 * truth + np.random.default_rng(9).normal(size=30)
    standardised = (target - target.mean(axis=0)) / target.std(axis=0) * source.std(axis=0) + source.mean(
        axis=0
    )
    assert (
        error(kcov.Corrector().fit(source, target).transform(target), truth) < error(standardised, truth) / 2
    )


@each_seed
def test_it_warns_of_a_moved_clump_that_may_be_either_of_two(seed):
    random = np.random.default_rng(seed)
    centres = 4 * random.normal(size=(2, 5))
    source = random.normal(size=(600, 5)) + centres[random.integers(2, size=600)]
    with pytest.warns(kcov.KcovWarning, match="the rows alone cannot tell.*paired=True"):
        kcov.Corrector().fit(source, random.normal(size=(300, 5)) + centres[0] + 2)


def selection(seed):
    source, target = np.random.default_rng(seed).normal(size=(2, 1000, 2))
    return source, target[target[:, 0] + target[:, 1] + np.random.default_rng(9).normal(size=1000) > 0.5]


@each_seed
@pytest.mark.filterwarnings("ignore::kcov.KcovWarning")
def test_rows_selected_by_their_features_are_left_alone(seed):
    source, selected = selection(seed)
    assert np.array_equal(kcov.Corrector().fit(source, selected).transform(selected), selected)


@each_seed
def test_it_warns_where_two_readings_fit_and_names_the_argument_of_each(seed):
    source, selected = selection(seed)
    readings = 'cannot tell whether.*correction="none".*, or .*correction="standardise".*paired=True'
    with pytest.warns(kcov.KcovWarning, match=readings):
        report = kcov.Corrector().fit(source, selected).report()
    assert report.doubt > 0.2
    assert "check it first" in report.verdict
    assert np.array_equal(
        kcov.Corrector(correction="none").fit(source, selected).transform(selected), selected
    )


@pytest.mark.parametrize("correction", ["centre", "standardise"])
def test_a_forced_correction_is_that_of_the_controls(correction):
    source, controls = np.random.default_rng(0).lognormal(size=(2, 12, 3)) * [[[1]], [[1.1]]]
    later = np.random.default_rng(1).normal(size=(50, 3))
    gain = source.std(axis=0) / controls.std(axis=0) if correction == "standardise" else 1
    wanted = (later - controls.mean(axis=0)) * gain + source.mean(axis=0)
    assert np.allclose(kcov.Corrector(correction=correction).fit(source, controls).transform(later), wanted)
    with pytest.raises(ValueError, match="correction must be"):
        kcov.Corrector(correction="ranks").fit(source, controls)


def test_it_warns_of_rows_that_no_correction_brings_home():
    source, target = np.random.default_rng(0).normal(size=(2, 300, 6))
    with pytest.warns(kcov.KcovWarning, match="like no source row"):
        kcov.Corrector().fit(source[:, :1] + 0.05 * source, target + 5)


def test_columns_limits_the_correction():
    source, truth = clumps(0)
    target = truth * np.array([60, 60] + [1] * 10)
    corrected = kcov.Corrector(columns=[1, 5]).fit(source, target).transform(target)
    assert untouched(corrected, target) == [0, *range(2, 12)]
    assert error(corrected[:, 1], truth[:, 1]) < 0.2


@pytest.mark.parametrize("hold", [np.asarray, sp.csr_array])
def test_each_group_has_its_own_correction(hold):
    source, truth = clumps(0, rows=900)
    sites, target = np.array(["a", "b", "c"] * 300), truth.copy()
    target[sites == "a", 0] *= 60
    target[sites == "b", 3] += 50
    fix = kcov.Corrector().fit(source, target, target_groups=sites)
    corrected = sp.csr_array(fix.transform(hold(target), sites)).toarray()
    assert error(corrected, truth) < 0.25
    for name, moved in {"a": {0}, "b": {3}, "c": set()}.items():
        assert set(range(12)) - set(untouched(corrected[sites == name], target[sites == name])) == moved
        assert np.array_equal(fix.transform(target[sites == name], name), corrected[sites == name])
    assert fix.report("c").corrected == "Nothing."
    assert "'c': The target looks like the source" in fix.report().verdict
    assert "'b': It takes column 3" in fix.report().corrected
    for domain in ("d", None, ["a", "d"]):
        with pytest.raises(ValueError, match=r"a group that the fit saw \('a', 'b', 'c'\)"):
            fix.transform(target[:2], domain)


@each_seed
def test_ten_standards_carry_spectra_over(seed):
    source, target = spectra(seed)
    corrected = kcov.Corrector().fit(source[:10], target[:10], paired=True).transform(target[10:])
    assert np.sqrt(np.mean((corrected - source[10:]) ** 2)) < 0.01  # five times the noise
    with pytest.warns(kcov.KcovWarning, match="the same item"):
        kcov.Corrector().fit(source, target[::-1], paired=True)


@each_seed
def test_pairs_move_only_the_columns_that_differ_beyond_their_noise(seed):
    random = np.random.default_rng(seed)
    truth = np.sort(random.normal(10, 2, (30, 8)), axis=0)  # standards in ascending order
    source, target = truth + 0.05 * random.normal(size=(2, 30, 8))
    target[:, :3] = target[:, :3] * [1000, -1, 1] + [0, 0, 0.2]
    target[4, 0] = target[5, 6] = np.nan
    corrected = kcov.Corrector().fit(source, target, paired=True).transform(target)
    assert corrected[:, 3:].tobytes() == target[:, 3:].tobytes()
    assert np.array_equal(np.isnan(corrected), np.isnan(target))
    assert np.nanmax(abs(corrected - truth)) < 0.25


def dense(table):
    table = table.collect() if hasattr(table, "collect") else table
    table = getattr(table, "X", table)
    return table.toarray() if sp.issparse(table) else np.asarray(table, float)


@pytest.mark.parametrize("name", TABLES)
def test_the_container_comes_back(name, tmp_path):
    source = np.random.default_rng(0).normal(size=(12, 4)).astype(np.float32)
    target = source + np.float32([0, 5, 0, 0])
    X = TABLES[name](target, tmp_path)
    corrected = kcov.Corrector().fit(source, X, paired=True).transform(X)
    if not name.startswith(("list", "hdf5", "zarr", "memory map", "anndata backed .X")) and "raw" not in name:
        assert type(corrected) is type(X)
        assert getattr(corrected, "dtype", None) == getattr(X, "dtype", None)
    if name.startswith(("pandas", "sparse frame")):
        assert corrected.dtypes.equals(X.dtypes)
    assert untouched(dense(corrected), target) == [0, 2, 3]
    assert np.allclose(dense(corrected), source, atol=1e-5)


def table(pd, seed):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "minutes": random.integers(60, 900, 400),
            "gaps": pd.array(np.where(random.random(400) < 0.2, None, random.normal(9, 1, 400)), "Float32"),
            "large": 2**60 + 2**40 * random.integers(0, 1000, 400) + 1,
            "flag": random.random(400) < 0.2 + 0.6 * seed,
            "kind": pd.Categorical(random.choice(["a", "b", None], 400)),
            "day": pd.date_range("2020-01-01", periods=400),
            "dead": np.nan if seed else random.normal(size=400),
        }
    )
    return frame.set_axis([f"row {number}" for number in range(400)])


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow"])
def test_all_but_the_moved_columns_of_a_frame_come_back_untouched(library):
    pd, module = pytest.importorskip("pandas"), pytest.importorskip(library)
    hold = {"pandas": lambda X: X, "polars": getattr(module, "from_pandas", None)}.get(
        library
    ) or module.table
    source, truth = table(pd, 0), table(pd, 1)
    target = truth.assign(minutes=60 * truth.minutes, gaps=truth.gaps + 20)[truth.columns[::-1]]
    with pytest.warns(kcov.KcovWarning, match="left out: 'day'"):
        fix = kcov.Corrector().fit(hold(source), given := hold(target))
    corrected = fix.transform(given)
    if library != "pandas":
        assert corrected["gaps"].is_null().to_numpy().tolist() == truth.gaps.isna().tolist()
        corrected, given = corrected.to_pandas(), given.to_pandas()
    moved = ["minutes", "gaps"]
    pd.testing.assert_frame_equal(corrected.drop(columns=moved), given.drop(columns=moved), check_exact=True)
    assert list(corrected.columns) == list(given.columns)
    assert corrected.gaps.dtype == given.gaps.dtype
    assert corrected.gaps.isna().tolist() == truth.gaps.isna().tolist()
    assert error(*(own[moved].dropna().to_numpy(float) for own in (corrected, truth))) < 0.25
    assert "wholly missing in one domain: column 'dead'" in fix.report().corrected


def test_mostly_zero_rows_stay_sparse():
    random = np.random.default_rng(0)
    source, truth = (random.random((2, 300, 400)) < 0.02).astype(float)
    source[:, 5], truth[:, 5] = random.normal(10, 1, (2, 300))
    target = sp.csr_array(truth * np.where(np.arange(400) == 5, 60, 1))
    corrected = kcov.Corrector().fit(sp.csr_array(source), target).transform(target)
    assert corrected.nnz == target.nnz
    assert abs(corrected - truth).max() < 0.3


def test_saving_and_pickling(tmp_path):
    source, target = spectra(0)
    fix = kcov.Corrector(columns=np.arange(90)).fit(source, target, target_groups=[1, 2] * 30, paired=True)
    fix.save(tmp_path / "fix.npz")
    for twin in (kcov.load(tmp_path / "fix.npz"), pickle.loads(pickle.dumps(fix))):
        assert np.array_equal(twin.transform(target, 2), fix.transform(target, 2))
        assert (twin.report(), list(twin.columns)) == (fix.report(), list(range(90)))
    assert b"_correcting" not in pickle.dumps(fix)
    fix._state = replace(fix._state, names=(1, 2, 3))
    fix.save(tmp_path / "fix.npz")
    with pytest.raises(ValueError, match="damaged"):
        kcov.load(tmp_path / "fix.npz")


def test_bad_input():
    source, target = clumps(0, rows=50)
    with pytest.raises(kcov.NotFittedError):
        kcov.Corrector().transform(target)
    with pytest.raises(ValueError, match="X_source has 50 rows and X_target has 49"):
        kcov.Corrector().fit(source, target[1:], paired=True)
    with pytest.raises(ValueError, match="group 'b' has 2 rows, too few"):
        kcov.Corrector().fit(source, target, target_groups=["a"] * 48 + ["b"] * 2)
    for column in ("age", 12):
        with pytest.raises(ValueError, match=f"columns has {column!r}"):
            kcov.Corrector(columns=[column]).fit(source, target)
    fix = kcov.Corrector().fit(source, source + 1, paired=True)
    with pytest.raises(ValueError, match="no target_groups"):
        fix.transform(target, "a")
    with pytest.raises(ValueError, match="beyond 2"):
        fix.transform(np.full((1, 12), 2**60 + 1))


@pytest.mark.filterwarnings("ignore::kcov.KcovWarning")  # the checks pass no sample_domain
@parametrize_with_checks([kcov.sklearn.Corrector()])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("targets", [[-1, -1], [-1, -2]])
def test_the_transformer_corrects_each_target_and_no_source_row(targets):
    truth, domain = clumps(0, rows=1200)[0], np.resize([0, 3, *targets], 1200)
    X = truth.copy()
    X[:, 0] += 40 * np.minimum(domain, 0)
    transformer = kcov.sklearn.Corrector()
    corrected = transformer.fit_transform(X, sample_domain=domain)
    assert np.array_equal(corrected[domain >= 0], X[domain >= 0])
    assert error(corrected, truth) < 0.2
    assert np.array_equal(transformer.transform(X[domain == -1], sample_domain=-1), corrected[domain == -1])


def bytes_asked(*tables):
    return byte_count(budget_that_would_do(lambda budget: kcov.Corrector(max_memory=budget).fit(*tables)))


@pytest.mark.filterwarnings("ignore::kcov.KcovWarning")
def test_a_wide_table_with_gaps_zeros_and_codes_in_every_column_fits_in_the_budget_that_it_asks_for():
    random = np.random.default_rng(0)
    tables = random.lognormal([[[0]], [[2]]], [[[2]], [[3]]], (2, 150, 3000))
    for odd in (0, np.nan, -999):
        tables[random.random(tables.shape) < 0.07] = odd
    budget = bytes_asked(*tables)
    assert traced_peak(lambda: kcov.Corrector(max_memory=budget).fit(*tables))[1] < budget


@pytest.mark.parametrize("shape", [(5000, 4096), (500, 8000), (100, 20000)])
def test_the_default_budget_takes_wide_embeddings_and_panels_of_genes(shape):
    rows = np.broadcast_to(1.0, shape)
    assert bytes_asked(rows, rows) <= byte_count(kcov.Corrector().max_memory)

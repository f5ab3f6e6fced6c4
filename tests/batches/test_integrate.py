"""`integrate` against the rows as they were before their batches were moved, which is the oracle."""

import numpy as np
import pytest
from containers import COLUMNS, PAIRS, TABLES
from made_batches import EVEN, drawn, error
from sklearn.datasets import load_breast_cancer
from support import assert_close, budget_that_would_do
from tensors import cuda, home

import kcov
from kcov._batches import merge as method

each_seed = pytest.mark.parametrize("seed", range(3))


@pytest.mark.parametrize(
    ("counts", "settings"),
    [
        pytest.param(EVEN, {}, id="the same make-up"),
        pytest.param(EVEN, {"offset": 30}, id="no overlap"),
        pytest.param([[270, 30], [30, 270]], {}, id="opposite shares"),
        pytest.param([[150, 150, 0], [150, 0, 150]], {}, id="a type of its own in each"),
        pytest.param([*EVEN, [200, 0, 0]], {}, id="a batch of one type"),
        pytest.param([[150, 150], [300, 0], [0, 300]], {}, id="two pure batches and a mixed one"),
        pytest.param([[300, 0, 0], [100, 100, 100]], {"width": 3}, id="a batch of one type in three columns"),
        pytest.param([[200, 200], [200, 200]], {"width": 2}, id="two columns"),
        pytest.param([[300, 300], [300, 300]], {"width": 100}, id="more columns than axes"),
        pytest.param([[12_000, 12_000], [40, 40]], {"width": 4}, id="a small batch beside a sampled one"),
    ],
)
def test_rows_return_to_where_they_were(counts, settings):
    X, batches, types, clean = drawn(counts, **settings)
    left = kcov.integrate(X, batches) - clean
    left -= left.mean(axis=0)
    for batch, kind in zip(*np.nonzero(counts), strict=True):
        # The offsets differ by 4 deviations or more, and the types by 8.
        assert np.linalg.norm(left[(batches == batch) & (types == kind)].mean(axis=0)) < 1
    assert error(left, 0) < 0.35 * np.sqrt(X.shape[1])  # of a deviation, in each column


def test_a_batch_that_shares_no_type_stays_apart():
    X, batches, types, _ = drawn([[100, 100, 0], [100, 100, 0], [0, 0, 200]], offset=2)
    before, after = (
        [np.linalg.norm(rows[types == 2].mean(axis=0) - rows[types == kind].mean(axis=0)) for kind in (0, 1)]
        for rows in (X, kcov.integrate(X, batches))
    )
    np.testing.assert_allclose(after, before, atol=1)


def test_spreads_within_types_are_aligned():
    X, batches, types, _ = drawn([[400, 400], [400, 400]])
    X[batches == 1, -1] *= 2
    Z = kcov.integrate(X, batches)
    for kind in (0, 1):
        first, second = (Z[(batches == batch) & (types == kind), -1].std() for batch in (0, 1))
        assert second / first == pytest.approx(1, abs=0.15)


def test_moves_solve_their_ridge_regression():
    random = np.random.default_rng(0)
    means, counts = random.normal(size=(3, 4, 2)), random.uniform(1, 50, (3, 4))
    priors = random.uniform(1, 20, (3, 4))
    design = np.hstack([np.tile(np.eye(4), (3, 1)), np.repeat(np.eye(3), 4, axis=0), np.eye(12)])
    penalty = np.diag([0, 0, 0, 0, *method._OFFSET_PRIOR * priors.sum(1), *priors.ravel()])
    weighted = design.T * counts.ravel()
    terms = np.linalg.solve(weighted @ design + penalty, weighted @ means.reshape(12, 2))
    offsets, moves = method._moves(means, counts, priors)
    np.testing.assert_allclose(offsets, terms[4:7], atol=1e-10)
    np.testing.assert_allclose(moves.reshape(12, 2), design[:, 4:] @ terms[4:], atol=1e-10)


@each_seed
def test_random_batches_in_mixed_units_stay_as_they_are(seed):
    X = load_breast_cancer().data
    Z = kcov.integrate(X, np.random.default_rng(seed).integers(2, size=len(X)))
    assert (abs(Z - X).mean(axis=0) / X.std(axis=0)).max() < 0.1


def test_a_column_in_large_units_spoils_no_other():
    errors = []
    for seed in range(4):
        X, batches, _, clean = drawn([[400, 100], [100, 400]], seed=seed)
        wide = np.column_stack([X, np.random.default_rng(seed).normal(50_000, 10_000, len(X))])
        errors.append([error(kcov.integrate(rows, batches)[:, :10], clean) for rows in (X, wide)])
    without, beside = np.mean(errors, axis=0)
    assert beside < 1.25 * without


@each_seed
@pytest.mark.parametrize("counts", [EVEN, [[300], [300]], [[200, 100], [100, 200]]])
def test_a_batch_three_times_as_large_is_brought_to_scale(seed, counts):
    X, batches, types, _ = drawn(2 * np.array(counts), seed=seed)
    Z = kcov.integrate(X * (1 + 2 * batches[:, None]), batches)
    for kind in np.unique(types):
        first, second = (Z[(batches == batch) & (types == kind)] for batch in (0, 1))
        assert error(second, 0) / error(first, 0) == pytest.approx(1, abs=0.1)
        assert np.linalg.norm(first.mean(axis=0) - second.mean(axis=0)) < 0.2 * error(first, 0)


@each_seed
def test_zeros_stay_and_gains_go(seed):
    random, batches = np.random.default_rng(seed), np.arange(1500) % 3
    clean = random.gamma(4, size=(1500, 12)) * (random.random((1500, 12)) < 0.5)
    Z = kcov.integrate(clean * random.lognormal(0, 0.5, (3, 12))[batches], batches)
    assert np.array_equal(Z > 0, clean > 0)
    assert Z.min() == 0
    gains = np.array(
        [Z[batches == batch].sum(axis=0) / clean[batches == batch].sum(axis=0) for batch in range(3)]
    )
    assert np.log(gains).std(axis=0).mean() < 0.1  # from 0.4; a batch's mean is uncertain by 0.06


@pytest.mark.parametrize("size", [0.3, 1])
@pytest.mark.parametrize("rows", [20, 200])
def test_few_rows_of_many_columns_lose_their_offsets(rows, size):
    random, batches = np.random.default_rng(0), np.arange(rows) % 2
    offset = random.normal(0, size, 1000)
    Z = kcov.integrate(random.normal(size=(rows, 1000)) + np.outer(batches, offset), batches)
    assert abs((Z[1::2] - Z[::2]).mean(axis=0) @ offset) < 0.1 * offset @ offset


def test_flags_ids_and_positive_columns_keep_their_kind():
    X, batches, types, _ = drawn(EVEN)
    skewed = np.random.default_rng(0).lognormal(size=600) * (1 + 3 * batches)
    X = np.column_stack([X, skewed, types == 0, np.arange(600)])
    Z = kcov.integrate(X, batches)
    assert Z[:, 10].min() >= 0
    assert np.array_equal(Z[:, 11:], X[:, 11:])


def test_one_batch_and_equal_rows_come_back_as_they_are():
    X = drawn(EVEN)[0]
    np.testing.assert_allclose(kcov.integrate(X, ["only"] * len(X)), X, atol=0.05)
    np.testing.assert_allclose(kcov.integrate(np.full((20, 1), 3.0), np.arange(20) % 2), 3)


@pytest.mark.parametrize("unit", [1e-30, 1e30])
def test_unit_and_origin_do_not_matter(unit):
    X, batches, *_ = drawn(EVEN)
    assert_close(kcov.integrate((X + 100) * unit, batches) / unit - 100, kcov.integrate(X, batches), 1e-6)


def test_missing_cells_are_filled_from_their_type():
    X, batches, _, clean = drawn([[200] * 2] * 2)
    X[::10, 0] = X[5::10, 4] = np.nan
    left = kcov.integrate(X, batches) - clean
    left -= left[~np.isnan(X).any(axis=1)].mean(axis=0)
    # The noise has a deviation of 1, and the column's mean would miss by 3.
    assert np.sqrt(np.mean(left[::10, 0] ** 2)) < 1.5
    assert np.sqrt(np.mean(left[~np.isnan(X)] ** 2)) < 0.35


def test_a_wild_cell_spoils_no_other_row():
    X, batches, _, clean = drawn(EVEN)
    X[0, 3] = 999_999
    Z = kcov.integrate(X, batches)
    assert error(Z[1:], clean[1:]) < 1
    assert Z[0, 3] == pytest.approx(999_999, abs=10)


def test_categories_become_indicators_after_the_numbers():
    pd = pytest.importorskip("pandas")
    X, batches, types, clean = drawn(EVEN)
    frame = pd.DataFrame(X).rename(columns=str)
    frame.insert(0, "kind", pd.Categorical.from_codes(np.where(np.arange(600) % 50, types, -1), list("abc")))
    Z = kcov.integrate(frame, pd.Series(batches).map({0: "left", 1: "right"}))
    assert Z.shape == (600, 13)
    assert error(Z[:, :10], clean) < 1
    np.testing.assert_array_equal(Z[:, 10:].argmax(axis=1), types)


@pytest.mark.filterwarnings("ignore:.*paired with it by position")
@pytest.mark.parametrize(("kind", "column_kind"), PAIRS)
def test_every_container_gives_the_same(kind, column_kind, tmp_path):
    X, batches, *_ = drawn([[20, 20], [20, 20]], width=4)
    (tmp_path / "batches").mkdir()
    column = COLUMNS[column_kind](batches.astype(float), tmp_path / "batches")
    assert_close(np.asarray(kcov.integrate(TABLES[kind](X, tmp_path), column)), kcov.integrate(X, batches))


def test_on_a_gpu(gpu):
    X, batches, *_ = drawn(EVEN)
    X[3, 2], X[5, 1] = np.nan, 1e6
    assert_close(home(kcov.integrate(cuda(X), batches)), kcov.integrate(X, batches), 1e-10)


def test_keys_zeros_a_reference_and_a_later_batch_on_a_gpu(gpu):
    X, batches, *_ = drawn([*EVEN, [100, 100, 100]])
    X[:, 9], early = np.maximum(X[:, 9] - np.median(X[:, 9]), 0), batches < 2
    keys, results = np.column_stack([batches, 5 + np.arange(900) % 2]), []
    for hold in (cuda, np.asarray):
        atlas = kcov.Integrator().fit(hold(X[early]), keys[early], reference=0)
        results.append(atlas.add_batch(hold(X[~early]), keys[~early]).transform(hold(X), keys))
    assert_close(home(results[0]), results[1], 1e-10)


def test_settings():
    X, batches, *_ = drawn([[500, 500], [500, 500]])
    X, stages = X.astype(np.float32), {}
    given, Z = X.copy(), kcov.integrate(X, batches, n_threads=1)
    least = budget_that_would_do(lambda budget: kcov.integrate(X, batches, max_memory=budget))
    again = kcov.integrate(
        X, batches, max_memory=least, n_threads=3, progress=lambda stage, *at: stages.update({stage: at})
    )
    assert Z.dtype == np.float32
    assert_close(again, Z, 1e-6)
    assert stages == {"clustering": (8, 8), "merging": (2000, 2000)}
    assert 0 < error(kcov.integrate(X, batches, random_state=1), Z) < 0.5
    np.testing.assert_array_equal(X, given)


@pytest.mark.parametrize(
    ("X", "batches", "message"),
    [
        (np.eye(12), ["a"] * 10 + ["b"] * 2, "too small to correct, and 'b' has 2"),
        (np.eye(12), np.arange(12), "12 such batches in all"),
        (np.eye(12), [0] * 11, r"batches has shape \(11,\), but X has 12 rows"),
        (np.eye(12), ["a"] * 11 + [None], "batches has a missing label in row 11"),
        (np.diag([1] * 11 + [np.inf]), [0, 1] * 6, "X has infinity in row 11"),
        (np.empty((0, 3)), [], "X has no rows"),
    ],
)
def test_bad_input(X, batches, message):
    with pytest.raises(ValueError, match=message):
        kcov.integrate(X, batches)

"""The model of the columns and its steps, against NumPy and against faults that were put in."""

import numpy as np
import pytest
import scipy.sparse as sp

from kcov._columns.change import Change
from kcov._columns.profile import Profile
from kcov._columns.steps import Affine, Clip, Interpolation, through
from kcov._inputs.rows import Layout, rows_of
from kcov._operators.kernels import Kernel
from kcov._operators.ops import Ops

each_seed = pytest.mark.parametrize("seed", range(4))


def between(source, target):
    layout = Layout("dense", source.shape[1], None, single=False, nonnegative=False, missing=True)
    source, target = (rows_of(values, "X", layout) for values in (source, target))
    profile = Profile.of(Kernel("rbf"), source, np.arange(source.count), sparse=False)
    return Change.between(profile, source, target, np.arange(target.count))


def correlated(seed, rows=1000, width=5):
    """A source and a target, whose neighbouring columns go together."""
    return 70 + 5 * np.random.default_rng(seed).normal(size=(2, rows, width)).cumsum(axis=2)


@pytest.mark.parametrize("rows", [1, 7, 3000])
def test_interpolation_is_numpys(rows):
    random = np.random.default_rng(rows)
    knots = np.sort(random.normal(size=(6, 32)).round(1))  # some are tied
    values, X = np.tanh(knots), 2 * random.normal(size=(rows, 6))
    X[0, 0] = np.nan
    wanted = np.transpose([np.interp(*own) for own in zip(X.T, knots, values, strict=True)])
    assert np.allclose(Interpolation(np.arange(6), knots, values)(X), wanted, equal_nan=True)


@pytest.mark.parametrize("count", [1, 15])
def test_a_step_leaves_the_other_columns_bit_for_bit(count):
    X, columns = np.random.default_rng(0).normal(size=(9, 16)), np.arange(count)
    X[0] = -0.0
    for step, wanted in (
        (Affine.of(columns, 2.0, 1.0), 2 * X + 1),
        (Clip(columns, np.zeros(count), np.ones(count)), X.clip(0, 1)),
    ):
        assert np.array_equal(step(X)[:, :count], wanted[:, :count])
        assert step(X)[:, count:].tobytes() == X[:, count:].tobytes()
        assert np.array_equal(step(sp.csr_array(X)).toarray(), step(X))


@each_seed
def test_on_clean_columns_the_line_gives_the_weighted_means_and_deviations(seed):
    source, target = correlated(seed)
    target, weights = 3 * target[:40] - 5, np.random.default_rng(seed).random(1000)
    corrected = through(between(source, target).lines(weights).step(), target)
    assert np.allclose(corrected.mean(axis=0), np.average(source, axis=0, weights=weights))
    assert np.allclose(corrected.var(axis=0), np.cov(source.T, aweights=weights, ddof=0).diagonal())


@each_seed
def test_quantiles_undo_any_rising_function(seed):
    source, truth = correlated(seed)
    target = np.exp(truth / 10)
    corrected = through(between(source, target).quantiles(np.ones(1000)), target)
    assert np.array_equal(np.take_along_axis(corrected, truth.argsort(axis=0), 0), np.sort(corrected, axis=0))
    assert np.abs(np.sort(corrected, axis=0) - np.sort(source, axis=0)).mean() < 0.03 * source.std()


@each_seed
@pytest.mark.parametrize("side", [0, 1])
def test_wild_cells_do_not_set_the_gain(seed, side):
    tables = correlated(seed) * [[[1]], [[60]]]
    tables[side, :30] *= 10 ** np.random.default_rng(seed).uniform(1, 6, (30, 5))
    assert np.allclose(between(*tables).lines(np.ones(1000)).gain, 1 / 60, rtol=0.03)


def test_the_gain_of_lognormal_prices():
    source, target = np.random.default_rng(0).lognormal(3, 2, (2, 1000, 100))
    lines = between(source, 100 * target).lines(np.ones(1000))
    assert np.abs(100 * lines.gain - 1).mean() < 0.1
    assert not lines.offset.any()
    assert np.mean(np.abs(np.log(100 * lines.gain)) < 2 * lines.error) > 0.85
    assert lines.fits.all()


CODED = {
    "far below": (lambda random: random.normal(70, 10, 1000), [-999]),
    "two codes": (lambda random: random.normal(70, 10, 1000), [-999, -998]),
    "blanks as zero": (lambda random: random.normal(70, 10, 1000), [0]),
    "zeros inside the range": (lambda random: random.normal(5, 10, 1000), [0]),
    "among amounts": (lambda random: random.lognormal(3, 1, 1000), [-1]),
    "among counts": (lambda random: random.geometric(0.4, 1000) - 1.0, [-1]),
    "among ages": (lambda random: random.integers(18, 90, 1000) * 1.0, [99]),
    "on a scale": (lambda random: random.integers(1, 6, 1000) * 1.0, [99]),
    "in a flag": (lambda random: random.integers(0, 2, 1000) * 1.0, [9]),
}


@each_seed
@pytest.mark.parametrize("name", CODED)
def test_codes_for_missing_become_missing_and_nothing_else_does(seed, name):
    (draw, codes), random = CODED[name], np.random.default_rng(seed)
    source, target = draw(random)[:, None], draw(random)[:, None]
    assert between(source, target).clean == ()
    target[:80, 0] = np.resize(codes, 80)
    change = between(source, target)
    assert np.flatnonzero(np.isnan(through(change.clean, target))).tolist() == list(range(80))
    assert f"{codes[-1]} in column 0" in change.cautions(None)[0]


@each_seed
def test_a_code_of_the_source_is_known_after_a_recalibration(seed):
    source, target = correlated(seed)
    source[:50, 0] = target[:90, 0] = -999
    change = between(source, target := 1.8 * target + 32.5)
    assert np.isnan(through(change.clean, target)).sum(axis=0).tolist() == [90, 0, 0, 0, 0]
    assert change.cautions(None) == []
    assert change.profile.deviations[0] == pytest.approx(source[50:, 0].std(), rel=0.01)


@each_seed
def test_a_constant_is_stuck_only_if_something_contradicts_it(seed):
    source, truth = correlated(seed, rows=20000).round()
    source, picked, truth = source[:2000], truth[truth[:, 2] == 80], truth[:500]
    assert not len(between(source, picked).stuck)
    # Lines that take the other columns to the source's means carry it along.
    centred = through(between(source, picked).lines(np.ones(2000)).step(), picked)
    assert centred[0, 2] == pytest.approx(80 - (picked[:, [1, 3]].mean() - 70), abs=1)
    for value in (70, 0, np.nan):
        target = np.where(np.arange(5) == 2, value, truth)
        change = between(source, target)
        assert [*change.stuck, *change.absent] == [2]
        # The mean of its two neighbours is the best guess, and errs by 5 / sqrt(2).
        assert np.std(through(change.clean, target)[:, 2] - truth[:, 2]) < 3.9


def test_a_missing_column_is_filled_from_flags_and_gaps_too():
    tables = source, truth = correlated(0)
    tables[:, ::3, 0] = np.nan
    tables[:, :, 1] = tables[:, :, 1] > 72
    tables[:, :, 2] = 5 * np.isnan(tables[:, :, 0]) + 3 * tables[:, :, 1]
    target = np.where(np.arange(5) == 2, np.nan, truth)
    assert np.allclose(through(between(source, target).clean, target), truth, atol=0.05, equal_nan=True)


@each_seed
def test_a_long_tail_that_both_domains_have_is_no_fault(seed):
    random = np.random.default_rng(seed)
    tails = random.exponential(size=(2, 1000, 20)) * (random.random((2, 1000, 20)) < 0.05)
    source, target = tails + random.normal(size=tails.shape) * [[[0.01]], [[0.05]]]
    corrected = through(between(source, target).lines(np.ones(1000)).step(), target)
    assert np.allclose(corrected.std(axis=0), source.std(axis=0))


def test_the_largest_float_is_a_code_and_a_column_of_its_size_is_refused():
    source, target = tables = correlated(0)
    tables[:, :9, 0] = target[:9, 1] = -np.finfo(float).max
    change = between(source, target)
    assert np.isnan(through(change.clean, target)).sum(axis=0).tolist() == [9, 9, 0, 0, 0]
    assert np.allclose(change.lines(np.ones(1000)).gain, 1, atol=0.1)
    for tables in ((source * [1, 1, 1e300, 1, 1], target), (source, target * [1, 1, 1e300, 1, 1])):
        with pytest.raises(ValueError, match="rescale the data"):
            between(*tables)


@each_seed
def test_counters_and_ids_are_told_from_sorted_measurements(seed):
    random, tables = np.random.default_rng(seed), correlated(seed)
    tables[:, :, 0] = np.arange(2000).reshape(2, -1) * 60
    tables[:, :, 1] = random.exponential(size=2000).cumsum().reshape(2, -1)
    tables[:, :, 2] = random.permuted(np.arange(2000).reshape(2, -1), axis=1)
    tables[:, :, 3] = np.sort(random.uniform(0, 40, (2, 1000))) + np.array([[0], [273.15]])
    tables[:, :, 4] = random.lognormal(13, 1, (2, 1000)).round()  # prices, which all differ
    change = between(*tables)
    assert (change.profile.ids.tolist(), change.counters.tolist()) == ([0, 2], [1])


@each_seed
@pytest.mark.parametrize("alike", [False, True])
def test_swapped_columns_are_put_back(seed, alike):
    source, truth = correlated(seed)
    if alike:  # only their correlations differ
        source, truth = ((own - 70) / np.sqrt(np.arange(1, 6)) for own in (source, truth))
    target = truth[:, [4, 1, 2, 3, 0]]
    assert np.array_equal(through(between(source, target).clean, target), truth)
    assert between(source, truth).clean == ()


def test_every_step_gives_the_same_on_tensors_and_on_sparse_rows():
    torch = pytest.importorskip("torch")

    class Tensors(Ops):
        xp = torch

        def put(self, values, dtype=None):
            return torch.as_tensor(values)

        def constant(self, array):
            return torch.as_tensor(array)

        def empty(self, shape, dtype=None):
            return torch.zeros(shape, dtype=torch.float64)

        zeros = empty

    source, target = tables = correlated(0, width=8)
    tables[:, :, 1] = np.maximum(tables[:, :, 1] - 70, 0)
    target[:, 1] *= 3
    target[:9, 2], target[:, 3], target[:, [0, 7]] = -999, np.nan, target[:, [7, 0]]
    change, weights = between(source, target), np.ones(1000)
    steps = change.clean + change.lines(weights).step() + change.profile.bounded + change.profile.ranked
    assert len({type(step) for step in steps}) == 8
    wanted = through(steps, target)
    assert np.allclose(through(steps, torch.as_tensor(target), Tensors()).numpy(), wanted)
    assert np.allclose(through(steps, sp.csr_array(target)).toarray(), wanted)

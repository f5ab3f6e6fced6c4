"""The learners and `Corrector` on columns with codes, ids, zeros, faults and long tails."""

import pickle
import warnings
import zipfile

import numpy as np
import pytest

import kcov

each_seed = pytest.mark.parametrize("seed", range(3))
doubt_aside = pytest.mark.filterwarnings("ignore::kcov.KcovWarning")


def normal(seed, rows=1000):
    return np.random.default_rng(seed).normal(70, 10, (2, rows, 5))


def r2(predicted, truth):
    return 1 - np.mean((predicted - truth) ** 2) / truth.var()


def regressed(source, y, target):
    return kcov.AlignedRegressor().fit(source, y, target).predict(target)


def corrected(source, target, **settings):
    return kcov.Corrector(**settings).fit(source, target).transform(target)


CODES = pytest.mark.parametrize(("seed", "count", "code"), [(0, 5, -999), (1, 50, -999), (2, 100, 0)])


@CODES
def test_the_learners_take_a_code_as_missing(seed, count, code):
    source, truth = normal(seed)
    target = truth.copy()
    target[:count, 0] = code
    with pytest.warns(kcov.KcovWarning, match=f"has {code} in column 0.*code for missing") as caught:
        predicted = regressed(source, source[:, 0], target)
    assert len(caught) == 1
    assert r2(predicted[count:], truth[count:, 0]) > 0.99
    assert np.abs(predicted[:count] - 70).max() < 3
    with pytest.warns(kcov.KcovWarning, match="code for missing"):
        model = kcov.AlignedClassifier().fit(source, source[:, 0] > 70, target)
    assert model.score(target[count:], truth[count:, 0] > 70) > 0.95


@CODES
@pytest.mark.parametrize("gain", [1, 60])
def test_corrector_leaves_a_code(seed, count, code, gain):
    source, truth = normal(seed)
    target = truth * [gain, 1, 1, 1, 1]
    target[:count, 0] = truth[:count, 0] = code
    with pytest.warns(kcov.KcovWarning, match=f"has {code} in column 0.*code for missing"):
        fix = kcov.Corrector().fit(source, target)
    assert np.allclose(fix.transform(target), truth, rtol=0.02 * (gain > 1), atol=0)
    assert (fix.transform(target)[:count, 0] == code).all()
    assert (fix.transform(np.full((1, 5), -9999.0)) == -9999).all()  # a code that the fit did not see


@each_seed
def test_a_code_in_the_source_does_not_spoil_its_column(seed):
    source, target = normal(seed)
    y = source[:, 0].copy()
    source[:50, 0] = -999
    assert r2(regressed(source, y, target), target[:, 0]) > 0.98


@each_seed
@pytest.mark.parametrize(("values", "picked"), [(120, 100), (11, 9)])
def test_a_target_of_one_store_keeps_that_column(seed, values, picked):
    source, target = normal(seed)
    source[:, 0], target[:, 0] = np.random.default_rng(seed).integers(values, size=1000), picked
    y, truth = (100 * own[:, 0] / values + own[:, 1] for own in (source, target))
    with warnings.catch_warnings(action="ignore", category=kcov.KcovWarning):
        assert r2(regressed(source, y, target), truth) > 0.97
    assert np.array_equal(corrected(source, target), target)


@each_seed
@doubt_aside
def test_a_stuck_column_is_filled_from_the_others(seed):
    source, truth = normal(seed)
    for table in (source, truth):
        table[:, 0] = table[:, 1] + table[:, 0] / 10
    target = np.where(np.arange(5) == 0, 77.0, truth)
    assert r2(regressed(source, source[:, 0], target), truth[:, 0]) > 0.95
    fix = kcov.Corrector().fit(source, target)
    assert np.array_equal(fix.transform(target), target)
    assert "constant in the target only: column 0" in fix.report().corrected


@each_seed
def test_a_sorted_column_is_a_measurement(seed):
    source, truth = (own[np.argsort(own[:, 0])] for own in normal(seed))
    target = truth + np.array([273.15, 0, 0, 0, 0])
    assert np.abs(corrected(source, target) - truth).max() < 1.5
    assert r2(regressed(source, source[:, 0], target), truth[:, 0]) > 0.97


@each_seed
def test_a_counter_of_rows_sorted_by_class_is_left_out(seed):
    source, target = normal(seed)
    y = np.arange(1000) // 500
    source[:, 0], target[:, 0] = np.arange(2000).reshape(2, -1)
    for table in (source, target):
        table[:, 1] += 40 * y
    assert kcov.AlignedClassifier().fit(source, y, target).score(target, y) > 0.95


@each_seed
def test_ids_are_left_unchanged(seed):
    source, target = normal(seed)
    source[:, 0], target[:, 0] = np.random.default_rng(seed).permuted(
        np.arange(1, 2001).reshape(2, -1), axis=1
    )
    assert np.array_equal(corrected(source, target), target)
    assert np.allclose(corrected(source, target, columns=[0])[:, 0], target[:, 0] - 1000)


@each_seed
@pytest.mark.parametrize(("first", "count", "moved"), [(10001, 40, 50600), (0, 2, 1), (0, 4, 1)])
def test_whole_numbers_that_may_be_codes_move_only_if_they_are_named(seed, first, count, moved):
    tables = source, truth = normal(seed)
    tables[:, :, 0] = first + np.random.default_rng(seed).integers(count, size=(2, 1000))
    target = truth + np.array([moved, 0, 0, 0, 0])
    with pytest.warns(kcov.KcovWarning, match="column 0 moved as codes would.*columns="):
        assert np.array_equal(corrected(source, target), target)
    assert np.abs(corrected(source, target, columns=[0]) - truth).max() <= 0.04 * count * (count > 2)


@each_seed
def test_a_flag_with_two_other_values_means_the_same_to_a_learner(seed):
    tables = source, truth = normal(seed)
    tables[:, :, 0] = tables[:, :, 0] > 75
    predicted = regressed(source, 50 * source[:, 0] + source[:, 1], truth + np.array([1, 0, 0, 0, 0]))
    assert r2(predicted, 50 * truth[:, 0] + truth[:, 1]) > 0.99


@each_seed
@pytest.mark.parametrize("width", [1, 5])
@pytest.mark.parametrize("fault", ["half the rows", "sign"])
def test_a_column_that_no_line_fits_is_left_and_named(seed, fault, width):
    tables = source, target = normal(seed)[:, :, :width]
    if fault == "sign":
        tables[:, :, 0] = np.exp(tables[:, :, 0] / 10 - 7) * [[1], [-1]]
    else:
        target[::2, 0] *= 2.2
    with pytest.warns(kcov.KcovWarning, match="no gain and offset fit the change in column 0"):
        fix = kcov.Corrector().fit(source, target)
    assert np.array_equal(fix.transform(target), target)
    assert "Left unchanged, as no gain and offset fit: column 0" in fix.report().corrected
    assert fix.report().trust < 0.75


@each_seed
def test_a_swap_is_named(seed):
    source, truth = normal(seed) * [1, 1, 1, 2, 1]
    target = truth[:, [3, 1, 2, 0, 4]]
    with pytest.warns(kcov.KcovWarning, match="column 0 and column 3 seem to have been swapped"):
        fix = kcov.Corrector().fit(source, target)
    assert np.array_equal(fix.transform(target), target)
    assert fix.report().trust < 0.5
    with pytest.warns(kcov.KcovWarning, match="swapped"):
        assert r2(regressed(source, source[:, 0], target), truth[:, 0]) > 0.99


def test_the_gain_of_lognormal_prices():
    errors = []
    for seed in range(20):
        source, truth = np.exp(normal(seed)[:, :, :3] / 5 - 11)  # lognormal(3, 2)
        ratios = corrected(source, truth * [100, 1, 1]) / truth
        assert np.allclose(ratios, ratios[0])
        errors.append(abs(ratios[0, 0] - 1))
    assert np.mean(errors) < 0.1


@each_seed
@doubt_aside
@pytest.mark.parametrize(("zeros", "gain"), [(0.4, 1), (0.7, 25.4), (0.4, 25.4)])
def test_zeros_stay_zero(seed, zeros, gain):
    random, tables = np.random.default_rng(seed), normal(seed)
    tables[:, :, 0] = random.gamma(2, size=(2, 1000)) * (random.random((2, 1000)) > [[0.7], [zeros]])
    source, truth = tables
    assert np.allclose(corrected(source, truth * [gain, 1, 1, 1, 1]), truth, rtol=0.2 * (gain > 1), atol=0)


@each_seed
@doubt_aside
def test_a_change_of_unit_beside_a_drift_is_a_gain_alone(seed):
    """Bookings of one week, in which lead times are a little more even and the other columns drift."""
    random = np.random.default_rng(seed)

    def bookings(rows, week):
        lead = random.gamma(0.9 + 0.3 * week, 100 - 20 * week, rows).round() * (random.random(rows) > 0.05)
        nights = random.poisson(2 + 0.6 * week, rows)
        price = random.gamma(9, 11 + week, rows) + 5 * nights
        return np.column_stack([lead, nights, price, random.poisson(0.5 + 0.3 * week, rows), lead > 30])

    source, truth = bookings(5000, 0), bookings(600, 1)
    found = corrected(source, truth * [24, 1, 1, 1, 1])
    assert np.allclose(found[:, 0], truth[:, 0], rtol=0.2, atol=0)
    assert np.array_equal(found[:, 1:], corrected(source, truth)[:, 1:])


@each_seed
@doubt_aside
@pytest.mark.parametrize("curve", [lambda x: 3 * x, np.log1p])
def test_a_prediction_never_turns_back(seed, curve):
    source, target = np.random.default_rng(seed).lognormal(size=(2, 500, 3))
    model = kcov.AlignedRegressor().fit(source, curve(source[:, 0]), target)
    far = np.ones((12, 3))
    far[:, 0] = np.geomspace(source[:, 0].max(), 1e6, 12)
    predicted = model.predict(far)
    assert np.diff(predicted).min() > -0.01 * curve(source[:, 0]).std()
    assert predicted[0] > curve(np.quantile(source[:, 0], 0.95))


def test_a_saved_corrector_holds_no_text_from_the_rows(tmp_path):
    pd, random = pytest.importorskip("pandas"), np.random.default_rng(0)
    source, target = (
        pd.DataFrame({"size": random.normal(9, 1, 400) * gain, "mail": random.choice(people, 400)})
        for gain, people in ((1, ["ann@private.example", "bo@private.example"]), (60, ["bo@private.example"]))
    )
    fix = kcov.Corrector().fit(source, target)
    fix.save(tmp_path / "fix.npz")
    with zipfile.ZipFile(tmp_path / "fix.npz") as file:
        kept = b"".join(map(file.read, file.namelist())) + pickle.dumps(fix)
    assert b"private" not in kept.replace(b"\0", b"")
    assert "mail" in fix.report().moved
    assert kcov.load(tmp_path / "fix.npz").transform(target).mail.equals(target.mail)

"""Paired `Corrector` on made spectra, whose true values and plain corrections are the oracles."""

import pickle

import numpy as np
import pytest
from sklearn.cross_decomposition import PLSRegression

import kcov

each_seed = pytest.mark.parametrize("seed", range(3))
PEAKS = np.linspace(0.15, 0.85, 5)[:, None]


def bands(channels, move=0.0, width=0.05):
    return np.exp(-0.5 * ((np.linspace(0, 1, channels) - PEAKS - move) / width) ** 2)


def scans(random, first, second, noise=0.002):
    """The contents of 300 items, and their spectra on two instruments with these bands."""
    contents = random.uniform(0.5, 1.5, (300, 5))
    return contents, *(
        contents @ own + random.normal(0, noise, (300, own.shape[1])) for own in (first, second)
    )


def corrector(source, target, count, **settings):
    return kcov.Corrector(**settings).fit(source[:count], target[:count], paired=True)


def rms(errors):
    return np.sqrt(np.mean(errors**2))


@pytest.mark.parametrize("height", [0.05, 0.005])
def test_a_shift_shows_through_each_scans_own_baseline(height):
    ours, plain = [], []
    for seed in range(8):
        random = np.random.default_rng(seed)
        contents, source, target = scans(random, bands(100), bands(100), noise=0.005)
        source, target = np.array([source, target]) + random.normal(0, 0.3, (2, 300, 1))
        target += height * np.sin(14 * np.linspace(0, 1, 100))
        model = PLSRegression(6, scale=False).fit(source, contents[:, 0])
        centred = target + (source - target)[:10].mean(axis=0)
        for errors, rows in ((ours, corrector(source, target, 10).transform(target)), (plain, centred)):
            errors.append(rms(model.predict(rows).ravel() - contents[:, 0]))
    assert np.mean(ours) < 1.05 * np.mean(plain)


@each_seed
@pytest.mark.parametrize("baseline", [0, 0.3])
def test_equal_instruments_need_no_correction(seed, baseline):
    random = np.random.default_rng(seed)
    source, target = np.array(scans(random, bands(100), bands(100))[1:])
    source, target = np.array([source, target]) + random.normal(0, baseline, (2, 300, 1))
    assert corrector(source, target, 10).transform(target).tobytes() == target.tobytes()


@each_seed
@pytest.mark.parametrize(("channels", "count"), [(200, 10), (128, 20), (333, 20)])
def test_bands_that_move_and_widen_come_back_on_the_sources_channels(seed, channels, count):
    _, source, target = scans(np.random.default_rng(seed), bands(200), bands(channels, 3 / 200, 1.15 * 0.05))
    corrected = corrector(source, target, count).transform(target[count:])
    assert corrected.shape == (300 - count, 200)
    assert rms(corrected - source[count:]) < 0.005  # the noise of two scans is 0.003


def test_wavelengths_place_the_channels_for_more_bands_than_standards(tmp_path):
    pd = pytest.importorskip("pandas")
    random, grids = np.random.default_rng(0), (np.arange(500.0, 700), np.arange(760.5, 450, -1.5))
    contents, peaks = random.uniform(0.5, 1.5, (40, 20)), np.linspace(500, 700, 20)[:, None]
    source, target = (pd.DataFrame(contents @ np.exp(-(((g - peaks) / 12) ** 2)), columns=g) for g in grids)
    target = (target + 0.5).set_axis(np.arange(40) + 100)
    fix = corrector(source, target, 6)
    corrected = fix.transform(target)
    assert rms(corrected.to_numpy() - source.to_numpy()) < 0.002  # what straight lines between channels miss
    assert corrected.index.equals(target.index)
    assert corrected.columns.astype(float).tolist() == grids[0].tolist()
    assert "207 channels to the source's 200" in fix.report().corrected
    fix.save(tmp_path / "fix.npz")
    for twin in (kcov.load(tmp_path / "fix.npz"), pickle.loads(pickle.dumps(fix))):
        assert twin.transform(target).equals(corrected)


def test_each_instrument_with_other_channels_has_its_own_map():
    _, source, target = scans(np.random.default_rng(0), bands(60), bands(40, 0.02))
    units = np.arange(300) % 2
    target *= 1 + units[:, None]
    fix = kcov.Corrector().fit(source[:40], target[:40], target_groups=units[:40], paired=True)
    assert rms(fix.transform(target, units) - source) < 0.005
    assert fix.transform(target[:0], 0).shape == (0, 60)


def test_unrelated_columns_in_other_units_are_regressed():
    random = np.random.default_rng(0)
    source = random.normal(size=(200, 3))
    target = 1000 * (source @ random.normal(size=(3, 8)) + random.normal(0, 0.01, (200, 8)))
    assert rms(corrector(source, target, 30).transform(target) - source) < 0.02


def test_other_channels_take_only_numbers_and_no_columns():
    pd = pytest.importorskip("pandas")
    _, source, target = scans(np.random.default_rng(0), bands(20), bands(10))
    with pytest.raises(ValueError, match="columns cannot be given"):
        corrector(source, target, 10, columns=[0])
    with pytest.raises(ValueError, match="must then all be numbers, but X_target"):
        corrector(source, pd.DataFrame(target).assign(site="a"), 10)
    with pytest.raises(ValueError, match="has 10 features"):
        kcov.Corrector().fit(source, target)


@each_seed
@pytest.mark.parametrize("kind", ["table", "spectra"])
def test_a_channel_that_is_blank_in_all_standards_is_left(seed, kind):
    random = np.random.default_rng(seed)
    truth = random.normal(5, 1, (60, 6)) if kind == "table" else random.uniform(1, 3, (60, 5)) @ bands(50)
    truth[:30, 3], truth[30:, 3] = 0, 5
    gains = np.where(np.arange(truth.shape[1]) == 3, 1, 1.2)
    source, target = (
        rows + random.normal(0, s, truth.shape) for rows, s in ((truth, 0.01), (gains * truth, 0.03))
    )
    target[:, 3] += (source - target)[:30, 3].mean()  # no offset by chance
    corrected = corrector(source, target, 30).transform(target[30:])
    assert np.array_equal(corrected[:, 3], target[30:, 3])
    assert rms(corrected - truth[30:]) < 0.035


@each_seed
@pytest.mark.parametrize(("bad", "gain"), [([7], 1), ([2, 11], 1), ([7], 1.3)])
def test_a_standard_that_disagrees_is_named_and_left_out(seed, bad, gain):
    _, source, truth = scans(np.random.default_rng(seed), bands(100), bands(100), noise=0.075)
    target = gain * truth + np.linspace(0, 1, 100)
    read = target.copy()
    read[bad] -= 3
    with pytest.warns(
        kcov.KcovWarning, match=f"left out of the fit: {', '.join(f'row {at}' for at in bad)}($|;)"
    ):
        fix = corrector(source, read, 16)
    median = target + np.median((source - read)[:16], axis=0)
    assert rms(fix.transform(target) - source) < 1.02 * rms(median - source)


@each_seed
def test_an_unusual_standard_that_agrees_is_kept(seed):
    random = np.random.default_rng(seed)
    truth = random.normal(10, 1, (12, 6))
    truth[0] += 20
    source, target = np.array([truth, 2 * truth]) + random.normal(0, 0.02, (2, 12, 6))
    assert rms(corrector(source, target, 12).transform(target) - truth) < 0.03


@pytest.mark.parametrize("correction", ["centre", "standardise"])
def test_a_forced_correction_is_obeyed(correction):
    source, target = scans(np.random.default_rng(0), bands(30), 1.2 * bands(30))[1:]
    corrected = corrector(source, target, 300, correction=correction).transform(target)
    np.testing.assert_allclose(corrected.mean(axis=0), source.mean(axis=0))
    np.testing.assert_allclose(
        corrected.std(axis=0), (target if correction == "centre" else source).std(axis=0)
    )


@pytest.mark.parametrize("count", [3, 4, 5])
def test_the_fewest_pairs_find_a_change_of_unit(count):
    source = np.random.default_rng(0).normal(10, 2, (50, 3))
    target = source * [1, 1000, 1]
    np.testing.assert_allclose(corrector(source, target, count).transform(target), source)


@pytest.mark.parametrize("count", [3, 4, 5])
def test_the_fewest_pairs_find_a_plain_offset(count):
    _, source, target = scans(np.random.default_rng(0), bands(100), bands(100))
    assert rms(corrector(source, target + 0.2, count).transform(target + 0.2) - source) < 0.005

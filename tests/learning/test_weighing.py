"""Shifts on which the weights, the trust or the report can mislead, each beside what is right."""

import json
import re
import warnings

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

import kcov

quietly = pytest.mark.filterwarnings("ignore:trust")


def classes(random, count, mix, gap=2.5, width=6):
    y = random.choice(len(mix), count, p=mix)
    return random.normal(size=(count, width)) + gap * np.eye(width)[y], y


def spectra(random, count=150):
    """Absorbances of three bands on 60 channels, and the first band's content."""
    contents = random.normal([0.8, 0.5, 0.3], 0.05, (count, 3))
    bands = np.exp(-(((np.linspace(0, 1, 60) - [[0.3], [0.5], [0.8]]) / 0.12) ** 2))
    return 0.1 + contents @ bands + random.normal(0, 0.001, (count, 60)), contents[:, 0]


@quietly
def test_a_small_drift_among_overlapping_classes_is_no_new_mix():
    leads = []
    for seed in range(4):
        random = np.random.default_rng(seed)
        stances, y = random.lognormal(0, 0.35, (3, 600)), random.choice(3, (2, 500), p=[0.55, 0.25, 0.2])
        topics = random.lognormal(0, 1.2, (2, 1, 600))  # each domain has words of its own
        Xs, Xt = (
            normalize(sp.csr_array(np.log1p(own))) for own in random.poisson(0.01 * topics * stances[y])
        )
        unadapted = kcov.AlignedClassifier(correction="none", target_mix="same").fit(Xs, y[0], Xt)
        leads.append(kcov.AlignedClassifier().fit(Xs, y[0], Xt).score(Xt, y[1]) - unadapted.score(Xt, y[1]))
    assert np.mean(leads) > -0.01
    assert min(leads) > -0.05


@quietly
@pytest.mark.parametrize("offset", [0, 0.5])
def test_equally_many_labels_of_each_class_say_nothing_of_the_mix(offset):
    leads = []
    for seed in range(5):
        random = np.random.default_rng(seed)
        (Xs, y), (Xt, truth) = (classes(random, 500, [0.92, 0.08], gap=1) for _ in range(2))
        Xt += offset * random.normal(size=6)
        known = np.concatenate([np.flatnonzero(truth == label)[:2] for label in (0, 1)])
        model = kcov.AlignedClassifier().fit(Xs, y, Xt)
        taught = model.adapt(Xt, X_labelled=Xt[known], y_labelled=truth[known])
        leads.append(taught.score(Xt, truth) - model.score(Xt, truth))
        assert taught.target_mix_[1] < model.target_mix_[1] + 0.05
    assert np.mean(leads) > -0.01


@quietly
def test_two_labels_a_class_show_where_each_class_went():
    """The peer is a linear model in which the labelled rows have a third of the weight."""
    leads = []
    for seed in range(3):
        random, y = np.random.default_rng(seed), np.arange(400) % 10
        centres, moves = 0.4 * random.normal(size=(2, 10, 30))
        Xs, Xt = (own[y] + random.normal(size=(400, 30)) for own in (centres, centres + 1.3 * moves))
        weights = np.repeat([1, 10], [400, 20])
        peer = LogisticRegression().fit(np.vstack([Xs, Xt[:20]]), np.append(y, y[:20]), weights)
        model = kcov.AlignedClassifier().fit(Xs, y, Xt[20:], X_labelled=Xt[:20], y_labelled=y[:20])
        leads.append(model.score(Xt[20:], y[20:]) - peer.score(Xt[20:], y[20:]))
    assert np.mean(leads) > 0.1


@quietly
@pytest.mark.parametrize(("mix", "gap"), [([0.5, 0.5], 1), ([0.9, 0.1], 1.5), ([0.25] * 4, 2)], ids=str)
def test_trust_is_the_accuracy_without_a_shift(mix, gap):
    errors = []
    for seed in range(4):
        random = np.random.default_rng(seed)
        (Xs, y), (Xt, truth) = (classes(random, 500, mix, gap) for _ in range(2))
        model = kcov.AlignedClassifier().fit(Xs, y, Xt)
        errors.append(model.report().trust - model.score(Xt, truth))
        assert model.score(Xt, truth) > LogisticRegression().fit(Xs, y).score(Xt, truth) - 0.03
    assert abs(np.mean(errors)) < 0.03


@pytest.mark.parametrize("seed", range(3))
def test_transmittance_in_place_of_absorbance_is_not_trusted(seed):
    random = np.random.default_rng(seed)
    (Xs, y), (Xt, truth) = spectra(random), spectra(random)
    with pytest.warns(kcov.KcovWarning, match="trust.*upside down"):
        model = kcov.AlignedRegressor().fit(Xs, y, 10**-Xt)
    assert model.report().trust < 0.5
    brighter = model.adapt(1.3 * Xt + 0.2)
    assert min(brighter.score(1.3 * Xt + 0.2, truth), brighter.report().trust) > 0.8


@pytest.mark.parametrize("learner", [kcov.AlignedClassifier, kcov.AlignedRegressor])
def test_the_two_readings_of_a_warning_have_arguments_of_their_own(learner):
    found = []
    for seed in range(6):
        random = np.random.default_rng(seed)
        Xs, Xt = random.normal(size=(2, 250, 5))
        Xt = Xt * random.lognormal(0, 0.15 * (seed % 2), 5) + [0.7, 0.3, 0.2, 0, 0]
        with warnings.catch_warnings(record=True, action="always") as caught:
            learner().fit(Xs, Xs.sum(axis=1) > 0, Xt)
        found += [re.findall(r"if so, pass (.*?)\)", str(own.message)) for own in caught]
    assert len(pairs := [own for own in found if own]) >= 3
    assert all(first != second for first, second in pairs)


@quietly
def test_a_report_has_one_verdict_that_its_other_lines_bear_out():
    random = np.random.default_rng(0)
    (Xs, y), (Xt, _) = (classes(random, 400, [1 / 3] * 3) for _ in range(2))
    Xs[:, 5], Xt[:, 5] = np.exp(3 * Xs[:, 5]), np.exp(3 * Xt[:, 5])  # which the base predictor ranks
    model = kcov.AlignedClassifier().fit(Xs, y, Xt)
    same, drifted = model.report(), model.adapt(2 * Xt + [5, -5, 3, 0, 8, 0]).report()
    assert re.fullmatch(
        r"The target looks like the source: use the predictions.* about 0\.\d\d\.", same.verdict
    )
    assert (same.corrected, same.hypotheses) == ("Nothing.", {"nothing moved": 1})
    assert "was corrected" in drifted.verdict
    assert str(drifted).startswith(f"Verdict:    {drifted.verdict[:40]}")

    model.correction = "none"
    selected = model.adapt(Xt[Xt[:, 4] > 0]).report()
    assert "another population" in selected.verdict
    assert selected.moved.startswith("The features differ. Most of all, column 4")
    assert "nothing moved" not in selected.hypotheses
    assert selected.corrected == "Nothing."


@quietly
def test_a_report_names_the_classes_that_gained_lost_and_moved():
    random, names = np.random.default_rng(0), np.array(["ash", "elm", "oak"])
    (Xs, y), (Xt, _) = (
        classes(random, 450, [1 / 3] * 3, 5),
        classes(random, 450, [0.6, 1 / 3, 0.4 - 1 / 3], 5),
    )
    model = kcov.AlignedClassifier(correction="none").fit(Xs, names[y], Xt)
    assert re.search(
        r"gained: ash \((2|3)\d% to (5|6)\d%\)\. Classes that lost: oak \([^)]*\)\.$", model.report().moved
    )
    Xt, truth = classes(random, 450, [1 / 3] * 3, 5)
    Xt[truth == 1, 5] += 6
    assert re.search(r"Classes that moved[^:]*: elm\.", model.adapt(Xt).report().moved)


@quietly
def test_a_report_on_spectra_names_bands_and_its_page_keeps_text_as_text(tmp_path):
    pd = pytest.importorskip("pandas")
    random, columns = np.random.default_rng(0), [f"<b>{1000 + 10 * channel}" for channel in range(60)]
    (Xs, y), (Xt, _) = spectra(random), spectra(random)
    Xt[:, 20:31] += 0.3
    report = (
        kcov.AlignedRegressor()
        .fit(pd.DataFrame(Xs, columns=columns), y, pd.DataFrame(Xt, columns=columns))
        .report()
    )
    assert "Most of all, the band of columns '<b>1200' to '<b>1300'" in report.moved
    found = json.loads(json.dumps(report.to_dict(), allow_nan=False))
    assert (found["verdict"], found["trust"]) == (report.verdict, report.trust)
    assert {own["column"] for own in found["columns"]} >= set(columns[20:31])
    report.to_html(tmp_path / "report.html")
    assert "&lt;b&gt;1200" in (page := (tmp_path / "report.html").read_text())
    assert "<b>1" not in page

"""What the classifier takes and gives beside rows and labels."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from sklearn.datasets import load_digits, make_blobs
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import scale
from support import assert_close

import kcov

X, Y = make_blobs(900, 6, centers=4, cluster_std=2.5, random_state=3)
XS, YS, XT, YT = X[:300], Y[:300], 1.4 * X[600:] + 4, Y[600:]


def digits_and_blurred():
    images, labels = load_digits(return_X_y=True)
    blurred = 0.6 * gaussian_filter(images.reshape(-1, 8, 8), (0, 0.9, 0.9)).reshape(-1, 64) + 3
    return images, labels, blurred


@pytest.fixture(scope="module")
def model():
    return kcov.AlignedClassifier().fit(XS, YS, XT)


@pytest.mark.filterwarnings("ignore:trust")
def test_a_known_mix_is_used_and_a_class_with_no_share_is_never_predicted():
    kept = YT < 2
    known = kcov.AlignedClassifier(target_mix={0: 3, 1: 3, 2: 0}).fit(XS, YS, XT[kept])
    same = kcov.AlignedClassifier(target_mix="same").fit(XS, YS, XT[kept])
    assert known.target_mix_.tolist() == [0.5, 0.5, 0, 0]
    assert_close(same.target_mix_, np.bincount(YS) / 300)
    assert known.score(XT[kept], YT[kept]) > max(0.9, same.score(XT[kept], YT[kept]))
    assert (set(known.predict(XT)), set(known.predict(XS, "source"))) == ({0, 1}, {0, 1, 2, 3})


@pytest.mark.parametrize(
    "mix", ["other", None, [0.5, 0.5], {"0": 1}, {0: -1}, {0: np.nan}, {0: 0}, {}], ids=str
)
def test_a_bad_mix(mix):
    with pytest.raises((ValueError, TypeError), match="target_mix"):
        kcov.AlignedClassifier(target_mix=mix).fit(XS, YS, XT)


def test_weights_count_as_repeats_and_rows_of_weight_zero_as_absent():
    times = np.arange(300) % 3
    spoilt = np.where(times, YS, (YS + 1) % 4)
    weighted = kcov.AlignedClassifier().fit(XS, spoilt, XT, source_weight=times, target_weight=times)
    repeated = kcov.AlignedClassifier().fit(*(np.repeat(part, times, axis=0) for part in (XS, YS, XT)))
    assert weighted.adapted_
    assert_close(weighted.predict_proba(XT), repeated.predict_proba(XT), 1e-5)
    assert weighted.score(XT, YT, sample_weight=times) == pytest.approx(
        np.average(weighted.predict(XT) == YT, weights=times)
    )


def test_the_decision_function_gives_the_probabilities(model):
    assert_close(np.exp(model.decision_function(XT)), model.predict_proba(XT))
    binary = kcov.AlignedClassifier().fit(XS, YS < 2, XT)
    assert_close(1 / (1 + np.exp(-binary.decision_function(XT))), binary.predict_proba(XT)[:, 1])


def test_many_rows_get_the_labels_of_a_few(model):
    assert np.array_equal(model.predict(np.tile(XT, (60, 1))), np.tile(model.predict(XT), 60))


def test_transform_puts_each_class_of_both_domains_in_one_place(model):
    source, target = (
        np.array([Z[y == label].mean(0) for label in range(4)])
        for Z, y in ((model.transform(XS, "source"), YS), (model.transform(XT), YT))
    )
    assert np.linalg.norm(source[:, None] - target, axis=2).argmin(axis=1).tolist() == [0, 1, 2, 3]
    assert np.linalg.norm(source - target) < 0.4 * np.linalg.norm(target)


@pytest.mark.filterwarnings("ignore:trust")
def test_novelty_marks_a_class_that_the_source_lacks_and_far_rows(model):
    lacking = kcov.AlignedClassifier().fit(XS[YS > 0], YS[YS > 0], XT)
    assert roc_auc_score(YT == 0, lacking.novelty(XT)) > 0.75
    assert model.novelty(XT[:20] + 100).min() > np.quantile(model.novelty(XT), 0.95)
    assert np.median(model.novelty(X[300:600], "source")) == pytest.approx(1, abs=0.15)


@pytest.mark.filterwarnings("ignore:trust")
def test_novelty_beats_the_distance_to_the_source_on_fitted_and_on_new_rows():
    images, labels, blurred = digits_and_blurred()
    ours, plain = [], []
    for unseen in (3, 5, 8, 9):
        kept = np.flatnonzero(labels[:1500:3] != unseen) * 3
        found = kcov.AlignedClassifier().fit(images[kept], labels[kept], blurred[1:1500:3])
        nearest = NearestNeighbors().fit(scale(images[kept]))
        for rows in (slice(1, 1500, 3), slice(2, 1500, 3)):
            distances = nearest.kneighbors(scale(blurred[rows]))[0].mean(axis=1)
            ours.append(roc_auc_score(labels[rows] == unseen, found.novelty(blurred[rows])))
            plain.append(roc_auc_score(labels[rows] == unseen, distances))
    assert np.mean(ours) > max(0.95, np.mean(plain) + 0.05)


@pytest.mark.filterwarnings("ignore:trust")
def test_known_classes_that_fill_the_target_do_not_pass_for_new():
    images, labels, blurred = digits_and_blurred()
    areas = []
    for unseen in (1, 3, 5):
        kept, shown = (
            labels[:600] != unseen,
            600 + np.flatnonzero(np.isin(labels[600:], unseen + np.arange(4))),
        )
        found = kcov.AlignedClassifier().fit(images[:600][kept], labels[:600][kept], blurred[shown])
        areas.append(roc_auc_score(labels[shown] == unseen, found.novelty(blurred[shown])))
    assert np.mean(areas) > 0.7


def test_a_rows_novelty_does_not_depend_on_the_others(model):
    assert_close(np.concatenate([model.novelty(row[None]) for row in XT[:9]]), model.novelty(XT)[:9])


def test_the_report_and_the_confidence_are_near_the_truth(model):
    report, right = model.report(), model.score(XT, YT)
    assert abs(report.trust - right) < 0.15
    assert abs(model.predict_proba(XT).max(axis=1).mean() - right) < 0.15
    assert_close(np.array([report.target_mix[label] for label in range(4)]), np.bincount(YT) / 300, 0.15)
    assert "features differ" in str(report)
    assert "no change" in kcov.AlignedClassifier().fit(XS, YS, X[600:]).report().moved


def test_labels_that_say_nothing_get_a_warning():
    with pytest.warns(kcov.KcovWarning, match="trust"):
        found = kcov.AlignedClassifier().fit(XS, np.arange(300) % 2, XT)
    assert found.report().trust < 0.3


def test_sources_are_matched_and_a_shuffled_one_is_left_out():
    sites = np.repeat(["a", "b", "c"], 200)
    sources, y = X[:600] + np.repeat([0, 7, -5], 200)[:, None] * [1, -1, 1, 0, 0, 1], Y[:600].copy()
    clean = kcov.AlignedClassifier().fit(sources, y, XT, source_groups=sites)
    y[400:] = np.random.default_rng(0).permutation(y[400:])
    spoilt = kcov.AlignedClassifier().fit(sources, y, XT, source_groups=sites)
    assert spoilt.report().source_shares == pytest.approx({"a": 0.5, "b": 0.5, "c": 0})
    assert spoilt.score(XT, YT) > clean.score(XT, YT) - 0.02 > 0.88
    assert clean.score(sources[200:400], y[200:400], "b") > 0.9
    with pytest.raises(ValueError, match="'a', 'b', 'c', 'target'"):
        clean.predict(XT, "source")


def test_a_source_of_one_row():
    found = kcov.AlignedClassifier().fit(XS, YS, XT, source_groups=np.arange(300) == 0)
    assert found.score(XT, YT) > 0.9


@pytest.mark.filterwarnings("ignore:trust")
def test_labelled_rows_undo_a_shift_that_no_alignment_can():
    mirrored = -X[600:]
    known = np.concatenate([np.flatnonzero(label == YT)[:3] for label in range(4)])
    found = kcov.AlignedClassifier().fit(XS, YS, mirrored, X_labelled=mirrored[known], y_labelled=YT[known])
    assert (
        found.score(mirrored, YT)
        > 0.8
        > 0.5
        > kcov.AlignedClassifier().fit(XS, YS, mirrored).score(mirrored, YT)
    )


@pytest.mark.filterwarnings("ignore:trust")
@pytest.mark.parametrize("target", [XT, X[600:]], ids=["shifted", "unshifted"])
@pytest.mark.parametrize("taught", [[1], [0, 1, 2, 3]], ids=str)
def test_a_labelled_class_that_no_source_has(target, taught):
    names, known = (
        np.array(["a", "bb", "c", "d"]),
        np.concatenate([np.flatnonzero(k == YT)[:4] for k in taught]),
    )
    extras = {"X_labelled": target[known], "y_labelled": names[YT[known]]}
    found = kcov.AlignedClassifier().fit(XS[YS != 1], names[YS[YS != 1]].tolist(), target, **extras)
    assert found.classes_.tolist() == names.tolist()
    assert np.mean(found.predict(target[YT == 1]) == "bb") > 0.7
    assert found.score(target, names[YT]) > 0.8


@pytest.mark.parametrize(
    ("extras", "named"),
    [
        ({"source_groups": [0, 1]}, "source_groups"),
        ({"source_groups": ["target"] * 300}, "source_groups"),
        ({"X_labelled": XT[:3]}, "y_labelled"),
        ({"X_labelled": XT[:3], "y_labelled": [0, 1]}, "y_labelled"),
        ({"X_labelled": XT[:2], "y_labelled": ["0", "1"]}, "y_labelled"),
        ({"X_labelled": XT[:2] * np.inf, "y_labelled": [0, 1]}, "X_labelled"),
        ({"target_weight": -np.ones(300)}, "target_weight"),
    ],
)
def test_bad_arguments_are_named_and_leave_the_fit(model, extras, named):
    before = model.predict_proba(XT[:5])
    with pytest.raises(ValueError, match=named):
        model.fit(XS, YS, XT, **extras)
    assert np.array_equal(model.predict_proba(XT[:5]), before)


@pytest.mark.filterwarnings("ignore:trust")
def test_a_model_with_every_part_saves_and_pickles(tmp_path):
    units, extras = np.geomspace(1, 1e4, 6), {"source_groups": np.arange(300) % 2, "y_labelled": YT[:9]}
    found = kcov.AlignedClassifier(target_mix=dict(zip(np.arange(4), [1, 2, 2, 1], strict=True)))
    found.fit(XS * units, YS, new := XT * units, X_labelled=new[:9], **extras).save(tmp_path / "model")
    for again in (kcov.load(tmp_path / "model"), pickle.loads(pickle.dumps(found))):
        assert (again.target_mix, again.report()) == (found.target_mix, found.report())
        for method in ("predict_proba", "transform", "novelty"):
            for domain in (1, "target"):
                assert np.array_equal(
                    getattr(again, method)(new, domain), getattr(found, method)(new, domain)
                )


def test_a_released_model_says_to_refit_for_what_it_lacks():
    old, rows = kcov.load(Path(__file__).parents[1] / "fixtures/v1/classifier_aligned.npz"), np.eye(4)
    assert_close(old.decision_function(rows), np.diff(np.log(old.predict_proba(rows)))[:, 0])
    for call in (old.report, lambda: old.novelty(rows), lambda: old.transform(rows)):
        with pytest.raises(ValueError, match="refit"):
            call()

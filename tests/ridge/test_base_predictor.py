"""The base predictor on inputs that once misled it, and what must not change its result."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.linear_model import LogisticRegression, Ridge, RidgeCV
from sklearn.metrics import r2_score, roc_auc_score
from source_only import SourceOnly
from support import assert_close

from kcov._ridge import landmarks


@pytest.fixture
def few_landmarks(monkeypatch):
    """Quick fits, which choose their landmarks and their precision as the larger ones do."""
    monkeypatch.setattr("kcov._ridge.base._MOST_LANDMARKS", 512)


def support_of(model):
    return (
        next(t.body for t in model.base.members[0].function.nested_terms() if hasattr(t.body, "offset"))
        .terms[0]
        .support
    )


def coarse_table(seed, count):
    """Six whole-number columns in which most rows repeat another, and classes that lean weakly on two."""
    random = np.random.default_rng(seed)
    X = np.minimum(random.geometric(0.35, (count, 6)), [8, 2, 2, 12, 4, 12]).astype(float)
    logits = np.log([0.4, 0.01, 0.3, 0.29]) + (X[:, [0, 3]] - 2.8) @ [[0.4, 0, -0.3, 0], [0, 0, 0.3, -0.3]]
    return X, (logits + random.gumbel(size=(count, 4))).argmax(axis=1)


def smooth(count, width=6, noise=0.3, seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(count, width))
    return X, X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]) + noise * random.normal(size=count)


@pytest.mark.parametrize(("seed", "count"), [(0, 8000), (1, 8000), (2, 1500), (3, 600)])
def test_equal_rows_of_a_coarse_table_are_no_replicates(seed, count):
    (X, y), (new, truth) = coarse_table(seed, count), coarse_table(100, 8000)
    model = SourceOnly(X, y)
    assert not model.source.replicated
    assert (
        np.mean(model.predict(new) == truth)
        > LogisticRegression(max_iter=500).fit(X, y).score(new, truth) - 0.02
    )


@pytest.mark.parametrize("kernel", ["auto", "exponential", "laplacian", "poly", "cosine", "chi2", "linear"])
def test_a_few_distinct_rows_are_no_fault_of_a_named_kernel(kernel):
    cells = np.random.default_rng(0).lognormal(0, 3, (12, 3))
    places = np.arange(360) % 12
    assert (
        r2_score(places % 2, SourceOnly(cells[places], places % 2.0, kernel=kernel).predict(cells[places]))
        > 0
    )


@pytest.mark.parametrize(("specimens", "scans"), [(150, 3), (1000, 3), (2500, 2)])
def test_replicate_scans_do_not_vouch_for_each_other(specimens, scans):
    random = np.random.default_rng(0)
    X, y = random.normal(size=(specimens, 30)).repeat(scans, 0), random.normal(size=specimens).repeat(scans)
    base = SourceOnly(X + 0.05 * random.normal(size=X.shape), y).base
    assert min(member.error for member in base.members) > 0.95


@pytest.mark.parametrize(("count", "width", "classes"), [(60, 2, 3), (120, 10, 4), (500, 2, 5), (3000, 1, 6)])
def test_held_out_scores_of_noise_do_not_give_the_labels_away(count, width, classes):
    for seed in range(3):
        random = np.random.default_rng(seed)
        base = SourceOnly(random.normal(size=(count, width)), random.integers(classes, size=count)).base
        for member in base.members:
            right = np.mean(member.left_out.argmax(axis=1) == base.held.labels)
            assert right < 1 / classes + 3 * np.sqrt(0.25 / base.held.count)


def test_a_few_rows_of_noise_predict_little_but_their_mean():
    random, scores = np.random.default_rng(0), []
    for _ in range(10):
        X, y = random.normal(size=(2080, 5)), random.normal(size=2080)
        scores.append(r2_score(y[80:], SourceOnly(X[:80], y[:80]).predict(X[80:])))
    assert np.mean(scores) > -3 / 80  # the mean alone costs 1 / 80


def test_copies_beside_an_id_do_not_vouch_for_each_other():
    random = np.random.default_rng(0)
    X, y = random.poisson(2, (150, 3)).repeat(3, 0), random.normal(size=150).repeat(3)
    assert SourceOnly(np.column_stack([random.permutation(450), X]), y).base.members[0].error > 0.95


@pytest.mark.parametrize("seed", range(3))
def test_a_rare_class_is_ranked_as_by_a_logistic_regression(seed):
    random, y = np.random.default_rng(seed), np.arange(16_500) % 100 == 0
    X = random.normal(size=(len(y), 8)) + 0.8 * y[:, None]
    found = SourceOnly(X[:1500], y[:1500]).probabilities(X[1500:])[:, 1]
    peer = LogisticRegression().fit(X[:1500], y[:1500]).decision_function(X[1500:])
    assert roc_auc_score(y[1500:], found) > roc_auc_score(y[1500:], peer) - 0.02


@pytest.mark.parametrize(("seed", "count"), [(0, 2000), (1, 900), (2, 4000)])
def test_hundreds_of_levels_each_get_their_effect(seed, count):
    random = np.random.default_rng(seed)
    codes, x = random.integers(500, size=count + 1000), random.normal(size=count + 1000)
    y = random.normal(size=500)[codes] + x + 0.2 * random.normal(size=len(x))
    X, one_hot = pd.DataFrame({"x": x, "shop": codes.astype(str)}), np.column_stack([x, np.eye(500)[codes]])
    peer = Ridge(0.05).fit(one_hot[:count], y[:count]).score(one_hot[count:], y[count:])
    assert r2_score(y[count:], SourceOnly(X[:count], y[:count]).predict(X[count:])) > peer - 0.03


@pytest.mark.parametrize(("seed", "count"), [(0, 300), (1, 1000), (2, 3000)])
def test_a_positive_answer_with_a_long_tail(seed, count, few_landmarks):
    random = np.random.default_rng(seed)
    X = random.normal(size=(count + 1000, 5))
    y = np.exp(X[:, :3].sum(axis=1) + 0.3 * random.normal(size=len(X)))
    predicted = SourceOnly(X[:count], y[:count]).predict(X[count:])
    assert predicted.min() > 0
    assert np.median(np.abs(predicted / y[count:] - 1)) < 0.3


def test_a_long_tail_that_is_linear_in_a_column_keeps_its_line():
    X = np.random.default_rng(0).lognormal(size=(500, 3))
    assert_close(SourceOnly(X, 3 * X[:, 0] + 1).predict(np.array([[40.0, 1, 1]]), member=1), 121, 1e-4)


def test_landmarks_grow_only_while_they_help():
    X, y = smooth(4000, 3, noise=0.2)
    noise = np.random.default_rng(1).normal(size=4000)
    assert (
        support_of(SourceOnly(X, X[:, 0] + noise)).count <= 512 < support_of(SourceOnly(X, np.sin(y))).count
    )


def test_landmarks_that_are_given_are_used():
    X, y = smooth(2500)
    assert support_of(SourceOnly(X, y, landmarks=700)).count == 700
    model = SourceOnly(X, y, kernel="laplacian", gamma=0.2, landmarks=X[:30] + 0.01)
    support = support_of(model)
    assert (support.kernel.function, support.kernel.gamma, len(model.base.members)) == ("laplacian", 0.2, 1)
    assert_close(support.rows, X[:30] + 0.01)


@pytest.mark.parametrize("trial", ["far from the origin", "nearly equal landmarks", "no noise"])
def test_float32_does_not_show(trial, few_landmarks, monkeypatch):
    X, y = smooth(3500, 3, noise=0.3 * (trial != "no noise"))
    if trial == "nearly equal landmarks":
        X = X.round() + 1e-6 * X
    X += 1e9 * (trial == "far from the origin")
    chosen = SourceOnly(X[:2500], y[:2500] if trial == "no noise" else y[:2500] > 0)
    monkeypatch.setattr("kcov._ridge.base.in_single", lambda kernel, _: kernel)
    double = SourceOnly(X[:2500], y[:2500] if trial == "no noise" else y[:2500] > 0)
    values = [model.values(X[2500:]) for model in (chosen, double)]
    assert np.std(values[0] - values[1]) < 0.01 * values[1].std()


def test_a_target_without_noise_is_all_but_met():
    X = np.random.default_rng(0).normal(size=(6000, 3))
    y = np.sin(X[:, 0]) + X[:, 1] * X[:, 2]
    assert r2_score(y[5000:], SourceOnly(X[:5000], y[:5000]).predict(X[5000:])) > 0.9999


@pytest.mark.parametrize("passes", [False, True])
def test_neither_the_budget_nor_the_threads_change_a_large_fit(passes, few_landmarks, monkeypatch):
    if passes:
        monkeypatch.setattr(landmarks, "_TRAINING_BYTES", 2500 * 56)
    X, y = smooth(4000)
    first = SourceOnly(X, y > 0, n_threads=1)
    second = SourceOnly(X, y > 0, n_threads=3, max_memory=int(first.memory.size / 0.85) + 2)
    assert support_of(first).kernel.single != passes  # a map is stored in float64 after passes
    assert_close(second.values(X[:200]), first.values(X[:200]), 1e-6)


def test_a_large_fit_on_dask_is_that_on_the_array(monkeypatch):
    monkeypatch.setattr(landmarks, "_TRAINING_BYTES", 2500 * 56)
    X, y = smooth(4000)
    lazy = pytest.importorskip("dask.array").from_array(X, (1500, 6))
    assert_close(
        SourceOnly(lazy, y, landmarks=100).values(X), SourceOnly(X, y, landmarks=100).values(X), 1e-6
    )


def test_a_large_fit_on_a_gpu_is_that_on_the_host(gpu, monkeypatch):
    monkeypatch.setattr(landmarks, "_TRAINING_BYTES", 2500 * 56)
    X, y = smooth(4000)
    X = pd.DataFrame(X[:, :4]).assign(level=(X[:, 4] > 0).astype(str))
    there, here = (SourceOnly(X, y, landmarks=100, device=device).values(X) for device in (gpu, "cpu"))
    assert_close(there, here, 1e-4)


def test_weights_of_many_rows_count(few_landmarks):
    X, y = smooth(5000)
    flipped = np.arange(5000) % 2 == 1
    model = SourceOnly(X, np.where(flipped, -y, y), np.where(flipped, 1e-3, 1))
    assert r2_score(y[flipped], model.predict(X[flipped])) > 0.85


def test_much_sparse_text_gets_a_linear_model_of_all_its_rows():
    random = np.random.default_rng(0)
    X = sp.csr_array(sp.random(5000, 3000, 0.01, "csr", random_state=random))
    y = X @ random.normal(size=3000)
    peer = RidgeCV([0.1, 1], cv=2).fit(X[:4000], y[:4000]).score(X[4000:], y[4000:])
    assert r2_score(y[4000:], SourceOnly(X[:4000], y[:4000]).predict(X[4000:])) > peer - 0.05


def test_sixty_columns_of_many_levels_fit_the_default_budget():
    X = pd.DataFrame(np.random.default_rng(0).integers(120, size=(1300, 60)).astype(str))
    y = X[0].str.len() + X[1].str.len() + 0.0
    model = SourceOnly(X[:1000], y[:1000].to_numpy())
    assert model.memory.size < 0.85e9
    assert r2_score(y[1000:], model.predict(X[1000:])) > 0

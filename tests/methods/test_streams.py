import itertools
import pickle

import numpy as np
import oracle
import pytest
import scipy.sparse as sp
from support import (
    METHODS,
    aligner,
    assert_close,
    assert_same_geometry,
    domains,
    error,
    letter_kernel,
    moved,
    words,
)

import kcov

Xs, Xt = domains()
BOTH = np.vstack([moved(Xs, Xt), Xt])


def feed(model, source, target, seed, between=lambda model: model):
    """In random batches, some of one row and some of none, in random order."""
    random, batches = np.random.default_rng(seed), []
    for name, X in (("source", source), ("target", target)):
        edges = [0, 1, 1, *np.sort(random.integers(1, X.shape[0], 3)), X.shape[0]]
        batches += [(X[start:stop], name) for start, stop in itertools.pairwise(edges)]
    for index in random.permutation(len(batches)):
        model = between(model.partial_fit(*batches[index]))
    return model


def outputs(model):
    return model.transform(Xs, "source"), model.transform(Xt)


@pytest.mark.parametrize("given", [True, False])
@pytest.mark.parametrize("method", METHODS)
def test_a_stream_that_is_saved_between_batches_meets_the_oracle(method, given, tmp_path):
    def reloaded(model):
        model.save(tmp_path / "model")
        return kcov.load(tmp_path / "model")

    model = feed(
        aligner(method, 4, gamma=0.2, rho=1e-3, landmarks=BOTH if given else 200), Xs, Xt, 0, reloaded
    )
    expected = oracle.Aligned(method, (moved(Xs, Xt), Xt, Xs[:0], Xt[:0]), "rbf", 4, 1e-3, gamma=0.2)
    assert_same_geometry(outputs(model), (expected.source, expected.target))
    assert_close(model.invariant_kernel(Xs, Xt).ss, expected.ss)
    assert model.solver_ == "landmarks"


@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("kernel", oracle.KERNELS)
@pytest.mark.parametrize("center", [None, False])
def test_any_split_equals_one_fit(center, kernel, storage):
    settings = {
        "center": center,
        "kernel": kernel,
        "gamma": 0.2,
        "landmarks": BOTH[::7],
        "solver": "landmarks",
    }
    if center is False or kernel == "chi2":
        settings["landmarks"] = np.vstack([Xs, Xt])[::7]
    whole = kcov.KOT(4, **settings).fit(storage(Xs), storage(Xt))
    first, second = (feed(kcov.KOT(4, **settings), storage(Xs), storage(Xt), seed) for seed in (1, 2))
    assert_same_geometry(outputs(first), outputs(whole))
    assert_close(outputs(first), outputs(second))
    assert_close(first.captured_variance_["source"], whole.captured_variance_["source"], 0.05)


def test_a_landmark_fit_goes_on_with_weights_and_added_domains():
    settings, weights = {"gamma": 0.2, "landmarks": BOTH[::5], "solver": "landmarks"}, np.arange(40) % 3
    settings["center"] = False  # the fit's rows would decide the move
    model = kcov.KWC(4, **settings).fit(Xs[:50], Xt).partial_fit(Xs[50:], "source", sample_weight=weights)
    whole = kcov.KWC(4, **settings).fit(np.vstack([Xs[:50], Xs[50:].repeat(weights, axis=0)]), Xt)
    assert_same_geometry(outputs(model), outputs(whole))
    late = kcov.KWC(4, **settings).fit(2 * Xs, Xt)
    assert_same_geometry(
        (model.add_domain(2 * Xs, "late").transform(Xs, "late"), model.transform(Xt)), outputs(late)
    )
    with pytest.raises(ValueError, match="after add_domain"):
        model.partial_fit(Xt)


def test_covariances_of_samples_and_of_float32_rows():
    texts, model = words(30, "abcd"), kcov.KernelCovariance(3, kernel=letter_kernel)
    model.partial_fit(texts[:9]).partial_fit(texts[9:])
    assert_close(
        model.eigenvalues_,
        oracle.top(oracle.covariance(oracle.explicit_features(letter_kernel(texts, texts))), 3)[0],
    )
    single = Xt.astype(np.float32)
    model = kcov.KernelCovariance(3, kernel="linear").partial_fit(single[:30]).partial_fit(single[30:])
    assert model.transform(single).dtype == np.float32
    assert_close(model.eigenvalues_, oracle.top(oracle.covariance(Xt), 3)[0], 1e-5)


def test_the_state_stops_growing_even_if_one_domain_comes_late():
    source, target = domains(30_000, 9000, 3)
    source = source[np.argsort(source[:, 0])]  # so its first rows are no fair sample
    model, sizes = kcov.KOT(2, landmarks=40, center=True), []
    for X, name in ((source, "source"), (target, "target")):
        sizes.append([len(pickle.dumps(model.partial_fit(part, name))) for part in np.array_split(X, 15)])
    assert max(sizes[0]) < 1.01 * sizes[0][2]
    assert max(sizes[1][2:]) < 1.01 * sizes[1][2] < sizes[0][2]
    whole = kcov.KOT(2, landmarks=40, gamma=model.gamma_, center=True).fit(source, target)
    first = kcov.KOT(2, landmarks=40, gamma=model.gamma_, center=True).fit(source[:4096], target)
    sampled, expected, unfair = (m.transform(source[::99], "source") for m in (model, whole, first))
    assert error(abs(sampled), abs(expected)) < 0.15
    assert error(abs(unfair), abs(expected)) > 0.5


def test_a_refused_batch_changes_nothing():
    broken = np.where(np.arange(90)[:, None] == 80, np.inf, Xs)
    for model in (kcov.KOT(2, gamma=0.2), kcov.KOT(2, gamma=0.2, landmarks=Xt, center=False)):
        with pytest.raises(ValueError, match="seen 0 rows of the domain 'target'"):
            model.partial_fit(Xs, "source").transform(Xs)
        before = pickle.dumps(model.partial_fit(Xt))
        for cause, batch in {
            "row 80": (broken, "source"),
            "3 features": (Xs[:, :3], "source"),
            "domain must be one of 'source', 'target'": (Xs, "site"),
        }.items():
            with pytest.raises(ValueError, match=cause):
                model.partial_fit(*batch)
        assert pickle.dumps(model) == before
    for cause, model in {
        "after an exact fit": kcov.KOT(2, gamma=0.2).fit(Xs, Xt),
        'solver is "exact"': kcov.KOT(solver="exact"),
        '"mle" never does': kcov.KOT(2, gamma=0.2, covariance="mle", solver="landmarks").fit(Xs, Xt),
    }.items():
        with pytest.raises(ValueError, match=cause):
            model.partial_fit(Xt)

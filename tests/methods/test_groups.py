"""Several sources, at the fit or added later, against the oracle on each alone."""

import pickle

import numpy as np
import oracle
import pytest
import scipy.sparse as sp
from support import METHODS, aligner, assert_close, domains, letter_kernel, moved, words

import kcov

A, Xt = domains(50, 45)
SOURCES = {"a": A, "b": 1.3 * domains(40, seed=1)[0] + 0.1, 3: 0.8 * domains(30, seed=2)[0]}
ORDER = np.random.default_rng(0).permutation(90)
Xs, GROUPS = np.vstack([A, SOURCES["b"]])[ORDER], np.repeat(["a", "b"], [50, 40])[ORDER]


def assert_aligned(model, method, name, X, kernel):
    expected = oracle.Aligned(method, (moved(X, Xt), Xt, X[:0], Xt[:0]), kernel, 4, 1e-3, gamma=0.2)
    assert_close(model.transform(Xt) @ model.transform(X, name).T, expected.ts)


@pytest.mark.parametrize(
    ("kernel", "storage"), [("rbf", np.asarray), ("rbf", sp.csr_array), ("linear", np.asarray)]
)
@pytest.mark.parametrize("solver", ["exact", "landmarks"])
@pytest.mark.parametrize("method", METHODS)
def test_each_source_lands_as_it_would_alone(method, solver, kernel, storage, tmp_path):
    model = aligner(method, 4, kernel=kernel, gamma=0.2, rho=1e-3, solver=solver)
    Zs, Zt = model.fit_transform(storage(Xs), Xt, source_groups=GROUPS)
    before = [model.transform(Xs, name) for name in ("a", "b", "target")]
    assert_close((Zs, Zt), (np.where(GROUPS[:, None] == "a", *before[:2]), model.transform(Xt)))
    assert model.add_domain(SOURCES[3], np.int64(3)) is model
    model.save(tmp_path / "model")
    for copy in (model, kcov.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert np.array_equal(before, [copy.transform(Xs, name) for name in ("a", "b", "target")])
        assert list(copy.captured_variance_) == ["a", "b", 3, "target"]
        for name, X in SOURCES.items():
            assert_aligned(copy, method, name, X, kernel)


@pytest.mark.parametrize("solver", ["exact", "landmarks"])
def test_the_invariant_kernel_spans_the_groups(solver):
    model = kcov.KWC(4, gamma=0.2, rho=1e-3, solver=solver).fit(Xs, Xt, source_groups=GROUPS)
    X, names = np.vstack([Xs, SOURCES[3]]), np.append(GROUPS, ["c"] * 30)
    blocks = model.add_domain(SOURCES[3], "c").invariant_kernel(X, Xt, source_groups=names)
    centred = X.copy()
    for name in "abc":
        centred[names == name] = moved(X[names == name], Xt)
    features = oracle.explicit_features(oracle.kernel("rbf", *[np.vstack([centred, Xt])] * 2, 0.2))
    white, target = features[:120], features[120:]
    for name in "abc":
        own = white[names == name]
        ridged = oracle.covariance(own) + 1e-3 * np.eye(own.shape[1])
        white[names == name] = (own - own.mean(axis=0)) @ oracle.power(ridged, -0.5)
    assert_close(pickle.loads(pickle.dumps(blocks)).ss, white @ oracle.covariance(target) @ white.T)
    assert_close(blocks.ts[:, 90:], model.transform(Xt) @ model.transform(SOURCES[3], "c").T)
    assert_close(model.invariant_kernel(SOURCES[3], Xt, source_groups="c").ss, blocks.ss[90:, 90:])


@pytest.mark.parametrize("method", METHODS)
def test_a_landmark_source_can_join_an_exact_target(method):
    model = aligner(method, 4, gamma=0.2, rho=1e-3).fit(A, Xt)
    model.solver = "landmarks"
    assert_aligned(model.add_domain(SOURCES["b"], "b"), method, "b", SOURCES["b"], "rbf")
    if method == "kwc":
        with pytest.raises(ValueError, match="ss needs the rows of 'b'"):
            _ = model.invariant_kernel(A, Xt, source_groups="b").ss


def test_weights_samples_and_dask_rows_take_groups():
    weights, model = np.arange(90) % 3, kcov.KOT(3, gamma=0.2)
    repeated = model.fit(Xs.repeat(weights, axis=0), Xt, source_groups=GROUPS.repeat(weights)).transform(
        Xs, "b"
    )
    assert_close(model.fit(Xs, Xt, source_groups=GROUPS, source_weight=weights).transform(Xs, "b"), repeated)

    texts, target = words(20, "aabc"), words(12, "bcdd")
    grouped = kcov.KOT(2, kernel=letter_kernel).fit_transform(texts, target, source_groups=[0, 1] * 10)[0]
    assert_close(grouped[1::2], kcov.KOT(2, kernel=letter_kernel).fit_transform(texts[1::2], target)[0])

    lazy, model.solver = pytest.importorskip("dask.array").from_array(Xs, 25), "landmarks"
    expected = model.fit_transform(Xs, Xt, source_groups=GROUPS)[0]
    assert_close(model.fit_transform(lazy, Xt, source_groups=GROUPS)[0].compute(), expected)


@pytest.mark.parametrize("kernel", ["rbf", "laplacian"])
def test_many_groups_keep_the_pooled_bandwidth(kernel):
    X, names = domains(600)[0], np.arange(600) % 60
    model = kcov.KOT(2, kernel=kernel, center=False)
    assert_close(model.fit(X, X[:99], source_groups=names).gamma_, model.fit(X, X[:99]).gamma_, 0.02)


def test_bad_names_change_nothing():
    model = kcov.KOT(3, gamma=0.2).fit(Xs, Xt, source_groups=GROUPS)
    state, broken = model._state, np.where(np.arange(50)[:, None] == 7, np.nan, A)
    for cause, call in {
        "source_groups has": lambda: model.fit(Xs, Xt, source_groups=GROUPS[1:]),
        'source_groups cannot name a source "target"': lambda: model.fit(
            Xs, Xt, source_groups=["target"] * 90
        ),
        r"X_source \(group 'z'\) has only one row": lambda: model.fit(
            Xs, Xt, source_groups=["z", *GROUPS[1:]]
        ),
        "domain must be one of 'a', 'b', 'target', but is 'source'": lambda: model.transform(Xs, "source"),
        "source_groups must be one of 'a', 'b', but is None": lambda: model.invariant_kernel(Xs, Xt),
        "source_groups must be one of 'a', 'b', but is 'c'": lambda: model.invariant_kernel(
            A, Xt, source_groups=["c"] * 50
        ),
        "name is 'a', but": lambda: model.add_domain(A, "a"),
        "name cannot name": lambda: model.add_domain(A, "target"),
        "NaN.* row 7": lambda: model.add_domain(broken, "c"),
        "are equal": lambda: model.add_domain(0 * A, "c"),
    }.items():
        with pytest.raises(ValueError, match=cause):
            call()
        assert model._state is state

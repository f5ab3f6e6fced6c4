"""Data that is not a table: a callable over any sequence, and a Gram matrix through row indices."""

import pickle
from functools import partial

import numpy as np
import oracle
import pytest
from support import METHODS, aligner, assert_close, domains, letter_counts, letter_kernel, shared_edges, words

import kcov
from kcov.sklearn import KOTAdapter


@pytest.mark.parametrize("solver", ["exact", "landmarks"])
@pytest.mark.parametrize("container", [list, tuple, np.array])
@pytest.mark.parametrize("method", METHODS)
def test_strings_give_the_named_kernels_result(method, container, solver):
    source, target, new = words(60, "aabcd"), words(50, "abcdd"), words(5, "abcd")
    model = aligner(method, 3, kernel=letter_kernel, solver=solver)
    named = aligner(method, 3, gamma=0.1, center=False)
    outputs = model.fit_transform(container(source), container(target))
    assert_close(outputs, named.fit_transform(letter_counts(source), letter_counts(target)))
    assert_close(model.transform(new), named.transform(letter_counts(new)))
    with pytest.raises(ValueError, match="sequence of samples"):
        model.transform("abc")


def test_graphs_are_copied_and_need_pickle(tmp_path):
    present = np.random.default_rng(0).random((2, 30, 12)) < 0.5
    source, target = ([{"edges": set(np.flatnonzero(row))} for row in rows] for rows in present)
    model = kcov.KWC(3, kernel=shared_edges)
    outputs = model.fit_transform(source, target)
    assert_close(outputs, kcov.KWC(3, kernel="linear").fit_transform(*present))
    target[0]["edges"].clear()
    assert_close(pickle.loads(pickle.dumps(model)).transform(source, "source"), outputs[0])
    with pytest.raises(TypeError, match=r"dict.*pickle"):
        model.save(tmp_path / "model.npz")
    assert not list(tmp_path.iterdir())
    with pytest.raises(ValueError, match=r"X_target.*are equal"):
        model.fit(source, [source[0]] * 40)


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize("container", [np.arange, range, lambda *ends: list(range(*ends))])
@pytest.mark.parametrize("method", METHODS)
def test_a_gram_matrix_through_row_indices(method, container):
    X = np.vstack(domains(130, 140))
    G = oracle.kernel("rbf", X, X, 0.3)
    G.flags.writeable = False
    model = aligner(method, 4, kernel=lambda a, b: G[np.ix_(a, b)])
    named = aligner(method, 4, gamma=0.3, center=False)
    outputs = model.fit_transform(container(0, 130), container(130, 260))
    assert_close(outputs, named.fit_transform(X[:130], X[130:260]))
    assert_close(model.transform(container(260, 270)), named.transform(X[260:]))


def test_precomputed_shows_the_line():
    with pytest.raises(ValueError, match=r"kernel=lambda a, b: G\[np.ix_\(a, b\)\]"):
        kcov.KOT(kernel="precomputed").fit(np.eye(3), np.eye(3))


@pytest.mark.filterwarnings("ignore:trust")
def test_the_other_entry_points_take_samples():
    source, target = words(60, "aabcd"), words(50, "abcdd")
    counts, y = (letter_counts(source), letter_counts(target)), ["a" in word[:2] for word in source]
    assert_close(kcov.mmd(source, target, letter_kernel), np.array(kcov.mmd(*counts, gamma=0.1)))
    assert_close(kcov.bures_distance(source, target, letter_kernel), kcov.bures_distance(*counts, gamma=0.1))
    assert_close(
        kcov.AlignedClassifier(kernel=letter_kernel).fit(source, y, target).predict_proba(target),
        kcov.AlignedClassifier(kernel=partial(kcov.kernel_matrix, gamma=0.1))
        .fit(counts[0], y, counts[1])
        .predict_proba(counts[1]),
        1e-3,
    )
    Z = KOTAdapter(3, kernel=letter_kernel).fit_transform(source + target, sample_domain=[1] * 60 + [-1] * 50)
    assert_close(Z, np.vstack(kcov.KOT(3, gamma=0.1, center=False).fit_transform(*counts)))

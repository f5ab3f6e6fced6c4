"""The parts that both learners use, against scikit-learn and plain refits."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.neighbors import NearestNeighbors
from support import assert_close, domains

import kcov
from kcov._api.settings import pose
from kcov._learning.column_map import ColumnMap
from kcov._learning.neighbours import Neighbours
from kcov._learning.regression.held_out import RidgePath
from kcov._learning.ridge import fit_ridge
from kcov._learning.sources import source_weights

X, NEW = domains(60, 20, 5)
RANDOM = np.random.default_rng(0)
WEIGHTS, Y = RANDOM.integers(0, 4, 60).astype(float), np.sin(3 * X[:, :2]) + RANDOM.normal(0, 0.1, (60, 2))


def posed(weights=None, **settings):
    return pose(kcov.KOT(**settings), {"X": X, "new": NEW}, {"weight": weights, "other": None})


def explicit_features(kernel):
    rows = np.vstack([X, NEW])
    values, vectors = np.linalg.eigh(rbf_kernel(rows, gamma=0.7) if kernel == "rbf" else rows @ rows.T)
    return np.split(vectors * np.sqrt(np.maximum(values, 0)), [len(X)])


@pytest.mark.parametrize("classes", [False, True])
@pytest.mark.parametrize("solver", ["exact", "landmarks"])
@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_ridge_is_scikit_learns_on_explicit_features(kernel, solver, classes):
    request, codes = posed(WEIGHTS, kernel=kernel, gamma=0.7, solver=solver), np.arange(60) % 3
    with request.job as job:
        found = fit_ridge(request, request.domains[0], codes if classes else Y, 0.01).values(
            request.target, job
        )
    features, new = explicit_features(kernel)
    oracle = Ridge(0.01 * WEIGHTS.sum()).fit(features, np.eye(3)[codes] if classes else Y, WEIGHTS)
    assert_close(found, oracle.predict(new))


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_held_out_errors_equal_refits(kernel):
    features, shares = explicit_features(kernel)[0], (WEIGHTS + 1) / (WEIGHTS + 1).sum()
    path, folds = (
        RidgePath(features @ features.T, Y, shares, np.array([0.1, 3])),
        np.minimum(np.arange(60), 6),
    )
    for place, rho in enumerate(path.rhos):
        expected = np.empty_like(Y)
        for out in folds == np.unique(folds)[:, None]:
            expected[out] = Y[out] - Ridge(rho).fit(features[~out], Y[~out], shares[~out]).predict(
                features[out]
            )
        assert_close(path.held_out(place, folds), expected)
        assert_close(path.left_out(place)[:6], expected[:6])


def test_neighbours_are_scikit_learns():
    request, search = posed(kernel="linear"), NearestNeighbors().fit(X)
    with request.job as job:
        found = Neighbours.of(request.kernel.batch(X)).distances(request.target, job)[:, 0]
    assert_close(
        found, search.kneighbors(NEW)[0].mean(axis=1) / np.median(search.kneighbors()[0].mean(axis=1))
    )


def test_a_column_map_moves_only_its_columns_of_sparse_rows():
    dense, groups, columns = X * (X > 0.5), np.arange(60) % 2, np.array([1, 3])
    step = ColumnMap(columns, np.array([[2.0, 3], [4, 5]]), np.array([[1.0, 0], [-1, 7]]))
    expected = dense.copy()
    expected[:, columns] = dense[:, columns] * step.scale[groups] + step.shift[groups]
    assert_close(step(sp.csr_array(dense), groups).toarray(), expected)
    wild = replace(step, bulk=np.array([[0.0, 0], [1, 1]]))(sp.csr_array([[1e6, 1e6, 0, 15, 0]]), None)
    assert wild.toarray().tolist() == [[1e6, 3, 0, 45, 0]]


def test_only_a_source_without_signal_is_dropped():
    scores, groups = RANDOM.normal(size=(800, 1)), np.arange(800) // 200
    targets = scores + RANDOM.normal(size=(800, 1)) * np.array([0.3, 0.3, 1.5, 0.3])[groups, None]
    targets[:200] = RANDOM.permutation(targets[:200])
    assert source_weights(scores, targets, groups, 4) == pytest.approx([0, 1, 1, 1], abs=0.01)

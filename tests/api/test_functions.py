"""kernel_matrix, kernel_matmul, top_eigenpairs and the two covariance maps."""

import numpy as np
import oracle
import pytest
import scipy.sparse as sp
from scipy.linalg import sqrtm
from scipy.spatial.distance import cdist
from sklearn.datasets import load_breast_cancer
from sklearn.gaussian_process.kernels import Matern
from sklearn.metrics.pairwise import pairwise_kernels
from support import assert_close, domains, traced_peak

import kcov


@pytest.mark.parametrize("kernel", [name for name in oracle.KERNELS if name != "exponential"])
def test_names_and_formulas_are_scikit_learns(kernel):
    A, B = domains()
    formula = {"gamma": 0.3, "degree": 2, "coef0": 0.5}
    expected = pairwise_kernels(A, B, kernel, filter_params=True, **formula)
    assert_close(kcov.kernel_matrix(A, B, kernel=kernel, **formula), expected, 1e-12)


@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("kernel", ["rbf", "laplacian", "chi2"])
def test_default_gamma_is_one_over_the_mean_distance(kernel, storage):
    A, B = (X * (X > 0.2) for X in domains())
    pooled = np.vstack([A, B])
    metric = {"rbf": "sqeuclidean", "laplacian": "cityblock"}.get(kernel)
    gamma = 1 / (cdist(pooled, pooled, metric) if metric else oracle.chi2_distance(pooled, pooled)).mean()
    assert kcov.KOT(2, kernel=kernel, center=False).fit(storage(A), storage(B)).gamma_ == pytest.approx(
        gamma, 1e-10
    )
    assert_close(kcov.kernel_matrix(storage(A), storage(B), kernel), oracle.kernel(kernel, A, B, gamma))


@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array])
def test_the_exponential_kernel_is_materns_with_the_root_mean_square_distance(storage):
    A, B = (X * (X > 0.2) for X in domains())
    width = np.sqrt(cdist(*[np.vstack([A, B])] * 2, "sqeuclidean").mean())
    expected = Matern(width, nu=0.5)(A, B)
    assert_close(kcov.kernel_matrix(storage(A), storage(B), "exponential"), expected, 1e-12)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_out_is_filled_in_place(order, dtype):
    A, B = domains(700, 600)
    out = np.empty((700, 600), dtype, order)
    assert kcov.kernel_matrix(A, B, gamma=0.5, out=out) is out
    assert_close(out, oracle.kernel("rbf", A, B, 0.5))


def test_bad_input_leaves_out_alone():
    A, B = domains(3000, 20)
    A[-1, 0], out = np.nan, np.zeros((3000, 20))
    with pytest.raises(ValueError, match="A has NaN or infinity in row 2999"):
        kcov.kernel_matrix(A, B, kernel=lambda a, b: a @ b.T, out=out)
    assert not out.any()
    with pytest.raises(ValueError, match="shape"):
        kcov.kernel_matrix(B, out=out)
    square = np.eye(8)
    with pytest.raises(ValueError, match="shares memory"):
        kcov.kernel_matrix(square, out=square)


def test_matmul_never_holds_the_matrix_and_takes_one_vector():
    A, B = domains(4000, 4000)
    result, peak = traced_peak(lambda: kcov.kernel_matmul(A, B, B[:, 0], gamma=0.5, max_memory="4MB"))
    assert peak < 4e6
    assert_close(result[:50], oracle.kernel("rbf", A[:50], B, 0.5) @ B[:, 0])
    with pytest.raises(ValueError, match="V has shape"):
        kcov.kernel_matmul(A, B, np.ones(3))


@pytest.mark.parametrize("kernel", ["rbf", "exponential"])
def test_far_clusters_under_a_narrow_kernel_do_not_cancel(kernel):
    A = np.vstack(domains()) + np.repeat([[0], [1e7]], 80, axis=0)
    assert_close(kcov.kernel_matrix(A, A.copy(), kernel, gamma=1.0), oracle.kernel(kernel, A, A, 1.0))


def test_overflow_is_an_error():
    with pytest.raises(ValueError, match="overflow"):
        kcov.kernel_matrix(domains()[0] * 1e40, kernel="poly", gamma=1.0, degree=9)


@pytest.mark.parametrize("order", ["C", "F"])
def test_top_eigenpairs_overwrites_only_when_told(order):
    X = np.random.default_rng(0).normal(size=(400, 400))
    S = np.array(X @ X.T, order=order)
    kept, (values, vectors) = S.copy(), oracle.top(S, 3)
    assert_close(kcov.top_eigenpairs(S, 3)[0], values)
    assert np.array_equal(S, kept)
    (_, found), peak = traced_peak(lambda: kcov.top_eigenpairs(S, 3, overwrite=True))
    assert_close(np.abs(found.T @ vectors), np.eye(3))
    assert peak < S.nbytes / 3


@pytest.mark.parametrize(
    ("S", "k", "cause"),
    [
        (np.ones((2, 3)), 1, "square"),
        (np.eye(2), 3, "only 2"),
        (np.eye(2), 0, "k must"),
        ([[1, 2], [0, 1]], 1, "not symmetric"),
        ([[1, 0], [0, np.nan]], 1, "row 1"),
    ],
)
def test_top_eigenpairs_names_the_cause(S, k, cause):
    with pytest.raises(ValueError, match=cause):
        kcov.top_eigenpairs(S, k)


def covariance_on(basis, random):
    spread = basis @ random.normal(size=(basis.shape[1], 3 * basis.shape[1]))
    return spread @ spread.T


def matches(mapping, source, target):
    T = mapping(source, target)
    return np.abs(T @ source @ T.T - target).max() < 1e-7 * np.abs(target).max()


@pytest.mark.parametrize("seed", range(25))
def test_theorems_one_and_two_on_both_sides_of_their_conditions(seed):
    random = np.random.default_rng(seed)
    size = random.integers(3, 12)
    rank = random.integers(1, size)
    axes = np.linalg.qr(random.normal(size=(size, size)))[0]
    source, within = covariance_on(axes[:, :rank], random), random.integers(1, rank + 1)

    inside = covariance_on(axes[:, :rank] @ random.normal(size=(rank, within)), random)
    assert matches(kcov.whitening_coloring_map, source, inside)
    assert matches(kcov.optimal_transport_map, source, inside)

    tilted = covariance_on(axes[:, :within] + axes[:, -1:], random)
    assert not matches(kcov.whitening_coloring_map, source, tilted)
    assert matches(kcov.optimal_transport_map, source, tilted)

    into_null_space = covariance_on(axes[:, rank - within + 1 : rank + 1], random)
    assert not matches(kcov.whitening_coloring_map, source, into_null_space)
    assert not matches(kcov.optimal_transport_map, source, into_null_space)
    assert np.abs(kcov.optimal_transport_map(source, into_null_space)).max() < 1e3


def test_maps_equal_the_textbook_forms():
    source, target = map(oracle.covariance, domains())
    root = sqrtm(source)
    inverse = np.linalg.inv(root)
    assert_close(kcov.whitening_coloring_map(source, target), sqrtm(target) @ inverse)
    assert_close(kcov.optimal_transport_map(source, target), inverse @ sqrtm(root @ target @ root) @ inverse)


def test_transport_keeps_every_direction_of_ill_conditioned_covariances():
    X, y = load_breast_cancer(return_X_y=True)
    source, target = oracle.covariance(X[y == 0]), oracle.covariance(X[y == 1])
    T, whiten = kcov.optimal_transport_map(source, target), np.linalg.inv(np.linalg.cholesky(target))
    assert_close(whiten @ T @ source @ T.T @ whiten.T, np.eye(30), 1e-3)


def test_maps_refuse_what_is_no_covariance():
    with pytest.raises(ValueError, match="cov_target is not positive semi-definite"):
        kcov.optimal_transport_map(np.eye(2), np.diag([1, -1]))
    with pytest.raises(ValueError, match="shape"):
        kcov.whitening_coloring_map(np.eye(2), np.eye(3))


@pytest.mark.parametrize("kernel", ["rbf", "laplacian", "chi2", "exponential"])
def test_a_sparse_offset_column_with_a_gap_does_not_cancel(kernel):
    A = domains()[0] * (domains()[0] > 0.3)
    A[1:, 2] += 1e12
    expected = oracle.kernel(kernel, A, A, 0.1)
    assert_close(kcov.kernel_matrix(sp.csr_array(A), None, kernel, gamma=0.1), expected, 1e-12)

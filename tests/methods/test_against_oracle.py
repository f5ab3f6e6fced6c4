"""KWC, KOT and KernelCovariance against alignment on explicit features."""

from functools import cache

import numpy as np
import oracle
import pytest
import scipy.sparse as sp
from sklearn.decomposition import KernelPCA
from support import METHODS, aligner, assert_close, assert_same_geometry, domains

import kcov
from kcov import _core

D, RHO, GAMMA = 4, 2e-4, 0.25
TOLERANCE = {np.float64: 1e-6, np.float32: 1e-3}


@cache
def case(method, kernel, dtype):
    Xs, Xt = domains(150, 130, dtype=dtype)
    Xs[Xs < 0.1], Xt[Xt < 0.1] = 0, 0
    parts = Xs[:140], Xt[:120], Xs[140:], Xt[120:]
    return parts, oracle.Aligned(method, parts, kernel, D, RHO, gamma=GAMMA)


def check(model, parts, expected, dtype):
    Xs, Xt, new_source, new_target = parts
    model.center = False  # the oracle is the paper's method
    Zs, Zt = model.fit_transform(Xs, Xt)
    outputs = Zs, model.transform(new_source, domain="source"), Zt, model.transform(new_target)
    assert {Z.dtype for Z in outputs} == {np.dtype(dtype)}
    assert_same_geometry(outputs, (expected.source, expected.target), TOLERANCE[dtype])
    assert_close(model.eigenvalues_, expected.eigenvalues, TOLERANCE[dtype])
    assert_close((model.transform(Xs, "source"), model.transform(Xt)), (Zs, Zt), TOLERANCE[dtype])

    stack = sp.vstack if sp.issparse(Xs) else np.vstack
    K = model.invariant_kernel(stack([Xs, new_source]), stack([Xt, new_target]))
    for block in ("ss", "ts", "tt"):
        assert getattr(K, block).dtype == dtype
        assert_close(getattr(K, block), getattr(expected, block), TOLERANCE[dtype])


@pytest.fixture
def paths_in_turn(method):
    """One vector path a method, so that each path still meets every kernel, precision and storage."""
    available = _core.vector_paths()
    _core.use_vector_path(available[METHODS.index(method) % len(available)])
    yield
    _core.use_vector_path(available[0])


@pytest.mark.usefixtures("paths_in_turn", "route")
@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("kernel", oracle.KERNELS)
@pytest.mark.parametrize("method", METHODS)
def test_exact_solver(method, kernel, dtype, storage):
    parts, expected = case(method, kernel, dtype)
    check(aligner(method, D, kernel=kernel, gamma=GAMMA, rho=RHO), list(map(storage, parts)), expected, dtype)


@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("kernel", oracle.KERNELS)
@pytest.mark.parametrize("method", METHODS)
def test_every_row_a_landmark(method, kernel, dtype, storage):
    parts, expected = case(method, kernel, dtype)
    model = aligner(method, D, kernel=kernel, gamma=GAMMA, rho=RHO, solver="landmarks", landmarks=260)
    check(model, list(map(storage, parts)), expected, dtype)
    assert model.solver_ == "landmarks"


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize("solver", ["exact", "landmarks"])
@pytest.mark.parametrize("method", METHODS)
def test_callable(method, solver):
    parts, expected = case(method, "laplacian", np.float64)
    model = aligner(
        method, D, kernel=lambda a, b: oracle.kernel("laplacian", a, b, GAMMA), rho=RHO, solver=solver
    )
    check(model, parts, expected, np.float64)


@pytest.mark.usefixtures("route")
def test_kernel_covariance_is_kernel_pca():
    X, new = domains(200, 10)
    model, peer = kcov.KernelCovariance(5, gamma=GAMMA), KernelPCA(5, kernel="rbf", gamma=GAMMA)
    scores = model.fit_transform(X), model.transform(new)
    assert_same_geometry(scores, (peer.fit_transform(X), peer.transform(new)))
    assert_close(model.eigenvalues_, peer.eigenvalues_ / len(X))
    assert_close(model.covariance_, oracle.covariance(scores[0]))


def test_factor_covariance_takes_rho_off_and_drops_the_rest():
    X, _ = domains()
    values = np.linalg.eigvalsh(oracle.covariance(X))[::-1]
    rho = (values[2] + values[3]) / 2
    with pytest.warns(kcov.KcovWarning, match="rho"):
        model = kcov.KernelCovariance(5, kernel="linear", covariance="factor", rho=rho).fit(X)
    assert_close(model.covariance_, np.diag(values[:3] - rho))
    assert model.transform(X).shape == (len(X), 3)


def test_kot_mle_without_rho_matches_the_covariances():
    Zs, Zt = kcov.KOT(6, covariance="mle", rho=0).fit_transform(*domains())
    assert_close(oracle.covariance(Zs), oracle.covariance(Zt))

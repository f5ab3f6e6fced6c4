"""What kcov is measured against."""

from typing import Any

import numpy as np
from scipy.linalg import eigh
from sklearn.decomposition import PCA, KernelPCA
from sklearn.kernel_approximation import Nystroem
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.pipeline import Pipeline, make_pipeline


def kernel_pca(count: int, gamma: float, solver: str, n_jobs: int) -> KernelPCA:
    """ARPACK gets kcov's tolerance rather than its own default, machine precision."""
    return KernelPCA(
        count,
        kernel="rbf",
        gamma=gamma,
        eigen_solver=solver,
        tol=1e-8,
        copy_X=False,
        n_jobs=n_jobs,
        random_state=0,
    )


def nystroem_pca(landmarks: int, count: int, gamma: float, solver: str) -> Pipeline:
    features = Nystroem(gamma=gamma, n_components=landmarks, random_state=0)
    return make_pipeline(features, PCA(count, svd_solver=solver, copy=False, random_state=0))


def chunked_product(A: np.ndarray, B: np.ndarray, V: np.ndarray, gamma: float, rows: int) -> np.ndarray:
    return np.vstack([rbf_kernel(A[i : i + rows], B, gamma=gamma) @ V for i in range(0, len(A), rows)])


def dense_alignment(
    Xs: Any, Xt: Any, method: str, d: int, gamma: float, rho: float
) -> tuple[np.ndarray, ...]:
    """KWC or KOT by the plain formulas, with a full eigendecomposition per domain."""

    def centred(A: Any, B: Any) -> np.ndarray:
        K = rbf_kernel(A, B, gamma=gamma)
        K -= K.mean(axis=0)
        K -= K.mean(axis=1)[:, None]
        K /= np.sqrt(K.size)
        return K

    (Ls, Vs), (Lt, Vt) = (
        eigh(centred(X, X), driver="evd", overwrite_a=True, check_finite=False) for X in (Xs, Xt)
    )
    Lt, Vt = Lt[::-1][:d], np.ascontiguousarray(Vt[:, ::-1][:, :d])
    cross, ns, nt = Vt.T @ centred(Xt, Xs), Xs.shape[0], Xt.shape[0]
    if method == "KWC":
        Zs = np.sqrt(ns) * (cross @ Vs / np.sqrt(np.maximum(Ls, 0) + rho)) @ Vs.T
    else:
        p, S = cross / np.sqrt(Lt)[:, None], np.sqrt(Lt - rho)
        Q = p @ Vs[:, -d:] * np.sqrt(1 - rho / Ls[-d:])
        values, vectors = eigh(S[:, None] * (Q @ Q.T + rho * np.eye(d)) * S)
        Zs = np.sqrt(ns) * (S[:, None] * (vectors / np.sqrt(values)) @ vectors.T * S) @ p
    return Zs.T, Vt * np.sqrt(nt * Lt)

"""Slow, plain references that share no code and no formula with kcov's solvers."""

import numpy as np
import scipy.sparse as sp
from scipy.spatial.distance import cdist

KERNELS = ["linear", "rbf", "poly", "laplacian", "chi2", "cosine", "exponential"]


def dense(X):
    return np.asarray(X.toarray() if sp.issparse(X) else X, np.float64)


def chi2_distance(A, B):
    total = A[:, None] + B[None]
    return np.divide((A[:, None] - B[None]) ** 2, total, out=np.zeros_like(total), where=total > 0).sum(-1)


def kernel(name, A, B, gamma=None, degree=3, coef0=1.0):
    A, B = dense(A), dense(B)
    if name == "linear":
        return A @ B.T
    if name == "poly":
        return (gamma * A @ B.T + coef0) ** degree
    if name == "cosine":
        lengths = [np.where(X.any(axis=1), np.linalg.norm(X, axis=1), 1) for X in (A, B)]
        return A @ B.T / np.outer(*lengths)
    if name == "chi2":
        return np.exp(-gamma * chi2_distance(A, B))
    metric = {"rbf": "sqeuclidean", "laplacian": "cityblock", "exponential": "euclidean"}[name]
    return np.exp(-gamma * cdist(A, B, metric))


def power(matrix, exponent):
    values, vectors = np.linalg.eigh(matrix)
    kept = values > 1e-13 * values[-1]
    return (vectors[:, kept] * values[kept] ** exponent) @ vectors[:, kept].T


def top(matrix, count):
    values, vectors = np.linalg.eigh(matrix)
    return values[::-1][:count], vectors[:, ::-1][:, :count]


def explicit_features(gram):
    values, vectors = np.linalg.eigh(gram)
    kept = values > 1e-15 * values[-1]
    return vectors[:, kept] * np.sqrt(values[kept])


def covariance(features):
    centred = features - features.mean(axis=0)
    return centred.T @ centred / len(features)


def align(method, Fs, Ft, Ss, St, d, rho):
    """The coordinates of centred source and target features, given the fitted rows' covariances."""
    ridge = rho * np.eye(len(Ss))
    variances, axes = top(St, d)
    if method == "kwc":
        return Fs @ power(Ss + ridge, -0.5) @ axes * np.sqrt(variances), Ft @ axes
    if method == "factor":
        values, vectors = top(Ss, d)
        Ss, variances = (vectors * np.maximum(values - rho, 0)) @ vectors.T, variances - rho
        d = np.count_nonzero(variances > 0)
        axes, variances = axes[:, :d], variances[:d]
    root = (axes * np.sqrt(variances)) @ axes.T
    left, singular, _ = np.linalg.svd(root @ power(Ss + ridge, 0.5))
    return Fs @ root @ (left[:, :d] / singular[:d]) @ left[:, :d].T @ root @ axes, Ft @ axes


class Aligned:
    """Alignment on explicit features, from a factorisation of the Gram matrix of all rows.

    `source` and `target` hold the aligned coordinates of the fitted rows followed by the new ones.
    """

    def __init__(self, method, parts, name, d, rho, **settings):
        Xs, Xt, new_source, new_target = map(dense, parts)
        rows = np.vstack([Xs, new_source, Xt, new_target])
        features = explicit_features(kernel(name, rows, rows, **settings))
        Fs, Ft = np.split(features, [len(Xs) + len(new_source)])
        Fs, Ft = Fs - Fs[: len(Xs)].mean(axis=0), Ft - Ft[: len(Xt)].mean(axis=0)
        Ss, St = covariance(Fs[: len(Xs)]), covariance(Ft[: len(Xt)])
        self.eigenvalues = top(St, d)[0]
        self.source, self.target = align(method, Fs, Ft, Ss, St, d, rho)
        self.ss, self.ts, self.tt = self.source @ self.source.T, self.target @ self.source.T, Ft @ Ft.T
        if method == "kwc":
            whitened = Fs @ power(Ss + rho * np.eye(len(Ss)), -0.5)
            self.ss = whitened @ St @ whitened.T

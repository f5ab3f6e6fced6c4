"""Eigenpairs and covariance maps of explicit matrices, for callers."""

import numpy as np

from .._inputs.holding import unwrap
from .._inputs.opening import column_order, finite_array
from .._linalg.lapack import all_pairs, top_pairs
from .._linalg.symmetric import leading_signs, power, transport
from .._runtime import checks
from .._typing import Array, Data


def top_eigenpairs(S: Data, k: int, *, overwrite: bool = False) -> tuple[Array, Array]:
    """The `k` largest eigenvalues of a symmetric matrix, (k,), and their eigenvectors, (n, k).

    Parameters
    ----------
    S : array of shape (n, n)
    k : int
        From 1 to n.
    overwrite : bool, default False
        Work inside `S` and destroy it, if it is a writable, contiguous float32 or float64 array.

    Returns
    -------
    values : array of shape (k,)
        Descending.
    vectors : array of shape (n, k)
        Orthonormal columns, each with its largest entry positive.

    References
    ----------
    Dhillon and Parlett, "Multiple Representations to Compute Orthogonal Eigenvectors of Symmetric
    Tridiagonal Matrices", Linear Algebra and its Applications 387, 2004. kcov calls LAPACK's ``syevr``.

    Examples
    --------
    >>> import kcov
    >>> values, vectors = kcov.top_eigenpairs([[2, 1], [1, 2]], 1)
    >>> values.round(3).tolist(), vectors.round(3).tolist()
    ([3.0], [[0.707], [0.707]])
    """
    count, overwrite = checks.whole_number(k, "k"), checks.flag(overwrite, "overwrite")
    matrix = _symmetric(S, "S")
    if count > len(matrix):
        raise ValueError(f"k is {count}, but S has only {len(matrix)} eigenvalues")
    matrix = matrix.T if matrix.flags.f_contiguous else matrix
    matrix = np.require(matrix, requirements=["C", "A", "W"]) if overwrite else np.array(matrix, order="C")
    values, vectors = top_pairs(matrix, count)
    vectors *= leading_signs(vectors.T)[:, None]
    return values, vectors.T


def whitening_coloring_map(cov_source: Data, cov_target: Data) -> Array:
    """The matrix T, (n, n), that whitens with one covariance and colours with another.

    T = St^(1/2) Ss^(-1/2), with the inverse taken on the range of Ss. ``T @ Ss @ T.T`` equals St if the range
    of St lies in that of Ss. Rows map as ``X @ T.T``.

    Parameters
    ----------
    cov_source, cov_target : array of shape (n, n)
        Symmetric and positive semi-definite.

    References
    ----------
    Sun, Feng and Saenko, "Return of Frustratingly Easy Domain Adaptation", AAAI 2016, which calls it CORAL.

    Examples
    --------
    >>> import numpy as np, kcov
    >>> Ss, St = np.array([[2.0, 1], [1, 2]]), np.diag([1.0, 9])
    >>> T = kcov.whitening_coloring_map(Ss, St)
    >>> np.allclose(T @ Ss @ T.T, St)
    True
    """
    source, target = _covariances(cov_source, cov_target)
    return (_power(target, 0.5) @ _power(source, -0.5)).astype(np.result_type(source, target))


def optimal_transport_map(cov_source: Data, cov_target: Data) -> Array:
    """The symmetric matrix T, (n, n), that carries one Gaussian to another with the least movement.

    T = S (S Ss S)^(-1/2) S, for S = St^(1/2). ``T @ Ss @ T.T`` equals St if the null space of Ss meets the
    range of St only in zero.

    Parameters
    ----------
    cov_source, cov_target : array of shape (n, n)
        Symmetric and positive semi-definite.

    References
    ----------
    Bhatia, Jain and Lim, "On the Bures-Wasserstein Distance Between Positive Definite Matrices",
    Expositiones Mathematicae 37, 2019.

    Examples
    --------
    >>> import numpy as np, kcov
    >>> Ss, St = np.array([[2.0, 1], [1, 2]]), np.diag([1.0, 9])
    >>> T = kcov.optimal_transport_map(Ss, St)
    >>> np.allclose(T @ Ss @ T.T, St), np.allclose(T, T.T)
    (True, True)
    """
    source, target = _covariances(cov_source, cov_target)
    epsilon = max(_epsilon(source), _epsilon(target))
    return transport(_power(source, 0.5), _power(target, 0.5), epsilon).astype(np.result_type(source, target))


def _epsilon(matrix: Array) -> float:
    return float(np.finfo(matrix.dtype).eps)


def _power(matrix: Array, exponent: float) -> Array:
    return power(matrix, exponent, _epsilon(matrix))


def _symmetric(data: Data, name: str) -> Array:
    matrix = finite_array(data, name)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or not matrix.size:
        raise ValueError(f"{name} has shape {matrix.shape}, but a square matrix is needed")
    slack = np.sqrt(_epsilon(matrix)) * max(matrix.max(), -matrix.min())
    for start in range(0, len(matrix), 32):  # in strips, to need no second matrix
        if np.abs(matrix[start : start + 32, start:] - matrix[start:, start : start + 32].T).max() > slack:
            raise ValueError(f"{name} is not symmetric")
    return matrix


def _covariances(cov_source: Data, cov_target: Data) -> tuple[Array, Array]:
    first, second = unwrap(cov_source, "cov_source"), unwrap(cov_target, "cov_target")
    source, target = _symmetric(first, "cov_source"), _symmetric(second, "cov_target")
    if source.shape != target.shape:
        raise ValueError(f"cov_source has shape {source.shape}, but cov_target has shape {target.shape}")
    if (order := column_order(second.columns, first.columns, "cov_target")) is not None:
        target = target[np.ix_(order, order)]
    for name, matrix in (("cov_source", source), ("cov_target", target)):
        values = all_pairs(matrix)[0]
        if values[-1] < -np.sqrt(_epsilon(matrix)) * values[0]:
            raise ValueError(f"{name} is not positive semi-definite: it has the eigenvalue {values[-1]:.3g}")
    return source, target

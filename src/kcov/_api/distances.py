"""How far apart two samples are in a kernel's feature space."""

import math
from typing import Any, NamedTuple

from .._inputs.opening import open_together
from .._inputs.rows import Rows
from .._methods.bures import squared_gaps
from .._methods.discrepancy import mean_discrepancy
from .._operators.bandwidth import checked_kernel
from .._operators.kernels import Kernel
from .._operators.validation import require_two_rows
from .._runtime import checks
from .._typing import Data, KernelFunction
from .settings import DEFAULT_MEMORY, job_for

_MOST_PERMUTATIONS = 10**6


class MMDResult(NamedTuple):
    """The two floats that `kcov.mmd` returns, as a named tuple.

    Attributes
    ----------
    statistic : float
        The unbiased estimate of the squared distance between the mean embeddings.
    pvalue : float
        The chance of so large a statistic if both samples share one distribution.

    Examples
    --------
    >>> import numpy as np, kcov
    >>> X_source, X_target = np.random.default_rng(0).normal(size=(2, 100, 4))
    >>> statistic, pvalue = result = kcov.mmd(X_source, X_target)
    >>> result.pvalue == pvalue > 0.05
    True
    """

    statistic: float
    pvalue: float


def mmd(
    X_source: Data,
    X_target: Data,
    kernel: str | KernelFunction = "rbf",
    *,
    gamma: float | None = None,
    degree: int = 3,
    coef0: float = 1.0,
    n_permutations: int = 499,
    max_rows: int | None = 5000,
    random_state: object = 0,
    max_memory: int | str = DEFAULT_MEMORY,
    n_threads: int | None = None,
    device: object = None,
) -> MMDResult:
    """The squared maximum mean discrepancy of two samples, and the p-value of its permutation test.

    Rows that resemble their neighbours are tested as a series, in blocks, so shuffle rows that are merely
    sorted. With ``gamma=None`` and the "rbf", "laplacian" or "exponential" kernel, no column's unit matters.

    Parameters
    ----------
    X_source, X_target : rows of shape (rows, features)
    kernel, gamma, degree, coef0, random_state, max_memory, n_threads, device
        As for `kcov.KOT`.
    n_permutations : int, default 499
        At most a million. The smallest p-value is 1 / (n_permutations + 1).
    max_rows : int or None, default 5000
        A larger domain is sampled down to this, as the cost is quadratic.

    Returns
    -------
    statistic : float
        The unbiased estimate of the squared distance between the mean embeddings. It can be negative.
    pvalue : float
        Small if the samples are unlikely to share one distribution.

    References
    ----------
    Gretton, Borgwardt, Rasch, Schölkopf and Smola, "A Kernel Two-Sample Test", JMLR 13, 2012.

    Examples
    --------
    >>> import numpy as np, kcov
    >>> X_source, X_target = np.random.default_rng(0).normal(size=(2, 100, 4))
    >>> kcov.mmd(X_source, X_target + 1).pvalue
    0.002
    """
    draws, seed = checks.whole_number(n_permutations, "n_permutations"), checks.seed(random_state)
    if draws > _MOST_PERMUTATIONS:
        raise ValueError(f"n_permutations must be at most {_MOST_PERMUTATIONS:,}, but is {draws:,}")
    asked = checked_kernel(kernel, gamma, degree, coef0)
    opened = _open(X_source, X_target, kernel, max_rows, seed)
    with job_for(kernel, opened[0], device, max_memory, n_threads) as job:
        return MMDResult(*mean_discrepancy(asked, *opened, draws, seed, job))


def bures_distance(
    X_source: Data,
    X_target: Data,
    kernel: str | KernelFunction = "rbf",
    *,
    gamma: float | None = None,
    degree: int = 3,
    coef0: float = 1.0,
    max_rows: int | None = None,
    random_state: object = 0,
    max_memory: int | str = DEFAULT_MEMORY,
    n_threads: int | None = None,
    device: object = None,
) -> float:
    """The Bures distance between two samples' covariances in feature space, as a float.

    Its square is tr Ss + tr St - 2 tr (Ss^(1/2) St Ss^(1/2))^(1/2), for covariances divided by N.
    It costs N^3, but is linear in N for the linear kernel on dense rows.

    Parameters
    ----------
    X_source, X_target : rows of shape (rows, features)
    kernel, gamma, degree, coef0, random_state, max_memory, n_threads, device
        As for `kcov.KOT`.
    max_rows : int, optional
        A larger domain is sampled down to this. Smaller samples give larger distances.

    References
    ----------
    Bhatia, Jain and Lim, "On the Bures-Wasserstein Distance Between Positive Definite Matrices",
    Expositiones Mathematicae 37, 2019.

    Examples
    --------
    >>> import numpy as np, kcov
    >>> X = np.array([[1.0, 1], [1, -1], [-1, 1], [-1, -1]])  # its covariance is the identity
    >>> round(kcov.bures_distance(X, X * [4, 1] + 10, "linear"), 6)  # one deviation goes from 1 to 4
    3.0
    """
    resources = device, max_memory, n_threads
    asked = checked_kernel(kernel, gamma, degree, coef0)
    return math.sqrt(_squared_gaps(X_source, X_target, asked, max_rows, random_state, *resources)[1])


def wasserstein_distance(
    X_source: Data,
    X_target: Data,
    kernel: str | KernelFunction = "rbf",
    *,
    gamma: float | None = None,
    degree: int = 3,
    coef0: float = 1.0,
    max_rows: int | None = None,
    random_state: object = 0,
    max_memory: int | str = DEFAULT_MEMORY,
    n_threads: int | None = None,
    device: object = None,
) -> float:
    """The 2-Wasserstein distance between two samples as Gaussians in feature space, as a float.

    Its square is that of `bures_distance` plus that of the gap between the means.

    Parameters
    ----------
    X_source, X_target : rows of shape (rows, features)
    kernel, gamma, degree, coef0, max_rows, random_state, max_memory, n_threads, device
        As for `bures_distance`.

    References
    ----------
    Gelbrich, "On a Formula for the L2 Wasserstein Metric Between Measures on Euclidean and Hilbert Spaces",
    Mathematische Nachrichten 147, 1990.

    Examples
    --------
    >>> import numpy as np, kcov
    >>> X = np.array([[1.0, 1], [1, -1], [-1, 1], [-1, -1]])  # its covariance is the identity
    >>> round(kcov.wasserstein_distance(X, X * [4, 1] + [0, 4], "linear"), 6)  # 3 of spread, and 4 of mean
    5.0
    """
    resources = device, max_memory, n_threads
    asked = checked_kernel(kernel, gamma, degree, coef0)
    return math.sqrt(sum(_squared_gaps(X_source, X_target, asked, max_rows, random_state, *resources)))


def _open(
    source: Data, target: Data, kernel: object, max_rows: object, seed: int
) -> tuple[list[Rows], list[Rows]]:
    domains = open_together({"X_source": source, "X_target": target}, kernel)
    for rows in domains:
        require_two_rows(rows)
    if max_rows is None:
        return domains, domains
    size = checks.whole_number(max_rows, "max_rows", least=2)
    return domains, [rows.distinct_sample(size, seed + index) for index, rows in enumerate(domains)]


def _squared_gaps(
    X_source: Data, X_target: Data, kernel: Kernel, max_rows: object, random_state: object, *resources: Any
) -> tuple[float, float]:
    """The squared distances between the means and between the covariances."""
    seed = checks.seed(random_state)
    opened = _open(X_source, X_target, kernel.function, max_rows, seed)
    with job_for(kernel.function, opened[0], *resources) as job:
        return squared_gaps(kernel, *opened, seed, job)

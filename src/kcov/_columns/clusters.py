"""k-means, and the principal axes on which it is run when rows are wide."""

import numpy as np
import scipy.sparse as sp

from .._typing import Array


def leading_axes(centred: Array, count: int, random: np.random.Generator) -> Array:
    """An orthonormal basis near the `count` leading principal axes, (columns, count), by subspace iteration.

    It is the identity if there are no more columns than that.
    """
    if centred.shape[1] <= count:
        return np.eye(centred.shape[1])
    axes = random.standard_normal((centred.shape[1], count))
    for _ in range(4):
        axes = np.linalg.qr(centred.T @ (centred @ axes))[0]
    return axes


def closeness(points: Array, centres: Array) -> Array:
    """Minus half the squared distances, (points, centres), up to a constant in each row."""
    return points @ centres.T - (centres**2).sum(axis=1) / 2


def cluster_means(points: Array, labels: Array) -> Array:
    """The mean of each cluster's points, (clusters, columns), given labels from 0 with none skipped."""
    shares = sp.csr_array((1 / np.bincount(labels)[labels], (labels, np.arange(len(labels)))))
    return shares @ points


def k_means(points: Array, count: int, random: np.random.Generator, turns: int = 3) -> tuple[Array, Array]:
    """Each point's cluster, (points,), and the centres, (at most `count`, columns). None is empty.

    The seeds are those of k-means++ (Arthur and Vassilvitskii, 2007).
    SciPy's `kmeans2` would keep empty clusters.
    """
    centres, lengths = np.empty((count, points.shape[1])), (points**2).sum(axis=1)
    nearest = np.full(len(points), 4 * lengths.max())
    for centre in centres:
        centre[:] = points[np.argmax(nearest / random.exponential(size=len(points)))]
        nearest = np.minimum(nearest, lengths - 2 * (points @ centre) + centre @ centre)
    for _ in range(turns):
        labels = np.unique(closeness(points, centres).argmax(axis=1), return_inverse=True)[1]
        centres = cluster_means(points, labels)
    return labels, centres

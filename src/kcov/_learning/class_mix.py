"""Estimates of the target's class mix, made without its labels."""

import numpy as np

from .._typing import Array
from .discriminant import discriminant, softmax

_PRIOR_ROWS = 5  # of the source's mix, and one more for each class, so that a few rows cannot empty a class


def distance(first: Array, second: Array) -> float:
    """In total variation: the share of the rows that would have to change class."""
    return float(np.abs(first - second).sum() / 2)


def nearest_mixture(gram: Array, cross: Array) -> Array:
    """Minimise m' gram m - 2 m' cross over m >= 0 with sum 1."""
    from scipy.optimize import nnls  # slow to import

    count, size = len(gram), gram.trace() / len(gram)
    if size < 1e-280:
        return np.full(count, 1 / count)
    values, vectors = np.linalg.eigh(gram / size)
    roots = np.sqrt(np.maximum(values, 0) + 1e-9)
    system = np.vstack([(vectors * roots).T, np.full(count, 1e3)])  # the heavy last row holds the sum at 1
    mix = nnls(system, np.append(vectors.T @ cross / size / roots, 1e3), maxiter=100 * count)[0]
    return mix / mix.sum() if mix.any() else np.full(count, 1 / count)


def likeliest_mix(probabilities: Array, shares: Array, prior: Array, steps: int = 30) -> Array:
    """By EM (Saerens, Latinne and Decaestecker, 2002), from probabilities that assume the mix `prior`."""
    mix, extra = prior, (_PRIOR_ROWS + len(prior)) * (shares @ shares)
    for _ in range(steps):
        ratios = mix / prior
        mix = (ratios * ((shares / (probabilities @ ratios)) @ probabilities) + extra * prior) / (1 + extra)
    return mix


def mix_by_shape(scores: Array, shares: Array, prior: Array) -> Array:
    """The weights of a Gaussian mixture on the scores. Its means are free, so an offset cannot fool it."""
    points = scores - scores.mean(axis=1, keepdims=True)
    points -= shares @ points
    total, soft = (points.T * shares) @ points, softmax(scores + np.log(prior))
    for _ in range(50):
        mass = shares @ soft + 1e-9
        means = (soft.T * shares) @ points / mass[:, None]
        weights, intercepts = discriminant(means, total - (means.T * mass) @ means, 1e-3)
        soft = softmax(points @ weights + intercepts + np.log(mass))
    return shares @ soft

"""Estimates of the target's class mix, made without its labels."""

import numpy as np

from .._typing import Array
from .discriminant import discriminant, softmax

_ACTED_ON = 0.17  # in total variation; a feature shift alone often moves the estimates almost this far


def has_moved(mix: Array, prior: Array) -> bool:
    return bool(np.abs(mix - prior).sum() / 2 >= _ACTED_ON)


def agreed_mix(prior: Array, first: Array, second: Array) -> Array:
    """Leave the prior only as far as two estimates agree, since each can err in its own way."""
    mix = np.maximum(np.median([prior, first, second], axis=0), 0.05 * prior)
    return mix / mix.sum()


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
    return mix / mix.sum()


def mix_under_shift(class_means: Array, scores: Array, prior: Array) -> Array:
    """`class_means` are the source's, seen from the target's mean. `scores` are the target rows'."""
    by_means = nearest_mixture(class_means @ class_means.T, np.zeros(len(prior)))
    return agreed_mix(prior, by_means, _mix_by_shape(scores, prior))


def _mix_by_shape(scores: Array, prior: Array) -> Array:
    """The weights of a Gaussian mixture on the scores. Its means are free, so an offset cannot fool it."""
    points = scores - scores.mean(axis=1, keepdims=True)
    points -= points.mean(axis=0)
    total, soft = points.T @ points / len(points), softmax(scores + np.log(prior))
    for _ in range(50):
        mass = soft.mean(axis=0) + 1e-9
        means = soft.T @ points / len(points) / mass[:, None]
        weights, intercepts = discriminant(means, total - (means.T * mass) @ means, 1e-3)
        soft = softmax(points @ weights + intercepts + np.log(mass))
    return soft.mean(axis=0)


def mix_by_likelihood(probabilities: Array, trained_mix: Array, prior: Array) -> Array:
    """Maximum likelihood by EM, with five rows a class of the prior added so that none vanishes."""
    mix, extra = prior, 5 * len(prior)
    for _ in range(100):
        soft = probabilities * (mix / trained_mix)
        soft /= soft.sum(axis=1, keepdims=True)
        mix = (soft.sum(axis=0) + extra * prior) / (len(soft) + extra)
    return mix

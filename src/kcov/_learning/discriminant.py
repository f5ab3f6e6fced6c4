"""Small linear classifiers, and turning their scores into probabilities."""

import numpy as np

from .._rows.labels import indicators
from .._typing import Array

RIDGE = 0.1  # times the mean diagonal, wherever the classifier inverts a matrix


def softmax(scores: Array) -> Array:
    weights = np.exp(scores - scores.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True)


def discriminant(means: Array, within: Array, ridge: float = RIDGE) -> tuple[Array, Array]:
    """Weights and intercepts of linear discriminant analysis, without the classes' prior."""
    size = len(within)
    weights = np.linalg.solve(within + (ridge * within.trace() / size + 1e-9) * np.eye(size), means.T)
    return weights, -0.5 * (means.T * weights).sum(axis=0)


def fitted_slope(scores: Array, codes: Array, offset: Array | float = 0.0) -> float:
    """The factor on the scores under which the labels are likeliest. The loss is convex in it."""
    count, classes = scores.shape
    soft = (count * indicators(codes, classes) + 1 / classes) / (count + 1)  # finite even if separable
    low, high = -20.0, 5.0
    while high - low > 1e-6:
        middle = (low + high) / 2
        rising = np.vdot(softmax(np.exp(middle) * scores + offset) - soft, scores) > 0
        low, high = (low, middle) if rising else (middle, high)
    return float(np.exp(low))

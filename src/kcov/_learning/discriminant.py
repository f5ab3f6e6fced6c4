"""Small linear classifiers, and turning their scores into probabilities."""

import numpy as np
import scipy.sparse as sp

from .._typing import Array

RIDGE = 0.1  # times the mean diagonal, wherever the classifier inverts a matrix


def softmax(scores: Array) -> Array:
    weights = scores - scores.max(axis=1, keepdims=True)
    np.exp(weights, out=weights)
    weights /= weights.sum(axis=1, keepdims=True)
    return weights


def summing(codes: Array, weights: Array, classes: int) -> sp.csc_array:
    """The matrix that sums the weighted rows of each class."""
    return sp.csc_array((weights, codes, np.arange(len(codes) + 1)), shape=(classes, len(codes)))


def discriminant(means: Array, within: Array, ridge: float = RIDGE) -> tuple[Array, Array]:
    """Weights and intercepts of linear discriminant analysis, without the classes' prior."""
    size = len(within)
    weights = np.linalg.solve(within + (ridge * within.trace() / size + 1e-9) * np.eye(size), means.T)
    return weights, -0.5 * (means.T * weights).sum(axis=0)


def spread(scores: Array, shares: Array) -> float:
    """How far a row's scores typically lie from their own mean."""
    return float(np.sqrt(shares @ scores.var(axis=1))) + 1e-12


def bias_toward(mix: Array, logits: Array, shares: Array) -> Array:
    """What to add to each class's logit for the mean probabilities to near `mix`."""
    probabilities, factors = softmax(logits) + 1e-100, np.ones(len(mix))
    for _ in range(10):
        factors = mix / ((shares / (probabilities @ factors)) @ probabilities)
    return np.log(factors)


def calibration(scores: Array, codes: Array, shares: Array, biased: bool = True) -> tuple[float, Array]:
    """The slope and the biases under which the labels are likeliest, by Newton's and Sinkhorn's steps.

    Without the biases, the likeliest class mix is far off (Alexandari, Kundaje and Shrikumar, 2020).
    """
    count, classes = scores.shape
    prior = np.bincount(codes, shares, classes)
    # One more row, of no class in particular, keeps the slope finite if the classes are separable.
    wanted = shares @ (count * scores[np.arange(count), codes] + scores.mean(axis=1)) / (count + 1)
    slope, bias = 4.0, np.zeros(classes)
    for _ in range(12):
        bias += bias_toward(prior, slope * scores + bias, shares) if biased else 0
        weighted = softmax(slope * scores + bias) * scores
        means = weighted.sum(axis=1)
        curvature = shares @ (np.einsum("ij,ij->i", weighted, scores) - means**2)
        step = (wanted - shares @ means) / max(curvature, 1e-12)
        slope = float(np.clip(slope + step, max(slope / 2, 1), 2 * slope))
    return slope, bias + bias_toward(prior, slope * scores + bias, shares) if biased else bias


def confidence(logits: Array, shares: Array) -> float:
    """The mean probability of the likeliest class."""
    return float(shares @ softmax(logits).max(axis=1))


def factor_for(accuracy: float, logits: Array, shares: Array) -> float:
    """The factor on the logits under which the confidence is `accuracy`."""
    step, low, high = 1 + len(logits) // 1000, -3.0, 3.0
    logits, shares = logits[::step], shares[::step] / shares[::step].sum()
    for _ in range(32):
        middle = (low + high) / 2
        low, high = (
            (low, middle) if confidence(np.exp(middle) * logits, shares) > accuracy else (middle, high)
        )
    return float(np.exp(low))

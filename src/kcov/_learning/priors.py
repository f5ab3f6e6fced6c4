"""Calibrated class probabilities, and estimates of the target's class mix that need no labels."""

from typing import NamedTuple

import numpy as np
import scipy

from .._linalg.symmetric import power
from .._ridge.heads import Linear
from .._typing import Array
from .corrections import class_sums

_SHRINKAGE = 0.1  # times the mean diagonal, wherever a covariance is inverted
_PRIOR_ROWS = 2  # of the source's mix, so that a few rows cannot empty a class
_DRIFTS = np.geomspace(0.3, 3e5, 40)  # the variances that a drift may have, in units of sampling noise
_MIX_CHANGES = np.array([0.01, 0.5])  # the variances that a change of mix may have, in units of one draw's


def softmax(logits: Array) -> Array:
    """The probabilities, (rows, classes)."""
    weights = np.exp(logits - logits.max(axis=1, keepdims=True))
    weights /= weights.sum(axis=1, keepdims=True)
    return weights


def total_variation(first: Array, second: Array) -> float:
    """The total variation between two mixes: the share of the rows that would have to change class."""
    return float(np.abs(first - second).sum() / 2)


def shrunk(covariance: Array) -> Array:
    """The covariance with a ridge on its diagonal, so that it can be inverted."""
    return covariance + (_SHRINKAGE * covariance.trace() / len(covariance) + 1e-9) * np.eye(len(covariance))


def calibration(scores: Array, labels: Array, shares: Array) -> tuple[float, Array]:
    """The slope and the biases, (classes,), of greatest likelihood, by Newton's and Sinkhorn's steps.

    Without the biases, the likeliest class mix is far off (Alexandari, Kundaje and Shrikumar, 2020).
    """
    count, classes = scores.shape
    prior, slope, bias = np.bincount(labels, shares, classes), 4.0, np.zeros(classes)
    # One more row, of no class in particular, keeps the slope finite if the classes are separable.
    wanted = shares @ (count * scores[np.arange(count), labels] + scores.mean(axis=1)) / (count + 1)
    for turn in range(16):
        probabilities, factors = softmax(slope * scores + bias) + 1e-100, np.ones(classes)
        for _ in range(10):
            factors = prior / ((shares / (probabilities @ factors)) @ probabilities)
        bias += np.log(factors)
        weighted = probabilities * factors / (probabilities @ factors)[:, None] * scores
        means = weighted.sum(axis=1)
        curvature = shares @ (np.einsum("ij,ij->i", weighted, scores) - means**2)
        step = (wanted - shares @ means) / max(curvature, 1e-12) * (turn < 15)
        slope = float(np.clip(slope + step, max(slope / 2, 1), 2 * slope))
    return slope, bias


def calibrated(scores: Array, labels: Array, shares: Array, discriminant: bool) -> Linear:
    """The head that turns held-out scores into logits, which hold no prior and have the mean 0 in each row.

    A linear fit of class indicators masks a class between two others, which a `discriminant` undoes.
    """
    prior, classes = np.bincount(labels, shares), scores.shape[1]
    weights, intercepts = np.eye(classes), np.zeros(classes)
    if discriminant and classes > 2:
        means = class_sums(labels, shares / prior[labels]) @ (scores - prior)
        within = scores - prior - means[labels]
        covariance = (within.T * shares) @ within
        weights = np.linalg.solve(
            covariance + (shares @ shares * covariance.trace() + 1e-9) * np.eye(classes), means.T
        )
        intercepts = -0.5 * (means.T * weights).sum(axis=0) - prior @ weights
        size = 4 * max(1.0, float(np.sqrt(shares @ (scores @ weights + intercepts).var(axis=1))))
        weights, intercepts = weights / size, intercepts / size
    slope, bias = calibration(scores @ weights + intercepts, labels, shares)
    intercepts = slope * intercepts + bias - np.log(prior)
    return Linear(slope * (weights - weights.mean(axis=1, keepdims=True)), intercepts - intercepts.mean())


class HeldOut(NamedTuple):
    """The base predictor on rows of the source that were left out in turn."""

    logits: Array
    labels: Array
    shares: Array

    def accuracy(self, mix: Array) -> float:
        """The held-out accuracy as it would be under a class mix."""
        right = (self.logits + np.log(mix)).argmax(axis=1) == self.labels
        return float(
            mix @ (np.bincount(self.labels, self.shares * right) / np.bincount(self.labels, self.shares))
        )


def temperature(logits: Array, shares: Array, accuracy: float, prior: Array) -> float:
    """The factor on the logits that takes the mean confidence to the accuracy.

    It goes only part of the way if one class fills the source, or a rare class would get all that is lost.
    """
    step, low, high = 1 + len(logits) // 1000, -3.0, 1.0
    logits, shares = logits[::step], shares[::step] / shares[::step].sum()

    def confidence(log_factor: float) -> float:
        return float(shares @ softmax(np.exp(log_factor) * logits).max(axis=1))

    wanted = confidence(0) + (accuracy - confidence(0)) * (1 - prior.max()) / (1 - 1 / len(prior) or 1)
    for _ in range(30):
        middle = (low + high) / 2
        low, high = (low, middle) if confidence(middle) > wanted else (middle, high)
    return float(np.exp(low))


def likeliest_mix(logits: Array, shares: Array, prior: Array) -> Array:
    """The target's class mix, (classes,), by EM on logits that hold no prior.

    The method is that of Saerens, Latinne and Decaestecker (2002).
    """
    likelihoods, mix, extra = softmax(logits) + 1e-30, prior, _PRIOR_ROWS * (shares @ shares)
    for _ in range(30):
        mix = (mix * ((shares / (likelihoods @ mix)) @ likelihoods) + extra * prior) / (1 + extra)
    return mix


def nearest_mixture(gram: Array, cross: Array) -> Array:
    """The mix m, (classes,), that minimises m' gram m - 2 m' cross, with m >= 0 and sum 1."""
    from scipy.optimize import nnls  # slow to import

    count, size = len(gram), gram.trace() / len(gram)
    if size < 1e-280:
        return np.full(count, 1 / count)
    values, vectors = np.linalg.eigh(gram / size)
    roots = np.sqrt(np.maximum(values, 0) + 1e-9)
    system = np.vstack([(vectors * roots).T, np.full(count, 1e3)])  # the heavy last row holds the sum at 1
    mix = nnls(system, np.append(vectors.T @ cross / size / roots, 1e3), maxiter=100 * count)[0]
    return mix / mix.sum() if mix.any() else np.full(count, 1 / count)


class MixAndDrift(NamedTuple):
    mix: Array
    drift: float  # its variance along an axis, in units of that within a class
    variance_ratio: float  # of the target to the source, across the classes


def mix_beside_drift(
    source: Array, labels: Array, shares: Array, target: Array, target_shares: Array
) -> MixAndDrift:
    """The posterior mean mix and drift, if the gap between the domains is a change of mix plus a drift.

    `source` and `target` are coordinates, with the row weights `shares` and `target_shares`. The gap's part
    across the class means shows how large the drift is. Estimating mix and drift in turn would collapse.
    """
    prior, centre = np.bincount(labels, shares), shares @ source
    if not source.shape[1]:
        return MixAndDrift(prior, 0.0, 1.0)
    means = class_sums(labels, shares / prior[labels]) @ (source - centre)
    within, draw = source - centre - means[labels], np.diag(prior) - np.outer(prior, prior)
    whitening = power(shrunk((within.T * shares) @ within), -0.5)
    between, axes = np.linalg.eigh(whitening @ means.T @ draw @ means @ whitening)
    means, source, target = (
        points @ (whitening @ axes) for points in (means, source - centre, target - centre)
    )
    gap, noise = target_shares @ target, shares @ shares + target_shares @ target_shares
    drifts, changes = noise * _DRIFTS[:, None, None], noise + _MIX_CHANGES[:, None]
    variances = drifts + changes * np.maximum(between, 0)
    posterior = scipy.special.softmax(-0.5 * (np.log(variances) + gap**2 / variances).sum(axis=2))[:, :, None]
    mix = np.maximum(
        prior + draw @ means @ (gap * (posterior * changes / variances).sum(axis=(0, 1))), 0.01 * prior
    )
    across = slice(len(gap) - min(len(prior) - 1, len(gap) // 2))
    ratio = ((target_shares @ (target - gap) ** 2)[across].mean() + 0.05) / (
        (shares @ source**2)[across].mean() + 0.05
    )
    return MixAndDrift(mix / mix.sum(), float((posterior * drifts).sum()), float(ratio))

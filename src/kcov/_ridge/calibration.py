"""From the scores of ridge regressions to logits or to numbers in y's units, by their held-out rows."""

from dataclasses import dataclass

import numpy as np

from .._columns.mixes import class_sums
from .._operators.ops import HOST
from .._typing import Array
from .heads import Exp, Head, Linear, log_softmax

_SHARES = np.linspace(0, 1, 9)  # that one member may have in a blend of two
_NEEDED = 0.02  # the share of y's variance that a linear model must explain beyond the kernel
_ROW_EVIDENCE = 0.25  # how much a held row counts against an even blend, which survives a shift best
_TURNS, _LEAST_SLOPE = 16, 1.0  # of a calibration
_FEW_EXAMPLES = 60  # rows outside the largest class: with fewer, a kernel mostly learns them by heart
_LUCK = 6.0  # in rows' errors: what the best of a search's trials saves on pure noise
_LONG_TAIL = 2.0  # the skewness from which the logarithm of a positive answer is tried


def calibration(scores: Array, labels: Array, shares: Array) -> tuple[float, Array]:
    """The slope and the biases, (classes,), of greatest likelihood, by Newton's and Sinkhorn's steps.

    Without the biases, the likeliest class mix is far off (Alexandari, Kundaje and Shrikumar, 2020).
    """
    (count, classes), slope = scores.shape, 4.0
    prior = np.bincount(labels, shares, classes)
    # One more row, of no class in particular, keeps the slope finite if the classes are separable.
    wanted = shares @ (count * scores[np.arange(count), labels] + scores.mean(axis=1)) / (count + 1)
    scores, bias = np.asfortranarray(scores), np.zeros(classes)
    for turn in range(_TURNS):
        probabilities, factors = np.exp(log_softmax(slope * scores + bias, HOST)) + 1e-100, np.ones(classes)
        for _ in range(10):
            factors = prior / ((shares / (probabilities @ factors)) @ probabilities)
        bias += np.log(factors)
        probabilities *= factors / (probabilities @ factors)[:, None]
        means = np.einsum("ij,ij->i", probabilities, scores)
        gaps = scores - means[:, None]
        # The biases follow the slope, which takes most of its curvature away if a class is rare.
        coupling, among = shares @ (probabilities * gaps), (probabilities.T * shares) @ probabilities
        following = np.linalg.solve(np.diag(among.sum(axis=0) + 1e-4 * prior) - among, coupling)
        curvature = shares @ np.einsum("ij,ij,ij->i", probabilities, gaps, gaps) - coupling @ following
        step = (wanted - shares @ means) / max(curvature, 1e-12)
        step = float(np.clip(step, max(slope / 2, _LEAST_SLOPE) - slope, slope))
        if abs(step) < 1e-3 * slope or turn == _TURNS - 1:
            break
        slope, bias = slope + step, bias - step * following
    return slope, bias


def calibrated(scores: Array, labels: Array, shares: Array, discriminant: bool) -> Linear:
    """The head that turns held-out scores into logits, which hold no prior and have the mean 0 in each row.

    A linear fit of class indicators masks a class between two others, which a `discriminant` undoes.
    """
    prior, classes = np.bincount(labels, shares), scores.shape[1]
    weights, intercepts = np.eye(classes), np.zeros(classes)
    if discriminant and classes > 2:
        # A row that is left out is missing from its own class, so where the scores know nothing else, they
        # point away from that class. Such directions would give its label away, and are dropped.
        between = class_sums(labels, shares) @ (scores - shares @ scores)
        values, vectors = np.linalg.eigh(between + between.T)
        informative = vectors[:, values > 1e-9 * np.abs(values).max()]
        along = (scores - prior) @ informative
        means = class_sums(labels, shares / prior[labels]) @ along
        covariance = ((along - means[labels]).T * shares) @ (along - means[labels])
        ridge = shares @ shares * covariance.trace() + 1e-9
        solved = np.linalg.solve(covariance + ridge * np.eye(len(covariance)), means.T)
        weights = informative @ solved
        intercepts = -0.5 * (means.T * solved).sum(axis=0) - prior @ weights
        size = 4 * max(1.0, float(np.sqrt(shares @ (scores @ weights + intercepts).var(axis=1))))
        weights, intercepts = weights / size, intercepts / size
    slope, bias = calibration(scores @ weights + intercepts, labels, shares)
    intercepts = slope * intercepts + bias - np.log(prior)
    return Linear(slope * (weights - weights.mean(axis=1, keepdims=True)), intercepts - intercepts.mean())


def loss(values: Array, labels: Array, shares: Array) -> float:
    """The mean log loss of logits that hold no prior, or the mean squared error, summed over the outputs."""
    if labels.ndim == 2:
        return float(shares @ np.square(values - labels).sum(axis=1)) + 1e-12
    logs = log_softmax(np.asfortranarray(values + np.log(np.bincount(labels, shares))), HOST)
    return float(-shares @ logs[np.arange(len(labels)), labels]) + 1e-12


def credibility(left_out: Array, targets: Array, shares: Array) -> float:
    """The factor, at most 1, on a searched fit to centred targets whose held-out gain may be luck."""
    error = loss(left_out, targets, shares)
    gain = (loss(np.zeros_like(targets), targets, shares) - error) / error / (shares @ shares)
    return float(1 - _LUCK / max(gain, _LUCK))


def blending_share(kernel: Array, linear: Array, labels: Array, shares: Array) -> float:
    """The share of the kernel's held-out predictions in their blend with the linear model's."""
    losses = np.array([loss(linear + share * (kernel - linear), labels, shares) for share in _SHARES])
    if labels.ndim == 2:  # a line can err without bound under a shift, so it must be needed
        return float(_SHARES[losses.argmin()]) if losses[-1] - losses.min() > _NEEDED else 1.0
    count, minority = 1 / (shares @ shares), 1 - np.bincount(labels, shares).max() + 1e-12
    costs = _ROW_EVIDENCE * count * losses + _SHARES * _FEW_EXAMPLES / (count * minority)
    odds = np.exp(costs.min() - costs)
    return float(_SHARES @ odds / odds.sum())


@dataclass(frozen=True, eq=False)
class Link:
    """The scale on which numbers are fitted: y or its logarithm, with mean 0 and a total variance of 1."""

    logarithm: bool
    middle: Array
    deviation: Array

    @staticmethod
    def of(y: Array, shares: Array, logarithm: bool = False) -> "Link":
        y = np.log(y) if logarithm else y
        middle = y[0] + shares @ (y - y[0])
        return Link(logarithm, middle, np.sqrt(y.shape[1] * shares @ (y - middle) ** 2))

    def __call__(self, y: Array) -> Array:
        # Only rows of no weight can be at or below zero.
        y = np.log(np.where(y > 0, y, 1)) if self.logarithm else y
        return (y - self.middle) / np.where(self.deviation > 0, self.deviation, 1)

    def heads(self, left_out: Array, y: Array, shares: Array) -> tuple[Head, ...]:
        """The way back to y's units, given held-out predictions on this scale and their answers."""
        if not self.logarithm:
            return (Linear(np.diag(self.deviation), self.middle),)
        # The exponential of a mean logarithm is too low on average, by this factor (Duan, 1983).
        smearing = np.log(shares @ np.exp(np.log(y) - left_out * self.deviation - self.middle))
        return Linear(np.diag(self.deviation), self.middle + smearing), Exp(np.log(y.max(axis=0)))


def has_long_tail(y: Array, shares: Array) -> bool:
    """Whether all the outputs are skewed far to the right."""
    scaled = Link.of(y, shares)(y) * np.sqrt(y.shape[1])
    return bool((shares @ scaled**3 > _LONG_TAIL).all())

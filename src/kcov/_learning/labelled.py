"""What labelled target rows add to a regression: a Gaussian process on the errors that it makes there.

The process is a constant, plus a multiple of the prediction, plus a function in each member's kernel. How
large that function and the noise are is not known, so several sizes are averaged by their likelihood.
"""

from typing import NamedTuple

import numpy as np
import scipy
from scipy.linalg import cho_factor, cho_solve

from .._typing import Array

LABELLED_ROWS = 512
_CONSTANT, _SLOPE = 0.3, 0.05  # prior variances, for targets with a variance of 1
_LEAST_NOISE = 1e-6


class Update(NamedTuple):
    """For one output: prediction += constant + slope x prediction + kernel @ coefficients."""

    constant: float
    slope: float
    coefficients: Array
    errors: Array  # of each row, had it been left out
    penalty: float  # noise over the function's variance
    evidence: float  # the log likelihood


def update(kernel: Array, predicted: Array, targets: Array, error: float) -> Update:
    """`error` is the mean squared error to expect if the target is like the source."""
    residuals, error = targets - predicted, max(error, _LEAST_NOISE)
    constant, middle = _CONSTANT + residuals.mean() ** 2, predicted.mean()
    slope = _SLOPE
    fixed = constant + slope * np.outer(predicted - middle, predicted - middle)
    sizes = [error / 3]
    while len(sizes) < 3 or sizes[-1] < 3 * residuals.var():
        sizes.append(sizes[-1] * (3 if sizes[-1] > 1e-3 * residuals.var() else 30))
    trials = np.array([(size, noise) for size in sizes for noise in (error, (error + size) / 2)])

    solutions, precisions = np.empty((2, len(trials), len(targets)))
    evidences = np.empty(len(trials))
    for place, (size, noise) in enumerate(trials):
        noise += 1e-10 * (constant + size * kernel.trace())
        factor = cho_factor(fixed + size * kernel + noise * np.eye(len(targets)))
        inverse = cho_solve(factor, np.eye(len(targets)))
        solutions[place], precisions[place] = inverse @ residuals, inverse.diagonal()
        evidences[place] = -solutions[place] @ residuals / 2 - np.log(factor[0].diagonal()).sum()

    # A row that is left out has no say in the trials' weights either.
    own_evidences = (np.log(precisions) - solutions**2 / precisions) / 2
    errors = np.sum(
        scipy.special.softmax(evidences[:, None] - own_evidences, axis=0) * solutions / precisions, axis=0
    )
    weights, (size, noise) = scipy.special.softmax(evidences), trials[evidences.argmax()]
    solution = weights @ solutions
    slope *= solution @ (predicted - middle)
    return Update(
        constant * solution.sum() - slope * middle,
        slope,
        weights * trials[:, 0] @ solutions,
        errors,
        noise / size,
        float(scipy.special.logsumexp(evidences) - np.log(len(trials))),
    )

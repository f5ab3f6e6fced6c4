"""What labelled target rows add to a regression: a Gaussian process on the errors that it makes there.

The process is a constant, plus a multiple of the prediction, plus a function in each member's kernel. How
large that function and the noise are is not known, so several sizes are averaged by their likelihood.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy
from scipy.linalg import cho_factor, cho_solve

from ..._operators.copies import gather, snapshot
from ..._operators.maps import KernelMap
from ..._operators.products import matrix_of
from ..._rows.rows import Rows
from ..._solvers.request import Request
from ..._typing import Array
from .held_out import mean_squares
from .pilot import RegressionPilot, Trial
from .state import Predictor

LABELLED_ROWS = 512  # in the process; any others refine its result
_CONSTANT, _SLOPE, _MEMBER = 0.3, 0.05, 0.4  # the parts' prior variances, for targets with a variance of 1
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
    residuals, error, middle = targets - predicted, max(error, _LEAST_NOISE), predicted.mean()
    constant = _CONSTANT + residuals.mean() ** 2
    fixed = constant + _SLOPE * np.outer(predicted - middle, predicted - middle)
    sizes = [error / 3]
    while len(sizes) < 3 or sizes[-1] < 3 * residuals.var():
        sizes.append(sizes[-1] * (3 if sizes[-1] > 1e-3 * residuals.var() else 30))
    trials = np.array([(size, noise) for size in sizes for noise in (error, (error + size) / 2)])

    solutions, precisions = np.empty((2, len(trials), len(targets)))
    evidences, identity = np.empty(len(trials)), np.eye(len(targets))
    for place, (size, noise) in enumerate(trials):
        round_off = 1e-10 * (constant + size * kernel.trace())
        factor = cho_factor(fixed + size * kernel + (noise + round_off) * identity)
        inverse = cho_solve(factor, identity)
        solutions[place], precisions[place] = inverse @ residuals, inverse.diagonal()
        evidences[place] = -solutions[place] @ residuals / 2 - np.log(factor[0].diagonal()).sum()

    # A row that is left out has no say in the trials' weights either.
    own_evidences = (np.log(precisions) - solutions**2 / precisions) / 2
    left_out = scipy.special.softmax(evidences[:, None] - own_evidences, axis=0)
    weights, (size, noise) = scipy.special.softmax(evidences), trials[evidences.argmax()]
    solution = weights @ solutions
    slope = _SLOPE * solution @ (predicted - middle)
    return Update(
        constant * solution.sum() - slope * middle,
        slope,
        weights * trials[:, 0] @ solutions,
        np.sum(left_out * solutions / precisions, axis=0),
        noise / size,
        float(scipy.special.logsumexp(evidences) - np.log(len(trials))),
    )


class Teacher:
    """The `weights` that its methods take are those of the target's corrections."""

    def __init__(self, request: Request, pilot: RegressionPilot, trial: Trial, labelled: Rows) -> None:
        assert labelled.labels is not None
        self._request, self._pilot, self._labelled = request, pilot, labelled
        places = np.sort(np.random.default_rng(request.seed).permutation(labelled.count)[:LABELLED_ROWS])
        self._sample, self._answers = snapshot(labelled.take(places)), labelled.labels[places]
        self._factors, self._errors = _MEMBER / trial.variances, mean_squares(trial.residuals, pilot.shares)

    def _updates(self, predictor: Predictor, seen: Rows) -> list[Update]:
        """One for each output."""
        pilot, job, kernel = self._pilot, self._request.job, np.zeros((seen.count, seen.count))
        for member, factor in zip(pilot.kernels, self._factors, strict=True):
            kernel += factor * matrix_of(member, seen, None, job)
        both = predictor.values(seen, job), self._answers
        predicted, targets = (((values - pilot.middle) / pilot.deviation).T for values in both)
        return [update(kernel, *parts) for parts in zip(predicted, targets, self._errors, strict=True)]

    def evidence(self, predictor: Predictor, weights: Array) -> float:
        seen = self._pilot.view.under(weights).on(self._sample, -1)
        return sum(part.evidence for part in self._updates(predictor, seen))

    def taught(self, predictor: Predictor, weights: Array) -> tuple[Predictor, Array]:
        """The predictor after the labelled rows, and its held-out errors on them, in deviations."""
        pilot, request, view = self._pilot, self._request, self._pilot.view.under(weights)
        updates = self._updates(predictor, seen := view.on(self._sample, -1))
        constants, slopes, coefficients, errors, penalties, _ = map(np.array, zip(*updates, strict=True))
        predictor = predictor.times(1 + slopes).plus(constants * pilot.deviation - slopes * pilot.middle)
        for kernel, factor in zip(pilot.kernels, self._factors, strict=True):
            added = KernelMap.of(
                gather(kernel, [seen], request.job), coefficients.T * pilot.deviation * factor
            )
            predictor += Predictor((added,))
        if self._labelled.count > seen.count:
            landmarks = request.landmarks if isinstance(request.landmarks, int) else request.landmarks.count
            request = replace(request, kernel=pilot.kernels[0], solver="landmarks", landmarks=landmarks)
            prior = float(np.median(penalties) / self._factors[0])
            predictor = predictor.refined(request, view.on(self._labelled, -1), prior)
        return predictor, errors.T

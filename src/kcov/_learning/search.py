"""The choice of the base predictor's view of the columns, kernel, bandwidth and penalty."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from .._columns.sampling import in_memory, labels_of
from .._columns.steps import Affine, Steps, stepped
from .._inputs.rows import Rows
from .._operators.kernels import UNIT_DIAGONAL, Kernel
from .._operators.products import matrix_of
from .._operators.validation import validation_pass
from .._solvers.request import Request
from .._typing import Array
from .columns import Columns
from .ridge import DualSolution, hill_climb, targets_of

_UNLIKE_UNITS = 10  # columns whose deviations span this factor are taken to have different units
_UNITS_MARGIN = 0.015  # the error by which raw columns must then win, and may otherwise lose
_RELEVANCE_GAIN = 0.05  # the share of the error that weighting the columns must save
_WIDTH_GAIN = 0.1  # the share that a step of the bandwidth must save
PENALTY_GAIN = 0.015  # the share that a step of the penalty must save
_GAIN_PER_COLUMN = 0.25  # times columns over rows, added to what weighting the columns must save
_LEAST_RELEVANCE = 0.02  # of the mean, so that every column is still seen
_ROUND_OFF = 1e-13
_OUTLIER = 50  # times the median distance, beyond which a row does not widen the bandwidth


class Preferences(NamedTuple):
    """Where a learner's search starts, and what it leans to since that survives a shift better."""

    gamma: float  # times the aligners' default
    penalty: float
    tries_raw: bool  # whether the columns may keep their units
    ranks_margin: float  # added to the error of ranked columns
    rough_factor: float  # on the error of the Laplacian or the exponential kernel
    relevance_power: float
    matching_margin: float  # added to the log error of matched sources, where no class shows their make-up
    linear_penalties: tuple[float, ...]  # in units of the rows' variance


@dataclass(frozen=True, eq=False)
class Trial:
    """Kernel ridge regression on the subsample, under one choice of the view, the kernel and the penalty."""

    view: Steps
    kernel: Kernel
    gram: Array
    penalty: float  # in units of the mean of k(x, x)
    solution: DualSolution
    left_out: Array
    error: float


def squared_error(predicted: Array, rows: Rows) -> float:
    """The mean squared error over the rows, summed over the classes or averaged over the outputs."""
    labels = labels_of(rows)
    errors = rows.shares() @ (predicted - targets_of(labels, predicted.shape[1])) ** 2
    return float(errors.sum() if labels.ndim == 1 else errors.mean()) + 1e-12


class Search:
    """Trials on the source's subsample. A kernel or a gamma that the user gave is kept."""

    def __init__(self, request: Request, subsample: Rows, outputs: int, preferences: Preferences) -> None:
        self._request, self._subsample, self._preferences = request, subsample, preferences
        self._targets = targets_of(labels_of(subsample), outputs)

    def resolved(self, view: Steps, asked: Kernel) -> tuple[Kernel, Array]:
        """The kernel with its starting bandwidth in a view, and its matrix on the subsample."""
        request, shares = self._request, self._subsample.shares()
        rows = in_memory(stepped(self._subsample, view))
        kernel = validation_pass(asked, [rows], request.seed, request.job, must_vary=False).kernel.in_double()
        gram = matrix_of(kernel, rows, None, request.job)
        if asked.gamma is not None or asked.function not in UNIT_DIAGONAL:
            return kernel, gram
        assert kernel.gamma is not None
        distances = -np.log(gram.clip(1e-300, 1))
        apart = distances[distances > _ROUND_OFF]  # discrete rows are often equal
        typical = shares @ np.minimum(distances, _OUTLIER * np.median(apart)) @ shares if apart.size else 1.0
        factor = self._preferences.gamma / float(typical)
        return replace(kernel, gamma=kernel.gamma * factor), np.exp(-factor * distances)

    def tried(self, view: Steps, kernel: Kernel | None = None, penalty: float | None = None) -> Trial:
        resolved = self.resolved(view, kernel or self._request.kernel)
        return self._solved(view, *resolved, penalty or self._preferences.penalty)

    def _solved(self, view: Steps, kernel: Kernel, gram: Array, penalty: float) -> Trial:
        shares = self._subsample.shares()
        ridges = penalty * mean_diagonal(gram, shares) / (len(shares) * shares)
        solution = DualSolution(gram.copy(), self._targets, ridges, self._request.job)
        left_out = solution.left_out()
        return Trial(
            view, kernel, gram, penalty, solution, left_out, squared_error(left_out, self._subsample)
        )

    def best_view(self, columns: Columns, target: Rows) -> Trial:
        """The trial with the best view of the columns: raw, standardised or ranked."""
        kernel = self._request.kernel
        if kernel.gamma is not None or not len(columns.numeric) or kernel.function == "cosine":
            return self.tried(columns.raw)
        low, high = np.percentile(columns.deviations[columns.deviations > 0].tolist() or [1], [5, 95])
        alike = high < _UNLIKE_UNITS * low and not (columns.encode and columns.encode.appended)
        views = [(columns.raw, -_UNITS_MARGIN if alike else _UNITS_MARGIN), (columns.standardised, 0.0)]
        views = views[not self._preferences.tries_raw :]
        if columns.complete:
            views.append((columns.ranked(self._subsample, target), self._preferences.ranks_margin))
        return min(
            ((self.tried(view), margin) for view, margin in views), key=lambda pair: pair[0].error + pair[1]
        )[0]

    def with_relevance(self, trial: Trial) -> Trial:
        """The trial with each column weighted by the typical slope along it, if that helps."""
        # The slopes have seen the held-out rows, which flatters them the more, the more columns there are.
        gain = _RELEVANCE_GAIN + _GAIN_PER_COLUMN * min(
            2, self._subsample.layout.width / self._subsample.count
        )
        for _ in range(2):
            values = stepped(self._subsample, trial.view).read(0, self._subsample.count)
            slopes = typical_slopes(
                values, values, trial.gram, trial.solution.coefficients, self._subsample.shares()
            )
            weighted = self.tried((*trial.view, relevance(slopes, self._preferences.relevance_power)))
            if weighted.error > (1 - gain) * trial.error:
                break
            trial = weighted
        return trial

    def with_width(self, trial: Trial) -> Trial:
        """The trial with the best bandwidth, in steps of 4."""

        def scaled(trial: Trial, factor: float) -> Trial:
            assert trial.kernel.gamma is not None
            kernel = replace(trial.kernel, gamma=trial.kernel.gamma * factor)
            return self._solved(trial.view, kernel, trial.gram**factor, trial.penalty)

        return hill_climb(trial, lambda tried: tried.error, scaled, 4, _WIDTH_GAIN)

    def with_penalty(self, trial: Trial) -> Trial:
        """The trial with the best penalty, in steps of 5."""

        def scaled(trial: Trial, factor: float) -> Trial | None:
            penalty = trial.penalty * factor
            return (
                self._solved(trial.view, trial.kernel, trial.gram, penalty) if 1e-7 < penalty < 1e3 else None
            )

        return hill_climb(trial, lambda tried: tried.error, scaled, 5, PENALTY_GAIN)


def mean_diagonal(gram: Array, shares: Array) -> float:
    """The mean of k(x, x)."""
    return float(shares @ gram.diagonal()) or 1.0


def typical_slopes(values: Array, support: Array, gram: Array, coefficients: Array, shares: Array) -> Array:
    """The root mean squared slope of a fit along each column, (columns,), by the RBF kernel's formula.

    `gram` is the kernel between the rows `values` and the fit's `support`.
    """
    left, lengths, _ = np.linalg.svd(coefficients, full_matrices=False)
    squares, centre = np.zeros(values.shape[1]), values.mean(axis=0)
    for dual in (left * lengths).T[lengths > 1e-6 * lengths[0]][:4]:
        slopes = gram @ (dual[:, None] * (support - centre))
        slopes -= (gram @ dual)[:, None] * (values - centre)
        squares += shares @ slopes**2
    return np.sqrt(squares)


def relevance(slopes: Array, power: float) -> Affine:
    """The step that weights each column by a power of its typical slope."""
    weights = np.maximum(slopes / (slopes.mean() or 1), _LEAST_RELEVANCE) ** power
    return Affine.of(np.arange(len(weights)), weights, 0.0)

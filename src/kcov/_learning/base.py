"""The base predictor: kernel and linear ridge regression, on the best view of the columns."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from .._inputs.rows import Rows
from .._operators.kernels import UNIT_DIAGONAL, Kernel
from .._operators.maps import KernelMap
from .._operators.products import matrix_of
from .._operators.validation import validation_pass
from .._solvers.request import Request
from .._typing import Array
from .columns import Columns, has_columns
from .ridge import DualSolution, Ridge, hill_climb, ridge_path, targets_of
from .samples import Sampled
from .sampling import in_memory, labels_of, stratified, subset
from .steps import Affine, Steps, stepped

_UNLIKE_UNITS, _UNITS_MARGIN = (
    10,
    0.015,
)  # raw columns whose deviations span this factor must win by this error
_RELEVANCE_GAIN, _WIDTH_GAIN, _PENALTY_GAIN = 0.05, 0.1, 0.015  # of the error, which each change must save
_GAIN_PER_COLUMN = 0.25
_LEAST_RELEVANCE = 0.02  # of the mean, so that every column is still seen
_ROUND_OFF = 1e-13
_OUTLIER = 50  # times the median distance, beyond which a row does not widen the bandwidth


class Preferences(NamedTuple):
    """Where a learner's search starts, and what it leans to since that survives a shift better."""

    gamma: float  # times the aligners' default
    penalty: float
    tries_raw: bool  # whether the columns may keep their units
    ranks_margin: float  # added to the error of ranked columns
    exponential_factor: float  # on the error of the exponential kernel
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


class Member(NamedTuple):
    """One ridge regression on all of the source."""

    view: Steps
    map: KernelMap
    left_out: Array  # its predictions for the held rows
    error: float


class Base(NamedTuple):
    members: list[Member]  # the kernel's, and the linear one if it has a partner
    held: Rows  # the labels and weights of the rows that were left out in turn
    view: Steps  # the kernel member's, before its columns are weighted
    ranked: bool
    raw: bool


def squared_error(predicted: Array, rows: Rows) -> float:
    """The mean one over the rows, summed over the classes or as a mean over the outputs."""
    labels = labels_of(rows)
    errors = rows.shares() @ (predicted - targets_of(labels, predicted.shape[1])) ** 2
    return float(errors.sum() if labels.ndim == 1 else errors.mean()) + 1e-12


class Search:
    """Trials on the source's subsample. A kernel or a gamma that the user gave is kept."""

    def __init__(self, request: Request, subsample: Rows, outputs: int, preferences: Preferences) -> None:
        self._request, self._subsample, self._preferences = request, subsample, preferences
        self._targets = targets_of(labels_of(subsample), outputs)

    def tried(self, view: Steps, kernel: Kernel | None = None, penalty: float | None = None) -> Trial:
        request, shares, asked = self._request, self._subsample.shares(), kernel or self._request.kernel
        rows = in_memory(stepped(self._subsample, view))
        kernel = validation_pass(asked, [rows], request.seed, request.job, must_vary=False).kernel.in_double()
        gram = matrix_of(kernel, rows, None, request.job)
        if asked.gamma is None and asked.function in UNIT_DIAGONAL:
            assert kernel.gamma is not None
            distances = -np.log(gram.clip(1e-300, 1))
            apart = distances[distances > _ROUND_OFF]  # discrete rows are often equal
            typical = (
                shares @ np.minimum(distances, _OUTLIER * np.median(apart)) @ shares if apart.size else 1.0
            )
            factor = self._preferences.gamma / float(typical)
            kernel, gram = replace(kernel, gamma=kernel.gamma * factor), np.exp(-factor * distances)
        return self._solved(view, kernel, gram, penalty or self._preferences.penalty)

    def _solved(self, view: Steps, kernel: Kernel, gram: Array, penalty: float) -> Trial:
        shares = self._subsample.shares()
        ridges = penalty * _size(gram, shares) / (len(shares) * shares)
        solution = DualSolution(gram.copy(), self._targets, ridges, self._request.job)
        left_out = solution.left_out()
        return Trial(
            view, kernel, gram, penalty, solution, left_out, squared_error(left_out, self._subsample)
        )

    def best_view(self, columns: Columns, target: Rows) -> Trial:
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
            ((self.tried(view), margin) for view, margin in views), key=lambda own: own[0].error + own[1]
        )[0]

    def with_relevance(self, trial: Trial) -> Trial:
        """With each column weighted by the typical slope along it, for as long as that helps."""
        # The slopes have seen the held-out rows, which flatters them the more, the more columns there are.
        gain = _RELEVANCE_GAIN + _GAIN_PER_COLUMN * min(
            2, self._subsample.layout.width / self._subsample.count
        )
        for _ in range(2):
            values = stepped(self._subsample, trial.view).read(0, self._subsample.count)
            slopes = _typical_slopes(values - values.mean(axis=0), trial, self._subsample.shares())
            weights = (
                np.maximum(slopes / (slopes.mean() or 1), _LEAST_RELEVANCE)
                ** self._preferences.relevance_power
            )
            weighted = self.tried((*trial.view, Affine.of(np.arange(len(weights)), weights, 0.0)))
            if weighted.error > (1 - gain) * trial.error:
                break
            trial = weighted
        return trial

    def with_width(self, trial: Trial) -> Trial:
        def scaled(trial: Trial, factor: float) -> Trial:
            assert trial.kernel.gamma is not None
            kernel = replace(trial.kernel, gamma=trial.kernel.gamma * factor)
            return self._solved(trial.view, kernel, trial.gram**factor, trial.penalty)

        return hill_climb(trial, lambda own: own.error, scaled, 4, _WIDTH_GAIN)

    def with_penalty(self, trial: Trial) -> Trial:
        def scaled(trial: Trial, factor: float) -> Trial | None:
            penalty = trial.penalty * factor
            return (
                self._solved(trial.view, trial.kernel, trial.gram, penalty) if 1e-7 < penalty < 1e3 else None
            )

        return hill_climb(trial, lambda own: own.error, scaled, 5, _PENALTY_GAIN)


def _size(gram: Array, shares: Array) -> float:
    """The mean of k(x, x)."""
    return float(shares @ gram.diagonal()) or 1.0


def _typical_slopes(values: Array, trial: Trial, shares: Array) -> Array:
    """The root mean squared slope of a fit along each column, by the RBF kernel's formula."""
    left, lengths, _ = np.linalg.svd(trial.solution.coefficients, full_matrices=False)
    squares = np.zeros(values.shape[1])
    for dual in (left * lengths).T[lengths > 1e-6 * lengths[0]][:4]:
        squares += (
            shares @ (trial.gram @ (dual[:, None] * values) - (trial.gram @ dual)[:, None] * values) ** 2
        )
    return np.sqrt(squares)


def fit_base(
    request: Request,
    auto: bool,
    source: Sampled,
    target: Rows,
    columns: Columns,
    outputs: int,
    preferences: Preferences,
) -> Base:
    """`source` and `target`, a subsample, read as the views expect. With `auto`, the kernel is chosen too."""
    subsample, asked, random = source.subsample, request.kernel, np.random.default_rng(request.seed)
    search, free = (
        Search(request, subsample, outputs, preferences),
        asked.gamma is None and has_columns(asked),
    )
    trial = search.best_view(columns, target)
    plain, raw = trial.view, trial.view is columns.raw
    ranked = not raw and trial.view is not columns.standardised
    if free and columns.complete and asked.function in UNIT_DIAGONAL:
        trial = search.with_relevance(trial)
    if free and auto:
        other = search.tried(trial.view, Kernel("exponential"), preferences.penalty / 2)
        trial = other if preferences.exponential_factor * other.error < trial.error else trial
    if free and asked.function in UNIT_DIAGONAL:
        trial = search.with_width(trial)
    trial = search.with_penalty(trial)

    if isinstance(request.landmarks, int) and request.solver == "landmarks":
        indices = stratified(source.rows, request.landmarks, random)[0]
        request = replace(request, landmarks=subset(source.rows, indices))
    choices = [(trial.view, trial.kernel, [trial.penalty * _size(trial.gram, subsample.shares())])]
    del trial
    if auto and columns.complete:
        view = columns.raw if raw else columns.standardised
        found = validation_pass(
            Kernel("linear"), [stepped(subsample, view)], request.seed, request.job, must_vary=False
        )
        variance = found.summaries[0].variance or 1
        choices.append(
            (view, found.kernel.in_double(), [variance * own for own in preferences.linear_penalties])
        )
    held = subsample if source.replicated else source.sample
    return Base([_member(request, source, held, outputs, *own) for own in choices], held, plain, ranked, raw)


def _member(
    request: Request,
    source: Sampled,
    held: Rows,
    outputs: int,
    view: Steps,
    kernel: Kernel,
    penalties: list[float],
) -> Member:
    """The fit with the best of the penalties."""
    landmarks = request.landmarks if isinstance(request.landmarks, int) else stepped(request.landmarks, view)
    request, rows = replace(request, kernel=kernel, landmarks=landmarks), stepped(source.rows, view)
    if source.replicated:  # a held row's twin would vouch for it, so only the subsample can score the fit
        path = ridge_path(
            replace(request, solver="exact"), stepped(held, view), outputs, np.arange(held.count)
        )
    else:
        path = ridge_path(request, rows, outputs, source.rows_of_sample)

    def fitted(penalty: float) -> tuple[float, Ridge, float]:
        ridge = path(penalty)
        return squared_error(ridge.left_out, held), ridge, penalty

    error, ridge, penalty = best = min(map(fitted, penalties), key=lambda own: own[0])
    if request.solver == "landmarks" and len(penalties) == 1 and not source.replicated:
        # What the landmarks leave unexplained counts as noise, so the subsample's penalty is only a start.
        error, ridge, penalty = hill_climb(
            best, lambda own: own[0], lambda own, by: fitted(own[2] * by), 4, _PENALTY_GAIN / 5
        )
    scoring = (
        ridge_path(request, rows, outputs, source.rows_of_sample[:1])(penalty).map
        if source.replicated
        else ridge.map
    )
    return Member(view, scoring, ridge.left_out, error)

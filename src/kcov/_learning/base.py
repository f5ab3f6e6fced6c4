"""The base predictor: kernel and linear ridge regression, on the best view of the columns."""

from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from .._columns.sampling import labels_of, stratified, subset
from .._columns.steps import Steps, stepped
from .._inputs.rows import Rows
from .._operators.kernels import UNIT_DIAGONAL, Kernel
from .._operators.maps import KernelMap
from .._operators.validation import validation_pass
from .._solvers.request import Request
from .._typing import Array
from .columns import Columns, has_columns
from .refinement import Choice, Refinement
from .ridge import Ridge, hill_climb, ridge_path, targets_of
from .samples import Sampled
from .search import PENALTY_GAIN, Preferences, Search, mean_diagonal, squared_error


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
    if weighable := free and columns.complete and asked.function in UNIT_DIAGONAL:
        trial = search.with_relevance(trial)
    if free and auto:
        # A column that drifts spoils a sum of absolute differences least. Text needs Euclidean distances.
        rough = Kernel("laplacian" if columns.complete else "exponential")
        other = search.tried(trial.view, rough, preferences.penalty / 2)
        trial = other if preferences.rough_factor * other.error < trial.error else trial
    if free and asked.function in UNIT_DIAGONAL:
        trial = search.with_width(trial)
    trial = search.with_penalty(trial)

    if isinstance(request.landmarks, int) and request.solver == "landmarks":
        indices = stratified(source.rows, request.landmarks, random)[0]
        request = replace(request, landmarks=subset(source.rows, indices))
    choice = Choice(trial.view, trial.kernel, trial.penalty * mean_diagonal(trial.gram, subsample.shares()))
    del trial
    if weighable and not source.replicated and source.rows.weighted_count > subsample.count:
        choice = Refinement(request, search, source, outputs).of(choice, plain, auto)
    choices = [(choice.view, choice.kernel, [choice.penalty])]
    if auto and columns.complete:
        view = columns.raw if raw else columns.standardised
        found = validation_pass(
            Kernel("linear"), [stepped(subsample, view)], request.seed, request.job, must_vary=False
        )
        variance = found.summaries[0].variance or 1
        choices.append(
            (view, found.kernel.in_double(), [variance * size for size in preferences.linear_penalties])
        )
    held = subsample if source.replicated else source.sample
    return Base([_member(request, source, held, outputs, *fit) for fit in choices], held, plain, ranked, raw)


def stacking_evidence(predictions: list[Array], held: Rows) -> Array:
    """The log of each member's share in the blend of least held-out error, (members,).

    A share stays its standard error away from 0, so that only many rows can rule a member out.
    """
    if len(predictions) == 1:
        return np.log([0.5])
    (first, second), shares = predictions, held.shares()
    step, residuals = first - second, targets_of(labels_of(held), first.shape[1]) - second
    lengths, gains = (step**2).sum(axis=1), (step * residuals).sum(axis=1)
    size = shares @ lengths + 1e-12
    share = shares @ gains / size
    error = np.linalg.norm(shares * (gains - share * lengths)) / size + 0.01
    return np.log((np.clip([share, 1 - share], 0, 1) + error) / (1 + 2 * error))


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

    error, ridge, penalty = best = min(map(fitted, penalties), key=lambda fit: fit[0])
    partial = request.solver == "landmarks" and cast(Rows, landmarks).count < rows.weighted_count
    if partial and len(penalties) == 1 and not source.replicated:
        # What the landmarks leave unexplained counts as noise, so the subsample's penalty is only a start.
        error, ridge, penalty = hill_climb(
            best, lambda fit: fit[0], lambda fit, by: fitted(fit[2] * by), 4, PENALTY_GAIN / 5
        )
    scoring = (
        ridge_path(request, rows, outputs, source.rows_of_sample[:1])(penalty).map
        if source.replicated
        else ridge.map
    )
    return Member(view, scoring, ridge.left_out, error)

"""The base predictor: kernel and linear ridge regression on the source, blended by their held-out rows."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from .._columns.profile import MOST_INDICATORS, Profile
from .._columns.sampling import in_memory, labels_of
from .._columns.steps import Clip, ColumnStep, Steps, stepped
from .._inputs.rows import Rows
from .._operators.copies import gather
from .._operators.kernels import UNIT_DIAGONAL, Kernel
from .._operators.maps import KernelMap
from .._operators.ops import HOST
from .._operators.products import matrix_of
from .._runtime.records import stored_as
from .._solvers.features import landmark_count
from .._solvers.request import Request
from .._typing import Array
from .calibration import Link, blending_share, calibrated, credibility, loss
from .dual import DUAL_ROWS, DualSolution, exact_ridge, ridges_of, squared_error
from .function import Function, Term
from .heads import Linear, finished
from .landmarks import LandmarkFit, drawn, fit_on, grown, in_single, on_all_rows
from .linear import Design, Predictions, has_few_features, linear_ridge
from .plan import base_plan
from .primal import Training
from .problem import Problem
from .samples import SUBSAMPLE_ROWS, Sampled
from .search import Search, Trial, search_size

_GROWING_FROM = 2**15  # rows, from which the most landmarks grow
_MOST_LANDMARKS = 3072  # these stay within half of the default budget
_KERNEL_GAIN = 0.03  # the share of a wide linear model's error that a kernel must save to be worth its cost
_ROWS_PER_FEATURE = 4  # with fewer, a linear model's residuals are too small to stand for its errors
_UNSEEN = 0.2  # of a sample's range: how far the rest of its domain may reach beyond it


@stored_as("Member")
@dataclass(frozen=True, eq=False)
class Member:
    """One predictor: of calibrated logits that hold no class prior, or of numbers in y's own units."""

    function: Function
    left_out: Array  # its values for the held rows, each as if it had been left out
    error: float  # their mean log loss, or their mean squared error over y's variance

    def is_valid(self) -> bool:
        return self.left_out.shape[1:] == self.function.bias.shape


class Base(NamedTuple):
    members: tuple[Member, ...]  # the best predictor of unshifted rows, then any linear model alone
    held: Rows  # the rows of the source's sample that were left out in turn
    held_rows: Array  # their indices in the source
    view: Steps  # the kernel's, before its columns are weighted
    weighted_view: Steps
    kernel: Kernel  # resolved in the weighted view
    ranked: bool
    raw: bool


def sized(request: Request, solver: str, auto_landmarks: bool) -> Request:
    """The request with the solver, and the most landmarks, that follow from the source's number of rows."""
    count = request.domains[0].weighted_count
    if auto_landmarks:
        most = round(DUAL_ROWS * max(1, count / _GROWING_FROM) ** 0.25)
        request = replace(request, landmarks=min(_MOST_LANDMARKS, most))
    exact = solver == "exact" or (solver == "auto" and count <= DUAL_ROWS)
    return replace(request, solver="exact" if exact else "landmarks")


def fit_base(
    request: Request,
    source: Sampled,
    profile: Profile,
    outputs: int,
    auto_kernel: bool,
    auto_landmarks: bool = True,
) -> Base:
    """The base predictor of a source whose rows are cleaned. With `auto_kernel` it chooses the kernel too."""
    request, random = replace(request, domains=[source.rows]), np.random.default_rng(request.seed)
    if request.kernel.function not in UNIT_DIAGONAL:  # the others do not fade far from the rows
        profile = replace(profile, confined=())
    if source.sample.count < source.rows.weighted_count:
        profile = replace(profile, confined=tuple(map(_widened, profile.confined)))
    with request.job.holding(base_plan(request, source.rows, outputs, auto_kernel).resident):
        problem = Problem.of(request, source, profile, outputs, random)
        search = _search(problem, random)
        view, trial = search.best_view(profile)
        design = _design(problem, view) if auto_kernel else None
        wide = design is not None and not has_few_features(design, problem.rows, problem.training.copies)
        # These fits leave a row out only by solving on the held rows alone, which must hold no replicates.
        partial = source.replicated or source.sample.count < source.rows.weighted_count
        alone = (request.solver == "exact" or wide) and partial
        held = problem.subsample if alone else problem.sample
        linear = linear_ridge(design, problem.rows, problem.training, held, request.job) if design else None

        baseline = None
        if design and linear and search.landmarks is not None and _adds_to_kernel(problem, design):
            baseline = _confined(linear, profile)
            problem, search = _on_residuals(problem, search, baseline.function)
            trial = search.solved(replace(trial, primal=None))
        trial = search.tuned(trial, profile.complete, auto_kernel)

        kernel = None
        if request.solver == "exact":
            kernel = _exact(problem, trial, held)
        elif not (wide and auto_landmarks and search.landmarks is None) or _beats(trial, linear, held):
            found = _on_landmarks(problem, trial, auto_landmarks, random)
            kernel = _with_baseline(found, trial.view, problem.rows, held, baseline)

    given = source.subsample if alone else source.sample
    return Base(
        members=_members(kernel, linear, given, problem.link),
        held=given,
        held_rows=source.indices[source.subsample_indices] if alone else source.indices,
        view=profile.bounded + view,
        weighted_view=profile.bounded + trial.view[len(profile.confined) :],
        kernel=trial.resolved,
        ranked=view is profile.ranked and view is not profile.raw,
        raw=view is profile.raw,
    )


def _widened(step: ColumnStep) -> Clip:
    assert isinstance(step, Clip)
    margin = _UNSEEN * (step.high - step.low)
    return replace(step, low=step.low - margin, high=step.high + margin)


def _search(problem: Problem, random: np.random.Generator) -> Search:
    """Trials on landmarks where those can take in many more rows than the subsample, or else exact ones."""
    roomy = problem.has_many_rows and problem.profile.complete and search_size(problem.rows) > DUAL_ROWS
    if roomy and problem.request.solver == "landmarks":
        return Search.on_landmarks(problem.request, problem.training, random)
    return Search.exact(problem.request, problem.subsample)


def _design(problem: Problem, view: Steps) -> Design | None:
    """The linear model's features. Few rows of text have none, as their kernel is all but linear."""
    profile = problem.profile
    if not (profile.complete or problem.has_many_rows):
        return None
    view = view if view is profile.raw else profile.standardised
    return Design.of(profile.bounded + view, problem.training.rows)


def _adds_to_kernel(problem: Problem, design: Design) -> bool:
    """Whether the kernel had better learn what the linear model leaves: of numbers, or beside many levels."""
    helps = problem.link is not None or len(design.kept) > MOST_INDICATORS
    return helps and _ROWS_PER_FEATURE * design.width < problem.training.rows.count


def _confined(linear: Predictions, profile: Profile) -> Predictions:
    """The linear model, made to level off beyond the source's range as the kernel does."""
    numbers, *levels = linear.function.terms
    numbers = replace(numbers, steps=profile.confined + numbers.steps[len(profile.bounded) :])
    return linear._replace(function=replace(linear.function, terms=(numbers, *levels)))


def _on_residuals(problem: Problem, search: Search, function: Function) -> tuple[Problem, Search]:
    training = problem.training
    targets = training.targets - function.values(training.rows, problem.request.job)
    searched = replace(search.training, targets=targets[search.training.indices])
    return replace(problem, training=replace(training, targets=targets)), replace(search, training=searched)


def _beats(trial: Trial, linear: Predictions | None, held: Training) -> bool:
    return linear is None or trial.error < (1 - _KERNEL_GAIN) * squared_error(linear.left_out, held.rows)


def _exact(problem: Problem, trial: Trial, held: Training) -> Predictions:
    """The exact fit. If the `held` rows are not all, they are predicted from each other alone."""
    kernel, request, outputs = trial.resolved, problem.request, held.targets.shape[1]
    searched = held.rows.count == trial.rows.count
    viewed = trial.rows if searched else in_memory(stepped(held.rows, trial.view))
    gram = trial.gram() if searched else matrix_of(kernel, viewed, None, request.job)
    solution = DualSolution(gram, held.targets, ridges_of(held.rows, trial.penalty), request.job)
    left_out, coefficients, intercept = solution.left_out(), solution.coefficients, solution.intercept
    del gram, solution
    if held.rows.count == problem.rows.weighted_count:
        scoring = KernelMap.of(gather(kernel, [viewed], request.job), coefficients, -intercept)
    else:
        scoring = exact_ridge(kernel, stepped(problem.rows, trial.view), outputs, trial.penalty, request)
    return Predictions(Function((Term(trial.view, scoring),), np.zeros(outputs)), left_out)


def _on_landmarks(problem: Problem, trial: Trial, grow: bool, random: np.random.Generator) -> LandmarkFit:
    """The fit to the training rows: on the landmarks that were asked for, or on as many as help."""
    kernel, request, training = trial.resolved, problem.request, problem.training
    order = drawn(training, random)[: landmark_count(request)]
    if grow:
        if training.copies > 1:  # with more, a row's replicates would decide its prediction
            order = order[: int(training.rows.count / (2 * training.copies))]
        if problem.has_many_rows and problem.profile.complete and trial.sharpness is not None:
            kernel = in_single(kernel, trial.rows.data)
        return grown(kernel, trial.view, training, order, trial.penalty, request.job)
    if isinstance(request.landmarks, Rows):
        landmarks = stepped(request.landmarks, problem.profile.clean)
    else:
        landmarks = training.rows.take(np.sort(order))
    support, rows = (
        gather(kernel, [stepped(part, trial.view)], request.job) for part in (landmarks, training.rows)
    )
    return fit_on(support, rows, training, trial.penalty, True, request.job)


def _with_baseline(
    found: LandmarkFit, view: Steps, rows: Rows, held: Training, baseline: Predictions | None
) -> Predictions:
    """The fit on landmarks for all the rows, plus any linear model whose residuals it has learnt."""
    zeros = np.zeros(held.targets.shape[1])
    function, start = baseline or (Function((), zeros), zeros)
    left_out = start + found.left_out(replace(held, targets=held.targets - start), view)
    term = Term(view, on_all_rows(found, rows, view, function, found.primal.job))
    return Predictions(Function((term, *function.terms), function.bias), left_out)


def _members(
    kernel: Predictions | None, linear: Predictions | None, held: Rows, link: Link | None
) -> tuple[Member, ...]:
    """The blend of the two fits, and the linear one alone; or the only one."""
    y, shares = labels_of(held), held.shares()
    labels, fits = y if link is None else link(y), [fit for fit in (kernel, linear) if fit]
    outputs = fits[0].left_out.shape[1]
    heads = [Linear(np.eye(outputs), np.zeros(outputs))] * len(fits)
    if link is None:
        heads = [calibrated(fit.left_out, labels, shares, fit is linear) for fit in fits]
    elif kernel and linear and held.count <= SUBSAMPLE_ROWS[0]:
        heads[0] = Linear(credibility(kernel.left_out, labels, shares) * np.eye(outputs), np.zeros(outputs))
    each = [head(fit.left_out, HOST) for head, fit in zip(heads, fits, strict=True)]
    blends = [np.ones(1)]
    if len(fits) == 2:
        share = blending_share(each[0], each[1], labels, shares)
        blends = [np.array([share, 1 - share]), np.array([0.0, 1.0])]
    members = []
    for weights in blends:
        # A term that both fits have is evaluated once, with the sum of their matrices.
        matrices: dict[Term, Array] = {}
        bias = np.zeros(outputs)
        for weight, head, fit in zip(weights, heads, fits, strict=True):
            bias += weight * head(fit.function.bias, HOST)
            for term in fit.function.terms if weight else ():
                matrices[term] = matrices.get(term, 0) + weight * head.weights
        function = Function(tuple(term.times(matrix) for term, matrix in matrices.items()), bias)
        left_out = np.tensordot(weights, each, 1)
        if link is None:
            members.append(Member(function, left_out, loss(left_out, labels, shares)))
        else:
            last, plain = link.heads(left_out, y, shares), Link.of(y, shares)
            left_out = finished(last, left_out)
            members.append(Member(function.then(*last), left_out, loss(plain(left_out), plain(y), shares)))
    return tuple(members)

"""The base predictor: kernel and linear ridge regression on the source, blended by their held-out rows."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from .._columns.profile import MOST_INDICATORS, Profile
from .._columns.sampling import in_memory, labels_of
from .._columns.steps import HOST, Steps, stepped
from .._inputs.rows import Rows
from .._operators.copies import gather
from .._operators.kernels import Kernel
from .._operators.maps import KernelMap
from .._operators.products import matrix_of
from .._runtime.records import stored_as
from .._solvers.request import Request
from .._typing import Array
from .calibration import Link, blending_share, calibrated, has_long_tail, loss
from .dual import EXACT_ROWS, DualSolution, exact_ridge, ridges_of, squared_error, targets_of
from .function import Function, Term
from .heads import Linear, finished
from .landmarks import LandmarkFit, drawn, fit_on, grown, in_single, on_all_rows, training_size
from .linear import Design, Predictions, has_few_features, linear_ridge
from .primal import Training
from .samples import Sampled, mean_copies
from .search import Search, Trial, search_size

_GROWING_FROM = 2**15  # rows, from which the most landmarks grow
_MOST_LANDMARKS = 3072  # these stay within half of the default budget
_KERNEL_GAIN = 0.03  # the share of a wide linear model's error that a kernel must save to be worth its cost
_LOG_GAIN = 0.1  # the share of the error that logarithms must save
_ROWS_PER_FEATURE = 4  # with fewer, a linear model's residuals are too small to stand for its errors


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
        most = round(EXACT_ROWS * max(1, count / _GROWING_FROM) ** 0.25)
        request = replace(request, landmarks=min(_MOST_LANDMARKS, most))
    exact = solver == "exact" or (solver == "auto" and count <= EXACT_ROWS)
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
    link, random = _link(request, source, profile), np.random.default_rng(request.seed)
    rows, training, sample, subsample = _targets(request, source, profile, link, outputs, random)
    exact, many = request.solver == "exact", rows.weighted_count > EXACT_ROWS
    search = Search.exact(request, subsample)
    if many and not exact and profile.complete and search_size(rows) > EXACT_ROWS:
        search = Search.on_landmarks(request, training, random)
    view, trial = search.best_view(profile)

    design = None
    if auto_kernel and (profile.complete or many):
        design = Design.of(
            profile.bounded + (view if view is profile.raw else profile.standardised), training.rows
        )
    wide = design is not None and not has_few_features(design, rows, training.copies)
    # These fits leave a row out only by solving on the held rows alone, which must not hold its replicates.
    alone = (exact or wide) and (source.replicated or sample.rows.count < rows.weighted_count)
    held = subsample if alone else sample
    linear = design and linear_ridge(design, rows, training, held, request.job)

    baseline = None
    adds = design and (link or len(design.kept) > MOST_INDICATORS)
    if adds and search.landmarks is not None and _ROWS_PER_FEATURE * design.width < training.rows.count:
        # Like the kernel, it levels off beyond the source's range.
        terms = (
            replace(t, steps=profile.confined + t.steps[1:]) if t.steps else t for t in linear.function.terms
        )
        baseline = linear._replace(function=replace(linear.function, terms=tuple(terms)))
    if baseline:  # the kernel learns what the linear model leaves
        training = replace(
            training, targets=training.targets - baseline.function.values(training.rows, request.job)
        )
        search = replace(
            search, training=replace(search.training, targets=training.targets[search.training.indices])
        )
        trial = search.solved(replace(trial, primal=None))
    trial = search.tuned(trial, profile.complete, auto_kernel)

    if exact:
        kernel: Predictions | None = _exact(request, trial, rows, held)
    elif (
        linear
        and wide
        and auto_landmarks
        and search.landmarks is None
        and trial.error > (1 - _KERNEL_GAIN) * squared_error(linear.left_out, held.rows)
    ):
        kernel = None
    else:
        found = _on_landmarks(request, trial, training, profile, auto_landmarks, random)
        kernel = _with_baseline(found, trial.view, rows, held, baseline)

    given, numbers = (
        (source.subsample, source.indices[source.subsample_indices])
        if alone
        else (source.sample, source.indices)
    )
    views = profile.bounded + view, profile.bounded + trial.view[len(profile.confined) :]
    raw, ranked = view is profile.raw, view is profile.ranked and view is not profile.raw
    return Base(_members(kernel, linear, given, link), given, numbers, *views, trial.resolved, ranked, raw)


def _link(request: Request, source: Sampled, profile: Profile) -> Link | None:
    """The scale on which numbers are fitted: logarithms, if a long tail is predicted better through them."""
    y, shares, rows = labels_of(source.rows), source.rows.shares(), source.subsample
    if y.ndim == 1:
        return None
    plain = Link.of(y, shares)
    if y[shares > 0].min() <= 0 or not has_long_tail(labels_of(source.sample), source.sample.shares()):
        return plain
    links = [plain, Link.of(np.where(y > 0, y, 1), shares, logarithm=True)]
    y, shares = labels_of(rows), rows.shares()
    training = Training(rows, source.subsample_indices, np.hstack([link(y) for link in links]))
    view = profile.standardised if request.kernel.gamma is None else profile.raw
    trial = Search.exact(request, training).prepared(profile.bounded + view)
    gram = trial.gram()
    if trial.sharpness and trial.kernel.function == "rbf":  # a linear kernel, so that tails need not fade out
        gram += trial.sharpness * (trial.values - trial.values[:1] - trial.values[:, :1])
    solution = DualSolution(gram, training.targets, ridges_of(rows, 0.1 * trial.unit), request.job)
    errors = []
    for link, left_out in zip(links, np.hsplit(solution.left_out(), 2), strict=True):
        predicted = finished(link.heads(left_out, y, shares), left_out)
        errors.append(shares @ np.abs(plain(predicted) - plain(y)).sum(axis=1))
    return links[int(errors[1] < (1 - _LOG_GAIN) * errors[0])]


def _targets(
    request: Request,
    source: Sampled,
    profile: Profile,
    link: Link | None,
    outputs: int,
    random: np.random.Generator,
) -> tuple[Rows, Training, Training, Training]:
    """All the rows on the link's scale, and with their targets a large sample, the sample and the subsample."""
    rows, sample, subsample = (
        part if link is None else replace(part, labels=link(labels_of(part)))
        for part in (source.rows, source.sample, source.subsample)
    )
    training = Training.of(rows, outputs, training_size(rows, landmark_count(request)), random)
    if source.replicated:
        viewed = in_memory(stepped(training.rows, profile.bounded + profile.standardised))
        training = replace(training, copies=mean_copies(viewed, training.targets, request))
    indices = np.arange(rows.count) if source.rows is source.sample else source.indices
    if training.rows.count == rows.weighted_count:  # the rows need not be read again
        rows, indices = training.rows, np.searchsorted(training.indices, indices)
        training = replace(training, indices=np.arange(rows.count))
    places = indices[source.subsample_indices]
    return (
        rows,
        training,
        Training(sample, indices, targets_of(labels_of(sample), outputs)),
        Training(subsample, places, targets_of(labels_of(subsample), outputs)),
    )


def landmark_count(request: Request) -> int:
    return request.landmarks if isinstance(request.landmarks, int) else request.landmarks.count


def _exact(request: Request, trial: Trial, rows: Rows, held: Training) -> Predictions:
    """The exact fit. If the `held` rows are not all, they are predicted from each other alone."""
    kernel, job, outputs = trial.resolved, request.job, held.targets.shape[1]
    searched = held.rows.count == trial.rows.count
    viewed = trial.rows if searched else in_memory(stepped(held.rows, trial.view))
    gram = trial.gram() if searched else matrix_of(kernel, viewed, None, job)
    solution = DualSolution(gram, held.targets, ridges_of(held.rows, trial.penalty), job)
    left_out, coefficients, intercept = solution.left_out(), solution.coefficients, solution.intercept
    del gram, solution
    if held.rows.count == rows.weighted_count:
        scoring = KernelMap.of(gather(kernel, [viewed], job), coefficients, -intercept)
    else:
        scoring = exact_ridge(kernel, stepped(rows, trial.view), outputs, trial.penalty, request)
    return Predictions(Function((Term(trial.view, scoring),), np.zeros(outputs)), left_out)


def _on_landmarks(
    request: Request,
    trial: Trial,
    training: Training,
    profile: Profile,
    grow: bool,
    random: np.random.Generator,
) -> LandmarkFit:
    """The fit to the training rows: on the landmarks that were asked for, or on as many as help."""
    kernel, job, count = trial.resolved, request.job, training.rows.count
    order = drawn(training, random)[: landmark_count(request)]
    if grow:
        if training.copies > 1:  # with more, a row's replicates would decide its prediction
            order = order[: int(count / (2 * training.copies))]
        if count > EXACT_ROWS and profile.complete and trial.sharpness is not None:
            kernel = in_single(kernel, trial.rows.data)
        return grown(kernel, trial.view, training, order, trial.penalty, job)
    landmarks = (
        training.rows.take(np.sort(order))
        if isinstance(request.landmarks, int)
        else stepped(request.landmarks, profile.clean)
    )
    support, rows = (gather(kernel, [stepped(part, trial.view)], job) for part in (landmarks, training.rows))
    return fit_on(support, rows, training, trial.penalty, True, job)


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

"""Running a method on a solver's covariances: in a fit, or for a source that is added later."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._inputs.rows import Rows
from .._inputs.tensors import delivered
from .._operators.kernels import Batch
from .._operators.maps import KernelMap
from .._operators.outputs import apply_by_group, members
from .._operators.summary import Summary, moved_onto, summarise
from .._operators.validation import validation_pass
from .._runtime import planner
from .._runtime.errors import warn
from .._runtime.memory import MemoryEstimate
from .._runtime.resources import Job
from .._solvers.choice import Solver, require_room, solve
from .._solvers.covariance import Axes, Covariance, Directions
from .._solvers.landmarks import AddedCovariance, FiniteCovariance
from .._solvers.request import Request, Setup
from .._typing import Array, Data
from .alignment import AlignedDomain, Alignment, Part, Stream
from .formulas import METHODS, principal
from .offsets import STAYS_SPARSE, Place, centred, require_movable, require_room_to_centre, warn_if_apart
from .recipe import Recipe


class Groups(NamedTuple):
    names: list[Any]
    labels: Array  # each source row's index among them


class Side(NamedTuple):
    """One domain as a method takes it: its name, its covariance and its translation."""

    name: Any
    covariance: Covariance
    translation: Array | None = None


class Solution(NamedTuple):
    alignment: Alignment
    existing: int  # the number of components before rho removed any
    scores: list[Array | None]  # each domain's outputs, if they came for free


def fit_alignment(
    request: Request, recipe: Recipe, groups: Groups | None, resumable: bool
) -> tuple[Alignment, list[Data]]:
    """The fitted alignment, and the outputs for the request's domains if it wants them."""
    request, given, wanted = recipe.applied_to(request), request.domains, request.wants_scores
    names = ["source"][: len(request.sources)] if groups is None else groups.names
    if groups is not None:
        parts = [
            replace(members(given[0], groups.labels, label)[1], name=f"X_source (group {name!r})")
            for label, name in enumerate(names)
        ]
        request = replace(request, domains=[*parts, request.target], wants_scores=False)
    with (
        request.job as job,
        job.holding(MemoryEstimate(group_members=0 if groups is None else 32 * len(groups.labels))),
    ):
        request, places = validate_domains(request, recipe)
        alignment, existing, scores = solve(request, partial(_work, request, recipe, names, resumable))
        outputs = []
        for index in range(-len(given), 0) if wanted else ():
            rows, kept, scores[index] = request.domains[index], scores[index], None
            if groups is not None and index == -2:
                maps = {label: (d.map, d.translation) for label, d in enumerate(alignment.domains[:-1])}
                outputs.append(apply_by_group(maps, groups.labels, given[0], job))
            elif kept is None or rows.is_remote:
                outputs.append(alignment.domains[index].map.apply(rows, job, f"transform of {rows.name}"))
            else:
                outputs.append(delivered(np.ascontiguousarray(kept, rows.result_dtype), rows.device_name))
    warn_if_fewer(alignment, recipe.count, existing, request.target.name)
    stream = alignment.stream and alignment.stream.placed(places)
    return replace(alignment, place=places[-1], stream=stream), outputs


def validate_domains(
    request: Request, recipe: Recipe, must_vary: bool = True
) -> tuple[Request, list[Place | None]]:
    """The request after the validation pass and centring, and each domain's `Place` after that.

    A `Place` is None where no later `add_domain` or `partial_fit` will need it.
    """
    asked, layout = request.kernel, request.target.layout
    if recipe.center:
        require_movable(asked, layout)
    require_room_to_centre(request, recipe)
    move = partial(centred, recipe, request.job) if recipe.center else None
    kernel, domains, summaries = validation_pass(
        asked, request.domains, request.seed, request.job, must_vary, move
    )
    moved = recipe.center and any(rows.translation is not None for rows in domains)
    if moved and kernel.centre is None and _lies_far_out(summaries[-1]):
        kernel = kernel.in_double()  # float32 would round the moved rows a second time
    request = replace(request, kernel=kernel, domains=domains)
    if moved and layout.storage == "sparse":
        require_room([replace(request, kernel=asked)])  # as it was planned, but with the true moves
    if not (summaries and recipe.aligns and (recipe.center or layout.storage == "dense")):
        return request, [None] * len(domains)
    places = list(map(Place.of, domains, summaries))
    sources = {rows.name: place for rows, place in zip(request.sources, places, strict=False)}
    warn_if_apart(sources, places[-1], asked, recipe, STAYS_SPARSE)
    return request, [*places]


def _lies_far_out(summary: Summary) -> bool:
    return float(summary.mean @ summary.mean) > 1e4 * summary.variance


def _work(request: Request, recipe: Recipe, names: list[Any], resumable: bool, solver: Solver) -> Solution:
    """The outcome of `align` on a solver's covariances, with their moments if a stream may go on."""
    target, parts = solver(request.target), []

    def sources() -> Iterator[Side]:
        for name, rows in zip(names, request.sources, strict=True):
            source = solver(rows)
            yield Side(name, source, rows.translation)
            parts.append(Part.of(name, rows, source) if resumable else None)

    outcome = align(
        request.setup(request.kernel), recipe, sources(), target, request.job, request.wants_scores
    )
    kept = [part for part in [*parts, Part.of("target", request.target, target)] if part is not None]
    if not (resumable and isinstance(target, FiniteCovariance) and len(kept) == len(request.domains)):
        return outcome
    stream = Stream(outcome.alignment.setup, recipe, tuple(kept), target.features)
    return outcome._replace(alignment=replace(outcome.alignment, stream=stream))


def align(
    setup: Setup,
    recipe: Recipe,
    sources: Iterable[Side],
    target: Covariance,
    job: Job,
    wants_scores: bool = False,
) -> Solution:
    """The recipe's method applied to each source and the target. With no source, the target's axes."""
    domains, scores, root = [], [], None
    if not recipe.aligns:
        axes, rho = principal(target, recipe.count, recipe.rho, recipe.method)
    for name, source, translation in sources:
        method = METHODS[recipe.method]
        axes, moved, rho = method.align(source, target, recipe.count, recipe.rho)
        domain = AlignedDomain(name, moved.map, source.captured, translation=translation)
        if method.untruncated is not None:
            if isinstance(source, FiniteCovariance) and isinstance(target, FiniteCovariance):
                domain = replace(domain, untruncated=method.untruncated(source, target, rho).map)
            else:
                domain = replace(domain, mean=source.stored_shares())
        domains.append(domain)
        scores.append(moved.of_own_rows(job) if wants_scores else None)
        del source, moved
    if domains and domains[0].untruncated and isinstance(target, FiniteCovariance):
        root = target.root_map()
    domains.append(AlignedDomain("target", axes.map, target.captured, axes.mean, untruncated=root))
    noise = rho * (recipe.method == "factor")
    alignment = Alignment(
        replace(setup, kernel=axes.map.kernel), tuple(domains), axes.variances, rho, noise, recipe
    )
    return Solution(alignment, len(target.axes(recipe.count).variances), [*scores, axes.scores])


def warn_if_fewer(alignment: Alignment, asked: int, existing: int, name: str) -> None:
    """Warn if the fit has fewer components than were asked for, and say why."""
    count, reasons = len(alignment.variances), []
    if existing < asked:
        within = " within the landmarks' span" if alignment.setup.solver == "landmarks" else ""
        reasons.append(f"{name} has rank {existing} in feature space{within}")
    if count < existing:
        reasons.append(f"rho={alignment.rho:.3g} is above all but {count} eigenvalues")
    if reasons:
        warn(f"n_components={asked} was asked, but {' and '.join(reasons)}: n_components_ is {count}")


class _FittedTarget(NamedTuple):
    """The part of the target's covariance that a model keeps, in float64."""

    fitted: Alignment
    support: Batch

    def _in_double(self, scoring: KernelMap) -> KernelMap:
        return KernelMap.of(self.support, scoring.terms[0].coefficients, scoring.offset)

    def axes(self, count: int) -> Axes:
        target, variances = self.fitted.target, self.fitted.variances
        assert target.mean is not None
        return Axes(variances, self._in_double(target.map), target.mean, variances[0])

    def root(self) -> Directions:
        assert self.fitted.target.untruncated is not None
        scoring = self._in_double(self.fitted.target.untruncated)
        return Directions(scoring, np.ones(scoring.columns))


def with_domain(fitted: Alignment, recipe: Recipe, name: Any, request: Request) -> Alignment:
    """`fitted` with one more source, whose rows are the only domain of `request`."""
    target: Any = _FittedTarget(fitted, fitted.target.support.converted(fitted.setup.kernel.in_double()))
    method, job = METHODS[recipe.method], request.job
    request = replace(recipe.applied_to(request), kernel=target.support.kernel, rho=fitted.rho)
    whole = method.untruncated if fitted.target.untruncated else None
    widest = (fitted.target.untruncated or fitted.target.map).columns

    def work(solver: Solver) -> AlignedDomain:
        source: Any = solver(request.target)
        domain = AlignedDomain(
            name, method.align(source, target, recipe.count, fitted.rho).source.map, source.captured
        )
        if whole is not None:
            return replace(domain, untruncated=whole(source, target, fitted.rho).map)
        return replace(domain, mean=source.stored_shares()) if method.untruncated else domain

    with job:
        beside = planner.added_source(request.target, widest, request.solver == "exact")
        require_room_to_centre(request, recipe, beside)
        request = replace(request, domains=[_placed(fitted, recipe, request)])
        if recipe.center:  # now with the true move
            require_room([request], beside=beside)
        with job.holding(beside):
            domain = replace(solve(request, work, AddedCovariance), translation=request.target.translation)
    return replace(fitted, domains=(*fitted.domains[:-1], domain, fitted.target))


def _placed(fitted: Alignment, recipe: Recipe, request: Request) -> Rows:
    """The rows after a validation pass, with the translation that the fit would have given them."""
    rows = request.target
    if rows.layout.storage == "samples":
        return rows
    summary = rows.reduce(summarise, request.job)
    if not summary.varies:
        raise ValueError(f"all rows of {rows.name} are equal, so it has no covariance")
    if fitted.place is None:
        return rows
    if not recipe.center:
        return moved_onto(rows, summary, fitted.place) if request.kernel.function == "linear" else rows
    rows = centred(recipe, request.job, rows, summary, fitted.place)
    if rows.layout.storage == "sparse":
        place = Place.of(rows, rows.reduce(summarise, request.job))
        warn_if_apart({rows.name: place}, fitted.place, request.kernel, recipe, STAYS_SPARSE)
    return rows

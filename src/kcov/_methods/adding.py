"""Aligning a further source to a target that has been fitted."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from .._inputs.rows import Rows
from .._operators.kernels import Batch
from .._operators.maps import KernelMap
from .._operators.summary import summarise
from .._operators.translation import moved_onto
from .._runtime import planner
from .._solvers.added_domain import AddedCovariance
from .._solvers.choice import Solver, require_room, solve
from .._solvers.covariance import Axes, Directions
from .._solvers.request import Request
from .alignment import Alignment, Domain
from .formulas import METHODS
from .offsets import STAYS_SPARSE, Place, centred, require_room_to_centre, warn_if_apart
from .recipe import Recipe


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

    def work(solver: Solver) -> Domain:
        source: Any = solver(request.target)
        domain = Domain(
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

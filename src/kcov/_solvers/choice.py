"""Picking a solver, checking that it fits, and running it in the lowest precision that is safe."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, Literal, TypeAlias

from .._inputs.rows import Rows
from .._operators.validation import require_two_rows, validation_pass
from .._runtime import planner
from .._runtime.errors import PrecisionLostError
from .._runtime.memory import MemoryEstimate, first_within, in_turn, smaller_counts, together
from .._runtime.planner import Plan
from .._typing import Result
from .covariance import Covariance
from .exact import ExactCovariance
from .features import landmark_count, landmark_features, landmark_samples, linear_features
from .landmarks import LandmarkCovariance
from .request import Request

EXACT_ROWS = 10_000  # solver="auto" is exact while no domain has more rows

Solver: TypeAlias = Callable[[Rows], Covariance]
Finite: TypeAlias = type[LandmarkCovariance]


def chosen_solver(solver: str, domains: Sequence[Rows]) -> Literal["exact", "landmarks"]:
    small = all(rows.weighted_count <= EXACT_ROWS for rows in domains)
    return "exact" if solver == "exact" or (solver == "auto" and small) else "landmarks"


def _in_input_space(request: Request) -> bool:
    """Whether to solve on the columns' own covariances: for the linear kernel, with few features."""
    layout = request.target.layout
    if request.kernel.function != "linear" or layout.storage != "dense":
        return False
    if request.solver == "landmarks":
        return not isinstance(request.landmarks, Rows) and layout.width <= request.landmarks
    if 2 * layout.width > request.target.count:
        return False
    size = together(_plan(request, True)).size
    return size <= request.job.spare or size <= together(_plan(request, False)).size


def _plan(request: Request, linear: bool) -> Plan:
    if linear:
        return planner.landmark_fit(request.domains, request.target.layout.width, request.count, [], [])
    if request.solver == "exact":
        parts = [[rows] for rows in request.sources] or [[]]  # they are aligned one at a time
        plans = [
            planner.exact_fit(request.target, part, request.count, request.source_extent) for part in parts
        ]
        return Plan(in_turn(*(plan.resident for plan in plans)), in_turn(*(plan.working for plan in plans)))
    return planner.landmark_fit(
        request.domains, landmark_count(request), request.count, *landmark_samples(request)
    )


def least_room(request: Request) -> MemoryEstimate:
    return in_turn(
        together(_plan(request, _in_input_space(request))), planner.validation_memory(request.domains)
    )


def require_room(
    requests: list[Request], *other_stages: MemoryEstimate, beside: MemoryEstimate | None = None
) -> None:
    """Refuse requests that are over the budget before any work, and quote one that will do for them all."""
    for rows in requests[0].domains:
        require_two_rows(rows)

    def memory(**changes: Any) -> MemoryEstimate:
        estimates = [least_room(replace(request, **changes)) for request in requests]
        return in_turn(*estimates, *other_stages) + (beside or MemoryEstimate())

    require_with_advice(requests[0], memory)


def require_with_advice(request: Request, memory: Callable[..., MemoryEstimate]) -> None:
    """Refuse what does not fit, and advise what would. `memory` takes changes to `solver` and `landmarks`."""

    def ways_out() -> Iterator[tuple[str, MemoryEstimate]]:
        if exact := request.solver == "exact":
            yield 'use solver="landmarks"', memory(solver="landmarks")
        for count in smaller_counts(landmark_count(request), max(32, request.count)):
            advice = 'use solver="landmarks" with' if exact else "use fewer landmarks, as with"
            yield f"{advice} landmarks={count}", memory(solver="landmarks", landmarks=count)

    if (asked := memory()).size > (spare := request.job.spare):
        request.job.require(
            asked, f"the {request.solver} solver on these rows", first_within(ways_out(), spare)
        )


def validated(request: Request) -> Request:
    """The request after the validation pass, with its rows checked and its kernel resolved."""
    kernel, domains, _ = validation_pass(request.kernel, request.domains, request.seed, request.job)
    return replace(request, kernel=kernel, domains=domains)


def solve(request: Request, work: Callable[[Solver], Result], finite: Finite = LandmarkCovariance) -> Result:
    """The result of `work` on the request's solver, run again in float64 if float32 loses digits."""
    linear = _in_input_space(request)
    resident = _plan(request, linear).resident

    def attempt(request: Request) -> Result:
        solver = _solver(request, linear, finite)
        with request.job.holding(resident):
            return work(solver)

    with suppress(PrecisionLostError):
        return attempt(request)
    return attempt(replace(request, kernel=request.kernel.in_double()))


def _solver(request: Request, linear: bool, finite: Finite) -> Solver:
    if linear:
        features = linear_features(request.kernel, request.target.layout.width)
        return lambda rows: finite(request, rows, features, 1.0)
    if request.solver == "exact":
        return partial(ExactCovariance, request)
    features, captured = landmark_features(request)
    return lambda rows: finite(request, rows, features, captured[request.domains.index(rows)])

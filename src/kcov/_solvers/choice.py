"""Picking a solver, checking that it fits, and running it in the lowest precision that is safe."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from .._operators.survey import require_two_rows, survey, survey_bytes
from .._rows.rows import Rows
from .._runtime.errors import PrecisionLostError
from .._typing import Result
from . import exact, landmarks  # keep
from .request import Problem, Solver

EXACT_ROWS = 10_000  # solver="auto" is exact while no domain has more rows


def chosen_solver(solver: str, problem: Problem) -> str:
    if solver != "auto":
        return solver
    return "exact" if all(rows.weighted_count <= EXACT_ROWS for rows in problem.domains) else "landmarks"


def _in_input_space(problem: Problem, solver: str) -> bool:
    """For the linear kernel with few features, covariances are smaller than kernel matrices, and exact."""
    layout = problem.target.layout
    if problem.kernel.function != "linear" or layout.storage != "dense":
        return False
    if solver == "landmarks":
        return not isinstance(problem.landmarks, Rows) and layout.width <= problem.landmarks
    needed = landmarks.resident_bytes(problem, True) + landmarks.working_bytes(problem, True)
    return 2 * layout.width <= problem.target.count and needed <= problem.job.spare


def _sizes(problem: Problem, solver: str, linear: bool) -> tuple[int, int]:
    """The bytes that a solver holds throughout, and the least it needs beside them."""
    if solver == "exact" and not linear:
        return exact.resident_bytes(problem), exact.working_bytes(problem)
    return landmarks.resident_bytes(problem, linear), landmarks.working_bytes(problem, linear)


def require_room(problems: list[Problem], solver: str, afterwards: int = 0) -> None:
    """Refuse at once what cannot be done, with a size that will do for all of it."""
    for rows in problems[0].domains:
        require_two_rows(rows)
    needs = [sum(_sizes(problem, solver, _in_input_space(problem, solver))) for problem in problems]
    way_out = 'use solver="landmarks"' if solver == "exact" else "use fewer landmarks"
    needed = max(*needs, survey_bytes(problems[0].domains), afterwards)
    problems[0].job.require(needed, f"the {solver} solver on these rows", way_out)


def surveyed(problem: Problem) -> Problem:
    """The problem with its rows checked and its kernel settled."""
    kernel, domains, _ = survey(problem.kernel, problem.domains, problem.seed, problem.job)
    return replace(problem, kernel=kernel, source=problem.source and domains[0])


def solve(problem: Problem, solver: str, method: Callable[[Problem, Solver], Result]) -> Result:
    linear = _in_input_space(problem, solver)
    resident = _sizes(problem, solver, linear)[0]

    def attempt(problem: Problem) -> Result:
        if solver == "exact" and not linear:
            with problem.job.holding(resident):
                return method(problem, exact.ExactSolver(problem))
        space = landmarks.LandmarkSolver(problem, solver, linear)
        with problem.job.holding(resident):
            return method(problem, space)

    with suppress(PrecisionLostError):
        return attempt(problem)
    return attempt(replace(problem, kernel=problem.kernel.in_double()))

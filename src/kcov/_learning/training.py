"""Fitting `AlignedClassifier`: a pilot, then the aligned head or plain kernel ridge regression."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from .._methods.fitted import Fitted
from .._operators.kernels import Kernel
from .._operators.products import KernelMap, matrix_of
from .._operators.survey import Survey, survey
from .._operators.translation import moved_onto
from .._rows.labels import even_sample
from .._rows.rows import Rows, call_beside, joined
from .._runtime.resources import Job
from .._solvers.choice import require_room, solve
from .._solvers.request import Axes, Problem
from .._typing import Array
from .class_mix import has_moved
from .discriminant import RIDGE, fitted_slope
from .ladder import HEAD_ROWS, axes_for, fit_head, head_bytes, head_scores
from .shift_test import LEVEL, PILOT_ROWS, Pilot, gap_beyond_mix, pilot_bytes

# An RBF kernel shows the source mirrored on the target's axes once the squared gap between their means
# passes the pooled variance. This leaves a margin.
_FAR = 0.3


@dataclass(frozen=True, eq=False)
class _Decision:
    scoring: KernelMap
    slope: float
    arrays: dict[str, Array]


class Training:
    def __init__(self, problem: Problem, solver: str, codes: Array, classes: int) -> None:
        self._solver, self._codes, self._job = solver, codes, problem.job
        self._problem = replace(problem, count=axes_for(classes))
        self._asked, self._classes = problem.kernel, classes
        self._prior = np.bincount(codes) / len(codes)
        self._random = np.random.default_rng(problem.seed)
        self._pilot_size, self._head_size = max(PILOT_ROWS, 2 * classes), max(HEAD_ROWS, 4 * classes)

    def run(self, method: str, refine: bool) -> Fitted:
        with self._job.holding(16 * len(self._codes) + 48 * self._pilot_size * self._classes):
            require_room([self._problem, self._ridge_problem(1.0)], self._solver, self._own_bytes())
            surveyed = self._survey(self._problem.domains)
            self._piloted = (
                even_sample(self._codes, self._pilot_size, self._random),
                np.sort(self._random.permutation(self._problem.target.count)[:PILOT_ROWS]),
            )
            evidence = pilot = self._try_out()
            if pilot.pvalue <= LEVEL and self._is_far(surveyed):
                self._survey([moved_onto(surveyed.domains[0], *surveyed.summaries), self._problem.target])
                pilot = self._try_out()

            if pilot.pvalue > LEVEL or self._classes == 1:
                decision = self._unaligned(pilot, pilot.mix(self._prior))
            else:
                axes = solve(self._problem, self._solver, lambda _, solver: solver.target_axes())
                decision = self._aligned(pilot, axes, method, refine)
        return Fitted.of(
            self._problem,
            self._solver,
            decision.scoring,
            {"slope": decision.slope, "shift_pvalue": evidence.pvalue},
            {"shift_ratios": evidence.ratios, **decision.arrays},
        )

    def _own_bytes(self) -> int:
        source, target = domains = self._problem.domains
        trial = pilot_bytes(sum(min(rows.count, self._pilot_size) for rows in domains), self._classes)
        trial += 2 * sum(rows.footprint(self._pilot_size) for rows in domains)
        head = head_bytes(min(source.count, self._head_size), min(target.count, HEAD_ROWS), self._classes)
        return max(trial, head, 64 * source.count, 16 * target.count) + 2**22

    def _ridge_problem(self, scale: float) -> Problem:
        source, kernel = replace(self._problem.domains[0], labels=self._codes), self._problem.kernel
        alone = replace(self._problem, kernel=kernel.in_double(), target=source, source=None)
        return replace(alone, count=self._classes, source_need="all", rho=RIDGE * scale / source.count)

    def _survey(self, domains: list[Rows]) -> Survey:
        surveyed = survey(self._asked, domains, self._problem.seed, self._job)
        self._problem = replace(self._problem, kernel=surveyed.kernel, source=surveyed.domains[0])
        return surveyed

    def _pilot_samples(self) -> list[Rows]:
        return [rows.take(chosen) for rows, chosen in zip(self._problem.domains, self._piloted, strict=True)]

    def _try_out(self) -> Pilot:
        seed, codes = int(self._random.integers(2**63)), self._codes[self._piloted[0]]
        trial = partial(_run_pilot, self._problem.kernel, codes, self._classes, seed)
        return call_beside(self._pilot_samples(), trial, self._job)

    def _is_far(self, surveyed: Survey) -> bool:
        """Whether the domains' means are far apart, in a way that no class mix explains."""
        if surveyed.kernel.function not in ("rbf", "laplacian"):
            return False
        source, target = surveyed.summaries
        limit = _FAR * (source + target).variance
        if np.sum((source.mean - target.mean) ** 2) < limit:
            return False
        linear = replace(surveyed.kernel, function="linear", mode="plain", single=False)
        measure = partial(_measure_gap, linear, self._codes[self._piloted[0]], self._classes)
        return call_beside(self._pilot_samples(), measure, self._job) > limit

    def _aligned(self, pilot: Pilot, axes: Axes, method: str, refine: bool) -> _Decision:
        random, piloted = self._random, self._piloted
        in_source = np.union1d(even_sample(self._codes, self._head_size, random), piloted[0])
        in_target = np.union1d(random.permutation(self._problem.target.count)[:HEAD_ROWS], piloted[1])
        source, codes = self._coordinates(axes, self._problem.domains[0], in_source), self._codes[in_source]
        if axes.scores is None:
            target = self._coordinates(axes, self._problem.target, in_target)
        else:
            target = axes.scores[in_target]
        rungs, mix, used = fit_head(source, codes, self._prior, target, method, random if refine else None)

        scores = head_scores(rungs, source, "source")
        on_target = head_scores(rungs, target[np.searchsorted(in_target, piloted[1])], "target")
        if pilot.beats(scores[np.searchsorted(in_source, piloted[0])], on_target):
            del source, target, scores
            return self._unaligned(pilot, mix)
        arrays = {"target_mix": mix, "source_bias": np.log(self._prior), "target_bias": np.log(used)}
        for place, rung in enumerate(rungs):
            arrays |= {f"rung{place}.{name}": value.copy() for name, value in vars(rung).items()}
        return _Decision(axes.map, fitted_slope(scores, codes, np.log(np.bincount(codes))), arrays)

    def _coordinates(self, axes: Axes, rows: Rows, indices: Array) -> Array:
        sample = rows if len(indices) == rows.count else rows.take(indices)
        return call_beside([sample], partial(axes.map.values, stage=f"scores of {rows.name}"), self._job)

    def _unaligned(self, pilot: Pilot, mix: Array) -> _Decision:
        scoring = solve(self._ridge_problem(pilot.scale), self._solver, lambda _, solver: solver.ridge())
        correction = np.log(mix / self._prior) * has_moved(mix, self._prior)
        arrays = {"target_mix": mix, "source_bias": np.zeros(len(mix)), "target_bias": correction}
        return _Decision(scoring, pilot.slope, arrays)


def _run_pilot(kernel: Kernel, codes: Array, classes: int, seed: int, *samples: Rows, job: Job) -> Pilot:
    gram = matrix_of(kernel.in_double(), joined(samples), None, job)
    return Pilot.run(gram, codes, classes, np.random.default_rng(seed))


def _measure_gap(linear: Kernel, codes: Array, classes: int, *samples: Rows, job: Job) -> float:
    return gap_beyond_mix(matrix_of(linear, joined(samples), None, job), codes, classes)

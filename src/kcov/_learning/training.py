"""Fitting `AlignedClassifier`: a pilot, then the aligned head or plain kernel ridge regression."""

from dataclasses import replace
from functools import partial

import numpy as np

from .._operators.kernels import Kernel
from .._operators.products import matrix_of
from .._operators.survey import Survey, survey
from .._operators.translation import moved_onto
from .._rows.labels import even_sample
from .._rows.rows import Rows, call_beside, joined
from .._runtime import planner
from .._runtime.needs import Need
from .._runtime.resources import Job
from .._solvers.choice import require_room, solve
from .._solvers.covariance import Axes
from .._solvers.request import Request
from .._typing import Array
from .class_mix import has_moved
from .classification import Classification, Decision
from .discriminant import RIDGE, fitted_slope
from .ladder import HEAD_ROWS, axes_for, fit_head, head_scores
from .shift_test import LEVEL, PILOT_ROWS, Pilot, gap_beyond_mix

# An RBF kernel shows the source mirrored on the target's axes once the squared gap between their means
# passes the pooled variance. This leaves a margin.
_FAR = 0.3


class Training:
    def __init__(self, request: Request, codes: Array, classes: int) -> None:
        self._request, self._codes, self._job = replace(request, count=axes_for(classes)), codes, request.job
        self._asked, self._classes = request.kernel, classes
        self._prior = np.bincount(codes) / len(codes)
        self._random = np.random.default_rng(request.seed)
        self._pilot_size, self._head_size = max(PILOT_ROWS, 2 * classes), max(HEAD_ROWS, 4 * classes)

    def run(self, method: str, refine: bool, classes: Array) -> Classification:
        source, target = domains = self._request.domains
        in_ladder, axes = (
            (min(source.count, self._head_size), min(target.count, HEAD_ROWS)),
            self._request.count,
        )
        own = planner.trial_and_ladder(domains, self._pilot_size, in_ladder, self._classes, axes)
        with self._job.holding(
            Need(labels=16 * source.count, trial_scores=48 * self._pilot_size * self._classes)
        ):
            require_room([self._request, self._ridge_request(1.0)], own)
            surveyed = self._survey(domains)
            self._piloted = (
                even_sample(self._codes, self._pilot_size, self._random),
                np.sort(self._random.permutation(target.count)[:PILOT_ROWS]),
            )
            evidence = pilot = self._try_out()
            if pilot.pvalue <= LEVEL and self._is_far(surveyed):
                self._survey([moved_onto(surveyed.domains[0], *surveyed.summaries), target])
                pilot = self._try_out()

            if pilot.pvalue > LEVEL or self._classes == 1:
                decision = self._unaligned(pilot, pilot.mix(self._prior))
            else:
                found = solve(self._request, lambda solver: solver(self._request.target).axes(axes))
                decision = self._aligned(pilot, found, method, refine)
        setup, translation = (
            self._request.setup(decision.scoring.kernel),
            self._request.domains[0].translation,
        )
        return Classification(setup, classes, decision, evidence.pvalue, evidence.ratios, translation)

    def _ridge_request(self, scale: float) -> Request:
        source, kernel = replace(self._request.domains[0], labels=self._codes), self._request.kernel
        alone = replace(self._request, kernel=kernel.in_double(), domains=[source])
        return replace(alone, count=self._classes, source_need="all", rho=RIDGE * scale / source.count)

    def _survey(self, domains: list[Rows]) -> Survey:
        surveyed = survey(self._asked, domains, self._request.seed, self._job)
        self._request = replace(self._request, kernel=surveyed.kernel, domains=surveyed.domains)
        return surveyed

    def _pilot_samples(self) -> list[Rows]:
        return [rows.take(chosen) for rows, chosen in zip(self._request.domains, self._piloted, strict=True)]

    def _try_out(self) -> Pilot:
        seed, codes = int(self._random.integers(2**63)), self._codes[self._piloted[0]]
        trial = partial(_run_pilot, self._request.kernel, codes, self._classes, seed)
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

    def _aligned(self, pilot: Pilot, axes: Axes, method: str, refine: bool) -> Decision:
        random, piloted = self._random, self._piloted
        in_source = np.union1d(even_sample(self._codes, self._head_size, random), piloted[0])
        in_target = np.union1d(random.permutation(self._request.target.count)[:HEAD_ROWS], piloted[1])
        source, codes = self._coordinates(axes, self._request.domains[0], in_source), self._codes[in_source]
        if axes.scores is None:
            target = self._coordinates(axes, self._request.target, in_target)
        else:
            target = axes.scores[in_target]
        rungs, mix, used = fit_head(source, codes, self._prior, target, method, random if refine else None)

        scores = head_scores(rungs, source, "source")
        on_target = head_scores(rungs, target[np.searchsorted(in_target, piloted[1])], "target")
        if pilot.beats(scores[np.searchsorted(in_source, piloted[0])], on_target):
            del source, target, scores
            return self._unaligned(pilot, mix)
        slope = fitted_slope(scores, codes, np.log(np.bincount(codes)))
        return Decision(axes.map, tuple(rungs), slope, np.log(self._prior), np.log(used), mix)

    def _coordinates(self, axes: Axes, rows: Rows, indices: Array) -> Array:
        sample = rows if len(indices) == rows.count else rows.take(indices)
        return call_beside([sample], partial(axes.map.values, stage=f"scores of {rows.name}"), self._job)

    def _unaligned(self, pilot: Pilot, mix: Array) -> Decision:
        request = self._ridge_request(pilot.scale)
        scoring = solve(request, lambda solver: solver(request.target).ridge(request.rho or 0, self._classes))
        correction = np.log(mix / self._prior) * has_moved(mix, self._prior)
        return Decision(scoring, (), pilot.slope, np.zeros(len(mix)), correction, mix)


def _run_pilot(kernel: Kernel, codes: Array, classes: int, seed: int, *samples: Rows, job: Job) -> Pilot:
    gram = matrix_of(kernel.in_double(), joined(samples), None, job)
    return Pilot.run(gram, codes, classes, np.random.default_rng(seed))


def _measure_gap(linear: Kernel, codes: Array, classes: int, *samples: Rows, job: Job) -> float:
    return gap_beyond_mix(matrix_of(linear, joined(samples), None, job), codes, classes)

"""Fitting `AlignedClassifier`: a pilot, then the aligned head or plain kernel ridge regression."""

from dataclasses import replace
from functools import partial

import numpy as np

from . import _labels
from ._class_mix import has_moved
from ._discriminant import RIDGE, fitted_slope
from ._fitted import Fitted
from ._head import HEAD_ROWS, axes_for, fit_head, head_bytes, head_scores
from ._job import Job
from ._kernels import Kernel
from ._pilot import LEVEL, PILOT_ROWS, Pilot, pilot_bytes
from ._problem import Axes, Problem
from ._products import KernelMap, matrix_of
from ._rows import Rows, call_beside, joined
from ._solve import require_room, solve, surveyed
from ._typing import Array


class Training:
    def __init__(self, problem: Problem, solver: str, codes: Array, classes: int) -> None:
        self._solver, self._codes, self._job = solver, codes, problem.job
        self._problem = replace(problem, count=axes_for(classes))
        self._source, self._target = problem.domains
        self._prior = np.bincount(codes) / len(codes)
        self._random = np.random.default_rng(problem.seed)

    def _ridge_problem(self, scale: float) -> Problem:
        problem, source = self._problem, replace(self._source, labels=self._codes)
        kernel, rho = problem.kernel.in_double(), RIDGE * scale / source.count
        return replace(
            problem,
            kernel=kernel,
            target=source,
            source=None,
            count=len(self._prior),
            source_need="all",
            rho=rho,
        )

    def run(self, method: str, refine: bool) -> Fitted:
        classes, job, domains = len(self._prior), self._job, self._problem.domains
        pilot_size, head_size = max(PILOT_ROWS, 2 * classes), max(HEAD_ROWS, 4 * classes)
        sampled = sum(rows.footprint(pilot_size) for rows in domains)
        trial = pilot_bytes(sum(min(rows.count, pilot_size) for rows in domains), classes) + 2 * sampled
        head = head_bytes(min(self._source.count, head_size), min(self._target.count, HEAD_ROWS), classes)
        with job.holding(16 * len(self._codes) + 48 * pilot_size * classes):
            beside = max(trial, head, 64 * len(self._codes)) + 2**22
            require_room([self._problem, self._ridge_problem(1.0)], self._solver, beside)
            self._problem = surveyed(self._problem)

            in_source = _labels.even_sample(self._codes, pilot_size, self._random)
            in_target = np.sort(self._random.permutation(self._target.count)[:PILOT_ROWS])
            samples = [self._source.take(in_source), self._target.take(in_target)]
            trying = partial(
                _try_out,
                self._problem.kernel,
                self._codes[in_source],
                classes,
                int(self._random.integers(2**63)),
            )
            pilot = call_beside(samples, trying, job)

            if pilot.pvalue > LEVEL or classes == 1:
                return self._unaligned(pilot, pilot.mix(self._prior))
            axes = solve(self._problem, self._solver, lambda _, solver: solver.target_axes())
            return self._aligned(pilot, (in_source, in_target), axes, head_size, method, refine)

    def _aligned(
        self, pilot: Pilot, piloted: tuple[Array, Array], axes: Axes, size: int, method: str, refine: bool
    ) -> Fitted:
        in_source = np.union1d(_labels.even_sample(self._codes, size, self._random), piloted[0])
        in_target = np.union1d(self._random.permutation(self._target.count)[:HEAD_ROWS], piloted[1])
        source, codes = self._coordinates(axes, self._source, in_source), self._codes[in_source]
        target = (
            self._coordinates(axes, self._target, in_target)
            if axes.scores is None
            else axes.scores[in_target]
        )
        scoring = axes.map
        rungs, mix, used = fit_head(
            source, codes, self._prior, target, method, self._random if refine else None
        )

        scores = head_scores(rungs, source, "source")
        on_target = head_scores(rungs, target[np.searchsorted(in_target, piloted[1])], "target")
        if pilot.beats(scores[np.searchsorted(in_source, piloted[0])], on_target):
            del source, target, scores
            return self._unaligned(pilot, mix)
        slope = fitted_slope(scores, codes, np.log(np.bincount(codes)))
        fitted = self._fitted(pilot, scoring, slope, mix, np.log(self._prior), np.log(used))
        for place, rung in enumerate(rungs):
            fitted.arrays.update(
                {f"rung{place}.{name}": np.array(value, order="C") for name, value in vars(rung).items()}
            )
        return fitted

    def _coordinates(self, axes: Axes, rows: Rows, indices: Array) -> Array:
        sample = rows if len(indices) == rows.count else rows.take(indices)
        return call_beside([sample], partial(axes.map.values, stage=f"scores of {rows.name}"), self._job)

    def _unaligned(self, pilot: Pilot, mix: Array) -> Fitted:
        scoring = solve(self._ridge_problem(pilot.scale), self._solver, lambda _, solver: solver.ridge())
        correction = np.log(mix / self._prior) * has_moved(mix, self._prior)
        return self._fitted(pilot, scoring, pilot.slope, mix, np.zeros(len(mix)), correction)

    def _fitted(
        self,
        pilot: Pilot,
        scoring: KernelMap,
        slope: float,
        mix: Array,
        source_bias: Array,
        target_bias: Array,
    ) -> Fitted:
        return Fitted(
            self._target.layout,
            self._solver,
            {"target": scoring},
            {"slope": slope, "shift_pvalue": pilot.pvalue},
            {
                "shift_ratios": pilot.ratios,
                "target_mix": mix,
                "source_bias": source_bias,
                "target_bias": target_bias,
            },
        )


def _try_out(kernel: Kernel, codes: Array, classes: int, seed: int, *samples: Rows, job: Job) -> Pilot:
    gram = matrix_of(kernel.in_double(), joined(samples), None, job)
    return Pilot.run(gram, codes, classes, np.random.default_rng(seed))

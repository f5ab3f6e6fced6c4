"""Fitting `AlignedRegressor`. docs/regressor.md has the recipe."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..._operators.copies import gather, snapshot
from ..._operators.kernels import Kernel
from ..._operators.survey import survey
from ..._rows.rows import Rows
from ..._runtime import planner
from ..._runtime.needs import Need, in_turn
from ..._solvers.choice import require_with_advice
from ..._solvers.request import Request
from ..._typing import Array
from ..copies import merge_copies
from ..neighbours import Neighbours
from ..ridge import DIRECT_ROWS, ridge_need, ridge_solver
from ..samples import by_class, copied, counted
from ..sources import source_shares
from .corrections import CORRECTIONS, PURE
from .held_out import mean_squares
from .labelled import LABELLED_ROWS, Teacher
from .pilot import GAUGE_ROWS, PILOT_ROWS, RegressionPilot, Trial, pilot_plan, revised
from .report import expected_correlation, regression_findings
from .state import Predictor, Regression
from .view import View

_WIDE = 1024  # columns; landmarks cannot span more, so there they only refine an exact fit on a sample


class RegressionTraining:
    """The request's source has its targets as labels, in columns, and so have the labelled rows."""

    def __init__(
        self, request: Request, names: tuple[Any, ...], labelled: Rows | None, correction: str, solver: str
    ) -> None:
        source = request.domains[0]
        assert source.labels is not None
        self._request = replace(request, solver=ridge_solver(solver, source))
        self._job, self._names, self._labelled = request.job, names, labelled
        self._outputs, self._sources = source.labels.shape[1], max(1, len(names))
        self._fixed = None if correction == "auto" else PURE[CORRECTIONS.index(correction)]
        wide = source.layout.width > _WIDE and isinstance(request.landmarks, int)
        self._in_two_stages = wide and solver == "auto" and self._request.solver == "landmarks"

    def run(self, flat: bool) -> Regression:
        request, (source, target) = self._request, self._request.domains
        with self._job.holding(self._require_room()):
            # This reads every row, and refuses a domain that does not vary.
            checking = request.kernel if callable(request.kernel.function) else Kernel("linear")
            survey(checking, request.domains, request.seed, self._job)
            merged = [merge_copies(source, source.labels, self._job), merge_copies(target, None, self._job)]
            self._request = replace(request, domains=merged)
            return self._fit(self._try_out(), flat)

    def _require_room(self) -> Need:
        """Returns what is held throughout."""
        request, labelled, (source, target) = self._request, self._labelled, self._request.domains
        samples = [source.distinct_sample(PILOT_ROWS, 0), target.distinct_sample(GAUGE_ROWS, 0)]
        samples += [labelled.distinct_sample(LABELLED_ROWS, 0)] if labelled else []
        plan = pilot_plan(samples, self._sources, self._outputs)
        count = source.count + (labelled.count if labelled else 0)
        held = plan.resident + Need(targets_weights_and_groups=(16 * self._outputs + 48) * count)

        def need(**changes: Any) -> Need:
            fits = [(asked := replace(request, **changes), source)]
            if self._in_two_stages:
                fits.append((replace(asked, solver="exact"), source.distinct_sample(DIRECT_ROWS, 0)))
            if labelled and labelled.count > LABELLED_ROWS:
                fits.append((replace(asked, solver="landmarks"), labelled))
            needs = [
                ridge_need(replace(own, kernel=kernel), rows, self._outputs)
                for own, rows in fits
                for kernel in (request.kernel, Kernel("linear"))
            ]
            return held + in_turn(plan.working, planner.surveying(request.domains), *needs)

        require_with_advice(request, need)
        return held

    def _source_sample(self) -> Rows:
        random = np.random.default_rng(self._request.seed)
        sample = copied(by_class(counted(self._request.domains[0]), PILOT_ROWS, random))
        groups = np.zeros(sample.count, np.intp) if sample.groups is None else sample.groups
        return replace(sample, weights=sample.shares(), groups=groups)

    def _try_out(self) -> RegressionPilot:
        """The pilot, which starts again if it finds a source that should not count."""
        request, (source, target) = self._request, self._request.domains
        sample = target.covering_sample(GAUGE_ROWS, request.seed)
        samples = [self._source_sample(), replace(snapshot(sample), weights=sample.shares())]
        view = View(request, samples, self._labelled, self._sources)
        pilot = RegressionPilot(request, samples[0], samples[1], view)
        factors = pilot.source_weights(self._sources)
        if factors.min() == 1:
            return pilot
        source = replace(source, weights=source.shares() * factors[source.groups])
        self._request = replace(request, domains=[source, target])
        del pilot, samples[0]
        view.count_sources(factors)
        return RegressionPilot(self._request, self._source_sample(), samples[0], view)

    def _fit(self, pilot: RegressionPilot, flat: bool) -> Regression:
        view, job, source = pilot.view, self._job, self._request.domains[0]
        weights = on_sources = pilot.correction_weights() if self._fixed is None else self._fixed
        trial = pilot.trial(int(weights.argmax()))
        on_source = on_target = self._members(pilot, trial, weights)

        views = (view.under(pure).on(pilot.target, -1) for pure in PURE)
        guesses = np.array([on_source.values(rows, job) for rows in views])
        if not len(view.columns):  # the rows cannot move, so their mean in feature space does
            drift = pilot.target.shares() @ guesses[0] - pilot.middle
            guesses[1:] -= drift
            on_target = on_source.plus(-(1 - weights[0]) * drift)
        errors = np.empty((0, self._outputs))
        if self._labelled is not None:
            teacher = Teacher(self._request, pilot, trial, self._labelled)
            if self._fixed is None and len(view.columns):
                weights = revised(weights, np.array([teacher.evidence(on_target, pure) for pure in PURE]))
            on_target, errors = teacher.taught(on_target, weights)

        predicted = on_target.values(view.under(weights).on(pilot.target, -1), job)
        signal = predicted.var(axis=0) / pilot.deviation**2
        signal = signal if len(errors) else np.minimum(signal, 1)  # more than the sources' is extrapolation
        abroad = mean_squares(trial.residuals_abroad, pilot.shares)
        findings = regression_findings(
            source_shares(source, self._sources),
            weights,
            view.corrections.target_offset() if len(view.columns) else None,
            self._labelled.count if self._labelled else 0,
            expected_correlation(signal, weights, guesses / pilot.deviation, abroad, errors),
        )
        correction = view.corrections.blend(np.array([*[on_sources] * self._sources, weights]))
        seen = correction.then(view.scale, view.centre).on(pilot.source)
        return Regression(
            self._request.setup(pilot.kernels[0]),
            self._names,
            correction,
            view.centre,
            view.scale,
            on_source,
            on_target,
            flat,
            pilot.error_quantiles(trial),
            np.sort(np.abs(errors), axis=0) * pilot.deviation,
            Neighbours.of(gather(pilot.kernels[-1], [seen], job)),
            findings,
        )

    def _members(self, pilot: RegressionPilot, trial: Trial, weights: Array) -> Predictor:
        request = self._request
        source, members = pilot.view.under(weights).on(request.domains[0]), Predictor(())
        if isinstance(request.landmarks, Rows):
            request = replace(request, landmarks=pilot.view.under(PURE[0]).on(request.landmarks, 0))
        for kernel, rho, factors in zip(pilot.kernels, trial.rhos, trial.weights, strict=True):
            # The penalty that suited the sample is that of a prior, which more rows outweigh.
            asked, prior, member = replace(request, kernel=kernel), rho * pilot.source.count, Predictor(())
            if self._in_two_stages:
                sample = by_class(counted(source), DIRECT_ROWS, np.random.default_rng(request.seed))
                member = member.refined(replace(asked, solver="exact"), sample, prior)
            members += member.refined(asked, source, prior).times(factors)
        return members

"""Fitting `AlignedRegressor`. docs/regressor.md has the recipe."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from .._operators.copies import gather, snapshot
from .._operators.kernels import Batch, Kernel
from .._operators.maps import KernelMap, Term
from .._operators.products import matrix_of
from .._operators.survey import require_two_rows, survey
from .._rows.labels import even_sample
from .._rows.rows import Rows, joined
from .._runtime import planner
from .._runtime.needs import Need, in_turn
from .._solvers.request import Request
from .._typing import Array
from .copies import merge_copies
from .corrections import CORRECTIONS, remoteness
from .held_out import coordinates, mean_squares
from .labelled import LABELLED_ROWS, Update, update
from .neighbours import Neighbours
from .regression import Predictor, Regression
from .regression_pilot import (
    GAUGE_ROWS,
    PILOT_ROWS,
    Trial,
    evidence_abroad,
    pilot_plan,
    prior_weights,
    revised,
    run_trial,
)
from .regression_report import regression_findings
from .regression_view import View
from .ridge import fit_ridge, ridge_need
from .sources import source_weights

_MEMBER_VARIANCE = 0.4  # of each member's part in the labelled rows' process
_PURE = np.eye(len(CORRECTIONS))


class RegressionTraining:
    def __init__(self, request: Request, names: tuple[Any, ...], targets: Array, correction: str) -> None:
        self._request, self._job, self._names, self._targets = request, request.job, names, targets
        self._fixed = None if correction == "auto" else _PURE[CORRECTIONS.index(correction)]
        self._counted = np.ones(max(1, len(names)))

    def run(self, labelled: Rows | None, answers: Array, flat: bool) -> Regression:
        source, outputs = self._request.domains[0], self._targets.shape[1]
        for rows in self._request.domains:
            require_two_rows(rows)
        with self._job.holding(Need(targets_weights_and_groups=(8 * outputs + 24) * source.count)):
            self._require_room(labelled)
            # This reads every row, and refuses a domain that does not vary.
            checking = self._request.kernel if callable(self._request.kernel.function) else Kernel("linear")
            survey(checking, self._request.domains, self._request.seed, self._job)
            merged = map(partial(merge_copies, job=self._job), self._request.domains, (self._targets, None))
            self._request = replace(self._request, domains=list(merged))
            self._draw_samples()
            with self._job.holding(planner.copy_of(self._source) + planner.copy_of(self._target)):
                return self._fit(labelled, answers, flat)

    def _require_room(self, labelled: Rows | None) -> None:
        request, outputs = self._request, self._targets.shape[1]
        source, target = request.domains
        samples = [source.distinct_sample(PILOT_ROWS, 0), target.distinct_sample(GAUGE_ROWS, 0)]
        fits = [
            ridge_need(replace(request, kernel=kernel), rows, outputs)
            for kernel in (request.kernel, Kernel("linear"))
            for rows in (source, *([labelled.sample(source.count, 0)] if labelled else []))
        ]
        known = [labelled.distinct_sample(LABELLED_ROWS, 0)] if labelled else []
        plan = pilot_plan([*samples, *known], len(self._counted), outputs)
        need = plan.resident + in_turn(plan.working, planner.surveying(request.domains), *fits)
        way_out = 'use solver="landmarks"' if request.solver == "exact" else "use fewer landmarks"
        self._job.require(need, f"the {request.solver} solver on these rows", way_out)

    def _draw_samples(self) -> None:
        """Of the sources, as many rows from each as their sizes allow."""
        (source, target), seed = self._request.domains, self._request.seed
        if source.weighted_count > 8 * PILOT_ROWS:
            places, times = np.unique(source.sample_indices(8 * PILOT_ROWS, seed), return_counts=True)
            weights = times.astype(np.float64)
        else:
            places = np.flatnonzero(source.shares())
            weights = source.shares()[places]
        groups = np.zeros(len(places), np.intp) if source.groups is None else source.groups[places]
        kept = even_sample(groups, PILOT_ROWS, np.random.default_rng(seed))
        self._source = replace(
            snapshot(source.take(places[kept])), weights=weights[kept], groups=groups[kept]
        )
        self._target = snapshot(target.without_zero_weights().distinct_sample(GAUGE_ROWS, seed))

        targets, shares = self._targets[places[kept]], self._source.shares()
        self._middle = targets[0] + shares @ (targets - targets[0])
        deviations = np.sqrt(shares @ (targets - self._middle) ** 2)
        self._deviation = np.where(deviations > 0, deviations, 1)
        self._standard = (targets - self._middle) / self._deviation

    def _fit(self, labelled: Rows | None, answers: Array, flat: bool) -> Regression:
        self._view = view = View(self._request, [self._source, self._target], labelled, len(self._counted))
        self._trials: dict[int, Trial] = {}
        self._look()
        if self._has_several_sources:
            self._weigh_sources()
        weights = prior_weights(self._remoteness) if self._fixed is None else self._fixed
        if self._has_several_sources and self._fixed is None and len(view.columns):
            evidence = [evidence_abroad(self._trial(place), self._source) for place in range(len(weights))]
            weights = revised(weights, np.array(evidence))
        trial, correction = self._trial(int(weights.argmax())), view.corrections.blend(weights)
        on_source = on_target = self._members(trial, weights)

        views = [view.under(pure).on(self._target, -1) for pure in _PURE]
        guesses = np.array(
            [[member.values(rows, self._job) for member in on_source.members] for rows in views]
        )
        if not len(view.columns):  # the rows cannot move, so their mean in feature space does
            drift = guesses[0].sum(axis=0).mean(axis=0) - self._middle
            guesses[1:, 0] -= drift
            on_target = on_source.plus(-(1 - weights[0]) * drift)
        errors = np.empty((0, len(self._middle)))
        if labelled is not None:
            if self._fixed is None and len(view.columns):
                updates = [self._updates(on_target, trial, pure, labelled, answers)[0] for pure in _PURE]
                weights = revised(weights, np.array([sum(part.evidence for part in u) for u in updates]))
                for name in ("scale", "shift"):
                    getattr(correction, name)[-1] = getattr(view.corrections.blend(weights), name)[-1]
            on_target, errors = self._taught(on_target, trial, weights, labelled, answers)

        source, shares = self._request.domains[0], self._request.domains[0].shares()
        findings = regression_findings(
            np.ones(1) if source.groups is None else np.bincount(source.groups, shares, len(self._names)),
            weights,
            view.corrections.target_offset() if len(view.columns) else None,
            guesses / self._deviation,
            mean_squares(trial.residuals_abroad, self._source.shares()),
            errors,
        )
        seen = correction.then(view.scale, view.centre).on(self._source)
        return Regression(
            self._request.setup(self._kernels[0]),
            self._names,
            correction,
            view.centre,
            view.scale,
            on_source,
            on_target,
            flat,
            np.sort(np.abs(trial.residuals), axis=0) * self._deviation,
            np.sort(np.abs(errors), axis=0) * self._deviation,
            Neighbours.of(gather(self._kernels[-1], [seen], self._job)),
            findings,
        )

    @property
    def _has_several_sources(self) -> bool:
        return bool(np.ptp(self._groups))

    @property
    def _groups(self) -> Array:
        groups = self._source.groups_of(0, self._source.count)
        assert groups is not None
        return groups

    def _look(self) -> None:
        """Settle the kernels, and gauge how far the target lies from the sources."""
        view, layout = self._view, self._source.layout
        unmoved = view.under(_PURE[0])
        source = self._source.distinct_sample(GAUGE_ROWS, self._request.seed)
        both = joined([unmoved.on(source), unmoved.on(self._target, -1)])
        view.weigh_columns(self._source, self._standard)
        self._kernels = view.kernels()
        gauge = self._kernels[0] if callable(self._kernels[0].function) else Kernel("linear")
        points = coordinates(matrix_of(gauge, both, None, self._job))
        self._remoteness = remoteness(
            points, source.count, both.count if gauge.function != "linear" else layout.width
        )

    def _trial(self, correction: int) -> Trial:
        """A lone source is where every correction takes the target, so one trial serves."""
        correction = correction if self._has_several_sources and len(self._view.columns) else 0
        if correction not in self._trials:
            seen = self._view.under(_PURE[correction]).on(self._source)
            self._trials[correction] = run_trial(
                self._kernels, seen, self._standard, self._remoteness, self._job
            )
        return self._trials[correction]

    def _weigh_sources(self) -> None:
        scores = self._standard - self._trial(CORRECTIONS.index("standardise")).residuals
        counted = source_weights(scores, self._standard, self._groups, len(self._counted))
        if counted.min() == 1:
            return
        self._counted = counted = np.where(counted > 0.01, counted, 0)
        source, target = self._request.domains
        source = replace(source, weights=source.shares() * counted[source.groups])
        self._request = replace(self._request, domains=[source, target])
        weights = self._source.shares() * counted[self._groups]
        self._source, self._standard = (
            self._source.take(np.flatnonzero(weights), weights[weights > 0]),
            self._standard[weights > 0],
        )
        self._view.count_sources(counted)
        self._trials.clear()
        self._look()

    def _members(self, trial: Trial, weights: Array) -> Predictor:
        seen, request = self._view.under(weights), self._request
        source = seen.on(request.domains[0])
        if isinstance(request.landmarks, Rows):
            request = replace(request, landmarks=self._view.under(_PURE[0]).on(request.landmarks, 0))
        members: list[KernelMap] = []
        for kernel, rho, factors in zip(self._kernels, trial.rhos, trial.weights, strict=True):
            # The penalty that suited the sample is that of a prior, which more rows outweigh.
            rho *= self._source.count / source.weighted_count
            member = _compact(fit_ridge(replace(request, kernel=kernel), source, self._targets, rho))
            members += Predictor((member,)).times(factors).members
        return Predictor(tuple(members))

    def _updates(
        self, predictor: Predictor, trial: Trial, weights: Array, labelled: Rows, answers: Array
    ) -> tuple[list[Update], Rows]:
        """One for each output, and the labelled rows that they rest on."""
        places = np.sort(
            np.random.default_rng(self._request.seed).permutation(labelled.count)[:LABELLED_ROWS]
        )
        seen = self._view.under(weights).on(labelled.take(places).local(), -1)
        kernel = sum(
            _MEMBER_VARIANCE / variance * matrix_of(member, seen, None, self._job)
            for member, variance in zip(self._kernels, trial.variances, strict=True)
        )
        predicted, targets = (
            ((values - self._middle) / self._deviation).T
            for values in (predictor.values(seen, self._job), answers[places])
        )
        errors = mean_squares(trial.residuals, self._source.shares())
        return [
            update(np.asarray(kernel), *parts) for parts in zip(predicted, targets, errors, strict=True)
        ], seen

    def _taught(
        self, predictor: Predictor, trial: Trial, weights: Array, labelled: Rows, answers: Array
    ) -> tuple[Predictor, Array]:
        """The predictor after the labelled rows, and its held-out errors on them."""
        updates, seen = self._updates(predictor, trial, weights, labelled, answers)
        constants, slopes, coefficients, errors, penalties, _ = map(np.array, zip(*updates, strict=True))
        predictor = predictor.times(1 + slopes).plus(constants * self._deviation - slopes * self._middle)
        members = []
        for member, variance in zip(predictor.members, trial.variances, strict=True):
            added = coefficients.T * (self._deviation * _MEMBER_VARIANCE / variance)
            term = Term.of(gather(member.kernel, [seen], self._job), added)
            members.append(replace(member, terms=(*member.terms, term)))
        if labelled.count > seen.count:  # the others teach the first member what is still amiss
            seen = self._view.under(weights).on(labelled.local(), -1)
            residuals = answers - Predictor(tuple(members)).values(seen, self._job)
            rho = np.median(penalties) * trial.variances[0] / _MEMBER_VARIANCE / seen.count
            request = replace(
                self._request, kernel=self._kernels[0], solver="landmarks", landmarks=LABELLED_ROWS * 2
            )
            members.append(fit_ridge(request, seen, residuals, rho))
        return Predictor(tuple(members)), errors.T


def _compact(member: KernelMap) -> KernelMap:
    """A linear function of dense rows is one row of slopes for each output."""
    (term,) = member.terms
    if member.kernel.function != "linear" or not isinstance(term.support.rows, np.ndarray):
        return member
    slopes = Batch(member.kernel, term.coefficients.T @ term.support.rows)
    return KernelMap.of(slopes, np.eye(member.columns), member.offset)

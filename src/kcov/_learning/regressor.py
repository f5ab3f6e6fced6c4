"""The regressor's fit. docs/regressor.md describes it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy

from .._typing import Array
from .base import Preferences
from .few_shot import ResidualProcess
from .fitting import Fit
from .hypotheses import FEW_COLUMNS, GAINS, NOTHING, OFFSETS, Candidate, Hypothesis, blend, with_context
from .outlook import mean_square, of_numbers
from .predictor import Domain, Function, Predictor
from .sampling import labels_of
from .steps import Steps, block_of, through
from .weights import Slopes, by_hypothesis

_ONE_CLASS = np.ones(1)
_LABELLED_ROWS = 4  # so many say as much about the error as all the other evidence does
_EXACT = 1e-9  # of y's variance: an error of round-off


@dataclass(eq=False, kw_only=True)
class RegressorFit(Fit):
    """The labels are the answers less `middle`, over `deviation`. Each member is a candidate of its own."""

    middle: Array
    deviation: Array
    flat: bool

    preferences = Preferences(1 / 3, 0.03, False, 0.02, 0.7, 1.0, 0.15, tuple(10.0 ** np.arange(-7, 3)))

    def candidates(self) -> list[Candidate]:
        self.learn_source()
        gaps, columns, view = self.gaps(_ONE_CLASS), self.columns, self._view
        self.reference = reference = self.reference_on(view, self.source.pilot.shares())
        self.undone = {
            NOTHING: (0.0, 0.0),
            OFFSETS: (1.0, 0.0),
            GAINS: (1.0, 1.0),
            FEW_COLUMNS: (gaps.outlying(),) * 2,
        }
        corrections = {own: (gaps.undone(*shares),) * own.corrects for own, shares in self.undone.items()}
        places = {own: self.placed(reference, steps + view) for own, steps in corrections.items()}
        shift = self.shift_figures(reference, places[NOTHING], places[GAINS])
        shift["size of the gains"] = float(
            np.log(np.sum(gaps.log_gain**2) / max(1, len(gaps.columns)) + 0.01)
        )
        source, found = block_of(self.source.pilot.data, columns.movable), []
        allowed = {"none": [NOTHING], "centre": [OFFSETS], "standardise": [GAINS]}.get(
            self.correction, list(places)
        )
        for hypothesis in allowed:
            place, steps = places[hypothesis], corrections[hypothesis]
            cells = block_of(through(columns.tame + steps, self.target.pilot.data), columns.movable)
            outside = (cells < np.fmin.reduce(source)) | (cells > np.fmax.reduce(source))
            figures = {
                "some mix fits": float(np.exp(-reference.misfit(place))),
                "source rows lie uncovered": reference.uncovered(place, _ONE_CLASS),
                "rows lie off the source": reference.unknown_share(place),
                "rows lie far from the source": reference.reach(place),
                "cells lie outside the source's range": float(
                    np.log(outside.sum() / max(1, outside.size) + 4 / len(source))
                ),
                "size of the correction": reference.displacement(place, places[NOTHING]),
            }
            found += self._members(hypothesis, steps, figures, shift)
        return found

    @cached_property
    def _view(self) -> Steps:
        """For distances, in which every column counts, whatever its relevance."""
        return self.columns.standardised if self.request.kernel.gamma is None else self.columns.raw

    def _members(
        self, hypothesis: Hypothesis, steps: Steps, figures: dict[str, float], shift: dict[str, float]
    ) -> list[Candidate]:
        members, held, shares = self.base.members, self.base.held, self.target.sample.shares()
        functions = [Function((self.term(member, steps),), np.zeros(self.outputs)) for member in members]
        scores = [function.values(self.target.sample, self.job) for function in functions]
        if hypothesis in (OFFSETS, GAINS) and not self.columns.complete:
            # Rows that cannot move have their mean moved in feature space.
            functions = [
                replace(function, bias=-shares @ own) for function, own in zip(functions, scores, strict=True)
            ]
            scores = [own - shares @ own for own in scores]
        usual = mean_square(members[0].left_out - members[-1].left_out, held.shares()) + _EXACT
        apart, best = (
            float(np.log(mean_square(scores[0] - scores[-1], shares) / usual + 0.1)),
            min(m.error for m in members),
        )
        found = []
        for place, (member, function, own) in enumerate(zip(members, functions, scores, strict=True)):
            more = {"members disagree": apart, "held-out error": float(np.log(member.error / best))}
            more |= {"linear": 1.0, "members disagree, for the linear one": apart} if place else {}
            found.append(
                Candidate(hypothesis, steps, function, own, with_context(hypothesis, figures | more, shift))
            )
        return found

    @cached_property
    def _source_weights(self) -> Array:
        return scipy.special.softmax([-2 * np.log(member.error) for member in self.base.members])

    @cached_property
    def held_residuals(self) -> Array:
        left_out = np.tensordot(self._source_weights, [member.left_out for member in self.base.members], 1)
        return labels_of(self.base.held) - left_out

    @property
    def held(self) -> Array:
        """The base predictor's mean squared error on rows of the source that were left out, (outputs,)."""
        return self.base.held.shares() @ self.held_residuals**2

    def concluded(self, candidates: list[Candidate], slopes: Slopes) -> tuple[Predictor, str | None]:
        shares, noise = self.target.sample.shares(), self.held
        process = self.known and ResidualProcess(self, noise)
        likelihoods = process and np.array([process.log_likelihood(own) for own in candidates])
        weights, odds = slopes.weigh([own.figures for own in candidates], likelihoods)
        function = blend(zip(weights.tolist(), (own.function for own in candidates), strict=True))
        weighed = by_hypothesis(candidates, weights)
        undone = (sum(weight * self.undone[own][part] for own, weight in weighed.items()) for part in (0, 1))
        correction = self.gaps(_ONE_CLASS).undone(*undone)

        judged = candidates if process is None else [process.recentred(own) for own in candidates]
        outlook = of_numbers(judged, weights, odds, shares, noise)
        trust, errors = outlook.trust(slopes), np.empty((0, self.outputs))
        if process is not None:
            function, errors = process.taught(function, (correction,))
            answers, predicted = labels_of(process.rows), function.values(self.target.sample, self.job)
            variance = max(
                answers.var(axis=0).mean(), mean_square(predicted - shares @ predicted, shares), _EXACT
            )
            measured = max(0.0, 1 - float(np.mean(errors**2) / variance))
            trust += (measured - trust) * len(errors) / (len(errors) + _LABELLED_ROWS)

        diagnostics = self.diagnostics(
            candidates,
            weights,
            _ONE_CLASS,
            trust=trust,
            doubt=outlook.doubt,
            unknown_share=outlook.unknown_share,
        )
        distance = self.distance(self.reference, self._view)
        domains = [self._source_domain(place, distance) for place in range(len(self.names) or 1)]
        domains.append(self._domain(function, (correction,), distance, np.sort(np.abs(errors), axis=0)))
        predictor = Predictor(self.setup(), self.names, tuple(domains), diagnostics, flat=self.flat)
        return predictor, outlook.caution(trust, slopes)

    def _source_domain(self, place: int, distance: Function) -> Domain:
        steps, parts = (
            self.source_steps(place),
            zip(self.base.members, self._source_weights.tolist(), strict=True),
        )
        function = Function(
            tuple(self.term(member, steps, weight) for member, weight in parts), np.zeros(self.outputs)
        )
        return self._domain(function, steps, distance, self._source_errors)

    @cached_property
    def _source_errors(self) -> Array:
        """The sizes of the held-out errors, ascending for each output, as if all rows had one weight."""
        shares, columns = self.base.held.shares(), []
        for sizes in np.abs(self.held_residuals).T:
            order, marks = np.argsort(sizes), (np.arange(len(shares)) + 0.5) / len(shares)
            columns.append(sizes[order[np.searchsorted(shares[order].cumsum(), marks + 1e-9)]])
        return np.column_stack(columns)

    def _domain(self, function: Function, correction: Steps, distance: Function, errors: Array) -> Domain:
        """In the units of y. Its novelty sees a wild cell as it is, which is news."""
        terms = (
            tuple(replace(term, body=term.body.then(lambda z: z * self.deviation)) for term in function.terms)
            if self.outputs > 1
            else tuple(
                replace(term, weight=term.weight * float(self.deviation[0])) for term in function.terms
            )
        )  # type: ignore[union-attr]
        (near,) = distance.terms
        novelty = replace(distance, terms=(replace(near, steps=correction + near.steps),))
        scores = Function(terms, function.bias * self.deviation + self.middle)
        return Domain(scores, novelty, None, correction, errors * self.deviation)

"""The regressor's fit. docs/regressor.md describes it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy

from .._adapting.predictor import Domain, Predictor
from .._columns.sampling import labels_of
from .._columns.steps import Steps, block_of, through
from .._ridge.function import Function, blend, scaled
from .._typing import Array
from .base import stacking_evidence
from .few_shot import ResidualProcess
from .fitting import Fit
from .hypotheses import FEW_COLUMNS, GAINS, NOTHING, OFFSETS, Candidate, Hypothesis, with_context
from .outlook import mean_square, of_numbers
from .search import Preferences
from .weights import Slopes, by_hypothesis

_ONE_CLASS = np.ones(1)
_LABELLED_ROWS = 4  # with this many, their error counts as much as all the other evidence
_EXACT = 1e-9  # of y's variance: an error of round-off


@dataclass(eq=False, kw_only=True)
class RegressorFit(Fit):
    """One call of the regressor's `fit`, in which each member is a candidate of its own.

    The labels are y less `middle`, over `deviation`.
    """

    middle: Array
    deviation: Array
    flat: bool

    preferences = Preferences(1 / 3, 0.03, False, 0.02, 0.7, 1.0, 0.15, tuple(10.0 ** np.arange(-7, 3)))

    def candidates(self) -> list[Candidate]:
        self.learn_source()
        gaps, columns, view = self.gaps(_ONE_CLASS), self.columns, self.even_view
        reference = self.refer_to(view, self.source.subsample.shares())
        # The share of each column's offset and gain that a hypothesis undoes.
        ones = np.ones(len(gaps.columns))
        self.undone = {
            NOTHING: np.outer([0, 0], ones),
            OFFSETS: np.outer([1, 0], ones),
            GAINS: np.outer([1, 1], ones),
            FEW_COLUMNS: np.outer([1, 1], gaps.outlying()),
        }
        corrections = {
            hypothesis: (gaps.undone(*shares),) * hypothesis.corrects
            for hypothesis, shares in self.undone.items()
        }
        placements = {
            hypothesis: self.placed(reference, steps + view) for hypothesis, steps in corrections.items()
        }
        shift = self.shift_figures(reference, placements[NOTHING], placements[GAINS])
        shift["size of the gains"] = float(
            np.log(np.sum(gaps.log_gain**2) / max(1, len(gaps.columns)) + 0.01)
        )
        source, found = block_of(self.source.subsample.data, columns.movable), []
        allowed = {"none": [NOTHING], "centre": [OFFSETS], "standardise": [GAINS]}.get(
            self.correction, list(placements)
        )
        for hypothesis in allowed:
            placement, steps = placements[hypothesis], corrections[hypothesis]
            cells = block_of(through(columns.winsorise + steps, self.target.subsample.data), columns.movable)
            outside = (cells < np.fmin.reduce(source)) | (cells > np.fmax.reduce(source))
            figures = {
                "some mix fits": float(np.exp(-reference.misfit(placement))),
                "source rows lie uncovered": reference.uncovered(placement, _ONE_CLASS),
                "rows lie off the source": reference.unknown_share(placement),
                "rows lie far from the source": reference.reach(placement),
                "cells lie outside the source's range": float(
                    np.log(outside.sum() / max(1, outside.size) + 4 / len(source))
                ),
                "size of the correction": reference.displacement(placement, placements[NOTHING]),
            }
            found += self._members(hypothesis, steps, figures, shift)
        return found

    def _members(
        self, hypothesis: Hypothesis, steps: Steps, figures: dict[str, float], shift: dict[str, float]
    ) -> list[Candidate]:
        """A candidate for each member of the base predictor under one hypothesis."""
        members, held, shares = self.base.members, self.base.held, self.target.sample.shares()
        functions = [Function((self.term(member, steps),), np.zeros(self.outputs)) for member in members]
        scores = [function.values(self.target.sample, self.job) for function in functions]
        if hypothesis in (OFFSETS, GAINS) and not self.columns.complete:
            # Rows that cannot move have their mean moved in feature space.
            functions = [
                replace(function, bias=-shares @ predicted)
                for function, predicted in zip(functions, scores, strict=True)
            ]
            scores = [predicted - shares @ predicted for predicted in scores]
        usual = mean_square(members[0].left_out - members[-1].left_out, held.shares()) + _EXACT
        apart = float(np.log(mean_square(scores[0] - scores[-1], shares) / usual + 0.1))
        best = min(m.error for m in members)
        found, stacking = [], stacking_evidence([member.left_out for member in members], held)
        for index, (member, function, predicted) in enumerate(zip(members, functions, scores, strict=True)):
            more = {"members disagree": apart, "held-out error": float(np.log(member.error / best))}
            more["share of the held-out blend"] = float(stacking[index])
            more["that share, as far as some mix fits"] = (
                float(stacking[index] + np.log(2)) * figures["some mix fits"]
            )
            more |= {"linear": 1.0, "members disagree, for the linear one": apart} if index else {}
            found.append(
                Candidate(
                    hypothesis, steps, function, predicted, with_context(hypothesis, figures | more, shift)
                )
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
        shares, judged = self.target.sample.shares(), candidates
        process = None if self.known is None else ResidualProcess(self, self.held)
        if process is None:
            weights, odds = slopes.weigh([candidate.figures for candidate in candidates])
        else:
            weights, odds, optimism = process.weigh(candidates, slopes)
            judged = [process.recentred(candidate) for candidate in candidates]
        outlook = of_numbers(judged, weights, odds, shares, self.held)
        answer = blend(zip(weights.tolist(), (candidate.function for candidate in candidates), strict=True))
        undone = sum(
            weight * self.undone[hypothesis]
            for hypothesis, weight in by_hypothesis(candidates, weights).items()
        )
        correction = (self.gaps(_ONE_CLASS).undone(*np.asarray(undone)),)

        trust, errors = outlook.trust(slopes), np.empty((0, self.outputs))
        if process is not None:
            answer, errors = process.updated(answer, correction)
            errors += optimism
            predicted = answer.values(self.target.sample, self.job)
            spread = labels_of(process.rows).var(axis=0).mean()
            variance = max(spread, mean_square(predicted - shares @ predicted, shares), _EXACT)
            measured = max(0.0, 1 - float(np.mean(errors**2) / variance))
            trust += (measured - trust) * len(errors) / (len(errors) + _LABELLED_ROWS)

        diagnostics = self.diagnostics(candidates, weights, _ONE_CLASS, outlook, trust=trust)
        sources = map(self._source_domain, range(len(self.names) or 1))
        domains = *sources, self._domain(answer, correction, np.sort(np.abs(errors), axis=0))
        predictor = Predictor(self.setup(), self.names, domains, diagnostics, flat=self.flat)
        return predictor, outlook.caution(trust, slopes)

    def _source_domain(self, source_index: int) -> Domain:
        steps = self.source_steps(source_index)
        parts = zip(self.base.members, self._source_weights.tolist(), strict=True)
        terms = tuple(self.term(member, steps, weight) for member, weight in parts)
        return self._domain(Function(terms, np.zeros(self.outputs)), steps, self._source_errors)

    @cached_property
    def _source_errors(self) -> Array:
        """The absolute held-out errors, (rows, outputs), ascending and resampled to equal weights."""
        shares, columns = self.base.held.shares(), []
        for sizes in np.abs(self.held_residuals).T:
            order, marks = np.argsort(sizes), (np.arange(len(shares)) + 0.5) / len(shares)
            columns.append(sizes[order[np.searchsorted(shares[order].cumsum(), marks + 1e-9)]])
        return np.column_stack(columns)

    def _domain(self, function: Function, correction: Steps, errors: Array) -> Domain:
        """One domain's functions and errors, with the predictions and errors in the units of y."""
        scores = scaled(function, self.deviation, self.middle)
        return Domain(scores, self.distance(correction), None, correction, errors * self.deviation)

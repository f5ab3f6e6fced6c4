"""The classifier's fit: from its weighed hypotheses to a predictor. See docs/classifier.md."""

from dataclasses import replace

import numpy as np

from .._adapting.predictor import NEVER, Classes, Domain, Predictor
from .._columns.sampling import labels_of
from .._columns.steps import Steps, stepped
from .._inputs.rows import joined
from .._operators.products import matrix_of
from .._operators.validation import validation_pass
from .._ridge.function import Function, Term, blend
from .._ridge.heads import Linear
from .._typing import Array
from .class_hypotheses import ClassHypotheses
from .few_shot import class_likelihoods, few_shot_classes
from .hypotheses import Candidate
from .novelty import unclaimed
from .outlook import of_classes, reconciled, skill
from .priors import (
    softmax,
    temperature,
    total_variation,
)
from .shift_test import LEVEL, mixture_test
from .weights import Slopes

_LABELLED_ROWS = 10  # with this many, their accuracy counts as much as all the other evidence


class ClassifierFit(ClassHypotheses):
    """One call of the classifier's `fit`."""

    def concluded(self, candidates: list[Candidate], slopes: Slopes) -> tuple[Predictor, str | None]:
        shares, likelihoods = self.target.sample.shares(), None
        if self.known is not None:
            likelihoods = class_likelihoods(candidates, self.known.subsample, self.class_indices, self.job)
        weights, odds = slopes.weigh([candidate.figures for candidate in candidates], likelihoods)
        weights = reconciled(candidates, weights, shares)
        outlook = of_classes(candidates, weights, odds, shares, self.held)
        answer = blend(zip(weights.tolist(), (candidate.function for candidate in candidates), strict=True))
        logits = np.tensordot(weights, [candidate.scores for candidate in candidates], 1)
        mix = shares @ softmax(logits) + 1e-12

        answer, target_mix, trust = self._finished(answer, logits, outlook.trust(slopes))
        pvalue, ratios = self._shift_test()
        mix_change = total_variation(target_mix, self._over_all_classes(self.source_prior))
        diagnostics = self.diagnostics(
            candidates, weights, mix, outlook, trust=trust, shifted=pvalue <= LEVEL, mix_change=mix_change
        )
        classes = Classes(self.classes, target_mix, diagnostics.corrected > 0.5, pvalue, ratios)
        sources = map(self._source_domain, range(len(self.names) or 1))
        target = self._target_domain(answer, candidates[int(weights.argmax())].correction, logits, mix)
        predictor = Predictor(self.setup(), self.names, (*sources, target), diagnostics, classes)
        return predictor, outlook.caution(trust, slopes)

    def _finished(self, answer: Function, logits: Array, trust: float) -> tuple[Function, Array, float]:
        """The calibrated logit function after any few-shot update, the target's mix and the trust."""
        shares = self.target.sample.shares()
        learnable = self.held.accuracy(np.ones(self.outputs) / self.outputs)
        if self.known is None:
            answer, logits = self._widened(answer, NEVER), self._over_all_classes(logits, NEVER)
        else:
            axes = self.embedding.axes
            answer, measured = few_shot_classes(
                self, self._widened(answer, 0), axes, self.embedding_steps, self.class_indices
            )
            logits, count = answer.values(self.target.sample, self.job), self.known.subsample.count
            trust += (measured - trust) * count / (count + _LABELLED_ROWS)
            learnable = max(learnable, trust)
        answer = blend([(temperature(logits, shares, trust, self.source_prior), answer)])
        if self.known_mix is None:
            mix = shares @ softmax(logits)
        elif len(mix := self.known_mix):
            answer = replace(answer, bias=answer.bias + NEVER * (mix == 0))
        else:
            mix = self._over_all_classes(self.prior)
        return answer, mix, trust * skill(learnable, self.outputs)

    def _over_all_classes(self, values: Array, others: float = 0.0) -> Array:
        """The values over all classes, (..., classes), with `others` for those that no source has."""
        out = np.full((*values.shape[:-1], len(self.classes)), others)
        out[..., self.class_indices] = values
        return out

    def _widened(self, function: Function, others: float) -> Function:
        """The function with an output for every class, which is `others` for those that no source has."""
        if len(self.class_indices) == len(self.classes):
            return function
        widening = Linear(self._over_all_classes(np.eye(self.outputs)), np.zeros(len(self.classes)))
        terms = tuple(replace(term, heads=(*term.heads, widening)) for term in function.terms)
        return Function(terms, self._over_all_classes(function.bias, others))

    def _source_domain(self, source_index: int) -> Domain:
        steps, mapping = self.source_steps(source_index), self.lda.source_map
        scores = blend(zip(self.member_weights.tolist(), self.members_under(steps), strict=True))
        scores = self._widened(replace(scores, bias=np.log(self.source_prior)), NEVER)
        aligned = Term(self.columns.winsorise + steps + self.base.view, self.embedding.axes.map, (mapping,))
        return Domain(scores, self.distance(steps), Function((aligned,), np.zeros(len(mapping.intercepts))))

    def _target_domain(self, scores: Function, correction: Steps, logits: Array, mix: Array) -> Domain:
        axes, distance = Term(self.embedding_steps, self.embedding.axes.map), self.distance(correction)
        unit = float(distance.values(self.target.subsample, self.job).std())
        claims = unclaimed(
            axes, self.lda, self.target.subsample_indices, logits, total_variation(mix, self.prior)
        )
        coordinates = Function((axes,), np.zeros(self.embedding.axes.map.columns))
        return Domain(scores, blend([(1.0, distance), (unit, claims)]), coordinates)

    def _shift_test(self) -> tuple[float, Array]:
        """The p-value and the misfit ratios, (2,), of `mixture_test` on the subsamples.

        The columns are standardised, so that none hides another's change by its unit.
        """
        view = self.even_view
        source, target = self.source.subsample, self.target.subsample
        both = joined([stepped(source, view), stepped(target, self.columns.winsorise + view)])
        kernel = validation_pass(
            self.request.kernel, [both], self.request.seed, self.job, must_vary=False
        ).kernel
        groups = np.append(labels_of(source), np.full(target.count, self.outputs))
        weights = np.append(source.shares(), target.shares())
        gram = matrix_of(kernel.in_double(), both, None, self.job)
        return mixture_test(gram, groups, weights, np.random.default_rng(self.request.seed))

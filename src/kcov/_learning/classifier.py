"""The classifier's fit. docs/classifier.md describes it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy

from .._operators.products import matrix_of
from .._operators.survey import survey
from .._rows.rows import joined
from .._solvers.choice import solve
from .._typing import Array
from .aligned_lda import ROUNDS, AlignedLDA, TargetEmbedding
from .base import Preferences, squared_error
from .corrections import quantile_knots, quantiles_matched, under_mix
from .evidence import Placement
from .few_shot import class_likelihoods, taught_classes
from .fitting import Fit
from .heads import Linear
from .hypotheses import (
    COLUMNS,
    COLUMNS_AND_MIX,
    COVARIANCE,
    MIX,
    NOTHING,
    Candidate,
    Hypothesis,
    blend,
    with_context,
)
from .novelty import unclaimed
from .outlook import of_classes, skill
from .plan import axes_request
from .predictor import NEVER, Classes, Domain, Function, Predictor, Term
from .priors import (
    HeldOut,
    calibrated,
    likeliest_mix,
    mix_beside_drift,
    softmax,
    temperature,
    total_variation,
)
from .sampling import labels_of
from .shift_test import LEVEL, mixture_test
from .steps import HOST, Steps, block_of, stepped, through
from .weights import Slopes

_LEAST_SHARE = 0.01  # of a class's share of the source, that any mix leaves to it
_LABELLED_ROWS = 10  # so many have half a say in the accuracy to expect


class Scored(NamedTuple):
    """A predictor on the target under one correction. Its logits hold no class prior."""

    correction: Steps
    function: Function
    logits: Array  # of the target's sample


@dataclass(eq=False, kw_only=True)
class ClassifierFit(Fit):
    """The source's classes are numbered among themselves, and the labelled rows' among all `classes`."""

    classes: Array
    places: Array  # of the source's classes among them
    known_mix: Array | None  # over all classes, or empty for the source's
    method: str
    refine: bool

    preferences = Preferences(1.0, 0.3, True, -0.005, 1.02, 0.5, 0.0, (0.3, 3, 30))

    def candidates(self) -> list[Candidate]:
        self.learn_source()
        self._calibrate()
        view, prior, shares = self.base.members[0].view, self.prior, self.target.sample.shares()
        self.reference = reference = self.reference_on(view, under_mix(self.source.pilot, prior))

        self._plain = plain = self._scored(())
        matched = self._matched(prior)
        as_it_is, corrected = (
            self.placed(reference, view),
            self.placed(reference, matched[0].correction + view),
        )
        estimate = mix_beside_drift(
            reference.coordinates,
            reference.labels,
            reference.shares,
            as_it_is.coordinates,
            as_it_is.rows.shares(),
        )
        accounts = [
            (NOTHING, plain, prior),
            (COLUMNS, matched, prior),
            (COVARIANCE, [self._aligned(matched)], prior),
        ]
        if self.known_mix is None:
            # The closed form is timid, so the predictions under it get one turn.
            mix = self._shares(self._blended(self._matched(estimate.mix)) + np.log(estimate.mix))
            mix = (mix + _LEAST_SHARE * prior) / (1 + _LEAST_SHARE)
            accounts.append((MIX, plain, likeliest_mix(self._blended(plain), shares, prior)))
            accounts.append((COLUMNS_AND_MIX, self._matched(mix), mix))

        spread = _variance(self._blended(plain), shares) / _variance(
            self.held.logits, under_mix(self.base.held, prior)
        )
        shift = self.shift_figures(reference, as_it_is, corrected) | {
            "classes": float(np.log(self.outputs)),
            "imbalance": float(prior @ prior),
            "drift": float(np.log(estimate.drift + 0.003)),
            "variance ratio across the classes": float(np.log(estimate.variance_ratio)),
            "variance ratio of the scores": float(np.log(spread + 0.01)),
        }
        found = []
        for hypothesis, members, mix in accounts:
            if self.correction == "auto" or hypothesis.corrects == (self.correction != "none"):
                place = (
                    corrected if hypothesis.aligns else self.placed(reference, members[0].correction + view)
                )
                found += self._candidates(hypothesis, members, mix, place, as_it_is, shift)
        return found

    def _calibrate(self) -> None:
        """Gives each member of the base predictor the head that turns its scores into logits."""
        members, labels, shares = self.base.members, labels_of(self.base.held), self.base.held.shares()
        self.source_prior = self.prior = np.bincount(labels, shares, self.outputs)
        self._heads = [
            calibrated(m.left_out, labels, shares, m.map.kernel.function == "linear") for m in members
        ]
        each = [head(member.left_out, HOST) for head, member in zip(self._heads, members, strict=True)]
        errors = [squared_error(softmax(own + np.log(self.prior)), self.base.held) + 0.01 for own in each]
        self._errors, self._weights = (
            np.log(errors) - np.log(min(errors)),
            scipy.special.softmax(-2 * np.log(errors)),
        )
        self._held_logits, self.held = each, HeldOut(np.tensordot(self._weights, each, 1), labels, shares)
        if self.known_mix is not None and len(self.known_mix):
            mix = np.maximum(self.known_mix[self.places], _LEAST_SHARE / 10 * self.prior)
            self.prior = mix / mix.sum()

    def _members(self, correction: Steps) -> list[Function]:
        terms = (self.term(member, correction) for member in self.base.members)
        zeros = np.zeros(self.outputs)
        return [
            Function((replace(t, heads=(head,)),), zeros) for t, head in zip(terms, self._heads, strict=True)
        ]

    def _scored(self, correction: Steps) -> list[Scored]:
        return [
            Scored(correction, own, own.values(self.target.sample, self.job))
            for own in self._members(correction)
        ]

    def _blended(self, members: list[Scored]) -> Array:
        return np.tensordot(self._weights, [own.logits for own in members], 1)

    def _matched(self, mix: Array) -> list[Scored]:
        """The members with the target's columns where the source's would be under a mix."""
        if self.correction == "none":
            return self._plain
        if self.columns.complete:
            return self._moved(mix)
        members = self._moved_once
        # Rows that cannot move have their mean moved in feature space.
        wanted, shares, moved = under_mix(self.base.held, mix), self.target.sample.shares(), []
        for (correction, function, logits), held in zip(members, self._held_logits, strict=True):
            gap = wanted @ held - shares @ logits
            moved.append(Scored(correction, replace(function, bias=gap), logits + gap))
        return moved

    def _moved(self, mix: Array) -> list[Scored]:
        if not len(movable := self.columns.movable):
            return self._plain
        if self.base.ranked and self.correction == "auto":
            source, shares = block_of(self.source.pilot.data, movable), under_mix(self.source.pilot, mix)
            return self._scored((quantiles_matched(movable, *self._target_knots, source, shares),))
        return self._scored((self.gaps(mix).undone(gains=float(self.correction != "centre")),))

    @cached_property
    def _moved_once(self) -> list[Scored]:
        return self._moved(self.prior)

    @cached_property
    def _target_knots(self) -> tuple[Array, Array]:
        pilot = self.target.pilot
        return quantile_knots(
            block_of(through(self.columns.tame, pilot.data), self.columns.movable), pilot.shares()
        )

    def _aligned(self, matched: list[Scored]) -> Scored:
        """Sets the target's `embedding`, the steps that lead to it, and the unrefined `lda`."""
        correction, view, sample = matched[0].correction, self.base.view, self.target.sample
        if (
            self.base.raw and correction
        ):  # columns that share a unit have their variances aligned with the rest
            correction = (self.gaps(self.prior).undone(gains=0.0),)
        self.embedding_steps = self.columns.tame + correction + view
        rows, source = stepped(sample, self.embedding_steps), stepped(self.source.sample, view)
        # Whatever suits the ridge regression, the axes take the aligners' default kernel and width.
        kernel = survey(
            self.request.kernel, [source, rows], self.request.seed, self.job, False
        ).kernel.in_double()
        request = axes_request(replace(self.request, kernel=kernel), self.solver, rows, self.outputs)
        if not isinstance(request.landmarks, int):
            request = replace(request, landmarks=stepped(request.landmarks, self.columns.tame + view))
        axes = solve(request, lambda solver: solver(rows).axes(request.count))
        points = axes.map.values(rows, self.job) if axes.scores is None else axes.scores
        self.embedding = TargetEmbedding(replace(axes, scores=None), points, sample.shares(), self.outputs)
        self._source_shares = under_mix(self.source.sample, self.prior)
        self.lda = AlignedLDA(
            self.embedding,
            axes.map.values(source, self.job),
            labels_of(self.source.sample),
            self._source_shares,
            self.method,
        )
        head = self.lda.self_trained(self._blended(matched), ROUNDS * self.refine)
        logits, held = self.lda.scores(head), under_mix(self.base.held, self.prior)
        weight = float(
            np.sqrt((held @ self.held.logits.var(axis=1)) / (sample.shares() @ logits.var(axis=1) + 1e-12))
        )
        term = Term(self.embedding_steps, axes.map, (head,), weight)
        return Scored(correction, Function((term,), np.zeros(self.outputs)), weight * logits)

    def _shares(self, logits: Array) -> Array:
        """Of the target's sample, by the likeliest class."""
        return np.bincount(logits.argmax(axis=1), self.target.sample.shares(), logits.shape[1])

    def _candidates(
        self,
        hypothesis: Hypothesis,
        members: list[Scored],
        mix: Array,
        place: Placement,
        plain: Placement,
        shift: dict[str, float],
    ) -> list[Candidate]:
        """One for each predictor of a hypothesis, with the evidence on it."""
        reference, prior, found = self.reference, np.log(mix) - np.log(mix).mean(), []
        shared = {
            "some mix fits": float(np.exp(-reference.misfit(place))),
            "its mix fits": float(np.exp(-reference.misfit(place, mix))),
            "source rows lie uncovered": reference.uncovered(place, mix),
            "rows lie off the source": reference.unknown_share(place),
            "some rows stray from the source": reference.stray_share(place),
            "size of the correction": reference.displacement(place, plain),
        }
        for number, scored in enumerate(members):
            logits = scored.logits + prior
            labels, shares = logits.argmax(axis=1), self._shares(logits)
            agreeing = (reference.labels[place.nearest] == labels[self.target.pilot_places, None]).mean(
                axis=1
            )
            figures = shared | {
                "neighbours share a label": self.embedding.smoothness(labels),
                "the nearest source rows agree": float(place.rows.shares() @ agreeing - shares @ shares),
                "predicted shares miss its mix": total_variation(shares, mix),
                "confidence": float(self.target.sample.shares() @ softmax(logits).max(axis=1)),
                "held-out error": float(self._errors[number]),
                # Two members split what one would get.
                "has a partner": float(len(members) > 1),
            }
            if number:
                figures |= {"linear": 1.0, "misfit, for the linear one": reference.misfit(place)}
                figures["distance, for the linear one"] = reference.reach(place)
            function = replace(scored.function, bias=scored.function.bias + prior)
            found.append(
                Candidate(
                    hypothesis, scored.correction, function, logits, with_context(hypothesis, figures, shift)
                )
            )
        return found

    def concluded(self, candidates: list[Candidate], slopes: Slopes) -> tuple[Predictor, str | None]:
        shares, count = self.target.sample.shares(), len(self.classes)
        likelihoods = self.known and class_likelihoods(
            candidates, self.known.pilot, self.places, count, self.job
        )
        weights, odds = slopes.weigh([own.figures for own in candidates], likelihoods)
        function = blend(zip(weights.tolist(), (own.function for own in candidates), strict=True))
        logits = np.tensordot(weights, [own.scores for own in candidates], 1)
        mix = shares @ softmax(logits) + 1e-12

        outlook = of_classes(candidates, weights, odds, shares, self.held)
        trust, seen = (
            outlook.trust(slopes),
            self.held.accuracy(np.ones(self.outputs) / self.outputs),
        )
        function, logits = self._widened(function, 0.0), _widened(logits, self.places, count)
        if self.known is not None:
            function, measured = taught_classes(self, function)
            logits, known = function.values(self.target.sample, self.job), self.known.pilot.count
            trust += (measured - trust) * known / (known + _LABELLED_ROWS)
            seen = max(seen, trust)
        else:
            absent = NEVER * (1 - _widened(np.ones(self.outputs), self.places, count))
            function, logits = replace(function, bias=function.bias + absent), logits + absent
        target_mix = shares @ softmax(logits)
        if self.known_mix is not None:
            target_mix = self.known_mix if len(self.known_mix) else _widened(self.prior, self.places, count)
        function = blend([(temperature(logits, shares, trust, self.source_prior), function)])
        if self.known_mix is not None and len(self.known_mix):
            function = replace(function, bias=function.bias + NEVER * (self.known_mix == 0))
        trust *= skill(seen, self.outputs)

        pvalue, ratios = self._shift_test()
        diagnostics = self.diagnostics(
            candidates,
            weights,
            mix / mix.sum(),
            trust=trust,
            doubt=outlook.doubt,
            unknown_share=outlook.unknown_share,
            shifted=pvalue <= LEVEL,
            mix_change=total_variation(target_mix, _widened(self.source_prior, self.places, count)),
        )
        classes = Classes(self.classes, target_mix, diagnostics.corrected > 0.5, pvalue, ratios)
        leader = candidates[int(weights.argmax())]
        domains = (
            *map(self._source_domain, range(len(self.names) or 1)),
            self._target_domain(function, leader, mix),
        )
        return Predictor(self.setup(), self.names, domains, diagnostics, classes), outlook.caution(
            trust, slopes
        )

    def _widened(self, function: Function, others: float) -> Function:
        """Over all the classes, with this logit for those that no source has."""
        if len(self.places) == len(self.classes):
            return function
        widening = Linear(np.eye(len(self.classes))[self.places], np.zeros(len(self.classes)))
        bias = np.full(len(self.classes), others)
        bias[self.places] = function.bias
        return Function(tuple(replace(term, heads=(*term.heads, widening)) for term in function.terms), bias)

    @cached_property
    def _distance(self) -> Function:
        return self.distance(self.reference, self.base.members[0].view)

    def _novelty(self, correction: Steps) -> Function:
        (term,) = self._distance.terms
        return replace(self._distance, terms=(replace(term, steps=correction + term.steps),))

    def _source_domain(self, place: int) -> Domain:
        steps, mapping = self.source_steps(place), self.lda.source_map
        scores = replace(
            blend(zip(self._weights.tolist(), self._members(steps), strict=True)),
            bias=np.log(self.source_prior),
        )
        assert mapping.mixing is not None
        head = Linear(mapping.mixing, -np.dot(mapping.mean, mapping.mixing))
        aligned = Term(self.columns.tame + steps + self.base.view, self.embedding.axes.map, (head,))
        return Domain(
            self._widened(scores, NEVER),
            self._novelty(steps),
            Function((aligned,), np.zeros(len(head.intercepts))),
        )

    def _target_domain(self, scores: Function, leader: Candidate, mix: Array) -> Domain:
        axes, distance = Term(self.embedding_steps, self.embedding.axes.map), self._novelty(leader.correction)
        unit = float(distance.values(self.target.pilot, self.job).std())
        moved = total_variation(mix, self.prior)
        claims = unclaimed(
            axes, self.embedding, self.lda, self.target.pilot_places, self._source_shares, self.prior, moved
        )
        coordinates = Function((axes,), np.zeros(self.embedding.axes.map.columns))
        return Domain(scores, blend([(1.0, distance), (unit, claims)]), coordinates)

    def _shift_test(self) -> tuple[float, Array]:
        """On standardised columns, so that none hides another's change by its unit."""
        view = self.columns.standardised if self.request.kernel.gamma is None else self.columns.raw
        source, target = self.source.pilot, self.target.pilot
        both = joined([stepped(source, view), stepped(target, self.columns.tame + view)])
        kernel = survey(self.request.kernel, [both], self.request.seed, self.job, must_vary=False).kernel
        groups, weights = (
            np.append(labels_of(source), np.full(target.count, self.outputs)),
            np.append(source.shares(), target.shares()),
        )
        gram = matrix_of(kernel.in_double(), both, None, self.job)
        return mixture_test(gram, groups, weights, np.random.default_rng(self.request.seed))


def _variance(logits: Array, shares: Array) -> float:
    return float(shares @ ((logits - shares @ logits) ** 2).sum(axis=1)) + 1e-9


def _widened(values: Array, places: Array, classes: int) -> Array:
    out = np.zeros((*values.shape[:-1], classes))
    out[..., places] = values
    return out

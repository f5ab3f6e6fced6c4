"""Each learner's hypotheses, worked out on the target."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._columns.mixes import class_sums, under_mix
from .._columns.sampling import in_memory, labels_of
from .._columns.steps import Steps, stepped
from .._inputs.rows import Rows
from .._operators.validation import validation_pass
from .._ridge.function import Function
from .._typing import Array
from . import hypotheses as h
from .aligned import AlignedSource, Embedding, aligned_source, self_trained, target_axes
from .evidence import Placement
from .hypotheses import Candidate, Hypothesis
from .mix import LEVEL, likeliest_mix, mix_beside_drift, mix_test, softmax, with_prior_rows
from .target import Target


class Choices(NamedTuple):
    """The settings that narrow the hypotheses."""

    correction: str = "auto"
    mix: Array | None = None  # the target's, over the source's classes, if it is known
    method: str = "kot"
    refine: bool = True

    def allow(self, hypothesis: Hypothesis) -> bool:
        corrects_as_asked = self.correction == "auto" or hypothesis.corrects == (self.correction != "none")
        return corrects_as_asked and (self.mix is None or not hypothesis.new_mix)


class Corrected(NamedTuple):
    """A predictor on the target under one correction."""

    correction: Steps
    placement: Placement
    function: Function
    values: Array  # on the target's sample

    def as_classes(self, hypothesis: Hypothesis, mix: Array) -> Candidate:
        chances = softmax(self.values + np.log(mix))
        return Candidate(hypothesis, self.correction, self.placement, mix, self.function, chances)


def corrected(target: Target, function: Function, correction: Steps) -> Corrected:
    function = function.then(after=target.change.clean + correction)
    return Corrected(
        correction, target.placed(correction), function, function.values(target.sample, target.job)
    )


def _recentred(target: Target, found: Corrected, wanted: Array) -> Corrected:
    """The predictor with its mean moved to `wanted`, as rows whose columns cannot move need."""
    gap = wanted - target.shares @ found.values
    return found._replace(function=replace(found.function, bias=gap), values=found.values + gap)


def number_candidates(target: Target, choices: Choices) -> list[Candidate]:
    """A candidate for each hypothesis and each member, or "nothing moved" alone if no column did."""
    source, found = target.source, []
    # Rows whose columns cannot move may still have moved in feature space.
    if choices.allow(h.NOTHING) and source.profile.complete and not target.columns_moved(source.prior):
        plain = corrected(target, source.best.function, ())
        return [Candidate(h.NOTHING, (), plain.placement, source.prior, plain.function, plain.values)]
    forced = {"none": h.NOTHING, "centre": h.OFFSETS, "standardise": h.GAINS}.get(choices.correction)
    for hypothesis, fractions in undone_fractions(target).items():
        if forced not in (None, hypothesis):
            continue
        steps = target.lines(source.prior).step(*fractions) if hypothesis.corrects else ()
        each = [corrected(target, member.function, steps) for member in source.members]
        if hypothesis in (h.OFFSETS, h.GAINS) and not source.profile.complete:
            each = [_recentred(target, own, source.held.shares @ source.held.labels) for own in each]
        found += [
            Candidate(hypothesis, steps, each[0].placement, source.prior, own.function, own.values, member)
            for member, own in enumerate(each)
        ]
    return found


def undone_fractions(target: Target) -> dict[Hypothesis, Array]:
    """How much of each column's offset and gain each of the regressor's hypotheses undoes, (2, columns)."""
    outlying = target.lines(target.source.prior).outlying()
    ones = np.ones(len(outlying))
    return {
        h.NOTHING: np.outer([0, 0], ones),
        h.OFFSETS: np.outer([1, 0], ones),
        h.GAINS: np.outer([1, 1], ones),
        h.FEW_COLUMNS: np.outer([1, 1], outlying),
    }


def class_candidates(target: Target, choices: Choices, pvalue: float) -> list[Candidate]:
    """A candidate for each hypothesis of the columns and the mix that the settings allow.

    It is "nothing moved" alone if no test sees a change. `pvalue` is that of `mixture_test`.
    """
    source = target.source
    prior = source.prior if choices.mix is None else choices.mix
    if pvalue > LEVEL and choices.allow(h.NOTHING) and not target.columns_moved(prior):
        plain = corrected(target, source.members[0].function, ())
        rows = 1 / (target.shares @ target.shares + source.held.shares @ source.held.shares)
        if choices.mix is not None or mix_test(plain.values, target.shares, prior, rows) > LEVEL:
            return [plain.as_classes(h.NOTHING, prior)]
    plain, found = corrected(target, source.blend, ()), []
    if choices.allow(h.NOTHING):
        found.append(plain.as_classes(h.NOTHING, prior))
    if choices.allow(h.MIX):
        mix = likeliest_mix(plain.values, target.shares, prior)
        found.append(plain.as_classes(h.MIX, _credible(target, plain, mix)))
    if choices.allow(h.COLUMNS):
        found.append(_matched(target, plain, prior, choices).as_classes(h.COLUMNS, prior))
    if choices.allow(h.COLUMNS_AND_MIX):
        mix = _drifted_mix(target, plain, choices)
        matched = _matched(target, plain, mix, choices)
        found.append(matched.as_classes(h.COLUMNS_AND_MIX, _credible(target, matched, mix)))
    if choices.correction == "auto" and (outlying := target.lines(prior).outlying()).max(initial=0) > 0.5:
        few = corrected(target, source.blend, target.lines(prior).step(outlying, outlying))
        found.append(few.as_classes(h.FEW, prior))
    return found


def _credible(target: Target, found: Corrected, mix: Array) -> Array:
    """An estimated mix, drawn back to the source's as far as the classes overlap and the rows do not fit it.

    Where classes overlap, a slight drift along them passes for a large change of mix.
    """
    misfit = 1 - target.reference.plausibility(found.placement.mix_ratio(mix))
    return mix + misfit * (1 - target.source.separation) * (target.source.prior - mix)


def _matched(target: Target, plain: Corrected, mix: Array, choices: Choices) -> Corrected:
    """The base predictor, with the target's columns matched to the source's under a class mix."""
    source, found = target.source, plain
    if len(source.profile.movable):
        if source.ranked and choices.correction == "auto":
            steps = target.change.quantiles(under_mix(source.sample, mix))
        else:
            steps = target.lines(mix).step(gains=float(choices.correction != "centre"))
        found = corrected(target, source.blend, steps)
    if source.profile.complete:
        return found
    held = source.held
    return _recentred(
        target, found, (mix / source.prior) @ (class_sums(held.labels, held.shares) @ source.left_out)
    )


def _drifted_mix(target: Target, plain: Corrected, choices: Choices) -> Array:
    """The class mix of a target whose measurement may have drifted too, (classes,)."""
    reference, placement, prior = target.reference, plain.placement, target.source.prior
    sides = reference.coordinates, labels_of(reference.rows), reference.shares
    mix = mix_beside_drift(*sides, placement.coordinates, placement.rows.shares())
    # That estimate stays too near the prior, so it is updated once from its own predictions.
    labels = (_matched(target, plain, mix, choices).values + np.log(mix)).argmax(axis=1)
    return with_prior_rows(np.bincount(labels, target.shares, len(mix)), target.shares, prior)


class AlignedRows(NamedTuple):
    """Both domains on the target's axes, and the aligned hypothesis if it is tried."""

    embedding: Embedding
    source: AlignedSource
    candidate: Candidate | None


def aligned(target: Target, candidates: list[Candidate], weights: Array, choices: Choices) -> AlignedRows:
    """The source mapped onto the target, after the leading correction and under the blend's class mix."""
    source, leading = target.source, candidates[int(weights.argmax())]
    mix, correction = weights @ [own.mix for own in candidates], leading.correction
    tried = any(own.hypothesis.corrects for own in candidates)
    if source.raw and correction:  # columns that share a unit have their variances aligned with the rest
        correction = target.lines(leading.mix).step(gains=0.0)
    embedding = _embedded(target, correction, target.sample if tried else target.sampled.subsample)
    mapped = aligned_source(embedding, source.sampled.labels, under_mix(source.sample, mix), choices.method)
    if not tried:
        return AlignedRows(embedding, mapped, None)
    anchor = np.log(np.tensordot(weights, [own.answers for own in candidates], 1) / mix + 1e-12)
    head = self_trained(embedding, mapped, anchor) if choices.refine else mapped.head
    # The discriminants are not calibrated, so they take the spread of the base predictor's held-out logits.
    logits = embedding.logits(head)
    spreads = source.held_under(mix) @ source.left_out.var(axis=1), target.shares @ logits.var(axis=1)
    factor = float(np.sqrt(spreads[0] / (spreads[1] + 1e-12)))
    function = Function((replace(embedding.term, heads=(head,), weight=factor),), np.zeros(len(mix)))
    found = Corrected(leading.correction, leading.placement, function, factor * logits)
    return AlignedRows(embedding, mapped, found.as_classes(h.covariance_beside(leading.hypothesis), mix))


def _embedded(target: Target, correction: Steps, support: Rows) -> Embedding:
    """Both domains on the principal axes of the corrected `support`, the target's sample or part of it."""
    source, job, steps = target.source, target.job, target.change.clean + correction + target.source.view
    rows, others = in_memory(stepped(support, steps)), in_memory(stepped(source.sample, source.view))
    # Whatever suits the ridge regression, the axes take the aligners' default kernel and width.
    kernel = validation_pass(source.kernel, [others, rows], target.request.seed, job, must_vary=False).kernel
    axes = target_axes(kernel.in_double(), rows, source.outputs, job)
    points = axes.scores if support is target.sample else axes.map.values(stepped(target.sample, steps), job)
    assert points is not None
    source_points = axes.map.values(others, job)
    return Embedding(steps, replace(axes, scores=None), points, target.shares, source_points, source.outputs)

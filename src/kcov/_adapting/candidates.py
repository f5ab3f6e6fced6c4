"""Each learner's hypotheses, worked out on the target."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._columns.mixes import class_sums, under_mix
from .._columns.sampling import in_memory, labels_of
from .._columns.steps import Steps, stepped
from .._inputs.rows import Rows
from .._operators.validation import validation_pass
from .._ridge.function import Function, Term
from .._typing import Array
from . import hypotheses as h
from .aligned import Embedding, aligned_source, self_trained, target_axes
from .evidence import Placement
from .hypotheses import Candidate, Hypothesis
from .mix import likeliest_mix, mix_beside_drift, softmax, with_prior_rows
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
    """A candidate for each hypothesis and each member of the base predictor."""
    source, found = target.source, []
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


def class_candidates(target: Target, choices: Choices) -> tuple[list[Candidate], Embedding]:
    """A candidate for each hypothesis that the settings allow, and the target's own axes."""
    source, shares = target.source, target.shares
    prior = source.prior if choices.mix is None else choices.mix
    plain = corrected(target, source.blended(source.member_weights)[0], ())
    found = [
        plain.as_classes(h.NOTHING, prior),
        plain.as_classes(h.MIX, likeliest_mix(plain.values, shares, prior)),
    ]
    if choices.correction == "none":
        return [own for own in found if choices.allow(own.hypothesis)], embedded(
            target, (), target.sampled.subsample
        )
    matched = _matched(target, plain, prior, choices)
    # Columns that share a unit have their variances aligned with the rest.
    like_units = source.raw and matched.correction
    embedding = embedded(
        target, target.lines(prior).step(gains=0.0) if like_units else matched.correction, target.sample
    )
    found += [
        matched.as_classes(h.COLUMNS, prior),
        _aligned(target, embedding, matched, h.COVARIANCE, prior, choices),
    ]
    if choices.mix is None:
        mix = _drifted_mix(target, plain, choices)
        remixed = _matched(target, plain, mix, choices)
        found += [
            remixed.as_classes(h.COLUMNS_AND_MIX, mix),
            _aligned(
                target,
                embedding,
                remixed._replace(placement=matched.placement),
                h.COVARIANCE_AND_MIX,
                mix,
                choices,
            ),
        ]
    if choices.correction == "auto" and (outlying := target.lines(prior).outlying()).max(initial=0) > 0.5:
        few = corrected(
            target, source.blended(source.member_weights)[0], target.lines(prior).step(outlying, outlying)
        )
        found += [
            few.as_classes(h.FEW, prior),
            few.as_classes(h.FEW_COLUMNS_AND_MIX, likeliest_mix(few.values, shares, prior)),
        ]
    return [own for own in found if choices.allow(own.hypothesis)], embedding


def _matched(target: Target, plain: Corrected, mix: Array, choices: Choices) -> Corrected:
    """The base predictor, with the target's columns matched to the source's under a class mix."""
    source, found = target.source, plain
    function, left_out = source.blended(source.member_weights)
    if len(source.profile.movable):
        if source.ranked and choices.correction == "auto":
            steps = target.change.quantiles(under_mix(source.sample, mix))
        else:
            steps = target.lines(mix).step(gains=float(choices.correction != "centre"))
        found = corrected(target, function, steps)
    if source.profile.complete:
        return found
    held = source.held
    return _recentred(target, found, (mix / source.prior) @ (class_sums(held.labels, held.shares) @ left_out))


def _drifted_mix(target: Target, plain: Corrected, choices: Choices) -> Array:
    """The class mix of a target whose measurement may have drifted too, (classes,)."""
    reference, placement, prior = target.reference, plain.placement, target.source.prior
    sides = reference.coordinates, labels_of(reference.rows), reference.shares
    mix = mix_beside_drift(*sides, placement.coordinates, placement.rows.shares())
    # That estimate stays too near the prior, so it is updated once from its own predictions.
    labels = (_matched(target, plain, mix, choices).values + np.log(mix)).argmax(axis=1)
    return with_prior_rows(np.bincount(labels, target.shares, len(mix)), target.shares, prior)


def embedded(target: Target, correction: Steps, support: Rows) -> Embedding:
    """Both domains on the principal axes of the corrected `support`, the target's sample or part of it."""
    source, job, steps = target.source, target.job, target.change.clean + correction + target.source.view
    rows, others = in_memory(stepped(support, steps)), in_memory(stepped(source.sample, source.view))
    # Whatever suits the ridge regression, the axes take the aligners' default kernel and width.
    kernel = validation_pass(
        source.kernel, [others, rows], target.request.seed, job, False
    ).kernel.in_double()
    axes = target_axes(kernel, rows, source.outputs, job)
    points = axes.scores if support is target.sample else axes.map.values(stepped(target.sample, steps), job)
    assert points is not None
    return Embedding(
        steps, replace(axes, scores=None), points, target.shares, axes.map.values(others, job), source.outputs
    )


def _aligned(
    target: Target,
    embedding: Embedding,
    anchor: Corrected,
    hypothesis: Hypothesis,
    mix: Array,
    choices: Choices,
) -> Candidate:
    """The self-trained discriminants, scaled to the spread of the base predictor's held-out logits."""
    source, held = target.source, target.source.held
    aligned = aligned_source(embedding, source.sampled.labels, under_mix(source.sample, mix), choices.method)
    head = self_trained(embedding, aligned, anchor.values) if choices.refine else aligned.head
    logits, usual = embedding.logits(head), source.blended(source.member_weights)[1].var(axis=1)
    spreads = (held.shares * (mix / source.prior)[held.labels]) @ usual, target.shares @ logits.var(axis=1)
    factor = float(np.sqrt(spreads[0] / (spreads[1] + 1e-12)))
    function = Function((Term(embedding.steps, embedding.axes.map, (head,), factor),), np.zeros(len(mix)))
    return anchor._replace(function=function, values=factor * logits).as_classes(hypothesis, mix)

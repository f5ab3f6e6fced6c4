"""The classifier's fit to a target, as a list of stages. docs/classifier.md describes it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy

from .._columns.steps import stepped
from .._inputs.rows import joined
from .._operators.products import matrix_of
from .._operators.validation import validation_pass
from .._ridge.function import Function, Term, blend
from .._ridge.heads import Linear, Log, UnderMixes
from .._typing import Array, Data
from .aligned import Embedding
from .candidates import AlignedRows, Choices, aligned, class_candidates
from .describing import described
from .few_shot import class_likelihoods, taught_classes
from .hypotheses import COLUMNS_AND_MIX, Candidate
from .mix import LEVEL, mixture_test, softmax, total_variation
from .novelty import distance_from_source, unclaimed
from .predictor import NEVER, Classes, Domain, Predictor
from .slopes import (
    LABELLED_ROWS,
    ClassEvidence,
    alignment_evidence,
    class_evidence,
    scored,
)
from .target import Target
from .weighing import Outlook, doubt_of, pruned, weigh

_LEAST_SHARE = 1e-3  # the fraction of its share of the source that a class keeps in a given mix


class Labels(NamedTuple):
    """The classes of the source and of the labelled rows together."""

    classes: Data
    indices: Array  # of the source's among them
    mix: Array | None  # their shares of the target, if those were given; empty for the source's

    def widened(self, values: Array, others: float = 0.0) -> Array:
        """Values of the source's classes over all, (..., classes), with `others` for the rest."""
        out = np.full((*values.shape[:-1], len(self.classes)), others)
        out[..., self.indices] = values
        return out

    def over_all(self, function: Function, others: float) -> Function:
        """The logits over all classes, with `others` for those that no source has."""
        if len(self.indices) == len(self.classes):
            return function
        zeros = np.zeros(len(self.indices))
        return function.then(Linear(self.widened(np.eye(len(zeros))), self.widened(zeros, others)))


class ClassifierAnswer(NamedTuple):
    function: Function  # of the target's rows, to logits over all classes
    logits: Array  # on its sample
    trust: float


def adapted_classifier(target: Target, labels: Labels, choices: Choices) -> tuple[Predictor, list[str]]:
    """The classifier for this target, and its warnings."""
    source = target.source
    labels, choices = _with_given_mix(source.prior, labels, choices)
    pvalue, ratios = _shift_test(target)
    candidates = class_candidates(target, choices, pvalue)
    evidence = class_evidence(target, candidates)
    scores = scored(evidence)
    alignment = aligned(target, candidates, _weighed(target, candidates, scores, labels), choices)
    candidates, scores = _with_aligned(target, candidates, scores, alignment)
    outlook = _outlook(target, candidates, _weighed(target, candidates, scores, labels), evidence)
    answer = _blended(candidates, pruned(outlook.weights), _trust(target, outlook))
    answer = _taught(target, answer, alignment.embedding, labels, outlook)
    mix = target.shares @ softmax(answer.logits) if labels.mix is None else labels.mix
    answer = _tempered(target, answer, labels)

    mixes = labels.widened(source.prior), mix
    diagnostics, warnings = described(target, outlook, answer.trust, pvalue <= LEVEL, labels.classes, mixes)
    classes = Classes(labels.classes, mix, diagnostics.corrected > 0.5, pvalue, ratios)
    domains = _domains(target, labels, alignment, outlook, answer)
    return Predictor(source.setup, source.names, domains, diagnostics, classes, source=source), warnings


def _with_given_mix(prior: Array, labels: Labels, choices: Choices) -> tuple[Labels, Choices]:
    """Both with any mix that the user gave: over all classes, and over the source's with none at 0."""
    if labels.mix is None:
        return labels, choices
    given = labels.mix if len(labels.mix) else labels.widened(prior)
    mix = np.maximum(given[labels.indices], _LEAST_SHARE * prior)
    return labels._replace(mix=given), choices._replace(mix=mix / mix.sum())


def _shift_test(target: Target) -> tuple[float, Array]:
    """`mixture_test` on the subsamples, in the view in which no column hides another's change by its unit."""
    source, rows = target.source, target.sampled.subsample
    view = source.profile.bounded + source.even_view
    both = joined([stepped(source.subsample, view), stepped(rows, target.change.clean + view)])
    kernel = validation_pass(source.kernel, [both], target.request.seed, target.job, must_vary=False).kernel
    groups = np.append(source.subsampled.labels, np.full(rows.count, source.outputs))
    weights = np.append(source.subsampled.shares, rows.shares())
    return mixture_test(matrix_of(kernel.in_double(), both, None, target.job), groups, weights)


def _weighed(target: Target, candidates: list[Candidate], scores: Array, labels: Labels) -> Array:
    return weigh(scores, class_likelihoods(target, candidates, labels.indices) if target.labelled else None)


def _with_aligned(
    target: Target, candidates: list[Candidate], scores: Array, alignment: AlignedRows
) -> tuple[list[Candidate], Array]:
    """The candidates and their scores, with the aligned one at its log odds against all the others."""
    if alignment.candidate is None:
        return candidates, scores
    odds = scored([alignment_evidence(target, candidates, alignment)])
    return [*candidates, alignment.candidate], np.append(scipy.special.log_softmax(scores), odds)


def _outlook(
    target: Target, candidates: list[Candidate], weights: Array, evidence: list[ClassEvidence]
) -> Outlook:
    """The weighed candidates. A rival is as far off as the share of the rows that it labels otherwise."""

    def apart(leader: Array, rival: Array) -> float:
        return float(target.shares @ (leader.argmax(axis=1) != rival.argmax(axis=1)))

    fits = np.zeros(len(candidates))
    if evidence and target.labelled is None:  # labelled rows can rule out a reading that the others fit
        fits[: len(evidence)] = _unrefuted_classes(target, candidates, evidence)
    answers = np.array([own.answers for own in candidates])
    doubt = doubt_of([own.hypothesis for own in candidates], weights, answers, apart, fits)
    return Outlook(candidates, weights, doubt, target.inversion)


def _unrefuted_classes(target: Target, candidates: list[Candidate], evidence: list[ClassEvidence]) -> Array:
    """How far each candidate with evidence fits the rows, (candidates,).

    A correction need only fit roughly rows that no mix explains. With a new mix too, it fits nearly any.
    """
    candidates, plausibility = candidates[: len(evidence)], target.reference.plausibility
    least = min((own.noise_ratio for own in candidates if not own.hypothesis.corrects), default=1)
    unexplained = target.source.separation**2 * (1 - 1 / max(least, 1))
    rough = [own.hypothesis.corrects * unexplained * plausibility(own.noise_ratio) for own in candidates]
    fits = np.maximum([own.exact_fit for own in evidence], rough)
    return fits * [own.hypothesis != COLUMNS_AND_MIX for own in candidates]


def _trust(target: Target, outlook: Outlook) -> float:
    """The accuracy to expect, by the candidates' confidence. It falls to 0 as the source's nears chance."""
    source, confidences = target.source, [own.answers.max(axis=1) for own in outlook.candidates]
    trust = outlook.weights @ confidences @ target.shares * outlook.vouched
    if target.filled:
        before, after = ((own + np.log(source.prior)).argmax(axis=1) for own in target.filled)
        trust *= source.subsampled.shares @ (before == after)
    # The square of the held-out accuracy's lead over chance, in standard errors.
    certainty = source.separation**2 * (source.outputs - 1) / (source.held.shares @ source.held.shares)
    return float(trust * (min(1, certainty / 3**2) if source.outputs > 1 else 1))


def _blended(candidates: list[Candidate], weights: Array, trust: float) -> ClassifierAnswer:
    """The logarithm of the weighted mean of the probabilities. Each predictor is evaluated once."""
    shared: dict[Function, list[tuple[Array, float]]] = {}
    for index in np.flatnonzero(weights):
        shared.setdefault(candidates[index].function, []).append((candidates[index].mix, weights[index]))
    terms = tuple(
        Term((), function, (UnderMixes(*map(np.array, zip(*mixes, strict=True))),))
        for function, mixes in shared.items()
    )
    chances = np.tensordot(weights, [own.answers for own in candidates], 1)
    return ClassifierAnswer(
        Function(terms, np.zeros(chances.shape[1])).then(Log()), np.log(chances + 1e-300), trust
    )


def _taught(
    target: Target, answer: ClassifierAnswer, embedding: Embedding, labels: Labels, outlook: Outlook
) -> ClassifierAnswer:
    """The answer over all classes, after any labelled rows."""
    if target.labelled is None:
        return ClassifierAnswer(
            labels.over_all(answer.function, NEVER), labels.widened(answer.logits, NEVER), answer.trust
        )
    count = len(labels.indices)
    centred = answer.function.then(Linear(np.eye(count) - 1 / count, np.zeros(count)))
    mix = labels.widened(target.shares @ softmax(answer.logits) + 1e-9, 1 / count)
    function, accuracy = taught_classes(
        target, labels.over_all(centred, 0), embedding, mix * count, labels.indices, outlook.misfit
    )
    rows = target.labelled.subsample.count
    trust = answer.trust + (accuracy - answer.trust) * rows / (rows + LABELLED_ROWS)
    return ClassifierAnswer(function, function.values(target.sample, target.job), trust)


def _tempered(target: Target, answer: ClassifierAnswer, labels: Labels) -> ClassifierAnswer:
    """The answer with its mean confidence taken to the trust, and no class that the given mix rules out.

    It goes only part of the way if one class fills the source, or a rare class would get all that is lost.
    """
    prior, logits = target.source.prior, answer.logits

    def confidence(log_factor: float) -> float:
        return float(target.shares @ softmax(np.exp(log_factor) * logits).max(axis=1))

    way = (1 - prior.max()) / (1 - 1 / len(prior) or 1)
    wanted, low, high = confidence(0) + min(0, answer.trust - confidence(0)) * way, -3.0, 0.0
    if confidence(low) < wanted:
        low = scipy.optimize.brentq(lambda factor: confidence(factor) - wanted, low, high)
    function = blend([(float(np.exp(low)), answer.function)])
    ruled_out = 0 if labels.mix is None else NEVER * (labels.mix == 0)
    return answer._replace(function=replace(function, bias=function.bias + ruled_out))


def _domains(
    target: Target, labels: Labels, alignment: AlignedRows, outlook: Outlook, answer: ClassifierAnswer
) -> tuple[Domain, ...]:
    """The functions of each source's rows, and then the target's."""
    source, distance, domains = target.source, distance_from_source(target), []
    embedding, mapped, _ = alignment
    best, zeros = source.members[0].function, np.zeros(embedding.axes.map.columns)
    scores = labels.over_all(replace(best, bias=best.bias + np.log(source.prior)), NEVER)
    for steps in map(source.steps_of, range(len(source.names) or 1)):
        coordinates = Function((Term(steps + source.view, embedding.axes.map, (mapped.onto_target,)),), zeros)
        domains.append(Domain(scores.then(after=steps), distance.then(after=steps), coordinates))

    correction = target.change.clean + outlook.leading.correction
    logits = answer.logits[:, labels.indices].clip(-30, None)
    moved = total_variation(target.shares @ softmax(logits), source.prior)
    claims = unclaimed(
        embedding, mapped, target.sampled.subsample_indices, logits.max(axis=1) - logits.mean(axis=1), moved
    )
    unit = outlook.leading.placement.reach.spread
    novelty = blend([(1.0, distance.then(after=correction)), (unit, claims)])
    return *domains, Domain(answer.function, novelty, Function((embedding.term,), zeros), correction)

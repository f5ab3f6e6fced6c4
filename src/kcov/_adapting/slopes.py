"""The learners' evidence, and the numbers that turn it into weights and trust.

A candidate's score is the sum of its figures times their slopes, and the weights are the scores' softmax.
`make weights` fits the slopes, but for the leads, which are priors on cases that the data sets seldom hold.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy

from .._typing import Array
from .candidates import Alignment
from .hypotheses import Candidate
from .mix import softmax
from .source import Source
from .target import Target
from .weighing import Outlook


class ClassEvidence(NamedTuple):
    """The figures on one of the classifier's hypotheses. Each default is that figure's slope."""

    # Real pairs seldom change their mix much, and a drift along the classes passes for such a change.
    new_mix: float = -1.15
    # A new mix alone is likely as far as it explains the rows: 1 over its `noise_ratio`.
    mix_explains: float = 1.2
    # The right correction puts the rows back among the source's: the log of their distance from those.
    distance: float = -2.3
    # A correction is needless as far as a selection of the source's rows explains the target.
    selection: float = -2.85
    # Matching moments is the safer, the less one class fills the source: 1 less the largest share.
    diversity: float = 1.6
    # Lead: rows that no mix explains fit within noise once corrected, and the classes are distinct.
    exact_fit: float = 4.5


class AlignmentEvidence(NamedTuple):
    """The figures on the aligned hypothesis, against the blend of the others. Each default is a slope."""

    # Self-training does a little harm where the base predictor still works.
    constant: float = -1.9
    # It helps where that has lost confidence under every correction: the root of the least loss.
    lost_confidence: float = 1.0
    # Lead: its labels follow the target's clusters better than any other's, as in text whose topics moved.
    clusters: float = 100.0


class NumberEvidence(NamedTuple):
    """The figures on one of the regressor's hypotheses and members. Each default is that figure's slope."""

    # As for the classifier.
    distance: float = -5.3
    # The linear member is the worse one, unless it has earned its place on held-out rows.
    linear: float = -3.2
    # The members agree on rows that were corrected rightly: the log of their gap over the held-out one.
    disagreement: float = -1.0
    # The more the rows differ, the more a correction can get wrong: their misfit as they are.
    misfit: float = -0.7


Evidence = ClassEvidence | AlignmentEvidence | NumberEvidence
SLOPES: dict[type, Evidence] = {kind: kind() for kind in (ClassEvidence, AlignmentEvidence, NumberEvidence)}


def scored(evidence: Sequence[Evidence]) -> Array:
    """Each candidate's score, (candidates,). A lone candidate has no evidence."""
    return np.array([np.dot(own, SLOPES[type(own)]) for own in evidence] or [0.0])


def _fits(target: Target, candidates: list[Candidate]) -> tuple[Array, Array]:
    """Each candidate's `noise_ratio`, and from 0 to 1 how far it alone explains the rows within noise.

    "Nothing moved" may explain them as a selection. No candidate has credit for rows that a mix explains.
    """
    reference, plain = target.reference, candidates[0].placement
    ratios = np.array([own.placement.noise_ratio(own.mix @ reference.averaging) for own in candidates])
    unmoved, least = np.array([not own.hypothesis.corrects for own in candidates]), ratios.copy()
    if unmoved[0]:  # a selection of a few rows would explain anything within its own noise
        least[0] = min(ratios[0], plain.noise_ratio(plain.selection, reference.shares))
    fits = scipy.special.expit(-reference.noise_steepness * np.log(np.array([ratios, least]) + 1e-9))
    return ratios, fits[1] * (1 - fits[0, unmoved].max(initial=0))


def _separation(source: Source) -> float:
    """The held-out accuracy over even classes, from 0 at chance to 1."""
    count = source.outputs
    accuracy = source.held_under(np.full(count, 1 / count)) @ (
        source.left_out.argmax(axis=1) == source.held.labels
    )
    return max(0.0, float(count * accuracy - 1) / max(count - 1, 1))


def class_evidence(target: Target, candidates: list[Candidate]) -> list[ClassEvidence]:
    if len(candidates) == 1:
        return []
    (ratios, fits), separation = _fits(target, candidates), _separation(target.source)
    selection = (
        0.0 if candidates[0].hypothesis.corrects else np.exp(-candidates[0].placement.selection_misfit())
    )
    return [
        ClassEvidence(
            new_mix=own.hypothesis.new_mix,
            mix_explains=(own.hypothesis.new_mix and not own.hypothesis.corrects) / max(ratio, 1),
            distance=min(own.placement.reach.distance, 2),
            selection=own.hypothesis.corrects * selection,
            diversity=own.hypothesis.corrects * (1 - target.source.prior.max()),
            exact_fit=separation**2 * fit,
        )
        for own, ratio, fit in zip(candidates, ratios, fits, strict=True)
    ]


def lost_confidence(target: Target, chances: Array) -> float:
    """How much less sure an answer is than that on held-out source rows of the same class mix."""
    source, mix = target.source, target.shares @ chances + 1e-9
    usual = source.held_under(mix) @ softmax(source.left_out + np.log(mix)).max(axis=1)
    return float(usual - target.shares @ chances.max(axis=1))


def alignment_evidence(
    target: Target, candidates: list[Candidate], alignment: Alignment
) -> AlignmentEvidence:
    assert alignment.candidate is not None
    *others, own = (
        alignment.embedding.neighbour_agreement(each.answers.argmax(axis=1))
        for each in (*candidates, alignment.candidate)
    )
    lost = float(np.sqrt(np.clip(min(lost_confidence(target, each.answers) for each in candidates), 0, 0.2)))
    return AlignmentEvidence(1.0, lost, lost * own**2 * max(own - max(others), 0))


def number_evidence(target: Target, candidates: list[Candidate]) -> list[NumberEvidence]:
    if len(candidates) == 1:
        return []
    source, (first, *_, last) = target.source, 2 * target.source.members

    def gap(one: Array, other: Array, shares: Array) -> float:
        return float(np.mean(shares @ ((one - other) / source.unit) ** 2))

    usual = gap(first.left_out, last.left_out, source.held.shares) + 0.1 * source.best.error + 1e-5
    answers = {(own.hypothesis, own.member): own.answers for own in candidates}
    misfit = candidates[0].placement.misfit()
    return [
        NumberEvidence(
            distance=min(own.placement.reach.distance, 4),
            linear=own.member,
            disagreement=min(
                np.log(
                    gap(
                        answers[own.hypothesis, 0],
                        answers[own.hypothesis, len(source.members) - 1],
                        target.shares,
                    )
                    / usual
                    + 0.1
                ),
                6,
            ),
            misfit=own.hypothesis.corrects * misfit,
        )
        for own in candidates
    ]


def class_trust(target: Target, outlook: Outlook) -> float:
    source, held = target.source, target.source.held
    mix = target.shares @ outlook.answers + 1e-12
    right = (source.members[0].left_out + np.log(mix)).argmax(axis=1) == held.labels
    accuracy = (held.shares * (mix / source.prior)[held.labels]) @ right
    return float(np.clip(accuracy * (1 - outlook.doubt.size) * (1 - outlook.stray), 0, 1))


def number_trust(target: Target, outlook: Outlook) -> float:
    return float(max(0, 1 - target.source.noise.mean()) * (1 - outlook.doubt.size) * (1 - outlook.stray))

"""The learners' evidence, and the numbers that turn it into weights and trust.

A candidate's score is the sum of its figures times their slopes, and the weights are the scores' softmax.
`make weights` fits the slopes, but for the `PRIORS`, which speak for cases that the data sets seldom hold.
"""

from collections.abc import Sequence
from typing import NamedTuple, get_args

import numpy as np
import scipy

from .._typing import Array
from .candidates import AlignedRows
from .hypotheses import MIX, Candidate
from .mix import softmax, total_variation
from .target import Target
from .weighing import Outlook

_ROUND_OFF = 1e-9  # of y's variance
_OFF_SOURCE = np.log(2)  # rows at twice the source's spacing have left it, however much further they go
_WIDEST_ANSWER = 2  # times y's variance, which sampling and other correlations may give


class ClassEvidence(NamedTuple):
    """The figures on one of the classifier's hypotheses. Each default is that figure's slope."""

    # Real pairs seldom change their mix much, and a drift along the classes passes for such a change.
    new_mix: float = -1.21
    # A new mix alone is likely as far as it explains the rows: its `plausibility`.
    mix_explains: float = 1.49
    # The right correction puts the rows back among the source's: the log of their distance from those.
    distance: float = -2.38
    # A correction is needless as far as a selection of the source's rows explains the target.
    selection: float = -3.12
    # Matching moments is the safer, the less one class fills the source: 1 less the largest share.
    diversity: float = 2.05
    # Prior: rows that no mix explains fit within noise once corrected, and the classes are distinct.
    exact_fit: float = 10.0


class AlignmentEvidence(NamedTuple):
    """The figures on the aligned hypothesis, against the blend of the others. Each default is a slope."""

    # Self-training does harm where the base predictor still works, or the mix is another than it assumes.
    constant: float = -2.73
    # It helps the more, the more classes the target holds: the entropy of their mix.
    classes: float = 0.49
    # Prior: distinct classes lost confidence and kept their mix, and its labels follow the target's clusters
    # better than any other's, as in text whose topics moved.
    clusters: float = 140.0


class NumberEvidence(NamedTuple):
    """The figures on one of the regressor's hypotheses and members. Each default is that figure's slope."""

    # As for the classifier, but its root: far rows are still predicted the worse, the further they are.
    distance: float = -7.07
    # Prior: a member starts from its weight in `Source.blend`, as a logarithm.
    held_out: float = 1.0
    # The linear member is the one that errs without bound on rows that it has not seen.
    linear: float = -0.58
    # The more the rows differ, the more a correction can get wrong: their misfit as they are.
    misfit: float = -0.7
    # Predictions spread about as they do in the source: the size of the log of the variances' ratio.
    spread: float = -0.87
    # Prior: as for the classifier.
    exact_fit: float = 4.0


class NumberTrust(NamedTuple):
    """The log of the squared error over the held-out one. The default is the slope."""

    # Rows that are like no source row are predicted worse: their share.
    unknown: float = 2.24


Evidence = ClassEvidence | AlignmentEvidence | NumberEvidence | NumberTrust
SLOPES: dict[type, Evidence] = {kind: kind() for kind in get_args(Evidence)}
PRIORS = ("exact_fit", "clusters", "held_out")
LABELLED_ROWS = 6  # with this many, their own score counts as much towards trust as all the other evidence


def scored(evidence: Sequence[Evidence]) -> Array:
    """Each candidate's score, (candidates,). A lone candidate has no evidence."""
    return np.array([np.dot(own, SLOPES[type(own)]) for own in evidence] or [0.0])


def _fits(target: Target, candidates: list[Candidate]) -> Array:
    """From 0 to 1, how far each candidate alone explains the rows within noise, (candidates,).

    Those that correct nothing may explain them as a selection. None has credit for rows that a mix explains.
    """
    reference, plain = target.reference, candidates[0].placement
    ratios = np.array([own.noise_ratio for own in candidates])
    unmoved, least = np.array([not own.hypothesis.corrects for own in candidates]), ratios.copy()
    if unmoved[0]:  # a selection of a few rows would explain anything within its own noise
        least[unmoved] = np.minimum(ratios[unmoved], plain.noise_ratio(plain.selection, reference.shares))
    fits = scipy.special.expit(-reference.noise_steepness * np.log(np.array([ratios, least]) + 1e-9))
    return fits[1] * (1 - fits[0, unmoved].max(initial=0))


def class_evidence(target: Target, candidates: list[Candidate]) -> list[ClassEvidence]:
    if len(candidates) == 1:
        return []
    source, plausibility, first = target.source, target.reference.plausibility, candidates[0]
    selection = 0.0 if first.hypothesis.corrects else plausibility(np.exp(first.placement.selection_misfit()))
    return [
        ClassEvidence(
            new_mix=own.hypothesis.new_mix,
            mix_explains=(own.hypothesis == MIX) * plausibility(own.noise_ratio),
            distance=min(own.placement.reach.distance, _OFF_SOURCE),
            selection=own.hypothesis.corrects * selection,
            diversity=own.hypothesis.corrects * (1 - source.prior.max()),
            exact_fit=source.separation**2 * fit,
        )
        for own, fit in zip(candidates, _fits(target, candidates), strict=True)
    ]


def lost_confidence(target: Target, chances: Array) -> float:
    """How much less sure an answer is than that on held-out source rows of the same class mix."""
    source, mix = target.source, target.shares @ chances + 1e-9
    usual = source.held_under(mix) @ softmax(source.left_out + np.log(mix)).max(axis=1)
    return float(usual - target.shares @ chances.max(axis=1))


def alignment_evidence(
    target: Target, candidates: list[Candidate], alignment: AlignedRows
) -> AlignmentEvidence:
    assert alignment.candidate is not None
    *others, own = (
        alignment.embedding.neighbour_agreement(each.answers.argmax(axis=1))
        for each in (*candidates, alignment.candidate)
    )
    lost = float(np.sqrt(np.clip(min(lost_confidence(target, each.answers) for each in candidates), 0, 0.2)))
    classes = float(scipy.special.entr(alignment.candidate.mix).sum()) + 1e-9
    # A wrong mix misleads self-training, and most of all where the classes are few.
    remixed = max(
        total_variation(each.mix, candidates[0].mix) * each.hypothesis.corrects for each in candidates
    )
    lead = target.source.separation**2 * own * max(own - max(others), 0)
    return AlignmentEvidence(1.0, classes, lost * lead * max(1 - remixed / classes, 0))


def mean_square(values: Array, shares: Array) -> float:
    """The weighted mean over the rows, and the plain one over the outputs."""
    return float(np.mean(shares @ values**2))


def _variance(values: Array, shares: Array) -> float:
    return mean_square(values - shares @ values, shares)


def number_evidence(target: Target, candidates: list[Candidate]) -> list[NumberEvidence]:
    """The figures on each candidate. Those of one hypothesis follow each other, a member each."""
    if len(candidates) == 1:
        return []
    source, count = target.source, len(target.source.members)
    fits, misfit = _fits(target, candidates[::count]), candidates[0].placement.misfit()

    def variance(predicted: Array, shares: Array) -> float:
        return _variance(predicted / source.unit, shares) + float(source.noise.mean()) + _ROUND_OFF

    usual = variance(source.members[0].left_out, source.held.shares)
    return [
        NumberEvidence(
            distance=np.sqrt(np.clip(own.placement.reach.distance, 0, 4)),
            held_out=np.log(source.member_weights[own.member] + 1e-9),
            linear=own.member,
            misfit=own.hypothesis.corrects * misfit,
            spread=min(abs(np.log(variance(own.answers, target.shares) / usual)), 4),
            exact_fit=fits[index // count],
        )
        for index, own in enumerate(candidates)
    ]


def number_trust_evidence(target: Target, outlook: Outlook) -> tuple[float, NumberTrust]:
    """The held-out error over the variance that y has in the target, and the figure that corrects it."""
    source = target.source
    noise, signal = float(source.noise.mean()), _variance(outlook.answers / source.unit, target.shares)
    if target.filled:
        noise += mean_square(np.subtract(*target.filled) / source.unit, source.subsampled.shares)
    # Where the columns have the source's spread, what the answer has far beyond y's may all be error.
    unmoved = source.profile.complete and not target.compared(source.prior).moved.any()
    alike = float(outlook.weights @ [unmoved or own.hypothesis.corrects for own in outlook.candidates])
    excess = alike * max(0, signal - _WIDEST_ANSWER)
    return (noise + excess) / (noise + signal - excess + _ROUND_OFF), NumberTrust(outlook.unknown)


def expected_r2(error: float, evidence: NumberTrust) -> float:
    """The R² to expect if the answer's reading is true, from 0 to 1."""
    return float(np.clip(1 - error * np.exp(scored([evidence])[0]), 0, 1))

"""From scores to the hypotheses' weights, and from their disagreement to doubt and a warning."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from .._typing import Array
from .hypotheses import Candidate, Hypothesis
from .mix import softmax
from .report import LOW_TRUST

_LEAST_PRIOR = 0.02  # of a candidate, so that labelled rows can overrule any evidence
_NEGLIGIBLE = (
    0.03  # a smaller weight is left out of the answer, as each correction costs a pass over the rows
)
_DOUBTFUL = 0.17  # more doubt gets a warning
_STRAY = 0.2  # so does a larger share of rows that stray from the source
MOST_UNKNOWN = 0.8  # or that are like no source row


def weigh(scores: Array, log_likelihoods: Array | None = None) -> Array:
    """Each candidate's probability, (candidates,), from its evidence's score and any labelled rows."""
    if log_likelihoods is None:
        return softmax(scores)
    return softmax(np.log(softmax(scores) + _LEAST_PRIOR) + log_likelihoods)


def pruned(weights: Array) -> Array:
    """The weights in the answer, (candidates,), in which the slightest are 0."""
    weights = weights * (weights > _NEGLIGIBLE)
    return weights / weights.sum()


class Doubt(NamedTuple):
    """How much of the answer rests on which reading of the rows is true, from 0 to 1."""

    size: float
    leader: Hypothesis
    rival: Hypothesis

    @property
    def warning(self) -> str:
        """The sentence that gives both readings, or "" for little doubt."""
        first, second = (f"{own.reading} (if so, pass {own.arguments})" for own in (self.leader, self.rival))
        sentence = f"The rows alone cannot tell whether {first}, or {second}. kcov leans to the first."
        return sentence * (self.size > _DOUBTFUL)


def doubt_of(
    hypotheses: Sequence[Hypothesis],
    weights: Array,
    answers: Array,
    apart: Callable[[Array, Array], float],
    fits: Array | float = 0.0,
) -> Doubt:
    """The largest product of another reading's plausibility and its distance from the leading one.

    A reading is fully plausible at even odds with the leader, or if one of its candidates `fits` by a half.
    `answers` is (candidates, ...), and `apart` gives the distance of a rival's from the leader's, 0 to 1.
    """
    readings = {own.arguments: own for own in reversed(hypotheses)}
    members = np.array([[own.arguments == reading for own in hypotheses] for reading in readings])
    chances = members @ weights + 1e-300
    means, leader = np.tensordot(members * weights / chances[:, None], answers, 1), int(chances.argmax())
    plausible = np.maximum(chances / (chances + chances[leader]), (members * fits).max(axis=1))
    parts = np.minimum(2 * plausible, 1) * [apart(means[leader], mean) for mean in means]
    first, second = (list(readings.values())[index] for index in (leader, int(parts.argmax())))
    return Doubt(float(parts.max()), first, second)


class Outlook(NamedTuple):
    """A learner's weighed candidates."""

    candidates: list[Candidate]
    weights: Array
    doubt: Doubt
    inversion: float  # see `Target.inversion`

    @property
    def leading(self) -> Candidate:
        return self.candidates[int(self.weights.argmax())]

    @property
    def answers(self) -> Array:
        """The weighted mean of the candidates' answers on the target's sample, (rows, outputs)."""
        return np.tensordot(self.weights, [own.answers for own in self.candidates], 1)

    @property
    def unknown(self) -> float:
        """The share of the rows that are like no source row."""
        return float(self.weights @ [own.placement.reach.unknown for own in self.candidates])

    @property
    def stray(self) -> float:
        """The part of that share which no drift of all the rows explains."""
        return float(self.weights @ [own.placement.reach.stray for own in self.candidates])

    @property
    def misfit(self) -> float:
        """From 0 to 1, how far the candidates leave the rows unexplained. A lone one has passed the tests."""
        if len(self.candidates) == 1:
            return 0.0
        return 1 - float(self.weights @ [1 / max(own.noise_ratio, 1) for own in self.candidates])

    @property
    def vouched(self) -> float:
        """The share of the trust that doubt, stray rows and an inversion leave."""
        return (1 - self.doubt.size) * (1 - self.stray) * (1 - self.inversion)

    def warning(self, trust: float) -> str:
        """The warning of a fit, or "" if it deserves none."""
        reasons = [self.doubt.warning] * bool(self.doubt.warning)
        if self.stray > _STRAY or (self.stray and self.unknown > MOST_UNKNOWN):
            reasons.append(f"About {self.unknown:.0%} of the target's rows are like no source row.")
        if self.inversion:
            reasons.append("The target's rows are the source's upside down, as transmittance is absorbance.")
        if trust >= LOW_TRUST and not reasons:
            return ""
        level = f"low ({trust:.2f} of 1)" if trust < LOW_TRUST else f"{trust:.2f} of 1"
        advice = "A few labelled target rows (X_labelled) help most"
        return " ".join(
            [f"trust in the predictions on the target is {level}: see report().", *reasons, advice]
        )

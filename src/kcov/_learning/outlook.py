"""How far to trust an answer: how much the hypotheses disagree, the score to expect, and the warning."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy

from .._adapting.report import LOW_TRUST
from .._typing import Array
from .hypotheses import Candidate, Hypothesis
from .priors import HeldOut, softmax
from .weights import Slopes

_PLAUSIBLE = 0.4  # a reading with this probability counts in full towards doubt
_CONCORD = 3  # the power of a candidate's agreement with the leader, by which its weight is scaled
_LEAST_SKILL = 0.3  # of the way from chance to no error; under it, trust falls to 0
_STRAY = 0.2  # a larger share of stray rows gets a warning
_UNKNOWN = 0.7  # so does a larger share of rows off the source, if any stray
_ROUND_OFF = 1e-6  # of y's variance
# The candidates' figures whose weighted means say something of the score.
_TRUST_EVIDENCE = (
    "rows lie off the source",
    "some rows stray from the source",
    "some mix fits",
    "size of the correction",
    "source rows lie uncovered",
    "neighbours share a label",
    "the nearest source rows agree",
    "rows lie far from the source",
    "members disagree",
)


class Outlook(NamedTuple):
    """What the hypotheses' disagreement and the evidence say of an answer's quality."""

    figures: dict[str, float]  # from which the score to expect follows
    doubt: float
    regret: float  # the part of the doubt that the rival is sure of, which decides the warning
    unknown_share: float
    stray_share: float  # the part of that which no drift of all the rows explains
    leader: Hypothesis
    rival: Hypothesis  # the one that casts the doubt

    def trust(self, slopes: Slopes) -> float:
        """The score to expect, without the rows that are in doubt or of no known class."""
        return slopes.expected_score(self.figures) * self.vouched

    @property
    def vouched(self) -> float:
        return (1 - self.doubt) * (1 - self.stray_share)

    def caution(self, trust: float, slopes: Slopes) -> str | None:
        """The warning of a fit, if it deserves one."""
        reasons = []
        if self.regret > slopes.regret_limit:
            first, second = (
                f"{hypothesis.reading} (if so, pass {hypothesis.arguments})"
                for hypothesis in (self.leader, self.rival)
            )
            reasons.append(
                f"The rows alone cannot tell whether {first}, or {second}. kcov leans to the first."
            )
        if self.stray_share > _STRAY or (self.stray_share > 0 and self.unknown_share > _UNKNOWN):
            reasons.append(f"About {self.unknown_share:.0%} of the target's rows are like no source row.")
        if trust >= LOW_TRUST and not reasons:
            return None
        level = f"low ({trust:.2f} of 1)" if trust < LOW_TRUST else f"{trust:.2f} of 1"
        advice = "A few labelled target rows (X_labelled) help most"
        return " ".join(
            [f"trust in the predictions on the target is {level}: see report().", *reasons, advice]
        )


def _leader(candidates: Sequence[Candidate], weights: Array) -> tuple[int, Array]:
    """The index of the leading reading's best candidate, and a mask of the pairs that share a reading.

    The mask is (candidates, candidates). Such pairs cast no doubt on each other.
    """
    readings = np.array([candidate.hypothesis.reading for candidate in candidates])
    alike = readings[:, None] == readings
    return int(np.argmax((alike @ weights) * (1 + weights / 1e3))), alike


def reconciled(candidates: Sequence[Candidate], weights: Array, shares: Array) -> Array:
    """The candidates' weights, (candidates,), each lowered as far as its labels contradict the leader's.

    A blend helps between predictors that mostly agree. Between opposites, the one with larger logits wins.
    """
    scores = np.array([candidate.scores for candidate in candidates])
    (leader, alike) = _leader(candidates, weights)
    labels = np.tensordot(weights * alike[leader], scores, 1).argmax(axis=1)
    weights = weights * np.where(alike[leader], 1, (scores.argmax(axis=2) == labels) @ shares) ** _CONCORD
    return weights / weights.sum()


def _outlook(
    candidates: Sequence[Candidate],
    weights: Array,
    odds: Array,
    differences: Array,
    figures: dict[str, float],
) -> Outlook:
    """The outlook, given each candidate's disagreement and regret as `differences`, (2, candidates)."""
    leader, alike = _leader(candidates, weights)
    chances = alike @ odds
    plausible = np.minimum(1, chances / _PLAUSIBLE) * ~alike[leader]
    doubts, regrets = plausible * (differences @ (alike * odds).T) / (chances + 1e-300)

    def mean(name: str) -> float:
        return float(weights @ [candidate.figures.get(name, 0) for candidate in candidates])

    unknown, stray = mean("rows lie off the source"), mean("some rows stray from the source")
    figures |= {"doubt": float(doubts.max()), "disagreement": float(np.sqrt(odds @ differences[0]))}
    figures |= {f"mean: {name}": mean(name) for name in candidates[0].figures if name in _TRUST_EVIDENCE}
    hypotheses = (candidates[index].hypothesis for index in (leader, int(regrets.argmax())))
    return Outlook(figures, float(doubts.max()), float(regrets.max()), unknown, stray, *hypotheses)


def _logit(share: float) -> float:
    return float(scipy.special.logit(0.005 + 0.99 * share))


def of_classes(
    candidates: Sequence[Candidate], weights: Array, odds: Array, shares: Array, held: HeldOut
) -> Outlook:
    """The outlook of a classifier.

    A candidate disagrees by the share of the rows that it labels otherwise than the leading reading. Its
    regret is the accuracy that this reading would lose if it were true. The answer would not do as the
    yardstick: halfway between two readings, it is near both.
    """
    scores = np.array([candidate.scores for candidate in candidates])
    (leader, alike) = _leader(candidates, weights)
    logits = np.tensordot(weights, scores, 1)
    labels, probabilities = np.tensordot(weights * alike[leader], scores, 1).argmax(axis=1), softmax(logits)
    differences = np.empty((2, len(candidates)))
    for index, chances in enumerate(softmax(candidate.scores) for candidate in candidates):
        lost = chances.max(axis=1) - chances[np.arange(len(labels)), labels]
        differences[:, index] = shares @ (lost > 0), shares @ lost
    figures = {
        "held-out accuracy": _logit(held.accuracy(shares @ probabilities + 1e-12)),
        "confidence of the answer": _logit(shares @ probabilities.max(axis=1)),
        "log classes": float(np.log(logits.shape[1])),
    }
    return _outlook(candidates, weights, odds, differences, figures)


def skill(accuracy: float, classes: int) -> float:
    """The factor on trust, under 1 where the accuracy over even classes is hardly above chance."""
    return (
        1.0 if classes == 1 else float(np.clip((classes * accuracy - 1) / (classes - 1) / _LEAST_SKILL, 0, 1))
    )


def mean_square(values: Array, shares: Array) -> float:
    """The mean of the squares, over the weighted rows and over the outputs."""
    return float(np.mean(shares @ values**2))


def of_numbers(
    candidates: Sequence[Candidate], weights: Array, odds: Array, shares: Array, held: Array
) -> Outlook:
    """The outlook of a regressor.

    A hypothesis disagrees by the share of the variance that would be error if it were true.
    `held` is the source's mean squared error for each output, in units of y's variance.
    """
    scores, noise = np.array([candidate.scores for candidate in candidates]), float(held.mean())
    answer, count = np.tensordot(weights, scores, 1), len({candidate.hypothesis for candidate in candidates})
    signal = mean_square(answer - shares @ answer, shares) + _ROUND_OFF  # a constant can be trusted
    # Each hypothesis takes its members in the answer's proportions, so that only the readings differ.
    members = weights.reshape(count, -1).sum(axis=0)
    readings = np.tensordot(scores.reshape(count, len(members), *answer.shape), members, (1, 0))
    apart = np.array([mean_square(reading - answer, shares) for reading in readings]).repeat(len(members))
    figures = {
        "held-out R²": _logit(signal / (signal + noise)),
        "spread of the predictions": float(abs(np.log(signal + noise))),
    }
    return _outlook(
        candidates, weights, odds, np.tile(apart / (apart + min(signal, 4) + noise), (2, 1)), figures
    )

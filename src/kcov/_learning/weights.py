"""From evidence to the hypotheses' weights, to doubt and to trust. `bench/weights.py` fits the slopes."""

import json
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

import numpy as np
import scipy

from .._typing import Array
from .hypotheses import Candidate, Hypothesis
from .report import LOW_TRUST

_NEGLIGIBLE = 0.02  # taken off each weight, since each hypothesis that stays costs a pass at prediction
_LEAST_PRIOR = 0.05  # so that labelled rows can overrule any evidence
_PLAUSIBLE = 0.25  # a hypothesis with this probability counts in full towards doubt


class Slopes(NamedTuple):
    """One learner's fitted numbers, each by the name of its figure."""

    answer: Mapping[str, float]  # fitted for the best score, which makes the weights too sure for doubt
    plausibility: Mapping[str, float]  # fitted for the probability that a hypothesis is the best
    trust: Mapping[str, float]
    ranges: Mapping[str, Sequence[float]]  # of the figures in the fit, beyond which they say no more
    doubt_limit: float  # above which `fit` warns
    fitted_on: str  # the hash of the tasks and their evidence

    def _sum(self, slopes: Mapping[str, float], figures: Mapping[str, float]) -> float:
        known = (name for name in figures if name in slopes)
        return sum(
            slopes[name] * min(max(figures[name], self.ranges[name][0]), self.ranges[name][1])
            for name in known
        )

    def weigh(
        self, figures: Sequence[Mapping[str, float]], log_likelihoods: Array | None = None
    ) -> tuple[Array, Array]:
        """Each candidate's weight in the answer, and its probability. Labelled rows update both by Bayes' rule."""
        weights, odds = (
            scipy.special.softmax([self._sum(slopes, own) for own in figures])
            for slopes in (self.answer, self.plausibility)
        )
        if log_likelihoods is not None:
            weights, odds = (
                scipy.special.softmax(np.log(own + _LEAST_PRIOR) + log_likelihoods) for own in (weights, odds)
            )
        weights = np.maximum(weights - _NEGLIGIBLE, 0)
        return weights / weights.sum(), odds

    def expected_score(self, figures: Mapping[str, float]) -> float:
        """The accuracy or the R² to expect, from 0 to 1."""
        return float(scipy.special.expit(self._sum(self.trust, {"constant": 1.0, **figures})))


@cache
def slopes_of(learner: str) -> Slopes:
    found: dict[str, Any] = json.loads(files(__package__).joinpath("slopes.json").read_text())
    return Slopes(**found[learner])


def doubts(probabilities: Array, disagreements: Array) -> Array:
    """For each hypothesis, how much of the answer it would change, as far as it is plausible."""
    return np.minimum(1, probabilities / _PLAUSIBLE) * disagreements


def by_hypothesis(candidates: Sequence[Candidate], values: Array) -> dict[Hypothesis, Array]:
    """The sums of the candidates' values, for hypotheses that have several."""
    sums: dict[Hypothesis, Array] = {}
    for candidate, value in zip(candidates, values, strict=True):
        sums[candidate.hypothesis] = sums.get(candidate.hypothesis, 0) + value
    return sums


def caution(trust: float, unknown: float, readings: tuple[Hypothesis, Hypothesis] | None) -> str | None:
    """The warning of a fit, if it deserves one. `readings` are the answer's hypothesis and a rival in doubt."""
    reasons = []
    if readings is not None:
        first, second = (f"{own.reading} (if so, pass {own.arguments})" for own in readings)
        reasons.append(
            f"The rows alone cannot tell whether {first}, or {second}. The predictions lean to the first."
        )
    if unknown > UNKNOWN_LIMIT:
        reasons.append(f"About {unknown:.0%} of the target's rows are like no source row.")
    if trust >= LOW_TRUST and not reasons:
        return None
    level = f"low ({trust:.2f} of 1)" if trust < LOW_TRUST else f"{trust:.2f} of 1"
    advice = "A few labelled target rows (X_labelled) help most"
    return " ".join([f"trust in the predictions on the target is {level}: see report().", *reasons, advice])


UNKNOWN_LIMIT = 0.3

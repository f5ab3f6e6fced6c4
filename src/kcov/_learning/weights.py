"""From evidence to the hypotheses' weights and to the score to expect. `bench/weights.py` fits the slopes."""

import json
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

import numpy as np
import scipy

from .._typing import Array
from .hypotheses import Candidate, Hypothesis

_NEGLIGIBLE = 0.08  # taken off each weight: a wrong hypothesis has wild scores, and each costs a pass
_LEAST_PRIOR = 0.05  # so that labelled rows can overrule any evidence


class Slopes(NamedTuple):
    """One learner's fitted numbers, each by the name of its figure."""

    answer: Mapping[str, float]  # fitted for the best score, which makes the weights too sure for doubt
    plausibility: Mapping[str, float]  # fitted for the probability that a hypothesis is the best
    trust: Mapping[str, float]
    ranges: Mapping[str, Sequence[float]]  # of the figures in the fit, beyond which they say no more
    regret_limit: float  # above which `fit` warns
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
        """Each candidate's weight in the answer, and its probability, given any labelled rows."""
        weights, odds = (
            scipy.special.softmax([self._sum(slopes, found) for found in figures])
            for slopes in (self.answer, self.plausibility)
        )
        if log_likelihoods is not None:
            weights, odds = (
                scipy.special.softmax(np.log(prior + _LEAST_PRIOR) + log_likelihoods)
                for prior in (weights, odds)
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


def by_hypothesis(candidates: Sequence[Candidate], values: Array) -> dict[Hypothesis, Array]:
    """The sums of the candidates' values, for hypotheses that have several."""
    sums: dict[Hypothesis, Array] = {}
    for candidate, value in zip(candidates, values, strict=True):
        sums[candidate.hypothesis] = sums.get(candidate.hypothesis, 0) + value
    return sums

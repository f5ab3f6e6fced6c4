"""The hypotheses about a shift that a learner weighs. Each is a correction followed by a predictor.

To add one, list it here, give it a `Candidate` in the learner's fit, and refit the weights (`make weights`).
"""

from collections.abc import Mapping
from typing import NamedTuple

from .._columns.steps import Steps
from .._ridge.function import Function
from .._typing import Array

CORRECTIONS = ("auto", "none", "centre", "standardise")


class Hypothesis(NamedTuple):
    """One explanation of a shift, with its words for the user and what it corrects."""

    name: str
    reading: str  # for a warning
    arguments: str  # of the learner, that select it
    corrects: bool = False
    new_mix: bool = False
    aligns: bool = False
    rescales: bool = False


_ALIKE = "the rows were measured alike"
_SAME_MIX = 'target_mix="same"'
NOTHING = Hypothesis(
    "nothing moved", f"{_ALIKE}, and differ because the things measured do", 'correction="none"'
)
MIX = Hypothesis(
    "the class mix moved", f"{_ALIKE}, and the class mix changed", 'correction="none"', new_mix=True
)
COLUMNS = Hypothesis(
    "each column moved",
    "the measurement drifted, and the class mix stayed",
    f'correction="standardise", {_SAME_MIX}',
    corrects=True,
)
COLUMNS_AND_MIX = Hypothesis(
    "each column and the class mix moved",
    "the measurement drifted, and the class mix changed too",
    'correction="standardise" and that mix as target_mix',
    corrects=True,
    new_mix=True,
)
COVARIANCE = COLUMNS._replace(name="the covariance moved", aligns=True)
COVARIANCE_AND_MIX = COLUMNS_AND_MIX._replace(name="the covariance and the class mix moved", aligns=True)
OFFSETS = Hypothesis(
    "each column has an offset", "the measurement has an offset", 'correction="centre"', corrects=True
)
GAINS = Hypothesis(
    "each column has a gain and an offset",
    "the measurement has a gain and an offset",
    'correction="standardise"',
    corrects=True,
    rescales=True,
)
FEW_COLUMNS = GAINS._replace(name="a few columns moved", reading="a few columns were measured differently")


class Candidate(NamedTuple):
    """A hypothesis, worked out on the target."""

    hypothesis: Hypothesis
    correction: Steps
    function: Function  # of the target's rows as they come
    scores: Array  # its values on the target's sample
    figures: dict[str, float]  # the evidence


def with_context(
    hypothesis: Hypothesis, figures: Mapping[str, float], shift: Mapping[str, float]
) -> dict[str, float]:
    """A candidate's own figures, and those of the shift once for each trait that its hypothesis has."""
    traits = {"correcting": hypothesis.corrects, "a new mix": hypothesis.new_mix}
    traits |= {"aligning": hypothesis.aligns, "rescaling": hypothesis.rescales}
    context = {
        f"{name}, for {trait}": value for name, value in shift.items() for trait, has in traits.items() if has
    }
    return {hypothesis.name: 1.0, **figures, **context}

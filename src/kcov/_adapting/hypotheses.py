"""The hypotheses about a shift. Each is a correction of the target's rows, and then a predictor."""

from typing import NamedTuple

from .._columns.steps import Steps
from .._ridge.function import Function
from .._typing import Array
from .evidence import Placement

CORRECTIONS = ("auto", "none", "centre", "standardise")


class Hypothesis(NamedTuple):
    """One explanation of a shift. Those that the same `arguments` select are one reading of the rows."""

    name: str
    reading: str  # its words in a warning
    arguments: str
    corrects: bool = False
    new_mix: bool = False
    aligns: bool = False
    few: bool = False


_SAME_MIX = 'target_mix="same"'
NOTHING = Hypothesis(
    "nothing moved", "the rows were measured alike, and the things measured differ", 'correction="none"'
)
MIX = NOTHING._replace(name="the class mix moved", new_mix=True)
OFFSETS = Hypothesis(
    "each column has an offset", "the measurement has an offset", 'correction="centre"', corrects=True
)
GAINS = Hypothesis(
    "each column has a gain and an offset",
    "the measurement has a gain and an offset",
    'correction="standardise"',
    corrects=True,
)
FEW_COLUMNS = GAINS._replace(name="a few columns moved", few=True)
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
FEW = COLUMNS._replace(name="a few columns moved", few=True)


def covariance_beside(leading: Hypothesis) -> Hypothesis:
    """The aligned hypothesis. It refines the leading one's answer, and so is no reading of its own."""
    return leading._replace(name="the covariance moved", corrects=True, aligns=True)


class Candidate(NamedTuple):
    """A hypothesis, worked out on the target."""

    hypothesis: Hypothesis
    correction: Steps
    placement: Placement
    mix: Array  # of the source's classes; a regression has one
    function: Function  # from the target's rows as they come to numbers, or to logits without the mix
    answers: Array  # on the target's sample: the numbers, or the probabilities under the mix
    member: int = 0  # of the base predictor, where each is a candidate of its own

    @property
    def noise_ratio(self) -> float:
        return self.placement.mix_ratio(self.mix)

"""`Corrector`'s evidence, and the six numbers that turn it into weights, doubt and trust.

A candidate's score is the sum of its figures times their slopes, and the weights are the scores' softmax.
`python -m bench.corrector_weights` fits the slopes, but for the priors, which serve clear cases.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from .._adapting.weighing import MOST_UNKNOWN, Doubt, doubt_of, weigh
from .._columns.lines import Lines
from .._columns.steps import Swap
from .._typing import Array
from .unpaired import DRIFT, FEW_MOVED, UNMOVED, CorrectionCandidate, Unpaired


class CorrectionEvidence(NamedTuple):
    """The figures on one hypothesis. Each default is that figure's slope."""

    # A population moves along the correlations, and an instrument against them: what it undoes of that.
    against_correlations: float = 2.2
    # Each column that may be rewritten is a risk: their share, which is 1 for a drift.
    columns: float = -5.4
    # Prior: the right correction puts the rows back among the source's. The log of their distance from those.
    distance: float = -3.0
    # Prior: a hypothesis that fits within noise, with little change of population, is right.
    exact_fit: float = 8.0


CORRECTION_SLOPES = CorrectionEvidence()
_WITHIN_NOISE = np.log(2)  # the misfit of an MMD as large as its noise; see `needed`
_DOUBTFUL_GAP = 0.3  # in deviations; more doubt gets a warning


class CorrectionOutlook(NamedTuple):
    """The weighed hypotheses, and the leading one's lines."""

    lines: Lines
    moved: Array  # the mask of the lines that it applies
    differs: Array  # and of the columns that the test of change found
    by_name: dict[str, float]
    doubt: Doubt = Doubt(0.0, UNMOVED, UNMOVED)
    unknown: float = 0.0  # the share of the corrected rows that are like no source row

    @property
    def unfit(self) -> Array:
        """The mask of the columns that differ, and that no line fits even for the leading population."""
        return self.differs & ~self.lines.fits if self.differs.any() else self.differs

    @property
    def trust(self) -> float:
        unfit = int(self.unfit.sum()) / max(1, len(self.unfit))
        return (1 - self.doubt.size) * (1 - self.unknown) * (1 - unfit)

    @property
    def cautions(self) -> list[str]:
        first, second = (f"{own.reading} (if so, pass {own.arguments})" for own in self.doubt[1:])
        doubt = (
            f"the rows alone cannot tell whether {first}, or {second}. kcov leans to the first, and a few "
            "items that were measured in both domains settle it (paired=True)"
        )
        unknown = f"about {self.unknown:.0%} of the rows are like no source row, even after the correction"
        return [doubt] * (self.doubt.size > _DOUBTFUL_GAP) + [unknown] * (self.unknown > MOST_UNKNOWN)


def needed(candidates: list[CorrectionCandidate]) -> list[CorrectionCandidate]:
    """The candidates without a drift beside a new mix, if a simpler one fits (Occam's razor)."""
    simple = [own for own in candidates if own.hypothesis in (UNMOVED, FEW_MOVED, DRIFT)]
    return simple if any(own.misfit < _WITHIN_NOISE for own in simple) else candidates


def evidence(candidates: list[CorrectionCandidate]) -> list[CorrectionEvidence]:
    """The figures on each candidate. The first is the one that corrects nothing."""
    plain, found = _against_correlations(candidates[0]), []
    for own in candidates:
        reach = own.placement.reach
        drifts = own.hypothesis not in (UNMOVED, FEW_MOVED)
        left = 0 if drifts else _against_correlations(own)
        exact = np.exp(-2 * own.misfit) * (1 - reach.unknown) * (1 - own.remixed) * (1 - own.leeway)
        share = 1 if drifts else own.moved.mean()
        found.append(CorrectionEvidence(plain - left, share, np.clip(reach.distance, -1, 3), exact))
    return found


def weighed(unpaired: Unpaired, allowed: Array | None) -> CorrectionOutlook:
    """The weights of the hypotheses, the doubt about the leading one, and how many rows it leaves unknown."""
    candidates = needed(unpaired.candidates())
    weights = weigh(np.array(evidence(candidates)) @ CORRECTION_SLOPES)
    leading = candidates[weights.argmax()]
    by_name = dict.fromkeys((own.hypothesis.name for own in candidates), 0.0)
    for own, weight in zip(candidates, weights.tolist(), strict=True):
        by_name[own.hypothesis.name] += weight
    # However the slopes lean, a rival is a cause for doubt as far as it explains the rows.
    odds = np.array([_fit(own) * max(_fit(own), _fit(leading)) for own in candidates])
    odds = np.maximum(odds, leading.leeway)
    if allowed is not None and np.isin(leading.lines.columns[leading.moved], allowed).all():
        odds[0] = 0  # the user has said that these columns may drift
    alone, apart = np.eye(len(weights)), partial(_apart, candidates)
    chances = alone[weights.argmax()] + 1e-9  # the leader is the answer
    doubt = doubt_of([own.hypothesis for own in candidates], chances, alone, apart, odds / (1 + odds))
    # The rows come back without the lines that do not fit, and with any swap.
    unswapped = tuple(step for step in unpaired.change.clean if not isinstance(step, Swap))
    unpaired = replace(unpaired, change=replace(unpaired.change, clean=unswapped))
    unknown = unpaired.placed(leading.lines, leading.moved & leading.lines.fits).reach.unknown
    return CorrectionOutlook(leading.lines, leading.moved, unpaired.differs, by_name, doubt, unknown)


def _fit(candidate: CorrectionCandidate) -> float:
    """How well a candidate explains the rows, from 0 to 1."""
    return float(np.exp(-candidate.misfit) * (1 - candidate.placement.reach.unknown) ** 2)


def _against_correlations(candidate: CorrectionCandidate) -> float:
    return float(np.clip(candidate.placement.against_correlations(), -2, 2))


def _apart(candidates: list[CorrectionCandidate], first: Array, second: Array) -> float:
    """The root mean square gap, up to one deviation, in the columns where two blends of candidates differ."""
    rows = [own.placement.rows.data for own in candidates]
    gaps = sum(share * (own - rows[0]) for share, own in zip(first - second, rows, strict=True))
    squares = np.minimum(np.square(gaps), 1).mean(axis=0)
    return float(np.sqrt(squares.sum() / max(1, np.count_nonzero(squares))))

"""Accounts of how the target differs, each with its classifier, and how much each is believed.

Aligning repairs a change in the features and wrecks one in the class mix, so the two must be told apart.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from .._operators.maps import KernelMap
from .._rows.rows import Rows, call_beside
from .._runtime.resources import Job
from .._solvers.covariance import Axes
from .._typing import Array
from .class_columns import ColumnMoments
from .class_mix import distance, likeliest_mix, mix_by_shape, nearest_mixture
from .column_map import ColumnMap
from .discriminant import bias_toward, confidence, softmax, summing
from .ladder import Ladder, Landscape, Rung
from .pilot import Pilot
from .samples import codes_of, stepped
from .shift_test import within_groups
from .vote import Member, Opinion, Vote, blend

ROUNDS = 6
LADDER_ROWS = 20  # a target of this size gives the ladder half a say, and a smaller one none
_ANCHOR = 0.4  # of ridge regression's logits, in the ladder's soft labels
_ALTERNATIONS, _ALTERNATING_ROWS = 3, 256
# The belief that the class mix moved, from three signs. docs/classifier.md says how they were weighed.
_PER_AGREED_CHANGE, _PER_SMOOTHNESS, _PER_SHRINKING, _DOUBT = 2.8, 2.9, 0.4, 0.15
_BY_SHAPE, _BY_SMOOTHNESS = ((0.14, 0.2), (0, 0.5)), ((0.06, 0.2), (0, 1))  # ramps, for columns that stay
_SHAPED_CLASSES = 32  # the shape of more scores takes long to fit, and says little
_FULL_SHRINKING = 0.1  # of the variance, in logarithms: a larger loss says no more
_RETESTED_ROWS, _RETEST_LEVEL = 100, 0.05  # on fewer rows, a change of mix would pass as well
_RIDGE_SHARE = 0.22  # with and without matching, given several sources or labelled rows
_RIGHT_IF_AGREED = 0.9
_SLIGHT = 0.05  # a smaller weight is not worth a member's pass over the rows


@dataclass(eq=False)
class RidgeAccounts:
    """The source's ridge regression on the target's rows, under each correction of their columns."""

    ridge: KernelMap
    pilot: Pilot
    moments: ColumnMoments | None  # None if the columns stay as they are
    samples: list[Rows]  # of the target and then, with no share, of the labelled rows
    job: Job

    @cached_property
    def shares(self) -> Array:
        return np.append(self.samples[0].shares(), np.zeros(sum(rows.count for rows in self.samples[1:])))

    def values(self, scoring: KernelMap, samples: list[Rows], view: ColumnMap | None = None) -> Array:
        parts = [
            call_beside(
                [stepped(rows, view)], partial(scoring.values, stage=f"scores of {rows.name}"), self.job
            )
            for rows in samples
        ]
        return parts[0] if len(parts) == 1 else np.vstack(parts)

    def under(self, view: ColumnMap | None, samples: list[Rows]) -> Opinion:
        slope, bias = self.pilot.calibration
        logits = self.values(self.ridge, samples, view)
        logits *= slope
        logits += bias
        return Opinion(Vote((Member(self.ridge, view, (), slope),), bias), logits)

    @cached_property
    def plain(self) -> Opinion:
        """Under the source's mix."""
        return self.under(self.moments.target_within_sight() if self.moments else None, self.samples)

    @cached_property
    def mix_if_unmoved(self) -> Array:
        return likeliest_mix(softmax(self.plain.logits), self.shares, self.pilot.prior)

    def unmoved(self, mix: Array) -> Opinion:
        """At most the class mix has changed."""
        return self.plain.plus(np.log(mix / self.pilot.prior))

    def moved(self, mix: Array) -> Opinion:
        """The features have moved, and the target has this mix."""
        if self.moments is None:
            return self.plain.plus(bias_toward(mix, self.plain.logits, self.shares))
        return self.under(self.moments.target_to(mix), self.samples).plus(np.log(mix / self.pilot.prior))

    @cached_property
    def mix_if_moved(self) -> Array:
        """Alternate between the predicted shares and the correction that they ask for."""
        if self.moments is None:
            return self.mix_if_unmoved
        prior, sample = self.pilot.prior, self.pilot.target.covering_sample(_ALTERNATING_ROWS, 0)
        mix = likeliest_mix(softmax(self.plain.logits), self.shares, prior, 1)
        for _ in range(_ALTERNATIONS - 1):
            logits = self.under(self.moments.target_to(mix), [sample]).logits
            mix = likeliest_mix(softmax(logits), sample.shares(), prior, 1)
        return mix


class Aligned(NamedTuple):
    """One account in which the features moved."""

    mix: Array
    ridge: Opinion
    opinion: Opinion  # the ladder's, with the spread of the source's logits
    ladder: Ladder
    source_view: ColumnMap | None
    first_rungs: tuple[Rung, ...]  # before the target's own labels drew them toward its clusters


class LadderAccounts:
    """The ladder under each class mix."""

    def __init__(
        self,
        ridges: RidgeAccounts,
        axes: Axes,
        points: Array,
        source: Rows,
        method: str,
        rounds: int,
        seed: int,
    ) -> None:
        """`points` are the coordinates of the ridges' samples, and `source` is a sample too."""
        self.ridges, self.axes, self.source, self.method, self.rounds = ridges, axes, source, method, rounds
        classes, random = len(ridges.pilot.prior), np.random.default_rng(seed)
        self.target = Landscape(points, ridges.shares, np.sqrt(axes.variances), classes, random)

    @cached_property
    def _unmoved_source(self) -> Array:
        return self.ridges.values(self.axes.map, [self.source])

    def ladder(self, view: ColumnMap | None, codes: Array, mix: Array) -> Ladder:
        points = self.ridges.values(self.axes.map, [self.source], view) if view else self._unmoved_source
        return Ladder(self.target, points, codes, self.source.shares(), mix, self.method)

    def opinion(self, ladder: Ladder, bias: Array) -> Opinion:
        found = Opinion(
            Vote((Member(self.axes.map, None, tuple(ladder.rungs)),), bias), ladder.scores() + bias
        )
        return blend([(self.ridges.pilot.spread / found.spread(self.ridges.shares), found)])

    def change_by_shape(self, same: Aligned) -> float:
        """How far the mix has moved, as both the classes' means and the shape of the scores have it."""
        prior, codes = same.mix, codes_of(self.source)
        if len(prior) > _SHAPED_CLASSES:
            return 0.0
        means = summing(codes, within_groups(codes, self.source.shares()), len(prior)) @ self._unmoved_source
        by_means = nearest_mixture(means @ means.T, np.zeros(len(prior)))
        by_shape = mix_by_shape(same.ladder.scores(same.first_rungs), self.ridges.shares, prior)
        return distance(np.median([prior, by_means, by_shape], axis=0), prior)

    def under(self, mix: Array) -> Aligned:
        ridge, moments = self.ridges.moved(mix), self.ridges.moments
        view = moments.source_within_sight(mix) if moments else None
        ladder = self.ladder(view, codes_of(self.source), mix)
        first = tuple(ladder.rungs)
        ladder.self_train(_ANCHOR * (ridge.logits - np.log(mix)), self.rounds)
        return Aligned(mix, ridge, self.opinion(ladder, np.log(mix)), ladder, view, first)


class Verdict(NamedTuple):
    opinion: Opinion
    mix: Array  # that the corrections assume
    accuracy: float  # to be expected
    aligned: Aligned | None = None


def unshifted(ridges: RidgeAccounts, known: Array | None) -> Verdict:
    """`known` is the target's class mix, if the user gave it."""
    mix = ridges.mix_if_unmoved if known is None else known
    opinion = ridges.unmoved(mix)
    return Verdict(opinion, mix, confidence(opinion.logits, ridges.shares))


def centring_suffices(
    pilot: Pilot, moments: ColumnMoments | None, mix: Array, random: np.random.Generator
) -> bool:
    if moments is None or pilot.target.count < _RETESTED_ROWS:
        return False
    return pilot.pvalue_under(moments.target_centred(mix), mix, random) > _RETEST_LEVEL


def merely_offset(ridges: RidgeAccounts, known: Array | None, random: np.random.Generator) -> Verdict | None:
    """If centring leaves no shift to be found, there is nothing to weigh."""
    pilot, mix = ridges.pilot, ridges.pilot.prior if known is None else known
    if ridges.moments is None or not centring_suffices(pilot, ridges.moments, mix, random):
        return None
    view = ridges.moments.target_centred(mix)
    opinion = ridges.under(view, ridges.samples).plus(np.log(mix / pilot.prior))
    return Verdict(opinion, mix, confidence(opinion.logits, ridges.shares))


def shifted(ridges: RidgeAccounts, ladders: LadderAccounts | None, known: Array | None) -> Verdict:
    prior, size = ridges.pilot.prior, 1 / (ridges.shares @ ridges.shares)
    mix, few = prior if known is None else known, LADDER_ROWS / (LADDER_ROWS + size)
    if ladders is None:
        ridge = ridges.moved(mix)
        return Verdict(
            ridge, mix, _accuracy(ridges, ridge, (1 - few / 2) * confidence(ridge.logits, ridges.shares))
        )
    chosen = same = ladders.under(mix)
    few = max(few * (few >= _SLIGHT), min(distance(mix, prior), 0.5))  # few classes give it little to align
    opinion, belief = blend([(1 - few, same.opinion), (few, same.ridge)]), 0.0
    if known is None and distance(ridges.mix_if_moved, prior) > 0:
        other = ladders.under(ridges.mix_if_moved)
        belief = _belief_that_mix_moved(ridges.pilot, ladders, same, other)
    if belief > 0.5:
        # Now the features may hardly have moved, so ridge regression on them as they are joins in.
        agreed = _agreed_mix(ridges.pilot, ridges.mix_if_unmoved)
        rest, unmoved = 2 * belief - 1, ridges.unmoved(np.maximum(agreed, _SLIGHT * prior))
        opinion = blend([(1 - rest / 2, other.opinion), (rest / 2, other.ridge), (rest, unmoved)])
    elif belief:
        opinion = blend([(1 - 2 * belief, opinion), (2 * belief, other.opinion)])
    if belief:
        chosen, mix = other if belief > 0.25 else same, mix + min(1, 2 * belief) * (other.mix - mix)
    groups = ridges.pilot.source.groups
    if len(ridges.samples) > 1 or (groups is not None and np.ptp(groups)):
        # Ridge regression errs less after seeing several domains, and labelled rows can mend it.
        plain = _RIDGE_SHARE * _agreement(ridges, ridges.plain, chosen.ridge)
        opinion = blend(
            [(1 - _RIDGE_SHARE - plain, opinion), (_RIDGE_SHARE, chosen.ridge), (plain, ridges.plain)]
        )
    agreement = _agreement(ridges, chosen.ridge, chosen.opinion)
    return Verdict(opinion, mix, _accuracy(ridges, chosen.ridge, agreement), chosen)


def _agreed_mix(pilot: Pilot, estimate: Array) -> Array:
    """Leaves the prior only as far as the fit of class means agrees, since each errs in its own way."""
    return np.median([pilot.prior, pilot.means.nearest_mixture(), estimate], axis=0)


def _belief_that_mix_moved(pilot: Pilot, ladders: LadderAccounts, same: Aligned, other: Aligned) -> float:
    """With classes missing, the source's mix cuts through the target's clusters, and the variance falls."""
    smoother = ladders.target.smoothness(other.opinion.logits) - ladders.target.smoothness(
        same.opinion.logits
    )
    if ladders.ridges.moments is None:
        # With no correction to test it against, a lean of the predictions may be the shift's doing.
        by_shape = np.interp(ladders.change_by_shape(same), *_BY_SHAPE)
        return float(max(by_shape, np.interp(smoother, *_BY_SMOOTHNESS)))
    change = distance(_agreed_mix(pilot, other.mix), pilot.prior)
    shrinking = np.log(pilot.means.variance(pilot.prior)) - np.log(pilot.means.variance())
    belief = _PER_AGREED_CHANGE * change + _PER_SMOOTHNESS * smoother - _DOUBT
    return float(np.clip(belief + _PER_SHRINKING * np.clip(shrinking / _FULL_SHRINKING, 0, 1), 0, 1))


def _agreement(ridges: RidgeAccounts, first: Opinion, second: Opinion) -> float:
    return float(ridges.shares @ (first.logits.argmax(axis=1) == second.logits.argmax(axis=1)))


def _accuracy(ridges: RidgeAccounts, corrected: Opinion, agreement: float) -> float:
    """A classifier's confidence says nothing under a shift, but its agreement with others does."""
    likely = _RIGHT_IF_AGREED * (2 * agreement + _agreement(ridges, ridges.plain, corrected)) / 3
    return min(likely, max(ridges.pilot.accuracy, confidence(corrected.logits, ridges.shares)))

"""What labelled target rows add to a classifier: a vote of their own, and fixed points for the ladder."""

from dataclasses import replace

import numpy as np

from .._operators.maps import KernelMap
from .._rows.labels import even_sample, indicators
from .._rows.rows import Rows, joined
from .._typing import Array
from .accounts import LadderAccounts, RidgeAccounts, Verdict
from .discriminant import RIDGE, spread, summing
from .pilot import Pilot
from .samples import codes_of, stepped
from .vote import Member, Opinion, Vote, blend, widened

_REHEARSALS, _REHEARSED_ROWS = 8, 256
_TAUGHT_SHARE = 0.2  # of the ladder's weight, for labelled rows that are fully believed
_ROUNDS = 3


def rehearsed_accuracy(pilot: Pilot, counts: Array, random: np.random.Generator) -> float:
    """What so many labelled rows of each class achieve by themselves, as seen on the source."""
    codes, gram, found = pilot.codes, pilot.source_gram, []
    counts = np.ceil(counts * min(1, _REHEARSED_ROWS / max(1, counts.sum())))
    counts = np.minimum(counts, np.bincount(codes) // 2)
    for _ in range(_REHEARSALS if counts.any() else 0):
        order = np.lexsort((random.random(len(codes)), codes))
        chosen = np.arange(len(codes)) - codes[order].searchsorted(codes[order]) < counts[codes[order]]
        taught, tested = order[chosen], order[~chosen]
        targets = indicators(codes[taught], len(counts))
        dual = np.linalg.solve(
            gram[np.ix_(taught, taught)] + RIDGE * np.eye(len(taught)), targets - targets.mean(axis=0)
        )
        right = (gram[np.ix_(tested, taught)] @ dual + targets.mean(axis=0)).argmax(axis=1) == codes[tested]
        found.append(np.average(right, weights=pilot.shares[tested]))
    return float(np.mean(found or [0]))


def with_stand_ins(ridges: RidgeAccounts, mix: Array, places: Array, labelled: Rows) -> Rows:
    """Source rows speak for the classes with no labelled row, which the others would otherwise take over."""
    counts, source = np.bincount(codes_of(labelled), minlength=places[-1] + 1), ridges.pilot.source
    lacking = np.flatnonzero(counts[places[codes_of(source)]] == 0)
    if not len(lacking):
        return labelled
    wanted = int(np.median(counts[counts > 0]) * np.count_nonzero(counts[places] == 0))
    chosen = lacking[even_sample(codes_of(source)[lacking], wanted, np.random.default_rng(0))]
    view = ridges.moments.source_onto_target(mix) if ridges.moments else None
    both = joined([ridges.samples[1].local(), stepped(source.take(chosen), view)])
    return replace(both, labels=np.append(codes_of(ridges.samples[1]), places[codes_of(source)[chosen]]))


def _centred(logits: Array) -> Array:
    return logits - logits.mean(axis=-1, keepdims=True)


def _odds(accuracy: float, classes: int) -> float:
    skill = float(np.clip((classes * accuracy - 1) / max(1, classes - 1), 0.02, 0.98))
    return skill / (1.1 - skill)


def taught(
    verdict: Verdict,
    ridges: RidgeAccounts,
    ladders: LadderAccounts | None,
    own: KernelMap,
    own_accuracy: float,
    places: Array,
) -> tuple[Opinion, float]:
    """The verdict's opinion after the labelled rows, over all classes, and its likely accuracy.

    `own` is a ridge regression on those rows alone, and `places` are the source's classes among all.
    """
    codes, classes, shares = codes_of(ridges.samples[1]), own.columns, ridges.shares
    before = verdict.opinion
    if len(places) < classes:  # a class that it does not know gets the mean logit
        members = tuple(member.then(_centred) for member in before.vote.members)
        vote = Vote(members, _centred(before.vote.bias)).widened(places, classes, 0.0)
        before = Opinion(vote, widened(_centred(before.logits), places, classes))
    logits = before.logits
    # Three right rows of four are added, so that a few labelled rows cannot condemn it.
    accuracy = (np.count_nonzero(logits[-len(codes) :].argmax(axis=1) == codes) + 3) / (len(codes) + 4)
    odds = _odds(own_accuracy, classes) / _odds(accuracy, classes)
    weight, size = odds / (1 + odds), ridges.pilot.spread if len(places) > 1 else 2.0

    # They have the whole say on a class that no source has, and less if stand-ins speak for some classes.
    weight *= len(np.unique(codes)) / classes
    scores = ridges.values(own, ridges.samples) - 1 / classes
    gains = np.where(np.isin(np.arange(classes), places), weight, 1.0) * size / spread(scores, shares)
    alone = Opinion(Vote((Member(own.then(lambda z: z * gains)),), -gains / classes), scores * gains)
    opinion = blend([((1 - weight) * size / before.spread(shares), before), (1, alone)])
    likely = max(accuracy, own_accuracy)
    if ladders is None or verdict.aligned is None:
        return opinion, likely

    mix = widened(verdict.mix, places, classes)
    ladder = ladders.ladder(verdict.aligned.source_view, places[codes_of(ladders.source)], mix)
    padding = len(shares) - len(codes)
    weights = np.append(np.zeros(padding), _TAUGHT_SHARE * weight * ridges.samples[1].shares())
    known = summing(np.append(np.zeros(padding, np.intp), codes), weights, classes)
    anchor = opinion.logits * (size / opinion.spread(shares))
    ladder.refine(2 * anchor, known)
    ladder.self_train(anchor, min(_ROUNDS, ladders.rounds), known)
    parts = [
        (weight, ladders.opinion(ladder, np.zeros(classes))),
        ((1 - weight) * size / opinion.spread(shares), opinion),
    ]
    return blend(parts), likely

"""A row's novelty: its distance from the nearest source rows, and how weakly any class claims it."""

from dataclasses import replace

import numpy as np

from .._operators.copies import gather
from .._ridge.function import Function, NearestRows, Term
from .._ridge.heads import Largest, NeighbourMean
from .._typing import Array
from .aligned import AlignedSource, Embedding
from .target import Target

_SOURCE_ROWS = 5  # the nearest, over which a row's distance is averaged
_CLAIM_WEIGHT = 2  # of a weak best class, where the distance has 1; each is in deviations over the target
_SURPLUS_WEIGHT = 2  # of a surplus of target rows, on the same scale
_OTHER_MIX = 0.25  # in total variation: by then a surplus of rows shows a known class that has grown
_SMOOTHED_OVER = 3  # target rows, over which a row's score is smoothed
_FADING = 0.02  # in cosine: further rows fade out over this
_REACH = 0.03  # in cosine: a source row's pull on a target row falls by e over this
_LEAST_PULL = 0.1  # keeps the logarithm of a row's pull from following noise
_SHARE_FLOOR = 0.01  # does the same for a class's share


def distance_from_source(target: Target) -> Function:
    """The function for a corrected row's distance from the nearest source rows, 1 for a typical row."""
    reference = target.reference
    spacing, rows = (
        reference.spacing_to(_SOURCE_ROWS),
        gather(reference.metric.kernel, [reference.rows], target.job),
    )
    unit = float(np.median(spacing) or spacing.max() or 1)
    return Function((Term(target.view, NearestRows(rows, _SOURCE_ROWS), weight=1 / unit),), np.zeros(1))


def unclaimed(
    embedding: Embedding, aligned: AlignedSource, indices: Array, claims: Array, moved: float
) -> Function:
    """The function that scores how weakly any class claims a row, in deviations about the target's mean.

    It counts a weak best class, for the row and for the rows around it, since a new class fills a region.
    While the mix has `moved` little, it also counts a surplus there of the target over the source.
    The function stores the target's rows at `indices`. `claims` are the answer's largest logits.
    """
    logits, points, mix = (
        embedding.logits(aligned.head)[indices],
        embedding.directions[-1][indices],
        aligned.mix,
    )
    shares, tops = embedding.shares[indices] / embedding.shares[indices].sum(), logits.max(axis=1)
    labels, step = logits.argmax(axis=1), 1 + len(aligned.shares) // 1024
    crowding = np.log((np.bincount(labels, shares, len(mix)) + _SHARE_FLOOR) / (mix + _SHARE_FLOOR))[labels]
    neglect = _neglect(points, shares, aligned.directions[::step], step * aligned.shares[::step])
    surplus = max(0, 1 - moved / _OTHER_MIX) * (_standardised(neglect) + _standardised(crowding))
    scores = _SURPLUS_WEIGHT * surplus - _standardised(tops) - _standardised(claims[indices])
    factor = _CLAIM_WEIGHT * _per_deviation(tops)
    claim = replace(embedding.term, heads=(aligned.head, Largest()), weight=-factor)
    around = replace(
        embedding.term,
        heads=(NeighbourMean(embedding.stretches[-1], points, scores, _SMOOTHED_OVER, _FADING),),
    )
    return Function((claim, around), np.full(1, factor * tops.mean()))


def _neglect(target: Array, shares: Array, source: Array, source_shares: Array) -> Array:
    """A score, (target rows,), that is high for the rows that few source rows are nearest to."""
    pulls = target @ source.T
    pulls = np.exp((pulls - pulls.max(axis=0)) / _REACH)
    return -np.log(_LEAST_PULL + pulls @ (source_shares / (shares @ pulls)))


def _standardised(values: Array) -> Array:
    return (values - values.mean()) * _per_deviation(values)


def _per_deviation(values: Array) -> float:
    """1 over the deviation, or 0 for values that differ by round-off alone."""
    return 1 / deviation if (deviation := float(values.std())) > 1e-9 else 0.0

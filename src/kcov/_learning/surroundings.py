"""What the target's own rows say of a place among them. A new class fills a region, and not one row."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .._typing import Array, Tensor

_NEAREST = 3
_FADING = 0.02  # in cosine: the next rows fade out over this, so that round-off cannot swap a neighbour
_REACH = 0.03  # in cosine: a source row's pull on a target row falls by e over this
_LEAST_PULL, _LEAST_SHARE = 0.1, 0.01  # keep the logarithms below from following noise


@dataclass(frozen=True, eq=False)
class Surroundings:
    """A score for each row of a sample, which lies on the unit sphere."""

    points: Array
    scores: Array

    def around(self, points: Array) -> Array:
        """The mean score of the nearest rows, as one column."""
        weights, place = points @ self.points.T, max(0, len(self.points) - _NEAREST)
        weights -= np.partition(weights, place, axis=1)[:, place, None] - _FADING
        np.clip(weights, 0, _FADING, out=weights)
        return (weights @ self.scores / weights.sum(axis=1))[:, None]

    def on_device(self, put: Callable[[Array], Tensor]) -> Callable[[Tensor], Tensor]:
        sample, scores = put(self.points), put(self.scores[:, None])

        def around(points: Tensor) -> Tensor:
            weights = points @ sample.T
            weights -= weights.topk(min(_NEAREST, len(sample)))[0][:, -1:] - _FADING
            weights.clamp_(0, _FADING)
            return weights @ scores / weights.sum(1, keepdim=True)

        return around

    def is_sound(self) -> bool:
        shaped = self.points.ndim == 2 and self.scores.shape == self.points.shape[:1]
        return shaped and self.points.size > 0 and bool(np.abs(self.points).max() < 1.001)


def neglect(target: Array, shares: Array, source: Array, source_shares: Array) -> Array:
    """How little of the source each target row gets, if each source row goes to those nearest to it."""
    pulls = target @ source.T
    pulls -= pulls.max(axis=0)
    pulls /= _REACH
    np.exp(pulls, out=pulls)
    return -np.log(_LEAST_PULL + pulls @ (source_shares / (shares @ pulls)))


def crowding(labels: Array, shares: Array, mix: Array) -> Array:
    """How far each row's class has outgrown its share: a new class swells the one that it resembles."""
    return np.log((np.bincount(labels, shares, len(mix)) + _LEAST_SHARE) / (mix + _LEAST_SHARE))[labels]

"""Weighted means and covariances that add over tiles, threads and workers."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._runtime.records import stored_as
from .._typing import Array
from .lapack import add_second_moment
from .symmetric import make_symmetric

SINGLE_RUN = 8192  # rows summed in float32 before the sum moves to float64


@stored_as("Moments")
@dataclass(frozen=True, eq=False)
class Moments:
    """The total weight, mean and covariance of some rows. Adding two pools their rows."""

    weight: float
    mean: Array
    covariance: Array

    def __add__(self, other: "Moments") -> "Moments":
        if not (self.weight and other.weight):
            return self if self.weight else other
        weight, gap = self.weight + other.weight, other.mean - self.mean
        share = other.weight / weight
        covariance = (1 - share) * self.covariance
        for start in range(0, len(gap), 64):  # in strips, to need no further matrix
            part = slice(start, start + 64)
            covariance[part] += share * (other.covariance[part] + np.outer((1 - share) * gap[part], gap))
        return Moments(weight, self.mean + share * gap, covariance)


def moments_of(values: Array, weights: Array) -> Moments:
    mean = weights @ values
    centred = values - mean
    return Moments(1.0, mean, (centred.T * weights) @ centred)


class RunningSums:
    """Running moments of tiles, summed about the first one's mean so that the covariance does not cancel."""

    def __init__(self, width: int) -> None:
        self._weight, self._origin = 0.0, np.zeros(width)
        self._first, self._second = np.zeros(width), np.zeros((width, width))
        self._run: Any = self._second  # the latest rows' sums, in their own precision
        self._run_rows = 0

    def add_tile(self, tile: Any, weights: Array) -> None:
        """Add a tile's rows, and overwrite it. The weights are in its precision."""
        weight = float(weights.sum(dtype=np.float64))
        if not weight:
            return
        if not self._weight:
            self._begin(tile, weights, weight)
        self._weight += weight
        self._add(tile, weights)
        self._run_rows += len(weights)
        if self._run_rows >= SINGLE_RUN:
            self._flush()
            self._run_rows = 0

    def _begin(self, tile: Any, weights: Array, weight: float) -> None:
        self._origin = weights @ tile / weight
        if tile.dtype == np.float32:
            self._run = np.zeros(self._second.shape, np.float32)

    def _add(self, tile: Any, weights: Array) -> None:
        tile -= self._origin
        self._first += weights @ tile
        if (weights != 1).any():
            tile *= np.sqrt(weights)[:, None]
        add_second_moment(tile, self._run)

    def _flush(self) -> None:
        if self._run is not self._second:
            self._second += self._run
            self._run.fill(0)

    def finish(self) -> Moments:
        if self._weight:
            self._flush()
        self._run = covariance = self._second
        shift = self._first / (self._weight or 1)
        for start in range(0, len(shift), 64):
            part, stop = slice(start, start + 64), start + 64
            strip = covariance[part, :stop]
            strip /= self._weight or 1
            strip -= np.outer(shift[part], shift[:stop])
        make_symmetric(covariance)
        return Moments(self._weight, self._origin + shift, covariance)

"""Clusters of the source, which stand in for the classes that nobody labelled."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._learning.corrections import class_sums
from .._learning.priors import likeliest_mix, mix_beside_drift, shrunk
from .._linalg.symmetric import power
from .._typing import Array

AXES, OTHER_AXES = 30, 34
_ROWS_A_CLUSTER, _MOST_CLUSTERS, _TURNS = 30, 24, 8


def projection(values: Array, random: np.random.Generator) -> Array:
    """Axes that roughly keep the distances between rows, (columns, at most 64).

    The principal ones come first. Random mixtures of the rest follow, since a drift shows best where rows
    vary least.
    """
    centred, width = values - values.mean(axis=0), values.shape[1]
    if width <= AXES + OTHER_AXES:
        return np.linalg.eigh(centred.T @ centred)[1][:, ::-1]
    axes, others = np.split(random.standard_normal((width, AXES + OTHER_AXES)), [AXES], axis=1)
    for _ in range(3):
        axes = np.linalg.qr(centred.T @ (centred @ axes))[0]
    return np.hstack([axes, (others - axes @ (axes.T @ others)) / np.sqrt(OTHER_AXES)])


def _closeness(points: Array, means: Array) -> Array:
    """Minus half the squared distances, (points, means), up to a constant in each row."""
    return points @ means.T - (means**2).sum(axis=1) / 2


def _means(points: Array, labels: Array) -> Array:
    return class_sums(labels, 1 / np.bincount(labels)[labels]) @ points


def _even(points: Array) -> Array:
    return np.full(len(points), 1 / len(points))


@dataclass(frozen=True, eq=False)
class Clusters:
    points: Array  # the source's, on the axes of a `projection`
    labels: Array

    @staticmethod
    def of(points: Array, random: np.random.Generator) -> "Clusters":
        """The clusters of the points, by k-means on the principal axes."""
        count, leading = np.clip(len(points) // _ROWS_A_CLUSTER, 1, _MOST_CLUSTERS), points[:, :AXES]
        means = leading[random.choice(len(points), count, replace=False)]
        for _ in range(_TURNS):
            labels = np.unique(_closeness(leading, means).argmax(axis=1), return_inverse=True)[1]
            means = _means(leading, labels)
        return Clusters(points, labels)

    @cached_property
    def prior(self) -> Array:
        return np.bincount(self.labels) / len(self.labels)

    @cached_property
    def _whitening(self) -> Array:
        within = self.residuals(self.points)[:, :AXES]
        return power(shrunk(within.T @ within / len(within)), -0.5)

    @cached_property
    def _centres(self) -> Array:
        return _means(self.points, self.labels)

    def residuals(self, points: Array) -> Array:
        """Each point less the nearest cluster's mean, (points, axes)."""
        return points - self._centres[_closeness(points[:, :AXES], self._centres[:, :AXES]).argmax(axis=1)]

    def assigned_mix(self, points: Array) -> Array:
        """The clusters' shares among points that were measured as the source's were, (clusters,)."""
        logits = _closeness(points[:, :AXES] @ self._whitening, self._centres[:, :AXES] @ self._whitening)
        return likeliest_mix(logits, _even(points), self.prior)

    def drifted_mix(self, points: Array) -> Array:
        """The clusters' shares among points that may have drifted too, (clusters,)."""
        source = self.points[:, :AXES]
        return mix_beside_drift(source, self.labels, _even(source), points[:, :AXES], _even(points)).mix

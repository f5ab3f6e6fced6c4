"""The covariance of a domain that comes after the fit, and so has landmarks of its own."""

import numpy as np

from .._linalg.operator_functions import OperatorFunction
from .._operators.maps import KernelMap
from .._operators.moments import score_moments
from .._typing import Array
from .covariance import Axes, Coordinates, Directions
from .landmarks import LandmarkCovariance


class AddedCovariance(LandmarkCovariance):
    """An added domain's covariance S. The target's directions come as maps, and meet S only in its span."""

    def _inside(self, scoring: KernelMap) -> Array:
        values = scoring.on(self.features.support, self._job) + scoring.offset
        whitening = self.features.whitening
        return values if whitening is None else whitening.T @ values

    def overlap(self, axes: Axes, count: int) -> tuple[Coordinates, Array, Array]:
        variances, vectors = self._top(count)
        return self.project(axes)[0], variances, (vectors @ self._inside(axes.map)).T

    def apply(self, function: OperatorFunction, directions: Directions) -> Coordinates:
        """The coordinates along g(S) = g(0) + (g(S) - g(0)), whose second part is zero outside the span."""
        (scoring, lengths), at_zero = directions, function(np.zeros(1))
        inside = Directions(self._inside(scoring), lengths)
        inner = self._along(self._times(lambda values: function(values) - at_zero, inside)).base
        outer = scoring.then(lambda z: z * (lengths * at_zero))
        mean = score_moments(outer, self._rows, self._job).mean
        return Coordinates(KernelMap((*outer.terms, *inner.terms), outer.offset + mean + inner.offset))

"""A whole covariance, rebuilt at a cost of N^3 from the rows that an exact fit has stored."""

from typing import Any, NamedTuple

import numpy as np

from .._linalg.lapack import top_pairs
from .._linalg.operator_functions import OperatorFunction, resolvent_values
from .._linalg.symmetric import centre_in_place, product
from .._operators.kernels import Batch
from .._operators.maps import KernelMap, Term
from .._runtime.resources import Job
from .._typing import Array
from .covariance import Coordinates, Directions


class StoredCovariance(NamedTuple):
    support: Batch  # in float64
    shares: Array
    job: Job

    def root(self) -> Directions:
        """A square root of the covariance: the centred rows, times the roots of their weights."""
        return Directions(self, np.sqrt(self.shares))

    def apply(self, function: OperatorFunction, directions: Directions) -> Coordinates:
        """The coordinates along function(S) directions, for the root of another stored covariance."""
        other, lengths = directions
        gram = self.support.against(self.support)
        centre_in_place(gram, self.shares)
        variances, vectors = top_pairs(gram, len(gram))
        del gram
        vectors *= np.sqrt(self.shares)
        vectors -= np.outer(vectors.sum(axis=1), self.shares)  # now V' J
        cross = self.support.against(other.support)
        cross -= (cross @ other.shares)[:, None]
        cross *= lengths
        cross = product(vectors, cross)
        cross *= resolvent_values(*function.resolvents(100 * variances[0]), variances)[:, None]
        inner = product(vectors.T, cross)
        del vectors, cross

        gains = lengths * function(np.zeros(1))
        outer = np.outer(-other.shares, gains)
        outer[np.diag_indices(len(outer))] += gains
        terms = Term(other.support, outer), Term(self.support, inner)
        towards_mean = KernelMap.of(self.support, self.shares[:, None])
        mean: Any = sum(towards_mean.on(term.support, self.job)[:, 0] @ term.coefficients for term in terms)
        return Coordinates(KernelMap(terms, mean))

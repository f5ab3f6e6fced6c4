"""The fitted state of a model with principal axes: an `Alignment`, or a `Stream` that is not solved yet."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._inputs.rows import Rows
from .._linalg.moments import Moments
from .._operators.copies import Reservoir
from .._operators.kernels import Batch
from .._operators.maps import KernelMap
from .._runtime.records import stored_as
from .._solvers.covariance import Covariance
from .._solvers.features import Features
from .._solvers.landmarks import FiniteCovariance
from .._solvers.request import Setup
from .._typing import Array
from .offsets import Place
from .recipe import Recipe, index_of_name


@stored_as("Part")
@dataclass(frozen=True, eq=False)
class Part:
    """One domain of a stream: a reservoir until the landmarks are fixed, and moments from then on."""

    name: Any
    count: int = 0  # of rows with a weight
    reservoir: Reservoir | None = None
    moments: Moments | None = None
    outside: float = 0.0  # the variance that the landmarks do not span
    translation: Array | None = None
    place: Place | None = None  # of the dense, centred rows that have been summed

    @staticmethod
    def of(name: Any, rows: Rows, covariance: Covariance) -> "Part | None":
        """The part that a fit leaves, or None if it has not summed this domain's moments."""
        if not isinstance(covariance, FiniteCovariance) or (moments := covariance.summed) is None:
            return None
        outside = float(moments.covariance.trace()) * (1 / max(covariance.captured, 1e-9) - 1)
        return Part(name, rows.weighted_count, None, moments, outside, rows.translation)


@stored_as("Stream")
@dataclass(frozen=True, eq=False)
class Stream:
    """What a model keeps of the batches that it has seen. It does not grow with them."""

    setup: Setup  # its kernel is unresolved until the landmarks are chosen
    recipe: Recipe
    parts: tuple[Part, ...]  # the sources, then the target
    features: Features | None = None
    landmarks: int = 1  # how many to choose
    seed: int = 0
    place: Place | None = None  # the target's, when the features were fixed

    @property
    def tracks_places(self) -> bool:
        """Whether to keep each domain's running mean, to warn if it drifts from the one that was centred."""
        return self.recipe.center and self.setup.layout.storage == "dense"

    def placed(self, places: list[Place | None]) -> "Stream":
        """The stream with the `Place` of each domain, as a fit leaves it."""
        parts = tuple(replace(part, place=place) for part, place in zip(self.parts, places, strict=True))
        return replace(self, parts=parts if self.tracks_places else self.parts, place=places[-1])

    def is_valid(self) -> bool:
        size = 0 if self.features is None else self.features.support.count
        return (
            self.landmarks > 0
            and self.seed >= 0
            and self.recipe.aligns == (len(self.parts) > 1)
            and all(
                (part.moments is not None) == bool(size and part.count)
                and (part.reservoir is not None) == bool(part.count and not size)
                and (
                    part.moments is None
                    or (part.moments.mean.shape, part.moments.covariance.shape) == ((size,), (size, size))
                )
                for part in self.parts
            )
        )


@stored_as("Domain")
@dataclass(frozen=True, eq=False)
class AlignedDomain:
    """One fitted domain, with the map from its rows to the shared coordinates."""

    name: Any  # "source", "target", or a group's label
    map: KernelMap
    captured: float
    mean: Array | None = None  # in feature space, as coefficients over the map's last support
    translation: Array | None = None  # of its rows before the map, as in `Rows`
    # For KWC on landmarks: a source's map without truncation, for the block `ss`, or the target's root
    # covariance, from which that is made. The exact solver rebuilds both from the support and `mean`.
    untruncated: KernelMap | None = None

    @property
    def support(self) -> Batch:
        return self.map.terms[-1].support

    def is_valid(self) -> bool:
        return isinstance(self.name, Hashable) and (
            self.mean is None or self.mean.shape == (self.support.count,)
        )


@stored_as("Alignment")
@dataclass(frozen=True, eq=False)
class Alignment:
    """Each domain's map onto the target's axes. A model replaces it whole or not at all."""

    setup: Setup
    domains: tuple[AlignedDomain, ...]  # the sources, then the target
    variances: Array
    rho: float
    noise: float = 0.0  # the part of each variance that the factor model takes off
    recipe: Recipe | None = None  # format 1 has none
    place: Place | None = None  # the target's
    stream: Stream | None = None  # from which partial_fit can go on

    @property
    def target(self) -> AlignedDomain:
        return self.domains[-1]

    @property
    def eigenvalues(self) -> Array:
        single = self.setup.layout.single and self.variances[-1] > 1e-37 and self.variances[0] < 1e38
        return self.variances.astype(np.float32 if single else np.float64)

    def domain(self, name: object) -> AlignedDomain:
        return self.domains[index_of_name(name, [domain.name for domain in self.domains])]

    def is_valid(self) -> bool:
        shapes, sources = {(domain.map.columns,) for domain in self.domains}, self.domains[:-1]
        weights = [domain.mean for domain in self.domains if domain.mean is not None]
        regular = self.rho > 0 and min(map(np.min, weights)) > 0 if len(weights) > 1 else self.rho >= 0
        widths = {domain.untruncated.columns for domain in self.domains if domain.untruncated}
        names = {domain.name for domain in self.domains}
        named = self.target.name == "target" and len(names) == len(self.domains)
        whole = (
            self.target.mean is not None
            and len(widths) < 2
            and (self.recipe is None or self.recipe.aligns == bool(sources))
        )
        return shapes == {self.variances.shape} and named and regular and whole

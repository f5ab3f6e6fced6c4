"""What a model keeps of the batches that it has seen. It does not grow with them."""

from dataclasses import dataclass, replace
from typing import Any

from .._inputs.rows import Rows
from .._linalg.moments import Moments
from .._operators.reservoir import Reservoir
from .._solvers.covariance import Covariance
from .._solvers.features import Features
from .._solvers.landmarks import FiniteCovariance
from .._solvers.request import Setup
from .._typing import Array
from .offsets import Place
from .recipe import Recipe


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


@dataclass(frozen=True, eq=False)
class Stream:
    setup: Setup  # its kernel is as asked until the features are fixed
    recipe: Recipe
    parts: tuple[Part, ...]  # the sources, then the target
    features: Features | None = None
    landmarks: int = 1  # how many to choose
    seed: int = 0
    place: Place | None = None  # the target's, when the features were fixed

    @property
    def tracks_places(self) -> bool:
        """Whether later batches could show that the rows on which it was centred were no fair sample."""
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

"""What an alignment was asked to do, and the names of its domains."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._runtime.records import stored_as
from .._solvers.request import Request
from .formulas import COVARIANCES, METHODS


@stored_as("Recipe")
@dataclass(frozen=True)
class Recipe:
    """The method and its settings, which `add_domain` and `partial_fit` apply again."""

    method: str  # a key of METHODS, or for one domain alone "factor" or "mle"
    count: int  # of components
    rho: float | None
    center: bool
    default_gamma: bool
    keep_zeros: bool = False  # whether centring stops short, so that sparse rows stay sparse

    @property
    def aligns(self) -> bool:
        return self.method in METHODS

    def applied_to(self, request: Request) -> Request:
        source_extent = METHODS[self.method].source_extent if self.aligns else "scores"
        return replace(request, count=self.count, rho=self.rho, source_extent=source_extent)

    def is_valid(self) -> bool:
        return (self.aligns or self.method in COVARIANCES) and self.count > 0 and (self.rho or 0) >= 0


def index_of_name(name: object, names: Sequence[Any], argument: str = "domain") -> int:
    if not isinstance(name, Hashable) or name not in names:
        more = f" and {len(names) - 30} more" if len(names) > 30 else ""
        known = ", ".join(map(repr, names[-30:]))
        raise ValueError(f"{argument} must be one of {known}{more}, but is {name!r}")
    return names.index(name)


def plain_name(name: Any, argument: str) -> Any:
    """A source's name, as a Python value."""
    name = name.item() if isinstance(name, np.generic) and name.dtype.kind not in "mM" else name
    if name is None or not isinstance(name, Hashable) or name != name:
        raise ValueError(f"{argument} must be text or a number, but is {name!r}")
    if name == "target":
        raise ValueError(f'{argument} cannot name a source "target", which stands for the target domain')
    return name

"""The fitted state of a model with principal axes, as one value that is replaced whole or not at all."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._operators.kernels import Batch
from .._operators.maps import KernelMap
from .._solvers.request import Setup
from .._typing import Array
from .offsets import Place
from .recipe import Recipe, index_of_name
from .stream import Stream


@dataclass(frozen=True, eq=False)
class Domain:
    name: Any  # "source", "target", or a group's label
    map: KernelMap
    captured: float
    mean: Array | None = None  # in feature space, as coefficients over the map's last support
    translation: Array | None = None  # see Rows
    # KWC's b(x), unless it is rebuilt from the support and `mean`. For the target, the root that b lies on.
    untruncated: KernelMap | None = None

    @property
    def support(self) -> Batch:
        return self.map.terms[-1].support

    def is_valid(self) -> bool:
        return isinstance(self.name, Hashable) and (
            self.mean is None or self.mean.shape == (self.support.count,)
        )


@dataclass(frozen=True, eq=False)
class Alignment:
    setup: Setup
    domains: tuple[Domain, ...]  # the sources, then the target
    variances: Array
    rho: float
    noise: float = 0.0  # the part of each variance that the factor model takes off
    recipe: Recipe | None = None  # format 1 has none
    place: Place | None = None  # the target's
    stream: Stream | None = None  # from which partial_fit can go on

    @property
    def target(self) -> Domain:
        return self.domains[-1]

    @property
    def eigenvalues(self) -> Array:
        single = self.setup.layout.single and self.variances[-1] > 1e-37 and self.variances[0] < 1e38
        return self.variances.astype(np.float32 if single else np.float64)

    def domain(self, name: object) -> Domain:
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

"""What a fit of principal axes leaves behind, as one value that is replaced whole or not at all."""

from dataclasses import dataclass

import numpy as np

from .._operators.kernels import Batch
from .._operators.maps import KernelMap
from .._runtime import checks
from .._solvers.request import Setup
from .._typing import Array


@dataclass(frozen=True, eq=False)
class Domain:
    name: str
    map: KernelMap
    captured: float
    mean: Array | None = None  # in feature space, as coefficients over the map's last support
    translation: Array | None = None  # see Rows
    untruncated: KernelMap | None = None  # KWC's b(x), unless it is rebuilt from the support and `mean`

    @property
    def support(self) -> Batch:
        return self.map.terms[-1].support

    def is_sound(self) -> bool:
        return self.mean is None or self.mean.shape == (self.support.count,)


@dataclass(frozen=True, eq=False)
class Alignment:
    setup: Setup
    domains: tuple[Domain, ...]  # the sources, then the target
    variances: Array
    rho: float
    noise: float = 0.0  # the part of each variance that the factor model takes off

    @property
    def target(self) -> Domain:
        return self.domains[-1]

    @property
    def eigenvalues(self) -> Array:
        single = self.setup.layout.single and self.variances[-1] > 1e-37 and self.variances[0] < 1e38
        return self.variances.astype(np.float32 if single else np.float64)

    def domain(self, name: object) -> Domain:
        known = {domain.name: domain for domain in self.domains}
        return known[checks.one_of(name, "domain", known)]

    def is_sound(self) -> bool:
        shapes = {(domain.map.columns,) for domain in self.domains}
        rebuilt = any(domain.mean is not None for domain in self.domains[:-1])
        named = self.target.name == "target" and all(d.name == "source" for d in self.domains[:-1])
        regular = (
            self.rho > 0 and all(d.mean is None or d.mean.min() > 0 for d in self.domains)
            if rebuilt
            else self.rho >= 0
        )
        return shapes == {self.variances.shape} and self.target.mean is not None and named and regular

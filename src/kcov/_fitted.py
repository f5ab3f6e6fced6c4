"""Everything that a fit leaves behind, as one value that is replaced whole or not at all."""

from dataclasses import dataclass, field

from ._kernels import Batch, Kernel
from ._products import KernelMap
from ._rows import Layout
from ._typing import Array


@dataclass(frozen=True, eq=False)
class Fitted:
    layout: Layout
    solver: str
    maps: dict[str, KernelMap]  # "target", and "source" if there is one; all on one support
    numbers: dict[str, float] = field(default_factory=dict)
    arrays: dict[str, Array] = field(default_factory=dict)

    @property
    def support(self) -> Batch:
        return self.maps["target"].support

    @property
    def kernel(self) -> Kernel:
        return self.support.kernel

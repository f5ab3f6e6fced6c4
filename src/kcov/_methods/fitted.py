"""Everything that a fit leaves behind, as one value that is replaced whole or not at all."""

from dataclasses import dataclass, replace

from .._operators.kernels import Batch, Kernel
from .._operators.products import KernelMap
from .._rows.opening import open_like
from .._rows.rows import Layout, Rows
from .._solvers.request import Problem
from .._typing import Array, Chunk, Data


@dataclass(frozen=True, eq=False)
class Fitted:
    layout: Layout
    solver: str
    maps: dict[str, KernelMap]  # "target", and "source" if there is one; all on one support
    numbers: dict[str, float]
    arrays: dict[str, Array]
    given_landmarks: Chunk | None

    @staticmethod
    def of(
        problem: Problem, solver: str, target: KernelMap, numbers: dict[str, float], arrays: dict[str, Array]
    ) -> "Fitted":
        if problem.source is not None and problem.source.translation is not None:
            arrays["source_translation"] = problem.source.translation
        given = problem.landmarks.data if isinstance(problem.landmarks, Rows) else None
        return Fitted(problem.target.layout, solver, {"target": target}, numbers, arrays, given)

    @property
    def support(self) -> Batch:
        return self.maps["target"].support

    @property
    def kernel(self) -> Kernel:
        return self.support.kernel

    def open(self, data: Data, name: str, domain: str) -> Rows:
        """New rows, as the fit saw those of their domain."""
        rows, translation = open_like(self.layout, data, name), self.arrays.get(f"{domain}_translation")
        return rows if translation is None else replace(rows, translation=translation)

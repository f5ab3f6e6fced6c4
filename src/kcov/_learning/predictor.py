"""A fitted learner and its one evaluator. It says what to compute, and nothing of how that was found."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from .._inputs import chunks
from .._inputs.rows import Rows
from .._operators.kernels import Batch
from .._operators.maps import KernelMap
from .._operators.ops import Ops
from .._operators.rowwise import map_rows
from .._runtime.memory import MemoryEstimate
from .._runtime.resources import Job
from .._runtime.tiling import SPARSE_ENTRY
from .._solvers.request import Setup
from .._typing import Array, Chunk, Data
from .heads import Head, NeighbourMean
from .report import Diagnostics
from .steps import HOST, Steps, appended, through

NEVER = -1e4  # the logit of a class that cannot occur


@dataclass(frozen=True, eq=False)
class NearestRows:
    """The mean distance in feature space to the `count` nearest rows of a sample, as one column."""

    sample: Batch
    count: int

    @cached_property
    def _lengths(self) -> Array:
        return self.sample.diagonal()

    def evaluate(self, chunk: Chunk, ops: Ops) -> Data:
        batch = ops.batch(self.sample.kernel, chunk)
        squares = ops.constant(self._lengths) - 2 * ops.tile(batch, self.sample)
        nearest = ops.smallest(squares, min(self.count, self.sample.count)) + batch.diagonal()[:, None]
        return (nearest.clip(0, None) ** 0.5).mean(1)[:, None]


@dataclass(frozen=True, eq=False)
class Term:
    """One term of a function: x -> weight * heads(body(steps(x)))."""

    steps: Steps
    body: KernelMap | NearestRows
    heads: tuple[Head, ...] = ()
    weight: float = 1.0

    def evaluate(self, chunk: Chunk, ops: Ops) -> Data:
        return self.finish(ops.put(self.body.evaluate(through(self.steps, chunk, ops), ops), np.float64), ops)

    def finish(self, values: Data, ops: Ops = HOST) -> Data:
        """The term's values, given those of its body."""
        for head in self.heads:
            values = head(values, ops)
        return self.weight * values


@dataclass(frozen=True, eq=False)
class Function:
    """A function of rows: x -> bias + the sum of the terms."""

    terms: tuple[Term, ...]
    bias: Array

    def evaluate(self, chunk: Chunk, ops: Ops) -> Data:
        total = ops.zeros((chunks.length(chunk), len(self.bias))) + ops.constant(self.bias)
        for term in self.terms:
            total += term.evaluate(chunk, ops)
        return total

    def cost(self, rows: Rows) -> tuple[MemoryEstimate, dict[str, Any]]:
        """The memory for one row, and the other arguments that `map_rows` and `sum_rows` plan by."""
        terms = self.terms
        maps = [term.body for term in terms if isinstance(term.body, KernelMap)]
        samples = [term.body.sample for term in terms if isinstance(term.body, NearestRows)]
        points = [
            len(head.points) for term in terms for head in term.heads if isinstance(head, NeighbourMean)
        ]
        need = steps_memory(rows, *(term.steps for term in terms)) + MemoryEstimate(
            scores=48 * max([len(self.bias), *(scoring.columns for scoring in maps)]),
            distances=32 * max([0, *points, *(sample.count for sample in samples)]),
        )
        return need, {"maps": maps, "cost": sum(sample.count * sample.cost for sample in samples)}

    def apply(
        self,
        rows: Rows,
        job: Job,
        stage: str = "",
        last: Callable[[Data, Ops], Data] | None = None,
        width: int | None = None,
        out: Data = None,
    ) -> Data:
        """The values, (rows, outputs), or what `last` makes of them, (rows, width). Lazy if the rows are."""
        need, more = self.cost(rows)
        function = partial(_evaluated, self, last)
        return map_rows(rows, job, function, width or len(self.bias), need, stage=stage, out=out, **more)

    def values(self, rows: Rows, job: Job) -> Array:
        """Its values for local rows, (rows, outputs), in float64 on the host."""
        return self.apply(rows, job, out=np.empty((rows.count, len(self.bias))))


def _evaluated(function: Function, last: Callable[[Data, Ops], Data] | None, chunk: Chunk, ops: Ops) -> Data:
    values = function.evaluate(chunk, ops)
    return values if last is None else last(values, ops)


def steps_memory(rows: Rows, *chains: Steps) -> MemoryEstimate:
    """The memory that any of these chains of steps takes for one row."""
    if rows.layout.storage == "sparse":
        filled = max([0, *(len(step.columns) for steps in chains for step in steps)])
        return MemoryEstimate(changed_rows=SPARSE_ENTRY * (filled + rows.entries(16) // 16) * any(chains))
    return MemoryEstimate(
        changed_rows=64 * (rows.layout.width + max([0, *map(appended, chains)])) * any(chains)
    )


@dataclass(frozen=True, eq=False)
class Domain:
    """All that a learner computes for the rows of one domain."""

    scores: Function  # logits, or the predicted numbers
    novelty: Function | None = None
    coordinates: Function | None = None  # the classifier's `transform`
    correction: Steps = ()  # the regressor's
    errors: Array | None = None  # the sizes of the regressor's held-out errors, ascending for each output


@dataclass(frozen=True, eq=False)
class Classes:
    """The classifier's labels, and its attributes that describe the target."""

    labels: Data
    target_mix: Array
    adapted: bool
    shift_pvalue: float
    shift_ratios: Array


@dataclass(frozen=True, eq=False)
class Predictor:
    """A fitted learner: its functions for each domain, and the numbers behind its report."""

    setup: Setup
    names: Data  # of the sources, as a tuple; empty without source_groups
    domains: tuple[Domain, ...]  # the sources, then the target
    diagnostics: Diagnostics | None  # format 1 has none
    classes: Classes | None = None  # None for a regression
    flat: bool = False  # whether a regression's y_source had one dimension

"""A stored function of rows: a sum of terms, each of column steps, a kernel map and heads."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from .._columns.steps import Steps, appended, through, within
from .._inputs import chunks
from .._inputs.rows import Layout, Rows
from .._operators.kernels import Batch
from .._operators.maps import KernelMap
from .._operators.ops import HOST, Ops
from .._operators.rowwise import map_rows
from .._runtime.memory import MemoryEstimate
from .._runtime.records import stored_as
from .._runtime.resources import Job
from .._runtime.tiling import SPARSE_ENTRY
from .._typing import Array, Chunk, Data
from .heads import Head, NeighbourMean, finished


@stored_as("NearestRows")
@dataclass(frozen=True, eq=False)
class NearestRows:
    """The mean distance in feature space to the `count` nearest rows of a sample, as one column."""

    sample: Batch
    count: int

    columns = 1

    @cached_property
    def _lengths(self) -> Array:
        return self.sample.diagonal()

    def evaluate(self, chunk: Chunk, ops: Ops) -> Data:
        batch = ops.batch(self.sample.kernel, chunk)
        squares = ops.constant(self._lengths) - 2 * ops.tile(batch, self.sample)
        nearest = ops.smallest(squares, min(self.count, self.sample.count)) + batch.diagonal()[:, None]
        return (nearest.clip(0, None) ** 0.5).mean(1)[:, None]

    def is_valid(self) -> bool:
        return self.count > 0


@stored_as("LevelEffects")
@dataclass(frozen=True, eq=False)
class LevelEffects:
    """The sum over some columns of the effect of each cell's level: a linear map of their indicators."""

    owners: Array  # the columns
    sizes: Array  # how many levels each has
    effects: Array  # (levels, outputs): for each column a row of zeros for any other cell, then its levels'

    @property
    def columns(self) -> int:
        return self.effects.shape[1]

    def places(self, chunk: Chunk, ops: Ops = HOST) -> Data:
        """The row of `effects` for each cell, (rows, owners)."""
        codes = ops.put(chunk[:, ops.constant(self.owners)], np.float64)
        known = (codes >= 0) & (codes < ops.constant(self.sizes))
        return ops.put(ops.xp.where(known, codes + 1, 0), np.int64) + ops.constant(self.starts)

    @cached_property
    def starts(self) -> Array:
        return np.cumsum(self.sizes + 1) - self.sizes - 1

    def evaluate(self, chunk: Chunk, ops: Ops) -> Data:
        effects = ops.constant(self.effects)
        return sum(effects[places] for places in self.places(chunk, ops).T)

    def fits(self, layout: Layout) -> bool:
        owners, sizes = self.owners, self.sizes
        shaped = (
            owners.ndim == 1 and owners.shape == sizes.shape and owners.dtype.kind == sizes.dtype.kind == "i"
        )
        inside = shaped and owners.size > 0 and min(*owners, *sizes) >= 0 and owners.max() < layout.width
        return inside and layout.storage == "dense" and self.effects.shape[:-1] == ((sizes + 1).sum(),)


@stored_as("FunctionTerm")
@dataclass(frozen=True, eq=False)
class Term:
    """One term of a function: x -> weight * heads(body(steps(x)))."""

    steps: Steps
    body: "KernelMap | NearestRows | LevelEffects | Function"
    heads: tuple[Head, ...] = ()
    weight: float = 1.0

    def evaluate(self, chunk: Chunk, ops: Ops) -> Data:
        return self.finish(ops.put(self.body.evaluate(through(self.steps, chunk, ops), ops), np.float64), ops)

    def finish(self, values: Data, ops: Ops = HOST) -> Data:
        """The term's values, given those of its body."""
        return self.weight * finished(self.heads, values, ops)

    def times(self, matrix: Array) -> "Term":
        """The term x -> self(x) @ matrix, with the matrix folded into its body. It must have no head."""
        if isinstance(self.body, LevelEffects):
            return replace(self, body=replace(self.body, effects=self.body.effects @ matrix))
        assert isinstance(self.body, KernelMap)
        return replace(self, body=self.body.then(lambda values: values @ matrix))

    def fits(self, layout: Layout) -> bool:
        return within(self.steps, layout.width)

    @property
    def appended(self) -> int:
        return appended(self.steps)

    @property
    def outputs(self) -> int:
        return self.finish(np.ones((1, self.body.columns))).shape[1]


@stored_as("Function")
@dataclass(frozen=True, eq=False)
class Function:
    """A function of rows: x -> bias + the sum of the terms."""

    terms: tuple[Term, ...]
    bias: Array

    @property
    def columns(self) -> int:
        return len(self.bias)

    def then(self, *heads: Head, after: Steps = ()) -> "Function":
        """The function x -> heads(self(after(x)))."""
        term = Term(after, self, heads)
        return Function((term,), np.zeros(term.outputs))

    def nested_terms(self) -> Iterator[Term]:
        """Its terms, and those of the functions within them."""
        for term in self.terms:
            yield term
            if isinstance(term.body, Function):
                yield from term.body.nested_terms()

    def evaluate(self, chunk: Chunk, ops: Ops) -> Data:
        total = ops.zeros((chunks.length(chunk), len(self.bias))) + ops.constant(self.bias)
        for term in self.terms:
            total += term.evaluate(chunk, ops)
        return total

    def cost(self, rows: Rows) -> tuple[MemoryEstimate, dict[str, Any]]:
        """The memory for one row, and the other arguments that `map_rows` and `sum_rows` plan by."""
        terms = list(self.nested_terms())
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

    def is_valid(self) -> bool:
        return self.bias.size > 0 and all(self.bias.shape == (term.outputs,) for term in self.terms)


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


def blend(parts: Iterable[tuple[float, Function]]) -> Function:
    """The weighted sum of functions, in which a term that several share is computed once."""
    weights: dict[Term, float] = {}
    bias: Array | float = 0.0
    for weight, function in parts:
        bias = bias + weight * function.bias
        for term in function.terms if weight else ():
            weights[term] = weights.get(term, 0.0) + weight
    return Function(
        tuple(replace(t, weight=float(w * t.weight)) for t, w in weights.items()), np.asarray(bias)
    )


def scaled(function: Function, factors: Array, shifts: Array) -> Function:
    """A sum of kernel maps with each output multiplied by its factor, and then moved by its shift."""
    terms = []
    for term in function.terms:
        assert isinstance(term.body, KernelMap)
        if len(factors) == 1:  # the domains then still share the map
            terms.append(replace(term, weight=term.weight * float(factors[0])))
        else:
            terms.append(replace(term, body=term.body.then(lambda values: values * factors)))
    return Function(tuple(terms), function.bias * factors + shifts)

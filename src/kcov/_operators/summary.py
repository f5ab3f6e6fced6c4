"""The sums of the validation pass, which checks every row of a domain and finds its mean and variance."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial, reduce
from operator import add
from typing import Protocol

import numpy as np

from .._inputs.rows import Rows
from .._runtime import planner
from .._runtime.resources import Job
from .._typing import Array, Chunk
from .ops import Ops
from .passes import Pass


class Located(Protocol):
    @property
    def mean(self) -> Array: ...

    @property
    def columns(self) -> Array | None:
        """The ascending columns that `mean` covers, or None for all. It is zero in the others."""


def _widened(values: Array, first: Located, second: Located) -> Array:
    """Values for the columns of `first`, padded with zeros to the columns of both."""
    if first.columns is None:
        return values
    both = _columns_of(first, second)
    wide = np.zeros(len(second.mean if both is None else both), values.dtype)
    wide[first.columns if both is None else both.searchsorted(first.columns)] = values
    return wide


def _union(*columns: Array) -> Array:
    """The ascending union. `np.unique` hashes, which takes ten times as long."""
    ordered = np.sort(np.concatenate(columns))
    return ordered[np.diff(ordered, prepend=-1) > 0]


def _columns_of(first: Located, second: Located) -> Array | None:
    return None if first.columns is None or second.columns is None else _union(first.columns, second.columns)


def mean_gap(origin: Located, destination: Located) -> tuple[Array, Array | None]:
    """The difference between two means, and the columns that it covers, or None for all."""
    gap = _widened(destination.mean, destination, origin) - _widened(origin.mean, origin, destination)
    return gap, _columns_of(origin, destination)


def squared_gap(first: Located, second: Located) -> float:
    with np.errstate(over="ignore", invalid="ignore"):
        gap, _ = mean_gap(first, second)
        return float(gap @ gap)


@dataclass(frozen=True, eq=False)
class Summary:
    weight: float
    mean: Array
    scatter: float  # the weighted sum of squared distances to the mean
    varies: bool
    filled: Array  # marks the columns that every row stores
    entries: float  # stored in a row, on average
    columns: Array | None = None  # see Located; they hold for `filled` too

    def __add__(self, other: "Summary") -> "Summary":
        if not (self.weight and other.weight):
            return self if self.weight else other
        weight = self.weight + other.weight
        with np.errstate(over="ignore", invalid="ignore"):
            gap, columns = mean_gap(self, other)
            between, varies = float(gap @ gap), self.varies or other.varies or bool(gap.any())
            gap *= other.weight / weight
            return Summary(
                weight,
                np.add(_widened(self.mean, self, other), gap, out=gap),
                self.scatter + other.scatter + between * self.weight * (other.weight / weight),
                varies,
                _widened(self.filled, self, other) & _widened(other.filled, other, self),
                self.entries + (other.entries - self.entries) * (other.weight / weight),
                columns,
            )

    @property
    def variance(self) -> float:
        return self.scatter / self.weight


def summarise(rows: Rows, job: Job) -> Summary:
    """The weight, mean and scatter of local rows, from one pass that also checks them.

    Sums are taken of the differences to one row, so offsets cancel first and equal rows give exactly 0.
    """
    width, sparse = rows.layout.width, rows.layout.storage == "sparse"
    run = Pass(planner.summary_plan(rows), job, 0 if sparse else 32 * width)
    heaviest = 0 if rows.weights is None else int(rows.weights.argmax())
    row = run.rows.read(heaviest, heaviest + 1)
    columns = None
    if planner.leaves_most_columns_empty(rows):
        columns = _union(*(chunk.indices for _, chunk in run.chunks()))
    parts = [
        _SparseSums(row, columns) if sparse else _Sums(row[0].astype(np.float64), width, run.ops)
        for _ in range(run.tiling.workers)
    ]

    def step(sums: _Sums, part: slice, chunk: Chunk) -> Iterator[int]:
        weights, count = rows.weights_of(part.start, part.stop), chunk.shape[0]
        if weights is not None and not weights.all():
            chunk, weights = chunk[run.ops.put(np.flatnonzero(weights))], weights[weights > 0]
        with np.errstate(over="ignore", invalid="ignore"):  # reported by the caller
            sums.add(chunk, np.ones(count) if weights is None else weights)
        yield count

    run.sum(f"reading {rows.name}", [partial(step, sums) for sums in parts])
    with np.errstate(over="ignore", invalid="ignore"):
        return reduce(add, (sums.summary() for sums in parts))


class _Sums:
    def __init__(self, origin: Array, width: int, ops: Ops) -> None:
        self.origin, self.first, self._ops = origin, ops.zeros((width,)), ops
        self.weight = self.second = 0.0
        self.varies = False

    def add(self, chunk: Chunk, weights: Array) -> None:
        self.weight += float(weights.sum())
        gaps, weights = chunk - self._ops.constant(self.origin), self._ops.put(weights)
        self.first += weights @ gaps
        self.second += float(weights @ self._ops.squared_norms(gaps))
        self.varies = self.varies or bool(gaps.any())

    def summary(self) -> Summary:
        shift = self._ops.get(self.first) / (self.weight or 1)
        scatter = self.second - self.weight * float(shift @ shift)
        filled = np.ones(len(shift), bool)
        return Summary(self.weight, self.origin + shift, abs(scatter), self.varies, filled, float(len(shift)))


class _SparseSums(_Sums):
    """The sums of sparse rows. A cell that is not stored differs from the origin only in its columns."""

    def __init__(self, origin: Chunk, columns: Array | None) -> None:
        self.columns, self.rows, self.stored_total = columns, 0, 0.0
        width = origin.shape[1] if columns is None else len(columns)
        super().__init__(origin.data.astype(np.float64), width, Ops())
        self.anchors = self._indices(origin)
        self.anchored = np.zeros(len(self.first), bool)
        self.anchored[self.anchors] = True
        self.stored_weight, self.stored = np.zeros(origin.nnz), np.zeros(origin.nnz, np.intp)

    def _indices(self, chunk: Chunk) -> Array:
        indices = chunk.indices if self.columns is None else self.columns.searchsorted(chunk.indices)
        return indices.astype(np.intp)

    def add(self, chunk: Chunk, weights: Array) -> None:
        indices, gaps = self._indices(chunk), chunk.data.astype(np.float64)
        entry_weights = np.repeat(weights, np.diff(chunk.indptr))
        shared = np.flatnonzero(self.anchored[indices])
        anchors = self.anchors.searchsorted(indices[shared])
        gaps[shared] -= self.origin[anchors]
        weighted = gaps * entry_weights
        self.rows += len(weights)
        self.weight += float(weights.sum())
        self.stored_total += float(entry_weights.sum())
        self.second += float(weighted @ gaps)
        self.varies = self.varies or bool(gaps.any())
        np.add.at(self.first, indices, weighted)
        np.add.at(self.stored_weight, anchors, entry_weights[shared])
        np.add.at(self.stored, anchors, 1)

    def summary(self) -> Summary:
        """The summary of the rows added, which overwrites the sums."""
        mean, filled, full = self.first, self.anchored, self.stored == self.rows
        filled[self.anchors] = full
        absent = np.where(full, 0, self.weight - self.stored_weight) * self.origin
        mean[self.anchors] -= absent
        mean /= self.weight or 1
        scatter = self.second + float(absent @ self.origin) - self.weight * float(mean @ mean)
        mean[self.anchors] += self.origin
        varies = self.varies or bool(self.origin[~full].any())
        entries = self.stored_total / (self.weight or 1)
        return Summary(self.weight, mean, abs(scatter), varies, filled, entries, self.columns)

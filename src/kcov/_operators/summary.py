"""A domain's mean and variance, from the pass that checks its rows, and the move of one mean onto another."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add
from typing import NamedTuple, Protocol

import numpy as np

from .._inputs import chunks
from .._inputs.rows import Rows
from .._runtime import planner
from .._runtime.resources import Job
from .._typing import Array, Chunk
from .ops import HOST, Ops
from .passes import Pass

_WILD_REACH = 20  # times as far from a typical row as 95% of the rows are
_SUSPECT = 25  # a squared distance over the variance, which a few rows must pass to make up most of it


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
    farthest: float = 0.0  # about the largest squared distance between two rows
    wild: float = 0.0  # the further scatter of wild rows, which the other fields leave out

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
                max(self.farthest, other.farthest, between),
                self.wild + other.wild,
            )

    @property
    def variance(self) -> float:
        return self.scatter / self.weight


class TameRows(NamedTuple):
    """Where the rows lie that hold no wild cell."""

    typical: Chunk  # one row
    limit: float  # of the squared distance to it

    @staticmethod
    def of(sample: Chunk) -> "TameRows":
        sample = sample.astype(np.float64)
        middle = np.argsort(_squared_norms(sample, HOST))[[chunks.length(sample) // 2]]
        typical = chunks.pick(sample, middle)
        squares = TameRows(typical, 0).squares(sample, HOST)
        return TameRows(typical, _WILD_REACH**2 * float(np.quantile(squares, 0.95, method="lower")) or np.inf)

    def squares(self, chunk: Chunk, ops: Ops) -> Array:
        """Each row's squared distance to the typical one, (rows,)."""
        if chunks.is_sparse(chunk):
            return _squared_norms(chunks.translated(chunk, self.typical.indices, -self.typical.data), ops)
        return _squared_norms(chunk - ops.put(self.typical), ops)


def _squared_norms(chunk: Chunk, ops: Ops) -> Array:
    if chunks.is_sparse(chunk):
        return np.asarray(chunks.with_values(chunk, chunk.data**2).sum(axis=1))
    return ops.get(ops.squared_norms(chunk))


def tame_summary(rows: Rows, job: Job) -> Summary:
    """The summary of any rows, less a few wild ones if those make up most of the variance.

    One cell of 9,999 would else set the bandwidth, and move the mean away from all the other rows.
    """
    whole = rows.reduce(summarise, job)
    if not _SUSPECT * whole.variance < whole.farthest < np.inf:
        return whole
    sample = rows.sample(planner.PROBE_ROWS, 0).local()
    bulk = TameRows.of(sample.read(0, sample.count))
    if 4 * whole.farthest < bulk.limit:
        return whole
    tame = rows.reduce(partial(summarise, bulk=bulk), job)
    if not tame.varies or 2 * tame.variance > whole.variance:
        return whole
    return replace(tame, wild=whole.scatter - tame.scatter)


def summarise(rows: Rows, job: Job, bulk: TameRows | None = None) -> Summary:
    """The weight, mean and scatter of local rows, or those in the `bulk`, from one pass that checks them.

    Sums are taken of the differences to one row, so offsets cancel first and equal rows give exactly 0.
    """
    width, sparse = rows.layout.width, rows.layout.storage == "sparse"
    run = Pass(planner.summary_plan(rows), job, 0 if sparse else 32 * width)
    heaviest = 0 if rows.weights is None else int(rows.weights.argmax())
    row = run.rows.read(heaviest, heaviest + 1) if bulk is None else bulk.typical
    columns = None
    if planner.leaves_most_columns_empty(rows):
        columns = _union(row.indices, *(chunk.indices for _, chunk in run.chunks()))
    parts = [
        _SparseSums(row, columns) if sparse else _Sums(row[0].astype(np.float64), width, run.ops)
        for _ in range(run.tiling.workers)
    ]

    def step(sums: _Sums, part: slice, chunk: Chunk) -> Iterator[int]:
        weights, count = rows.weights_of(part.start, part.stop), chunk.shape[0]
        if bulk is not None:
            weights = (bulk.squares(chunk, run.ops) <= bulk.limit) * (1.0 if weights is None else weights)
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
        self.weight = self.second = self.farthest = 0.0
        self.varies = False

    def add(self, chunk: Chunk, weights: Array) -> None:
        self.weight += float(weights.sum())
        gaps, weights = chunk - self._ops.constant(self.origin), self._ops.put(weights)
        self.first += weights @ gaps
        squares = self._ops.squared_norms(gaps)
        self.second += float(weights @ squares)
        self.farthest = max(self.farthest, float(squares.max()) if len(squares) else 0)
        self.varies = self.varies or bool(gaps.any())

    def summary(self) -> Summary:
        shift = self._ops.get(self.first) / (self.weight or 1)
        scatter = self.second - self.weight * float(shift @ shift)
        mean, filled, entries = self.origin + shift, np.ones(len(shift), bool), float(len(shift))
        return Summary(self.weight, mean, abs(scatter), self.varies, filled, entries, None, self.farthest)


class _SparseSums(_Sums):
    """The sums of sparse rows. A cell that is not stored differs from the origin only in its columns."""

    def __init__(self, origin: Chunk, columns: Array | None) -> None:
        self.columns, self.rows, self.stored_total = columns, 0, 0.0
        width = origin.shape[1] if columns is None else len(columns)
        super().__init__(origin.data.astype(np.float64), width, HOST)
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
        self.farthest = max(self.farthest, gaps.max(initial=0) ** 2, gaps.min(initial=0) ** 2)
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
        farthest = float((self.origin[~full] ** 2).max(initial=self.farthest))
        return Summary(self.weight, mean, abs(scatter), varies, filled, entries, self.columns, farthest)


def moved_onto(source: Rows, origin: Summary, destination: Located, slack: float = 0.0) -> Rows:
    """`source` with the translation that leaves a squared gap of `slack` between the means.

    Sparse rows move only in the columns that differ most, so that they stay sparse.
    """
    gap, columns = mean_gap(origin, destination)
    if sparse := source.layout.storage == "sparse":
        moved = _largest(gap, most_moved(max(origin.entries, getattr(destination, "entries", 0))))
    else:
        moved = np.arange(len(gap))
    amounts = gap[moved]
    if slack:
        amounts = _soft_thresholded(amounts, float(gap @ gap), slack)
        if not amounts.any():
            return source
        moved, amounts = (moved[amounts != 0], amounts[amounts != 0]) if sparse else (moved, amounts)
    return replace(source, translation=np.array([moved if columns is None else columns[moved], amounts]))


def most_moved(entries: float) -> int:
    """The number of columns in which sparse rows of so many entries may move."""
    return max(64, 2 * int(entries))


def _soft_thresholded(gaps: Array, total: float, slack: float) -> Array:
    """The shortest move in the 1-norm that takes a squared gap from `total` down to `slack`."""
    if total <= slack or not len(gaps):
        return np.zeros_like(gaps)
    rests = total - np.sort(gaps**2)[::-1].cumsum()
    threshold = np.sqrt(((slack - rests) / np.arange(1, len(gaps) + 1)).max(initial=0))
    return gaps - gaps.clip(-threshold, threshold)


def _largest(values: Array, count: int) -> Array:
    """The ascending indices of the values of largest magnitude, found in pieces as there may be millions."""
    kept = np.empty(0, np.intp)
    for start in range(0, len(values), 2**14):
        indices = np.append(kept, start + np.flatnonzero(values[start : start + 2**14]))
        kept = np.sort(indices[np.argsort(-np.abs(values[indices]), kind="stable")[:count]])
    return kept

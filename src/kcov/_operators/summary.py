"""The first pass over a domain, which checks every row and finds the mean and the total variance."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from operator import add

import numpy as np

from .._rows.rows import Rows
from .._runtime import planner
from .._runtime.resources import Job
from .._typing import Array, Chunk


@dataclass(frozen=True, eq=False)
class Summary:
    weight: float
    mean: Array
    scatter: float  # the weighted sum of squared distances to the mean
    varies: bool
    filled: Array  # marks the columns that every row stores
    entries: float  # stored in a row, on average

    def __add__(self, other: "Summary") -> "Summary":
        if not (self.weight and other.weight):
            return self if self.weight else other
        weight = self.weight + other.weight
        with np.errstate(over="ignore", invalid="ignore"):
            gap = other.mean - self.mean
            return Summary(
                weight,
                self.mean + gap * (other.weight / weight),
                self.scatter + other.scatter + float(gap @ gap) * self.weight * (other.weight / weight),
                self.varies or other.varies or bool(gap.any()),
                self.filled & other.filled,
                self.entries + (other.entries - self.entries) * (other.weight / weight),
            )

    @property
    def variance(self) -> float:
        return self.scatter / self.weight


def summarise(rows: Rows, job: Job) -> Summary:
    """Sums are taken of the differences to one row, so offsets cancel first and equal rows give exactly 0."""
    width, sparse = rows.layout.width, rows.layout.storage == "sparse"
    tiling = planner.summary_walk(rows).plan(job, 0 if sparse else 32 * width)
    heaviest = 0 if rows.weights is None else int(rows.weights.argmax())
    row = tiling.rows.read(heaviest, heaviest + 1)
    origin = (row.toarray() if sparse else row)[0].astype(np.float64)
    parts = [(_SparseSums if sparse else _Sums)(origin) for _ in range(tiling.workers)]

    def worker(sums: _Sums, starts: range) -> Iterator[int]:
        for start in starts:
            chunk = tiling.rows.read(start, start + tiling.chunk)
            weights = rows.weights_of(start, start + tiling.chunk)
            count = chunk.shape[0]
            if weights is not None and not weights.all():
                chunk, weights = chunk[np.flatnonzero(weights)], weights[weights > 0]
            with np.errstate(over="ignore", invalid="ignore"):  # reported by the caller
                sums.add(chunk, np.ones(count) if weights is None else weights)
            yield count

    job.run(f"reading {rows.name}", rows.count, list(map(worker, parts, tiling.dealt(rows.count))))
    with np.errstate(over="ignore", invalid="ignore"):
        return reduce(add, (sums.summary() for sums in parts))


class _Sums:
    def __init__(self, origin: Array) -> None:
        self.origin, self.first = origin, np.zeros(len(origin))
        self.weight = self.second = 0.0
        self.varies, self.entries = False, float(len(origin))
        self.filled = np.ones(len(origin), bool)

    def add(self, chunk: Chunk, weights: Array) -> None:
        gaps = chunk - self.origin
        self.weight += float(weights.sum())
        self.first += weights @ gaps
        self.second += float(weights @ np.einsum("ij,ij->i", gaps, gaps))
        self.varies = self.varies or bool(gaps.any())

    def summary(self) -> Summary:
        shift = self.first / (self.weight or 1)
        scatter = self.second - self.weight * float(shift @ shift)
        return Summary(self.weight, self.origin + shift, abs(scatter), self.varies, self.filled, self.entries)


class _SparseSums(_Sums):
    def __init__(self, origin: Array) -> None:
        super().__init__(origin)
        self.rows = 0
        self.stored_weight, self.stored = np.zeros(len(origin)), np.zeros(len(origin), np.intp)

    def add(self, chunk: Chunk, weights: Array) -> None:
        columns = chunk.indices.astype(np.intp)
        entry_weights = np.repeat(weights, np.diff(chunk.indptr))
        gaps = chunk.data - self.origin[columns]
        weighted = gaps * entry_weights
        self.rows += len(weights)
        self.weight += float(weights.sum())
        self.second += float(weighted @ gaps)
        self.varies = self.varies or bool(gaps.any())
        np.add.at(self.first, columns, weighted)
        np.add.at(self.stored_weight, columns, entry_weights)
        np.add.at(self.stored, columns, 1)

    def summary(self) -> Summary:
        self.filled = self.stored == self.rows
        self.entries = float(self.stored_weight.sum()) / (self.weight or 1)
        absent = np.where(self.filled, 0, self.weight - self.stored_weight) * self.origin
        self.first -= absent
        self.second += float(absent @ self.origin)
        self.varies = self.varies or bool(self.origin[~self.filled].any())
        return super().summary()

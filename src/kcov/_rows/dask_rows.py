"""Dask arrays as rows. Each task wraps its block as ordinary rows, and runs the one-machine code on it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from operator import add
from typing import Any

import dask
import dask.array as da
import numpy as np

from .._runtime.resources import Job
from .._typing import Array, Chunk, Data, Result
from . import chunks
from .rows import Layout, Rows

_FAN_IN = 4


@dataclass(frozen=True)
class _Part:
    """What a task needs to know to treat its block as rows."""

    name: str
    layout: Layout
    single: bool
    budget: int
    translation: Array | None = None

    def rows(
        self, block: Data, first_row: int, weights: Array | None = None, labels: Array | None = None
    ) -> Rows:
        data = chunks.checked_csr(block, self.name) if chunks.is_sparse(block) else block
        return Rows(
            data,
            self.name,
            self.layout,
            data.shape[0],
            self.single,
            weights,
            labels,
            self.translation,
            first_row=first_row,
        )

    def job(self) -> Job:
        return Job(self.budget, n_threads=1)  # Dask already runs one task per core


@dataclass(frozen=True)
class _Failure:
    """Bad input travels as a value, so that the first bad row wins whichever task meets its own first."""

    error: ValueError


@dataclass(frozen=True, eq=False)
class DaskRows(Rows):
    @property
    def is_remote(self) -> bool:
        return True

    def _part(self, budget: int) -> _Part:
        return _Part(self.name, self.layout, self.single, budget, self.translation)

    def _blocks(self) -> list[tuple[Any, int, int]]:
        """(delayed block, start, stop), for blocks of whole rows that are not empty."""
        whole = self.data.rechunk({1: -1})
        edges = pairwise(np.cumsum([0, *whole.chunks[0]]).tolist())
        blocks = zip(whole.to_delayed(optimize_graph=False)[:, 0], edges, strict=True)
        return [(block, start, stop) for block, (start, stop) in blocks if stop > start]

    def _delayed_chunk(self) -> Any:
        """The selected rows, checked and joined on a worker."""
        picks = []
        for block, start, stop in self._blocks():
            indices = None
            if self.selection is not None:
                first, last = np.searchsorted(self.selection, [start, stop])
                indices = self.selection[first:last] - start
            if indices is None or len(indices):
                picks.append(dask.delayed(_pick)(_Opaque(self._part(0)), block, start, indices))
        return dask.delayed(_join)(picks)

    def local(self) -> Rows:
        chunk = _unwrap(self._delayed_chunk().compute()) if self.count else np.empty((0, self.layout.width))
        return Rows(chunk, self.name, self.layout, self.count, self.single, self.weights)

    def reduce(self, summarise: Callable[[Rows, Job], Result], job: Job) -> Result:
        shared = dask.delayed(_Opaque((self._part(job.budget), summarise)), traverse=False)
        level = [
            dask.delayed(_summarise)(
                shared,
                block,
                start,
                self.weights_of(start, stop),
                None if self.labels is None else self.labels[start:stop],
            )
            for block, start, stop in self._blocks()
        ]
        while len(level) > 1:
            level = [dask.delayed(_add)(level[i : i + _FAN_IN]) for i in range(0, len(level), _FAN_IN)]
        job.report(f"{self.name} on the cluster", 0, self.count)
        result = _unwrap(level[0].compute())
        job.report(f"{self.name} on the cluster", self.count, self.count)
        return result

    def map(self, transform: Callable[[Rows, Job], Array], columns: int, job: Job) -> Data:
        shared = dask.delayed(_Opaque((self._part(job.budget), transform)), traverse=False)
        meta = np.empty((0, 0), self.result_dtype)
        blocks = [
            da.from_delayed(
                dask.delayed(_transform)(shared, block, start), (stop - start, columns), meta=meta
            )
            for block, start, stop in self._blocks()
        ]
        return da.concatenate(blocks) if blocks else da.empty((0, columns), dtype=self.result_dtype)

    def call(self, function: Callable[..., Result], samples: Sequence[Rows], job: Job) -> Result:
        pieces = [
            rows._delayed_chunk() if isinstance(rows, DaskRows) else _Opaque(rows.read(0, rows.count))
            for rows in samples
        ]
        parts = [(_Part(rows.name, rows.layout, rows.single, job.budget), rows.weights) for rows in samples]
        return _unwrap(dask.delayed(_call)(_Opaque((function, parts)), pieces).compute())


class _Opaque:
    """Keeps Dask from searching a value for tasks and rebuilding its dataclasses."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _unwrap(result: Any) -> Any:
    if isinstance(result, _Failure):
        raise result.error
    return result


def _first_failure(results: Sequence[Any]) -> _Failure | None:
    return next((result for result in results if isinstance(result, _Failure)), None)


def _pick(part: _Opaque, block: Data, start: int, indices: Array | None) -> Chunk:
    rows = part.value.rows(block, start)
    rows = rows if indices is None else rows.take(indices)
    try:
        return rows.read(0, rows.count)
    except ValueError as error:
        return _Failure(error)


def _join(pieces: list[Any]) -> Chunk:
    return _first_failure(pieces) or chunks.concatenate(pieces)


def _summarise(shared: _Opaque, block: Data, start: int, weights: Array | None, labels: Array | None) -> Any:
    part, summarise = shared.value
    try:
        with part.job() as job:
            return summarise(part.rows(block, start, weights, labels), job)
    except ValueError as error:
        return _Failure(error)


def _add(results: list[Any]) -> Any:
    return _first_failure(results) or reduce(add, results)


def _transform(shared: _Opaque, block: Data, start: int) -> Array:
    part, transform = shared.value
    with part.job() as job:
        return transform(part.rows(block, start), job)


def _call(shared: _Opaque, pieces: list[Any]) -> Any:
    function, parts = shared.value
    if failure := _first_failure(pieces):
        return failure
    pieces = [chunk.value if isinstance(chunk, _Opaque) else chunk for chunk in pieces]
    samples = [part.rows(chunk, 0, weights) for (part, weights), chunk in zip(parts, pieces, strict=True)]
    try:
        with parts[0][0].job() as job:
            return function(*samples, job=job)
    except ValueError as error:
        return _Failure(error)

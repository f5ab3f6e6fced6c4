"""Dask arrays as rows. Each task wraps its block as ordinary rows, and runs the one-machine code on it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import reduce
from itertools import pairwise
from operator import add
from typing import Any

import cloudpickle
import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed

from .._runtime.resources import Job
from .._typing import Array, Chunk, Data, Result
from . import chunks, foreign
from .readers import Reader
from .rows import Layout, Rows, Step

_FAN_IN = 4
_SHARED_BYTES = 2**22


@dataclass(frozen=True)
class _BlockContext:
    """What a task needs to know to treat its block as rows."""

    name: str
    layout: Layout
    single: bool
    budget: int
    translation: Array | None = None
    step: Step | None = None

    def rows(self, block: Data, stretch: "_Stretch") -> Rows:
        data = chunks.checked_csr(block, self.name) if chunks.is_sparse(block) else block
        count = data.shape[0] if stretch.selection is None else len(stretch.selection)
        rows = Rows(data, self.name, self.layout, count, self.single, **vars(stretch))
        return replace(rows, translation=self.translation, step=self.step)

    def job(self) -> Job:
        return Job(self.budget, n_threads=1)  # Dask already runs one task per core


@dataclass(frozen=True)
class _Stretch:
    """One block's share of the fields of `Rows` that go with its rows."""

    first_row: int = 0
    selection: Array | None = None
    weights: Array | None = None
    labels: Array | None = None
    groups: Array | None = None


@dataclass(frozen=True)
class _Failure:
    """An error as a task's result, so that the first bad row is reported whichever task fails first."""

    error: ValueError


@dataclass(frozen=True, eq=False)
class DaskRows(Rows):
    @property
    def is_remote(self) -> bool:
        return True

    def _part(self, budget: int) -> _BlockContext:
        name = self.part_of or self.name
        return _BlockContext(name, self.layout, self.single, budget, self.translation, self.step)

    def _blocks(self) -> Iterator[tuple[Any, "_Opaque", int]]:
        """Each delayed block that has selected rows, with its `_Stretch` and the number of those rows."""
        edges = pairwise(np.cumsum([0, *self.data.chunks[0]]).tolist())
        for block, (start, stop) in zip(self.data.to_delayed(optimize_graph=False)[:, 0], edges, strict=True):
            first, last, selection = start, stop, None
            if self.selection is not None:
                first, last = np.searchsorted(self.selection, [start, stop]).tolist()
                selection = self.selection[first:last] - start
            if last > first:
                labels = None if self.labels is None else self.labels[first:last]
                groups = self.groups_of(first, last)
                stretch = _Stretch(start, selection, self.weights_of(first, last), labels, groups)
                yield block, _Opaque(stretch), last - first

    def _delayed_chunk(self) -> Any:
        """The selected rows, checked and joined on a worker."""
        part = _Opaque(self._part(0))
        return dask.delayed(_join)(
            [dask.delayed(_pick)(part, block, stretch) for block, stretch, _ in self._blocks()]
        )

    def local(self) -> Rows:
        chunk = _unwrap(self._delayed_chunk().compute()) if self.count else np.empty((0, self.layout.width))
        rows = Rows(chunk, self.name, self.layout, self.count, self.single, self.weights, self.labels)
        return replace(rows, index=self.index, groups=self.groups)

    def streamed(self) -> Rows:
        """The same rows as rows of this process, which hold a few blocks at a time."""
        values = {item.name: getattr(self, item.name) for item in fields(Rows)}
        return replace(Rows(**values), data=BlockReader(self.data, self.name))

    def reduce(self, summarise: Callable[[Rows, Job], Result], job: Job) -> Result:
        shared = dask.delayed(_Broadcast((self._part(job.budget), summarise)), traverse=False)
        level = [dask.delayed(_summarise)(shared, block, stretch) for block, stretch, _ in self._blocks()]
        while len(level) > 1:
            level = [dask.delayed(_add)(level[i : i + _FAN_IN]) for i in range(0, len(level), _FAN_IN)]
        job.report(f"{self.name} on the cluster", 0, self.count)
        result = _unwrap(level[0].compute())
        job.report(f"{self.name} on the cluster", self.count, self.count)
        return result

    def map(self, transform: Callable[[Rows, Job], Array], columns: int, job: Job) -> Data:
        shared = dask.delayed(_Broadcast((self._part(job.budget), transform)), traverse=False)
        meta = np.empty((0, 0), self.result_dtype)
        blocks = [
            da.from_delayed(dask.delayed(_transform)(shared, block, stretch), (count, columns), meta=meta)
            for block, stretch, count in self._blocks()
        ]
        return da.concatenate(blocks) if blocks else da.empty((0, columns), dtype=self.result_dtype)

    def call(self, function: Callable[..., Result], samples: Sequence[Rows], job: Job) -> Result:
        pieces = [
            rows._delayed_chunk() if isinstance(rows, DaskRows) else _Opaque(rows.read(0, rows.count))
            for rows in samples
        ]
        parts = [
            (_BlockContext(rows.name, rows.layout, rows.single, job.budget), rows.weights) for rows in samples
        ]
        return _unwrap(dask.delayed(_call)(_Opaque((function, parts)), pieces).compute())


class BlockReader(Reader):
    """Computes one block at a time, and fetches only the rows that are wanted."""

    def __init__(self, array: Data, name: str) -> None:
        self.shape, self.dtype, self.grain = array.shape, array.dtype, max(1, *array.chunks[0])
        self._edges = np.cumsum([0, *array.chunks[0]])
        self._blocks = list(_with_shared_results(array).to_delayed(optimize_graph=False)[:, 0])
        entries = self.grain * self.shape[1]
        if chunks.is_sparse(foreign.empty_block(array)):
            self._blocks = [dask.delayed(chunks.checked_csr)(block, name) for block in self._blocks]
            lengths = dask.compute(*(dask.delayed(np.diff)(block.indptr) for block in self._blocks))
            self.starts = np.cumsum(np.concatenate([[0], *lengths]))
            entries = 2 * int(np.diff(self.starts[self._edges]).max())
        self.overhead = 2 * entries * self.dtype.itemsize

    def read(self, start: int, stop: int) -> Data:
        return self.pick(np.arange(start, stop))

    def pick(self, positions: Array) -> Data:
        groups = np.split(positions, positions.searchsorted(self._edges[1:-1]))
        parts = zip(self._blocks, self._edges[:-1], groups, strict=True)
        pieces = [
            dask.delayed(chunks.pick)(block, wanted - start).compute()
            for block, start, wanted in parts
            if len(wanted)
        ]
        return pieces[0] if len(pieces) == 1 else chunks.concatenate(pieces)


def _with_shared_results(array: Data) -> Data:
    """The array with the small results that many of its blocks need, such as its mean, computed now.

    Otherwise computing each block by itself would repeat those reductions, and read all blocks each time.
    """
    graph = dict(array.__dask_graph__())
    dependencies, dependents = dask.core.get_deps(graph)
    owners: dict[Any, int | None] = {}  # for each task, the one block that needs it, or None if several do
    for block, (output,) in enumerate(array.__dask_keys__()):
        waiting = [output]
        while waiting:
            if (key := waiting.pop()) not in owners or owners[key] not in (block, None):
                owners[key] = None if key in owners else block
                waiting += dependencies.get(key, ())
    shared = [
        key
        for key, owner in owners.items()
        if owner is None and dependencies.get(key) and len({*map(owners.get, dependents[key])} - {None}) > 2
    ]
    if not shared:
        return array
    tasks = (dask.delayed(_if_small)(Delayed(key, graph), _SHARED_BYTES // len(shared)) for key in shared)
    results = zip(shared, dask.compute(*tasks), strict=True)
    graph |= {key: result for key, result in results if result is not None}
    return da.Array(graph, array.name, array.chunks, meta=foreign.empty_block(array))


def _if_small(result: Any, most: int) -> Any:
    return result if isinstance(result, np.ndarray | np.generic) and result.nbytes <= most else None


def as_declared(array: Data, name: str) -> Data:
    """The array in blocks of whole rows, each checked for its declared shape, which Dask takes on trust."""
    meta = foreign.empty_block(array)
    return array.map_blocks(_declared_block, name, dtype=array.dtype, meta=meta).rechunk({1: -1})


def _declared_block(block: Data, name: str, block_info: Any = None) -> Data:
    location, declared = block_info[None]["chunk-location"], tuple(map(int, block_info[None]["chunk-shape"]))
    if (shape := tuple(block.shape)) != declared:
        raise ValueError(
            f"{name} declares wrong chunks: its block {location} has shape {shape}, not {declared}. "
            f"Correct the chunks where it is made, or call {name}.compute_chunk_sizes()"
        )
    return block


class _Opaque:
    """Keeps Dask from searching a value for tasks and rebuilding its dataclasses."""

    def __init__(self, value: Any) -> None:
        self.value = value


class _Broadcast(_Opaque):
    """A value that every task of a pass uses, which a worker sends on as the bytes that it came in.

    Tasks fill the value's caches. Pickling it meanwhile can fail, and Dask then waits for ever.
    """

    def __init__(self, value: Any, pickled: bytes | None = None) -> None:
        super().__init__(value)
        self._pickled = pickled

    def __reduce__(self) -> tuple[Callable[[bytes], "_Broadcast"], tuple[bytes]]:
        return _received, (self._pickled or cloudpickle.dumps(self.value),)


def _received(pickled: bytes) -> _Broadcast:
    return _Broadcast(cloudpickle.loads(pickled), pickled)


def _unwrap(result: Any) -> Any:
    if isinstance(result, _Failure):
        raise result.error
    return result


def _first_failure(results: Sequence[Any]) -> _Failure | None:
    return next((result for result in results if isinstance(result, _Failure)), None)


def _pick(part: _Opaque, block: Data, stretch: _Opaque) -> Chunk:
    rows = part.value.rows(block, stretch.value)
    try:
        return rows.read(0, rows.count)
    except ValueError as error:
        return _Failure(error)


def _join(pieces: list[Any]) -> Chunk:
    return _first_failure(pieces) or chunks.concatenate(pieces)


def _summarise(shared: _Broadcast, block: Data, stretch: _Opaque) -> Any:
    part, summarise = shared.value
    try:
        with part.job() as job:
            return summarise(part.rows(block, stretch.value), job)
    except ValueError as error:
        return _Failure(error)


def _add(results: list[Any]) -> Any:
    return _first_failure(results) or reduce(add, results)


def _transform(shared: _Broadcast, block: Data, stretch: _Opaque) -> Array:
    part, transform = shared.value
    with part.job() as job:
        return transform(part.rows(block, stretch.value), job)


def _call(shared: _Opaque, pieces: list[Any]) -> Any:
    function, parts = shared.value
    if failure := _first_failure(pieces):
        return failure
    pieces = [chunk.value if isinstance(chunk, _Opaque) else chunk for chunk in pieces]
    samples = [
        part.rows(chunk, _Stretch(weights=weights))
        for (part, weights), chunk in zip(parts, pieces, strict=True)
    ]
    try:
        with parts[0][0].job() as job:
            return function(*samples, job=job)
    except ValueError as error:
        return _Failure(error)

"""One call's resources: its memory budget, its threads, its device and its progress report.

The threads are Python's, running GIL-free tiles. OpenMP would hang in forked children and clash with
the runtimes of other packages.
"""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Executor, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from heapq import heappop, heappush
from typing import Any, Protocol, Self, TypeVar

from .._typing import Array, Data, Progress, Result, Tensor
from . import checks
from .errors import BudgetError
from .memory import MemoryEstimate
from .threads import limit_this_thread, single_threaded_blas

Item = TypeVar("Item")

# The rest of a budget covers what no plan counts: allocator slack, BLAS buffers and thread stacks.
_PLANNED_SHARE = 0.85
_RESERVED, _NO_MEMORY = ContextVar[MemoryEstimate]("reserved"), MemoryEstimate()
_ABANDONED = ContextVar[threading.Event]("abandoned")


class Device(Protocol):
    """What a pass may ask of the device that its job runs on. `_backends` has the implementation."""

    namespace: Any  # the module of its array functions
    tile_values: int  # in the largest tile that is worth making

    def working(self) -> AbstractContextManager[Executor]:
        """A context for all work on the device, which explains running out of memory and yields a copier."""

    def precision(self, dtype: Any) -> Any:
        """The type in which to multiply numbers of this type."""

    def empty(self, shape: tuple[int, ...], dtype: Any, device_name: str | None = None) -> Tensor:
        """A new tensor on this device, or on the one that `device_name` names."""

    def put(self, values: Data, dtype: Any = None) -> Tensor:
        """The values as a tensor on this device. One that is here already in that type is not copied."""

    def get(self, values: Tensor) -> Array: ...

    def store(self, out: Data, index: Any, values: Data, add: bool = False) -> None:
        """out[index] = values, or +=, wherever each of them lives."""

    def streamed(
        self, read: Callable[[int], Array], starts: Sequence[int], copier: Executor
    ) -> Iterator[Tensor]:
        """`read(start)` for each start. The next is read and copied while the caller works on one."""

    def operand(self, formula: Any, rows: Data, tile_values: int) -> Any:
        """A back end's `Operand`, whose blocks also take tensors."""

    def sums(self, width: int) -> Any:
        """A `RunningSums` for tiles on the device."""


@contextmanager
def reserving(memory: MemoryEstimate) -> Iterator[None]:
    """Count a caller's own arrays against the budget of each job that it starts meanwhile."""
    token = _RESERVED.set(_RESERVED.get(_NO_MEMORY) + memory)
    try:
        yield
    finally:
        _RESERVED.reset(token)


def stop_if_abandoned() -> None:
    """End a long step on a thread that Ctrl-C does not reach, once its job has failed or been interrupted."""
    if (abandoned := _ABANDONED.get(None)) is not None and abandoned.is_set():
        raise CancelledError


class Shared(Iterator[Item]):
    """An iterator that gives each item to one thread. Without a GIL, a plain one can give it to two."""

    def __init__(self, items: Iterable[Item]) -> None:
        self._items, self._lock = iter(items), threading.Lock()

    def __next__(self) -> Item:
        with self._lock:
            return next(self._items)


class Job:
    """One call's budget, threads and progress. It has one thread until entered, which small work can skip."""

    def __init__(
        self,
        max_memory: object,
        n_threads: object = None,
        progress: Progress = False,
        device: Device | None = None,
    ) -> None:
        self.device = device  # where the passes over rows run; None is the core, on the host's threads
        self.budget = checks.byte_count(max_memory)
        self.arguments, self.threads = (max_memory, n_threads, progress), 1
        self._asked_threads = None if n_threads is None else checks.whole_number(n_threads, "n_threads")
        self._progress = progress if callable(progress) else checks.flag(progress, "progress")
        self._report: Callable[[str, int, int], object] | None = progress if callable(progress) else None
        self._held = _RESERVED.get(_NO_MEMORY)

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            allowed = stack.enter_context(single_threaded_blas())
            self.threads = self._asked_threads or allowed
            pool = ThreadPoolExecutor(max(1, self.threads - 1), "kcov", limit_this_thread)
            self._pool = stack.enter_context(pool)
            self._abandoned = threading.Event()
            reader = ThreadPoolExecutor(1, "kcov-reader", _ABANDONED.set, (self._abandoned,))
            self._reader = stack.enter_context(reader)
            stack.callback(self._abandoned.set)
            if self.device is not None:
                self.copier = stack.enter_context(self.device.working())
            if self._progress is True:
                self._report = stack.enter_context(_progress_bar())
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *error: Any) -> None:
        self._cleanup.__exit__(*error)

    @property
    def is_ample_and_quiet(self) -> bool:
        """Whether a few rows may skip the planner: a large budget, no device and no progress report."""
        return self._progress is False and self.budget >= 2**26 and self.device is None

    @property
    def spare(self) -> int:
        """The bytes of the budget that are still free to plan with."""
        return int(self.budget * _PLANNED_SHARE) - self._held.size

    def enough_for(self, memory: MemoryEstimate) -> str:
        """A budget that leaves room for `memory` at this point."""
        return checks.size_text((self._held.size + memory.size + 2) / _PLANNED_SHARE)

    def require(self, memory: MemoryEstimate, purpose: str, way_out: str = "") -> None:
        if memory.size > self.spare:
            total, needed = self._held + memory, self.enough_for(memory)
            raise BudgetError(
                f"max_memory is {checks.size_text(self.budget)}, too small for {purpose} (above all its "
                f'{total.largest}): pass max_memory="{needed}" or more{way_out and ", or " + way_out}'
            )

    @contextmanager
    def holding(self, memory: MemoryEstimate) -> Iterator[None]:
        """Count some arrays against the budget for a while."""
        before, self._held = self._held, self._held + memory
        try:
            yield
        finally:
            self._held = before

    def on_one_thread(self, read: Callable[..., Result], *arguments: Any) -> Result:
        """`read(*arguments)` on the job's reading thread, as malloc keeps each thread's freed pages."""
        return read(*arguments) if self.threads == 1 else self._reader.submit(read, *arguments).result()

    def report(self, stage: str, done: int, total: int) -> None:
        if self._report is not None and stage:
            self._report(stage, done, total)

    def run(self, stage: str, total: int, workers: Sequence[Iterator[int]]) -> None:
        """Exhaust the workers on the threads, of which this is the first.

        A worker yields the amount it has done after every few milliseconds of work. That is where
        progress is reported, where Ctrl-C or another worker's error stops it, and where it gives
        way to a waiting worker that has done less, so that equal workers end together.
        """
        done = [0] * min(len(workers), self.threads)
        waiting = [(0, number) for number in range(len(done), len(workers))]  # a heap, by the amount done
        stopped, lock = threading.Event(), threading.Lock()

        def drive(index: int) -> None:
            reached, number, token = 0, index, _ABANDONED.set(stopped)
            try:
                while not stopped.is_set():
                    amount = next(workers[number], None)
                    with lock:
                        if amount is not None:
                            done[index] += amount
                            heappush(waiting, (reached + amount, number))
                        if not waiting:
                            return
                        reached, number = heappop(waiting)
                    if index == 0:
                        self.report(stage, sum(done), total)
            except BaseException as error:
                if not (stopped.is_set() and isinstance(error, CancelledError)):  # else the cause is raised
                    stopped.set()
                    raise
            finally:
                _ABANDONED.reset(token)

        others = []
        try:
            for index in range(1, len(done)):
                others.append(self._pool.submit(drive, index))
            drive(0)
            while others and wait(others, timeout=0.1).not_done:
                self.report(stage, sum(done), total)
        except KeyboardInterrupt:
            if others:
                self._abandoned.set()
            raise
        finally:
            stopped.set()
            if others:
                wait(others)
        for other in others:
            other.result()
        self.report(stage, total, total)

    def split(self, length: int, work: Callable[[slice], object], parts: int) -> None:
        """Call `work` on `parts` equal slices of range(length), on the threads."""
        parts = max(1, min(parts, length))
        if parts == 1:
            work(slice(0, length))
            return
        shared = Shared(range(parts))

        def worker() -> Iterator[int]:
            for part in shared:
                work(slice(part * length // parts, (part + 1) * length // parts))
                yield 1

        self.run("", parts, [worker() for _ in range(min(parts, self.threads))])

    def map(self, work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        results: dict[int, Result] = {}
        self.split(len(items), lambda part: results.update({part.start: work(items[part.start])}), len(items))
        return [results[index] for index in range(len(items))]


@contextmanager
def _progress_bar() -> Iterator[Callable[[str, int, int], None]]:
    try:
        from tqdm.auto import tqdm
    except ImportError as error:
        raise ImportError("progress=True needs tqdm: install kcov's `progress` extra") from error

    bar: Any
    with tqdm(unit_scale=True) as bar:

        def show(stage: str, done: int, total: int) -> None:
            if stage != bar.desc or done < bar.n:
                bar.set_description_str(stage, refresh=False)
                bar.reset(total)
            bar.update(done - bar.n)

        yield show

"""How many threads kcov may use, and holding BLAS to one while they work. Every limit is left as it was.

threadpoolctl finds the libraries, but its setters cannot serve overlapping jobs. Since 3.8 they ignore all
threads but the first to use them, so the last job could not lift the limit. Before 3.7 they miss the limits
that each thread has to itself.
"""

import ctypes
import math
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

# Once its own setter has been called, an OpenMP build of OpenBLAS 0.3.34 ignores OpenMP's limit for good, and
# can deadlock under several threads. So kcov uses that setter only if someone else already has.
_OVERRIDDEN = "blas_is_num_threads_set_explicitly"
_CALLERS = "numpy.linalg.lapack_lite", "scipy.linalg.cython_blas"
_OWN_GROUPS, _GROUP_MOUNT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


class _Limit(NamedTuple):
    get: Callable[[], int | None]  # None if the limit is not in force
    set: Callable[[int], Any]
    per_thread: bool = False
    # MKL's setter returns the thread's former limit, which is 0 while it follows that of the process.
    swaps: bool = False
    binding: bool = True  # whether it limits kcov's own threads too


def _limits_of(library: Any) -> list[_Limit]:
    native = library.dynlib
    if library.internal_api == "mkl":
        return [_Limit(native.MKL_Get_Max_Threads, native.MKL_Set_Num_Threads_Local, True, swaps=True)]
    if library.internal_api != "openblas":
        return [_Limit(library.get_num_threads, library.set_num_threads)]
    getter = next(name for name in library.check_symbols if hasattr(native, name))
    shared = _Limit(native[getter], native[getter.replace("_get_", "_set_")])
    if library.threading_layer != "openmp" or os.name == "nt":  # there, OpenMP's limit is process-wide
        return [shared]
    per_thread = _Limit(native.omp_get_max_threads, native.omp_set_num_threads, True)
    if not hasattr(native, _OVERRIDDEN):
        return [per_thread]
    overridden = ctypes.c_int.in_dll(native, _OVERRIDDEN)
    return [per_thread, shared._replace(get=lambda: shared.get() if overridden.value else None)]


def _is_binding(library: Any) -> bool:
    """Whether its thread count is the caller's limit: it is threaded, and NumPy or SciPy calls it.

    Other wheels bundle a BLAS of their own, often a serial one, which says nothing of the caller's wishes.
    """
    if getattr(library, "threading_layer", None) in ("disabled", "sequential"):
        return False
    if os.name == "nt":  # there, a look-up does not search a module's dependencies
        return True

    def addresses(native: ctypes.CDLL) -> set[int | None]:
        found = (native[name] for name in library.check_symbols if hasattr(native, name))
        return {ctypes.cast(function, ctypes.c_void_p).value for function in found}

    callers = (ctypes.CDLL(import_module(name).__file__) for name in _CALLERS)
    return any(addresses(caller) & addresses(library.dynlib) for caller in callers)


@cache
def _limits() -> list[_Limit]:
    # Imported here because its import sets an environment variable. Its scan takes milliseconds.
    from threadpoolctl import ThreadpoolController

    if hasattr(os, "register_at_fork"):
        for hold in (_PROCESS, _THREAD):
            os.register_at_fork(after_in_child=hold.forget)
    libraries = ThreadpoolController().select(user_api="blas").lib_controllers
    return [limit._replace(binding=_is_binding(one)) for one in libraries for limit in _limits_of(one)]


class _Hold:
    """A limit of one thread that overlapping jobs share. The last job to end lifts it."""

    per_thread = False

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.holders: set[object] = set()
        self.found: dict[int, int] = {}  # by library, the limit before the hold
        self.settings: dict[int, int] = {}  # and what brings that back

    def take(self, holder: object) -> list[int]:
        """Each binding limit from before the hold, which `holder` now joins."""
        with self.lock:
            self.holders.add(holder)
            for index, limit in enumerate(_limits()):
                if limit.per_thread == self.per_thread and (count := limit.get()):
                    self.found.setdefault(index, count)
                    if count > 1 and limit.swaps:
                        self.settings.setdefault(index, limit.set(1))
                    elif count > 1:
                        self.settings.setdefault(index, count)
                        limit.set(1)
            return [count for index, count in self.found.items() if _limits()[index].binding]

    def give_back(self, holder: object) -> None:
        with self.lock:
            self.holders.discard(holder)
            if not self.holders:
                for index, setting in self.settings.items():
                    if _limits()[index].get() == 1:  # else someone has set their own meanwhile
                        _limits()[index].set(setting)
                self.found, self.settings = {}, {}

    def forget(self) -> None:
        """Drop the lock and the hold in a forked child, where the threads that had them do not exist."""
        self.lock, self.holders = threading.RLock(), set()
        self.give_back(None)


class _ThreadHold(_Hold, threading.local):
    per_thread = True


_PROCESS, _THREAD = _Hold(), _ThreadHold()


def _limit_in_environment() -> list[int]:
    """OMP_NUM_THREADS, if it is set. joblib and job schedulers limit their workers by it."""
    outermost = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    return [int(outermost)] if outermost.isdecimal() and int(outermost) else []


@contextmanager
def single_threaded_blas() -> Iterator[int]:
    """Yields the number of threads that the caller's BLAS limit, CPU affinity and CPU quota allow."""
    holder = object()
    try:
        # The thread's comes first and goes last, as FlexiBLAS's setter also moves its back end's limit.
        limits = [*_THREAD.take(holder), *_PROCESS.take(holder)] or _limit_in_environment()
        yield min([*limits, usable_cores()])
    finally:
        try:
            _PROCESS.give_back(holder)
        finally:
            _THREAD.give_back(holder)


def limit_this_thread() -> None:
    """Hold BLAS to one thread on this thread for good, so only for one that ends with its job."""
    _THREAD.take(object())


def usable_cores() -> int:
    """The number of cores that the CPU affinity and the CPU quota allow."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return math.ceil(min(cores, _quota()))


@cache
def _quota() -> float:
    """The cores' worth of time that Linux's control groups allow, as under `docker run --cpus`."""
    least = math.inf
    for files in _quota_files():
        with suppress(OSError, ValueError):  # absent, or "max"
            quota, period = map(int, " ".join(file.read_text() for file in files).split())
            least = min(least, quota / period) if quota > 0 else least
    return least


def _quota_files() -> Iterator[list[Path]]:
    """The quota files of this process's control group and its parents. A container's may be the root."""
    with suppress(OSError):
        for line in os.fsdecode(_OWN_GROUPS.read_bytes()).splitlines():
            _, controllers, name = line.split(":", 2)
            innermost = Path(name.lstrip("/"))
            for group in (innermost, *innermost.parents):
                if not controllers:
                    yield [_GROUP_MOUNT / group / "cpu.max"]
                elif "cpu" in controllers.split(","):
                    yield [
                        _GROUP_MOUNT / "cpu" / group / f"cpu.cfs_{part}_us" for part in ("quota", "period")
                    ]

"""Holds BLAS to one thread while kcov's own threads work.

The limit is process-wide, so overlapping jobs share one hold and the last to leave lifts it.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class _SharedHold:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.libraries: list[Any] | None = None
        self.holders: set[object] = set()
        self.found: list[int] = []

    def take(self, holder: object) -> int:
        with self.lock:
            if self.libraries is None:
                # Imported here because its import sets an environment variable. Its scan takes milliseconds.
                from threadpoolctl import ThreadpoolController

                self.libraries = ThreadpoolController().select(user_api="blas").lib_controllers
                if hasattr(os, "register_at_fork"):
                    os.register_at_fork(after_in_child=self.forget)
            if not self.holders:
                self.found = [library.num_threads for library in self.libraries]
            self.holders.add(holder)
            self.limit([1] * len(self.found))
            return min(self.found, default=_usable_cores())

    def give_back(self, holder: object) -> None:
        with self.lock:
            if self.holders == {holder}:
                self.limit(self.found)
            self.holders.discard(holder)

    def forget(self) -> None:
        """The threads that held the lock or the limit do not exist in a forked child."""
        self.lock = threading.RLock()
        if self.holders:
            self.limit(self.found)
        self.holders.clear()

    def limit(self, counts: list[int]) -> None:
        for library, count in zip(self.libraries or [], counts, strict=True):
            library.set_num_threads(count)


_HOLD = _SharedHold()


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def single_threaded_blas() -> Iterator[int]:
    """Yields the number of threads that the caller's BLAS limit and CPU affinity allow."""
    holder = object()
    try:
        yield min(_HOLD.take(holder), _usable_cores())
    finally:
        _HOLD.give_back(holder)

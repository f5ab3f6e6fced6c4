"""Timing contenders in turn, each in a fresh process of its own. Memory figures need Linux."""

import importlib
import multiprocessing
import re
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from itertools import chain
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import harmonic_mean
from typing import Any

# Builds the inputs, and returns the work to measure. It must pickle.
Contender = Callable[[], Callable[[], Any]]


@dataclass
class Measured:
    times: list[float] = field(default_factory=list)
    rise: int = 0  # of the peak resident size during the first run, in bytes

    @property
    def best(self) -> float:
        return min(self.times)


def resident(name: str) -> int:
    return 1024 * int(re.search(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def run_once(work: Callable[[], Any]) -> tuple[float, int, Any]:
    """Seconds, the rise in peak resident size, and the result."""
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, start = resident("VmRSS"), time.perf_counter()
    result = work()
    return time.perf_counter() - start, resident("VmHWM") - before, result


def _serve(contender: Contender, connection: Connection) -> None:
    importlib.import_module("kcov")
    work = contender()
    connection.send(None)
    while connection.recv():
        connection.send(run_once(work)[:2])


def _is_outrun(rival: Measured, rivals: list[Measured]) -> bool:
    return rival.best > min(60, 1.5 * min(other.best for other in rivals))


def race(
    contenders: dict[str, Contender], repeats: int, rivals: Collection[str] = (), twins: Collection[str] = ()
) -> dict[str, Measured]:
    """Of the `rivals`, one that takes over a minute, or 1.5 times as long as another, is not run again.

    Each of the `twins` runs in two processes at once, and its time is that of their mean speed.
    """
    context, processes = multiprocessing.get_context("spawn"), []
    connections: dict[str, list[Connection]] = {name: [] for name in contenders}
    for name in (*contenders, *(name for name in twins if name in contenders)):
        near_end, far_end = context.Pipe()
        connections[name].append(near_end)
        processes.append(context.Process(target=_serve, args=(contenders[name], far_end)))
        processes[-1].start()
        far_end.close()
    for connection in chain(*connections.values()):
        connection.recv()
    results = {name: Measured() for name in contenders}
    for repeat in range(repeats):
        for name, copies in connections.items():
            if repeat and name in rivals and _is_outrun(results[name], [results[r] for r in rivals]):
                continue
            time.sleep(0.2)  # the last contender's BLAS threads spin for a moment
            for connection in copies:
                connection.send(True)
            seconds, rises = zip(*(connection.recv() for connection in copies), strict=True)
            results[name].times.append(harmonic_mean(seconds))
            results[name].rise = results[name].rise if repeat else max(rises)
    for connection in chain(*connections.values()):
        connection.send(False)
    for process in processes:
        process.join()
    return results


def in_fresh_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)

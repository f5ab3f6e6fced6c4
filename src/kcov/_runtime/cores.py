"""How many cores this process may keep busy."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

_OWN_GROUPS, _GROUP_MOUNT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def usable_cores() -> int:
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

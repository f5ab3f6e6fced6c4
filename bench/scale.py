"""Default KOT on generated Dask blocks of 64 float32 features: time, and each worker's peak memory.

It starts a cluster on this machine, of one-thread workers that are held to 1 GB each. Needs Linux.
"""

import argparse
import importlib
import os
import signal
import threading
import time
from typing import NamedTuple

import dask.array as da
import numpy as np
from dask.distributed import Client, LocalCluster

import kcov

from . import synthetic
from .measure import resident

WIDTH = 64
SIDE = 500  # a block has up to SIDE x SIDE rows, which take 64 MB


def generated(count: int, shifted: bool, block_rows: int) -> da.Array:
    """Rows of `synthetic.rows`' mixture that exist only while a task reads them."""
    chunks = da.core.normalize_chunks((block_rows, WIDTH), (count, WIDTH))
    return da.map_blocks(_block, shifted, chunks=chunks, meta=np.empty((0, 0), np.float32))


def _block(shifted: bool, block_info: dict) -> np.ndarray:
    place, count = block_info[None]["chunk-location"][0], block_info[None]["chunk-shape"][0]
    return synthetic.paired_rows(count, WIDTH, shifted, place, SIDE)


class Fit(NamedTuple):
    seconds: float
    peak: int  # the highest resident size of any worker
    outputs: np.ndarray  # for some source rows


def fit(total: int, options: argparse.Namespace, kill_after: float | None = None) -> Fit:
    """One fit on a new cluster, one of whose workers may be killed after so many seconds."""
    domains = [generated(total // 2, shifted, options.block_rows) for shifted in (False, True)]
    settings = {"threads_per_worker": 1, "memory_limit": "1GB", "dashboard_address": None}
    with LocalCluster(n_workers=options.workers, **settings) as cluster, Client(cluster) as client:
        client.run(lambda: importlib.import_module("kcov._inputs.dask_rows").__name__)  # no part of a fit
        victim = min(client.run(os.getpid).values())
        killer = threading.Timer(kill_after, os.kill, (victim, signal.SIGKILL))
        start = time.perf_counter()
        if kill_after is not None:
            killer.start()
        try:
            model = kcov.KOT(landmarks=options.landmarks).fit(*domains)
        finally:
            killer.cancel()
        seconds = time.perf_counter() - start
        if kill_after is not None and seconds <= kill_after:
            raise RuntimeError("the fit ended before the worker was killed: pass more rows")
        peak = max(client.run(resident, "VmHWM").values())
    return Fit(seconds, peak, model.transform(synthetic.rows(1000, WIDTH, np.float32), "source"))


def show(total: int, run: Fit, note: str = "") -> None:
    figures = f"{run.seconds:.1f} s | {1e6 * run.seconds / total:.2f} s | {run.peak / 1e6:.0f} MB"
    print(f"| {total:,} | {figures} | {note} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", type=float, default=[1e7, 1e8], help="in both domains together")
    parser.add_argument(
        "--kill", action="store_true", help="fit the first size again, killing a worker midway"
    )
    parser.add_argument("--workers", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--block-rows", type=int, default=SIDE**2)
    parser.add_argument("--landmarks", type=int, default=kcov.KOT().landmarks)
    options = parser.parse_args()
    print(f"{options.workers} workers, {options.landmarks} landmarks, {options.block_rows:,} rows a block\n")
    print("| rows in all | time | for a million rows | largest worker | |\n" + "|---" * 5 + "|")
    for index, total in enumerate(map(int, options.rows)):
        show(total, whole := fit(total, options))
        if options.kill and not index:
            again = fit(total, options, whole.seconds / 2)
            gap = np.abs(again.outputs - whole.outputs).max()
            show(total, again, f"a worker killed midway; the outputs differ by {gap:.1g}")


if __name__ == "__main__":
    main()

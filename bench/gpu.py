"""kcov on a GPU, beside plain PyTorch on the same GPU and kcov's own core on the host.

`--device cpu` sends the same work through CPU tensors, which tries this script and measures no GPU.
"""

import argparse
import os
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

import kcov

from . import synthetic

REPEATS = 3
COLUMNS = 32
HOST_ROWS = 400_000  # the most that the core is timed on


def measured(work: Callable[[], Any], device: torch.device) -> tuple[float, str, Any]:
    """The best time after a first run, the peak reserved beyond the inputs and the result, and the result."""
    cuda, times = device.type == "cuda", []
    for _ in range(REPEATS + 1):
        result = None
        if cuda:
            torch.cuda.synchronize(device)
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats(device)
        start = time.perf_counter()
        result = work()
        if cuda:
            torch.cuda.synchronize(device)
        times.append(time.perf_counter() - start)
    peak = cuda and torch.cuda.max_memory_reserved(device) - torch.cuda.memory_allocated(device)
    return min(times[1:]), f"{peak / 1e6:.0f} MB" if cuda else "-", result


def chunked(A: torch.Tensor, B: torch.Tensor, V: torch.Tensor, gamma: float, size: int) -> torch.Tensor:
    return torch.cat([torch.cdist(part, B).square_().mul_(-gamma).exp_() @ V for part in A.split(size)])


def error(actual: Any, expected: Any) -> str:
    actual, expected = (torch.as_tensor(values).cpu().double() for values in (actual, expected))
    return f"{(actual - expected).abs().max() / expected.abs().max():.0e}"


def products(device: torch.device, count: int) -> None:
    print(
        f"\n| RBF product, {count:,} rows a side, float32 | kcov | peak | chunked `cdist` | ratio | error |"
    )
    print("|---|---|---|---|---|---|")
    for width in (16, 256):
        A, B = (
            torch.from_numpy(synthetic.rows(count, width, np.float32, s)).to(device) for s in (False, True)
        )
        V, gamma = torch.from_numpy(synthetic.rows(count, COLUMNS, np.float32)).to(device), 1 / width
        ours, peak, result = measured(partial(kcov.kernel_matmul, A, B, V, gamma=gamma), device)
        peer = min(measured(partial(chunked, A, B, V, gamma, size), device)[0] for size in (256, 1024, 4096))
        exact = chunked(A[:256].double(), B.double(), V.double(), gamma, 256)
        times = f"{ours:.3f} s | {peak} | {peer:.3f} s | {peer / ours:.2f}x"
        print(f"| {width} features | {times} | {error(result[:256], exact)} |")


def on_the_core(work: Callable[[], Any]) -> tuple[float, Any]:
    backend = os.environ.pop("KCOV_BACKEND")
    start, result = time.perf_counter(), work()
    os.environ["KCOV_BACKEND"] = backend
    return time.perf_counter() - start, result


def fits(device: torch.device, counts: list[int]) -> None:
    print("\n| `KOT().fit`, 64 features, float32 | rows on the device | peak | streamed | core | error |")
    print("|---|---|---|---|---|---|")
    for count in counts:
        rows = [synthetic.rows(count, 64, np.float32, shifted) for shifted in (False, True)]
        tensors = [torch.from_numpy(X).to(device) for X in rows]
        resident, peak, model = measured(partial(kcov.KOT().fit, *tensors), device)
        streamed = measured(partial(kcov.KOT(device=device).fit, *rows), device)[0]
        core = "- | -"
        if count <= HOST_ROWS:
            seconds, other = on_the_core(partial(kcov.KOT().fit, *rows))
            outputs = model.transform(tensors[0][:1000], "source"), other.transform(rows[0][:1000], "source")
            core = f"{seconds:.2f} s | {error(*outputs)}"
        print(
            f"| {count:,} a domain, {model.solver_} | {resident:.2f} s | {peak} | {streamed:.2f} s | {core} |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", type=torch.device)
    parser.add_argument("--scale", default=1.0, type=float, help="a factor on every number of rows")
    arguments = parser.parse_args()
    device, scale = arguments.device, arguments.scale
    if device.type == "cuda" and not torch.cuda.is_available():
        parser.error('PyTorch finds no GPU. ARGS="--device cpu --scale 0.02" tries the script on CPU tensors')
    os.environ["KCOV_BACKEND"] = "torch"
    hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU tensors"
    print(f"PyTorch {torch.__version__} on {hardware}")
    products(device, int(100_000 * scale))
    fits(device, [int(count * scale) for count in (10_000, HOST_ROWS, 10_000_000)])


if __name__ == "__main__":
    main()

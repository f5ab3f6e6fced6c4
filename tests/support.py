"""Data and comparisons that many tests share."""

import ctypes
import gc
import re
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import kcov

METHODS = ["kwc", "factor", "mle"]


def aligner(method, *args, **settings):
    return kcov.KWC(*args, **settings) if method == "kwc" else kcov.KOT(*args, covariance=method, **settings)


def domains(source=90, target=70, width=8, seed=0, dtype=np.float64):
    """Non-negative rows with well separated variances, and a shift between the domains."""
    random = np.random.default_rng(seed)
    scales = 0.75 ** np.arange(width) + 0.02
    Xs = np.abs(random.normal(1, 1, (source, width))) * scales
    Xt = np.abs(random.normal(1, 1, (target, width)) @ (np.eye(width) + 0.1)) * scales * 1.2
    return Xs.astype(dtype), Xt.astype(dtype)


def close_rows(width, dtype):
    """Two sets of 60 rows, whose gaps grow from zero in the first pair to the rows' own size in the last."""
    random = np.random.default_rng(0)
    A, gaps = random.normal(size=(2, 60, width))
    gaps *= np.append(0, np.geomspace(1e-12, 1, 59))[:, None]
    return A.astype(dtype), (A + gaps).astype(dtype)


def moved(Xs, Xt):
    """The source, centred on the target by hand."""
    return Xs - Xs.mean(axis=0) + Xt.mean(axis=0)


def error(actual, expected):
    actual, expected = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
    assert actual.shape == expected.shape
    return np.abs(actual - expected).max(initial=0) / (np.abs(expected).max(initial=0) or 1)


def assert_close(actual, expected, tolerance=1e-6):
    """Relative to the largest entry. Pairs of outputs are stacked."""
    if isinstance(expected, tuple):
        actual, expected = np.vstack(actual), np.vstack(expected)
    assert error(actual, expected) <= tolerance


def assert_same_geometry(actual, expected, tolerance=1e-6):
    """Coordinates are unique only up to rotation, so compare all inner products."""
    actual, expected = np.vstack(actual).astype(np.float64), np.vstack(expected).astype(np.float64)
    assert_close(actual @ actual.T, expected @ expected.T, tolerance)


def traced_peak(work):
    """The result, and the peak of what Python and NumPy allocated meanwhile."""
    tracemalloc.start()
    try:
        return work(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def resident_peak(work):
    """The result, and the rise in the process's peak resident size meanwhile. For Linux."""

    def status(name):
        return 1024 * int(re.search(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[1])

    gc.collect()
    getattr(ctypes.CDLL(None), "malloc_trim", int)(0)  # freed pages that glibc keeps would hide new ones
    Path("/proc/self/clear_refs").write_text("5")
    before = status("VmRSS")
    return work(), status("VmHWM") - before


def budget_that_would_do(work):
    """The size that a refusal of 1 kB quotes."""
    with pytest.raises(ValueError, match="too small") as refusal:
        work("1kB")
    return re.search(r'pass max_memory="(\w+)"', str(refusal.value))[1]


def run_python(code, **options):
    done = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, timeout=170, **options
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def words(count, letters):
    random = np.random.default_rng(count)
    return ["".join(random.choice(list(letters), random.integers(3, 12))) for _ in range(count)]


def letter_counts(samples):
    return np.array([[word.count(letter) for letter in "abcd"] for word in samples], float)


def letter_kernel(first, second):
    return np.exp(-0.1 * ((letter_counts(first)[:, None] - letter_counts(second)) ** 2).sum(axis=2))


def shared_edges(first, second):
    return np.array([[len(a["edges"] & b["edges"]) for b in second] for a in first])


class NotedKOT(kcov.KOT):
    def __init__(self, note):
        super().__init__(2)
        self.note = note

"""Seeded synthetic rows for timing."""

import numpy as np
from numpy.typing import DTypeLike


def rows(count: int, width: int, dtype: DTypeLike = np.float64, shifted: bool = False) -> np.ndarray:
    """A mixture of ten Gaussians whose deviations fall from 1 to 0.25 over the features."""
    centres = np.random.default_rng(0).standard_normal((10, width)).astype(dtype) / 2
    random = np.random.default_rng(1 + shifted)
    X = random.standard_normal((count, width), dtype)
    for start in range(0, count, 10_000):
        part = X[start : start + 10_000]
        part += centres[labels(len(part))]
    X *= np.geomspace(1, 0.25, width).astype(dtype)
    if shifted:
        X *= 1.2
        X += 0.3
    return X


def paired_rows(count: int, width: int, shifted: bool, seed: int, side: int) -> np.ndarray:
    """Float32 rows from the mixture of `rows`, for the cost of one addition each.

    Each is the sum of one of `count / side` draws and one of `side` others, so no two are equal.
    """
    centres = np.random.default_rng(0).standard_normal((10, width)) / 2
    random, scales = (
        np.random.default_rng([seed, shifted]),
        np.geomspace(1, 0.25, width) * (1.2 if shifted else 1),
    )
    first, second = (random.normal(0, 0.5**0.5, (size, width)) for size in (-(-count // side), side))
    first, second = first * scales + 0.3 * shifted, (second + centres[labels(side)]) * scales
    return (first.astype(np.float32)[:, None] + second.astype(np.float32)).reshape(-1, width)[:count]


def labels(count: int) -> np.ndarray:
    return np.arange(count) % 10

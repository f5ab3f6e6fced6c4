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


def labels(count: int) -> np.ndarray:
    return np.arange(count) % 10

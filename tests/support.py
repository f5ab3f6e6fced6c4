"""Data and comparisons that many tests share."""

import numpy as np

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

"""Matching one table's columns to another's by their names, which may be numbers such as wavelengths."""

import numpy as np

from .._typing import Array


def column_order(given: tuple[str, ...] | None, wanted: tuple[str, ...] | None, name: str) -> Array | None:
    """The index in `given` of each `wanted` column, (columns,), or None if they need no matching."""
    if given is None or wanted is None or given == wanted:
        return None
    if set(given) != set(wanted):
        return _order_by_value(given, wanted, name)
    indices = {column: index for index, column in enumerate(given)}
    if not len(indices) == len(given) == len(wanted):
        raise ValueError(f"{name} has its columns in another order, and repeated names cannot be matched")
    return np.array([indices[column] for column in wanted])


def _order_by_value(given: tuple[str, ...], wanted: tuple[str, ...], name: str) -> Array:
    """The `column_order` of names that are numbers, and differ by no more than float32's rounding."""
    missing, extra = sorted(set(wanted) - set(given)), sorted(set(given) - set(wanted))
    complaint = f"{name} has other columns than expected: missing {missing[:9]}, extra {extra[:9]}"
    try:
        actual, expected = np.array(given, float), np.array(wanted, float)
    except ValueError:
        raise ValueError(complaint) from None
    grid = np.sort(expected)
    if len(actual) == len(grid) and np.isfinite([actual, grid]).all():
        tolerance = np.minimum(2e-7 * np.abs(grid).max(), np.diff(grid).min(initial=np.inf) / 4)
        if (np.abs(np.sort(actual) - grid) < tolerance).all():
            return np.argsort(actual)[np.argsort(np.argsort(expected))]
    raise ValueError(
        f"{complaint}. Its grid has {len(actual)} values from {given[0]} to {given[-1]}, and the expected "
        f"one {len(expected)} from {wanted[0]} to {wanted[-1]}: interpolate onto that, or pass a plain array"
    )

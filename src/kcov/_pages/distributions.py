"""A column's distribution in two tables, as the few shares that a picture needs."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._typing import Array

_BINS = 24
_SHOWN_LEVELS = 6
_LOG_BINS_FROM = 30  # a positive column whose top is this many times its median gets logarithmic bins


def distribution(before: Array, after: Array, levels: Sequence[Any] | None = None) -> dict[str, Any]:
    """The share of each sample's rows in each of some common bins, and the share that is missing.

    Parameters
    ----------
    before, after : arrays of shape (rows,)
        NaN is missing.
    levels : sequence, optional
        The names of a category's levels, of which the cells are indices. Any other number is "(other)".

    Returns
    -------
    dict
        "before" and "after" have a share for each of "levels", or for each bin between "edges". The end bins
        take in the outer hundredths. "missing" has the two samples' shares of missing cells.
    """
    samples = [np.asarray(sample, np.float64) for sample in (before, after)]
    present = [np.sort(sample[~np.isnan(sample)]) for sample in samples]
    values = np.unique(np.concatenate(present))
    if levels is None and len(values) > _SHOWN_LEVELS:
        edges = _edges(present, values)
        counts = [np.diff([0, *cells.searchsorted(edges[1:-1]), len(cells)]) for cells in present]
        bins, shares = {"edges": edges.tolist()}, _shares(counts, samples)
    else:
        counts = [np.bincount(values.searchsorted(cells), minlength=len(values)) for cells in present]
        bins, shares = _named(values, _shares(counts, samples), levels)
    missing = [1 - len(cells) / len(sample) for cells, sample in zip(present, samples, strict=True)]
    return bins | {"before": shares[0].tolist(), "after": shares[1].tolist(), "missing": missing}


def _shares(counts: list[Array], samples: list[Array]) -> Array:
    return np.array(counts) / [[len(sample)] for sample in samples]


def _edges(samples: list[Array], values: Array) -> Array:
    """Ascending edges that span the middle 98% of each sorted sample, (bins + 1,)."""
    ends = np.array([cells[len(cells) * np.array([1, 50, 99]) // 100] for cells in samples if len(cells)])
    low, high = ends.min(), ends.max()
    if low == high:
        low, high = values[0], values[-1]
    if low > 0 and high > _LOG_BINS_FROM * ends[:, 1].min():
        return np.geomspace(low, high, _BINS + 1)
    if (values == values.round()).all():  # each bin gets equally many whole numbers
        low, step = np.floor(low), np.ceil((high - np.floor(low) + 1) / _BINS)
        return np.unique(low + step * np.arange((high - low) // step + 2))
    return np.unique(np.linspace(low, high, _BINS + 1))


def _named(values: Array, shares: Array, levels: Sequence[Any] | None) -> tuple[dict[str, Any], Array]:
    """The levels whose shares changed most, and their shares, (2, levels). The rest are pooled."""
    if levels is None:
        return {"levels": [f"{value:.12g}" for value in values]}, shares
    known = np.flatnonzero((values >= 0) & (values < len(levels)))
    shown = known[np.argsort(-np.abs(shares[1] - shares[0])[known], kind="stable")[:_SHOWN_LEVELS]]
    names = [str(levels[int(value)]) for value in values[shown]]
    if len(shown) == len(values):
        return {"levels": names}, shares[:, shown]
    rest = np.delete(shares, shown, axis=1).sum(axis=1)
    return {"levels": [*names, "(other)"]}, np.column_stack([shares[:, shown], rest])

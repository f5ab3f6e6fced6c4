"""A batch's column with its change undone, to see how far that moves a model's output."""

import numpy as np

from .._typing import Array


def restored(cells: Array, reference: Array, categorical: bool, random: np.random.Generator) -> Array:
    """The cells with the reference's distribution, (rows,), by the least change that gives it.

    Numbers keep their order. Of a category, only the rows of levels that are too common change. A missing
    cell counts as a level of its own, but none is added.
    """
    known = np.sort(reference[~np.isnan(reference)])
    if not len(known):
        return cells
    order, out = random.permutation(len(cells)), cells.copy()  # ties are broken at random
    gaps, present = order[np.isnan(cells[order])], order[~np.isnan(cells[order])]
    filled = gaps[round(len(cells) * (1 - len(known) / len(reference))) :]
    out[filled] = random.permutation(_evenly(known, len(filled)))
    ranked, wanted = present[np.argsort(cells[present], kind="stable")], _evenly(known, len(present))
    if categorical:
        spare, lacking = _in_excess(cells[ranked], wanted), _in_excess(wanted, cells[ranked])
        ranked, wanted = ranked[spare], wanted[lacking]
    out[ranked] = wanted
    return out


def _evenly(ascending: Array, count: int) -> Array:
    return ascending[((np.arange(count) + 0.5) * len(ascending) / max(1, count)).astype(np.intp)]


def _in_excess(values: Array, others: Array) -> Array:
    """Which of some ascending values are left when each is paired off with an equal one of the `others`."""
    repeats = np.arange(len(values)) - values.searchsorted(values)
    return repeats >= others.searchsorted(values, "right") - others.searchsorted(values)

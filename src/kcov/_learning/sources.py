"""How much each of several sources counts: a source whose labels say nothing about its rows is left out."""

import numpy as np
import scipy

from .._rows.rows import Rows
from .._typing import Array

_PRIOR_LOG_ODDS = 2.0  # that a source is sound, so that a few rows alone cannot condemn it
_SOUND = 0.8  # a likelier source counts in full
_LEAST_WEIGHT = 0.01  # of a source that is not left out


def source_weights(scores: Array, targets: Array, groups: Array, count: int) -> Array:
    """From 0 to 1 for each of `count` sources, given held-out `scores` for `targets`, both (rows, columns).

    Within a sound source, the targets follow the scores with about the best source's slope; within a shuffled
    one the slope is 0. The weight is the probability of half that slope against none.
    """
    sizes = np.maximum(np.bincount(groups, minlength=count), 1)

    def centred(values: Array) -> Array:
        sums = np.zeros((count, values.shape[1]))
        np.add.at(sums, groups, values)
        return values - (sums / sizes[:, None])[groups]

    def products(first: Array, second: Array) -> Array:
        return np.bincount(groups, np.einsum("ij,ij->i", first, second), count)

    scores, targets = centred(scores), centred(targets)
    explained, shared, total = products(scores, scores), products(scores, targets), products(targets, targets)
    if not (total.any() and explained.any()):
        return np.ones(count)
    noise = np.maximum(total / sizes, 1e-3 * total.sum() / len(groups)) / targets.shape[1]
    best = np.argmax(shared / np.sqrt((explained + 1e-9 * explained.sum()) * noise))
    if shared[best] <= 0:
        return np.ones(count)
    slope = shared[best] / explained[best] / 2
    weights = scipy.special.expit(_PRIOR_LOG_ODDS + slope * (shared - slope / 2 * explained) / noise)
    # A source with one class, or a narrow range of targets, has no slope to show, but it errs little.
    errors = (total - 2 * shared + explained) / sizes
    weights = np.where((weights > _SOUND) | (errors <= errors[best]), 1.0, weights / _SOUND)
    return np.where(weights > _LEAST_WEIGHT, weights, 0)


def source_shares(source: Rows, count: int) -> Array:
    """Of the weight in the fit. Empty for rows with no groups."""
    if source.groups is None:
        return np.empty(0)
    return np.bincount(source.groups, source.weights, count) / source.total_weight

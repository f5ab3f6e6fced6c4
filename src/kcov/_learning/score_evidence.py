"""Evidence from how the scores on the target differ from the held-out ones on the source."""

import numpy as np

from .._typing import Array
from .corrections import class_sums
from .priors import total_variation

_MOST_SKEW = 2  # the bound on the change in skewness, either way


def score_figures(
    logits: Array, shares: Array, held: Array, held_shares: Array, prior: Array, aligned_labels: Array
) -> dict[str, float]:
    """The evidence from the scores, by name. `logits` are the uncorrected target's, with no prior."""
    move, variance = shares @ logits - held_shares @ held, _variance(logits, shares)
    labels, sizes = (logits + np.log(prior)).argmax(axis=1), np.bincount(aligned_labels, shares)
    means = class_sums(aligned_labels, shares / sizes[aligned_labels]) @ logits
    # A class that has become rare leaves a tail behind the scores' move. A drift leaves none.
    skew = _skewness(logits @ move, shares) - _skewness(held @ move, held_shares)
    return {
        "variance ratio of the scores": float(np.log(variance / _variance(held, held_shares) + 0.01)),
        "skew of the scores": float(np.clip(skew, -_MOST_SKEW, _MOST_SKEW)),
        "change in predicted shares": total_variation(np.bincount(labels, shares, len(prior)), prior),
        "scores follow the aligned labels": _variance(means, sizes) / variance,
    }


def _variance(logits: Array, shares: Array) -> float:
    return float(shares @ ((logits - shares @ logits) ** 2).sum(axis=1)) + 1e-9


def _skewness(values: Array, shares: Array) -> float:
    values = values - shares @ values
    return float(shares @ values**3 / (shares @ values**2 + 1e-12) ** 1.5)

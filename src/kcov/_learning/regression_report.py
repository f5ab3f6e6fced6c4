"""What the regressor says about its fit."""

import numpy as np

from .._typing import Array
from .held_out import LEAST_ERROR
from .report import Findings

_ACTIONS = ("left as they are", "centred", "centred and rescaled")
_SLIGHT = 0.05  # a correction of less weight goes unmentioned
_WORTH = 4  # labelled rows that say as much about the error as all the other evidence does


def regression_findings(
    shares: Array,
    weights: Array,
    offset: float | None,
    guesses: Array,
    source_errors: Array,
    labelled_errors: Array,
) -> Findings:
    """`guesses` are (corrections, target rows, outputs). All is in the targets' deviations."""
    moved = "The rows are no table of columns that can move, so only their mean prediction was compared."
    if offset is not None:
        moved = f"The target's columns lie {offset:.2g} standard deviations from the sources', on average."
    actions = [
        f"{action} ({weight:.0%})"
        for action, weight in zip(_ACTIONS, weights, strict=True)
        if weight >= _SLIGHT
    ]
    corrected = f"The target's rows were {' or '.join(actions)}."
    if len(labelled_errors):
        corrected += f" {len(labelled_errors)} labelled rows adjusted the predictions."
    return Findings(_trust(weights, guesses, source_errors, labelled_errors), moved, corrected, shares)


def _trust(weights: Array, guesses: Array, source_errors: Array, labelled_errors: Array) -> float:
    """The correlation to expect between predictions and truth, if every error were noise."""
    blend = np.tensordot(weights, guesses, 1)
    errors = source_errors + weights @ np.mean((guesses - blend) ** 2, axis=1)
    errors = (_WORTH * errors + np.sum(labelled_errors**2, axis=0)) / (_WORTH + len(labelled_errors))
    signal = blend.var(axis=0) + 1e3 * LEAST_ERROR
    return float(np.mean(np.sqrt(signal / (signal + errors))))

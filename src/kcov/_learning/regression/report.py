"""What the regressor says about its fit."""

import numpy as np

from ..._typing import Array
from ..report import Findings
from .held_out import LEAST_ERROR

_ACTIONS = ("left as they are", "centred", "centred and rescaled")
_SLIGHT = 0.05  # a correction of less weight goes unmentioned
_WORTH = 4  # labelled rows that say as much about the error as all the other evidence does


def regression_findings(
    shares: Array, weights: Array, offset: float | None, labelled: int, trust: float
) -> Findings:
    """`weights` are those of the corrections."""
    moved = "The rows are no table of columns that can move, so only their mean prediction was compared."
    if offset is not None:
        moved = f"The target's columns lie {offset:.2g} standard deviations from the sources', on average."
    actions = [
        f"{action} ({weight:.0%})"
        for action, weight in zip(_ACTIONS, weights, strict=True)
        if weight >= _SLIGHT
    ]
    corrected = f"The target's rows were {' or '.join(actions)}."
    if labelled:
        corrected += f" The predictions were adjusted to {labelled} labelled row{'s' * (labelled > 1)}."
    return Findings(trust, moved, corrected, shares)


def expected_correlation(
    signal: Array, weights: Array, guesses: Array, source_errors: Array, labelled_errors: Array
) -> float:
    """Between predictions with the variance `signal` and the truth, if every error were noise.

    `guesses` are (corrections, target rows, outputs). All is in the targets' deviations.
    """
    errors = source_errors + weights @ np.mean((guesses - np.tensordot(weights, guesses, 1)) ** 2, axis=1)
    errors = (_WORTH * errors + np.sum(labelled_errors**2, axis=0)) / (_WORTH + len(labelled_errors))
    signal = signal + 1e3 * LEAST_ERROR  # a constant that is predicted exactly can be trusted
    return float(np.mean(np.sqrt(signal / (signal + errors))))

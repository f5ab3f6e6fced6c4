"""What the classifier says of its fit."""

import numpy as np

from .._typing import Array
from .class_mix import distance

NOTABLE_MIX = 0.1  # in total variation
_LEAST_SKILL = 0.3  # of the way from chance to no error


def trust_in(accuracy: float, best_seen: float, classes: int) -> float:
    """The accuracy to expect, and less if even that on labelled rows is hardly above chance."""
    skill = (classes * best_seen - 1) / (classes - 1) if classes > 1 else 1
    return float(np.clip(accuracy, 0, 1) * np.clip(skill / _LEAST_SKILL, 0, 1))


def what_moved(shifted: bool, offset: float | None, mix: Array, prior: Array) -> str:
    features = "The features show no change."
    if shifted:
        features = "The features differ by more than any class mix explains."
        features += "" if offset is None else f" The columns' means lie {offset:.2g} deviations apart."
    if (change := distance(mix, prior)) < NOTABLE_MIX:
        return f"{features} The class mix is about the source's."
    return f"{features} The class mix differs from the source's, in {change:.0%} of the rows."


def what_was_corrected(done: dict[str, bool]) -> str:
    return " ".join(sentence for sentence, was in done.items() if was) or "Nothing."

"""Asking a user's model, and reading its answers in whichever form they come."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from .._inputs import foreign
from .._inputs.labels import indices_among, paired, read_targets
from .._inputs.rows import Rows
from .._runtime.records import stored_as
from .._typing import Array, Data

_SUM_TOLERANCE = 0.02  # by which stored probabilities may miss a sum of 1


@stored_as("ModelOutput")
@dataclass(frozen=True, eq=False)
class Output:
    """What a model says of some rows."""

    values: Array | None  # (rows, outputs): numbers or probabilities; None if it gives only labels
    labels: Array | None = None  # (rows,): indices of classes, or -1 for a class that the reference lacks

    def at(self, indices: Array) -> "Output":
        return Output(*(None if part is None else part[indices] for part in (self.values, self.labels)))

    def distance(self, other: "Output") -> float:
        """The mean absolute difference of numbers, or the mean share of probability that differs."""
        if self.values is None or other.values is None:
            return float(np.mean(self.labels != other.labels))
        gaps = np.abs(self.values - other.values)
        return float(gaps.mean() if self.labels is None else gaps.sum(axis=1).mean() / 2)


def task_of(model: Any) -> str | None:
    """The task that a model shows by scikit-learn's conventions, if it does."""
    if hasattr(model, "classes_") or hasattr(model, "predict_proba"):
        return "classification"
    tags = model.__sklearn_tags__() if hasattr(model, "__sklearn_tags__") else None
    kind = getattr(tags, "estimator_type", None) or getattr(model, "_estimator_type", None)
    return {"classifier": "classification", "regressor": "regression"}.get(str(kind))


def asked(model: Any, X: Data, rows: Rows, classes: Array | None) -> Output:
    """The model's answers for `X`, which was opened as `rows`. `classes` is None for a regression."""
    name = "the model's answer"
    answers = read_output(getattr(model, "predict", model)(X), rows, classes, name)
    if classes is None:
        return answers
    own = np.asarray(getattr(model, "classes_", classes))
    if hasattr(model, "predict_proba"):
        chances = _floats(model.predict_proba(X), rows, name)
    elif hasattr(model, "decision_function"):
        margins = _floats(model.decision_function(X), rows, name)
        chances = scipy.special.expit(margins) if margins.shape[1] == 1 else scipy.special.softmax(margins, 1)
    else:
        return answers
    same = own.astype(object)[:, None] == classes.astype(object)
    return Output(_of_each_class(chances, len(own), name) @ same, answers.labels)


def read_output(given: Data, rows: Rows, classes: Array | None, name: str) -> Output:
    """Numbers, labels, each sorted class's probability, or for two classes that of the second."""
    if classes is None:
        return Output(_floats(given, rows, name))
    given = paired(given, rows, name)
    if np.shape(given)[1:] in ((), (1,)) and not _are_chances(np.asarray(foreign.as_numpy(given)), classes):
        return Output(None, indices_among(classes, given, rows, name))
    chances = _of_each_class(_floats(given, rows, name), len(classes), name)
    return Output(chances, chances.argmax(axis=1))


def _are_chances(values: Array, classes: Array) -> bool:
    """Whether one number a row is a probability, as it is no label."""
    unknown = set(values.ravel().tolist()) - set(classes.tolist()) if values.dtype.kind == "f" else ()
    return any(value % 1 or (len(classes) == 2 and value in (0, 1)) for value in unknown)


def _floats(given: Data, rows: Rows, name: str) -> Array:
    return np.array(read_targets(given, rows, name)).reshape(rows.count, -1)


def _of_each_class(chances: Array, count: int, name: str) -> Array:
    if (chances.shape[1], count) == (1, 2):
        chances = np.hstack([1 - chances, chances])
    if chances.shape[1] != count:
        raise ValueError(
            f"{name} has shape {chances.shape}, but a label or {count} probabilities a row are needed, "
            "one for each class"
        )
    if (wrong := (chances < 0).any(axis=1) | (abs(chances.sum(axis=1) - 1) > _SUM_TOLERANCE)).any():
        raise ValueError(f"{name} is neither a label nor a probability in row {wrong.argmax()}")
    return chances

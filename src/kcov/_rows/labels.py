"""Class labels: checking them, numbering them, and sampling rows evenly over them."""

import numpy as np

from .._typing import Array, Data


def encode_labels(y: Data, count: int) -> tuple[Array, Array]:
    """The sorted classes, of the labels' own kind, and each row's place among them."""
    labels = np.asarray(y)
    if isinstance(y, list | tuple) and labels.dtype.kind == "U" and not all(isinstance(v, str) for v in y):
        labels = np.array(y, object)  # NumPy would turn NaN and numbers into text
    if labels.shape not in ((count,), (count, 1)):
        raise ValueError(f"y_source has shape {labels.shape}, but X_source has {count} rows")
    labels = labels.ravel()
    missing = np.ma.getmaskarray(y).ravel() if isinstance(y, np.ma.MaskedArray) else np.zeros(count, bool)
    if labels.dtype.kind == "O":
        missing = missing | np.fromiter(map(_is_missing, labels), bool, count)
    elif labels.dtype.kind in "fmM":
        missing = missing | ~np.isfinite(labels)
    if missing.any():
        raise ValueError(f"y_source has a missing label in row {missing.argmax()}")
    try:
        classes = np.unique(labels)
    except TypeError as error:
        raise ValueError("y_source mixes labels of different kinds, such as text and numbers") from error
    if labels.dtype.kind in "fc" and 2 * len(classes) > count and (classes != classes.round()).any():
        raise ValueError("y_source holds continuous values, but class labels are needed")
    return classes, np.searchsorted(classes, labels)


def _is_missing(label: object) -> bool:
    return label is None or type(label).__name__ == "NAType" or bool(label != label)


def even_sample(codes: Array, size: int, random: np.random.Generator) -> Array:
    """Up to `size` ascending row numbers, as nearly equal in each class as the classes' sizes allow."""
    if len(codes) <= size:
        return np.arange(len(codes))
    order = random.permutation(len(codes))
    shuffled = codes[order]
    counts = np.bincount(codes)
    turn = np.empty(len(codes), np.intp)
    turn[np.argsort(shuffled, kind="stable")] = np.arange(len(codes)) - np.repeat(
        counts.cumsum() - counts, counts
    )
    return np.sort(order[np.argsort(turn, kind="stable")[:size]])


def indicators(codes: Array, classes: int) -> Array:
    return (codes[:, None] == np.arange(classes)).astype(np.float64)

"""A sample's classes, and its weights under another mix of them."""

import numpy as np
import scipy.sparse as sp

from .._inputs.rows import Rows
from .._typing import Array


def class_sums(labels: Array, weights: Array, classes: int | None = None) -> sp.csc_array:
    """The matrix that sums the weighted rows of each class, (classes, rows)."""
    shape = classes or int(labels.max()) + 1, len(labels)
    return sp.csc_array((weights, labels, np.arange(len(labels) + 1)), shape=shape)


def classes_of(sample: Rows) -> Array:
    """Each row's class number, (rows,). It is 0 throughout for rows without classes."""
    if sample.labels is not None and sample.labels.ndim == 1:
        return sample.labels
    return np.zeros(sample.count, np.intp)


def under_mix(sample: Rows, mix: Array) -> Array:
    """The weights of a sample's rows, (rows,), with its classes reweighted to `mix`."""
    classes, shares = classes_of(sample), sample.shares()
    return shares * mix[classes] / np.bincount(classes, shares)[classes]

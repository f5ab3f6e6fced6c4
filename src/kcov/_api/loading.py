"""Opening a saved model."""

import os
import sys
from typing import Any

from .._io.files import read_model
from .._typing import KernelFunction
from .model import Savable


def load(path: str | os.PathLike[str], *, kernel: KernelFunction | None = None) -> Any:
    """The fitted model that ``save`` wrote to a file. Nothing in the file is run.

    Parameters
    ----------
    path : str or path
    kernel : callable, optional
        The function that the model was fitted with, if it was fitted with one.

    Returns
    -------
    An object of the class that was saved, such as `KOT`, `AlignedClassifier` or `Monitor`.

    Raises
    ------
    ValueError
        If the file is damaged, is not a kcov model, or comes from a newer kcov.

    Examples
    --------
    >>> import numpy as np, kcov
    >>> X_source, X_target = np.random.default_rng(0).normal(size=(2, 100, 4))
    >>> model = kcov.KOT(3).fit(X_source, X_target)
    >>> model.save("model.npz")
    >>> np.array_equal(kcov.load("model.npz").transform(X_target), model.transform(X_target))
    True
    """
    return read_model(path, kernel, _savable_class)


def _savable_class(name: str) -> Any:
    """The public class of that name. Asking for it imports it, with the records of its state."""
    kcov = sys.modules["kcov"]
    found = getattr(kcov, name) if name in kcov.__all__ else None
    if not (isinstance(found, type) and issubclass(found, Savable)):
        raise ValueError(f"{name!r} is no class that can be saved")
    return found

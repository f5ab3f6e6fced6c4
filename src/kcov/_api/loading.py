"""Opening a saved model."""

import os
from typing import Any

from .._adapting.predictor import Predictor
from .._correcting.stored import Correction
from .._io import format1
from .._io.codec import Fitted
from .._io.files import read_model
from .._typing import KernelFunction
from .aligners import KOT, KWC
from .classifier import AlignedClassifier
from .corrector import Corrector
from .covariance import KernelCovariance
from .model import Model
from .regressor import AlignedRegressor

_CLASSES: dict[str, Any] = {
    cls.__name__: cls for cls in (KWC, KOT, KernelCovariance, AlignedClassifier, AlignedRegressor, Corrector)
}


def load(path: str | os.PathLike[str], *, kernel: KernelFunction | None = None) -> Any:
    """The fitted model that ``save`` wrote to a file. Nothing in the file is run.

    Parameters
    ----------
    path : str or path
    kernel : callable, optional
        The function that the model was fitted with, if it was fitted with one.

    Returns
    -------
    KWC, KOT, KernelCovariance, AlignedClassifier, AlignedRegressor or Corrector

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
    return read_model(path, kernel, {name: cls._state_type for name, cls in _CLASSES.items()}, _restore)


def _restore(name: str, settings: dict[str, Any], state: Fitted) -> Any:
    if isinstance(state, Correction):
        return Corrector(**settings)._with(state)
    settings["kernel"] = settings["kernel"] or state.setup.kernel.function
    if settings["landmarks"] is None:
        given = state.setup.given_landmarks
        settings["landmarks"] = Model.landmarks if given is None else given
    if isinstance(state, Predictor):
        matches = (state.classes is not None) == (name == "AlignedClassifier")
    else:
        domains = getattr(state, "domains", None) or getattr(state, "parts", ())
        matches = (len(domains) > 1) == (name in ("KWC", "KOT"))
    if not matches:
        raise ValueError("its state does not match its class")
    if name in ("KWC", "KOT"):
        settings = format1.ALIGNER_SETTINGS | settings
    model = _CLASSES[name](**settings)
    model._job(model.kernel)
    model._state = state
    return model

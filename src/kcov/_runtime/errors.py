"""Warnings and exceptions."""

import inspect
import warnings


class KcovWarning(UserWarning):
    """The class of every warning that kcov gives, so that one filter covers them all.

    Examples
    --------
    >>> import warnings, kcov
    >>> with warnings.catch_warnings(action="ignore", category=kcov.KcovWarning):
    ...     model = kcov.KernelCovariance(5).fit([[0], [1], [3]])  # three rows have only two axes
    >>> model.n_components_
    2
    """


class NotFittedError(ValueError, AttributeError):
    """The error from a model that is used before `fit`.

    Examples
    --------
    >>> import kcov
    >>> kcov.KOT().transform([[0, 1]])
    Traceback (most recent call last):
    kcov.NotFittedError: this KOT is not fitted yet: call fit first
    """


class BudgetError(ValueError, MemoryError):
    """The error from a call that does not fit in `max_memory`. Its message names a budget that will do.

    Examples
    --------
    >>> import numpy as np, kcov
    >>> X_source, X_target = np.random.default_rng(0).normal(size=(2, 100, 4))
    >>> kcov.KOT(3, max_memory="1KB").fit(X_source, X_target)  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    kcov.BudgetError: ...
    """


class NotConvergedError(RuntimeError):
    """The error from an iteration that runs out of passes before it reaches its tolerance.

    Examples
    --------
    >>> import kcov
    >>> issubclass(kcov.NotConvergedError, RuntimeError)
    True
    """


class KernelOverflowError(ValueError):
    """Kernel values are too large for their type."""


class PrecisionLostError(ArithmeticError):
    """Rounding would show in the result. The fit catches this and starts again in higher precision."""


def warn(message: str) -> None:
    """Warn at the first line outside kcov."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith("kcov."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, KcovWarning, stacklevel=level)

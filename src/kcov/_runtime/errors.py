"""Warnings and exceptions."""

import inspect
import warnings


class KcovWarning(UserWarning):
    """The class of every warning that kcov gives, so that one filter covers them all."""


class NotFittedError(ValueError, AttributeError):
    """A model was used before `fit`."""


class BudgetError(ValueError, MemoryError):
    """A request cannot be met within `max_memory`."""


class NotConvergedError(RuntimeError):
    """An iteration ran out of passes before it reached its tolerance."""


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

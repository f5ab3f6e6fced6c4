"""Domain adaptation by aligning covariances in a kernel's feature space."""

import sys as _sys
from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

from ._api.aligners import KOT, KWC
from ._api.covariance import KernelCovariance
from ._api.distances import MMDResult, bures_distance, mmd, wasserstein_distance
from ._api.invariant import InvariantKernel
from ._api.kernel_functions import kernel_matmul, kernel_matrix
from ._api.loading import load
from ._api.matrix_functions import optimal_transport_map, top_eigenpairs, whitening_coloring_map
from ._runtime.errors import BudgetError, KcovWarning, NotConvergedError, NotFittedError

__version__ = "0.3.0"

__all__ = [
    "KOT",
    "KWC",
    "AlignedClassifier",
    "AlignedRegressor",
    "BudgetError",
    "Changes",
    "Check",
    "Corrector",
    "Integrator",
    "InvariantKernel",
    "KcovWarning",
    "KernelCovariance",
    "MMDResult",
    "Monitor",
    "NotConvergedError",
    "NotFittedError",
    "Report",
    "bures_distance",
    "compare",
    "integrate",
    "kernel_matmul",
    "kernel_matrix",
    "load",
    "mmd",
    "optimal_transport_map",
    "top_eigenpairs",
    "wasserstein_distance",
    "whitening_coloring_map",
]

# The tools load on first use, so that a program pays only for those that it calls.
_TOOLS = {
    "AlignedClassifier": "kcov._api.classifier",
    "AlignedRegressor": "kcov._api.regressor",
    "Changes": "kcov._api.changes",
    "Check": "kcov._api.check",
    "Corrector": "kcov._api.corrector",
    "Integrator": "kcov._api.integration",
    "Monitor": "kcov._api.monitor",
    "Report": "kcov._adapting.report",
    "compare": "kcov._api.changes",
    "integrate": "kcov._api.integration",
}


def _publish() -> None:
    """Give each public name that is loaded the path ``kcov.name``, which pickles and tracebacks record."""
    for name in __all__:
        if found := getattr(_sys.modules.get(_TOOLS.get(name, __name__)), name, None):
            found.__module__, globals()[name] = __name__, found


if _TYPE_CHECKING:
    from . import plot as plot
    from . import sklearn as sklearn
    from ._adapting.report import Report
    from ._api.changes import Changes, compare
    from ._api.check import Check
    from ._api.classifier import AlignedClassifier
    from ._api.corrector import Corrector
    from ._api.integration import Integrator, integrate
    from ._api.monitor import Monitor
    from ._api.regressor import AlignedRegressor
else:  # a type checker that saw __getattr__ would accept any misspelt name

    def __getattr__(name: str) -> object:
        if name in ("plot", "sklearn"):
            return _import_module(f"kcov.{name}")
        if name not in _TOOLS:
            raise AttributeError(f"module 'kcov' has no attribute {name!r}")
        found = getattr(_import_module(_TOOLS[name]), name)
        _publish()
        return found

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


_publish()

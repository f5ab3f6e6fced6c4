"""Domain adaptation by aligning covariances in a kernel's feature space."""

from ._adapting.report import Report
from ._api.aligners import KOT, KWC
from ._api.changes import Changes, compare
from ._api.classifier import AlignedClassifier
from ._api.corrector import Corrector
from ._api.covariance import KernelCovariance
from ._api.distances import MMDResult, bures_distance, mmd, wasserstein_distance
from ._api.integration import integrate
from ._api.invariant import InvariantKernel
from ._api.kernel_functions import kernel_matmul, kernel_matrix
from ._api.loading import load
from ._api.matrix_functions import optimal_transport_map, top_eigenpairs, whitening_coloring_map
from ._api.regressor import AlignedRegressor
from ._io import format1 as _format1
from ._runtime.errors import BudgetError, KcovWarning, NotConvergedError, NotFittedError

__all__ = [
    "KOT",
    "KWC",
    "AlignedClassifier",
    "AlignedRegressor",
    "BudgetError",
    "Changes",
    "Corrector",
    "InvariantKernel",
    "KcovWarning",
    "KernelCovariance",
    "MMDResult",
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

for _name in __all__:
    globals()[_name].__module__ = __name__  # the path that pickles record
_format1.restore_old_names({name: globals()[name] for name in __all__})


def __getattr__(name: str) -> object:
    """The optional submodules load on first use."""
    if name not in ("plot", "sklearn"):
        raise AttributeError(f"module 'kcov' has no attribute {name!r}")
    from importlib import import_module

    return import_module(f"kcov.{name}")

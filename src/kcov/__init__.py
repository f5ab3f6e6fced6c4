"""Domain adaptation by aligning covariances in a kernel's feature space."""

from ._api.aligners import KOT, KWC
from ._api.classifier import AlignedClassifier
from ._api.covariance import KernelCovariance
from ._api.distances import bures_distance, mmd, wasserstein_distance
from ._api.kernel_functions import kernel_matmul, kernel_matrix
from ._api.matrix_functions import optimal_transport_map, top_eigenpairs, whitening_coloring_map
from ._api.saving import load
from ._io import format1 as _format1
from ._runtime.errors import KcovWarning

__all__ = [
    "KOT",
    "KWC",
    "AlignedClassifier",
    "KcovWarning",
    "KernelCovariance",
    "bures_distance",
    "kernel_matmul",
    "kernel_matrix",
    "load",
    "mmd",
    "optimal_transport_map",
    "top_eigenpairs",
    "wasserstein_distance",
    "whitening_coloring_map",
]

_format1.restore_old_names()


def __getattr__(name: str) -> object:
    """The optional submodules load on first use."""
    if name not in ("plot", "sklearn"):
        raise AttributeError(f"module 'kcov' has no attribute {name!r}")
    from importlib import import_module

    return import_module(f"kcov.{name}")

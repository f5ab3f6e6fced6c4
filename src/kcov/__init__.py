"""Domain adaptation by aligning covariances in a kernel's feature space."""

from ._aligners import KOT, KWC
from ._classifier import AlignedClassifier
from ._covariance import KernelCovariance
from ._distances import bures_distance, mmd, wasserstein_distance
from ._errors import KcovWarning
from ._functions import kernel_matmul, kernel_matrix
from ._matrices import optimal_transport_map, top_eigenpairs, whitening_coloring_map
from ._saving import load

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


def __getattr__(name: str) -> object:
    """The optional submodules load on first use."""
    if name not in ("plot", "sklearn"):
        raise AttributeError(f"module 'kcov' has no attribute {name!r}")
    from importlib import import_module

    return import_module(f"kcov.{name}")

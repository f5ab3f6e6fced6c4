"""Domain adaptation by aligning covariances in a kernel's feature space."""

from ._aligners import KOT, KWC
from ._covariance import KernelCovariance
from ._errors import KcovWarning
from ._functions import kernel_matmul, kernel_matrix
from ._matrices import optimal_transport_map, top_eigenpairs, whitening_coloring_map

__all__ = [
    "KOT",
    "KWC",
    "KcovWarning",
    "KernelCovariance",
    "kernel_matmul",
    "kernel_matrix",
    "optimal_transport_map",
    "top_eigenpairs",
    "whitening_coloring_map",
]

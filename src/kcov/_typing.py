"""Type aliases."""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

from numpy.typing import NDArray

Result = TypeVar("Result")
Array: TypeAlias = NDArray[Any]
# Whatever a user holds: arrays, sparse matrices, frames, lazy arrays, or samples for a callable kernel.
Data: TypeAlias = Any
# Rows in memory after checking: a float array, a CSR array, or a sequence of samples.
Chunk: TypeAlias = Any
Tensor: TypeAlias = Any  # PyTorch's, which is optional
KernelFunction: TypeAlias = Callable[[Any, Any], Any]
Progress: TypeAlias = bool | Callable[[str, int, int], object]

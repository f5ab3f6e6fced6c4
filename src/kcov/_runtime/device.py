"""What a pass may ask of the device that its job runs on. `_backends` has the implementation."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import AbstractContextManager
from typing import Any, Protocol

from .._typing import Array, Data, Tensor


class Device(Protocol):
    namespace: Any  # the module of its array functions
    tile_values: int  # in the largest tile that is worth making

    def working(self) -> AbstractContextManager[Executor]:
        """A context for all work on the device, which explains running out of memory and yields a copier."""

    def precision(self, dtype: Any) -> Any:
        """The type in which to multiply numbers of this type."""

    def empty(self, shape: tuple[int, ...], dtype: Any, device_name: str | None = None) -> Tensor:
        """A new tensor on this device, or on the one that `device_name` names."""

    def put(self, values: Data, dtype: Any = None) -> Tensor:
        """The values as a tensor on this device. One that is here already in that type is not copied."""

    def get(self, values: Tensor) -> Array: ...

    def store(self, out: Data, index: Any, values: Data, add: bool = False) -> None:
        """out[index] = values, or +=, wherever each of them lives."""

    def streamed(
        self, read: Callable[[int], Array], starts: Sequence[int], copier: Executor
    ) -> Iterator[Tensor]:
        """`read(start)` for each start. The next is read and copied while the caller works on one."""

    def operand(self, formula: Any, rows: Data, tile_values: int) -> Any:
        """A back end's `Operand`, whose blocks also take tensors."""

    def sums(self, width: int) -> Any:
        """A `RunningSums` for tiles on the device."""

"""A PyTorch device: its memory, the copies to and from it, and the settings under which kcov works on it."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
import torch

from .._typing import Array, Data, Tensor
from .protocol import Formula
from .torch_tiles import TensorSums, TorchOperand

# Values in the longest tile: enough to hide a GPU's launch times, or few enough for a CPU's cache.
TILE_VALUES = {"cuda": 2**24, "cpu": 2**20}
# A GPU can also be too full for a context or a handle of cuBLAS or hipBLAS, which are plain errors.
_SIGNS_OF_FULL = ("out of memory", "BLAS_STATUS_ALLOC_FAILED", "BLAS_STATUS_NOT_INITIALIZED")


class DeviceFullError(torch.OutOfMemoryError, MemoryError):  # type: ignore[misc]
    """A device is out of memory. Handlers of PyTorch's error and of Python's both catch it."""


class TorchDevice:
    namespace = torch

    def __init__(self, name: str) -> None:
        self._device = _existing_gpu(name) if name.startswith("cuda") else torch.device(name)
        self.tile_values, self._is_gpu = TILE_VALUES[self._device.type], self._device.type == "cuda"

    @contextmanager
    def working(self) -> Iterator[Executor]:
        """A context with gradients and autocast off for this thread only. It yields a thread for copies."""
        copier = ThreadPoolExecutor(1, "kcov-copy")
        try:
            with copier, torch.no_grad(), torch.autocast(self._device.type, enabled=False):
                yield copier
        except RuntimeError as error:
            if not any(sign in str(error) for sign in _SIGNS_OF_FULL):
                raise
            raise DeviceFullError(
                f"{self._device} is out of memory: free some, lower max_memory, which bounds what kcov takes "
                'beside the inputs and outputs, or pass device="cpu"'
            ) from error

    def precision(self, dtype: Any) -> Any:
        """The type in which to multiply: float64 in place of float32 while TF32 is switched on.

        TF32 would cost three digits. Its switch is the whole process's, so kcov only reads it.
        """
        library = torch.backends.cuda if self._is_gpu else torch.backends.mkldnn
        return _torch_type(dtype) if library.matmul.fp32_precision in ("none", "ieee") else torch.float64

    def empty(self, shape: tuple[int, ...], dtype: Any, device_name: str | None = None) -> Tensor:
        return torch.empty(shape, dtype=_torch_type(dtype), device=device_name or self._device)

    def put(self, values: Data, dtype: Any = None) -> Tensor:
        dtype = _torch_type(values.dtype if dtype is None else dtype)
        if isinstance(values, np.ndarray):
            return self.empty(values.shape, dtype).copy_(_as_tensor(values))
        return values.to(self._device, dtype)

    def get(self, values: Tensor) -> Array:
        return values.cpu().numpy()

    def store(self, out: Data, index: Any, values: Data, add: bool = False) -> None:
        if isinstance(out, torch.Tensor):
            values = _as_tensor(values).to(out.device) if isinstance(values, np.ndarray) else values
            values = values.to(out.device, out.dtype)
        elif not isinstance(values, np.ndarray):
            values = self.get(values)
        if add:
            out[index] += values
        else:
            out[index] = values

    def operand(self, formula: Formula, rows: Data, tile_values: int) -> TorchOperand:
        return TorchOperand(formula, rows, self, tile_values)

    def sums(self, width: int) -> TensorSums:
        return TensorSums(width, self)

    def streamed(
        self, read: Callable[[int], Array], starts: Sequence[int], copier: Executor
    ) -> Iterator[Tensor]:
        if len(starts) < 2:
            yield from (self.put(read(start)) for start in starts)
            return
        coming = copier.submit(self._sent, read, starts[0], None)
        for following in [*starts[1:], None]:
            chunk, earlier_work = coming.result(), None
            if self._is_gpu:
                stream = torch.cuda.current_stream(self._device)
                chunk.record_stream(stream)  # or the next copy could reuse its memory under queued work
                earlier_work = stream.record_event()
            if following is not None:
                coming = copier.submit(self._sent, read, following, earlier_work)
            yield chunk

    def _sent(self, read: Callable[[int], Array], start: int, earlier_work: Any) -> Tensor:
        """A chunk on the device. Only a copy from pinned memory, on a stream of its own, overlaps the work.

        It waits for the work on the chunk before last. A chunk's memory is not reused until the GPU is done
        with it, so a host that ran ahead would reserve more and more.
        """
        values = read(start)
        if not self._is_gpu:
            return self.put(values)
        with torch.cuda.device(self._device), torch.cuda.stream(copying_stream(self._device)):
            staged = torch.empty(values.shape, dtype=_torch_type(values.dtype), device="cpu", pin_memory=True)
            staged.numpy()[...] = values
            if earlier_work is not None:
                earlier_work.synchronize()
            return self.put(staged)


def _existing_gpu(name: str) -> Any:
    if not torch.cuda.is_available():
        raise RuntimeError(f"device={name!r} needs a GPU, but PyTorch {torch.__version__} finds none")
    index = torch.device(name).index
    if index is not None and index >= (count := torch.cuda.device_count()):
        raise RuntimeError(f"device={name!r} does not exist: the last GPU is cuda:{count - 1}")
    return torch.device("cuda", torch.cuda.current_device() if index is None else index)


@cache
def copying_stream(device: Any) -> Any:
    """The GPU's one stream for copies, as PyTorch keeps freed memory for the stream that used it."""
    return torch.cuda.Stream(device)


def _torch_type(dtype: Any) -> Any:
    return dtype if isinstance(dtype, torch.dtype) else getattr(torch, np.dtype(dtype).name)


def _as_tensor(array: Array) -> Tensor:
    """The array as a CPU tensor: a copy if it is read-only, unaligned or has a negative stride."""
    shareable = array.flags.writeable and array.flags.aligned and min(array.strides, default=0) >= 0
    return torch.from_numpy(array if shareable else array.copy())

"""Two imitation CUDA devices on CPU memory, for machines that have none.

They refuse what a GPU refuses or gets wrong (NumPy's view of a tensor, mixed devices, a side stream's tensor
used without `record_stream`, a huge `cdist`), and count memory and copies.
They say nothing of CUDA's arithmetic or speed.
"""

import threading
import weakref
from contextlib import contextmanager, nullcontext
from functools import partial
from types import SimpleNamespace

import numpy as np
import torch

plain_empty, plain_to = torch.empty, torch.Tensor.to
unwrapped = torch._C.DisableTorchFunctionSubclass


class Gpus:
    current = None

    def __init__(self, monkeypatch):
        self.capacity, self.used, self.peak = np.inf, 0, 0
        self.to_host = self.to_device = self.overlapped = 0  # bytes
        # Chunks whose work has been queued, those known to be done, and the widest gap at a new copy.
        self.queued = self.finished = self.most_ahead = 0
        self.worked_on = set()  # the devices that have multiplied matrices
        self.side_stream, self.lock = threading.local(), threading.RLock()
        monkeypatch.setattr(Gpus, "current", self)
        monkeypatch.setattr(torch, "empty", self.empty)
        monkeypatch.setattr(torch.Tensor, "to", moved)
        for name, stand_in in {
            "is_available": lambda: True,
            "device_count": lambda: 2,
            "current_device": lambda: 0,
            "current_stream": lambda device: self,
            "device": nullcontext,
            "Stream": lambda device: "side",
            "stream": self.stream,
            "is_bf16_supported": lambda: True,
        }.items():
            monkeypatch.setattr(torch.cuda, name, stand_in)

    def record_event(self):
        """As the main stream. The event follows the work on every chunk but the latest."""
        return SimpleNamespace(synchronize=partial(setattr, self, "finished", self.queued - 1))

    @contextmanager
    def stream(self, name):
        self.side_stream.on = name == "side"
        yield
        self.side_stream.on = False

    def empty(self, *shape, device=None, pin_memory=False, **options):
        tensor = plain_empty(*shape, **options)
        tensor.pinned = pin_memory
        return self.adopt(tensor, device) if torch.device(device or "cpu").type == "cuda" else tensor

    def adopt(self, tensor, device):
        with unwrapped():
            storage = tensor.untyped_storage()
            tensor = tensor if isinstance(tensor, GpuTensor) else tensor.as_subclass(GpuTensor)
        if not hasattr(storage, "place"):
            if self.used + storage.nbytes() > self.capacity:
                raise torch.OutOfMemoryError("CUDA out of memory")
            storage.place = torch.device("cuda", torch.device(device).index or 0)
            storage.unsafe = getattr(self.side_stream, "on", False)
            self.count(storage.nbytes())
            weakref.finalize(storage, self.count, -storage.nbytes())
        return tensor

    def count(self, size):
        with self.lock:
            self.used += size
            self.peak = max(self.peak, self.used)


def moved(tensor, *arguments, **options):
    device, dtype, *_ = torch._C._nn._parse_to(*arguments, **options)
    device, dtype = device or tensor.device, dtype or tensor.dtype
    if not isinstance(tensor, GpuTensor) and device.type != "cuda":
        return plain_to(tensor, *arguments, **options)
    if (device, dtype) == (tensor.device, tensor.dtype):
        return tensor
    return torch.empty(tensor.shape, dtype=dtype, device=device).copy_(tensor)


class GpuTensor(torch.Tensor):
    is_cuda, is_cpu = True, False

    @property
    def _storage(self):
        with unwrapped():
            return self.untyped_storage()

    @property
    def device(self):
        return self._storage.place

    def cpu(self):
        return self.to("cpu")

    def numpy(self, force=False):
        if not force:
            raise TypeError(f"can't convert {self.device} device type tensor to numpy")
        return self.detach().cpu().numpy()

    def __array__(self, *_, **__):
        return self.numpy()

    def __reduce_ex__(self, _):
        raise AssertionError("a GPU's tensor was pickled")

    def record_stream(self, stream):
        self._storage.unsafe = stream is not Gpus.current
        Gpus.current.queued += 1

    @classmethod
    def __torch_function__(cls, function, types, arguments=(), options=None):
        gpus, options, name = Gpus.current, options or {}, function.__name__
        operands = (
            arguments[::2] if name in ("__getitem__", "__setitem__") else arguments
        )  # an index may be anywhere
        leaves = _flattened((*operands, *options.values()))
        here = [leaf for leaf in leaves if isinstance(leaf, GpuTensor)]
        with unwrapped():
            result = function(*arguments, **options)
            if name == "copy_":
                return _copied(gpus, *arguments)
            if name == "__get__" and not isinstance(result, torch.Tensor):
                return result
            if name == "tolist":
                gpus.to_host += arguments[0].nbytes
            hosted = [
                leaf
                for leaf in leaves
                if isinstance(leaf, torch.Tensor | np.ndarray)
                and not isinstance(leaf, GpuTensor)
                and leaf.ndim
            ]
        if hosted or not here or len({tensor.device for tensor in here}) > 1:
            raise RuntimeError(f"Expected all tensors to be on the same device, in {name}")
        assert not any(tensor._storage.unsafe for tensor in here), "record_stream was not called"
        assert name != "cdist" or result.numel() < 2**24, "cdist is wrong at this size on ROCm"
        if name in ("matmul", "addmm_"):
            gpus.worked_on.add(str(here[0].device))
        if isinstance(result, tuple) and not isinstance(result, torch.Size):
            return tuple(gpus.adopt(x, here[0].device) if isinstance(x, torch.Tensor) else x for x in result)
        return gpus.adopt(result, here[0].device) if isinstance(result, torch.Tensor) else result


def _flattened(values):
    return [leaf for value in values for leaf in (value if isinstance(value, tuple | list) else [value])]


def _copied(gpus, target, source):
    if not isinstance(target, GpuTensor):
        gpus.to_host += source.nbytes
    elif not isinstance(source, GpuTensor):
        gpus.to_device += source.nbytes
        if getattr(source, "pinned", False) and getattr(gpus.side_stream, "on", False):
            gpus.overlapped += source.nbytes
            gpus.most_ahead = max(gpus.most_ahead, gpus.queued - gpus.finished)
    return target

"""Delivering results to the device that their rows came on. A `device_name` of None is the host."""

from typing import Any

import numpy as np

from .._runtime.resources import Job
from .._typing import Data
from . import foreign


def device_of(data: Data) -> str | None:
    return str(data.device) if foreign.is_tensor(data) and not data.is_cpu else None


def is_cuda(device_name: str | None) -> bool:
    """Whether `device_name` is a CUDA device. Results go to no other kind, as Apple's has no float64."""
    return device_name is not None and device_name.startswith("cuda")


def blank(shape: tuple[int, ...], dtype: Any, device_name: str | None, job: Job) -> Data:
    """An empty result: a tensor for a pass on a GPU, and else an array that has yet to be `delivered`."""
    if job.device is None or not is_cuda(device_name):
        return np.empty(shape, dtype)
    return job.device.empty(shape, dtype, device_name)


def delivered(result: Data, device_name: str | None) -> Data:
    """The result as a tensor on `device_name`, if that is a GPU. Text and dates stay in NumPy."""
    if not (is_cuda(device_name) and isinstance(result, np.ndarray) and result.dtype.kind in "biuf"):
        return result
    import torch

    return torch.from_numpy(np.require(result, requirements=["C", "W"])).to(device_name)


def extent(tensor: Data) -> tuple[int, int]:
    """The first address of a tensor's memory, and the one past its end."""
    last = sum((length - 1) * stride for length, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.itemsize * bool(tensor.numel())

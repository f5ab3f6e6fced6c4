"""Choosing where a call's passes run, from its `device` argument, its rows and KCOV_BACKEND."""

import os
import re
from collections.abc import Sequence

from .._inputs import chunks, tensors
from .._inputs.rows import Rows
from .._runtime import checks
from .._runtime.device import Device

_WAY_OUT = 'pass device="cpu" to compute on the host'


def _checked_name(device: object) -> str | None:
    """A checked `device` argument as text, which needs no PyTorch."""
    if device is None:
        return None
    named = isinstance(device, str) or type(device).__module__ == "torch"
    if not (named and re.fullmatch(r"(cpu|cuda)(:(0|[1-9]\d?))?", str(device))):
        raise ValueError(
            f'device must be None, "cpu", "cuda", "cuda:1" or the like, or a torch.device, but is {device!r}'
        )
    return str(device)


def chosen_device(device: object, kernel: object, inputs: Sequence[Rows]) -> Device | None:
    """The device for a call's passes, or None for the core on the host's threads."""
    name = _checked_name(device) or _device_of(inputs)
    if not inputs:
        return None
    gap = _not_covered(kernel, inputs)
    if name.startswith("cpu"):
        backend = checks.one_of(os.environ.get("KCOV_BACKEND") or "core", "KCOV_BACKEND", ("core", "torch"))
        return None if gap or backend == "core" else _opened("cpu", "KCOV_BACKEND=torch")
    if gap:
        raise ValueError(f"{gap}, which kcov cannot run on {name}: {_WAY_OUT}")
    return _opened(name, f"device={name!r}")


def _device_of(inputs: Sequence[Rows]) -> str:
    """The name of the device that holds the rows. Those on the host follow the others."""
    holders = {rows.device_name: rows.name for rows in inputs if rows.device_name}
    if not holders:
        return "cpu"
    whereabouts = " and ".join(f"{name} is on {device}" for device, name in holders.items())
    if len(holders) > 1:
        raise ValueError(f"{whereabouts}: pass device= to say where to compute")
    if not all(map(tensors.is_cuda, holders)):
        raise ValueError(f"{whereabouts}, but the only GPUs that kcov runs on are CUDA's: {_WAY_OUT}")
    return next(iter(holders))


def _not_covered(kernel: object, inputs: Sequence[Rows]) -> str | None:
    if callable(kernel):
        return "the kernel is a callable"
    for rows in inputs:
        if rows.is_remote:
            return f"{rows.name} is a Dask array"
        if chunks.is_sparse(rows.data):
            return f"{rows.name} is sparse"
    return "the given or fitted rows are sparse" if inputs[0].layout.storage == "sparse" else None


def _opened(name: str, reason: str) -> Device:
    try:
        from .._backends.torch_device import TorchDevice
    except ImportError as error:
        raise ImportError(f"{reason} needs PyTorch: install kcov's `torch` extra") from error
    return TorchDevice(name)

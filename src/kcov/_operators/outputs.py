"""Delivering a map's values: into a new array, a lazy one or the caller's `out`, and by group."""

import sys
from collections import deque
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from .._inputs import chunks, foreign, tensors
from .._inputs.readers import along_chunks
from .._inputs.rows import Rows
from .._runtime.memory import MemoryEstimate
from .._runtime.resources import Job
from .._runtime.tiling import ChunkPlan, is_small
from .._typing import Array, Data
from .maps import KernelMap
from .passes import Pass


def apply_map(scoring: KernelMap, rows: Rows, job: Job, out: Data | None = None) -> Data:
    """The map's values for the rows, (rows, columns), in `out` or where the rows are."""
    if out is not None:
        with job:
            scoring.planned(rows, job)  # refuses a small budget before any row is read
            sink = prepare_out(out, (rows.count, scoring.columns), [rows], job)
            room = job.spare - scoring.chunk_plan(rows).least().size
            sink, size = along_chunks(sink, max(0, room) // 2, job.threads)
            with job.holding(MemoryEstimate(chunks_of_out=size)):
                scoring.write(rows, job, sink, "transform")
        return out
    if rows.is_remote:
        return scoring.apply(rows, job, "")
    if 0 < rows.count <= 16 and is_small(rows.count * scoring.row_cost) and job.is_ample_and_quiet:
        # Setting up threads and a plan would take longer than these rows do.
        values = scoring.at_once(rows.read(0, rows.count))
        return tensors.delivered(values.astype(rows.result_dtype, copy=False), rows.device_name)
    with job:
        return scoring.apply(rows, job, "transform")


def prepare_out(out: Data, shape: tuple[int, ...], inputs: list[Rows], job: Job) -> Data:
    """The array to write to, after checking `out` and every input row, so that bad input changes nothing."""
    if any(rows.is_remote for rows in inputs):
        raise ValueError("out cannot be used with a Dask array: store the lazy result with dask.array.store")
    dtype = getattr(out, "dtype", None)
    if foreign.is_tensor(out) and str(dtype) in ("torch.float32", "torch.float64"):
        out, dtype = _writable(out, job), np.dtype(str(dtype).removeprefix("torch."))
    holds_floats = isinstance(dtype, np.dtype) and dtype.kind == "f" and dtype.itemsize >= 4
    if not holds_floats or chunks.is_sparse(out):
        raise ValueError(f"out must be a float32 or float64 array, but is {type(out).__name__} of {dtype}")
    if tuple(out.shape) != shape:
        raise ValueError(f"out has shape {tuple(out.shape)}, but the result has shape {shape}")
    if isinstance(out, np.ndarray) and not out.flags.writeable:
        raise ValueError("out is read-only")
    for rows in inputs:
        if overlaps(out, rows.data.data if chunks.is_sparse(rows.data) else rows.data):
            raise ValueError(f"out shares memory with {rows.name}")
        deque(Pass(ChunkPlan(rows), job).chunks(), 0)
    return out


def _writable(tensor: Data, job: Job) -> Data:
    if tensor.requires_grad:
        raise ValueError("out requires gradients, which kcov does not give")
    if not tensor.is_cpu and job.device is None:
        raise ValueError(
            f'out is on {tensor.device}, but the work is on the host: pass device="{tensor.device}"'
        )
    if tensor.is_cpu:
        return tensor.numpy()
    if tensor.is_inference() and not sys.modules["torch"].is_inference_mode_enabled():
        raise ValueError("out is an inference tensor, which PyTorch lets no one write outside inference_mode")
    return tensor


def overlaps(out: Data, data: Data) -> bool:
    if isinstance(out, np.ndarray) and isinstance(data, np.ndarray):
        return bool(np.shares_memory(out, data))
    data = getattr(data, "array", data)
    if foreign.is_tensor(out) and foreign.is_tensor(data):
        (start, stop), (first, last) = tensors.extent(out), tensors.extent(data)
        return out.device == data.device and start < last and first < stop
    return out is data


def members(rows: Rows, labels: Array, label: int) -> tuple[Array, Rows]:
    """The positions of one group's rows, and a view of them."""
    indices = np.flatnonzero(labels == label)
    return indices, rows.take(indices, None if rows.weights is None else rows.weights[indices])


def write_by_group(
    maps: Mapping[int, tuple[KernelMap, Array | None]],
    labels: Array,
    rows: Rows,
    job: Job,
    out: Array,
    stage: str,
) -> Array:
    """`out`, filled with each row's values under the map and the translation of its own group."""
    for label, (scoring, translation) in maps.items():
        indices, group = members(rows, labels, label)
        if group.count:
            scoring.write(replace(group, translation=translation), job, out, stage, indices=indices)
    return out


def apply_by_group(
    maps: Mapping[int, tuple[KernelMap, Array | None]], labels: Array, rows: Rows, job: Job
) -> Data:
    """Each row's values under its own group's map, (rows, width), as `KernelMap.apply` delivers them."""
    width, stage = next(iter(maps.values()))[0].columns, f"transform of {rows.name}"

    def transform(part: Rows, job: Job) -> Array:
        assert part.groups is not None
        out = part.blank(width, job)
        return write_by_group(maps, part.groups, part, job, out, stage)

    return replace(rows, groups=labels).map(transform, width, job)

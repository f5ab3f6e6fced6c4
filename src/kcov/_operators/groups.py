"""Rows that belong to several named domains."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from .._inputs.rows import Rows
from .._runtime.resources import Job
from .._typing import Array, Data
from .maps import KernelMap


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

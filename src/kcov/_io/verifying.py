"""Checks of a state read from a file: each field against its annotation, then each record's shapes."""

import math
from dataclasses import replace
from typing import Any, Literal, cast, get_args, get_origin

import numpy as np

from .._inputs import chunks
from .._inputs.rows import Layout
from .._methods.alignment import Stream
from .._methods.offsets import Place
from .._operators.bandwidth import checked_kernel
from .._operators.copies import Reservoir
from .._operators.kernels import Batch, Kernel
from .._operators.maps import KernelMap
from .._runtime.records import TAGS
from .._typing import Array
from .codec import alternatives, saved_fields


def verify(value: Any, hint: Any, layout: Layout, name: str = "state") -> None:
    """Refuse a value that does not match `hint`, or a record in it that fails its checks or `is_valid`."""
    _require(any(_conforms(value, option) for option in alternatives(hint)), name)
    if isinstance(value, tuple):
        for item in value:
            verify(item, type(item) if type(item) in TAGS else Any, layout, "item")
    elif type(value) in TAGS:
        _require(hint is not Any, name)
        for key, annotation in saved_fields(cast(Any, type(value))).items():
            # A term's body sees the columns that its steps append.
            width = layout.width + (value.appended if key == "body" else 0)
            verify(getattr(value, key), annotation, replace(layout, width=width, columns=None), key)
        _require(_fits(value, layout), name)
    elif name == "translation" and value is not None:
        columns, _ = value
        _require(
            _are_columns(columns, layout) and (layout.storage == "sparse" or len(columns) == layout.width),
            name,
        )


def _require(condition: object, part: str) -> None:
    if not condition:
        raise ValueError(f"its {part} is malformed")


def _conforms(value: Any, hint: Any) -> bool:
    if hint == Array:
        return (
            isinstance(value, np.ndarray) and value.dtype.char in "fdbilq?" and bool(np.isfinite(value).all())
        )
    if hint in (int, float):
        return isinstance(value, (int, hint)) and not isinstance(value, bool) and math.isfinite(value)
    if get_origin(hint) is Literal:
        return isinstance(value, str) and value in get_args(hint)
    if get_origin(hint) is tuple:
        each = alternatives(get_args(hint)[0])
        return isinstance(value, tuple) and all(
            any(_conforms(item, option) for option in each) for item in value
        )
    return hint is Any or isinstance(value, get_origin(hint) or hint)


def _are_columns(columns: Array, layout: Layout) -> bool:
    return columns.ndim == 1 and bool((np.diff(columns, prepend=-1, append=layout.width) >= 1).all())


def _fits(record: Any, layout: Layout) -> bool:
    match record:
        case Layout(width=width, columns=columns):
            named = columns is None or len(columns) == width
            levels = all(known is None or isinstance(known, tuple) for known in record.categories)
            encoded = (
                levels
                and len(record.categories) in (0, width)
                and all(0 <= column < width for column in record.left_out)
            )
            return width >= 0 and named and encoded
        case Kernel():
            return _kernel_fits(record, layout)
        case Batch(kernel=kernel) if (kernel.gamma is None) != (
            callable(kernel.function) or kernel.function in ("linear", "cosine")
        ):
            return False
        case Place(mean=mean, count=count, columns=None):
            return mean.shape == (layout.width,) and count > 0
        case Place(mean=mean, count=count, columns=np.ndarray() as used):
            sparse = layout.storage == "sparse" and used.dtype.kind == "i"
            return sparse and _are_columns(used, layout) and mean.shape == used.shape and count > 0
        case Reservoir(rows=rows) if layout.storage != "samples":
            return _is_table(rows, layout) and record.is_valid()
        case Stream(setup=setup) if setup.given_landmarks is not None and layout.storage != "samples":
            return _is_table(setup.given_landmarks, layout) and record.is_valid()
        case Batch(rows=rows) if layout.storage == "samples":
            return isinstance(rows, list | np.ndarray) and len(rows) > 0
        case Batch(kernel=kernel, rows=rows):
            return _is_table(rows, layout) and (callable(kernel.function) or rows.dtype == kernel.dtype)
        case KernelMap(terms=terms, offset=offset):
            return (
                offset.ndim == 1
                and offset.size > 0
                and offset.dtype == record.kernel.dtype
                and all(
                    term.coefficients.shape == (term.support.count, len(offset))
                    and term.coefficients.dtype == offset.dtype == term.support.kernel.dtype
                    for term in terms
                )
            )
    if hasattr(record, "fits"):
        return record.fits(layout)
    return not hasattr(record, "is_valid") or record.is_valid()


def _is_table(rows: Any, layout: Layout) -> bool:
    sparse = chunks.is_sparse(rows)
    if not _conforms(rows.data if sparse else rows, Array) or rows.dtype.kind != "f":
        return False
    shaped = rows.shape[1:] == (layout.width,) and rows.shape[0] and sparse == (layout.storage == "sparse")
    return shaped and (not sparse or rows.has_canonical_format)


def _kernel_fits(kernel: Kernel, layout: Layout) -> bool:
    checked_kernel(kernel.function, kernel.gamma, kernel.degree, kernel.coef0)
    named, centre, columns = not callable(kernel.function), kernel.centre, kernel.centre_columns
    return (
        kernel.mode != "exponent"
        and not (named and layout.storage == "samples")
        and (columns is not None) == (centre is not None and layout.storage == "sparse")
        and (columns is None or (columns.dtype.kind == "i" and _are_columns(columns, layout)))
        and (centre is None or centre.shape == ((layout.width,) if columns is None else columns.shape))
    )

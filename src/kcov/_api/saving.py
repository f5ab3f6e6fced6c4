"""Saving and loading fitted models. docs/saving.md describes the format."""

import numbers
import os
from dataclasses import asdict, fields, replace
from typing import Any

import numpy as np

from .._io.archive import Reader, Writer
from .._methods.fitted import Fitted
from .._operators.bandwidth import checked_kernel
from .._operators.kernels import Batch, Kernel
from .._operators.products import KernelMap
from .._rows import chunks
from .._rows.rows import Layout
from .._runtime import checks
from .._typing import Array, Chunk, KernelFunction
from .aligners import KOT, KWC
from .classifier import AlignedClassifier
from .covariance import KernelCovariance
from .model import Model

FORMAT_VERSION = 1
_CLASSES = {cls.__name__: cls for cls in (KWC, KOT, KernelCovariance, AlignedClassifier)}


class _KernelArgumentError(ValueError):
    pass


def save(model: Model, path: str | os.PathLike[str]) -> None:
    fitted, writer = model._fitted, Writer()
    model._job(model.kernel)  # settings that load would refuse
    name, cls = next((name, cls) for name, cls in _CLASSES.items() if isinstance(model, cls))
    settings = {item.name: getattr(model, item.name) for item in fields(cls)}
    # Functions and generators are not data.
    settings["kernel"] = None if callable(model.kernel) else model.kernel
    settings["progress"] = model.progress is True
    settings["random_state"] = (
        model.random_state if isinstance(model.random_state, numbers.Integral) else None
    )
    if not isinstance(model.landmarks, numbers.Integral):
        settings["landmarks"] = cls.landmarks if fitted.given_landmarks is None else fitted.given_landmarks
    kernel = {item.name: getattr(fitted.kernel, item.name) for item in fields(Kernel)}
    kernel["function"] = None if callable(fitted.kernel.function) else fitted.kernel.function

    def put_all(group: str, values: dict[str, Any]) -> dict[str, Any]:
        return {key: writer.put(f"{group}.{key}", value) for key, value in values.items()}

    header = {
        "class": name,
        "solver": fitted.solver,
        "settings": put_all("settings", settings),
        "layout": put_all("layout", asdict(fitted.layout)),
        "kernel": put_all("kernel", kernel),
        "support": writer.put("support", fitted.support.rows),
        "maps": {
            key: put_all(f"maps.{key}", {"coefficients": scoring.coefficients, "offset": scoring.offset})
            for key, scoring in fitted.maps.items()
        },
        "numbers": put_all("numbers", fitted.numbers),
        "arrays": put_all("arrays", fitted.arrays),
    }
    writer.write(path, FORMAT_VERSION, header)


def load(path: str | os.PathLike[str], *, kernel: KernelFunction | None = None) -> Any:
    """Open a model that ``save`` wrote. Nothing in the file is run.

    Parameters
    ----------
    path : str or path
    kernel : callable, optional
        The function that the model was fitted with, if it was fitted with one.

    Returns
    -------
    KWC, KOT, KernelCovariance or AlignedClassifier

    Raises
    ------
    ValueError
        If the file is damaged, is not a kcov model, or comes from a newer kcov.
    """
    with open(path, "rb") as file:
        try:
            reader = Reader(file)
            version = checks.whole_number(reader.array("kcov_format")[()], "the format version")
            if version <= FORMAT_VERSION:
                return _restore(reader, kernel)
        except _KernelArgumentError:
            raise
        except Exception as error:  # a damaged file can upset zipfile, NumPy and JSON in many ways
            cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error) or type(error).__name__
            raise ValueError(f"{os.fspath(path)} is damaged or is not a kcov model: {cause}") from error
    raise ValueError(
        f"{os.fspath(path)} has format version {version}, from a newer kcov: this one reads up to "
        f"version {FORMAT_VERSION}. Upgrade kcov"
    )


def _restore(reader: Reader, function: KernelFunction | None) -> Model:
    header = reader.header()

    def get_all(entries: dict[str, Any]) -> dict[str, Any]:
        return {key: reader.get(entry) for key, entry in entries.items()}

    layout = _checked_layout(Layout(**get_all(header["layout"])))
    kernel = _checked_kernel(Kernel(**get_all(header["kernel"])), function, layout)
    support = Batch(kernel, _checked_support(reader.get(header["support"]), kernel, layout))
    settings = get_all(header["settings"])
    fitted = Fitted(
        layout,
        checks.one_of(header["solver"], "solver", ("exact", "landmarks")),
        {key: _checked_map(support, **get_all(entries)) for key, entries in header["maps"].items()},
        {key: checks.finite_number(value, key) for key, value in header["numbers"].items()},
        get_all(header["arrays"]),
        None if isinstance(settings["landmarks"], int) else settings["landmarks"],
    )
    for key, array in fitted.arrays.items():
        _require(isinstance(array, np.ndarray) and (key == "classes" or _is_finite(array)), key)
    if "source_translation" in fitted.arrays:
        columns, _ = fitted.arrays["source_translation"]
        _require(
            _are_columns(columns, layout) and (layout.storage == "sparse" or len(columns) == layout.width),
            "translation",
        )
    settings["kernel"] = settings["kernel"] or kernel.function
    model = _CLASSES[header["class"]](**settings)
    model._job(kernel.function)
    model._check_state(fitted)
    model._state = fitted
    return model


def _require(condition: object, part: str) -> None:
    if not condition:
        raise ValueError(f"its {part} is malformed")


def _is_finite(array: Any) -> bool:
    return isinstance(array, np.ndarray) and array.dtype.char in "fd" and bool(np.isfinite(array).all())


def _are_columns(columns: Array, layout: Layout) -> bool:
    return columns.ndim == 1 and bool((np.diff(columns, prepend=-1, append=layout.width) >= 1).all())


def _checked_layout(layout: Layout) -> Layout:
    checks.one_of(layout.storage, "storage", ("dense", "sparse", "samples"))
    checks.whole_number(layout.width, "width", least=0)
    checks.flag(layout.single, "single"), checks.flag(layout.nonnegative, "nonnegative")
    if layout.columns is not None:
        named = isinstance(layout.columns, tuple) and all(isinstance(name, str) for name in layout.columns)
        _require(named and len(layout.columns) == layout.width, "list of columns")
    return layout


def _checked_kernel(kernel: Kernel, function: KernelFunction | None, layout: Layout) -> Kernel:
    stored: object = kernel.function
    if stored is None and not callable(function):
        raise _KernelArgumentError("this model has a callable kernel: pass it as kcov.load(path, kernel=...)")
    if stored is not None and function is not None:
        raise _KernelArgumentError(f"this model has the named kernel {stored!r}, so load takes no kernel")
    plain = checked_kernel(stored or function, kernel.gamma, kernel.degree, kernel.coef0)
    checks.one_of(kernel.mode, "mode", ("plain", "direct"))
    checks.flag(kernel.single, "single"), checks.flag(kernel.coarse, "coarse")
    _require((kernel.gamma is None) == (stored in (None, "linear", "cosine")), "gamma")
    _require(stored is None or layout.storage != "samples", "kernel")
    columns = kernel.centre_columns
    _require((columns is not None) == (kernel.centre is not None and layout.storage == "sparse"), "centre")
    if columns is not None:
        _require(
            columns.dtype.kind == "i" and _are_columns(columns, layout),
            "centre",
        )
    if kernel.centre is not None:
        shape = (layout.width,) if columns is None else columns.shape
        _require(_is_finite(kernel.centre) and kernel.centre.shape == shape, "centre")
    return replace(kernel, function=plain.function, degree=plain.degree)


def _checked_support(rows: Chunk, kernel: Kernel, layout: Layout) -> Chunk:
    if layout.storage == "samples":
        _require(isinstance(rows, list | np.ndarray) and len(rows), "support")
        return rows
    sparse = layout.storage == "sparse"
    _require(chunks.is_sparse(rows) == sparse and _is_finite(rows.data if sparse else rows), "support")
    _require(rows.shape[0] and rows.shape[1:] == (layout.width,), "support")
    _require(callable(kernel.function) or rows.dtype == kernel.dtype, "support")
    _require(not sparse or rows.has_canonical_format, "support")
    return rows


def _checked_map(support: Batch, coefficients: Array, offset: Array) -> KernelMap:
    _require(_is_finite(coefficients) and _is_finite(offset) and coefficients.ndim == 2, "map")
    _require(coefficients.dtype == offset.dtype == support.kernel.dtype, "map")
    _require(coefficients.size and len(coefficients) <= support.count, "map")
    _require(offset.shape == coefficients.shape[1:], "map")
    return KernelMap(support, coefficients, offset)

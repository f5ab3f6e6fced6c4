"""What a container costs, as a ratio to the same numbers in the plainest one: python -m bench.containers"""

import tempfile
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import zarr

import kcov

ROWS, COLUMNS = 200_000, 50


def frames(X: np.ndarray) -> dict[str, dict[str, Any]]:
    """By library, the float frame and then its variants."""
    floats = {f"f{place}": column for place, column in enumerate(np.ascontiguousarray(X.T))}
    flagged = floats | {"f0": floats["f0"] > 0}
    plain = pd.DataFrame(X, columns=list(floats))
    variants = {
        "one bool column": plain.astype({"f0": bool}),
        "one nullable column": plain.astype({"f0": "Int64"}),
        "all nullable": plain.astype("Float64"),
        "all on Arrow": plain.astype("float64[pyarrow]"),
    }
    return {
        "pandas": {"floats": plain} | variants,
        "Polars": {"floats": pl.DataFrame(floats), "one bool column": pl.DataFrame(flagged)},
        "Arrow": {"floats": pa.table(floats), "one bool column": pa.table(flagged)},
    }


def stores(X: np.ndarray, folder: Path) -> dict[str, Any]:
    file, arrays = h5py.File(folder / "X.h5", "w"), {}
    for name, chunks in {"rows": (ROWS // COLUMNS, COLUMNS), "columns": (ROWS, 1)}.items():
        arrays[f"Zarr by {name}"] = zarr.create_array(folder / name, data=X, chunks=chunks)
        arrays[f"HDF5 by {name}"] = file.create_dataset(name, data=X, chunks=chunks, compression="lzf")
    return arrays


def compare(title: str, works: dict[str, Callable[[], Any]]) -> None:
    """The best of nine turns, each against the first."""
    turns = [[timeit.timeit(work, number=1) for work in works.values()] for _ in range(9)]
    times = np.min(turns, axis=0)
    for name, seconds in zip(works, times, strict=True):
        print(f"{title:16} {name:20} {seconds:6.3f} s {seconds / times[0]:5.2f}")


def main() -> None:
    X = np.random.default_rng(0).normal(size=(ROWS, COLUMNS))
    X[:, 0] = X[:, 0] > 0
    # Few landmarks, so that reading is a large part of the time.
    transform = kcov.KernelCovariance(8, solver="landmarks", landmarks=64).fit(X[:2000]).transform
    for library, variants in frames(X).items():
        compare(library, {name: partial(transform, frame) for name, frame in variants.items()})
    with tempfile.TemporaryDirectory() as folder:
        for name, array in stores(X, Path(folder)).items():
            works = {"loaded whole first": lambda array=array: transform(array[:])}
            compare(name, works | {"as it is": partial(transform, array)})


if __name__ == "__main__":
    main()

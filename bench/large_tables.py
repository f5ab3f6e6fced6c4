"""The learners beside gradient boosting on large tables: scores, times, and a lazy Parquet file."""

import argparse
import tempfile
import time
import warnings
from collections import Counter
from pathlib import Path

import numpy as np

import kcov

from . import suite, tables
from .measure import in_fresh_process, run_once
from .shift_report import markdown

_BUDGET = "512MB"


def table(folder: Path) -> str:
    """Each set's mean score, and the seconds that fitting and predicting take over all the tasks."""
    methods, rows, seconds = {"kcov": suite.with_kcov} | tables.BASELINES, [], Counter[str]()
    for path in sorted(folder.glob("large/*.npz")):
        for kind in tables.KINDS:
            scores: dict[str, list[float]] = {name: [] for name in methods}
            for task in tables.tasks(path, kind):
                for name, method in methods.items():
                    with warnings.catch_warnings(action="ignore", category=UserWarning):
                        start = time.perf_counter()
                        scores[name].append(task.score(method(task)))
                    seconds[name] += time.perf_counter() - start
            form = ".3f" if task.regression else ".1f"
            rows.append(
                [
                    path.stem + " (error)" * task.regression,
                    f"`{kind}`",
                    *(format(np.mean(own), form) for own in scores.values()),
                ]
            )
    rows.append(["seconds in all", "", *(f"{seconds[name]:.0f}" for name in methods)])
    return markdown(["set", "kind", *methods], rows)


def _write(path: Path, count: int, seed: int) -> np.ndarray:
    """22 columns of numbers, some with gaps, and 8 of text. Returns the labels."""
    import polars as pl

    random = np.random.default_rng(seed)
    X, codes = (
        random.normal(size=(count, 22)).astype(np.float32),
        random.integers(6, size=(count, 8), dtype=np.int8),
    )
    y = X[:, 0] * X[:, 1] + X[:, 2] + (codes[:, 0] < 2) > 0.3
    X[:, 15:][random.random((count, 7)) < 0.1] = np.nan
    text = pl.DataFrame(codes, [f"text {own}" for own in range(8)]).select(
        pl.all().cast(pl.String) + " level"
    )
    pl.DataFrame(X).fill_nan(None).hstack(text).write_parquet(path)
    return y


def _from_parquet(folder: Path, y: np.ndarray, truth: np.ndarray) -> tuple[float, int, float]:
    import polars as pl

    source, target = (pl.scan_parquet(folder / f"{name}.parquet") for name in ("source", "target"))
    seconds, rise, model = run_once(lambda: kcov.AlignedClassifier(max_memory=_BUDGET).fit(source, y, target))
    return seconds, rise, model.score(target, truth)


def parquet(rows: int) -> str:
    """A fit on so many rows of 30 mixed columns, read lazily, beside one on a tenth of them."""
    lines = []
    for count in (rows // 10, rows):
        with tempfile.TemporaryDirectory() as name:
            y, truth = (
                _write(Path(name, f"{own}.parquet"), size, size)
                for own, size in (("source", count), ("target", 10_000))
            )
            seconds, rise, accuracy = in_fresh_process(_from_parquet, Path(name), y, truth)
        lines.append([f"{count:,}", _BUDGET, f"{rise / 1e6:.0f} MB", f"{seconds:.0f} s", f"{accuracy:.1%}"])
    return markdown(["rows of Parquet", "max_memory", "rise in memory", "fit", "accuracy"], lines)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "folder", nargs="?", type=Path, help="of the data sets that docs/results.md describes"
    )
    parser.add_argument(
        "--rows", type=int, default=2_000_000, help="in the Parquet file; 0 leaves that run out"
    )
    options = parser.parse_args()
    if options.folder:
        print(table(options.folder), end="\n\n", flush=True)
    if options.rows:
        print(parquet(options.rows))

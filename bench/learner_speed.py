"""The learners' time to fit and predict, over that of a peer in the same run. See docs/benchmarks.md."""

import argparse
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.svm import SVC

import kcov
import kcov.sklearn

from . import tables, tasks
from .measure import in_fresh_process, run_once
from .shift_report import markdown
from .suite import Task

HEADER = ["work", "kcov", "peer", "its time", "kcov's time over the peer's", "kcov's score", "the peer's"]
_BUDGET = "512MB"
_BOOSTED = tables.BASELINES["boosted"]


def timed(*works: Callable[[], Any]) -> list[tuple[float, Any]]:
    """Each work's least seconds and its result. They run in turn, up to three times in two seconds."""
    found = [(np.inf, None)] * len(works)
    for _ in range(3):
        for place, work in enumerate(works):
            start = time.perf_counter()
            result = work()
            found[place] = min(found[place][0], time.perf_counter() - start), result
        if sum(seconds for seconds, _ in found) > 2:
            break
    return found


def race(task: Task, ours: Callable = tables.with_kcov, peer: Callable = _BOOSTED) -> np.ndarray:
    """The seconds and the score of kcov and of the peer, (2, 2)."""
    return np.array(
        [(seconds, task.score(p)) for seconds, p in timed(partial(ours, task), partial(peer, task))]
    )


def line(work: str, found: np.ndarray, peer: str = "boosted") -> list[str]:
    (ours, score), (theirs, other) = found
    return [
        work,
        f"{ours:.2f} s",
        peer,
        f"{theirs:.2f} s",
        f"{ours / theirs:.2f}",
        f"{score:.3g}",
        f"{other:.3g}",
    ]


def large(folder: Path) -> Iterator[list[str]]:
    """Medians of the times and of their ratio over the tasks, and means of the sets' scores."""
    for kind in tables.KINDS[::-1]:
        times, scores = [], {False: [], True: []}
        for path in sorted(folder.glob("large/*.npz")):
            found = [race(task := each) for each in tables.tasks(path, kind)]
            times += [own[:, 0] for own in found]
            scores[task.regression].append(np.mean(found, axis=0)[:, 1])
        ours, theirs = np.transpose(times)
        accuracies, errors = np.mean(scores[False], axis=0), np.exp(np.log(scores[True]).mean(axis=0))
        yield [
            f"the {len(times)} `{kind}` tasks",
            f"{np.median(ours):.2f} s",
            "boosted",
            f"{np.median(theirs):.2f} s",
            f"{np.median(ours / theirs):.2f}",
            *(
                f"{accuracy:.2f}; error {error:.3f}"
                for accuracy, error in zip(accuracies, errors, strict=True)
            ),
        ]


def _halves(X: Any, y: np.ndarray) -> Task:
    half = len(y) // 2
    return Task(X[:half], y[:half], X[half:], y[half:], y.dtype.kind == "f", False)


def smooth_classes(count: int) -> Task:
    random = np.random.default_rng(0)
    X = random.normal(size=(2 * count, 30))
    score = X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]) + X[:, 3] + 0.3 * random.normal(size=len(X))
    return _halves(X, score > 0)


def made(_: Path | None) -> Iterator[list[str]]:
    for count in (3000, 150_000):
        yield line(f"{count:,} rows of 30 normal columns", race(smooth_classes(count)))


def text(_: Path | None) -> Iterator[list[str]]:
    def with_svm(task: Task) -> np.ndarray:
        return SVC(C=10, cache_size=2000).fit(task.X_source, task.y_source).predict(task.X_target)

    yield line("Comp vs Rec", race(Task(*tasks.comp_vs_rec()[:4], False, False), peer=with_svm), "`SVC`")


def _clusters(count: int, width: int, classes: int) -> Task:
    random = np.random.default_rng(1)
    y = random.integers(classes, size=2 * count)
    centres = random.normal(size=(classes, width)) * np.sqrt(3 * np.log(classes) / width)
    X = centres[y] + random.normal(size=(2 * count, width))
    X[count:] = 1.2 * X[count:] + 0.5
    return _halves(X, y)


def _with_text(count: int) -> Task:
    random = np.random.default_rng(2)
    X = pd.DataFrame(random.lognormal(size=(2 * count, 10))).add_prefix("x")
    y = np.log(X["x0"] * X["x1"]).to_numpy() + random.normal(size=len(X))
    for levels in (3, 10, 40, 200):
        codes = random.integers(levels, size=len(X))
        X[f"of {levels}"], y = pd.Series(codes).map("level {}".format), y + random.normal(size=levels)[codes]
    return _halves(X, y)


def _boosted_on_text(task: Task) -> np.ndarray:
    kinds = dict.fromkeys(task.X_source.select_dtypes(exclude="number"), "category")
    source, target = task.X_source.astype(kinds), task.X_target.astype(kinds)
    return _BOOSTED(Task(source, task.y_source, target, task.y_target, task.regression, False))


def _through_sklearn(task: Task) -> np.ndarray:
    X, y = pd.concat([task.X_source, task.X_target]), np.append(task.y_source, np.zeros(len(task.y_target)))
    domains = np.repeat([1, -1], [len(task.y_source), len(task.y_target)])
    return kcov.sklearn.AlignedRegressor().fit(X, y, sample_domain=domains).predict(task.X_target)


def shapes(_: Path | None) -> Iterator[list[str]]:
    """Inputs of other shapes, on which nothing was tuned."""
    for count, width, classes in ((500, 20, 3), (500, 2000, 2), (3000, 30, 50)):
        work = f"{count:,} x {width:,}, {classes} classes, with a gain and an offset"
        yield line(work, race(_clusters(count, width, classes)))
    task, work = _with_text(20_000), "20,000 rows, 4 of 14 columns text (error)"
    yield line(work, race(task, peer=_boosted_on_text))
    yield line("the same through `kcov.sklearn`", race(task, _through_sklearn, _boosted_on_text))
    fitted = tables.fitted_kcov(task)
    found = race(task, lambda task: fitted.adapt(task.X_target).predict(task.X_target), tables.with_kcov)
    yield line("the same by `adapt`", found, "a fresh `fit`")
    task = smooth_classes(3000)
    models = tables.fitted_kcov(task), tables.boosted(task)

    def one_by_one(model: Any) -> np.ndarray:
        return np.concatenate([model.predict(row[None]) for row in task.X_target[:1000]])

    found = race(task.keeping(slice(1000)), *(lambda _, model=model: one_by_one(model) for model in models))
    yield line("1,000 predictions of one row", found)


def _write(path: Path, count: int) -> np.ndarray:
    """Write 22 columns of numbers, some with gaps, and 8 of text. Returns the labels."""
    import polars as pl

    random = np.random.default_rng(count)
    X = random.normal(size=(count, 22)).astype(np.float32)
    codes = random.integers(6, size=(count, 8), dtype=np.int8)
    y = X[:, 0] * X[:, 1] + X[:, 2] + (codes[:, 0] < 2) > 0.3
    X[:, 15:][random.random((count, 7)) < 0.1] = np.nan
    words = pl.DataFrame(codes, [f"text {own}" for own in range(8)]).select(
        pl.all().cast(pl.String) + " level"
    )
    pl.DataFrame(X).fill_nan(None).hstack(words).write_parquet(path)
    return y


def _from_parquet(folder: Path, y: np.ndarray, truth: np.ndarray, lazy: bool) -> tuple[float, int, float]:
    """The seconds, rise in memory and accuracy of kcov on the file, or of boosting on a loaded frame."""
    import polars as pl

    frames = [pl.scan_parquet(folder / f"{name}.parquet") for name in ("source", "target")]
    if not lazy:
        frames = [frame.with_columns(pl.col(pl.String).cast(pl.Categorical)).collect() for frame in frames]
    task = Task(frames[0], y, frames[1], truth, False, False)

    def with_kcov(task: Task) -> np.ndarray:
        return (
            kcov.AlignedClassifier(max_memory=_BUDGET)
            .fit(task.X_source, y, task.X_target)
            .predict(task.X_target)
        )

    seconds, rise, predicted = run_once(partial(with_kcov if lazy else _BOOSTED, task))
    return seconds, rise, task.score(predicted)


def parquet(_: Path | None, count: int = 2_000_000) -> Iterator[list[str]]:
    with tempfile.TemporaryDirectory() as name:
        y, truth = _write(Path(name, "source.parquet"), count), _write(Path(name, "target.parquet"), 10_000)
        found = np.array(
            [in_fresh_process(_from_parquet, Path(name), y, truth, lazy) for lazy in (True, False)]
        )
    cells = line(f"{count:,} rows of Parquet in {_BUDGET}", found[:, ::2], "boosted, on the loaded frame")
    for place, rise in zip((1, 3), found[:, 1], strict=True):
        cells[place] += f", {rise / 1e6:,.0f} MB"
    yield cells


PARTS = {part.__name__: part for part in (large, made, parquet, text, shapes)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; all by default")
    parser.add_argument("--shift", help="the folder of docs/results.md, without which `large` is left out")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part named {', '.join(sorted(unknown))}")
    warnings.simplefilter("ignore", kcov.KcovWarning)
    print(markdown(HEADER, []), flush=True)
    for name in options.parts or PARTS:
        for cells in (
            PARTS[name](options.shift and Path(options.shift)) if options.shift or name != "large" else ()
        ):
            print(f"| {' | '.join(cells)} |", flush=True)

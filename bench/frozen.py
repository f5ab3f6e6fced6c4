"""`kcov.Corrector` under a frozen model: python -m bench.frozen FOLDER. See docs/correcting.md."""

import hashlib
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import kcov

from . import suite, tables
from .shift_report import markdown, print_table

KINDS = ("natural", "subset", "skewed", "unshifted", "recalibrated", "selected")
_METHODS = ("untouched", "centred", "standardised", "kcov", "kcov warns, %")
_MODELS: dict[bytes, Any] = {}


def accuracy(task: suite.Task, rows: np.ndarray) -> float:
    """That of the source's logistic regression on the target's rows, as they were corrected."""
    key = hashlib.sha256(task.X_source.tobytes() + task.y_source.tobytes()).digest()
    if key not in _MODELS:  # many tasks share a source
        model = make_pipeline(StandardScaler(), LogisticRegression(C=0.1, max_iter=200))
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            _MODELS[key] = model.fit(task.X_source, task.y_source)
    return task.score(_MODELS[key].predict(rows))


def labelled_sets(folder: Path) -> Iterator[Path]:
    """Those with classes. Text is left out."""
    for path in sorted(folder.glob("*.npz")):
        with np.load(path) as file:
            if not (file["counts"] or file["regression"]):
                yield path


def _scores(task: suite.Task) -> list[float]:
    source, target = task.X_source, task.X_target
    with warnings.catch_warnings(record=True, action="always") as caught:
        corrected = kcov.Corrector().fit(source, target).transform(target)
    centred = target - target.mean(axis=0) + source.mean(axis=0)
    standardised = StandardScaler().fit_transform(target) * source.std(axis=0) + source.mean(axis=0)
    warned = any(issubclass(own.category, kcov.KcovWarning) for own in caught)
    return [*(accuracy(task, rows) for rows in (target, centred, standardised, corrected)), 100 * warned]


def frozen(folder: Path, kind: str) -> np.ndarray:
    """The figure of each of `_METHODS`, as the mean over the sets of each set's mean."""
    found = [list(map(_scores, suite.tasks(path, kind))) for path in labelled_sets(folder)]
    return np.mean([np.mean(own, axis=0) for own in found if own], axis=0)


def changed_units(path: Path) -> Iterator[list[str]]:
    """A column of the flights is multiplied by 60: what `compare` lists, and a boosted model's accuracy."""
    task = next(tables.tasks(path, "large-unshifted"))
    model: Any = tables.boosted(task)
    for column in ("sched_dep_hour", "pressure"):
        changed = task.X_target.assign(**{column: 60 * task.X_target[column]})
        corrected = kcov.Corrector().fit(task.X_source, changed).transform(changed)
        scores = (f"{task.score(model.predict(rows)):.1f}" for rows in (task.X_target, changed, corrected))
        yield [column, ", ".join(kcov.compare(task.X_source, changed).moved), *scores]


def week_of_bookings(path: Path, week: int) -> list[str]:
    """Lead times come in hours: how they come back, and which other columns the fault changes."""
    X = next(tables.tasks(path, "large", most_rows=10**6, most_pairs=1))
    X = max(X.X_source, X.X_target, key=len)  # the city hotel
    dates = X.filter(like="arrival_date")
    year, X = dates.arrival_date_year, X.drop(columns=dates.columns)
    source, truth = X[year == 2016], X[(year == 2017) & (dates.arrival_date_week_number == week)]
    plain, mended = (
        kcov.Corrector().fit(source, rows).transform(rows)
        for rows in (truth, truth.assign(lead_time=24 * truth.lead_time))
    )
    ratios = (mended.lead_time / truth.lead_time)[truth.lead_time > 0]
    others = [name for name in X.columns.drop("lead_time") if not plain[name].equals(mended[name])]
    return [str(week), f"{ratios.min():.2f} to {ratios.max():.2f}", ", ".join(others) or "none"]


def table(folder: Path | str) -> str:
    """The tables of docs/correcting.md, as Markdown."""
    folder = Path(folder)
    figures = np.transpose([frozen(folder, kind) for kind in KINDS])
    rows = [[name, *(f"{own:.1f}" for own in row)] for name, row in zip(_METHODS, figures, strict=True)]
    with warnings.catch_warnings(action="ignore", category=kcov.KcovWarning):
        units = list(changed_units(folder / "large/flights_month.npz"))
        week = week_of_bookings(folder / "large/hotel_bookings.npz", 14)
    parts = (
        markdown(["accuracy of the frozen model", *KINDS], rows),
        markdown(["multiplied by 60", "`compare` lists", "before", "after", "corrected"], units),
        markdown(["week of 2017", "corrected lead time over the true one", "other columns affected"], [week]),
    )
    return "\n\n".join(parts)


if __name__ == "__main__":
    print_table(table, __doc__)

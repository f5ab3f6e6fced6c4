"""`kcov.Corrector` for frozen models: python -m bench.corrections FOLDER. See docs/correcting.md."""

import argparse
import hashlib
import itertools
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.cross_decomposition import PLSRegression
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import kcov

from . import suite, tables
from .shift_report import markdown

KINDS = ("natural", "subset", "skewed", "unshifted", "recalibrated")
SPECTRA = ("corn", "tablet")
_MODELS: dict[bytes, Any] = {}

# From the source's and the target's rows, the function that corrects target rows.
Correction = Callable[[np.ndarray, np.ndarray], Callable[[np.ndarray], np.ndarray]]

BASELINES: dict[str, Correction] = {
    "untouched": lambda source, target: lambda X: X,
    "centred": lambda source, target: lambda X: X - target.mean(axis=0) + source.mean(axis=0),
    "standardised": lambda source, target: (
        lambda X: StandardScaler().fit(target).transform(X) * source.std(axis=0) + source.mean(axis=0)
    ),
}


def methods(paired: bool) -> dict[str, Correction]:
    return BASELINES | {"kcov": lambda *tables: kcov.Corrector().fit(*tables, paired=paired).transform}


def frozen_model(task: suite.Task) -> Any:
    """The source's logistic regression, which many tasks share."""
    key = hashlib.sha256(task.X_source.tobytes() + task.y_source.tobytes()).digest()
    if key not in _MODELS:
        model = make_pipeline(StandardScaler(), LogisticRegression(C=0.1, max_iter=200))
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            _MODELS[key] = model.fit(task.X_source, task.y_source)
    return _MODELS[key]


def labelled_sets(folder: Path) -> Iterator[Path]:
    """Those with classes. Text is left out."""
    for path in sorted(folder.glob("*.npz")):
        with np.load(path) as file:
            if not (file["counts"] or file["regression"]):
                yield path


def frozen(folder: Path, kind: str) -> np.ndarray:
    """Each method's accuracy, and kcov's share of warnings, as the mean over the sets of each set's mean."""

    def scores(task: suite.Task) -> list[float]:
        with warnings.catch_warnings(record=True, action="always") as caught:
            corrected = [own(task.X_source, task.X_target)(task.X_target) for own in methods(False).values()]
        warned = any(issubclass(own.category, kcov.KcovWarning) for own in caught)
        return [*(task.score(frozen_model(task).predict(rows)) for rows in corrected), 100 * warned]

    found = [list(map(scores, suite.tasks(path, kind))) for path in labelled_sets(folder)]
    return np.mean([np.mean(own, axis=0) for own in found if own], axis=0)


def standards(path: Path) -> np.ndarray:
    """Ten items were measured on both instruments. The source's PLS model's RMSE, over the deviation of y."""
    file, errors = np.load(path), []
    rows = [np.flatnonzero(file["domain"] == domain) for domain in np.unique(file["domain"])]
    X, y, half = file["X"].astype(float), file["y"], len(rows[0]) // 2
    for source, target in itertools.permutations(rows, 2):
        model = PLSRegression(10, scale=False).fit(X[source[:half]], y[source[:half]])
        new, truth = X[target[half:]], y[target[half:]]
        for known in np.arange(30).reshape(3, 10):
            corrected = (own(X[source[known]], X[target[known]])(new) for own in methods(True).values())
            errors.append(
                [np.sqrt(np.mean((model.predict(own) - truth) ** 2)) / truth.std() for own in corrected]
            )
    return np.mean(errors, axis=0)


def changed_units(path: Path) -> Iterator[list[str]]:
    """A column of the flights is multiplied by 60: what `compare` lists, and a boosted model's accuracy."""
    task = next(tables.tasks(path, "large-unshifted"))
    model: Any = tables.boosted(task)
    for column in ("sched_dep_hour", "pressure"):
        changed = task.X_target.assign(**{column: 60 * task.X_target[column]})
        corrected = kcov.Corrector().fit(task.X_source, changed).transform(changed)
        scores = (f"{task.score(model.predict(rows)):.1f}" for rows in (task.X_target, changed, corrected))
        yield [column, ", ".join(kcov.compare(task.X_source, changed).moved), *scores]


def _by_method(title: str, figures: dict[str, np.ndarray], digits: int) -> str:
    rows = zip([*methods(False), "kcov warns, %"], np.transpose(list(figures.values())), strict=False)
    return markdown([title, *figures], [[name, *(f"{own:.{digits}f}" for own in row)] for name, row in rows])


def table(folder: Path | str) -> str:
    """The three tables of docs/correcting.md, as Markdown."""
    folder = Path(folder)
    with warnings.catch_warnings(action="ignore", category=kcov.KcovWarning):
        parts = [
            _by_method("accuracy of the frozen model", {kind: frozen(folder, kind) for kind in KINDS}, 1),
            _by_method(
                "error with ten standards", {name: standards(folder / f"{name}.npz") for name in SPECTRA}, 3
            ),
            markdown(
                ["multiplied by 60", "`compare` lists", "before", "after", "corrected"],
                list(changed_units(folder / "large/flights_month.npz")),
            ),
        ]
    return "\n\n".join(parts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="of the data sets that docs/results.md describes")
    print(table(parser.parse_args().folder))


if __name__ == "__main__":
    main()

"""Moving a calibration, as the tables of docs/calibration.md: python -m bench.corrections FOLDER"""

import itertools
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.signal import savgol_filter
from scipy.stats import gmean, zscore
from sklearn.cross_decomposition import PLSRegression
from sklearn.linear_model import RidgeCV
from sklearn.preprocessing import StandardScaler

import kcov

from . import suite
from .shift_report import markdown, print_table

PAIRED = ("corn", "tablet")
SPECTRA = (*PAIRED, "cassava_nir_year", "forage_nir_type", "wheat_kernel_nir")
DRAWS = 5  # of the standards, for each ordered pair of instruments

# From the source's and the target's standards, the function that corrects target rows.
METHODS: dict[str, Callable[[np.ndarray, np.ndarray], Callable[[np.ndarray], np.ndarray]]] = {
    "untouched": lambda source, target: lambda X: X,
    "mean difference": lambda source, target: lambda X: X - target.mean(axis=0) + source.mean(axis=0),
    "standardised": lambda source, target: (
        lambda X: StandardScaler().fit(target).transform(X) * source.std(axis=0) + source.mean(axis=0)
    ),
    "ridge regression": lambda source, target: (
        RidgeCV(np.geomspace(1e-6, 100, 9)).fit(target, source).predict
    ),
    "kcov": lambda source, target: kcov.Corrector().fit(source, target, paired=True).transform,
}


class Move(NamedTuple):
    """The items of a calibration on both instruments, and other items on the new one alone."""

    source: np.ndarray
    target: np.ndarray
    y: np.ndarray
    new: np.ndarray
    truth: np.ndarray
    model: Any

    @staticmethod
    def of(source: np.ndarray, target: np.ndarray, y: np.ndarray) -> "Move":
        half = len(y) // 2
        model = PLSRegression(10, scale=False).fit(source[:half], y[:half])
        return Move(source[:half], target[:half], y[:half], target[half:], y[half:], model)

    def error(self, predicted: np.ndarray) -> float:
        return float(np.sqrt(np.mean((predicted - self.truth) ** 2)) / self.truth.std())

    def with_standards(self, method: str, known: np.ndarray) -> float:
        return self.error(
            self.model.predict(METHODS[method](self.source[known], self.target[known])(self.new))
        )

    def with_labels(self, known: np.ndarray, degree: int) -> float:
        """The error after a bias (0), or a slope and a bias (1), fitted to labels on the new instrument."""
        seen, predicted = self.model.predict(self.target[known]), self.model.predict(self.new)
        return self.error(predicted + np.polyval(np.polyfit(seen, self.y[known] - seen, degree), predicted))


def moves(path: Path) -> list[Move]:
    file = np.load(path)
    X, y = file["X"].astype(float), file["y"]
    rows = [np.flatnonzero(file["domain"] == domain) for domain in np.unique(file["domain"])]
    return [Move.of(X[source], X[target], y[target]) for source, target in itertools.permutations(rows, 2)]


def made_moves(baseline: float, wave: float, shift: int, gain: float) -> Iterator[Move]:
    """Five bands on 200 channels. The new instrument has a wave, a shift in channels and a gain."""
    grid = np.linspace(0, 1, 200)
    for seed in range(4):
        random = np.random.default_rng(seed)
        peaks, contents = random.uniform(0.1, 0.9, (5, 1)), random.normal(2, 0.5, (300, 5))
        source, target = (
            contents @ np.exp(-0.5 * ((grid - peaks - move / 200) / 0.05 / (1 + 0.05 * move)) ** 2)
            + random.normal(0, baseline, (300, 1))
            + random.normal(0, 0.005, (300, 200))
            for move in (0, shift)
        )
        yield Move.of(source, gain * target + wave * np.sin(14 * grid), contents[:, 0])


def drawn(among: list[Move], count: int) -> list[tuple[Move, np.ndarray]]:
    random = np.random.default_rng(0)
    return [(move, random.choice(len(move.y), count, replace=False)) for move in among for _ in range(DRAWS)]


def standards(real: dict[str, list[Move]]) -> str:
    trials = {
        f"{name}, rows in order": list(itertools.product(own, np.arange(30).reshape(3, 10)))
        for name, own in real.items()
    }
    made = {
        "made: baselines and a wave": made_moves(0.3, 0.05, 0, 1),
        "made: baselines and a gain": made_moves(0.3, 0, 0, 1.1),
        "made: bands move and widen": made_moves(0, 0, 3, 1),
        "made: the same with baselines": made_moves(0.3, 0, 3, 1),
    }
    trials |= {name: drawn(list(own), 10) for name, own in (real | made).items()}
    rows = [
        [name, *(f"{np.mean([move.with_standards(m, known) for move, known in own]):.3f}" for m in METHODS)]
        for name, own in trials.items()
    ]
    return markdown(["error with ten standards", *METHODS], rows)


def standards_or_labels(real: dict[str, list[Move]]) -> str:
    ways: dict[str, Callable[..., float]] = {
        "standards": partial(Move.with_standards, method="kcov"),
        "labels: bias": partial(Move.with_labels, degree=0),
        "labels: slope and bias": partial(Move.with_labels, degree=1),
    }
    rows = []
    for (name, own), count in itertools.product(real.items(), (3, 5, 10, 20)):
        errors = (
            np.mean([way(move, known=known) for move, known in drawn(own, count)]) for way in ways.values()
        )
        rows.append([f"{name}, {count} items", *(f"{error:.3f}" for error in errors)])
    return markdown(["error of a frozen model", *ways], rows)


def preprocessed(spectra: np.ndarray) -> np.ndarray:
    return zscore(savgol_filter(spectra, 15, 2, deriv=1), axis=1)


def preprocessing(folder: Path) -> str:
    models: dict[str, Callable[..., Any]] = {
        "PLS": lambda X, y, _: PLSRegression(10, scale=False).fit(X, y),
        "`AlignedRegressor`": lambda *tables: kcov.AlignedRegressor().fit(*tables),
    }

    def error(task: suite.Task, fit: Callable[..., Any], view: Callable[..., np.ndarray]) -> float:
        target = view(task.X_target)
        return task.score(fit(view(task.X_source), task.y_source, target).predict(target))

    rows, by_set = [], [list(suite.tasks(folder / f"{name}.npz", "regression")) for name in SPECTRA]
    for (name, fit), view in itertools.product(models.items(), (np.asarray, preprocessed)):
        errors = [gmean([error(task, fit, view) for task in tasks]) for tasks in by_set]
        title = name + ", preprocessed" * (view is preprocessed)
        rows.append([title, *(f"{own:.2f}" for own in (*errors, gmean(errors)))])
    return markdown(["error without standards", *SPECTRA, "geometric mean"], rows)


def table(folder: Path | str) -> str:
    """The three tables of docs/calibration.md, as Markdown."""
    real = {name: moves(Path(folder, f"{name}.npz")) for name in PAIRED}
    with warnings.catch_warnings(action="ignore", category=kcov.KcovWarning):
        return "\n\n".join([preprocessing(Path(folder)), standards(real), standards_or_labels(real)])


if __name__ == "__main__":
    print_table(table, __doc__)

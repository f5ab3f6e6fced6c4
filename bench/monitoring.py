"""`Monitor` beside its peers: how well does a frozen model do on a new batch, judged without labels?

    python -m bench.monitoring FOLDER [--cache FOLDER]

prints the tables of docs/monitoring.md, and the constants of `_monitoring/forecast.py` as fitted on all sets.
"""

import argparse
import pickle
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, normalize, scale
from threadpoolctl import threadpool_limits

import kcov
from kcov._monitoring.evidence import Signs
from kcov._monitoring.forecast import FITTED, Constants, Score, forecast

from . import suite, tables
from .shift_report import markdown
from .suite import Task

Array = np.ndarray
KINDS = ("natural", "recalibrated", "skewed", "unshifted", "selected", *suite.REGRESSION[:3], *tables.KINDS)
MOST_ROWS, MOST_COLUMNS, MOST_CLASSES = 5000, 600, 30
FOLDS, COVERAGE = 6, 0.9
_OF_INTERVALS = ("coverage", "width", "alerts")
# For classes and for numbers: the constants of the expected score, that of its interval, and the real pairs.
_FITS = {
    False: (("belief", "agreement"), "drop_margin", "natural"),
    True: (("novel", "novel_corrected"), "growth_margin", "regression"),
}


class Record(NamedTuple):
    """One task. A score is an accuracy from 0 to 1, or a root mean squared error."""

    data: str
    kind: str
    regression: bool
    evidence: Signs
    score: float
    peers: dict[str, float]
    aucs: tuple[float, float] | None  # the true one and CBPE's
    blamed: bool | None  # whether the top column is the best to repair
    warned: bool  # that the model was trained on the reference, which it never was


def _arrays(task: Task) -> Task:
    """A large table's task, cut down, with its categories one-hot and its missing cells filled."""
    X, y = pd.concat([task.X_source[:MOST_ROWS], task.X_target[:MOST_ROWS]]), task.y_source[:MOST_ROWS]
    X = pd.get_dummies(X, dtype=float).loc[:, lambda X: (X != 0).mean() > 0.01]
    X = X.fillna(X[: len(y)].median()).fillna(0).to_numpy()
    return Task(X[: len(y)], y, X[len(y) :], task.y_target[:MOST_ROWS], task.regression, False)


def _tasks(path: Path) -> Iterator[tuple[str, Task, Array | None]]:
    """Each kind and task, and where a fifth of its columns were recalibrated, the batch as it was before."""
    if path.parent.name == "large":
        yield from ((kind, _arrays(task), None) for kind in tables.KINDS for task in tables.tasks(path, kind))
        return
    file, before = np.load(path), {}
    X, y = file["X"].astype(float), file["y"]
    for name in np.unique(file["domain"])[: 2 * (not file["counts"])]:
        rows = np.flatnonzero(file["domain"] == name)
        task = Task(X[rows[::2]], y[rows[::2]], X[rows[1::2]], y[rows[1::2]], bool(file["regression"]), False)
        before[task.X_source.tobytes()] = task.X_target
        yield "same", task, None
    for kind in KINDS[: -len(tables.KINDS)]:
        for task in suite.tasks(path, kind):
            batch = before.get(task.X_source.tobytes()) if kind.endswith("recalibrated") else None
            few = np.shape(batch) == task.X_target.shape and (batch != task.X_target).any(axis=0).mean() < 0.3
            yield kind, task, batch if few else None


def _frozen(task: Task, boosted: bool) -> tuple[Any, Array, Array] | None:
    """A model fitted on 60% of the source, and the other 40% as its reference."""
    X, y = task.X_source, task.y_source
    train, rest = np.split(np.random.default_rng(0).permutation(len(y)), [int(0.6 * len(y))])
    too_large = X.shape[1] > MOST_COLUMNS or (not task.regression and len(np.unique(y)) > MOST_CLASSES)
    if too_large or min(len(np.unique(y[train])), len(np.unique(y[rest]))) < 2:
        return None
    trees = HistGradientBoostingRegressor if task.regression else HistGradientBoostingClassifier
    line = Ridge() if task.regression else LogisticRegression(max_iter=300)
    model = trees(max_iter=50, random_state=0) if boosted else make_pipeline(StandardScaler(), line)
    return model.fit(X[train], y[train]), X[rest], y[rest]


def score(model: Any, X: Array, y: Array, weights: Array | None = None) -> float:
    if hasattr(model, "classes_"):
        return float(np.average(model.predict(X) == y, weights=weights))
    return float(np.sqrt(np.average((model.predict(X) - y) ** 2, weights=weights)))


def peers(model: Any, X: Array, y: Array, batch: Array) -> dict[str, float]:
    """The score to expect, by each of the methods that docs/monitoring.md describes."""
    Z, side = scale(np.vstack([X, batch])), np.repeat([0, 1], [len(X), len(batch)])
    logits = LogisticRegression(C=0.1, max_iter=100).fit(Z, side).decision_function(Z[: len(X)])
    found = {"reference": score(model, X, y), "weighted": score(model, X, y, np.exp(logits - logits.max()))}
    if not hasattr(model, "classes_"):
        known, new = (np.column_stack([rows, model.predict(rows)]) for rows in (X, batch))
        nanny = HistGradientBoostingRegressor(random_state=0).fit(known, (known[:, -1] - y) ** 2)
        return found | {"DLE": float(np.sqrt(np.maximum(nanny.predict(new), 1e-12).mean()))}
    known, new = model.predict_proba(X), model.predict_proba(batch)
    chances = [_isotonic(known[:, k], y == label, new[:, k]) for k, label in enumerate(model.classes_)]
    chances = normalize(np.transpose(chances) + 1e-12, norm="l1")
    return found | {
        "CBPE": float(chances[range(len(batch)), new.argmax(axis=1)].mean()),
        "ATC": float(np.mean(new.max(axis=1) >= np.quantile(known.max(axis=1), 1 - found["reference"]))),
        "DoC": float(np.clip(found["reference"] + new.max(axis=1).mean() - known.max(axis=1).mean(), 0, 1)),
    }


def _isotonic(known: Array, truth: Array, new: Array) -> Array:
    return IsotonicRegression(out_of_bounds="clip").fit(known, truth).predict(new)


def _aucs(model: Any, X: Array, y: Array, task: Task) -> tuple[float, float] | None:
    """The AUC on the batch and CBPE's estimate of it, if there are two classes."""
    if task.regression or not set(y) == set(task.y_target) == set(model.classes_) or len(set(y)) != 2:
        return None
    known, new = (model.predict_proba(rows)[:, 1] for rows in (X, task.X_target))
    chances = _isotonic(known, y == model.classes_[1], new).clip(1e-9, 1 - 1e-9)
    sides, weights = np.repeat([1, 0], len(new)), np.append(chances, 1 - chances)
    return roc_auc_score(task.y_target, new), roc_auc_score(sides, np.tile(new, 2), sample_weight=weights)


def _loss(value: Any, regression: bool) -> Any:
    """A score as points of accuracy lost, or as the logarithm of the error."""
    return np.log(value) if regression else -100 * value


def _blamed(monitor: kcov.Monitor, task: Task, before: Array) -> bool | None:
    """Whether no column's repair gains more than the top one's. None if none gains 2 points or 2% of RMSE."""
    batch, columns = task.X_target, np.arange(before.shape[1])

    def loss(repaired: int) -> float:
        rows = np.where(columns == repaired, before, batch)
        return _loss(score(monitor.model, rows, task.y_target), task.regression)

    losses = {column: loss(column) for column in columns[(before != batch).any(axis=0)]}
    if min(losses.values(), default=np.inf) > loss(-1) - (0.02 if task.regression else 2):
        return None
    return losses.get(monitor.check(batch).columns[0].column) == min(losses.values())


def _records(path: Path) -> Iterator[Record]:
    boosted, monitors = sorted(path.parent.glob("*.npz")).index(path) % 2 == 0, {}
    for kind, task, before in _tasks(path):
        if (key := task.X_source.tobytes()) not in monitors and (frozen := _frozen(task, boosted)):
            monitors[key] = kcov.Monitor(frozen[0], n_threads=1).fit(*frozen[1:]), *frozen
        if key in monitors:
            monitor, model, X, y = monitors[key]
            yield Record(
                path.stem,
                kind,
                task.regression,
                monitor._batch(task.X_target, None, 0).evidence(),
                score(model, task.X_target, task.y_target),
                peers(model, X, y, task.X_target),
                _aucs(model, X, y, task),
                None if before is None else _blamed(monitor, task, before),
                monitor._fitted.seems_trained_on(),
            )


def _of_set(cache: Path | None, path: Path) -> list[Record]:
    if cache and (kept := cache / f"{path.stem}.pickle").exists():
        return pickle.loads(kept.read_bytes())
    with threadpool_limits(1), warnings.catch_warnings(action="ignore", category=UserWarning):
        found = list(_records(path))
    if cache:
        cache.mkdir(parents=True, exist_ok=True)
        kept.write_bytes(pickle.dumps(found))
    return found


def records(folder: Path, cache: Path | None = None) -> list[Record]:
    with ProcessPoolExecutor() as pool:
        return [
            own for part in pool.map(partial(_of_set, cache), sorted(folder.rglob("*.npz"))) for own in part
        ]


def _shares(found: list[Record]) -> Array:
    """Weights under which the sets count alike within a kind, and the kinds alike, (records,)."""
    frame = pd.DataFrame([(own.data, own.kind) for own in found], columns=["data", "kind"])
    weights = 1 / frame.groupby(["data", "kind"]).transform("size")
    return (weights / weights.groupby(frame["kind"]).transform("sum") / frame["kind"].nunique()).to_numpy()


def _main(record: Record, constants: Constants) -> Score:
    return next(iter(forecast(record.evidence, constants).values()))


def _error(record: Record, expected: float) -> float:
    return abs(_loss(expected, record.regression) - _loss(record.score, record.regression))


def _covers(record: Record, found: Score) -> bool:
    return found.interval[0] <= record.score <= found.interval[1]


def fitted(found: list[Record], regression: bool, start: Constants = FITTED) -> Constants:
    """The constants with the least mean error, and then the margin that covers 90% of the real pairs."""
    names, margin, real = _FITS[regression]
    found = [own for own in found if own.regression == regression and own.kind in KINDS[:-1]]
    shares = _shares(found)

    def having(values: Array) -> Constants:
        return start._replace(**dict(zip(names, np.abs(values).round(3).tolist(), strict=True)))

    def error(values: Array) -> float:
        constants = having(values)
        return shares @ [_error(own, _main(own, constants).expected) for own in found]

    options = {"initial_simplex": [[0.5, 0.5], [1, 0.5], [0.5, 1]], "xatol": 0.02, "fatol": 1}
    best = having(minimize(error, [0.5, 0.5], method="Nelder-Mead", options=options).x)
    found = [own for own in found if own.kind == real]
    if regression:  # an error is far more often above the forecast than below, so this end gets fewer misses
        best = _widened(found, best, "fall_margin", 0.98, lambda own, score: score.interval[0] <= own.score)
    return _widened(found, best, margin, COVERAGE, _covers)


def _widened(
    found: list[Record],
    constants: Constants,
    name: str,
    share: float,
    covers: Callable[[Record, Score], bool],
) -> Constants:
    """The constants with the least value of one margin at which this share of the tasks is covered."""
    shares, low, high = _shares(found), 0.01, 100.0
    while high > 1.01 * low:
        constants = constants._replace(**{name: (middle := (low * high) ** 0.5)})
        coverage = shares @ [covers(own, _main(own, constants)) for own in found]
        low, high = (middle, high) if coverage < share else (low, middle)
    return constants._replace(**{name: round(high, 3)})


def _left_out(found: list[Record]) -> list[dict[str, Score]]:
    """Each task's scores, by constants that were fitted without its family."""
    folds = np.unique([suite.family(own.data) for own in found], return_inverse=True)[1] % FOLDS
    constants = []
    for fold in range(FOLDS):
        others = [own for own, place in zip(found, folds, strict=True) if place != fold]
        constants.append(fitted(others, True, fitted(others, False)))
    return [forecast(own.evidence, constants[fold]) for own, fold in zip(found, folds, strict=True)]


def _figures(record: Record, scores: dict[str, Score]) -> dict[str, Any]:
    main, regression = next(iter(scores.values())), record.regression
    estimates = {"kcov": main.expected} | record.peers
    figures = {name: _error(record, value) for name, value in estimates.items()} | {
        "coverage": 100 * _covers(record, main),
        "width": abs(np.subtract(*_loss(np.array(main.interval), regression))),
        "alerts": 100 * any(own.alert for own in scores.values()),
    }
    if record.aucs:
        truth, cbpe = record.aucs
        figures |= {"AUC": 100 * abs(scores["auc"].expected - truth), "AUC by CBPE": 100 * abs(cbpe - truth)}
    return figures | {"data": record.data, "kind": record.kind, "regression": regression}


def _seconds() -> float:
    """A check's processor time on 1,000 rows of 30 recalibrated columns, over a boosted fit's on 8,000.

    The model is a product with a vector, so that its own calls take next to no time.
    """
    random, slopes = np.random.default_rng(0), 1.0 * (np.arange(30) < 10)
    X, batch = np.split(random.normal(size=(9000, 30)), [8000])
    y = X @ slopes + X[:, 0] * X[:, 1] + random.normal(size=len(X)) > 0
    batch = batch * random.lognormal(0, 0.5, 30) + 1
    monitor = kcov.Monitor(lambda X: expit(X @ slopes), task="classification").fit(X, y)
    times = []
    for call in (lambda: monitor.check(batch), lambda: HistGradientBoostingClassifier().fit(X, y)) * 5:
        start = time.process_time()
        call()
        times.append(time.process_time() - start)
    return float(np.median(times[::2]) / np.median(times[1::2]))


def report(found: list[Record]) -> str:
    frame = pd.DataFrame(map(_figures, found, _left_out(found)))
    means = frame.groupby(["regression", "kind", "data"]).mean().groupby(["regression", "kind"]).mean()
    parts = []
    for regression, digits in ((False, 1), (True, 3)):
        own = means.loc[regression].reindex([*KINDS, "same"]).dropna(how="all").dropna(axis=1, how="all")
        own = own[sorted(own, key=lambda name: name in _OF_INTERVALS or name.startswith("AUC"))]
        rows = (
            [
                f"`{kind}`",
                *(f"{row[name]:.{0 if name in ('coverage', 'alerts') else digits}f}" for name in own),
            ]
            for kind, row in own.iterrows()
        )
        parts.append(markdown(["log RMSE" if regression else "points", *own], rows))
    blamed = [own.blamed for own in found if own.blamed is not None]
    with threadpool_limits(1):
        ratio = _seconds()
    others = [
        ["the top column is the best to repair", f"{sum(blamed)} of {len(blamed)}"],
        [
            "false warnings of a model trained on the reference",
            f"{np.mean([own.warned for own in found]):.1%}",
        ],
        ["a check's time over a boosted fit's", f"{ratio:.2f}"],
    ]
    return "\n\n".join([*parts, markdown(["figure", "kcov"], others)])


def table(folder: Path) -> str:
    return report(records(folder))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="of the data sets that docs/results.md describes")
    parser.add_argument("--cache", type=Path, help="a folder that keeps each set's evidence")
    arguments = parser.parse_args()
    every = records(arguments.folder, arguments.cache)
    print(report(every), fitted(every, True, fitted(every, False)), sep="\n\n")

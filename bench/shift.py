"""The learners beside nine simple baselines on real shifts, as the tables of docs/results.md.

Results are kept until their data or code changes, so a run can be stopped or split into parts.
"""

import argparse
import hashlib
import importlib
import json
import sys
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score
from threadpoolctl import threadpool_limits

from kcov._learning.weights import Slopes, slopes_of

from . import candidates, suite, weights
from .shift_report import Figures, Results, tables
from .suite import Task

COVERAGE = 0.9
_LABELLED = ("five", "few", "regression-few")
_OTHER_PARTS = ("large_tables", "corrections", "batches")  # modules with a `table(folder)`


def _by_hypotheses(folder: Path, cache: Path, learner: str, results: Results) -> None:
    """The kinds that the weights are fitted on: with the package's slopes, and with each family left out."""
    found = candidates.records(folder, cache, learner)
    fitter, families = weights.Fitter(found, learner), np.array([suite.family(own.data) for own in found])
    fitter.fitted()
    families[np.isin(families, candidates.PAPER_SETS)] = "paper"
    without: dict[str, Slopes] = {}
    for record, family in zip(found, families, strict=True):
        if record.kind not in ("made", "table"):
            if family not in without:
                without[family] = fitter.fitted(families != family)
            figures = {"linear-pooled": record.linear}
            for name, slopes in (("kcov", slopes_of(learner)), ("left out", without[family])):
                own = weights.outcome(record, slopes)
                figures |= {name: own.score, f"{name} trust": own.trust, f"{name} warned": own.warned}
                figures[f"{name} calibration"] = own.calibration
            kind = record.data if record.kind == "paper" else record.kind
            results.setdefault(kind, {}).setdefault(record.data, []).append(figures)


def _with_labels(task: Task, random: np.random.Generator) -> Figures:
    return {"kcov": task.score(suite.with_kcov(task))}


def _coverage(task: Task, random: np.random.Generator) -> Figures:
    """The share of true values within the intervals, over four draws of ten labelled rows."""
    covered = []
    for _ in range(4):
        drawn = suite.labelling(task, random.permutation(len(task.y_target))[:10])
        low, high = suite.fitted_kcov(drawn).predict_interval(drawn.X_target, COVERAGE)
        covered.append(np.mean((low <= drawn.y_target) & (drawn.y_target <= high)))
    return {"coverage": 100 * float(np.mean(covered))}


def _novelty(task: Task, random: np.random.Generator) -> Figures:
    """How well the rows of a class that is taken out of the source stand out."""
    if len(shared := np.intersect1d(task.y_source, task.y_target)) < 3:
        return {}
    kept = task.y_source != (unseen := random.choice(shared))
    model = suite.fitted_kcov(replace(task, X_source=task.X_source[kept], y_source=task.y_source[kept]))
    return {"novelty": roc_auc_score(task.y_target == unseen, model.novelty(task.X_target))}


def _baselines(task: Task, random: np.random.Generator) -> Figures:
    return {name: task.score(method(task)) for name, method in suite.BASELINES.items()}


def _kept(cache: Path, measure: Callable[..., Figures], kind: str, path: Path) -> list[Figures]:
    if not (file := cache / f"{measure.__name__.strip('_')}-{kind}-{path.stem}.json").exists():
        with threadpool_limits(1), warnings.catch_warnings(action="ignore", category=UserWarning):
            random = np.random.default_rng(0)
            file.write_text(json.dumps([measure(task, random) for task in suite.tasks(path, kind)]))
        print(f"{kind}: {path.stem}", file=sys.stderr, flush=True)
    return json.loads(file.read_text())


def _add(results: Results, folder: Path, cache: Path, measure: Callable[..., Figures], kind: str) -> None:
    cache.mkdir(parents=True, exist_ok=True)
    paths = sorted(folder.glob("*.npz"), key=lambda path: -path.stat().st_size)
    with ProcessPoolExecutor() as pool:
        for path, found in zip(paths, pool.map(partial(_kept, cache, measure, kind), paths), strict=True):
            if found:
                earlier = results.setdefault(kind, {}).setdefault(path.stem, [{} for _ in found])
                earlier[:] = [first | second for first, second in zip(earlier, found, strict=True)]


def _slopes_name() -> str:
    return hashlib.sha256(repr([slopes_of(learner) for learner in weights.SETTINGS]).encode()).hexdigest()[
        :12
    ]


def main(arguments: list[str] | None = None) -> None:
    parts = ("unlabelled", "labelled", "novelty", "baselines", *_OTHER_PARTS)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="of the data sets that docs/results.md describes")
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--cache", type=Path, help="by default under build/shift, by the code's hash")
    options, results = parser.parse_args(arguments), Results()
    if not any((folder := options.folder).glob("*.npz")):
        parser.error(f"{folder} holds no data set")
    cache = options.cache or candidates.cache_for(folder)
    for learner in weights.SETTINGS if "unlabelled" in options.parts else ():
        _by_hypotheses(folder, cache, learner, results)
    for part, measure, kinds in (
        ("labelled", _with_labels, _LABELLED),
        ("labelled", _coverage, ["regression"]),
        ("novelty", _novelty, ["natural"]),
        ("baselines", _baselines, suite.CLASSIFICATION + suite.REGRESSION),
    ):
        for kind in kinds if part in options.parts else ():
            _add(results, folder, cache / _slopes_name(), measure, kind)
    if results:
        print(tables(results))
    for part in filter(_OTHER_PARTS.__contains__, options.parts):
        print("", importlib.import_module(f"bench.{part}").table(folder), sep="\n", flush=True)


if __name__ == "__main__":
    main()

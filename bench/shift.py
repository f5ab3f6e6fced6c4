"""The learners beside six simple baselines on real shifts, as the tables of docs/results.md.

The folder holds the data sets and `suite.py`, which makes the tasks and the baselines. Each set's results are
kept until its data or the code that made them changes, so a run can be stopped, or split by kind.
"""

import argparse
import hashlib
import importlib.util
import json
import sys
import warnings
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score

import kcov

from .shift_report import Record, Results, tables

COVERAGE = 0.9


def load_suite(folder: Path) -> Any:
    spec = importlib.util.spec_from_file_location("suite", folder / "suite.py")
    sys.modules["suite"] = suite = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(suite)
    return suite


def calibration_error(confidence: np.ndarray, right: np.ndarray) -> float:
    """Of the top label, in points, over ten equal bins."""
    bins = np.minimum((10 * confidence).astype(int), 9)
    return 100 * float(np.abs(np.bincount(bins, confidence - right)).sum()) / len(right)


def _keeping_source(task: Any, kept: np.ndarray) -> Any:
    groups = None if task.source_groups is None else task.source_groups[kept]
    return replace(task, X_source=task.X_source[kept], y_source=task.y_source[kept], source_groups=groups)


def _novelty(suite: Any, task: Any, random: np.random.Generator) -> Record:
    """How well the rows of a class that is taken out of the source stand out."""
    shared = np.intersect1d(task.y_source, task.y_target)
    if len(shared) < 3:
        return {}
    unseen = random.choice(shared)
    model = suite.fitted_kcov(_keeping_source(task, task.y_source != unseen))
    return {"novelty": roc_auc_score(task.y_target == unseen, model.novelty(task.X_target))}


def _shuffled_source(suite: Any, task: Any, random: np.random.Generator) -> Record:
    """The scores with one source's labels shuffled, and without that source."""
    spoilt, y = task.source_groups == random.choice(np.unique(task.source_groups)), task.y_source.copy()
    y[spoilt] = random.permutation(y[spoilt])
    variants = {"shuffled": replace(task, y_source=y), "without": _keeping_source(task, ~spoilt)}
    return {name: task.score(suite.with_kcov(variant)) for name, variant in variants.items()}


def measure_kcov(suite: Any, kind: str, task: Any, random: np.random.Generator) -> Record:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", kcov.KcovWarning)
        model = suite.fitted_kcov(task)
        predicted = model.predict(task.X_target)
        record = {"kcov": task.score(predicted), "trust": model.report().trust}
        record["warned"] = any("trust" in str(warning.message) for warning in caught)
        if kind == "natural":
            confidence = model.predict_proba(task.X_target).max(axis=1)
            record["calibration"] = calibration_error(confidence, predicted == task.y_target)
            record |= _novelty(suite, task, random)
        elif kind == "regression-few":
            low, high = model.predict_interval(task.X_target, COVERAGE)
            record["coverage"] = 100 * float(np.mean((low <= task.y_target) & (task.y_target <= high)))
        elif kind.endswith("multi"):
            record |= _shuffled_source(suite, task, random)
    return record


def measure_baselines(suite: Any, kind: str, task: Any, random: np.random.Generator) -> Record:
    return {name: task.score(method(task)) for name, method in suite.BASELINES.items()}


def _digest(files: Iterable[Path]) -> str:
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:12]


def _kept(file: Path, measure: Callable[..., Record], tasks: Iterable[Any]) -> list[Record]:
    if not file.exists():
        random = np.random.default_rng(0)
        records = [measure(task, random) for task in tasks]
        file.with_suffix(".part").write_text(json.dumps(records))
        file.with_suffix(".part").replace(file)
    return json.loads(file.read_text())


def run(suite: Any, kinds: list[str], paths: list[Path], cache: Path, with_kcov: bool = True) -> Results:
    cache.mkdir(parents=True, exist_ok=True)
    code = _digest([Path(__file__), *sorted(Path(kcov.__file__).parent.rglob("*.py"))])
    parts = {"baselines": measure_baselines} | ({f"kcov-{code}": measure_kcov} if with_kcov else {})
    results: Results = {kind: {} for kind in kinds}
    for kind in kinds:
        for path in paths:
            stem = f"{kind}-{path.stem}-{_digest([path, Path(suite.__file__)])}"
            found = [
                _kept(cache / f"{stem}-{name}.json", partial(measure, suite, kind), suite.tasks(path, kind))
                for name, measure in parts.items()
            ]
            if found[0]:
                results[kind][path.stem] = [
                    first | last for first, last in zip(found[0], found[-1], strict=True)
                ]
                print(f"{kind}: {path.stem}", file=sys.stderr, flush=True)
    return {kind: sets for kind, sets in results.items() if sets}


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--kinds", nargs="+", help="all ten by default")
    parser.add_argument("--sets", nargs="+", help="all of the folder's by default")
    parser.add_argument("--cache", type=Path, default=Path("build/shift"))
    parser.add_argument(
        "--baselines", action="store_true", help="only compute and keep the baselines' scores"
    )
    options = parser.parse_args(arguments)
    if not (options.folder / "suite.py").is_file():
        parser.error(f"{options.folder} holds no suite.py")
    suite = load_suite(options.folder)
    known = {
        "kinds": suite.CLASSIFICATION + suite.REGRESSION,
        "sets": sorted(p.stem for p in options.folder.glob("*.npz")),
    }
    for name, choices in known.items():
        if unknown := set(getattr(options, name) or ()) - set(choices):
            parser.error(
                f"--{name} has {', '.join(sorted(unknown))}, but the choices are {', '.join(choices)}"
            )
    paths = [options.folder / f"{name}.npz" for name in options.sets or known["sets"]]
    results = run(suite, options.kinds or known["kinds"], paths, options.cache, not options.baselines)
    if not options.baselines:
        print(tables(results, list(suite.BASELINES), suite.mean, suite.REGRESSION))


if __name__ == "__main__":
    main()

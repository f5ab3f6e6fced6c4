"""The learners beside simple baselines on real shifts, as the tables of docs/results.md.

Each set is scored with slopes that were fitted without its family. Results are kept until their data or code
changes, so a run can be stopped or split into parts.
"""

import argparse
import hashlib
import importlib
import json
import sys
import warnings
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score
from threadpoolctl import threadpool_limits

import kcov
from kcov._adapting.slopes import SLOPES

from . import suite, tasks, weights
from . import tables as large
from .evidence import PAPER_SETS
from .shift_report import Figures, Results, tables
from .suite import Task

COVERAGE = 0.9
_KINDS = suite.CLASSIFICATION + suite.REGRESSION
_OTHER_PARTS = (
    "large_tables",
    "frozen",
    "monitoring",
    "corrections",
    "batches",
    "embeddings",
)  # with `table`


def _learner(task: Task, random: np.random.Generator) -> Figures:
    with warnings.catch_warnings(record=True, action="always") as caught:
        model = suite.fitted_kcov(task)
    warned = any(str(own.message).startswith("trust") for own in caught)
    return {"kcov": task.score(model.predict(task.X_target)), "trust": model.report().trust, "warned": warned}


def _beside_nothing(task: Task, random: np.random.Generator) -> Figures:
    with warnings.catch_warnings(record=True, action="always") as caught:
        model = kcov.AlignedClassifier().fit(task.X_source, task.y_source, task.X_target)
    found = {"kcov": task.score(model.predict(task.X_target))}
    found["warned"] = any(str(own.message).startswith("trust") for own in caught)
    return found | {"nothing moved": task.score(model.predict(task.X_target, "source"))}


def _same_mix(task: Task, random: np.random.Generator) -> Figures:
    model = kcov.AlignedClassifier(target_mix="same").fit(task.X_source, task.y_source, task.X_target)
    return {"kcov": task.score(model.predict(task.X_target))}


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


def _baselines(names: list[str], task: Task, random: np.random.Generator) -> Figures:
    return {name: task.score(suite.BASELINES[name](task)) for name in names}


# Each part's measure on each kind of task.
_PARTS = {
    "learners": dict.fromkeys(_KINDS, _learner),
    "linear": dict.fromkeys(suite.UNLABELLED, partial(_baselines, ["linear-pooled"])),
    "baselines": dict.fromkeys(("natural", "regression"), partial(_baselines, list(suite.BASELINES))),
    "extras": {"natural": _novelty, "regression": _coverage},
    "paper": dict.fromkeys(PAPER_SETS, _learner) | {'Reuters, target_mix="same"': _same_mix},
    "large": {"large": _beside_nothing},
}


def _tasks(path: Path, kind: str) -> Iterator[Task]:
    if kind == "large":
        return (task for task in large.tasks(path, kind) if not task.regression)
    if path.suffix:
        return suite.tasks(path, kind)
    builders = tasks.all_tasks()[path.name].values() if kind.startswith(path.name) else ()
    return (Task(*build(), False, False) for build in builders)


def _of_set(cache: Path, part: str, path: Path) -> dict[str, list[Figures]]:
    """One set's figures for each kind of task. One of the paper's sets has a name for its path."""
    if not (file := cache / f"{part}-{path.stem}.json").exists():
        SLOPES.update(weights.fitted(without=suite.family(path.stem)))
        with threadpool_limits(1), warnings.catch_warnings(action="ignore", category=UserWarning):
            random, kinds = np.random.default_rng(0), _PARTS[part].items()
            found = {kind: [measure(task, random) for task in _tasks(path, kind)] for kind, measure in kinds}
        file.write_text(json.dumps(found))
        print(f"{part}: {path.stem}", file=sys.stderr, flush=True)
    return json.loads(file.read_text())


def _add(results: Results, folder: Path, cache: Path, part: str) -> None:
    files = folder.glob("large/*.npz" if part == "large" else "*.npz")
    paths = (
        list(map(Path, PAPER_SETS))
        if part == "paper"
        else sorted(files, key=lambda path: -path.stat().st_size)
    )
    with ProcessPoolExecutor() as pool:
        for path, kinds in zip(paths, pool.map(partial(_of_set, cache, part), paths), strict=True):
            for kind, found in filter(lambda item: item[1], kinds.items()):
                earlier = results.setdefault(kind, {}).setdefault(path.stem, [{} for _ in found])
                earlier[:] = [first | second for first, second in zip(earlier, found, strict=True)]


def _cache_for(folder: Path) -> Path:
    """A folder named by the hash of the data sets, the table of evidence and the code."""
    code = sorted(Path(kcov.__file__).parent.rglob("*.py"))
    files = *sorted(folder.glob("*.npz")), weights.TABLE, *code, Path(suite.__file__), Path(__file__)
    return Path("build/shift", hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()[:12])


def main(arguments: list[str] | None = None) -> None:
    parts = (*_PARTS, *_OTHER_PARTS)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="of the data sets that docs/results.md describes")
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--cache", type=Path, help="by default under build/shift, by the code's hash")
    options, results = parser.parse_args(arguments), Results()
    if not any((folder := options.folder).glob("*.npz")):
        parser.error(f"{folder} holds no data set")
    (cache := options.cache or _cache_for(folder)).mkdir(parents=True, exist_ok=True)
    for part in filter(_PARTS.__contains__, options.parts):
        _add(results, folder, cache, part)
    if results:
        print(tables(results))
    for part in filter(_OTHER_PARTS.__contains__, options.parts):
        print("", importlib.import_module(f"bench.{part}").table(folder), sep="\n", flush=True)


if __name__ == "__main__":
    main()

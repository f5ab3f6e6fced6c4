"""Each hypothesis's evidence and predictions on the tasks of the weights' fit, kept between runs."""

import hashlib
import pickle
import sys
import warnings
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

import kcov
from kcov._learning.hypotheses import Candidate

from . import made_shifts, suite, tables, tasks
from .suite import Task

PAPER_SETS = ("COIL20", "SURF", "Reuters", "20-Newsgroups")
_GENERATED = tuple(f"generated-{seed}" for seed in range(8))
_TEXTS = tuple(f"generated-text-{seed}" for seed in range(4))
_SENSORS = "generated-sensors"
_ALONG = "generated-along-the-classes"
_HARD_FAMILIES = (
    made_shifts.along_the_classes,
    made_shifts.across_the_classes,
    made_shifts.one_column_off,
    made_shifts.few_rows_of_uneven_classes,
    made_shifts.grades_with_an_offset,
    made_shifts.overlapping_classes,
    made_shifts.handfuls,
)
_KINDS = {
    "classifier": (*suite.UNLABELLED, "multi"),
    "regressor": (*suite.REGRESSION[:3], "regression-multi"),
}
_NEEDS_CORRECTING = {"unshifted": False, "selected": False, "recalibrated": True}
_LARGE_ROWS = 2000
_NEWSGROUP_STEP = 29  # one task in so many, as each takes seconds


class Record(NamedTuple):
    data: str
    kind: str
    candidates: list[Candidate]  # without their functions; the scores are those of all the target's rows
    held: Any  # what the learner's `outlook` takes
    truth: np.ndarray  # class numbers, with -1 for a class that the source lacks, or the standardised numbers
    needs_correcting: bool | None
    linear: float  # the score of the "linear-pooled" baseline, which defines harm


def _tasks(folder: Path, data: str, learner: str) -> Iterator[tuple[str, Task, bool | None]]:
    regression = learner == "regressor"
    if data in PAPER_SETS:
        builders = list(tasks.all_tasks()[data].values())
        for build in builders[:: _NEWSGROUP_STEP if len(builders) > 100 else 1]:
            yield "paper", (task := Task(*build(), False, False)), True
            for seed in range(2) if data == "Reuters" else range(data == "20-Newsgroups"):
                yield from (("paper-skewed", own, None) for own in _skewed(task, seed))
    elif data.startswith("large-"):  # cut short, as only their kind of shift is wanted
        path = folder / "large" / f"{data.removeprefix('large-')}.npz"
        for kind, known in zip(tables.KINDS, (None, False), strict=True):
            cut = tables.tasks(path, kind, most_pairs=6, most_rows=_LARGE_ROWS)
            yield from (("table", task, known) for task in cut if task.regression == regression)
    elif data in _TEXTS:
        yield from (("made", *made) for made in made_shifts.new_topics(_TEXTS.index(data)))
    elif data == _SENSORS:
        yield from (("made", *made) for made in made_shifts.sensors_of_few_causes())
    elif data == _ALONG:
        yield from (("made", *made) for family in _HARD_FAMILIES for made in family())
    elif data in _GENERATED:
        yield from (("made", *made) for made in made_shifts.generated(_GENERATED.index(data), regression))
    else:
        for kind in _KINDS[learner]:
            known = _NEEDS_CORRECTING.get(kind.removeprefix("regression-"))
            yield from ((kind, task, known) for task in suite.tasks(folder / f"{data}.npz", kind))
        yield from (("made", *made) for made in made_shifts.on_real_rows(folder / f"{data}.npz", regression))


def _skewed(task: Task, seed: int) -> Iterator[Task]:
    """The target with one of its two classes thinned to a tenth. The seed picks which."""
    thinned = task.y_target == np.unique(task.y_target)[(seed + len(task.y_target)) % 2]
    yield task.keeping(~thinned | (np.random.default_rng(seed + 1).random(len(thinned)) < 0.1))


def _record(data: str, kind: str, task: Task, needs_correcting: bool | None) -> Record:
    learner, arguments = suite.posed(task)
    fit = learner._prepared_fit(weights={"source_weight": None, "target_weight": None}, **arguments)
    with fit.request.job as job, job.holding(fit.planned()):
        found, target = fit.candidates(), fit.request.target
        whole = fit.target.sample.count == target.count
        scores = [own.scores if whole else own.function.values(target, job) for own in found]
    if task.regression:
        truth = (task.y_target - fit.middle) / fit.deviation
    else:
        truth = np.where(np.isin(task.y_target, fit.classes), np.searchsorted(fit.classes, task.y_target), -1)
    kept = [
        Candidate(own.hypothesis, (), None, z.astype(np.float32), own.figures)
        for own, z in zip(found, scores, strict=True)
    ]
    linear = task.score(suite.BASELINES["linear-pooled"](task)) if kind in suite.UNLABELLED else np.nan
    return Record(data, kind, kept, fit.held, truth, needs_correcting, linear)


def _records(folder: Path, cache: Path, learner: str, data: str) -> list[Record]:
    if not (file := cache / f"{learner}-{data}.pickle").exists():
        with threadpool_limits(1), warnings.catch_warnings(action="ignore", category=UserWarning):
            made = _tasks(folder, data, learner)
            found = [_record(data, *own) for own in made if own[0] != "made" or _varies(own[1])]
        file.write_bytes(pickle.dumps(found))
        print(f"{learner}: {len(found)} tasks of {data}", file=sys.stderr, flush=True)
    return pickle.loads(file.read_bytes())


def _varies(task: Task) -> bool:
    """Some draws leave too little to predict."""
    return bool(
        np.ptp(task.X_target, axis=0).astype(bool).sum() > 1
        and (not task.regression or np.ptp(task.y_target))
    )


def cache_for(folder: Path) -> Path:
    """A folder named by the hash of the data sets, and of the code that makes tasks and evidence of them."""
    code = [
        *sorted(Path(kcov.__file__).parent.rglob("*.py")),
        *(Path(own.__file__) for own in (suite, made_shifts)),
    ]
    content = b"".join(file.read_bytes() for file in (*sorted(folder.glob("*.npz")), *code, Path(__file__)))
    return Path("build/shift", hashlib.sha256(content).hexdigest()[:12])


def records(folder: Path, cache: Path, learner: str) -> list[Record]:
    """Those of every set in the folder, of the paper's sets and of the generated ones."""
    cache.mkdir(parents=True, exist_ok=True)
    sets = [path.stem for path in sorted(folder.glob("*.npz"), key=lambda path: -path.stat().st_size)]
    sets += [f"large-{path.stem}" for path in sorted(folder.glob("large/*.npz"))]
    sets += [*((*PAPER_SETS, _ALONG, *_TEXTS) if learner == "classifier" else [_SENSORS]), *_GENERATED]
    with ProcessPoolExecutor() as pool:
        return [own for part in pool.map(partial(_records, folder, cache, learner), sets) for own in part]

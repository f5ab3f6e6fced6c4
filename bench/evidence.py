"""The table of evidence and errors from which `bench.weights` fits the learners' slopes.

A row is a candidate of a task: its figures, and the mean products `e0`... of its errors with the others'.
From those follows the squared error of any blend, so the table holds no row of data. `tasks` counts its
set's tasks of that kind.
"""

import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from kcov._adapting import classifying, regressing

from . import made_shifts, suite, tasks
from .suite import Task

PAPER_SETS = ("20-Newsgroups", "SURF", "Reuters", "COIL20")
_MOST_PAPER_TASKS = 12  # of a set, as each takes seconds
_WATCHED = {
    classifying: ("class_evidence", "alignment_evidence", "_trust"),
    regressing: ("number_evidence", "number_trust_evidence"),
}


def _tasks(folder: Path, name: str) -> Iterator[tuple[str, Task]]:
    if name in PAPER_SETS:
        builders = list(tasks.all_tasks()[name].values())
        for build in builders[:: -(-len(builders) // _MOST_PAPER_TASKS)]:
            yield "natural", Task(*build(), False, False)
        return
    for kind in (*suite.UNLABELLED, *suite.REGRESSION[:3]):
        yield from ((kind, task) for task in suite.tasks(folder / f"{name}.npz", kind))
    yield from (("made", task) for task in made_shifts.made_shifts(folder / f"{name}.npz"))


def _watched_fit(task: Task) -> dict[str, Any]:
    """The arguments and the result of each function of evidence in one fit, by its name."""
    calls: dict[str, Any] = {}

    def watched(function: Callable[..., Any], *arguments: Any) -> Any:
        calls[function.__name__] = *arguments, function(*arguments)
        return calls[function.__name__][-1]

    with ExitStack() as stack:
        for module, names in _WATCHED.items():
            for name in names:
                stack.enter_context(patch.object(module, name, partial(watched, getattr(module, name))))
        suite.fitted_kcov(task)
    return calls


def _rows(task: Task) -> Iterator[dict[str, Any]]:
    """A task's rows for the weights, for any aligned hypothesis, and for a regressor's trust."""
    calls, learner = _watched_fit(task), "number" if task.regression else "class"
    target, candidates, evidence = calls[f"{learner}_evidence"]
    _, outlook, trust = calls["number_trust_evidence" if task.regression else "_trust"]
    truth, outcome = task.y_target[target.sampled.indices, None], target.source.outcome
    answers = np.array([own.answers for own in outlook.candidates])
    if task.regression:
        errors = (answers - truth) / task.y_target.std()
    else:  # the probabilities are sharpened, since the labels count for more than the calibration
        errors = answers**2 / (answers**2).sum(axis=2, keepdims=True) - (truth == outcome.classes)
    stages = [(evidence, errors[: len(candidates)])]
    if "alignment_evidence" in calls:
        own, weights = calls["alignment_evidence"][-1], outlook.weights[:-1] + 1e-300
        blend = np.tensordot(weights / weights.sum(), errors[:-1], 1)
        stages.append(([type(own)(0, 0, 0), own], np.array([blend, errors[-1]])))
    for evidence, errors in stages:
        products = np.einsum("irk,r,jrk->ij", errors, target.shares, errors, optimize=True)
        for own, row in zip(evidence, products, strict=False):
            yield {"figures": type(own).__name__, **own._asdict(), **{f"e{j}": e for j, e in enumerate(row)}}
    if task.regression:
        score = max(0, 1 - target.shares @ (outlook.answers - truth)[:, 0] ** 2 / task.y_target.var())
        error, figures = trust
        results = {"error": error, "vouched": outlook.vouched, "score": score}
        yield {"figures": type(figures).__name__, **figures._asdict(), **results}


def _of_set(folder: Path, name: str) -> list[dict[str, Any]]:
    with threadpool_limits(1), warnings.catch_warnings(action="ignore", category=UserWarning):
        found = [(kind, list(_rows(task))) for kind, task in _tasks(folder, name)]
    counts = Counter(kind for kind, _ in found)  # with the tasks that need no weights, and so have no row
    rows = [
        {"set": name, "kind": kind, "task": n, "tasks": counts[kind], **row}
        for n, (kind, own) in enumerate(found)
        for row in own
    ]
    print(name, file=sys.stderr, flush=True)
    return rows


def recorded(folder: Path) -> pd.DataFrame:
    """The table of every set in the folder and of the paper's four."""
    names = [path.stem for path in sorted(folder.glob("*.npz"), key=lambda path: -path.stat().st_size)]
    with ProcessPoolExecutor() as pool:
        table = pd.DataFrame(
            [row for rows in pool.map(partial(_of_set, folder), [*PAPER_SETS, *names]) for row in rows]
        )
    return table.astype(dict.fromkeys(table.columns[5:], float)).sort_values(
        ["figures", "set", "task"], kind="stable"
    )

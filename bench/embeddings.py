"""A network's embeddings beside a linear probe, and how many components KOT needs. See docs/embeddings.md."""

import warnings
from collections.abc import Callable
from itertools import islice
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler, normalize
from sklearn.svm import SVC

import kcov

from . import suite
from .shift_report import print_table
from .suite import Task

EMBEDDED = ("office31_resnet50", "office_googlenet", "sentences_minilm")
KINDS = {"natural": "as it is", "subset": "a third of the classes", "few": "two labels a class"}
MANY_CLASSES = 8


def probe(task: Task, view: Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """A logistic regression on a `view` of unit-length rows. Labelled ones get a third of the weight."""
    count, y, weights = len(task.y_target), task.y_source, np.ones(len(task.y_source))
    seen = task.X_target if task.X_labelled is None else np.vstack([task.X_target, task.X_labelled])
    source, target = view(normalize(task.X_source), normalize(seen))
    if extra := len(target) - count:
        source, y = np.vstack([source, target[count:]]), np.append(y, task.y_labelled)
        weights = np.append(weights, np.full(extra, len(weights) / 2 / extra))
    return LogisticRegression(C=10, max_iter=1000).fit(source, y, weights).predict(target[:count])


METHODS: dict[str, Callable[[Task], np.ndarray]] = {
    "probe": lambda task: probe(task, lambda *domains: domains),
    "centring, probe": lambda task: probe(task, lambda *domains: [X - X.mean(axis=0) for X in domains]),
    "`KOT(100)`, probe": lambda task: probe(task, kcov.KOT(100).fit_transform),
    "`AlignedClassifier`": suite.with_kcov,
}


def with_components(task: Task, count: int | None) -> np.ndarray:
    """An untuned SVM after KOT, or after none. The columns are standardised over both domains first."""
    scaler = StandardScaler().fit(np.vstack([task.X_source, task.X_target]))
    source, target = scaler.transform(task.X_source), scaler.transform(task.X_target)
    if count:
        source, target = kcov.KOT(count).fit_transform(source, target)
    return SVC().fit(source, task.y_source).predict(target)


def _row(*cells: object) -> str:
    return "| " + " | ".join(f"{cell:.1f}" if isinstance(cell, float) else str(cell) for cell in cells) + " |"


def embeddings_table(folder: Path) -> str:
    lines = [_row("data", "target", *METHODS), "|---" * (2 + len(METHODS)) + "|"]
    for name in EMBEDDED:
        for kind, words in KINDS.items():
            tasks = list(suite.tasks(folder / f"{name}.npz", kind))
            means = (np.mean([task.score(method(task)) for task in tasks]) for method in METHODS.values())
            lines.append(_row(name, words, *means))
    return "\n".join(lines)


def components_table(folder: Path) -> str:
    counts, scores = (None, 10, 30, 100, 200), {True: [], False: []}
    for path in sorted(folder.glob("*.npz")):
        if not np.load(path)["counts"] and (tasks := list(islice(suite.tasks(path, "natural"), 2))):
            means = [np.mean([task.score(with_components(task, n)) for task in tasks]) for n in counts]
            scores[len(np.unique(np.load(path)["y"])) >= MANY_CLASSES].append(means)
    lines = [_row("classes", "sets", *(f"`KOT({n})`" if n else "no alignment" for n in counts))]
    lines.append("|---" * (2 + len(counts)) + "|")
    for many, words in ((False, f"under {MANY_CLASSES}"), (True, f"{MANY_CLASSES} or more")):
        lines.append(_row(words, len(scores[many]), *np.mean(scores[many], axis=0)))
    return "\n".join(lines)


def table(folder: Path) -> str:
    with warnings.catch_warnings(action="ignore", category=kcov.KcovWarning):
        return f"{embeddings_table(folder)}\n\n{components_table(folder)}"


if __name__ == "__main__":
    print_table(table, __doc__)

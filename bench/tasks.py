"""The paper's tasks, with their preprocessing. docs/results.md credits the data."""

from collections.abc import Callable
from functools import cache, partial
from itertools import combinations, permutations, product
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.io import loadmat
from sklearn.preprocessing import normalize, scale

from .download import locate


class Task(NamedTuple):
    X_source: Any
    y_source: np.ndarray
    X_target: Any
    y_target: np.ndarray  # for scoring only

    def reversed(self) -> "Task":
        return Task(self.X_target, self.y_target, self.X_source, self.y_source)

    def accuracy(self, predicted: np.ndarray) -> float:
        return 100 * float(np.mean(predicted == self.y_target))


@cache
def _file(name: str) -> dict[str, Any]:
    return loadmat(locate(name))


@cache
def _documents(name: str, variable: str) -> sp.csr_matrix:
    return normalize(sp.csr_matrix(_file(name)[variable].T, dtype=np.float64))


def _labels(column: Any) -> np.ndarray:
    return np.ravel(column.toarray() if sp.issparse(column) else column).astype(int)


def newsgroups(
    first: str, second: str, first_source: tuple[int, ...], second_source: tuple[int, ...]
) -> Task:
    parts = []
    for is_source in (True, False):
        classes = [
            sp.vstack([_documents(name, f"X{i}") for i in (1, 2, 3, 4) if (i in chosen) == is_source])
            for name, chosen in ((first, first_source), (second, second_source))
        ]
        parts += [sp.vstack(classes, format="csr"), np.repeat([0, 1], [X.shape[0] for X in classes])]
    return Task(*parts)


def comp_vs_rec() -> Task:
    return newsgroups("comp", "rec", (1, 4), (3, 4))


def reuters(name: str, reverse: bool = False) -> Task:
    file = f"{name}_1"
    task = Task(
        _documents(file, "Xs"), _labels(_file(file)["Ys"]), _documents(file, "Xt"), _labels(_file(file)["Yt"])
    )
    return task.reversed() if reverse else task


def coil(reverse: bool = False) -> Task:
    file = _file("COIL_1")
    X_source, X_target = (np.ascontiguousarray(file[name].T, np.float64) for name in ("X_src", "X_tar"))
    task = Task(X_source, _labels(file["Y_src"]), X_target, _labels(file["Y_tar"]))
    return task.reversed() if reverse else task


def surf(source: str, target: str) -> Task:
    parts = []
    for name in (source, target):
        file = _file(f"{name}_SURF_L10")
        parts += [normalize(scale(normalize(file["fts"].astype(np.float64), "l1"))), _labels(file["labels"])]
    return Task(*parts)


def all_tasks() -> dict[str, dict[str, Callable[[], Task]]]:
    """Set -> task -> a function that builds it."""
    halves = list(combinations((1, 2, 3, 4), 2))
    pairs = combinations(("comp", "rec", "sci", "talk"), 2)
    return {
        "20-Newsgroups": {
            f"{a}{i[0]}{i[1]}-{b}{j[0]}{j[1]}": partial(newsgroups, a, b, i, j)
            for (a, b), i, j in product(pairs, halves, halves)
        },
        "Reuters": {
            name + "-reversed" * reverse: partial(reuters, name, reverse)
            for name, reverse in product(("org_vs_people", "org_vs_place", "people_vs_place"), (False, True))
        },
        "COIL20": {"1-2": coil, "2-1": partial(coil, True)},
        "SURF": {
            f"{a}-{b}": partial(surf, a, b)
            for a, b in permutations(("Caltech10", "amazon", "webcam", "dslr"), 2)
        },
    }

"""One generator of shifts on real rows, so that the weights' fit meets clear cases beside the real pairs.

Two halves of a domain differ by any of three things, each drawn by itself: who was measured, how the columns
were measured, and how many rows and columns there are.
"""

import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.random import Generator
from scipy.special import expit
from sklearn.preprocessing import scale

from .suite import Task

DRAWS = 8  # for each set


def _log_uniform(random: Generator, low: float, high: float) -> float:
    return float(np.exp(random.uniform(np.log(low), np.log(high))))


def _other_population(task: Task, random: Generator) -> Task:
    """The target as it is, with another class mix, or with rows kept by a random direction."""
    y, (count, width), how = (
        task.y_target,
        task.X_target.shape,
        random.choice(["same", "same", "mix", "selected"]),
    )
    if how == "same":
        return task
    if how == "mix" and not task.regression:
        odds = random.dirichlet(np.full(len(np.unique(y)), 0.7))[np.unique(y, return_inverse=True)[1]]
    else:
        direction = random.normal(size=width) * (random.permutation(width) < _log_uniform(random, 1, width))
        odds = expit(random.uniform(1, 4) * scale(scale(task.X_target) @ direction) - 1)
    return task.keeping(random.random(count) < odds / odds.max())


def _other_measurement(task: Task, random: Generator) -> Task:
    """The target as it is, or with gains and offsets that some or all of its columns share in part."""
    if random.random() < 0.3:
        return task
    X, width, deviations = task.X_target, task.X_target.shape[1], task.X_source.std(axis=0)
    moved = random.permutation(width) < random.choice([1, 0.2 * width, width, width, width])
    moved &= [len(np.unique(column)) > 2 for column in task.X_source.T]
    shared = random.choice([0, 0.5, 1])
    gains, offsets = shared**0.5 * random.normal(size=(2, 1)) + (1 - shared) ** 0.5 * random.normal(
        size=(2, width)
    )
    gains, offsets = np.exp(random.choice([0, 0.2, 0.6]) * gains), offsets * _log_uniform(random, 0.4, 5)
    origin = task.X_source.mean(axis=0) * random.integers(2)
    return replace(task, X_target=np.where(moved, origin + (X - origin) * gains + offsets * deviations, X))


def made_shifts(path: Path) -> Iterator[Task]:
    """The made tasks of one data set. Text has none, as its columns take no gain or offset."""
    file, random = np.load(path), np.random.default_rng(zlib.crc32(path.stem.encode()))
    X, y, domains = file["X"].astype(float), file["y"], file["domain"]
    for _ in range(0 if file["counts"] else 2):
        rows = random.permutation(np.flatnonzero(domains == random.choice(np.unique(domains))))
        rows = rows[: int(_log_uniform(random, 150, 1400))]
        columns = X[np.ix_(rows, np.flatnonzero(X[rows].std(axis=0)))]
        columns = columns[:, random.permutation(columns.shape[1])[: int(_log_uniform(random, 4, 200))]]
        halves = Task(
            columns[::2], y[rows[::2]], columns[1::2], y[rows[1::2]], bool(file["regression"]), False
        )
        for _ in range(DRAWS // 2):
            task = _other_measurement(_other_population(halves, random), random)
            if (
                len(task.y_target) >= 20
                and len(set(task.y_source)) > 1
                and (not task.regression or task.y_target.std())
            ):
                yield task

"""Fit the slopes by which `kcov.Corrector` weighs its hypotheses: python -m bench.corrector_weights [FOLDER]

It prints the slopes, which stand in src/kcov/_correcting/weighing.py, and the frozen models' accuracy with
each family of sets left out of the fit. With a folder of data sets, it first rewrites the table of evidence.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import softmax

from kcov._columns.change import Change
from kcov._columns.profile import Profile
from kcov._columns.steps import through
from kcov._columns.words import Comparison
from kcov._correcting import tables
from kcov._correcting.choosing import chosen
from kcov._correcting.fitting import differing
from kcov._correcting.unpaired import Unpaired
from kcov._correcting.weighing import (
    CORRECTION_SLOPES,
    CorrectionEvidence,
    CorrectionOutlook,
    evidence,
    needed,
)
from kcov._inputs.opening import open_tables
from kcov._runtime.resources import Job

from . import suite
from .frozen import KINDS, accuracy, labelled_sets

TABLE = Path(__file__).with_name("corrector_evidence.csv")
FITTED = np.isin(CorrectionEvidence._fields, ["against_correlations", "columns"])  # the others are priors
RIDGE = 0.003


def candidates(task: suite.Task) -> Iterator[list[float]]:
    """For each hypothesis, its figures and the frozen model's accuracy. The first corrects nothing."""
    domains = tables.stored_by_zeros(
        open_tables({"source": task.X_source, "target": task.X_target}, "linear")
    )
    numbers = [np.arange(rows.count) for rows in domains]
    source, target = map(tables.sample_at, domains, numbers)
    profile = Profile.of(tables.LINEAR, source, numbers[0], source.layout.storage == "sparse")
    change = Change.between(profile, source, target, numbers[1])
    if not (differs := differing(Comparison.of(change, source, target))).any():
        yield [0] * len(CORRECTION_SLOPES) + [accuracy(task, task.X_target)]
        return
    with Job("1GB", 1) as job:
        unpaired = Unpaired.of(change, source, target, differs, 0, job)
        found = needed(unpaired.candidates())
        for own, figures in zip(found, evidence(found), strict=True):
            steps = chosen(change, CorrectionOutlook(own.lines, own.moved, differs, {}), None).steps
            yield [*figures, accuracy(task, through(steps, task.X_target))]


def recorded(folder: Path) -> pd.DataFrame:
    rows = [
        [path.stem, kind, number, *own]
        for path in labelled_sets(folder)
        for kind in KINDS
        for number, task in enumerate(suite.tasks(path, kind))
        for own in candidates(task)
    ]
    return pd.DataFrame(rows, columns=["set", "kind", "task", *CorrectionEvidence._fields, "accuracy"])


def stacked(table: pd.DataFrame) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
    """The tasks with their shares, figures, (tasks, hypotheses, figures), and NaN-padded accuracies."""
    groups = table.groupby(["set", "kind", "task"], sort=False)
    values = np.full((groups.ngroups, groups.size().max(), len(CORRECTION_SLOPES) + 1), np.nan)
    values[groups.ngroup(), groups.cumcount()] = table[[*CorrectionEvidence._fields, "accuracy"]]
    tasks = groups.size().reset_index()
    # Every kind weighs the same, and within it every set.
    tasks["share"] = 1 / tasks.groupby(["kind", "set"]).task.transform("size")
    tasks["share"] /= tasks.groupby("kind").share.transform("sum")
    return tasks, np.nan_to_num(values[..., :-1]), values[..., -1]


def fitted(figures: np.ndarray, accuracies: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The slopes under whose weights the expected accuracy is best."""
    gains, shares = np.nan_to_num(accuracies - accuracies[:, :1]), shares / shares.sum()
    priors = np.where(np.isnan(accuracies), -np.inf, figures @ np.where(FITTED, 0, CORRECTION_SLOPES))

    def loss(slopes: np.ndarray) -> float:
        weights = softmax(figures[..., FITTED] @ slopes + priors, axis=1)
        return RIDGE * slopes @ slopes - shares @ (weights * gains).sum(axis=1)

    slopes = np.array(CORRECTION_SLOPES)
    slopes[FITTED] = minimize(loss, np.zeros(FITTED.sum())).x
    return slopes


def report(table: pd.DataFrame) -> str:
    """The slopes, and each kind's accuracy: untouched, and with each family left out of the fit."""
    tasks, figures, accuracies = stacked(table)
    families, shares = tasks["set"].map(suite.family).to_numpy(), tasks["share"].to_numpy()
    scores = np.where(np.isnan(accuracies), -np.inf, 0)
    for family in np.unique(families):
        own = families == family
        scores[own] += figures[own] @ fitted(figures[~own], accuracies[~own], shares[~own])
    picked = np.take_along_axis(accuracies, scores.argmax(axis=1)[:, None], axis=1)[:, 0]
    means = pd.DataFrame({"untouched": accuracies[:, 0], "left out": picked}).mul(shares, axis=0)
    slopes = CorrectionEvidence(*fitted(figures, accuracies, shares).round(1).tolist())
    return f"{slopes}\n{means.groupby(tasks['kind'], sort=False).sum().T.round(1).to_string()}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "folder", type=Path, nargs="?", help="of the data sets that docs/results.md describes"
    )
    if folder := parser.parse_args().folder:
        recorded(folder).round(2).to_csv(TABLE, index=False)
    print(report(pd.read_csv(TABLE)))


if __name__ == "__main__":
    main()

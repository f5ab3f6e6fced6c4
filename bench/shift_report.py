"""The tables that `bench.shift` and its parts print, in Markdown."""

import argparse
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from scipy.stats import spearmanr

from . import suite

Figures = dict[str, float]  # of one task
Results = dict[str, dict[str, list[Figures]]]  # by kind of task, then by data set

_HARM = 10  # points under the "linear-pooled" baseline


def markdown(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = ["| " + " | ".join(row) + " |" for row in (head, *rows)]
    return "\n".join([lines[0], "|---" * len(head) + "|", *lines[1:]])


def print_table(table: Callable[[Path], str], description: str | None) -> None:
    """The command line of one part, which takes the folder of data sets."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folder", type=Path, help="of the data sets that docs/results.md describes")
    print(table(parser.parse_args().folder))


def _by_set(results: Results, kind: str, name: str) -> dict[str, float]:
    """Each set's mean, or NaN if the figure was not measured."""
    return {
        data: suite.mean([own.get(name, np.nan) for own in found], kind)
        for data, found in results[kind].items()
    }


def _text(value: float, kind: str) -> str:
    return "" if np.isnan(value) else format(value, ".3f" if kind in suite.REGRESSION else ".1f")


def _row(results: Results, kind: str) -> list[float]:
    """kcov, "linear-pooled", and the best of the baselines that were run."""
    ours, linear, *each = (
        suite.mean(list(_by_set(results, kind, name).values()), kind)
        for name in ("kcov", "linear-pooled", *suite.BASELINES)
    )
    ran = [own for own in each if not np.isnan(own)]
    return [ours, linear, (min if kind in suite.REGRESSION else max)(ran) if len(ran) > 1 else np.nan]


def _other_figures(results: Results) -> Iterator[tuple[str, str]]:
    def column(name: str, *kinds: str) -> np.ndarray:
        tasks = (own for kind in kinds for found in results.get(kind, {}).values() for own in found)
        return np.array([own[name] for own in tasks if name in own], float)

    if len(scores := column("kcov", *suite.UNLABELLED)):
        warned = column("warned", *suite.UNLABELLED) > 0
        yield "tasks with no labels that get a warning of trust, %", f"{100 * warned.mean():.1f}"
        if len(linear := column("linear-pooled", *suite.UNLABELLED)) == len(scores):
            harmed = scores < linear - _HARM
            yield "tasks with no labels that are harmed, %", f"{100 * harmed.mean():.1f}"
            yield "harmed with no warning, %", f"{100 * (harmed & ~warned).mean():.1f}"
        errors = {
            kind: 100 * column("trust", kind) - column("kcov", kind) for kind in ("natural", "unshifted")
        }
        yield "mean error of `trust` on `natural`, points", f"{abs(errors['natural']).mean():.1f}"
        yield "bias of `trust` on `unshifted`, points", f"{errors['unshifted'].mean():+.1f}"
        for kind, sign in (("natural", 1), ("regression", -1)):
            correlation = spearmanr(column("trust", kind), sign * column("kcov", kind))[0]
            yield f"rank correlation of `trust` with the result on `{kind}`", f"{correlation:.2f}"
    if len(scores := column("kcov", "large")):
        silent = (scores < column("nothing moved", "large") - 5) & (column("warned", "large") == 0)
        yield (
            '`large` tasks over 5 points under "nothing moved", with no warning',
            f"{silent.sum()} of {len(silent)}",
        )
    for what, name, kind, form in (
        ("AUC of `novelty` for a class left out of the source", "novelty", "natural", ".2f"),
        ("coverage of `predict_interval` at 0.9, from ten random rows, %", "coverage", "regression", ".1f"),
    ):
        if len(values := column(name, kind)):
            yield what, format(values.mean(), form)


def tables(results: Results) -> str:
    """The kinds of task, the other figures, and the tasks with no labels set by set."""
    order = (*suite.CLASSIFICATION, *suite.REGRESSION)
    rows = {kind: _row(results, kind) for kind in (*order, *results) if kind in results}
    lines = [[f"`{kind}`", *(_text(own, kind) for own in row)] for kind, row in rows.items()]
    if set(suite.UNLABELLED) <= set(rows):
        means = np.mean([rows[kind] for kind in suite.UNLABELLED], axis=0)
        lines.insert(0, ["mean of the seven kinds with no labels", *(_text(own, "natural") for own in means)])
    found = [
        markdown(["kind of task", "kcov", "`linear-pooled`", "best one baseline"], lines),
        markdown(["figure", "kcov"], _other_figures(results)),
    ]
    for kinds in (suite.UNLABELLED, suite.REGRESSION[:3]):
        if set(kinds) <= set(rows):
            columns = {kind: _by_set(results, kind, "kcov") for kind in kinds}
            by_set = (
                [data, *(_text(own.get(data, np.nan), kind) for kind, own in columns.items())]
                for data in sorted(columns[kinds[0]])
            )
            found.append(markdown(["set", *(f"`{kind}`" for kind in kinds)], by_set))
    return "\n\n".join(found)

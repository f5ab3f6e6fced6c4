"""The tables that `bench.shift` prints, in Markdown."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from scipy.stats import spearmanr

from . import suite

Figures = dict[str, float]  # of one task
Results = dict[str, dict[str, list[Figures]]]  # by kind of task, then by data set

_EASY = 80  # an unshifted task that scores above this should not be warned about
_HARM = 10  # points under the "linear-pooled" baseline
_FITS = ("kcov", "left out")


def markdown(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = ["| " + " | ".join(row) + " |" for row in (head, *rows)]
    return "\n".join([lines[0], "|---" * len(head) + "|", *lines[1:]])


def _by_set(results: Results, kind: str, name: str) -> dict[str, float]:
    """Each set's mean, or NaN if the figure was not measured."""
    return {
        data: suite.mean([own.get(name, np.nan) for own in found], kind)
        for data, found in results[kind].items()
    }


def _text(value: float, kind: str) -> str:
    return "" if np.isnan(value) else format(value, ".3f" if kind in suite.REGRESSION else ".1f")


def _row(results: Results, kind: str) -> list[float]:
    """kcov, kcov with the family left out, "linear-pooled", the best one baseline, and the best per set."""
    best = np.min if kind in suite.REGRESSION else np.max
    each = np.array([list(_by_set(results, kind, name).values()) for name in suite.BASELINES])
    own = (
        suite.mean(list(_by_set(results, kind, name).values()), kind) for name in (*_FITS, "linear-pooled")
    )
    return [*own, best([suite.mean(scores, kind) for scores in each]), suite.mean(best(each, axis=0), kind)]


def _other_figures(results: Results, fit: str) -> Iterator[tuple[str, str]]:
    def column(name: str, *kinds: str) -> np.ndarray:
        tasks = (own for kind in kinds for found in results.get(kind, {}).values() for own in found)
        return np.array([own[name] for own in tasks if name in own], float)

    if len(scores := column(fit, *suite.UNLABELLED)):
        warned, harmed = (
            column(f"{fit} warned", *suite.UNLABELLED) > 0,
            scores < column("linear-pooled", *suite.UNLABELLED) - _HARM,
        )
        easy = column(f"{fit} warned", "unshifted")[column(fit, "unshifted") > _EASY]
        for what, found in (
            ("harmed", harmed),
            ("harmed with no warning", harmed & ~warned),
            ("that get a warning", warned),
        ):
            yield f"tasks with no labels {what}, %", f"{100 * found.mean():.1f}"
        yield f"`unshifted` tasks above {_EASY} that get a warning, %", f"{100 * easy.mean():.1f}"
        yield (
            "calibration error on `natural`, points",
            f"{column(f'{fit} calibration', 'natural').mean():.1f}",
        )
        for kind, sign in (("natural", 1), ("regression", -1)):
            correlation = spearmanr(column(f"{fit} trust", kind), sign * column(fit, kind))[0]
            yield f"rank correlation of `trust` with the result on `{kind}`", f"{correlation:.2f}"
    for what, name, kind, form in (
        ("AUC of `novelty` for a class left out of the source", "novelty", "natural", ".3f"),
        ("coverage of `predict_interval` at 0.9, from ten random rows, %", "coverage", "regression", ".1f"),
    ):
        if len(values := column(name, kind)):
            yield what, format(values.mean(), form) * (fit == "kcov")


def tables(results: Results) -> str:
    """The kinds of task, the other figures, and the real pairs set by set."""
    order = (*suite.CLASSIFICATION, *suite.REGRESSION)
    rows = {kind: _row(results, kind) for kind in (*order, *results) if kind in results}
    lines = [
        [f"`{kind}`" if kind in order else kind, *(_text(own, kind) for own in row)]
        for kind, row in rows.items()
    ]
    if set(suite.UNLABELLED) <= set(rows):
        means = np.mean([rows[kind] for kind in suite.UNLABELLED], axis=0)
        lines.insert(0, ["mean of the seven kinds with no labels", *(_text(own, "natural") for own in means)])
    figures = zip(*(_other_figures(results, fit) for fit in _FITS), strict=True)
    found = [
        markdown(["kind of task", *_FITS, "`linear-pooled`", "best one baseline", "best per set"], lines),
        markdown(["figure", *_FITS], ([what, first, second] for (what, first), (_, second) in figures)),
    ]
    for kinds in (suite.UNLABELLED, suite.REGRESSION[:3]):
        if set(kinds) <= set(rows):
            columns = {kind: _by_set(results, kind, "left out") for kind in kinds}
            by_set = (
                [data, *(_text(own.get(data, np.nan), kind) for kind, own in columns.items())]
                for data in sorted(columns[kinds[0]])
            )
            found.append(markdown(["set, left out", *(f"`{kind}`" for kind in kinds)], by_set))
    return "\n\n".join(found)

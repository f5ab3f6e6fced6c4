"""The tables that `bench.shift` prints, in Markdown."""

from collections.abc import Callable, Collection, Iterator, Sequence

import numpy as np
from scipy.stats import spearmanr

Record = dict[str, float]  # one task's figures
Results = dict[str, dict[str, list[Record]]]  # by kind of task, then by data set
Mean = Callable[[list[float], str], float]

_EASY = 80  # an unshifted task that scores above this should not be warned about


def _table(head: Sequence[str], rows: list[Sequence[str]]) -> str:
    return "\n".join(
        [
            "| " + " | ".join(head) + " |",
            "|---" * len(head) + "|",
            *("| " + " | ".join(row) + " |" for row in rows),
        ]
    )


def _by_set(sets: dict[str, list[Record]], name: str, kind: str, mean: Mean) -> dict[str, float]:
    return {data: mean([record[name] for record in records], kind) for data, records in sets.items()}


def _overall(sets: dict[str, list[Record]], name: str, kind: str, mean: Mean) -> float:
    return mean(list(_by_set(sets, name, kind, mean).values()), kind)


def _figures(results: Results, mean: Mean) -> Iterator[tuple[str, str, str]]:
    """(what, on which tasks, value) for all that is measured beside the score."""

    def column(kind: str, name: str) -> np.ndarray:
        return np.array([r[name] for records in results.get(kind, {}).values() for r in records if name in r])

    for what, kind, name, form in (
        ("expected calibration error, points", "natural", "calibration", ".1f"),
        ("AUC of `novelty` for a class left out of the source", "natural", "novelty", ".3f"),
        ("coverage of `predict_interval` at 0.9, %", "regression-few", "coverage", ".1f"),
    ):
        if len(values := column(kind, name)):
            yield what, f"{len(values)} `{kind}`", format(values.mean(), form)
    for kind, sign in (("natural", 1), ("regression", -1)):
        if len(trust := column(kind, "trust")) > 2:
            correlation = spearmanr(trust, sign * column(kind, "kcov"))[0]
            yield (
                "rank correlation of `trust` with the true result",
                f"{len(trust)} `{kind}`",
                f"{correlation:.2f}",
            )
    if len(warned := column("unshifted", "warned")[column("unshifted", "kcov") > _EASY]):
        yield (
            "warnings of low trust, %",
            f"{len(warned)} `unshifted` that score above {_EASY}",
            f"{100 * warned.mean():.1f}",
        )
    for kind, form in (("multi", ".1f"), ("regression-multi", ".3f")):
        if kind in results:
            values = (_overall(results[kind], name, kind, mean) for name in ("kcov", "shuffled", "without"))
            what = "score with all sources / one source's labels shuffled / without that source"
            yield what, f"{len(column(kind, 'kcov'))} `{kind}`", " / ".join(format(v, form) for v in values)


def tables(results: Results, baselines: list[str], mean: Mean, lower_is_better: Collection[str]) -> str:
    """The kinds, the other figures, and each kind set by set."""
    headline, details = [], []
    for kind, sets in results.items():
        sign, form = (-1, ".3f") if kind in lower_is_better else (1, ".1f")
        means = {name: _by_set(sets, name, kind, mean) for name in ("kcov", *baselines)}
        overall = {name: _overall(sets, name, kind, mean) for name in means}
        best = max(baselines, key=lambda name: sign * overall[name])
        gaps = {data: float(format(means["kcov"][data] - means[best][data], form)) for data in sets}
        lost = sorted((data for data in sets if sign * gaps[data] < 0), key=lambda data: sign * gaps[data])
        losses = ", ".join(f"{data} ({abs(gaps[data]):{form}})" for data in lost)
        headline.append(
            [f"`{kind}`", f"{overall['kcov']:{form}}", f"{overall[best]:{form}} ({best})", losses or "none"]
        )
        rows = []
        for data, values in [
            *((data, [means[name][data] for name in means]) for data in sets),
            ("mean", list(overall.values())),
        ]:
            texts = [format(value, form) for value in values]
            top = texts[int(np.argmax(sign * np.array(values)))]
            rows.append([data, *(f"**{text}**" if text == top else text for text in texts)])
        details.append(_table([f"`{kind}`", *means], rows))
    head = ["kind of task", "kcov", "best one baseline", "sets where kcov loses to it (by)"]
    figures = _table(["figure", "tasks", "kcov"], list(_figures(results, mean)))
    return "\n\n".join([_table(head, headline), figures, *details])

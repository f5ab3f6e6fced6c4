"""`Check`: what a monitor found on one batch, in numbers, in words and as a page."""

import os
import textwrap
from dataclasses import dataclass
from typing import Any

from .._columns.words import ColumnChange
from .._monitoring.forecast import Score
from .._pages.page import figure, strict, write_page
from .changes import Changes

TITLES = {"accuracy": "accuracy", "auc": "AUC", "rmse": "RMSE", "r2": "R²"}


class RankedChanges(Changes):
    """`Changes` that are also the sequence of their `columns`."""

    def __len__(self) -> int:
        return len(self.columns)

    def __getitem__(self, index: int) -> ColumnChange:
        return self.columns[index]


@dataclass(frozen=True, repr=False, eq=False)
class Check:
    """What `Monitor.check` found on one batch. It prints in plain words.

    Attributes
    ----------
    name : object
        As it was given.
    rows : int
        Of the batch.
    metric : "accuracy" or "rmse"
        The score that `reference`, `expected`, `interval` and `corrected` are in.
    reference, expected : float
        The model's score on the reference, and the one to expect on the batch.
    interval : (float, float)
        It holds the score on the batch's own rows nine times in ten.
    alert : bool
        Whether the loss is beyond sampling noise, and over 0.05 of accuracy or AUC or a quarter of the RMSE.
    metrics : dict
        Named tuples (reference, expected, interval, alert) for "accuracy" or "rmse", and for "r2". Two
        classes have "auc" too, if the model gives more than labels.
    columns : Changes
        As from `compare`, and a sequence of its rows too. The largest of `effects` is first.
    effects : dict
        For each column that moved, how far the model's output moves when that column alone gets the
        reference's distribution back: in probability, or in the units of y.
    corrected : float or None
        After an alert, the score to expect if the batch goes through `Corrector` first. It is None if that
        wins back less than a quarter of the loss, or if the model was not at hand.
    verdict : str
        All this in one sentence.

    Examples
    --------
    >>> import numpy as np, kcov
    >>> X, X_batch = np.random.default_rng(0).normal(10, 2, size=(2, 500, 4))
    >>> y = X[:, 0] + X[:, 1] / 2 > 15
    >>> monitor = kcov.Monitor(lambda X: X[:, 0] > 10, task="classification").fit(X, y)
    >>> check = monitor.check(X_batch * [1, 1, 60, 1])
    >>> check.alert, check.columns.moved, check.effects
    (False, [2], {2: 0.0})
    """

    name: Any
    rows: int
    metrics: dict[str, Score]
    columns: RankedChanges
    effects: dict[Any, float]
    corrected: float | None

    @property
    def metric(self) -> str:
        return next(iter(self.metrics))

    @property
    def reference(self) -> float:
        return self.metrics[self.metric].reference

    @property
    def expected(self) -> float:
        return self.metrics[self.metric].expected

    @property
    def interval(self) -> tuple[float, float]:
        return self.metrics[self.metric].interval

    @property
    def alert(self) -> bool:
        return any(score.alert for score in self.metrics.values())

    @property
    def verdict(self) -> str:
        metric = next((name for name, score in self.metrics.items() if score.alert), self.metric)
        score = self.metrics[metric]
        scores = (
            f"an {TITLES[metric]} of {figure(score.expected)}, for {figure(score.reference)} on the reference"
        )
        if not self.alert:
            return f"There is no clear sign that the model has got worse: expect {scores}."
        cause = next(
            (f", and look first at column {name!r}" for name, size in self.effects.items() if size), ""
        )
        return f"The model has probably got worse: expect {scores}{cause}."

    def to_dict(self) -> dict[str, Any]:
        """The check as strict JSON holds it: plain types, with None for NaN.

        "scores" lists `metrics`, and each of "columns" is as in `Changes.to_dict`, with its "effect".
        """
        changes = self.columns.to_dict()
        for entry, own in zip(changes["columns"], self.columns.columns, strict=True):
            entry["effect"] = self.effects.get(own.column)
        names = "name", "rows", "metric", "reference", "expected", "interval", "alert", "corrected", "verdict"
        page = {
            "title": "Check of a batch" if self.name is None else f"Check of {self.name}",
            "scores": [
                {"name": TITLES[name], "unbounded": name == "rmse"} | score._asdict()
                for name, score in self.metrics.items()
            ],
            "notes": [
                *self._advice(),
                f"The batch has {self.rows:,} rows. {changes['verdict']}",
                *changes["notes"],
            ],
            "sides": ["reference", "batch"],
        }
        result: dict[str, Any] = strict(changes | page | {name: getattr(self, name) for name in names})
        return result

    def to_html(self, path: str | os.PathLike[str]) -> None:
        """Write one page that needs no network: the verdict, the scores, and each column that moved."""
        write_page(self.to_dict(), path)

    def _advice(self) -> list[str]:
        if self.corrected is None:
            return []
        share = min(1, (self.corrected - self.expected) / (self.reference - self.expected))
        return [
            f"kcov.Corrector would win back about {share:.0%} of the loss: on the corrected batch, expect an "
            f"{TITLES[self.metric]} of {figure(self.corrected)}."
        ]

    def __repr__(self) -> str:
        intervals = (
            f"{TITLES[name]} {figure(score.interval[0])} to {figure(score.interval[1])}"
            for name, score in self.metrics.items()
        )
        verdict = self.verdict if self.name is None else f"{self.name}: {self.verdict}"
        sentences = [verdict, f"90% interval: {'; '.join(intervals)}.", *self._advice()]
        return "\n".join([*(textwrap.fill(sentence, 100) for sentence in sentences), repr(self.columns)])

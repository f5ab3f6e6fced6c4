"""What a learner tells its user about a fit: a verdict, what moved, and how far to trust it."""

import json
import os
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Literal, TypeAlias

import numpy as np

from .._inputs.rows import Layout
from .._pages.page import strict, write_page
from .._runtime.records import stored_as
from .._typing import Array

LOW_TRUST = 0.5  # under this, a fit warns
_LISTED = 12  # the most classes, sources or columns that a sentence names
NOTABLE = 0.1  # a share of the rows

Kind: TypeAlias = Literal["offset", "gain", "shares", "missing", "stuck", "absent", "counter"]
_CHANGES = {
    "offset": "{} lies {:+.2g} deviations away",
    "gain": "{} spreads {:.2g} times as wide",
    "shares": "{} has other values in {:.0%} of the rows",
    "missing": "{} changed its share of missing cells by {:+.0%} of the rows",
}
_LEFT_OUT = {
    "stuck": "constant in the target only",
    "absent": "wholly missing in one domain",
    "counter": "a count or a time of the rows",
}


@dataclass(frozen=True)
class Report:
    """What a learner found in its fit. It prints in plain words.

    A model saved before kcov 0.3 has no verdict. One of 0.1 has no hypotheses, `doubt` or `unknown_share`.

    Attributes
    ----------
    verdict : str
        One sentence: what happened, and whether to use the result.
    trust : float
        From 0 to 1: the accuracy to expect on the target, or for a regression the R². Under 0.5, `fit` warns.
    moved : str
        How the target differs from the sources.
    corrected : str
        What was done to the target's rows about that.
    source_shares : dict
        Each source's share of the weight in the fit, by name. Empty without `source_groups`.
    target_mix : dict
        Each class's estimated share of the target. Empty for a regression.
    hypotheses : dict
        Each hypothesis, in plain words, and its weight in the predictions. The heaviest is first.
    doubt : float or None
        From 0 to 1: how much of the answer rests on which hypothesis is true. For a classifier it is a share
        of the rows, and for a regressor a share of the variance.
    unknown_share : float or None
        The estimated share of the target's rows that are like no source row, and so of no known class.

    Examples
    --------
    >>> import numpy as np, kcov
    >>> source, target = np.random.default_rng(0).normal(10, 2, size=(2, 500, 4))
    >>> target[:, 2] *= 60
    >>> "column 2" in kcov.Corrector().fit(source, target).report().moved
    True
    """

    trust: float
    moved: str
    corrected: str
    source_shares: Mapping[Any, float]
    target_mix: Mapping[Any, float]
    hypotheses: Mapping[str, float] = field(default_factory=dict)
    doubt: float | None = None
    unknown_share: float | None = None
    verdict: str = ""
    _columns: tuple[Mapping[str, Any], ...] = field(default=(), repr=False)  # those that moved, for the page

    def to_dict(self) -> dict[str, Any]:
        """The report as strict JSON, with each column that moved and its distributions under "columns"."""
        figures = {item.name: getattr(self, item.name) for item in fields(self) if item.repr}
        shares = {"Hypotheses": self.hypotheses, "Target mix": self.target_mix, "Sources": self.source_shares}
        page = {
            "title": "What kcov found in the target",
            "verdict": self.verdict or self.moved,
            "alert": self.trust < LOW_TRUST,
            "scores": [{"name": "trust", "expected": self.trust}],
            "notes": [self.moved, f"Corrected: {self.corrected}"],
            "shares": {heading: own for heading, own in shares.items() if own},
            "columns": self._columns,
        }
        return strict(figures | page)

    def to_html(self, path: str | os.PathLike[str]) -> None:
        """Write the report as one page that needs no network and no script.

        Parameters
        ----------
        path : str or path
        """
        write_page(self.to_dict(), path)

    def __str__(self) -> str:
        weighed = (f"{name} {weight:.0%}" for name, weight in self.hypotheses.items() if weight)
        parts = {
            "Verdict": self.verdict,
            "What moved": self.moved,
            "Hypotheses": "; ".join(weighed),
            "Corrected": self.corrected,
            "Sources": _shares(self.source_shares),
            "Target mix": _shares(self.target_mix),
            "Unknown": f"{self.unknown_share:.0%} of the rows are like no source row"
            if (self.unknown_share or 0) >= NOTABLE
            else "",
            "Doubt": "" if self.doubt is None else f"{self.doubt:.2f} of 1",
            "Trust": f"{self.trust:.2f} of 1" + ", which is low" * (self.trust < LOW_TRUST),
        }
        return "\n".join(
            textwrap.fill(text, 100, initial_indent=f"{title}:".ljust(12), subsequent_indent=" " * 12)
            for title, text in parts.items()
            if text
        )


@stored_as("ColumnNote")
@dataclass(frozen=True)
class ColumnNote:
    """One way in which one of the user's columns differs between the domains."""

    column: int
    kind: Kind
    size: float = 0.0

    def fits(self, layout: Layout) -> bool:
        return 0 <= self.column < layout.width


@stored_as("Diagnostics")
@dataclass(frozen=True, eq=False)
class Diagnostics:
    """The numbers behind a report."""

    trust: float
    source_shares: Array
    hypotheses: tuple[str, ...] = ()
    weights: Array | None = None
    doubt: float | None = None
    unknown_share: float | None = None
    shifted: bool = False  # whether the target differs from every mixture of the classes
    mix_change: float | None = None  # in total variation; None for a regression
    columns: tuple[ColumnNote, ...] = ()  # the largest changes first
    corrected: float = 0.0  # the weight of the hypotheses that change the columns
    aligned: float = 0.0  # and of those that align covariances
    ranked: bool = False
    sources_matched: bool = False
    labelled: int = 0
    text: tuple[str, ...] = ()  # `moved` and `corrected`, which format 4 left to be worded from the notes
    verdict: str = ""
    details: str = "[]"  # the columns that moved, as JSON

    def report(self, names: Sequence[Any], columns: Sequence[str] | None, mix: Mapping[Any, float]) -> Report:
        shares = dict(zip(names, self.source_shares.tolist(), strict=False))
        weights = np.empty(0) if self.weights is None else self.weights
        hypotheses = {self.hypotheses[index]: float(weights[index]) for index in np.argsort(-weights)}
        moved, corrected = self.text or (self._moved(columns), self._corrected(columns))
        figures = shares, mix, hypotheses, self.doubt, self.unknown_share
        return Report(self.trust, moved, corrected, *figures, self.verdict, tuple(json.loads(self.details)))

    def _moved(self, names: Sequence[str] | None) -> str:
        changes = [
            _CHANGES[note.kind].format(column_name(note.column, names), note.size)
            for note in self.columns
            if note.kind in _CHANGES
        ]
        sentences = ["The features differ." if self.shifted or changes else "The features show no change."]
        if changes:
            sentences.append(f"Most of all, {'; '.join(changes)}.")
        if self.mix_change is not None and self.mix_change < NOTABLE:
            sentences.append("The class mix is about the source's.")
        elif self.mix_change is not None:
            sentences.append(
                f"The class mix differs from the source's, in {self.mix_change:.0%} of the rows."
            )
        return " ".join(sentences)

    def _corrected(self, names: Sequence[str] | None) -> str:
        done = {
            "The columns were replaced by their ranks.": self.ranked,
            "The sources were matched to each other.": self.sources_matched,
            f"The target's columns were matched to the source's ({self.corrected:.0%}).": self.corrected,
            f"Their covariances were aligned in feature space ({self.aligned:.0%}).": self.aligned,
            f"It learnt from {self.labelled} labelled target row{'s' * (self.labelled > 1)}.": self.labelled,
        }
        for kind, reason in _LEFT_OUT.items():
            out = [column_name(note.column, names) for note in self.columns if note.kind == kind]
            done[f"Left out, as {reason}: {listed(out)}."] = len(out)
        return " ".join(sentence for sentence, was in done.items() if was) or "Nothing."

    def is_valid(self) -> bool:
        weighed = self.weights is None or self.weights.shape == (len(self.hypotheses),)
        return weighed and 0 <= self.trust <= 1 and self.source_shares.ndim == 1 and len(self.text) in (0, 2)


def column_name(column: int, names: Sequence[str] | None) -> str:
    return f"column {column if names is None else repr(names[column])}"


def listed(items: Sequence[str], count: int | None = None) -> str:
    """The first items, joined by commas, and how many more there are of `count`, by default of all."""
    more = (len(items) if count is None else count) - _LISTED
    return ", ".join(items[:_LISTED]) + f", and {more} more" * (more > 0)


def _shares(shares: Mapping[Any, float]) -> str:
    """The largest shares as text, in the mapping's order."""
    largest = sorted(shares, key=lambda name: -shares[name])[:_LISTED]
    return listed([f"{name} {share:.0%}" for name, share in shares.items() if name in largest], len(shares))

"""A fitted correction in plain words: its verdict, what moved, what was done or left, and its warnings."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .._adapting.report import NOTABLE, Diagnostics, Report, column_name, listed
from .._batches.standards import Mixing, Regrid, Transfer
from .._columns.conversions import formula
from .._columns.steps import Affine, Line
from .._columns.words import Comparison
from .._typing import Array
from .choosing import Choice
from .stored import Group
from .unpaired import UNMOVED
from .weighing import CorrectionOutlook

ColumnNames = Sequence[str] | None


def described(
    comparison: Comparison, outlook: CorrectionOutlook | None, choice: Choice, names: ColumnNames
) -> tuple[Diagnostics, list[str]]:
    """The stored report and the warnings. There is no `outlook` if the correction was forced."""
    change, (changes, details) = comparison.change, comparison.largest(names, levels=False)
    left = {
        "no gain and offset fit": choice.unfit,
        "whole numbers that may be codes": choice.ambiguous,
        "a flag in the source only": change.foreign,
        "swapped": change.swaps.ravel(),
        "constant in the target only": change.stuck,
        "wholly missing in one domain": change.absent,
        "an id or a count of the rows": np.union1d(change.profile.ids, change.counters),
    }
    corrected = [f"Left unchanged, as {why}: {_named(own, names)}." for why, own in left.items() if len(own)]
    moved = f"The features differ. Most of all, {', '.join(changes)}."
    cautions = change.cautions(names, mended=False) + (outlook.cautions if outlook else [])
    # Where more than a few columns have moved, the odd ones are part of a drift, and no faults.
    if np.count_nonzero(comparison.moved) <= max(2, np.sqrt(len(comparison.columns))):
        cautions += _faults(comparison, choice, names)
    weights = outlook.by_name if outlook else {}
    if changes and UNMOVED.name in weights:  # rows that differ, and need no correction
        weights["only the population moved"] = weights.pop(UNMOVED.name)
    diagnostics = Diagnostics(
        outlook.trust if outlook else 1.0,
        np.empty(0),
        tuple(weights),
        np.array(list(weights.values())),
        outlook.doubt.size if outlook else 0.0,
        outlook.unknown if outlook else None,
        text=(moved if changes else "The features show no change beyond chance.", " ".join(corrected)),
        verdict=_verdict(choice.steps, bool(changes), cautions),
        details=json.dumps(details),
    )
    return diagnostics, cautions


def described_pairs(found: Transfer, names: ColumnNames) -> Diagnostics:
    """The stored report of a correction from standards."""
    gaps = [f"{column_name(own, names)} lies {gap:+.2g} deviations away" for own, gap in found.gaps.items()]
    moved = "The pairs differ." if found.steps else "The pairs show no change beyond their noise."
    return Diagnostics(
        found.agreement,
        np.empty(0),
        ("the columns moved, as the pairs show" if found.steps else UNMOVED.name,),
        np.ones(1),
        0.0,
        text=(moved + f" Most of all, {'; '.join(gaps)}." * bool(gaps), ""),
        verdict=_verdict(found.steps, False, [found.caution] * bool(found.caution)),
    )


def _named(columns: Array, names: ColumnNames) -> str:
    return listed([column_name(column, names) for column in columns.tolist()])


def _faults(comparison: Comparison, choice: Choice, names: ColumnNames) -> list[str]:
    """Warnings of the columns that are left. A new shape within the source's range may be a selection."""
    change = comparison.change
    source, target = (own.of_columns(np.isin(change.profile.movable, choice.unfit)) for own in change.cells)
    low, high = source.quantiles(0, 1)[:, :, None]
    outside = ((target.values < low) | (target.values > high)).sum(axis=1) > NOTABLE * target.counts
    choice = Choice(
        (), choice.unfit[outside], np.intersect1d(choice.ambiguous, comparison.columns[comparison.moved])
    )
    unfit = f"no gain and offset fit the change in {_named(choice.unfit, names)}, which is left as it is"
    ambiguous = (
        f"the whole numbers in {_named(choice.ambiguous, names)} moved as codes would, and are left as they "
        "are: if they are measurements, name them in columns="
    )
    return [unfit] * bool(len(choice.unfit)) + [ambiguous] * bool(len(choice.ambiguous))


def _verdict(steps: Sequence[object], differs: bool, cautions: list[str]) -> str:
    if steps:
        finding, advice = "The target was corrected for how it was measured", "use the corrected rows"
    else:
        finding = (
            "The target differs, and was not corrected" if differs else "The target looks like the source"
        )
        advice = "use its rows as they are"
    return f"{finding}, but check it first: {cautions[0]}." if cautions else f"{finding}: {advice}."


def group_report(group: Group, names: ColumnNames) -> Report:
    report, sentences = group.diagnostics.report((), names, {}), []
    for step in group.steps:
        if isinstance(step, Affine | Line) and len(step.columns):
            lines = zip(
                step.columns.tolist(), step.scale.ravel().tolist(), step.shift.ravel().tolist(), strict=True
            )
            changes = [f"{column_name(column, names)} to {formula(*line)}" for column, *line in lines]
            sentences.append(f"It takes {listed(changes)}.")
        elif isinstance(step, Mixing):
            sentences.append("Each of those also takes a share of the other columns.")
        elif isinstance(step, Regrid):
            sentences.append(f"It takes the {len(step.columns)} channels to the source's {len(step.way)}.")
    left = report.corrected.removeprefix("Nothing.")  # the columns that are left
    return replace(report, corrected=f"{' '.join(sentences) or 'Nothing.'} {left}".strip())


def joined_report(reports: Mapping[Any, Report]) -> Report:
    """One report of all the groups' sentences, the hypotheses' mean weights and the worst of each figure."""
    weights, verdicts = defaultdict[str, float](float), defaultdict[str, list[str]](list)
    for group, report in reports.items():
        verdicts[report.verdict].append(repr(group))
        for name, weight in report.hypotheses.items():
            weights[name] += weight / len(reports)
    return Report(
        min(report.trust for report in reports.values()),
        " ".join(f"{name!r}: {report.moved}" for name, report in reports.items()),
        " ".join(f"{name!r}: {report.corrected}" for name, report in reports.items()),
        {},
        {},
        dict(sorted(weights.items(), key=lambda item: -item[1])),
        max(report.doubt or 0 for report in reports.values()),
        max(report.unknown_share or 0 for report in reports.values()),
        " ".join(f"{listed(groups)}: {verdict}" for verdict, groups in verdicts.items() if verdict),
    )

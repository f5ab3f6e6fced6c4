"""A fitted correction in plain words."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from .._adapting.report import Report, column_name, listed
from .._batches.standards import Mixing, Regrid
from .._columns.steps import Affine
from .stored import Group


def formula(gain: float, offset: float) -> str:
    """The line as text, such as "1.8 x + 32"."""
    return (
        f"{gain:.4g} " * (gain != 1)
        + "x"
        + f" {'-' if offset < 0 else '+'} {abs(offset):.4g}" * (offset != 0)
    )


def group_report(group: Group, names: Sequence[str] | None) -> Report:
    report, sentences = group.diagnostics.report((), names, {}), []
    for step in group.steps:
        if isinstance(step, Affine) and len(step.columns):
            lines = zip(step.columns.tolist(), step.scale[0].tolist(), step.shift[0].tolist(), strict=True)
            changes = [f"{column_name(column, names)} to {formula(*line)}" for column, *line in lines]
            sentences.append(f"It takes {listed(changes)}.")
        elif isinstance(step, Mixing):
            sentences.append("Each of those also takes a share of the other columns.")
        elif isinstance(step, Regrid):
            sentences.append(f"It takes the {len(step.columns)} channels to the source's {len(step.way)}.")
    if not sentences or report.corrected != "Nothing.":  # it names the columns that are left out
        sentences.append(report.corrected)
    return replace(report, corrected=" ".join(sentences))


def joined_report(reports: Mapping[Any, Report]) -> Report:
    """One report of all the groups' sentences, the hypotheses' mean weights and the worst of each figure."""
    weights = defaultdict[str, float](float)
    for name, weight in (item for report in reports.values() for item in report.hypotheses.items()):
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
    )

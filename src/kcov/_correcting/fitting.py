"""The fit of a `Corrector`: sample both tables, and find each group's steps, diagnostics and warning."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from .._adapting.report import ColumnNote, Diagnostics
from .._batches.standards import standards_memory, transfer
from .._inputs.rows import Rows
from .._learning.changes import largest_changes
from .._learning.columns import Columns
from .._learning.corrections import Gaps
from .._learning.hypotheses import NOTHING, Hypothesis
from .._runtime.memory import MemoryEstimate, in_turn
from .._runtime.resources import Job
from .._typing import Array
from . import tables
from .stored import Group
from .unpaired import SUBSAMPLE_ROWS, Unpaired
from .weighing import blended, disagreements, fitted_slopes

_MOST_UNKNOWN = 0.5  # a larger share of rows like no source row gets a warning

_ONE_CLASS = np.ones(1)


def fitted_groups(
    source: Rows, target: Rows, allowed: Array | None, paired: bool, seed: int, job: Job
) -> Iterator[tuple[Group, str]]:
    """The correction of each group, and its warning or "". Only `allowed` columns may move."""
    source, target = domains = tables.stored_by_zeros([source, target])
    size = min(map(tables.sample_size, domains))
    samples, sampling = tables.sampling_memory(domains, size)
    held = samples + MemoryEstimate(row_numbers=26 * target.count * (target.groups is not None))
    widest = max(map(tables.filled_width, domains))
    working = standards_memory(min(size, source.count), widest) if paired else _working_memory(domains, size)
    job.require(held + in_turn(sampling, working), "the fit")
    with job.holding(held):
        tables.refuse_bad_cells(domains, job)
        for drawn in _group_indices(target, size, seed):
            if paired:
                yield _from_pairs([tables.sample_at(rows, drawn) for rows in domains], drawn, allowed)
                continue
            indices = [tables.sample_indices(source, size, seed), drawn]
            columns = tables.typed(list(map(tables.sample_at, domains, indices)), indices)
            free = columns.movable if allowed is None else np.intersect1d(columns.movable, allowed)
            if not len(free):
                yield Group((), _diagnostics(columns, {NOTHING.name: 1.0}, 1.0, 0.0)), ""
            else:
                yield _from_clusters(columns, free, seed, job)


def _group_indices(target: Rows, size: int, seed: int) -> Iterator[Array]:
    if target.groups is None:
        yield tables.sample_indices(target, size, seed)
        return
    for number in range(int(target.groups.max()) + 1):
        indices = np.flatnonzero(target.groups == number)
        yield indices[tables.sample_indices(replace(target.take(indices), groups=None), size, seed)]


def _working_memory(domains: list[Rows], size: int) -> MemoryEstimate:
    rows = sum(min(size, domain.count) for domain in domains)
    levels = sum(min(len(known), 128) for known in domains[0].layout.categories if known)
    width = min(domains[0].layout.width, sum(map(tables.filled_width, domains))) + levels
    return MemoryEstimate(
        sampled_columns=64 * rows * width + 3000 * width,
        coordinates=rows * (40 * min(width, 64) + 800),
        subsample_matrices=56 * min(rows, SUBSAMPLE_ROWS + 24) ** 2,
        tiles=2**22,
    )


def _from_pairs(samples: list[Rows], numbers: Array, allowed: Array | None) -> tuple[Group, str]:
    found = transfer(samples[0], samples[1], numbers, allowed, "auto")
    name = "the columns moved, as the pairs show" if found.steps else NOTHING.name
    notes = tuple(ColumnNote(column, "offset", gap) for column, gap in found.gaps.items())
    diagnostics = Diagnostics(
        found.agreement, np.empty(0), (name,), np.ones(1), 0.0, shifted=bool(found.steps), columns=notes
    )
    return Group(found.steps, diagnostics), found.caution


def _from_clusters(columns: Columns, allowed: Array, seed: int, job: Job) -> tuple[Group, str]:
    unpaired, slopes = Unpaired(columns, seed, job), fitted_slopes()
    candidates = unpaired.candidates()
    weights, odds = slopes.weigh([candidate.figures for candidate in candidates])
    steps = [candidate.step for candidate in candidates]
    step = blended(steps, weights, allowed)
    (_, variance), target = (
        columns.moments(rows, allowed).of_mixture(_ONE_CLASS) for rows in (columns.source, columns.target)
    )
    apart = disagreements(steps, step, allowed, target, variance)
    # A column that the user has ruled out is no cause for doubt about the others.
    unknown = unpaired.unknown_share(blended(steps, weights, columns.movable)) if len(candidates) > 1 else 0.0
    each = odds * apart
    doubt = min(1.0, float(each.sum()))
    weighed = dict.fromkeys((candidate.hypothesis.name for candidate in candidates), 0.0)
    for candidate, weight in zip(candidates, weights, strict=True):
        weighed[candidate.hypothesis.name] += weight
    cautions = []
    if doubt > slopes.regret_limit:
        cautions.append(_rivalry(candidates[apart.argmin()].hypothesis, candidates[each.argmax()].hypothesis))
    if unknown > _MOST_UNKNOWN:
        cautions.append(f"about {unknown:.0%} of the rows are like no source row, even after the correction")
    diagnostics = _diagnostics(columns, weighed, (1 - doubt) * (1 - unknown), doubt)
    return Group((step,), replace(diagnostics, unknown_share=unknown)), "; and ".join(cautions)


def _rivalry(first: Hypothesis, second: Hypothesis) -> str:
    """The warning that the rows cannot decide between two hypotheses, and what would."""
    question = (
        "how much of the change is drift, and how much lies in the things measured"
        if first is second
        else f"whether {first.reading}, or {second.reading}. The correction leans to the first"
    )
    return (
        f"the rows alone cannot tell {question}. A few items measured in both domains settle it "
        "(paired=True), and columns= keeps the correction to the columns that are known to drift"
    )


def _diagnostics(columns: Columns, weighed: dict[str, float], trust: float, doubt: float) -> Diagnostics:

    gaps = Gaps.between(columns.moments(columns.source), _ONE_CLASS, columns.moments(columns.target))
    notes = largest_changes(columns, gaps, _ONE_CLASS)
    shifted = list(weighed) != [NOTHING.name]
    weights = np.array(list(weighed.values()))
    return Diagnostics(trust, np.empty(0), tuple(weighed), weights, doubt, shifted=shifted, columns=notes)

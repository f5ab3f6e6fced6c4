"""The fit of a `Corrector`: sample both tables, and find each group's steps, diagnostics and warnings."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._adapting.report import Diagnostics
from .._batches.standards import standards_memory, transfer
from .._columns.change import Change
from .._columns.profile import MOST_INDICATORS, Profile
from .._columns.testing import FALSE_ALARMS
from .._columns.words import Comparison
from .._inputs.rows import Rows
from .._runtime.memory import MemoryEstimate, in_turn
from .._runtime.resources import Job
from .._typing import Array
from . import tables
from .choosing import chosen, forced
from .reporting import described, described_pairs
from .stored import Group
from .unpaired import UNMOVED, Unpaired, weighed_rows
from .weighing import CorrectionOutlook, weighed


class Settings(NamedTuple):
    allowed: Array | None  # the only columns that may move
    correction: str
    paired: bool
    seed: int
    reported: bool = True  # the report's words take as long as the rest of the fit


def fitted_groups(
    source: Rows, target: Rows, settings: Settings, job: Job
) -> Iterator[tuple[Group, list[str]]]:
    """The correction of each group of the target, and its warnings."""
    source, target = domains = tables.stored_by_zeros([source, target])
    size = min(map(tables.sample_size, domains))
    held, working = correction_memory(domains, settings.paired)
    job.require(held + working, "the fit")
    with job.holding(held):
        tables.refuse_bad_cells(domains, job)
        drawn = _group_indices(target, size, settings.seed)
        if settings.paired:
            yield from (_from_pairs(domains, indices, settings) for indices in drawn)
            return
        sample = tables.sample_at(source, numbers := tables.sample_indices(source, size, settings.seed))
        sparse = source.layout.storage == "sparse"
        profile = Profile.of(tables.LINEAR, sample, numbers, sparse, settings.allowed)
        for indices in drawn:
            group = tables.sample_at(target, indices)
            yield _from_rows(Change.between(profile, sample, group, indices), sample, group, settings, job)


def _from_rows(
    change: Change, source: Rows, target: Rows, settings: Settings, job: Job
) -> tuple[Group, list[str]]:
    comparison = Comparison.of(change, source, target)
    if settings.correction == "auto":
        differs = differing(comparison)
        if differs.any() or len(change.swaps):
            unpaired = Unpaired.of(change, source, target, differs, settings.seed, job)
            outlook = weighed(unpaired, settings.allowed)
        else:
            outlook = CorrectionOutlook(change.lines(source.shares()), differs, differs, {UNMOVED.name: 1.0})
        choice = chosen(change, outlook, settings.allowed)
    else:
        outlook, choice = None, forced(change, source, target, settings.correction, settings.allowed)
    if not settings.reported:
        return Group(choice.steps, Diagnostics(0.0, np.empty(0))), []
    diagnostics, cautions = described(comparison, outlook, choice, source.layout.columns)
    return Group(choice.steps, diagnostics), cautions


def differing(comparison: Comparison) -> Array:
    """Whether the test of change finds each movable column moved. The more have, the less each must show."""
    change, found = comparison.change, comparison.found
    movable = np.isin(comparison.columns, change.profile.movable)
    moved = found.moved(FALSE_ALARMS * np.count_nonzero(found.moved() & movable))
    return moved[movable] & (change.cells[1].counts > 0)


def _from_pairs(domains: list[Rows], indices: Array, settings: Settings) -> tuple[Group, list[str]]:
    source, target = (tables.sample_at(rows, indices) for rows in domains)
    allowed = np.empty(0, np.intp) if settings.correction == "none" else settings.allowed
    found = transfer(source, target, indices, allowed, settings.correction.replace("none", "auto"))
    return Group(found.steps, described_pairs(found, target.layout.columns)), [found.caution] * bool(
        found.caution
    )


def _group_indices(target: Rows, size: int, seed: int) -> Iterator[Array]:
    if target.groups is None:
        yield tables.sample_indices(target, size, seed)
        return
    for number in range(int(target.groups.max()) + 1):
        indices = np.flatnonzero(target.groups == number)
        yield indices[tables.sample_indices(replace(target.take(indices), groups=None), size, seed)]


def correction_memory(domains: list[Rows], paired: bool = False) -> tuple[MemoryEstimate, MemoryEstimate]:
    """The memory that a fit holds throughout, and the most that it takes beside that."""
    size, target = min(map(tables.sample_size, domains)), domains[1]
    samples, sampling = tables.sampling_memory(domains, size)
    held = samples + MemoryEstimate(row_numbers=26 * target.count * (target.groups is not None))
    return held, in_turn(sampling, _working_memory(domains, size, paired))


def _working_memory(domains: list[Rows], size: int, paired: bool) -> MemoryEstimate:
    layout, widths = domains[0].layout, list(map(tables.filled_width, domains))
    if paired:
        return standards_memory(min(size, domains[0].count), max(widths))
    rows = sum(min(size, domain.count) for domain in domains)
    levels = min(sum(len(known) for known in layout.categories if known), MOST_INDICATORS)
    width = min(layout.width, widths[0])
    placed = min(max(domain.count for domain in domains), weighed_rows(width) + 24)
    return MemoryEstimate(
        sampled_columns=(72 * rows + 4000) * width + 24 * rows * levels,
        coordinates=rows * 1100,
        subsamples=placed * (80 * placed + 120 * (width + levels)),
        tiles=2**23,
    )

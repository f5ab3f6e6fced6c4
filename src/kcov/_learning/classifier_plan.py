"""Which solver each of the classifier's domains gets, and the memory that its fit needs."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._rows.rows import Rows
from .._runtime import planner
from .._runtime.needs import Need, in_turn, together
from .._runtime.tiling import chunk_of
from .._solvers.choice import EXACT_ROWS, least_room, require_with_advice
from .._solvers.request import Request
from .class_ridge import class_ridge_need
from .ladder import HEAD_ROWS, axes_for
from .pilot import SOURCE_ROWS, TARGET_ROWS
from .samples import by_class

_HEAD_SCORES = 2_500_000  # rows x classes in the target's sample


@dataclass(frozen=True)
class Sizes:
    """Of the samples."""

    classes: int
    sources: int

    @property
    def pilot(self) -> int:
        return max(SOURCE_ROWS * min(2, max(1, self.sources)), 2 * self.classes)

    @property
    def source(self) -> int:
        return max(HEAD_ROWS, 4 * self.classes)

    @property
    def target(self) -> int:
        return min(HEAD_ROWS, max(TARGET_ROWS, _HEAD_SCORES // self.classes))


def solving(request: Request, asked: str, rows: Rows, wide: bool) -> Request:
    """For one domain alone. Rows that spread too `wide` for landmarks get the exact solver on a sample."""
    exact = asked == "exact" or (asked == "auto" and rows.weighted_count <= EXACT_ROWS)
    if asked == "auto" and not exact and wide and not isinstance(request.landmarks, Rows):
        exact, random = True, np.random.default_rng(request.seed)
        if rows.labels is None:
            rows = rows.covering_sample(EXACT_ROWS, request.seed)
        else:
            rows = by_class(rows, EXACT_ROWS, random)
    return replace(request, domains=[rows], solver="exact" if exact else "landmarks")


def require_room(request: Request, asked: str, labelled: Rows | None, sizes: Sizes) -> Need:
    """Refuse at once what cannot be done. Returns what is held throughout."""
    (source, target), classes = request.domains, sizes.classes
    own = _own_stages(request, labelled, sizes)

    def need(**changes: Any) -> Need:
        changed, solver = replace(request, **changes), changes.get("solver", asked)
        stages = [own.working, planner.surveying(request.domains)]
        for wide in (False, True):
            for rows in (source, labelled) if labelled else (source,):
                alone = solving(changed, solver, replace(rows, labels=None), wide)
                stages.append(class_ridge_need(alone, alone.target, classes))
            stages.append(
                least_room(replace(solving(changed, solver, target, wide), count=axes_for(classes)))
            )
        return own.resident + in_turn(*stages)

    require_with_advice(replace(request, count=axes_for(classes)), need)
    return own.resident


def _own_stages(request: Request, labelled: Rows | None, sizes: Sizes) -> planner.Plan:
    (source, target), classes = request.domains, sizes.classes
    samples = [source.distinct_sample(sizes.pilot, 0), target.distinct_sample(TARGET_ROWS, 0)]
    count, copies = sum(rows.count for rows in samples), together(map(planner.copy_of, samples))
    entries = samples[0].entries(samples[0].count) + samples[1].entries(samples[1].count)
    columns = min(source.layout.width, 64 + 4 * entries // min(rows.count for rows in samples))
    resident = copies + Need(
        labels_and_weights=(8 + 16 * (source.weights is not None or source.groups is not None))
        * source.count,
        target_weights=24 * target.count * (target.weights is not None),
        trial_scores=16 * samples[0].count * classes,
        column_tables=8 * (80 + 2 * classes + 6 * sizes.sources) * columns,
    )
    trial = 2 * copies + planner.product(samples[0], samples[1], 120)
    if source.layout.storage == "sparse":
        trial += 2 * together(chunk_of(rows, rows.count) for rows in samples) + Need(
            columns=24 * count * columns
        )
    trial += Need(
        trial_matrices=16 * count**2 + 10 * samples[0].count ** 2,
        trial_scores=48 * count * classes,
        bootstrap_draws=8000 * count,
    )
    in_source = min(source.count, sizes.source)
    in_target = sum(min(rows.count, sizes.target) for rows in (target, labelled) if rows)
    axes = min(axes_for(classes), in_target)
    ladder = planner.product(source, target, max(axes, classes)) + Need(
        coordinates=8 * axes * (5 * in_source + 7 * in_target) + 800 * (in_source + in_target),
        opinions=8 * 14 * in_target * classes,
        maps=192 * axes * (axes + classes),
    )
    sampling = Need(
        row_numbers=24 * max(source.count, target.count)
        + 80 * min(source.count, 2 * sizes.source * classes * max(1, sizes.sources))
    )
    return planner.Plan(resident, in_turn(trial, ladder, sampling) + Need(tiles=2**22))

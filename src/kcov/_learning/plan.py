"""The memory that a learner's fit needs, so that it can be refused at once."""

from dataclasses import replace
from typing import Any

from .._inputs.rows import Rows
from .._operators.kernels import Kernel
from .._runtime import planner
from .._runtime.memory import MemoryEstimate, in_turn, together
from .._runtime.tiling import chunk_of
from .._solvers.choice import least_room, require_with_advice
from .._solvers.request import Request
from .aligned_lda import axis_count
from .columns import MOST_LEVELS
from .ridge import ridge_memory
from .samples import SAMPLE_ROWS, SUBSAMPLE_ROWS, sample_size

_AXIS_LANDMARKS = 1024


def axes_request(request: Request, asked: str, sample: Rows, classes: int) -> Request:
    """The request for the principal axes of the target's sample, exact unless landmarks were asked for."""
    landmarks = (
        min(request.landmarks, _AXIS_LANDMARKS) if isinstance(request.landmarks, int) else request.landmarks
    )
    solver: Any = "landmarks" if asked == "landmarks" else "exact"
    return replace(
        request,
        domains=[sample],
        solver=solver,
        landmarks=landmarks,
        count=axis_count(classes),
        tol=request.tol or 1e-6,
    )


def require_room(
    request: Request, asked: str, labelled: Rows | None, outputs: int, classes: int, auto: bool
) -> MemoryEstimate:
    """The memory that a fit holds throughout. It is refused if any stage exceeds the budget.

    `classes` is 0 for a regression.
    """
    (source, target), layout = request.domains, request.target.layout
    appended = sum(min(len(levels), MOST_LEVELS) + 1 for levels in layout.categories if levels)
    wide = replace(layout, width=layout.width + appended)
    source, target = (replace(rows, layout=wide, labels=None) for rows in (source, target))
    samples = [
        rows.distinct_sample(sample_size(domain, classes), 0)
        for rows, domain in zip((source, target), request.domains, strict=True)
    ]
    subsamples = [
        rows.distinct_sample(max(size, 2 * classes), 0)
        for rows, size in zip(samples, SUBSAMPLE_ROWS, strict=True)
    ]
    known = (
        [replace(labelled, layout=wide).distinct_sample(max(SAMPLE_ROWS, 2 * classes), 0)] if labelled else []
    )
    held = samples[0].count
    sampled = samples[0].count + samples[1].count
    paired = subsamples[0].count + subsamples[1].count
    copies, subsample_copies = (
        together(map(planner.copy_of, group)) for group in (samples + known, subsamples)
    )
    columns = min(wide.width, 64 + subsample_copies.size // (4 * paired))  # that can move
    if layout.storage == "sparse":
        subsample_copies += MemoryEstimate(copied_rows=28 * paired * columns) + together(
            chunk_of(rows, rows.count) for rows in subsamples
        )
    resident = copies + subsample_copies + MemoryEstimate(
        labels=(8 * (1 if classes else outputs) + 24) * source.count,
        weights=8 * target.count * (target.weights is not None),
        held_out_scores=32 * held * outputs,
        column_tables=8 * (400 + 4 * classes) * columns,
    )  # fmt: skip
    reading = in_turn(*(planner.snapshot_of(rows, rows.count) for rows in samples + known))
    typing = MemoryEstimate(
        sampled_columns=30 * sampled * columns,
        priorities=80 * min(source.count + target.count, 2**16 + sampled),
    )
    products = planner.product(samples[0], samples[1], 120)
    search = products + 3 * subsample_copies + MemoryEstimate(trial_matrices=72 * subsamples[0].count ** 2)
    scores = MemoryEstimate(candidate_scores=8 * 22 * samples[1].count * outputs)
    weighing = (
        products
        + scores
        + 5 * subsample_copies
        + MemoryEstimate(trial_matrices=28 * paired**2, bootstrap_draws=8000 * paired * bool(classes))
    )
    stages = [reading, typing, search, weighing]
    if known:
        stages.append(
            products
            + scores
            + MemoryEstimate(
                labelled_matrices=56 * known[0].count ** 2, labelled_scores=160 * known[0].count * outputs
            )
        )

    def need(**changes: Any) -> MemoryEstimate:
        changed = replace(request, **changes)
        kernels = [request.kernel, *[Kernel("linear")] * auto]
        fits = [ridge_memory(replace(changed, kernel=kernel), source, outputs, held) for kernel in kernels]
        if labelled and labelled.count > known[0].count:
            fits.append(
                scores
                + ridge_memory(replace(changed, solver="landmarks"), labelled, outputs, 1)
                + MemoryEstimate(residuals=32 * labelled.count * outputs)
            )
        if classes:
            axes = min(axis_count(classes), samples[1].count)
            embedding = scores + MemoryEstimate(coordinates=8 * axes * (6 * sampled + 28 * axes))
            solving = least_room(axes_request(changed, changes.get("solver", asked), samples[1], classes))
            fits += [scores + solving + planner.copy_of(samples[1]), embedding + weighing]
        return resident + in_turn(*stages, *fits) + MemoryEstimate(tiles=2**22)

    require_with_advice(request, need)
    return resident

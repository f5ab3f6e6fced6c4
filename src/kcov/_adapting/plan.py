"""The memory that a learner needs beside its base predictor, so that a fit can be refused at once."""

from dataclasses import replace

from .._columns.profile import MOST_INDICATORS
from .._inputs.rows import Rows
from .._ridge.landmarks import landmark_memory
from .._ridge.samples import SAMPLE_ROWS, sample_size
from .._runtime import planner
from .._runtime.memory import MemoryEstimate, in_turn, together
from .aligned import axis_count
from .few_shot import LANDMARKS
from .source import EVIDENCE_ROWS, Outcome, most_rows


def adapting_memory(source: Rows, target: Rows, labelled: Rows | None, outcome: Outcome) -> MemoryEstimate:
    """The peak of the work on samples of these rows."""
    layout, outputs, classes = target.layout, outcome.count, outcome.count * (outcome.classes is not None)
    indicators = min(MOST_INDICATORS, sum(len(levels) + 1 for levels in layout.categories if levels))
    wide = replace(layout, width=layout.width + indicators)
    domains = [source, target, *filter(None, [labelled])]
    drawn = [replace(rows, layout=wide).distinct_sample(sample_size(rows, classes), 0) for rows in domains]
    most = most_rows(layout, classes)
    samples = [rows.distinct_sample(most, 0) if most < EVIDENCE_ROWS else rows for rows in drawn[:2]]
    sampled, own = sum(rows.count for rows in samples), samples[1].count
    paired, copies = sum(min(rows.count, most) for rows in samples), together(map(planner.copy_of, samples))
    columns = min(wide.width, 64 + copies.size // (4 * sampled))  # that can move
    axes = min(axis_count(classes), own) * bool(classes)
    held = 4 * copies + together(map(planner.copy_of, drawn[1:])) + MemoryEstimate(
        sorted_columns=(32 * sampled + 3000) * columns,
        candidate_scores=8 * 32 * own * outputs,
        distances=30 * paired**2,
        weights=8 * target.count * (target.weights is not None),
        tiles=2**22,
    )  # fmt: skip
    stages = [
        *(planner.snapshot_of(rows, rows.count) for rows in drawn[1:]),
        MemoryEstimate(priorities=80 * min(target.count, 2**16 + own)),
        MemoryEstimate(column_tests=36 * sampled * columns),
        MemoryEstimate(
            kernel_matrix=9 * own**2 * bool(classes), coordinates=8 * axes * (16 * sampled + 28 * axes)
        ),
    ]
    if labelled is not None:
        count = min(labelled.count, SAMPLE_ROWS)
        stages.append(MemoryEstimate(labelled_matrices=56 * count**2, labelled_scores=160 * count * outputs))
        if labelled.count > count:
            residuals = MemoryEstimate(residuals=32 * labelled.count * outputs)
            stages.append(landmark_memory(labelled, LANDMARKS, outputs) + residuals)
    return held + planner.product(samples[0], samples[1], 120) + in_turn(*stages)

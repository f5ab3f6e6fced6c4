"""The memory that sampling a source and fitting its base predictor need, so that a refusal comes at once."""

from dataclasses import replace

from .._columns.profile import MOST_INDICATORS
from .._inputs.rows import Rows
from .._runtime import planner
from .._runtime.memory import MemoryEstimate, in_turn, together
from .._solvers.request import Request
from .base import landmark_count
from .dual import DIRECT_ROWS, EXACT_ROWS
from .landmarks import landmark_memory, training_size
from .linear import MOST_FEATURES, MOST_LEVELS
from .primal import PROBES
from .samples import SUBSAMPLE_ROWS, sample_size
from .search import SEARCH_LANDMARKS, search_size


def base_memory(request: Request, source: Rows, outputs: int, auto: bool) -> MemoryEstimate:
    """The peak of `sample_source` and `fit_base`, with their samples."""
    layout, count = source.layout, source.weighted_count
    classes = outputs if source.labels is None or source.labels.ndim == 1 else 0
    levels = sum(len(known) + 1 for known in layout.categories if known)
    source = replace(source, labels=None)
    wide = replace(source, layout=replace(layout, width=layout.width + min(levels, MOST_INDICATORS)))
    landmarks = landmark_count(request)
    sample = wide.distinct_sample(sample_size(source, classes), 0)
    subsample = sample.distinct_sample(max(SUBSAMPLE_ROWS[0], 2 * classes), 0)
    training = source.distinct_sample(training_size(source, landmarks), 0)
    resident = 2 * (planner.copy_of(sample) + planner.copy_of(subsample)) + MemoryEstimate(
        labels=(32 + 24 * (not classes) * outputs) * source.count,
        held_out_scores=96 * sample.count * outputs,
        targets=24 * training.count * (outputs + 1),
        tiles=2**22,
    )
    products = planner.product(sample, sample, 120)
    sampling = planner.snapshot_of(source, sample.count) + 5 * planner.copy_of(sample)
    sampling += MemoryEstimate(priorities=80 * min(source.count, 2**16 + training.count))
    trials = MemoryEstimate(trial_matrices=40 * subsample.count**2) + 6 * planner.copy_of(subsample)
    if count > EXACT_ROWS and (size := search_size(source)) > EXACT_ROWS:
        some = wide.distinct_sample(size, 0)
        trials = in_turn(
            trials,
            MemoryEstimate(trial_matrices=40 * some.count * SEARCH_LANDMARKS) + 6 * planner.copy_of(some),
        )
    features = min(layout.width + min(levels, MOST_LEVELS), MOST_FEATURES, count // 2)
    linear = MemoryEstimate(
        linear_model=8 * features * (4 * features + 2 * PROBES + 3 * sample.count)
        + 64 * outputs * min(layout.width + levels, training.entries(training.count))
    )
    if count <= EXACT_ROWS and 2 * (layout.width + levels) > count:
        linear = in_turn(linear, MemoryEstimate(kernel_matrix=32 * sample.count**2))
    held = sample if count <= EXACT_ROWS else subsample
    if request.solver == "landmarks":
        fitting = landmark_memory(wide, landmarks, outputs)
    elif count > DIRECT_ROWS:
        fitting = together(planner.exact_fit(wide, [], outputs, "all")) + planner.copy_of(training)
    else:
        size = max(8 * count**2, 18 * held.count**2)
        fitting = MemoryEstimate(kernel_matrix=size) + 3 * planner.copy_of(wide.without_zero_weights())
    searching = trials + planner.copy_of(training) + auto * linear
    kept = MemoryEstimate(
        trial_matrices=8
        * max(subsample.count**2, search_size(source) * SEARCH_LANDMARKS * (count > EXACT_ROWS))
    )
    return resident + products + in_turn(sampling, searching, fitting + kept)

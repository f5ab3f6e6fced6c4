"""The memory that sampling a source and fitting its base predictor need, so that a refusal comes at once."""

from dataclasses import replace

from .._columns.profile import MOST_INDICATORS
from .._inputs.rows import Rows
from .._runtime import planner
from .._runtime.memory import MemoryEstimate, in_turn, together
from .._runtime.planner import Plan, copy_of
from .._solvers.features import landmark_count
from .._solvers.request import Request
from .dual import DIRECT_ROWS, DUAL_ROWS
from .landmarks import landmark_plan, training_size
from .linear import MOST_EFFECTS, MOST_FEATURES
from .primal import LEVERAGE_ROWS, THREAD_PIECE
from .samples import SUBSAMPLE_ROWS, sample_size
from .search import SEARCH_LANDMARKS, search_size


def base_memory(request: Request, source: Rows, outputs: int, auto: bool) -> MemoryEstimate:
    """The peak of `sample_source` and `fit_base`, with their samples."""
    return together(base_plan(request, source, outputs, auto))


def base_plan(request: Request, source: Rows, outputs: int, auto: bool) -> Plan:
    """The peak of the base predictor's arrays, and the least that its passes need beside them."""
    layout, count, landmarks = source.layout, source.weighted_count, landmark_count(request)
    classes = outputs if source.labels is None or source.labels.ndim == 1 else 0
    levels = sum(len(known) + 1 for known in layout.categories if known)
    source = replace(source, labels=None)
    viewed = replace(source, layout=replace(layout, width=layout.width + min(levels, MOST_INDICATORS)))
    sample = viewed.distinct_sample(sample_size(source, classes), 0)
    subsample = sample.distinct_sample(max(SUBSAMPLE_ROWS[0], 2 * classes), 0)
    training = source.distinct_sample(training_size(source, landmarks), 0)
    throughout = copy_of(sample) + copy_of(subsample) + copy_of(training)
    throughout += MemoryEstimate(
        labels=(24 + 24 * (not classes) * outputs) * source.count,
        held_out_scores=96 * sample.count * outputs,
        targets=24 * training.count * (outputs + 1),
        tiles=2**22,
    )
    sampling = planner.snapshot_of(source, training.count) + 4 * copy_of(sample)
    sampling += MemoryEstimate(priorities=80 * min(source.count, 2**16 + training.count))

    searched, trial = subsample, MemoryEstimate(trial_matrices=8 * subsample.count**2)
    if count > DUAL_ROWS and search_size(source) > DUAL_ROWS:
        searched = viewed.distinct_sample(search_size(source), 0)
        trial = in_turn(trial, MemoryEstimate(trial_matrices=8 * searched.count * SEARCH_LANDMARKS))
    linear = _linear_memory(training, levels, outputs, sample if count <= DUAL_ROWS else subsample)
    working = planner.product(sample, sample, 120)

    if request.solver == "landmarks":
        fitting, passing = landmark_plan(
            viewed, viewed.distinct_sample(training.count, 0), landmarks, outputs
        )
        working = in_turn(working, passing)
    elif count > DIRECT_ROWS:
        fitting = copy_of(viewed) + MemoryEstimate(kernel_matrix=10 * subsample.count**2)
        working += together(planner.exact_fit(viewed, [], outputs, "all"))
    else:
        fitting = 2 * copy_of(viewed) + MemoryEstimate(kernel_matrix=8 * count * (count + min(count, 768)))
    stages = in_turn(4 * (trial + copy_of(searched)), auto * linear, fitting)
    return Plan(throughout + in_turn(sampling, trial + copy_of(searched) + stages), working)


def _linear_memory(training: Rows, levels: int, outputs: int, held: Rows) -> MemoryEstimate:
    count, width = training.count, training.layout.width
    features = min(width + min(levels, MOST_EFFECTS), MOST_FEATURES)
    probes = count if count <= DUAL_ROWS else LEVERAGE_ROWS
    few = min(features, count // 2)
    primal = MemoryEstimate(linear_model=8 * few * (4 * few + 2 * probes + 3 * THREAD_PIECE))
    slopes = MemoryEstimate(slopes=64 * outputs * min(width + levels, training.entries(count) + levels))
    return slopes + in_turn(primal, MemoryEstimate(kernel_matrix=24 * held.count**2) + 2 * copy_of(training))

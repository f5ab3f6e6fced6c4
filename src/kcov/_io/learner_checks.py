"""Whether the parts of a learner that was read from a file fit each other."""

from typing import Any

import numpy as np

from .._inputs.rows import Layout
from .._learning.heads import Discriminant, Linear, NeighbourMean
from .._learning.predictor import Classes, Domain, Function, NearestRows, Predictor, Term
from .._learning.report import ColumnNote, Diagnostics
from .._learning.steps import Affine, Encode, Interpolation, Winsorise, appended
from .._typing import Array


def is_valid_part(record: Any, layout: Layout) -> bool:
    """Whether a record makes sense, given that the records within it do. True for other models' records."""
    match record:
        case Affine(columns=columns):
            return record.scale.shape == record.shift.shape == (1, *columns.shape)
        case Interpolation(columns=columns, knots=knots):
            shaped = knots.shape == record.values.shape and knots.shape[:-1] == columns.shape
            count = knots.shape[-1]
            return shaped and count > 1 and count.bit_count() == 1 and bool((np.diff(knots) >= 0).all())
        case Winsorise(columns=columns, ends=ends, reach=reach, fade=fade):
            shaped = ends.shape == (2, *columns.shape) and reach.shape == fade.shape == columns.shape
            return shaped and bool((fade > 0).all())
        case Encode(columns=columns):
            shaped = record.levels.shape == columns.shape and record.fill.shape == record.filled.shape
            return shaped and (layout.storage == "dense" or not record.appended)
        case Linear(weights=weights):
            return weights.ndim == 2 and record.intercepts.shape == weights.shape[1:]
        case Discriminant():
            return record.stretch.shape == record.linear.weights.shape[:1]
        case NeighbourMean(points=points):
            shaped = points.shape == (*record.scores.shape, *record.stretch.shape) and points.ndim == 2
            return (
                shaped
                and points.size > 0
                and np.abs(points).max() < 1.001
                and min(record.count, record.fading) > 0
            )
        case NearestRows():
            return record.count > 0
        case Term(steps=steps):
            return _within(steps, layout.width)
        case Function(bias=bias):
            return (
                bias.size > 0
                and all(_outputs(term) == bias.shape for term in record.terms)
                and bias.ndim == 1
            )
        case Domain(scores=scores, novelty=novelty, errors=errors):
            shaped = errors is None or errors.shape[1:] == scores.bias.shape
            return (
                shaped
                and (novelty is None or len(novelty.bias) == 1)
                and _within(record.correction, layout.width)
            )
        case Classes():
            shaped = record.labels.shape == record.target_mix.shape and record.shift_ratios.shape == (2,)
            return shaped and 0 < record.shift_pvalue <= 1
        case ColumnNote():
            return 0 <= record.column < layout.width
        case Diagnostics(weights=weights):
            weighed = weights is None or weights.shape == (len(record.hypotheses),)
            return (
                weighed
                and 0 <= record.trust <= 1
                and record.source_shares.ndim == 1
                and len(record.text) in (0, 2)
            )
        case Predictor():
            return _is_whole(record)
    return True


def _within(steps: Any, width: int) -> bool:
    for step in steps:
        lists = (
            [step.columns, step.gaps, step.filled, step.dropped]
            if isinstance(step, Encode)
            else [step.columns]
        )
        if not all(
            columns.ndim == 1 and columns.dtype.kind == "i" and ((columns >= 0) & (columns < width)).all()
            for columns in lists
        ):
            return False
        if not isinstance(step, Encode) and (np.diff(step.columns) <= 0).any():
            return False
        width += appended((step,))
    return True


def _outputs(term: Term) -> tuple[int, ...]:
    body = term.body
    width = 1 if isinstance(body, NearestRows) else body.columns
    values: Array = term.finish(np.ones((1, width)))
    return values.shape[1:]


def _is_whole(learner: Predictor) -> bool:
    domains, classes = learner.domains, learner.classes
    if not isinstance(learner.names, tuple) or len(domains) != max(1, len(learner.names)) + 1:
        return False
    outputs = {domain.scores.bias.shape for domain in domains}
    if classes is not None:
        return outputs == {classes.labels.shape}
    has_errors = all(domain.errors is not None and len(domain.errors) for domain in domains[:-1])
    return len(outputs) == 1 and has_errors and domains[-1].errors is not None

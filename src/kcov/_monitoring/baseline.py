"""What a monitor keeps of its reference: the judge, a sample of the rows, and how the model did there."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy

from .._adapting.source import Source
from .._inputs import chunks
from .._inputs.rows import Layout, Rows, rows_of
from .._runtime.records import stored_as
from .._solvers.request import Setup
from .._typing import Array, Data
from .outputs import Output

_TOO_GOOD = 0.25  # a model whose error is under this share of the judge's has seen the rows
_LEAST_MISTAKES, _ALL_BUT_EXACT = (
    16,
    0.01,
)  # the judge's least error for that to tell: rows, and of y's variance


@stored_as("MonitorBaseline")
@dataclass(frozen=True, eq=False)
class Baseline:
    judge: Source
    names: Data  # of the columns, as a tuple; empty for positions
    cells: Data  # a uniform sample of the rows, as they came
    count: int  # of all the rows
    error: float  # the model's on all of them: its share of mistakes, or its mean squared error
    spread: float  # the deviation of one row's error
    held: Output  # its output for the rows that the judge held out
    auc: float | None = None  # for two classes and a model that ranks the rows
    variance: float = 0.0  # of a regression's y

    @staticmethod
    def of(judge: Source, names: Data, cells: Data, output: Output, truth: Array) -> "Baseline":
        """`truth` has each row's class number, (rows,), or its numbers, (rows, outputs)."""
        errors, held = row_errors(output, truth), output.at(judge.held.indices)
        found = Baseline(judge, names, cells, len(truth), float(errors.mean()), float(errors.std()), held)
        if output.labels is None:
            return replace(found, variance=float((truth - truth[0]).var(axis=0).mean()))
        if output.values is None or output.values.shape[1] != 2:
            return found
        return replace(found, auc=auc(output.values[:, 1], 1 - truth, truth))

    @property
    def setup(self) -> Setup:
        return self.judge.setup

    @property
    def classes(self) -> Array | None:
        return self.judge.outcome.classes

    def sample(self, layout: Layout) -> Rows:
        return rows_of(self.cells, "X_reference", layout)

    def as_output(self, values: Array) -> Output:
        """The values of one of the judge's members, which for classes are logits without the prior."""
        if self.classes is None:
            return Output(values)
        chances = scipy.special.softmax(values + np.log(self.judge.prior), axis=1)
        return Output(chances, chances.argmax(axis=1))

    @cached_property
    def judged(self) -> Output:
        """The judge's output for each row when it was held out."""
        return self.as_output(self.judge.members[0].left_out)

    def seems_trained_on(self) -> bool:
        """Whether the model is far better on the reference than a model that has not seen a row can be."""
        held = self.judge.held
        errors = row_errors(self.judged, held.labels)
        usual = held.shares @ errors
        # The errors of a judge that is all but exact say nothing of how good a model can be.
        tells = np.count_nonzero(errors) >= _LEAST_MISTAKES and usual > _ALL_BUT_EXACT * self.variance
        return bool(tells and self.error < _TOO_GOOD * usual)

    def fits(self, layout: Layout) -> bool:
        values, labels, shape = self.held.values, self.held.labels, self.judge.members[0].left_out.shape
        return (
            isinstance(self.names, tuple)
            and len(self.names) in (0, layout.width)
            and self.cells.shape[1:] == (layout.width,)
            and 0 < chunks.length(self.cells) <= self.count
            and 0 <= (self.auc or 0) <= 1
            and min(self.error, self.spread, self.variance) >= 0
            and (self.classes is None or self.error <= 1)
            and (self.classes is not None if values is None else values.shape == shape)
            and (self.classes is None if labels is None else labels.shape == shape[:1])
        )


def row_errors(output: Output, truth: Array) -> Array:
    """1 for each row with a wrong label, or each row's mean squared error, (rows,)."""
    if output.labels is None:
        return np.mean((output.values - truth) ** 2, axis=1)
    return 1.0 * (output.labels != truth)


def auc(scores: Array, negative: Array, positive: Array) -> float:
    """The area under the ROC curve, where each row counts with these weights in the two classes."""
    ranks = np.unique(scores, return_inverse=True)[1]
    above, below = np.bincount(ranks, positive), np.bincount(ranks, negative)
    return float(above @ (below.cumsum() - below / 2) / (above.sum() * below.sum()))

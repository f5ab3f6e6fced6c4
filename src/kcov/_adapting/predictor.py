"""A fitted learner and its one evaluator. It says what to compute, and nothing of how that was found."""

from dataclasses import dataclass

from .._columns.steps import Steps, within
from .._inputs.rows import Layout
from .._ridge.function import Function
from .._runtime.records import stored_as
from .._solvers.request import Setup
from .._typing import Array, Data
from .report import Diagnostics
from .source import Source

NEVER = -1e4  # the logit of a class that cannot occur


@stored_as("LearnerDomain")
@dataclass(frozen=True, eq=False)
class Domain:
    """All that a learner computes for the rows of one domain."""

    scores: Function  # logits, or the predicted numbers
    novelty: Function | None = None
    coordinates: Function | None = None  # the classifier's `transform`
    correction: Steps = ()  # the regressor's
    errors: Array | None = None  # the sizes of the regressor's held-out errors, ascending for each output

    def fits(self, layout: Layout) -> bool:
        shaped = self.errors is None or self.errors.shape[1:] == self.scores.bias.shape
        one_column = self.novelty is None or len(self.novelty.bias) == 1
        return shaped and one_column and within(self.correction, layout.width)


@stored_as("Classes")
@dataclass(frozen=True, eq=False)
class Classes:
    """The classifier's labels, and its attributes that describe the target."""

    labels: Data
    target_mix: Array
    adapted: bool
    shift_pvalue: float
    shift_ratios: Array

    def is_valid(self) -> bool:
        shaped = self.labels.shape == self.target_mix.shape and self.shift_ratios.shape == (2,)
        return shaped and 0 < self.shift_pvalue <= 1


@stored_as("Learner")
@dataclass(frozen=True, eq=False)
class Predictor:
    """A fitted learner: its functions for each domain, and the numbers behind its report."""

    setup: Setup
    names: Data  # of the sources, as a tuple; empty without source_groups
    domains: tuple[Domain, ...]  # the sources, then the target
    diagnostics: Diagnostics | None  # format 1 has none
    classes: Classes | None = None  # None for a regression
    flat: bool = False  # whether a regression's y_source had one dimension
    source: Source | None = None  # for `adapt`; formats before 5 have none

    def is_valid(self) -> bool:
        domains, classes = self.domains, self.classes
        if not isinstance(self.names, tuple) or len(domains) != max(1, len(self.names)) + 1:
            return False
        outputs = {domain.scores.bias.shape for domain in domains}
        if classes is not None:
            return outputs == {classes.labels.shape}
        has_errors = all(domain.errors is not None and len(domain.errors) for domain in domains[:-1])
        return len(outputs) == 1 and has_errors and domains[-1].errors is not None

"""What the classifier's fit leaves behind."""

from dataclasses import dataclass

import numpy as np

from .._operators.maps import KernelMap
from .._solvers.request import Setup
from .._typing import Array, Data
from .ladder import Rung, head_scores


@dataclass(frozen=True, eq=False)
class Decision:
    """log odds = slope x scores + bias. Without rungs, the scores are the map's own values."""

    scoring: KernelMap
    rungs: tuple[Rung, ...]
    slope: float
    source_bias: Array
    target_bias: Array
    target_mix: Array

    def logits(self, domain: str, values: Array) -> Array:
        values = values.astype(np.float64, copy=False)
        scores = head_scores(self.rungs, values, domain) if self.rungs else values
        return self.slope * scores + (self.source_bias if domain == "source" else self.target_bias)


@dataclass(frozen=True, eq=False)
class Classification:
    setup: Setup
    classes: Data
    decision: Decision
    shift_pvalue: float
    shift_ratios: Array
    translation: Array | None  # of the source; see Rows

    def is_sound(self) -> bool:
        values = np.ones((1, self.decision.scoring.columns))
        shapes = {self.decision.logits(domain, values).shape[1:] for domain in ("source", "target")}
        matched = shapes | {self.decision.target_mix.shape} == {self.classes.shape}
        return matched and self.shift_ratios.shape == (2,) and 0 < self.shift_pvalue <= 1

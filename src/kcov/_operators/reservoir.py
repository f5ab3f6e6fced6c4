"""A bounded sample of a stream's rows, by priority sampling (Duffield, Lund and Thorup)."""

from dataclasses import dataclass, replace

import numpy as np

from .._inputs import chunks
from .._inputs.opening import open_like
from .._inputs.rows import Layout, Rows
from .._typing import Array, Chunk
from .copies import snapshot


@dataclass(frozen=True, eq=False)
class Reservoir:
    """All of a stream's rows while they are few, and then a sample whose weights keep sums unbiased."""

    rows: Chunk
    weights: Array
    priorities: Array  # weight / uniform
    threshold: float = 0.0  # the highest priority that was dropped

    def opened(self, name: str, layout: Layout) -> Rows:
        rows = open_like(replace(layout, columns=None), self.rows, name)
        return replace(rows, layout=layout, weights=np.maximum(self.weights, self.threshold))

    def is_valid(self) -> bool:
        return (
            self.weights.shape == self.priorities.shape == (chunks.length(self.rows),)
            and self.weights.min() > 0
        )


def with_rows(held: Reservoir | None, rows: Rows, most: int, random: np.random.Generator) -> Reservoir:
    """The reservoir after more rows, all of positive weight, with `most` rows at most."""
    weights = np.ones(rows.count) if rows.weights is None else rows.weights
    priorities, threshold, earlier = weights / (1 - random.random(rows.count)), 0.0, 0
    if held is not None:
        weights, priorities = np.append(held.weights, weights), np.append(held.priorities, priorities)
        threshold, earlier = held.threshold, len(held.weights)
    kept = np.arange(len(weights))
    if len(kept) > most:
        order = np.argpartition(priorities, -most - 1)
        kept, threshold = np.sort(order[-most:]), max(threshold, float(priorities[order[-most - 1]]))
    old, new = kept[kept < earlier], kept[kept >= earlier] - earlier
    pieces = [] if held is None else [chunks.pick(held.rows, old)]
    pieces += [snapshot(rows.take(new)).data] if len(new) else []
    return Reservoir(chunks.concatenate(pieces), weights[kept], priorities[kept], threshold)

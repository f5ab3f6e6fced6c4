"""Replacing each column by the normal quantile of its rank, which no unit, tail or wild cell survives."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy

from .._rows import chunks
from .._typing import Array, Chunk, Tensor
from .column_map import block_of

_KNOTS = 32  # a power of two, for the search
_CELLS = 2**14  # at once, to stay in the cache


@dataclass(frozen=True, eq=False)
class Ranks:
    """For each column, a broken line through (knots, scores) that is level beyond them. A step of `Rows`."""

    knots: Array  # (columns, knots), ascending
    scores: Array

    @staticmethod
    def of(samples: list[Array]) -> "Ranks":
        """From the pooled rows. Equal values share their middle rank."""
        count, width = sum(map(len, samples)), samples[0].shape[1]
        reach = -scipy.special.ndtri(0.5 / count)
        places = (count * scipy.special.ndtr(np.linspace(-reach, reach, _KNOTS))).astype(np.intp)
        knots, ranks = np.empty((2, width, _KNOTS))
        for start in range(0, width, 64):
            part = slice(start, start + 64)
            columns = np.sort(np.hstack([values[:, part].T for values in samples]), axis=1)
            knots[part] = columns[:, places]
            for column, own, out in zip(columns, knots[part], ranks[part], strict=True):
                out[:] = column.searchsorted(own) + column.searchsorted(own, "right")
        return Ranks(knots, scipy.special.ndtri(ranks / (2 * count)))

    @property
    def added(self) -> int:
        return len(self.knots)

    def __call__(self, chunk: Chunk, groups: Array | None) -> Chunk:
        columns = np.arange(self.added)
        values = block_of(chunk, columns)
        out, height = np.empty(values.shape), max(1, _CELLS // min(self.added, 256))
        for left in range(0, self.added, 256):
            for top in range(0, len(out), height):
                tile = slice(top, top + height), slice(left, left + 256)
                out[tile] = self._scored(values[tile], tile[1])
        if not chunks.is_sparse(chunk) or not len(out):
            return chunk if chunks.is_sparse(chunk) else out
        return chunks.with_values(chunks.repeated_row(out[0], columns, chunk.shape), out.ravel())

    def _scored(self, values: Array, part: slice) -> Array:
        knots, scores = self.knots[part].ravel(), self.scores[part].ravel()
        values = np.clip(values, self.knots[part, 0], self.knots[part, -1])
        below, stride = np.tile(np.arange(0, len(knots), _KNOTS), (len(values), 1)), _KNOTS
        while stride := stride // 2:
            below += stride * (knots[stride:].take(below) < values)
        low, first = knots.take(below), scores.take(below)
        way = (values - low) / np.maximum(knots[1:].take(below) - low, np.finfo(np.float64).tiny)
        return first + way * (scores[1:].take(below) - first)

    def on_device(self, chunk: Tensor, groups: Array | None, put: Callable[[Array], Tensor]) -> Tensor:
        """The sum of one ramp for each stretch of the line."""
        knots, rises = put(self.knots.T.copy()), put(np.diff(self.scores).T.copy())
        lengths = put(np.maximum(np.diff(self.knots).T, np.finfo(np.float64).tiny))
        out = 0 * chunk + put(self.scores[:, 0].copy())
        for place in range(_KNOTS - 1):
            out += ((chunk - knots[place]) / lengths[place]).clamp(0, 1) * rises[place]
        return out

    def is_sound(self) -> bool:
        shaped = self.knots.shape == self.scores.shape and self.knots.shape[1:] == (_KNOTS,)
        return shaped and bool((np.diff(self.knots) >= 0).all())

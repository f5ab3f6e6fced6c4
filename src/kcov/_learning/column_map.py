"""Moving and scaling each column by an amount that depends on the row's domain."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from .._rows import chunks
from .._rows.rows import Rows
from .._typing import Array, Chunk, Tensor

_ALL_COLUMNS = 64  # sparse rows this narrow may be filled
_TAIL = 50  # one row in so many, at either end, lies outside a column's bulk
WILD = 20  # widths of the bulk; a cell further out is a code such as 999999, or a slip
FEW_ROWS = 10  # a domain of this size has half of its variances believed
_VARIANCE_FLOOR = 0.05  # of the usual variance, so that a column which is constant in one domain stays small


@dataclass(frozen=True, eq=False)
class ColumnMap:
    """x -> x * scale + shift on `columns`, with one row of each for each domain. A step of `Rows`.

    A wild cell first moves to the nearer end of its column's `bulk`.
    """

    columns: Array  # ascending; all of them for dense rows
    scale: Array
    shift: Array
    bulk: Array | None = None  # the lower and the upper ends

    @property
    def added(self) -> int:
        return len(self.columns)

    def __call__(self, chunk: Chunk, groups: Array | None) -> Chunk:
        values = block_of(chunk, self.columns)
        if self.bulk is not None:
            low, high = self.bulk
            least, most = _tame_range(low, high)
            if (wild := (values < least) | (values > most)).any():
                values = np.where(wild, np.clip(values, low, high), values)
        places = 0 if groups is None or len(self.scale) == 1 else groups
        values = values * self.scale[places]
        values += self.shift[places]
        if not chunks.is_sparse(chunk):
            return values
        others = chunks.with_values(chunk, chunk.data * ~np.isin(chunk.indices, self.columns))
        return others + chunks.with_values(
            chunks.repeated_row(values[0], self.columns, chunk.shape), values.ravel()
        )

    def on_device(self, chunk: Tensor, groups: Array | None, put: Callable[[Array], Tensor]) -> Tensor:
        if self.bulk is not None:
            low, high, least, most = put(np.vstack([self.bulk, *_tame_range(*self.bulk)]))
            chunk = chunk.clamp(low, high).where((chunk < least) | (chunk > most), chunk)
        places = 0 if groups is None or len(self.scale) == 1 else put(groups.astype(np.intp))
        return (chunk * put(self.scale)[places]).add_(put(self.shift)[places])

    def of(self, domain: int) -> "ColumnMap":
        return replace(self, scale=self.scale[domain, None], shift=self.shift[domain, None])

    def then(self, scale: Array, centre: Array | float = 0.0) -> "ColumnMap":
        """This map followed by z -> (z - centre) * scale."""
        return replace(self, scale=self.scale * scale, shift=(self.shift - centre) * scale)

    def on(self, rows: Rows, domain: int | None = None) -> Rows:
        """The rows as mapped: all from one domain, or else each from that of its group."""
        return replace(rows, step=self if domain is None else self.of(domain)) if self.added else rows

    def is_sound(self) -> bool:
        shaped = self.scale.ndim == 2 and self.scale.shape == self.shift.shape == (
            len(self.scale),
            self.added,
        )
        ordered = self.columns.dtype.kind == "i" and bool((np.diff(self.columns, prepend=-1) > 0).all())
        return shaped and ordered and (self.bulk is None or self.bulk.shape == (2, self.added))


def _tame_range(low: Array, high: Array) -> tuple[Array, Array]:
    reach = np.where(high > low, WILD * (high - low), np.inf)
    return low - reach, high + reach


def matching_scales(variances: Array, wanted: Array, usual: Array, sizes: Array) -> Array:
    """Factors that take each domain's variances towards the `wanted`, as far as its size bears them out."""
    floor, belief = _VARIANCE_FLOOR * usual + 1e-300, sizes / (sizes + FEW_ROWS)
    return ((wanted + floor) / (variances + floor)) ** (belief[:, None] / 2)


def block_of(chunk: Chunk, columns: Array) -> Array:
    """Some columns, dense. SciPy's own slicing would take memory for every column."""
    if not chunks.is_sparse(chunk):
        return chunk
    kept = np.isin(chunk.indices, columns)
    starts = np.append(0, np.cumsum(kept))[chunk.indptr]
    arrays = chunk.data[kept], np.searchsorted(columns, chunk.indices[kept]), starts
    return sp.csr_array(arrays, shape=(chunk.shape[0], len(columns))).toarray()


def movable_columns(samples: list[Rows]) -> Array:
    """Those that can move while sparse rows stay sparse: the ones that most rows of some domain fill."""
    layout = samples[0].layout
    if layout.storage == "dense" or layout.width <= _ALL_COLUMNS:
        return np.arange(layout.width)
    found = []
    for rows in samples:
        columns, counts = np.unique(rows.read(0, rows.count).indices, return_counts=True)
        found.append(columns[2 * counts > rows.count])
    return np.unique(np.concatenate(found)).astype(np.intp)


def bulk_of(blocks: list[Array]) -> Array:
    """The ends of each column over samples of several domains, without the tails of any."""
    ends = []
    for values in blocks:
        tail = min(1 + len(values) // _TAIL, (len(values) - 1) // 2)
        places = [tail, len(values) - 1 - tail]
        ends.append(np.partition(values, places, axis=0)[places])
    return np.array([np.min(ends, axis=(0, 1)), np.max(ends, axis=(0, 1))], np.float64)

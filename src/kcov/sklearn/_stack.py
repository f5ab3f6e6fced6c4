"""One table that holds the rows of all domains, and views of each domain's."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from .._inputs import foreign
from .._inputs.holding import Held
from .._inputs.labels import paired
from .._inputs.opening import open_together, with_weights
from .._inputs.rows import Layout, Rows
from .._runtime.memory import MemoryEstimate
from .._typing import Array, Data

SKADA_MASK = -1  # the label that skada gives to target rows
_TRIAL_ROWS = 1024  # whose results show how many rows fit in the room


class Stack:
    """The opened `X` of an estimator, with each row's domain id."""

    def __init__(self, held: Held, kernel: object, sample_domain: Data | None) -> None:
        """Open `held`, which has been through `as_table` unless the kernel is a callable."""
        # Values are paired with these rows, but only the model reads them: it has the encoding.
        if callable(kernel):
            self.rows = open_together({"X": held}, kernel)[0]
        else:
            count, width = map(int, held.data.shape)
            layout = Layout("dense", width, held.columns, single=False, nonnegative=False)
            self.rows = Rows(None, "X", layout, count, single=False, index=held.index)
        self.held, self.count = held, self.rows.count
        ids = -1 if sample_domain is None else sample_domain
        is_one = np.isscalar(ids) or getattr(ids, "ndim", 1) == 0
        ids = foreign.as_numpy(ids) if is_one else plain(self.column(ids, "sample_domain"))
        if ids.dtype.kind not in "iuf" or np.ma.is_masked(ids) or not np.isfinite(ids).all():
            raise ValueError(
                "sample_domain must hold numbers: 0 or more for source rows, negative for target rows"
            )
        if ids.shape[1:] not in ((), (1,)):
            raise ValueError(f"sample_domain has shape {ids.shape}, but one number for each row is needed")
        self.ids = np.broadcast_to(ids.reshape(-1), self.count)

    def source_mask(self) -> Array:
        """Whether each row is a source's, (rows,). Refuses a table that lacks either domain."""
        is_source = self.ids >= 0
        if is_source.all() or not is_source.any():
            missing = "target row (negative)" if is_source.any() else "source row (0 or more)"
            raise ValueError(f"sample_domain marks no {missing}, but fit needs both domains")
        return is_source

    def part(self, indices: Array | slice) -> Held:
        whole = isinstance(indices, slice) and indices == slice(0, self.count)
        return self.held if whole else replace(self.held, part=indices)

    def row_numbers(self, *parts: Array | slice) -> MemoryEstimate:
        """The memory of views of these parts. Only an array is sliced with no list of its rows."""
        sliced = isinstance(self.held.data, np.ndarray) and all(isinstance(part, slice) for part in parts)
        return MemoryEstimate(row_numbers=self.count * (3 if sliced else 11))

    def column(self, values: Data, name: str) -> Array:
        """The values as an array with an entry for each row."""
        return values_of(paired(values, self.rows, name))

    def weights(self, sample_weight: Data | None) -> Array | None:
        return with_weights(self.rows, sample_weight, "sample_weight").weights

    def domains(self, separate: bool, further: Sequence[Any] = ()) -> Iterator[tuple[Any, Array]]:
        """The core's name for each domain, and a mask of its rows. `further` targets keep their ids."""
        source, apart = self.ids >= 0, np.isin(self.ids, further)
        yield from ((name, self.ids == name) for name in np.unique(self.ids[apart]).tolist())
        if source.any() and separate:
            yield from ((name, self.ids == name) for name in np.unique(self.ids[source]).tolist())
        elif source.any():
            yield "source", source
        if (target := ~(source | apart)).any():
            yield "target", target

    def further_targets(self) -> tuple[Any, ...]:
        """The ids of the targets beside the largest. A lone row has no covariance, so it joins that one."""
        if np.max(self.ids, where=self.ids < 0, initial=self.ids.min()) == self.ids.min():
            return ()
        ids, counts = np.unique(self.ids[self.ids < 0], return_counts=True)
        ids = ids[(counts > 1) & (np.arange(len(ids)) != len(ids) - 1 - counts[::-1].argmax())]
        return tuple(ids.tolist())

    def by_domain(
        self, apply: Callable[[Held, Any], Data], separate: bool, further: Sequence[Any], room: int
    ) -> Data:
        """The results of `apply` on each domain's rows, in the rows' order, copied `room` bytes at a time."""
        if not self.count or self.ids.min() == self.ids.max() or (self.ids.max() < 0 and not further):
            name = next(self.domains(separate, further), ["target"])[0]
            return computed(apply(self.held, name))
        out, step = None, max(_TRIAL_ROWS, room // 2**13)
        for name, mask in self.domains(separate, further):
            start = 0
            while start < self.count:
                indices, start = start + np.flatnonzero(mask[start : start + step]), start + step
                if len(indices):
                    values = computed(apply(self.part(stretch(indices)), name))
                    out = _Results(self.count, values) if out is None else out
                    out.put(indices, values)
                    step = max(1, room // out.row_bytes)
        assert out is not None
        return out.whole()


class _Results:
    """An array of results, whose rows arrive in any order."""

    def __init__(self, count: int, like: Data) -> None:
        self.row_bytes, self.pieces = 16 + 8 * int(np.prod(like.shape[1:])), list[tuple[Array, Data]]()
        self.dense = None if sp.issparse(like) else empty_like(like, count)
        if self.dense is None:
            self.row_bytes = 16

    def put(self, indices: Array, values: Data) -> None:
        if self.dense is None:
            self.pieces.append((indices, values))
        else:
            self.dense[indices] = values

    def whole(self) -> Data:
        if self.dense is not None:
            return self.dense
        indices, values = zip(*self.pieces, strict=True)
        return sp.vstack(values, format="csr")[np.argsort(np.concatenate(indices))]


def empty_like(values: Data, count: int) -> Data:
    shape = (count, *values.shape[1:])
    return values.new_empty(shape) if foreign.is_tensor(values) else np.empty(shape, values.dtype)


def stretch(indices: Array) -> Array | slice:
    """The indices as a slice if they are consecutive, since a slice is read with no copy."""
    first, last = int(indices[0]), int(indices[-1])
    return slice(first, last + 1) if last - first + 1 == len(indices) else indices


def marked(mask: Array) -> Array | slice:
    """The rows that are true, as a slice if they are neighbours and else as indices."""
    first, count = int(mask.argmax()), int(np.count_nonzero(mask))
    return slice(first, first + count) if mask[first : first + count].all() else np.flatnonzero(mask)


def plain(y: Array) -> Array:
    """`y` as an array of numbers, where only `None` in the target's rows had made objects of them."""
    if y.dtype.kind == "O" and all(isinstance(value, int | float | np.number | np.bool_) for value in y.flat):
        return np.array(y.tolist())
    return y


def computed(result: Data) -> Data:
    return result.compute() if foreign.is_dask(result) else result


def values_of(column: Data) -> Array:
    """The column as an array, of objects where NumPy would turn a list's masks, such as -1, into text."""
    mixed = isinstance(column, list | tuple) and len(kinds := set(map(type, column))) > 1 and str in kinds
    return np.array(column, object) if mixed else foreign.as_numpy(column)

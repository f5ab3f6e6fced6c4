"""Taking the units out of a table's columns, so that none outweighs another in a distance."""

from collections.abc import Iterator

import numpy as np

from .._inputs import chunks
from .._typing import Array, Chunk

_AT_ONCE = 2**14  # numbers


def remove_units(table: Chunk, epsilon: float) -> None:
    """Divides each column of a float64 table, in place, by its variance over its mean absolute deviation.

    For a normal column that is 1.25 standard deviations. For a rare flag or word it is half its usual
    value, where the standard deviation would let the rarest drown the others. Dense columns are centred too.
    A column that varies by no more than the input's rounding error, `epsilon`, becomes zero.
    """
    if chunks.is_sparse(table):
        _in_sparse_table(table, epsilon)
        return
    origin = table[0].copy()
    table -= origin
    table -= table.mean(axis=0)
    parts = np.array_split(table, min(len(table), 1 + table.size // _AT_ONCE))
    absolute, squared = sum(np.abs(part).sum(axis=0) for part in parts), np.einsum("ij,ij->j", table, table)
    table *= _factors(np.asarray(absolute), squared, epsilon * np.abs(origin))


def _in_sparse_table(table: Chunk, epsilon: float) -> None:
    count, used = table.shape[0], np.unique(table.indices)

    def entries() -> Iterator[tuple[Array, Array]]:
        for start in range(0, table.nnz, _AT_ONCE):
            part = slice(start, start + _AT_ONCE)
            yield used.searchsorted(table.indices[part]), table.data[part]

    means, zeros = np.zeros(len(used)), np.full(len(used), float(count))
    for indices, values in entries():
        np.add.at(means, indices, values / count)
        np.subtract.at(zeros, indices, 1.0)
    absolute, squared = zeros * np.abs(means), zeros * means**2
    for indices, values in entries():
        np.add.at(absolute, indices, np.abs(values - means[indices]))
        np.add.at(squared, indices, (values - means[indices]) ** 2)
    # Summing the means one by one adds an error of its own.
    factors = _factors(absolute, squared, max(epsilon, count * 2.0**-53) * np.abs(means))
    for indices, values in entries():
        values *= factors[indices]


def _factors(absolute: Array, squared: Array, rounding: Array) -> Array:
    varies = squared > 2 * rounding * absolute
    return np.divide(absolute, squared, out=np.zeros(len(squared)), where=varies)

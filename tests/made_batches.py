"""Made rows in batches, with the rows as they were before their batches were moved."""

import numpy as np

EVEN = [[100, 100, 100], [100, 100, 100]]


def drawn(counts, offset=4.0, width=10, seed=0):
    """Rows, batches, types and the rows without offsets, shuffled. Types are 8 deviations apart."""
    random, counts = np.random.default_rng(seed), np.array(counts)
    cells = random.permutation(np.repeat(np.arange(counts.size), counts.ravel()))
    batches, types = np.divmod(cells, counts.shape[1])
    clean = np.eye(counts.shape[1], width)[types] * 8 / 2**0.5 + random.normal(size=(len(types), width))
    offsets = random.normal(size=(len(counts), width))
    offsets *= offset / 2**0.5 / np.linalg.norm(offsets, axis=1)[:, None]
    return clean + offsets[batches], batches, types, clean


def error(Z, clean):
    """The root mean square distance from the clean rows, up to one shift of them all."""
    return np.sqrt((Z - clean).var(axis=0).sum())

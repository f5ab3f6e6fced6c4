"""Copies of a row as one row of more weight, so that no copy vouches for another when rows are held out."""

import hashlib
from collections import defaultdict
from dataclasses import replace
from itertools import pairwise

import numpy as np

from .._rows import chunks
from .._rows.rows import Rows
from .._runtime.resources import Job
from .._runtime.tiling import Walk
from .._typing import Array

MOST_COPIES = 12  # more equal rows are a level of discrete data, which new rows will repeat too
_MOST_ROWS = 4096  # beyond this, a sample of the rows holds few pairs of copies


def merge_copies(rows: Rows, answers: Array | None, job: Job) -> Rows:
    """The first of the rows with equal values, answers and group takes the weight of the others."""
    if rows.count > _MOST_ROWS or rows.layout.storage == "samples" or not rows.count:
        return rows
    weights = np.ones(rows.count) if rows.weights is None else rows.weights.copy()
    parts = [part for part in (answers, rows.groups_of(0, rows.count)) if part is not None]
    places = defaultdict(list)
    for place, digest in enumerate(rows.reduce(_digests, job)):
        if weights[place]:
            places[digest, *(part[place].tobytes() for part in parts)].append(place)
    copies = [equal for equal in places.values() if 1 < len(equal) <= MOST_COPIES]
    for first, *others in copies:
        weights[first] += weights[others].sum()
        weights[others] = 0
    return replace(rows, weights=weights) if copies and len(places) > 1 else rows


def _digests(rows: Rows, job: Job) -> list[bytes]:
    found = []
    for chunk in Walk(rows).plan(job, 0).chunks():
        if chunks.is_sparse(chunk):
            spans = (slice(*ends) for ends in pairwise(chunk.indptr))
            texts = (chunk.indices[s].astype(np.int64).tobytes() + chunk.data[s].tobytes() for s in spans)
        else:
            texts = (row.tobytes() for row in chunk)
        found += [hashlib.blake2b(text, digest_size=16).digest() for text in texts]
    return found

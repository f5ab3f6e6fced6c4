"""From the candidates to one correction, and its doubt. `bench/corrector_weights.py` fits the slopes."""

import json
from collections.abc import Sequence
from functools import cache
from importlib.resources import files

import numpy as np

from .._columns.steps import Affine
from .._learning.weights import Slopes
from .._typing import Array


@cache
def fitted_slopes() -> Slopes:
    return Slopes(**json.loads(files(__package__).joinpath("slopes.json").read_text()))


def _spelt_out(steps: Sequence[Affine], columns: Array) -> tuple[Array, Array, Array]:
    """Whether each step moves each of the columns, its scales and its shifts, all (steps, columns)."""
    moves = np.array([np.isin(columns, step.columns) for step in steps])
    scales, shifts = np.ones(moves.shape), np.zeros(moves.shape)
    for index, step in enumerate(steps):
        shared = np.isin(step.columns, columns)
        scales[index, moves[index]], shifts[index, moves[index]] = (
            step.scale[0, shared],
            step.shift[0, shared],
        )
    return moves, scales, shifts


def blended(steps: Sequence[Affine], weights: Array, allowed: Array) -> Affine:
    """The step that moves an allowed column if most of the weight does, by the mean of the steps that do.

    The mean of all would touch every column a little, and leave part of a change of unit in place.
    """
    moves, scales, shifts = _spelt_out(steps, allowed)
    moved = weights @ moves > 0.5
    shares = (weights[:, None] * moves)[:, moved]
    shares /= shares.sum(axis=0)
    return Affine.of(allowed[moved], *((shares * part[:, moved]).sum(axis=0) for part in (scales, shifts)))


def disagreements(
    steps: Sequence[Affine], answer: Affine, columns: Array, target: tuple[Array, Array], variance: Array
) -> Array:
    """The distance from 0 to 1 between each step's corrected rows and the answer's, (steps,).

    It is the root mean square in the source's deviations, over the columns that either moves. `target` has
    the columns' means and variances.
    """
    moves, scales, shifts = _spelt_out([answer, *steps], columns)
    gains = scales[1:] - scales[0]
    squares = (gains * target[0] + shifts[1:] - shifts[0]) ** 2 + gains**2 * target[1]
    squares = np.minimum(squares, variance) / np.where(variance > 0, variance, 1)
    return np.sqrt(squares.sum(axis=1) / np.maximum((moves[1:] | moves[0]).sum(axis=1), 1))

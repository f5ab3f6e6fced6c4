"""The small functions that follow a kernel map in a stored learner. Each works on rows one by one."""

from dataclasses import dataclass
from typing import TypeAlias

from .._operators.ops import HOST, Ops
from .._runtime.records import stored_as
from .._typing import Array, Data


def unit_rows(points: Data) -> Data:
    """The rows, scaled to length 1."""
    return points / ((points * points).sum(1) ** 0.5).clip(1e-300, None)[:, None]


def log_softmax(logits: Data, ops: Ops) -> Data:
    """The log probabilities, (rows, classes)."""
    logits = logits - ops.xp.amax(logits, 1)[:, None]
    return logits - ops.xp.log(ops.xp.exp(logits).sum(1))[:, None]


@stored_as("Linear")
@dataclass(frozen=True, eq=False)
class Linear:
    """The affine head z -> z @ weights + intercepts."""

    weights: Array
    intercepts: Array

    def __call__(self, values: Data, ops: Ops) -> Data:
        return values @ ops.constant(self.weights) + ops.constant(self.intercepts)

    def is_valid(self) -> bool:
        return self.weights.ndim == 2 and self.intercepts.shape == self.weights.shape[1:]


@stored_as("Discriminant")
@dataclass(frozen=True, eq=False)
class Discriminant:
    """A linear head on the direction of z's first columns, each multiplied by its `stretch`."""

    stretch: Array
    linear: Linear

    def __call__(self, values: Data, ops: Ops) -> Data:
        return self.linear(unit_rows(values[:, : len(self.stretch)] * ops.constant(self.stretch)), ops)

    def is_valid(self) -> bool:
        return self.stretch.shape == self.linear.weights.shape[:1]


@stored_as("MultiScale")
@dataclass(frozen=True, eq=False)
class MultiScale:
    """The mean of discriminants on nested numbers of columns."""

    scales: tuple[Discriminant, ...]

    def __call__(self, values: Data, ops: Ops) -> Data:
        return sum(scale(values, ops) for scale in self.scales) / len(self.scales)


@stored_as("Largest")
@dataclass(frozen=True, eq=False)
class Largest:
    """Each row's largest value, as one column."""

    def __call__(self, values: Data, ops: Ops) -> Data:
        return ops.xp.amax(values, 1)[:, None]


@stored_as("NeighbourMean")
@dataclass(frozen=True, eq=False)
class NeighbourMean:
    """The mean of `scores` over the `count` unit `points` nearest in angle to z * stretch, as one column.

    Further points fade out over `fading` in cosine, so that round-off cannot swap a neighbour.
    """

    stretch: Array
    points: Array
    scores: Array
    count: int
    fading: float

    def __call__(self, values: Data, ops: Ops) -> Data:
        directions = unit_rows(values[:, : len(self.stretch)] * ops.constant(self.stretch))
        weights = directions @ ops.constant(self.points).T
        weights += ops.xp.amax(ops.smallest(-weights, min(self.count, len(self.points))), 1)[:, None]
        weights = (weights + self.fading).clip(0, self.fading)
        return (weights @ ops.constant(self.scores) / weights.sum(1))[:, None]

    def is_valid(self) -> bool:
        points = self.points
        shaped = points.shape == (*self.scores.shape, *self.stretch.shape) and points.ndim == 2
        return shaped and points.size > 0 and abs(points).max() < 1.001 and min(self.count, self.fading) > 0


@stored_as("Softmax")
@dataclass(frozen=True, eq=False)
class Softmax:
    """The probabilities of logits."""

    def __call__(self, values: Data, ops: Ops) -> Data:
        return ops.xp.exp(log_softmax(values, ops))


@stored_as("Log")
@dataclass(frozen=True, eq=False)
class Log:
    """The logarithms of probabilities, which stay finite for a probability of 0."""

    def __call__(self, values: Data, ops: Ops) -> Data:
        return ops.xp.log(values + 1e-300)


@stored_as("UnderMixes")
@dataclass(frozen=True, eq=False)
class UnderMixes:
    """The weighted sum of the probabilities under several class mixes, for logits that hold no prior."""

    mixes: Array  # (mixes, classes), positive
    weights: Array

    def __call__(self, values: Data, ops: Ops) -> Data:
        likelihoods, mixes = ops.xp.exp(log_softmax(values, ops)), ops.constant(self.mixes)
        return likelihoods * ((ops.constant(self.weights) / (likelihoods @ mixes.T)) @ mixes)

    def is_valid(self) -> bool:
        shaped = self.mixes.ndim == 2 and self.weights.shape == self.mixes.shape[:1]
        return shaped and bool((self.mixes > 0).all())


@stored_as("AtLeast")
@dataclass(frozen=True, eq=False)
class AtLeast:
    """The values, raised to each column's floor."""

    floor: Array

    def __call__(self, values: Data, ops: Ops) -> Data:
        return ops.xp.maximum(values, ops.constant(self.floor))


@stored_as("Exp")
@dataclass(frozen=True, eq=False)
class Exp:
    """The exponential of each column up to its `bend`, and beyond that its tangent, which cannot explode."""

    bend: Array

    def __call__(self, values: Data, ops: Ops) -> Data:
        below = ops.xp.minimum(values, ops.constant(self.bend))
        return ops.xp.exp(below) * (1 + values - below)


Head: TypeAlias = Linear | MultiScale | Largest | NeighbourMean | Softmax | Log | UnderMixes | AtLeast | Exp


def finished(heads: tuple[Head, ...], values: Data, ops: Ops = HOST) -> Data:
    """The values after each of the heads in turn."""
    for head in heads:
        values = head(values, ops)
    return values

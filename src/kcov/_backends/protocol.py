"""What a back end provides. Results are host arrays, in the operands' precision."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol, TypeAlias

from .._linalg.moments import Moments
from .._typing import Array, Chunk, KernelFunction


class Formula(NamedTuple):
    function: str | KernelFunction
    gamma: float
    degree: int
    coef0: float
    mode: str  # "direct" sums differences, where |a|^2 + |b|^2 - 2ab would cancel; "exponent" omits the exp


class Block(Protocol):
    """The left side of tile[j, i] = k(right[start + j], left[i]). For one thread at a time."""

    def fill(self, right: Any, start: int, out: Array) -> None:
        """The kernel matrix: out = tile."""

    def add_product(self, right: Any, start: int, vectors: Array, out: Array) -> None:
        """The kernel product: out += tile' vectors."""

    def add_moment_product(
        self, right: Any, start: int, roots: Array, origin: Array, vectors: Array, out: tuple[Array, Array]
    ) -> None:
        """The moments' sketch: for g = roots (tile - origin), out[0] += roots' g, out[1] += g' g vectors.

        `roots` are those of the right-hand rows' weights. The outputs are float64.
        """

    def mirror(self, right: Any, start: int, vectors: tuple[Array, Array], out: tuple[Array, Array]) -> None:
        """Both products, on (left, right) pairs: out[1] += tile vectors[0], and out[0] += tile' vectors[1].

        The second is left out if the two outputs are the same memory, as on the diagonal.
        """


class KernelSums(Protocol):
    """The landmark moments: the weighted mean and covariance of k(row, landmarks) @ whitening."""

    def add(self, rows: Any, weights: Array) -> Iterator[int]:
        """Add an operand's rows, yielding how many are done after every few milliseconds."""

    def finish(self) -> Moments: ...


class Operand(Protocol):
    """Rows, centred or normalised already, that can be either side of a tile."""

    count: int
    cost: int  # multiplications in one kernel value
    dtype: Any

    def block(self, start: int, stop: int) -> Block: ...

    def sums(self, whitening: Array | None, tile_rows: int) -> KernelSums:
        """With these rows as the landmarks. `whitening` is upper triangular, and only for float64."""


Backend: TypeAlias = Callable[[Formula, Chunk], Operand]

"""Memory estimates, which name the arrays that they count so that a refusal can name the largest."""

from collections import Counter
from collections.abc import Iterable, Iterator


class MemoryEstimate:
    """Bytes, by the name of the arrays that take them. Estimates add, and multiply by a count of copies."""

    __slots__ = "_terms", "size"

    def __init__(self, **arrays: int) -> None:
        self._terms, self.size = [*arrays.items()], sum(arrays.values())

    def __add__(self, other: "MemoryEstimate") -> "MemoryEstimate":
        """The sum. A small fit takes hundreds of them, so names are matched only for a refusal."""
        total = MemoryEstimate.__new__(MemoryEstimate)
        total._terms, total.size = self._terms + other._terms, self.size + other.size
        return total

    def __rmul__(self, copies: int) -> "MemoryEstimate":
        total = MemoryEstimate.__new__(MemoryEstimate)
        total._terms, total.size = [(name, copies * size) for name, size in self._terms], copies * self.size
        return total

    def beside(self, name: str) -> int:
        """The bytes of all arrays but those of one name."""
        return sum(size for other, size in self._terms if other != name)

    @property
    def largest(self) -> str:
        sizes = Counter[str]()
        for name, size in self._terms:
            sizes[name] += size
        return sizes.most_common(1)[0][0].replace("_", " ")


def together(estimates: Iterable[MemoryEstimate]) -> MemoryEstimate:
    return sum(estimates, MemoryEstimate())


def smaller_counts(count: int, least: int) -> Iterator[int]:
    """The powers of two below `count`, descending: what a refusal may advise in its place."""
    size = 2 ** (count - 1).bit_length()
    while (size := size // 2) >= least:
        yield size


def first_within(ways_out: Iterable[tuple[str, MemoryEstimate]], spare: int) -> str:
    """The first advice with which the call would fit, or an empty string."""
    return next((advice for advice, memory in ways_out if memory.size <= spare), "")


def in_turn(*estimates: MemoryEstimate) -> MemoryEstimate:
    """The peak of stages that free their arrays as they end."""
    return max(estimates, key=lambda memory: memory.size)

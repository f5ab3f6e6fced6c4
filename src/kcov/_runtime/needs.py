"""Amounts of memory that say which arrays they count."""

from collections.abc import Iterable, Iterator


class Need:
    """Bytes, by the name of the arrays that take them."""

    def __init__(self, **arrays: int) -> None:
        self.arrays, self.size = arrays, sum(arrays.values())

    def __add__(self, other: "Need") -> "Need":
        return Need(
            **self.arrays | {name: size + self.arrays.get(name, 0) for name, size in other.arrays.items()}
        )

    def __rmul__(self, copies: int) -> "Need":
        return Need(**{name: copies * size for name, size in self.arrays.items()})

    @property
    def largest(self) -> str:
        return max(self.arrays, key=self.arrays.__getitem__).replace("_", " ")


def together(needs: Iterable[Need]) -> Need:
    return sum(needs, Need())


def smaller_counts(count: int, least: int) -> Iterator[int]:
    """The powers of two below `count`, descending: what a refusal may advise in its place."""
    size = 2 ** (count - 1).bit_length()
    while (size := size // 2) >= least:
        yield size


def first_within(ways_out: Iterable[tuple[str, Need]], spare: int) -> str:
    """Advice is given only if the call would then fit."""
    return next((advice for advice, need in ways_out if need.size <= spare), "")


def in_turn(*needs: Need) -> Need:
    """The peak of stages that free their arrays as they end."""
    return max(needs, key=lambda need: need.size)

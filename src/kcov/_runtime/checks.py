"""Checks of scalar arguments. Each returns the plain Python value."""

import math
import numbers
import re
from collections.abc import Collection
from functools import lru_cache

import numpy as np

_UNITS = {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", start=1)
    for suffix, base in (("", 1000), ("b", 1000), ("ib", 1024))
} | {"": 1, "b": 1}


def whole_number(value: object, name: str, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, but is {value!r}")
    return int(value)


def finite_number(value: object, name: str) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not math.isfinite(value):
        raise ValueError(f"{name} must be a finite number, but is {value!r}")
    return float(value)


def positive_number(value: object, name: str, *, or_zero: bool = False) -> float:
    number = finite_number(value, name)
    if number < 0 or (number == 0 and not or_zero):
        raise ValueError(f"{name} must be {'zero or ' if or_zero else ''}positive, but is {value!r}")
    return number


def one_of(value: object, name: str, choices: Collection[str]) -> str:
    """The choice that `value` names, in British or American spelling."""
    for choice in choices if isinstance(value, str) else ():
        if _british(choice) == _british(str(value)):
            return choice
    raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, but is {value!r}")


def _british(word: str) -> str:
    return word.replace("center", "centre").replace("ize", "ise")


def flag(value: object, name: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, but is {value!r}")
    return bool(value)


def seed(random_state: object) -> int:
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31 - 1))
    if random_state is None or isinstance(random_state, np.random.Generator):
        return int(np.random.default_rng(random_state).integers(2**63))
    return whole_number(random_state, "random_state", least=0)


def byte_count(max_memory: object) -> int:
    if not isinstance(max_memory, str):
        return int(positive_number(max_memory, "max_memory"))
    return _bytes_in(max_memory)


@lru_cache(maxsize=16)
def _bytes_in(max_memory: str) -> int:
    match = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*([a-z]*)\s*", max_memory.lower())
    if match is None or match[2] not in _UNITS:
        raise ValueError(
            f"max_memory must be bytes, or text such as '512MB' or '1.5 GiB', but is {max_memory!r}"
        )
    return int(float(match[1]) * _UNITS[match[2]])


def size_text(count: float) -> str:
    """The bytes as text such as "12MB", rounded up, which `byte_count` reads back."""
    for unit, size in (("TB", 10**12), ("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if count >= 10 * size or (count >= size and count % size == 0):
            return f"{math.ceil(count / size)}{unit}"
    return f"{math.ceil(count)}B"

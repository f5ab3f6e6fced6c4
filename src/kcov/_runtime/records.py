"""The tags under which frozen dataclasses are stored. A class may be renamed or moved, and its tag never.

A tag is registered when its class is imported, so a program loads only its own models' records.
A record may check itself after `load`, with `is_valid()` or, given the columns of the fit, `fits(layout)`.
"""

from collections.abc import Callable
from typing import TypeVar

RecordClass = TypeVar("RecordClass", bound=type)

CLASSES: dict[str, type] = {}
TAGS: dict[type, str] = {}


def stored_as(tag: str) -> Callable[[RecordClass], RecordClass]:
    """The class decorator that lets files and pickles hold a dataclass under this tag."""

    def register(cls: RecordClass) -> RecordClass:
        CLASSES[tag], TAGS[cls] = cls, tag
        return cls

    return register

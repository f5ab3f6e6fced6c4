"""Fitted state, a tree of frozen dataclasses, to plain nested values and back.

A field's name is its name in files and pickles, and a class is found by its tag. So moving or renaming a
class costs nothing. A new field needs a default, and a new format version so that older releases say why they
cannot open it. Any other change needs a migration too.
"""

from collections.abc import Callable, Mapping
from dataclasses import fields
from functools import cache
from types import UnionType
from typing import Any, Protocol, Union, cast, get_args, get_origin, get_type_hints

from .._runtime.records import CLASSES, TAGS
from .._solvers.request import Setup

FORMAT_VERSION = 5


class Fitted(Protocol):
    """The root of a model's state."""

    @property
    def setup(self) -> Setup: ...


@cache
def saved_fields(cls: Any) -> dict[str, Any]:
    """The annotation of each stored field of a dataclass, by its name."""
    hints = get_type_hints(cls)
    return {item.name: hints[item.name] for item in fields(cls) if item.init}


def alternatives(hint: Any) -> tuple[Any, ...]:
    return get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)


def encode(state: Any, leaf: Callable[[str, Any], Any]) -> Any:
    """The tree of a state, with `leaf(path, value)` for what is no record. A shared one is written once."""
    paths: dict[int, str] = {}

    def visit(path: str, value: Any) -> Any:
        if isinstance(value, tuple) and value and type(value[0]) in TAGS:
            return {"records": [visit(f"{path}.{index}", item) for index, item in enumerate(value)]}
        if type(value) not in TAGS:
            return leaf(path, value)
        if paths.setdefault(id(value), path) != path:
            return {"same": paths[id(value)]}
        parts = {
            name: visit(f"{path}.{name}", getattr(value, name))
            for name in saved_fields(cast(Any, type(value)))
        }
        return {"record": TAGS[type(value)]} | parts

    return visit("state", state)


def decode(
    tree: Any, leaf: Callable[[Any], Any], builders: Mapping[str, Callable[..., Any]] = CLASSES
) -> Any:
    """The state of a tree from `encode`. Each record is built from its fields by the builder of its tag."""
    built: dict[str, Any] = {}

    def visit(path: str, node: Any) -> Any:
        match node:
            case {"same": earlier}:
                return built[earlier]
            case {"records": items}:
                return tuple(visit(f"{path}.{index}", item) for index, item in enumerate(items))
            case {"record": tag, **parts}:
                built[path] = builders[tag](**{str(key): visit(f"{path}.{key}", parts[key]) for key in parts})
                return built[path]
        return leaf(node)

    return visit("state", tree)

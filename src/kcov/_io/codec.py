"""Fitted state, a tree of frozen dataclasses, to plain nested values and back.

A field's name is its name in files and pickles, and a class is found from the field's annotation. So moving a
class costs nothing. A new field needs a default, and a new format version so that older releases say why they
cannot open it. Any other change needs a migration too.
"""

from collections.abc import Callable
from dataclasses import fields, is_dataclass
from functools import cache
from types import UnionType
from typing import Any, Protocol, Union, cast, get_args, get_origin, get_type_hints

from .._solvers.request import Setup

FORMAT_VERSION = 3


class Fitted(Protocol):
    """The root of a model's state."""

    @property
    def setup(self) -> Setup: ...


@cache
def saved_fields(cls: Any) -> dict[str, Any]:
    """Their annotations, by name."""
    hints = get_type_hints(cls)
    return {
        item.name: hints[item.name] for item in fields(cls) if item.init and item.metadata.get("saved", True)
    }


def alternatives(hint: Any) -> tuple[Any, ...]:
    return get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)


def encode(state: Any, leaf: Callable[[str, Any], Any]) -> Any:
    """`leaf(path, value)` stands for whatever is not a record. A record that is shared is written once."""
    paths: dict[int, str] = {}

    def visit(path: str, value: Any, hint: Any) -> Any:
        if isinstance(value, tuple) and value and is_dataclass(value[0]) and hint is not Any:
            return {"records": [visit(f"{path}.{place}", item, None) for place, item in enumerate(value)]}
        if not is_dataclass(value) or not any(map(is_dataclass, alternatives(hint or type(value)))):
            return leaf(path, value)
        if paths.setdefault(id(value), path) != path:
            return {"same": paths[id(value)]}
        parts = saved_fields(cast(Any, type(value))).items()
        return {"record": type(value).__name__} | {
            name: visit(f"{path}.{name}", getattr(value, name), hint) for name, hint in parts
        }

    return visit("state", state, None)


def decode(tree: Any, kind: Any, leaf: Callable[[Any], Any]) -> Any:
    """The inverse of `encode`. It builds only the classes that `kind` leads to."""
    built: dict[str, Any] = {}

    def visit(path: str, node: Any, hint: Any) -> Any:
        match node:
            case {"same": earlier}:
                return built[earlier]
            case {"records": items}:
                each = next(
                    get_args(option)[0] for option in alternatives(hint) if get_origin(option) is tuple
                )
                return tuple(visit(f"{path}.{place}", item, each) for place, item in enumerate(items))
            case {"record": name}:
                cls: Any = {
                    getattr(option, "__name__", ""): option
                    for option in alternatives(hint)
                    if is_dataclass(option)
                }[name]
                hints = saved_fields(cls)
                built[path] = cls(
                    **{
                        key: visit(f"{path}.{key}", node[key], hints[key])
                        for key in map(str, node)
                        if key != "record"
                    }
                )
                return built[path]
        return leaf(node)

    return visit("state", tree, kind)

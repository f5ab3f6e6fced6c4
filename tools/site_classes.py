"""A Griffe extension for the API pages, since classes get their settings only when they are imported."""

import inspect
from dataclasses import is_dataclass
from typing import Any

import griffe


class AsImported(griffe.Extension):
    def on_class(self, *, cls: griffe.Class, **_: Any) -> None:
        """Give a dataclass the docstring and the signature that `help` shows."""
        if not cls.docstring or not cls.path.startswith(("kcov._api.", "kcov.sklearn.")):
            return
        if is_dataclass(imported := griffe.dynamic_import(cls.path)):
            cls.docstring.value = inspect.getdoc(imported)
            parameters = griffe.Parameters(*map(_parameter, inspect.signature(imported).parameters.values()))
            cls.set_member("__init__", griffe.Function("__init__", parameters=parameters))


def _parameter(parameter: inspect.Parameter) -> griffe.Parameter:
    default = None if parameter.default is parameter.empty else repr(parameter.default)
    kind = griffe.ParameterKind[parameter.kind.name.lower()]
    return griffe.Parameter(parameter.name, kind=kind, default=default)

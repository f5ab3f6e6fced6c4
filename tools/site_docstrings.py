"""A Griffe extension for the API pages, which shows what `help` does where the source alone says less."""

import inspect
import logging
import re
from dataclasses import is_dataclass
from typing import Any

import griffe

_PUBLIC = "kcov._api.", "kcov.sklearn.", "kcov.plot."
_SHARED_ENTRY = re.compile(r"^([A-Za-z_]\w*(?:, [A-Za-z_]\w*)+)((?: : .*)?(?:\n {4}.*)*)$", re.MULTILINE)


class _Refusal(logging.Handler):
    """Stops the build at a warning about a docstring, which Zensical's strict mode only prints."""

    def emit(self, record: logging.LogRecord) -> None:
        raise ValueError(record.getMessage())


logging.getLogger().addHandler(_Refusal(logging.WARNING))


class AsImported(griffe.Extension):
    def on_class(self, *, cls: griffe.Class, **_: Any) -> None:
        """A model gets its settings, in its docstring and its signature, only when it is imported."""
        if cls.docstring and cls.path.startswith(_PUBLIC):
            imported = griffe.dynamic_import(cls.path)
            cls.docstring.value = _an_entry_each(inspect.getdoc(imported))
            if is_dataclass(imported):
                cls.set_member("__init__", griffe.Function("__init__", parameters=_parameters(imported)))

    def on_function(self, *, func: griffe.Function, **_: Any) -> None:
        """A default shows as its value, and not as the name of a private constant."""
        if func.docstring and func.path.startswith(_PUBLIC):
            func.docstring.value = _an_entry_each(func.docstring.value)
            if func.parent.is_module:
                func.parameters = _parameters(griffe.dynamic_import(func.path))


def _an_entry_each(docstring: str) -> str:
    """The docstring with "a, b : type" as two entries, since Griffe would give b the default of a."""
    return _SHARED_ENTRY.sub(lambda m: "\n".join(name + m[2] for name in m[1].split(", ")), docstring)


def _parameters(function: Any) -> griffe.Parameters:
    return griffe.Parameters(
        *(
            griffe.Parameter(
                name,
                kind=griffe.ParameterKind[parameter.kind.name.lower()],
                default=None if parameter.default is parameter.empty else repr(parameter.default),
            )
            for name, parameter in inspect.signature(function).parameters.items()
        )
    )

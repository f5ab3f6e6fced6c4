"""Models in files and in pickles. docs/saving.md describes the format."""

import os
from collections.abc import Callable, Mapping
from typing import Any

from .._runtime import checks
from .._typing import KernelFunction, Result
from . import format1, format3
from .archive import KernelArgumentError, Reader, Writer
from .codec import FORMAT_VERSION, Fitted, decode, encode
from .validation import verify


def write_model(path: str | os.PathLike[str], name: str, settings: dict[str, Any], state: Fitted) -> None:
    writer = Writer()
    plain = {key: writer.put(f"settings.{key}", value) for key, value in settings.items()}
    writer.write(path, FORMAT_VERSION, {"class": name, "settings": plain, "state": encode(state, writer.put)})


def read_model(
    path: str | os.PathLike[str],
    function: KernelFunction | None,
    kinds: Mapping[str, Any],
    restore: Callable[[str, dict[str, Any], Any], Result],
) -> Result:
    """The model that `restore(class name, settings, state)` makes of a file, once the state is verified."""
    with open(path, "rb") as file:
        try:
            reader = Reader(file, function)
            version = checks.whole_number(reader.array("kcov_format")[()], "the format version")
            if version <= FORMAT_VERSION:
                header = reader.header()
                kind = kinds[header["class"]]
                settings = {k: reader.get(v) for k, v in header["settings"].items()}
                if version == 1:
                    state = format1.from_file(header, settings["landmarks"], reader.get)
                else:
                    state = _decoded(version, header["state"], reader.get)
                verify(state, kind, state.setup.layout)
                if function is not None and not callable(named := state.setup.kernel.function):
                    raise KernelArgumentError(
                        f"this model has the named kernel {named!r}, so load takes no kernel"
                    )
                return restore(header["class"], settings, state)
        except KernelArgumentError:
            raise
        except Exception as error:  # a damaged file can upset zipfile, NumPy and JSON in many ways
            cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error) or type(error).__name__
            raise ValueError(f"{os.fspath(path)} is damaged or is not a kcov model: {cause}") from error
    raise _too_new(os.fspath(path), version)


def for_pickle(state: Fitted | None) -> tuple[int, Any]:
    """The format version and the state's tree, which names no class of kcov. Pickle stores its leaves."""
    return FORMAT_VERSION, encode(state, lambda _, value: value)


def from_pickle(pickled: Any) -> Any:
    if not isinstance(pickled, tuple):
        return pickled and format1.from_record(pickled)
    if pickled[0] > FORMAT_VERSION:
        raise _too_new("this pickle", pickled[0])
    return _decoded(pickled[0], pickled[1], lambda value: value)


def _decoded(version: int, tree: Any, leaf: Callable[[Any], Any]) -> Any:
    return decode(tree, leaf) if version > 3 else decode(tree, leaf, format3.BUILDERS)


def _too_new(name: str, version: int) -> ValueError:
    return ValueError(
        f"{name} has format version {version}, from a newer kcov: this one reads up to "
        f"version {FORMAT_VERSION}. Upgrade kcov"
    )

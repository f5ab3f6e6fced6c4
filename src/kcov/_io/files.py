"""Models in files and in pickles. docs/saving.md describes the format."""

import os
import sys
from collections.abc import Callable
from typing import Any

from .._runtime import checks
from .._typing import KernelFunction
from .archive import ArchiveReader, ArchiveWriter, KernelArgumentError
from .codec import FORMAT_VERSION, Fitted, decode, encode
from .verifying import verify


def write_model(path: str | os.PathLike[str], name: str, settings: dict[str, Any], state: Fitted) -> None:
    writer = ArchiveWriter()
    plain = {key: writer.put(f"settings.{key}", value) for key, value in settings.items()}
    writer.write(path, FORMAT_VERSION, {"class": name, "settings": plain, "state": encode(state, writer.put)})


def read_model(
    path: str | os.PathLike[str], function: KernelFunction | None, class_of: Callable[[str], Any]
) -> Any:
    """The model in a file: ``class_of(name)._restored(settings, state)``, once the state is verified."""
    with open(path, "rb") as file:
        try:
            reader = ArchiveReader(file, function)
            version = checks.whole_number(reader.array("kcov_format")[()], "the format version")
            if version <= FORMAT_VERSION:
                header = reader.header()
                cls = class_of(header["class"])
                settings = {k: reader.get(v) for k, v in header["settings"].items()}
                if version == 1:
                    from . import format1

                    state = format1.from_file(header, settings["landmarks"], reader.get)
                else:
                    state = _decoded(version, header["state"], reader.get)
                verify(state, cls._state_type, state.setup.layout)
                if function is not None and not callable(named := state.setup.kernel.function):
                    raise KernelArgumentError(
                        f"this model has the named kernel {named!r}, so load takes no kernel"
                    )
                return cls._restored(settings, state)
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
    if pickled is None:
        return None
    if not isinstance(pickled, tuple):
        from . import format1

        return format1.from_record(pickled)
    if pickled[0] > FORMAT_VERSION:
        raise _too_new("this pickle", pickled[0])
    return _decoded(pickled[0], pickled[1], lambda value: value)


def _decoded(version: int, tree: Any, leaf: Callable[[Any], Any]) -> Any:
    if version > 3:
        return decode(tree, leaf)
    from . import format3  # it loads the learners' records, as format1 does

    return decode(tree, leaf, format3.builders())


def _too_new(name: str, version: int) -> ValueError:
    return ValueError(
        f"{name} has format version {version}, from a newer kcov: this one reads up to "
        f"version {FORMAT_VERSION}. Upgrade kcov"
    )


class _Format1Finder:
    """The importer of the private modules that pickles of format 1 name. It comes after all others."""

    def find_spec(self, name: str, *_: object) -> Any:
        if not name.startswith("kcov._"):
            return None
        from . import format1

        return format1.old_module(name)


sys.meta_path.append(_Format1Finder())

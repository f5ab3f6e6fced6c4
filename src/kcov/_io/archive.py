"""An .npz file of plain arrays and one JSON header, written atomically and checked as it is read."""

import json
import math
import os
import shutil
import uuid
import zipfile
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import scipy.sparse as sp
from numpy.lib import format as npy

from .._inputs import chunks
from .._typing import Array, KernelFunction

_PLAIN_KINDS = "biufUSMm"
_MOST_EXPANSION = 32  # kcov does not compress, but a file that was repacked should still open


class KernelArgumentError(ValueError):
    """The file is valid, but `load` was given the wrong `kernel`."""


class ArchiveWriter:
    def __init__(self) -> None:
        self.arrays: dict[str, Array] = {}

    def put(self, name: str, value: Any) -> Any:
        """The JSON that stands for the value in the header. Arrays are set aside under `name`."""
        if chunks.is_sparse(value):
            parts = [
                self.put(f"{name}.{part}", getattr(value, part)) for part in ("data", "indices", "indptr")
            ]
            return {"csr": parts, "shape": list(map(int, value.shape))}
        if isinstance(value, np.ndarray) and value.dtype.kind in _PLAIN_KINDS:
            self.arrays[name] = value
            return {"array": name}
        if isinstance(value, np.ndarray) and value.dtype.kind in "OT":
            return {"objects": self.put(name, list(value.flat)), "shape": list(value.shape)}
        if isinstance(value, list | tuple):
            items = [self.put(f"{name}.{index}", item) for index, item in enumerate(value)]
            return items if isinstance(value, list) else {"tuple": items}
        if name == "settings.target_mix" and hasattr(value, "items"):
            return {"mapping": self.put(name, [list(pair) for pair in value.items()])}
        if callable(value) and name.endswith(".function"):
            return {"callable": None}
        if isinstance(value, bytes):
            return {"bytes": value.hex()}
        if isinstance(value, np.integer | np.floating | np.bool_):
            return value.item()
        if value is None or isinstance(value, str | int | float):
            return value
        raise TypeError(
            f"the model holds a {type(value).__name__}, but save stores only numbers and text: use pickle"
        )

    def write(self, path: str | os.PathLike[str], version: int, header: dict[str, Any]) -> None:
        text = np.frombuffer(json.dumps(header).encode(), np.uint8)
        if os.path.exists(path) and not os.path.isfile(path):
            kind = IsADirectoryError if os.path.isdir(path) else OSError
            raise kind(f"{os.fspath(path)} is not a regular file, and save would have to replace it")
        final = Path(path).resolve()
        draft = final.with_name(f".kcov-{uuid.uuid4().hex}.tmp")
        try:
            with open(draft, "xb") as file:
                members: dict[str, Any] = {"kcov_format": np.int64(version), "header": text, **self.arrays}
                np.savez(file, **members)
                file.flush()
                os.fsync(file.fileno())
            if final.exists():
                shutil.copymode(final, draft)
            os.replace(draft, final)
        except OSError as error:
            raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from error
        finally:
            draft.unlink(missing_ok=True)


class ArchiveReader:
    def __init__(self, file: BinaryIO, function: KernelFunction | None) -> None:
        self._zip, self._function = zipfile.ZipFile(file), function
        self._allowance = _MOST_EXPANSION * os.fstat(file.fileno()).st_size

    def array(self, name: str) -> Array:
        if f"{name}.npy" not in self._zip.namelist():
            raise ValueError(f"it has no array named {name!r}")
        size = self._zip.getinfo(f"{name}.npy").file_size
        self._allowance -= size
        with self._zip.open(f"{name}.npy") as member:
            read_header = {(1, 0): npy.read_array_header_1_0, (2, 0): npy.read_array_header_2_0}
            shape, _, dtype = read_header[npy.read_magic(member)](member)
            if dtype.kind not in _PLAIN_KINDS or not dtype.itemsize:
                raise ValueError(f"{name!r} holds neither numbers nor text")
            if self._allowance < 0 or math.prod(shape) * dtype.itemsize != size - member.tell():
                raise ValueError(f"{name!r} claims the shape {shape}, which the file does not hold")
            member.seek(0)
            array = npy.read_array(member, allow_pickle=False)
        return array.astype(dtype.newbyteorder("="), order="C", copy=False)

    def header(self) -> Any:
        return json.loads(self.array("header").tobytes())

    def get(self, entry: Any) -> Any:
        """The value that an entry of the header stands for: the inverse of `ArchiveWriter.put`."""
        match entry:
            case list():
                return [self.get(item) for item in entry]
            case {"mapping": pairs}:
                return dict(self.get(pairs))
            case {"array": name}:
                return self.array(name)
            case {"csr": parts, "shape": [rows, width]}:
                data, indices, starts = self.get(parts)
                if len(starts) != rows + 1:
                    raise ValueError("a sparse matrix does not have the rows that it claims")
                matrix = sp.csr_array((data, indices, starts), shape=(rows, width))
                return chunks.checked_csr(matrix, "a stored array")
            case {"objects": items, "shape": shape}:
                return np.fromiter(self.get(items), object, len(items)).reshape(shape)
            case {"tuple": items}:
                return tuple(self.get(items))
            case {"bytes": digits}:
                return bytes.fromhex(digits)
            case {"callable": _} if callable(self._function):
                return self._function
            case {"callable": _}:
                raise KernelArgumentError(
                    "this model has a callable kernel: pass it as kcov.load(path, kernel=...)"
                )
            case dict():
                raise ValueError("the header has an entry of an unknown kind")
        return entry

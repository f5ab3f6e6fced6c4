"""meson-python, with the two things that its settings cannot say.

It tags an abi3 wheel with the version of the Python that built it, and refuses a free-threaded Python,
whose stable ABI is not 3.11's.
"""

import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import Any

import mesonpy
from mesonpy import (  # noqa: F401
    build_sdist,
    get_requires_for_build_editable,
    get_requires_for_build_sdist,
    get_requires_for_build_wheel,
)

Settings = dict[str, Any] | None


def _for_this_python(settings: Settings) -> Settings:
    if not sysconfig.get_config_var("Py_GIL_DISABLED"):
        return settings
    given = (settings or {}).get("setup-args", [])
    arguments = [given] if isinstance(given, str) else given
    return {**(settings or {}), "setup-args": ["-Dpython.allow_limited_api=false", *arguments]}


def build_wheel(
    wheel_directory: str, config_settings: Settings = None, metadata_directory: Any = None
) -> str:
    name = mesonpy.build_wheel(wheel_directory, _for_this_python(config_settings), metadata_directory)
    if "-abi3-" not in name or "-cp311-" in name:
        return name
    retag = [sys.executable, "-m", "wheel", "tags", "--remove", "--python-tag", "cp311"]
    return subprocess.check_output([*retag, Path(wheel_directory, name)], text=True).strip()


def build_editable(
    wheel_directory: str, config_settings: Settings = None, metadata_directory: Any = None
) -> str:
    return mesonpy.build_editable(wheel_directory, _for_this_python(config_settings), metadata_directory)

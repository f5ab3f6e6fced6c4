"""Write docs/api.md from the docstrings: python docs/build_api.py"""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import kcov
import kcov.plot
import kcov.sklearn
from kcov._api.settings import SETTINGS_DOC

PAGE = Path(__file__).with_name("api.md")


def entries(text: str) -> str:
    """NumPy-style entries as a list."""
    items = []
    for head, body in re.findall(r"^(\S.*)((?:\n {4}.*)*)", text, re.MULTILINE):
        name, _, kind = head.partition(" : ")
        item = f"- `{name}` ({kind})" if kind else f"- `{name}`"
        items.append(f"{item}: {' '.join(body.split())}" if body else item)
    return "\n".join(items)


def markdown(docstring: str) -> str:
    text = inspect.cleandoc(
        docstring.replace(SETTINGS_DOC, "...\n        The [shared settings](#shared-settings).")
    )
    summary, *sections = re.split(r"^(\w+)\n-{3,}\n", text.replace("``", "`"), flags=re.MULTILINE)
    parts = (
        f"{title}:\n\n" + (f"```pycon\n{body.strip()}\n```" if title == "Examples" else entries(body))
        for title, body in zip(sections[::2], sections[1::2], strict=True)
    )
    return "\n\n".join([summary.strip(), *parts])


def signature(function: Any) -> str:
    kept = [
        p.replace(annotation=p.empty)
        for p in inspect.signature(function).parameters.values()
        if p.name != "self"
    ]
    return str(inspect.Signature(kept))


def describe(name: str, item: Any, described: dict[Any, str]) -> Iterator[str]:
    yield f"## {name}"
    if not (inspect.isclass(item) and issubclass(item, Exception | kcov.InvariantKernel)):
        yield f"`{name}{signature(item)}`"
    yield markdown(item.__doc__)
    owners = [cls for cls in getattr(item, "__mro__", ())[::-1] if cls.__module__.startswith("kcov")]
    members = {key: value for cls in owners for key, value in vars(cls).items() if key[0] != "_"}
    attributes = {k: v for k, v in members.items() if inspect.isdatadescriptor(v) or hasattr(v, "attrname")}
    if attributes:
        yield "Attributes:\n\n" + "\n".join(
            f"- `{key}`: {markdown(value.__doc__)}" for key, value in attributes.items()
        )
    for key, value in members.items():
        if inspect.isfunction(value) and (value := inspect.unwrap(value)).__module__.startswith("kcov"):
            yield f"### {name}.{key}\n\n`{key}{signature(value)}`"
            first = described.setdefault(value, f"{name}.{key}")
            yield markdown(value.__doc__) if first == f"{name}.{key}" else f"As `{first}`."


def page() -> str:
    parts = [
        "# API reference",
        "Built from the docstrings by `python docs/build_api.py`.",
        "## Shared settings",
    ]
    parts.append(entries(inspect.cleandoc("\n    " + SETTINGS_DOC)))
    items = {f"{m.__name__}.{n}": getattr(m, n) for m in (kcov, kcov.plot, kcov.sklearn) for n in m.__all__}
    described: dict[Any, str] = {}
    for name, item in items.items():
        parts.extend(describe(name, item, described))
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")

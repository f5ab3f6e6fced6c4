"""Draw docs/changes.png from the example of docs/changes.md: python docs/pictures/changes.py"""

import re
from pathlib import Path

import kcov.plot

PAGE = Path(__file__).parents[1] / "changes.md"

example: dict = {}
exec(re.findall(r"```python\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL)[0], example)
ax = kcov.plot.columns(example["changes"])
ax.figure.savefig(PAGE.with_suffix(".png"), dpi=80)

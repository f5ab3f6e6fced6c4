"""Draw docs/batches.png from the example of docs/batches.md: python docs/pictures/batches.py"""

import re
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

PAGE = Path(__file__).parents[1] / "batches.md"

example: dict = {}
exec(re.findall(r"```python\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL)[0], example)
X, Z, batches, types = (example[name] for name in ("X", "Z", "batches", "types"))
plane = np.linalg.svd(Z - Z.mean(axis=0), full_matrices=False)[2][:2].T

figure = Figure(figsize=(7.5, 3.3), layout="constrained")
panels = figure.subplots(1, 2, sharex=True, sharey=True)
for axes, rows, title in zip(panels, (X, Z), ("as measured", "after integrate"), strict=True):
    for batch in np.unique(batches):
        axes.scatter(*(rows[batches == batch] @ plane).T, s=6, alpha=0.6, linewidths=0, label=batch)
    for kind in np.unique(types):
        axes.text(*rows[types == kind].mean(axis=0) @ plane, "ABC"[kind], size=15, ha="center", va="center")
    axes.set(title=title, xticks=[], yticks=[])
figure.legend(
    *panels[0].get_legend_handles_labels(), loc="outside right center", markerscale=3, frameon=False
)
figure.savefig(PAGE.with_suffix(".png"), dpi=90)

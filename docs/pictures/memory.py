"""Draw docs/memory.png from the table of peaks in docs/solvers.md: python docs/pictures/memory.py"""

import re
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

DOCS = Path(__file__).parents[1]
ROW = r"mapped \| ([\w ]+) \| ([\d,]+) \| (\d+)MB \| (\d+) MB"  # case, rows per domain, budget, peak

measured = re.findall(ROW, (DOCS / "solvers.md").read_text(encoding="utf-8"))
budgets = {case: int(budget) for case, _, budget, _ in measured}
peaks = {(case, rows): int(peak) for case, rows, _, peak in measured}
places = np.arange(len(budgets))

figure = Figure(figsize=(8, 2.8), layout="constrained")
ax = figure.subplots()
for rows, shift in (("100,000", -0.2), ("1,000,000", 0.2)):
    bars = ax.barh(
        places + shift, [peaks[case, rows] for case in budgets], 0.4, label=f"{rows} rows a domain"
    )
    ax.bar_label(bars, padding=3, fontsize="small")
ax.vlines(list(budgets.values()), places - 0.4, places + 0.4, color="black", label="max_memory")
ax.set_yticks(places, list(budgets))
ax.set(xlabel="peak in MB, on memory maps of 64 float32 columns")
ax.invert_yaxis()
ax.legend(frameon=False, loc="upper right")
figure.savefig(DOCS / "memory.png", dpi=85)

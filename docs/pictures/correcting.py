"""Draw docs/correcting.png from the example of docs/correcting.md: python docs/pictures/correcting.py"""

import re
from pathlib import Path

import matplotlib.pyplot as plt
from sklearn.preprocessing import StandardScaler

PAGE = Path(__file__).parents[1] / "correcting.md"
COLUMNS = {23: "column 23, which was divided by 100", 0: "column 0, which did not move"}

example: dict = {}
exec(re.findall(r"```python\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL)[0], example)
source, target, truth = (example[name] for name in ("source", "target", "truth"))
standardised = StandardScaler().fit(source).inverse_transform(StandardScaler().fit_transform(target))
figure, axes = plt.subplots(1, 2, figsize=(8, 3.2), layout="constrained")
for ax, (column, title) in zip(axes, COLUMNS.items(), strict=True):
    ax.axline([truth[0, column]] * 2, slope=1, color="0.6", linewidth=0.8)
    for label, rows in {
        "as given": target,
        "standardised": standardised,
        "Corrector": example["corrected"],
    }.items():
        ax.plot(truth[:, column], rows[:, column], ".", markersize=4, label=label)
    ax.set(title=title, xlabel="true value")
axes[0].legend(frameon=False)
figure.savefig(PAGE.with_suffix(".png"), dpi=80)

"""Draw docs/calibration.png from the example of docs/calibration.md: python docs/pictures/calibration.py"""

import re
from pathlib import Path

from matplotlib.figure import Figure

PAGE = Path(__file__).parents[1] / "calibration.md"

example: dict = {}
exec(re.findall(r"```python\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL)[0], example)
X_new, truth, model = (example[name] for name in ("X_new", "protein_new", "model"))

figure = Figure(figsize=(8, 3), layout="constrained")
left, right = figure.subplots(1, 2)
left.plot(example["X_old"].mean(axis=0), linewidth=4, alpha=0.5, label="old instrument")
left.plot(X_new.mean(axis=0), label="new instrument")
left.plot(model.transform(X_new).mean(axis=0), "--", label="new, corrected")
left.set(xlabel="channel", ylabel="mean spectrum")
right.axline((10, 10), slope=1, color="0.6", linewidth=0.8)
for label, fitted, colour in (("PLS", example["pls"], "C1"), ("AlignedRegressor", model, "C2")):
    right.plot(truth, fitted.predict(X_new), ".", markersize=4, color=colour, label=label)
right.set(xlabel="true protein", ylabel="predicted on the new instrument")
for ax in (left, right):
    ax.legend(frameon=False)
figure.savefig(PAGE.with_suffix(".png"), dpi=85)

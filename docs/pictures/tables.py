"""Draw docs/tables.png from the example of docs/tables.md: python docs/pictures/tables.py"""

import re
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.ensemble import HistGradientBoostingClassifier

PAGE = Path(__file__).parents[1] / "tables.md"

example: dict = {}
exec(re.findall(r"```python\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL)[0], example)
old, new = (example[name].astype({"ward": "category"}) for name in ("old", "new"))
boosting, truth = HistGradientBoostingClassifier().fit(old, example["outcomes"]), example["truth"]
accuracies = {
    "gradient boosting": boosting.score(new, truth),
    "the same, with the unit\nconverted by hand": boosting.score(new.assign(glucose=new.glucose / 18), truth),
    "AlignedClassifier": example["model"].score(example["new"], truth),
}

figure = Figure(figsize=(8, 2.6), layout="constrained")
left, right = figure.subplots(1, 2)
for label, rows in {"old clinic": old, "new clinic": new}.items():
    left.hist(rows.glucose, np.geomspace(2, 250, 60), label=label)
left.set(xscale="log", xlabel="glucose, as recorded", ylabel="patients")
left.xaxis.set_major_formatter("{x:g}")
left.legend(frameon=False)
bars = right.barh(list(accuracies), list(accuracies.values()), color=["0.7", "0.7", "C2"])
right.bar_label(bars, fmt="{:.0%}", padding=-30)
right.set(xlim=(0, 1), xlabel="accuracy at the new clinic")
right.invert_yaxis()
figure.savefig(PAGE.with_suffix(".png"), dpi=85)

"""The learners' scores beside gradient boosting and a linear model on the large tables."""

import warnings
from pathlib import Path

import numpy as np

from . import tables
from .shift_report import markdown, print_table


def table(folder: Path) -> str:
    """Each set's mean score, with and without a shift."""
    methods, rows = {"kcov": tables.with_kcov} | tables.BASELINES, []
    for path in sorted(folder.glob("large/*.npz")):
        for kind in tables.KINDS:
            tasks = list(tables.tasks(path, kind))
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                means = [np.mean([task.score(method(task)) for task in tasks]) for method in methods.values()]
            name, form = (f"{path.stem} (error)", ".3f") if tasks[0].regression else (path.stem, ".1f")
            rows.append([name, f"`{kind}`", *(format(mean, form) for mean in means)])
    return markdown(["set", "kind", *methods], rows)


if __name__ == "__main__":
    print_table(table, __doc__)

"""The learners' scores beside gradient boosting and a linear model on the large tables."""

import argparse
import warnings
from pathlib import Path

import numpy as np

from . import tables
from .shift_report import markdown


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
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="of the data sets that docs/results.md describes")
    print(table(parser.parse_args().folder))

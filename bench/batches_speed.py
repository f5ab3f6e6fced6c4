"""The time of `integrate` beside harmonypy's, on all rows of large/cytometry_hipc_lab."""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from .batches import METHODS
from .measure import race


def contender(method: str, path: Path) -> Callable[[], np.ndarray]:
    file = np.load(path)
    return partial(METHODS[method][0], file["X"], file["domain"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", help="that of the data sets")
    if not (folder := parser.parse_args().folder):
        print(
            "integrate beside harmonypy is skipped: name the data sets' folder, as in make bench SHIFT=folder"
        )
        return
    path = Path(folder, "large", "cytometry_hipc_lab.npz")
    results = race({method: partial(contender, method, path) for method in ("kcov", "Harmony")}, repeats=3)
    costs = " | ".join(f"{own.best:.2f} s, {own.rise / 1e6:.0f} MB" for own in results.values())
    print("\n| work | kcov | harmonypy | speed-up |\n" + "|---" * 4 + "|")
    print(f"| integrate, {path.stem} | {costs} | {results['Harmony'].best / results['kcov'].best:.1f} x |")


if __name__ == "__main__":
    main()

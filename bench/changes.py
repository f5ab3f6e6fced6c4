"""How often `kcov.compare` lists a column: python -m bench.changes. See docs/changes.md."""

import numpy as np
from scipy.signal import lfilter

import kcov

DRAWS = 100
CASES = {  # rows, columns, autocorrelation, and the first column's offset
    "no shift, 1,000 rows of 3 columns": (1000, 3, 0, 0),
    "no shift, 100 rows of 50 columns": (100, 50, 0, 0),
    "no shift, a series of 1,000 rows of 10 columns, autocorrelation 0.9": (1000, 10, 0.9, 0),
    "an offset of 0.3 deviations in one of 30 columns, 1,000 rows": (1000, 30, 0, 0.3),
}


def listed(rows: int, width: int, autocorrelation: float, offset: float, seed: int) -> bool:
    """Whether the column with the offset is listed, or without one any column."""
    noise = np.random.default_rng(seed).normal(size=(2, rows + 100, width))
    source, target = lfilter([1], [1, -autocorrelation], noise, axis=1)[:, 100:]
    target[:, 0] += offset
    moved = kcov.compare(source, target).moved
    return 0 in moved if offset else bool(moved)


def main() -> None:
    print(f"| case | listed in {DRAWS} draws |\n|---|---|")
    for name, case in CASES.items():
        print(f"| {name} | {sum(listed(*case, seed) for seed in range(DRAWS))} |")


if __name__ == "__main__":
    main()

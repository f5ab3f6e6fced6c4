"""`integrate` beside Harmony on five sets of cells, as the table of docs/batches.md."""

import argparse
from pathlib import Path

import harmonypy
import numpy as np
import pandas as pd
from sklearn.decomposition import PCA
from sklearn.metrics import silhouette_score
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors

import kcov

CELLS = ("cell_lines", "mixology3", "pancreas", "pbmc", "rnamix")


def harmony(X: np.ndarray, batches: np.ndarray) -> np.ndarray:
    found = harmonypy.run_harmony(X, pd.DataFrame({"batch": batches}), "batch", verbose=False)
    return np.asarray(found.Z_corr)


METHODS = {"untouched": lambda X, batches: X, "Harmony": harmony, "kcov": kcov.integrate}


def scores(Z: np.ndarray, batches: np.ndarray, types: np.ndarray) -> tuple[float, float, float]:
    """Label transfer between batches in %, mixing (1 is ideal), and the silhouette of the types."""
    transfer = [
        KNeighborsClassifier(15).fit(Z[rest], types[rest]).score(Z[~rest], types[~rest])
        for rest in (batches != batch for batch in np.unique(batches))
    ]
    near = NearestNeighbors(n_neighbors=30).fit(Z).kneighbors(return_distance=False)
    ideal = np.array(
        [np.mean(batches[types == kind] != own) for kind, own in zip(types, batches, strict=True)]
    )
    mixing = (batches[near] != batches[:, None]).mean(axis=1)[ideal > 0].sum() / ideal.sum()
    return 100 * np.mean(transfer), mixing, silhouette_score(Z, types)


def table(folder: Path | str) -> str:
    """The scores of each method on each set's first 20 principal components, as Markdown."""
    found = {method: [] for method in METHODS}
    for name in CELLS:
        file = np.load(Path(folder, f"{name}.npz"))
        X, batches = PCA(20, random_state=0).fit_transform(file["X"].astype(float)), file["domain"]
        for method, merge in METHODS.items():
            found[method].append(scores(merge(X, batches), batches, file["y"]))
    lines = [
        f"| transfer, mixing, silhouette | {' | '.join(CELLS)} | mean |",
        "|---" * (len(CELLS) + 2) + "|",
    ]
    for method, own in found.items():
        cells = ("{:.1f}, {:.2f}, {:.2f}".format(*three) for three in (*own, np.mean(own, axis=0)))
        lines.append(f"| {method} | {' | '.join(cells)} |")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="that of the data sets")
    print(table(parser.parse_args().folder))


if __name__ == "__main__":
    main()

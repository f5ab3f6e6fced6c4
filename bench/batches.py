"""`integrate` beside Harmony and ComBat, as the tables of docs/batches.md: python -m bench.batches FOLDER"""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import harmonypy
import numpy as np
import pandas as pd
from sklearn.decomposition import PCA
from sklearn.metrics import silhouette_score
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors

import kcov

from .shift_report import markdown, print_table

CELLS = ("cell_lines", "mixology3", "pancreas", "pbmc", "rnamix")
SENSORS = ("har_motionsense", "eeg_mental_state", "bearing_cwru_load", "landcover_matogrosso")
ASSAYS = ("metabolomics_batch", "breast_er_platform", "brain_sex_site")
SEEDS = 3

Method = Callable[[np.ndarray, np.ndarray], np.ndarray]


def harmony(X: np.ndarray, batches: np.ndarray, random_state: int = 0) -> np.ndarray:
    keys = pd.DataFrame({"batch": batches})
    return np.asarray(
        harmonypy.run_harmony(X, keys, "batch", verbose=False, random_state=random_state).Z_corr
    )


def combat(X: np.ndarray, batches: np.ndarray) -> np.ndarray:
    from inmoose.pycombat import pycombat_norm  # slow to import

    return np.asarray(pycombat_norm(X.T, batches)).T


def added_last(X: np.ndarray, batches: np.ndarray, last: object) -> np.ndarray:
    later = batches == last
    atlas = kcov.Integrator().fit(X[~later], batches[~later])
    return atlas.add_batch(X[later], last).transform(X, batches)


def seeded(method: Callable[..., np.ndarray]) -> list[Method]:
    return [partial(method, random_state=seed) for seed in range(SEEDS)]


# Each method's runs, whose scores are averaged.
METHODS = {
    "untouched": [lambda X, batches: X],
    "ComBat": [combat],
    "Harmony": seeded(harmony),
    "kcov": seeded(kcov.integrate),
}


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
    return 100 * np.mean(transfer), mixing, silhouette_score(Z, types, sample_size=1500, random_state=0)


def components(X: np.ndarray) -> np.ndarray:
    return PCA(20, random_state=0).fit_transform(X)


def set_scores(path: Path) -> dict[str, np.ndarray]:
    """Each method's mean `scores` on the set's principal components, and those of the variants that apply."""
    file, methods = np.load(path), dict(METHODS)
    X, batches, types = file["X"].astype(float), file["domain"], file["y"]
    if path.stem in CELLS:
        methods["kcov, a batch added last"] = [partial(added_last, last=last) for last in np.unique(batches)]
    if path.stem in ASSAYS:
        for name in ("ComBat", "kcov"):
            methods[f"{name}, before PCA"] = [
                lambda _, batches, run=run: components(run(X, batches)) for run in METHODS[name]
            ]
    Z = components(X)
    return {
        name: np.mean([scores(run(Z, batches), batches, types) for run in runs], axis=0)
        for name, runs in methods.items()
    }


def table(folder: Path | str) -> str:
    """The scores of each method on each group of sets, as Markdown."""
    tables = []
    for names in (CELLS, SENSORS, ASSAYS):
        found, rows = [set_scores(Path(folder, f"{name}.npz")) for name in names], []
        for method in found[0]:
            own = [each[method] for each in found]
            rows.append(
                [method, *("{:.1f}, {:.2f}, {:.2f}".format(*three) for three in (*own, np.mean(own, 0)))]
            )
        tables.append(markdown(["transfer, mixing, silhouette", *names, "mean"], rows))
    return "\n\n".join(tables)


if __name__ == "__main__":
    print_table(table, __doc__)

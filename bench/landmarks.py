"""kcov's landmarks, by randomly pivoted Cholesky, against uniform ones: the error beside the exact solver."""

from typing import Any

import numpy as np
import scipy.sparse as sp

import kcov

from . import harm, synthetic, tasks

SEEDS = range(5)


def sorted_clusters() -> tuple[np.ndarray, np.ndarray]:
    """Thirty clusters whose sizes fall from 1,000 rows to 10, one after another."""
    random, sizes = np.random.default_rng(0), np.geomspace(1000, 10, 30).astype(int)
    centres = np.repeat(random.normal(size=(30, 16)), sizes, axis=0)
    return centres + random.normal(0, 0.1, centres.shape), 1.1 * centres + random.normal(
        0, 0.1, centres.shape
    )


def error(Xs: Any, Xt: Any, exact: np.ndarray, landmarks: Any, seed: int) -> float:
    """Of the target x source block of the invariant kernel, in the Frobenius norm."""
    Zs, Zt = kcov.KOT(10, solver="landmarks", landmarks=landmarks, random_state=seed).fit_transform(Xs, Xt)
    return float(np.linalg.norm(Zt[::7] @ Zs.T - exact) / np.linalg.norm(exact))


def main() -> None:
    cases = {
        "sorted clusters": (sorted_clusters(), 128),
        "Gaussian mixture, 8 features": ([synthetic.rows(5000, 8, shifted=s) for s in (False, True)], 128),
        "blurred digits": (harm.blurred_digits(0)[::2], 256),
        "COIL20": (tasks.coil()[::2], 256),
        "Comp vs Rec": (tasks.comp_vs_rec()[::2], 1024),
    }
    print("| data | landmarks | pivoted Cholesky | uniform |\n|---|---|---|---|")
    for name, ((Xs, Xt), count) in cases.items():
        Zs, Zt = kcov.KOT(10, solver="exact").fit_transform(Xs, Xt)
        exact, pooled = Zt[::7] @ Zs.T, sp.vstack([Xs, Xt]) if sp.issparse(Xs) else np.vstack([Xs, Xt])
        uniform = (pooled[np.random.default_rng(seed).permutation(pooled.shape[0])[:count]] for seed in SEEDS)
        ours = np.mean([error(Xs, Xt, exact, count, seed) for seed in SEEDS])
        theirs = np.mean([error(Xs, Xt, exact, rows, 0) for rows in uniform])
        print(f"| {name} | {count} | {ours:.2g} | {theirs:.2g} |")


if __name__ == "__main__":
    main()

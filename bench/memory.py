"""Whether max_memory is kept on large inputs, and how time and memory grow with N.

Each figure is the rise in peak resident size of a fresh process, less the outputs and the model.
"""

import argparse
import pickle
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from sklearn.metrics.pairwise import rbf_kernel

import kcov

from . import synthetic
from .measure import in_fresh_process, run_once

LANDMARK_ROWS = (10_000, 30_000, 100_000, 300_000, 1_000_000)
EXACT_ROWS = (2_500, 5_000, 10_000, 20_000)


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    note: str = ""


def _model(name: str, **settings: Any) -> Any:
    return kcov.KWC(**settings) if name == "KWC" else kcov.KOT(covariance=name.split()[1], **settings)


def _cost(model: Any, work: Any) -> tuple[Cost, Any]:
    seconds, rise, outputs = run_once(work)
    return Cost(seconds, (rise - len(pickle.dumps(model)) - sum(Z.nbytes for Z in outputs)) / 1e6), outputs


def worst_residual(model: Any, X: np.ndarray, scores: np.ndarray) -> float:
    """Of C v = l v, relative to l, with scikit-learn's kernel."""
    vectors = scores - scores.mean(axis=0)
    products = np.vstack(
        [rbf_kernel(part, X, gamma=model.gamma_) @ vectors for part in np.array_split(X, 500)]
    )
    residuals = (products - products.mean(axis=0)) / len(X) - vectors * model.eigenvalues_
    return float(
        np.max(np.linalg.norm(residuals, axis=0) / np.linalg.norm(vectors, axis=0) / model.eigenvalues_)
    )


def exact(name: str, count: int, budget: str, check: bool = True) -> Cost:
    Xs, Xt = (synthetic.rows(count, 32, shifted=shifted) for shifted in (False, True))
    model = _model(name, solver="exact", max_memory=budget)
    cost, outputs = _cost(model, lambda: model.fit_transform(Xs, Xt))
    return (
        cost._replace(note=f"eigen residuals below {worst_residual(model, Xt, outputs[1]):.0e}")
        if check
        else cost
    )


def _on_file(X: np.ndarray, path: Path) -> np.ndarray:
    np.save(path, X)
    X = np.load(path, mmap_mode="r")
    X.max()  # maps the file's pages, which are not kcov's memory
    return X


def mapped(name: str, count: int, budget: str) -> Cost:
    with tempfile.TemporaryDirectory() as folder:
        files = [
            _on_file(synthetic.rows(count, 64, np.float32, shifted), Path(folder, f"{shifted}.npy"))
            for shifted in (False, True)
        ]
        model = _model(name, solver="landmarks", max_memory=budget)
        return _cost(model, lambda: model.fit_transform(*files))[0]


def classifier(shift: str, count: int, budget: str) -> Cost:
    Xs, y = synthetic.rows(count, 64), synthetic.labels(count)
    Xt = synthetic.rows(count, 64, shifted=True) if shift == "shifted" else Xs[::-1]
    model = kcov.AlignedClassifier(max_memory=budget)
    cost, (predicted,) = _cost(model, lambda: [model.fit(Xs, y, Xt).predict(Xt)])
    accuracy = np.mean(predicted == (y if shift == "shifted" else y[::-1]))
    return cost._replace(note=f"adapted_ is {model.adapted_}, accuracy {accuracy:.1%}")


def five_sources(name: str, count: int, budget: str) -> Cost:
    """Each source has an offset of its own. The number to predict is a function of the rows as drawn."""
    Xs, Xt = (synthetic.rows(count, 64, np.float32, shifted) for shifted in (False, True))
    ys = yt = synthetic.labels(count)
    if name == "AlignedRegressor":
        ys, yt = (X[:, 0] + np.sin(X[:, 1]) for X in (Xs, (Xt[:, :2] - 0.3) / 1.2))
    groups = np.arange(count) * 5 // count
    Xs += np.random.default_rng(0).normal(0, 0.2, (5, 64)).astype(np.float32)[groups]
    with tempfile.TemporaryDirectory() as folder:
        Xs, Xt = _on_file(Xs, Path(folder, "source.npy")), _on_file(Xt, Path(folder, "target.npy"))
        model = getattr(kcov, name)(max_memory=budget)
        cost, _ = _cost(model, lambda: [model.fit(Xs, ys, Xt, source_groups=groups).predict(Xt)])
        return cost._replace(note=f"score {model.score(Xt[:20_000], yt[:20_000]):.3f}")


def narrow(name: str, count: int, budget: str) -> Cost:
    Xs, Xt = (synthetic.rows(count, 5, shifted=shifted) for shifted in (False, True))
    model = _model(name, max_memory=budget)
    return _cost(model, lambda: model.fit_transform(Xs, Xt))[0]


def batches(name: str, count: int, budget: str) -> Cost:
    """Twenty batches in random order, each with an offset of its own."""
    random, clean = np.random.default_rng(0), synthetic.rows(count, 50, np.float32)
    groups = random.integers(20, size=count)
    X = clean + random.normal(0, 0.5, (20, 50)).astype(np.float32)[groups]
    cost, (Z,) = _cost(None, lambda: [kcov.integrate(X, groups, max_memory=budget)])
    before, after = ((rows[:20_000] - clean[:20_000]).var(axis=0).sum() for rows in (X, Z))
    return cost._replace(note=f"{after / before:.1%} of the offsets' variance is left")


def budgets(only: str) -> None:
    runs = [
        ("exact, 32 features", exact, "KOT mle", 50_000, "512MB"),
        ("exact, 32 features", exact, "KWC", 20_000, "256MB"),
        *(
            ("landmarks, 64 float32 features, mapped", mapped, name, count, "256MB")
            for name in ("KWC", "KOT factor")
            for count in (100_000, 1_000_000)
        ),
        ("20 batches, 50 float32 features", batches, "integrate", 1_000_000, "512MB"),
        ("defaults, 5 features", narrow, "KOT factor", 400_000, "1GB"),
        *(
            ("AlignedClassifier, 64 features", classifier, s, 1_000_000, "1GB")
            for s in ("shifted", "no shift")
        ),
        *(
            ("five sources, 64 float32 features, mapped", five_sources, name, count, "512MB")
            for name in ("AlignedClassifier", "AlignedRegressor")
            for count in (100_000, 1_000_000)
        ),
    ]
    print("| run | case | rows per domain | max_memory | used | time | |\n" + "|---" * 7 + "|")
    seconds = {}
    for title, function, name, count, budget in (run for run in runs if only in f"{run[0]} {run[2]}"):
        cost = in_fresh_process(function, name, count, budget)
        seconds[title, name, count], notes = cost.seconds, [cost.note]
        if tenth := seconds.get((title, name, count // 10)):
            notes.append(f"{cost.seconds / tenth:.1f} times as long")
        figures = f"{cost.megabytes:.0f} MB | {cost.seconds:.1f} s | {'; '.join(filter(None, notes))}"
        print(f"| {title} | {name} | {count:,} | {budget} | {figures} |", flush=True)


def growth(path: str) -> None:
    curves = {
        "exact, 1GB": (EXACT_ROWS, lambda n: in_fresh_process(exact, "KOT mle", n, "1GB", False)),
        "exact, 128MB": (EXACT_ROWS, lambda n: in_fresh_process(exact, "KOT mle", n, "128MB", False)),
        "landmarks, 256MB": (LANDMARK_ROWS, lambda n: in_fresh_process(mapped, "KOT mle", n, "256MB")),
    }
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    time, memory = figure.subplots(1, 2)
    for label, (counts, measure) in curves.items():
        costs = [measure(count) for count in counts]
        print(
            label,
            *(f"{n:,}: {c.seconds:.2f} s, {c.megabytes:.0f} MB;" for n, c in zip(counts, costs, strict=True)),
        )
        time.loglog(counts, [cost.seconds for cost in costs], "o-", label=label)
        memory.semilogx(counts, [cost.megabytes for cost in costs], "o-")
    time.set(xlabel="rows per domain", ylabel="seconds")
    memory.set(xlabel="rows per domain", ylabel="working memory, MB", ylim=(0, None))
    time.legend(title="solver, max_memory")
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--picture", help="draw time and memory against N into this file, instead of the table"
    )
    parser.add_argument("--only", default="", help="the table's runs that have this text in their name")
    options = parser.parse_args()
    growth(options.picture) if options.picture else budgets(options.only)

"""Tables and plots of the paper's experiments."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from .experiments import KERNELS, SETTINGS, TCA_SIZES

Repeated = dict[str, dict[str, list[float]]]  # task -> method -> accuracy in each repeat


def _table(rows: list[list[str]]) -> str:
    lines = ["| " + " | ".join(row) + " |" for row in rows]
    return "\n".join([lines[0], "|---" * len(rows[0]) + "|", *lines[1:]])


def accuracy_table(whole: dict[str, list[dict[str, float]]]) -> str:
    methods = dict.fromkeys(method for results in whole.values() for method in results[0])
    rows = [["method", *(f"{name} ({len(whole[name])})" for name in SETTINGS)]]
    for method in methods:
        columns = ([result[method] for result in whole[name] if method in result] for name in SETTINGS)
        rows.append([method, *(f"{np.mean(column):.2f}" if column else "" for column in columns)])
    return _table(rows)


def _by_method(repeated: Repeated, kernel: str) -> dict[str, np.ndarray]:
    """Tasks x repeats for each method. TCA gets the size that does best over all tasks."""

    def stacked(method: str) -> np.ndarray:
        return np.array([results[f"{method}, {kernel}"] for results in repeated.values()])

    size = max(TCA_SIZES, key=lambda d: stacked(f"TCA {d}").mean())
    return {
        "SVM": stacked("SVM"),
        f"TCA (d = {size})": stacked(f"TCA {size}"),
        "KWC": stacked("KWC"),
        "KOT": stacked("KOT"),
    }


def _error(values: np.ndarray) -> np.ndarray:
    return values.std(axis=-1, ddof=1) / np.sqrt(values.shape[-1])


def out_of_sample_table(repeated: Repeated) -> str:
    rows = [["kernel", "method", *repeated, "mean ± s.e.", "over SVM", "over TCA"]]
    for kernel in KERNELS:
        methods = _by_method(repeated, kernel)
        baselines = list(methods.values())[:2]
        for name, values in methods.items():
            compared = [values] + [values - baseline for baseline in baselines if name in SETTINGS["Reuters"]]
            means = [f"{each.mean():.2f} ± {_error(each.mean(axis=0)):.2f}" for each in compared]
            rows.append(
                [kernel, name, *(f"{mean:.1f}" for mean in values.mean(axis=1)), *means, "", ""][
                    : len(rows[0])
                ]
            )
    return _table(rows)


def draw(repeated: Repeated, path: Path) -> None:
    figure = Figure(figsize=(10, 4), layout="constrained")
    for ax, kernel in zip(figure.subplots(1, 2, sharey=True), KERNELS, strict=True):
        for place, (name, values) in enumerate(_by_method(repeated, kernel).items()):
            positions = np.arange(len(repeated)) + (place - 1.5) / 6
            ax.errorbar(
                positions, values.mean(axis=1), _error(values), fmt="o", markersize=3, capsize=4, label=name
            )
        ax.set_xticks(
            range(len(repeated)),
            [name.replace("_vs_", " vs\n").replace("-", "\n") for name in repeated],
            fontsize=7,
        )
        ax.set(title=f"{kernel} kernel", ylabel="accuracy on unseen rows, % ± s.e.")
        ax.legend(fontsize="small")
    figure.savefig(path, dpi=90)

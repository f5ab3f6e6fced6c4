"""AlignedClassifier beside a plain SVM where alignment could do harm. The shifts here are simulated."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from scipy.ndimage import gaussian_filter
from sklearn.datasets import load_digits, make_classification
from sklearn.svm import SVC

import kcov

from .tasks import Task, reuters


def _halves(X: np.ndarray, y: np.ndarray, seed: int) -> Task:
    source, target = np.array_split(np.random.default_rng(seed).permutation(len(y)), 2)
    return Task(X[source], y[source], X[target], y[target])


def _thinned(task: Task, shares: Sequence[float], seed: int) -> Task:
    """Keep a share of each class in the target."""
    random, kept = np.random.default_rng(seed), []
    for label, share in zip(np.unique(task.y_target), shares, strict=True):
        members = random.permutation(np.flatnonzero(task.y_target == label))
        kept.extend(members[: round(share * len(members))])
    return task._replace(X_target=task.X_target[kept], y_target=task.y_target[kept])


def digits(shares: Sequence[float], seed: int) -> Task:
    return _thinned(_halves(*load_digits(return_X_y=True), seed), shares, seed)


def blurred_digits(seed: int) -> Task:
    task = digits([1] * 10, seed)
    blurred = gaussian_filter(task.X_target.reshape(-1, 8, 8), (0, 0.9, 0.9)).reshape(-1, 64)
    return task._replace(X_target=0.6 * blurred + 3)


def clusters(seed: int) -> Task:
    return _halves(
        *make_classification(2000, 30, n_informative=15, n_clusters_per_class=4, random_state=seed), seed
    )


def skewed_reuters(majority: int, seed: int) -> Task:
    task = reuters("org_vs_people")
    share = np.sum(task.y_target == majority) / 9 / np.sum(task.y_target != majority)
    return _thinned(task, [1, share] if majority == -1 else [share, 1], seed)


WITHOUT_SHIFT: dict[str, Callable[[int], Task]] = {
    "digits": partial(digits, [1] * 10),
    "digits, classes 0 to 2 and 15% of the rest": partial(digits, [1] * 3 + [0.15] * 7),
    "digits, classes 0 to 3": partial(digits, [1] * 4 + [0] * 6),
    "make_classification": clusters,
}
WITH_SHIFT: dict[str, Callable[[int], Task]] = {
    "digits, blurred and faded": blurred_digits,
    "Reuters org vs people, 90% label -1": partial(skewed_reuters, -1),
    "Reuters org vs people, 90% label 1": partial(skewed_reuters, 1),
}


def svm_accuracy(task: Task) -> float:
    """With the RBF kernel, kcov's default gamma and C = 10."""
    gamma = kcov.KOT(1, solver="landmarks", landmarks=8).fit(task.X_source, task.X_target).gamma_
    ss, ts = (kcov.kernel_matrix(X, task.X_source, gamma=gamma) for X in (task.X_source, task.X_target))
    return task.accuracy(SVC(kernel="precomputed", C=10).fit(ss, task.y_source).predict(ts))


def main() -> None:
    print("| target | plain SVM | AlignedClassifier | worst gap | aligned in |\n" + "|---" * 5 + "|")
    for name, build in (WITHOUT_SHIFT | WITH_SHIFT).items():
        runs = []
        for task in map(build, range(100, 110)):
            model = kcov.AlignedClassifier().fit(*task[:3])
            runs.append((svm_accuracy(task), task.accuracy(model.predict(task.X_target)), model.adapted_))
        plain, ours, adapted = np.array(runs).T
        accuracies = f"{plain.mean():.1f} | {ours.mean():.1f} | {min(ours - plain):+.1f}"
        print(f"| {name} | {accuracies} | {adapted.sum():.0f} of 10 |")


if __name__ == "__main__":
    main()

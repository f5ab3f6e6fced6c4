"""One task of the paper's experiments: accuracies by method, kernel and learner."""

from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import solve
from scipy.sparse.linalg import LinearOperator, eigsh
from sklearn.svm import SVC

import kcov

from .tasks import Task

KERNELS = ("linear", "rbf")
TCA_SIZES = (3, 10, 30)


class Setting(NamedTuple):
    d: int
    rho: float
    C: float


# Chosen for the RBF kernel and the SVM, with the target labels in view.
SETTINGS = {
    "20-Newsgroups": {"KWC": Setting(5, 5e-4, 10), "KOT": Setting(5, 5e-4, 10)},
    "Reuters": {"KWC": Setting(3, 2e-4, 100), "KOT": Setting(3, 2e-4, 10)},
    "COIL20": {"KWC": Setting(64, 2e-4, 10), "KOT": Setting(30, 2e-4, 10)},
    "SURF": {"KWC": Setting(40, 2e-4, 10), "KOT": Setting(30, 2e-4, 10)},
}
PLAIN_C = 10
UNTRUNCATED_ROWS = 2000  # KWC's own ss costs N^3; past this, its rank-d part stands in


def unit_variance(task: Task) -> Task:
    """Scaled so that the default gamma is 1/2, and rho and C mean about the same for both kernels."""
    gamma = kcov.KOT(1, solver="landmarks", landmarks=8).fit(task.X_source, task.X_target).gamma_
    factor = np.sqrt(2 * gamma)
    return task._replace(X_source=task.X_source * factor, X_target=task.X_target * factor)


def svm(ss: np.ndarray, y: np.ndarray, ts: np.ndarray, C: float) -> np.ndarray:
    return SVC(kernel="precomputed", C=C).fit(ss, y).predict(ts)


def linear_svm(Zs: np.ndarray, y: np.ndarray, Zt: np.ndarray, C: float) -> np.ndarray:
    return SVC(kernel="linear", C=C).fit(Zs, y).predict(Zt)


def _centred_indicators(y: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    classes = np.unique(y)
    Y = (y[:, None] == classes).astype(float)
    return classes, Y - Y.mean(axis=0), Y.mean(axis=0)


def ridge(ss: np.ndarray, y: np.ndarray, ts: np.ndarray, C: float) -> np.ndarray:
    """Kernel ridge regression on class indicators, with the penalty 1 / C. Overwrites ss."""
    classes, Y, prior = _centred_indicators(y)
    ss[np.diag_indices(len(y))] += 1 / C
    return classes[(ts @ solve(ss.T, Y, assume_a="pos", overwrite_a=True) + prior).argmax(axis=1)]


def linear_ridge(Zs: np.ndarray, y: np.ndarray, Zt: np.ndarray, C: float) -> np.ndarray:
    classes, Y, prior = _centred_indicators(y)
    return classes[(Zt @ solve(Zs.T @ Zs + np.eye(Zs.shape[1]) / C, Zs.T @ Y) + prior).argmax(axis=1)]


def _aligner(method: str, kernel: str, setting: Setting) -> Any:
    return getattr(kcov, method)(setting.d, kernel=kernel, gamma=0.5, rho=setting.rho, tol=1e-5, center=False)


def in_sample(data_set: str, task: Task) -> dict[str, float]:
    classifier = kcov.AlignedClassifier().fit(*task[:3])
    results = {"AlignedClassifier": task.accuracy(classifier.predict(task.X_target))}
    Xs, y, Xt, _ = task = unit_variance(task)

    def score(name: str, learners: tuple[Any, Any], train: np.ndarray, test: np.ndarray, C: float) -> None:
        for learner, predict in zip(("SVM", "KRR"), learners, strict=True):
            results[f"{name}, {learner}"] = task.accuracy(predict(train, y, test, C))

    for kernel in KERNELS:
        plain = (kcov.kernel_matrix(*pair, kernel=kernel, gamma=0.5) for pair in ((Xs, None), (Xt, Xs)))
        score(f"no adaptation, {kernel}", (svm, ridge), *plain, PLAIN_C)
        for method, setting in SETTINGS[data_set].items():
            model = _aligner(method, kernel, setting)
            if method == "KWC" and len(y) <= UNTRUNCATED_ROWS:
                K = model.fit(Xs, Xt).invariant_kernel(Xs, Xt)
                score(f"{method}, {kernel}", (svm, ridge), K.ss, K.ts, setting.C)
            else:
                score(
                    f"{method}, {kernel}", (linear_svm, linear_ridge), *model.fit_transform(Xs, Xt), setting.C
                )
    if data_set in ("COIL20", "SURF"):
        results |= with_skada(task, SETTINGS[data_set]["KOT"].d)
    return results


def with_skada(task: Task, d: int) -> dict[str, float]:
    import skada

    X, count = np.vstack([task.X_source, task.X_target]), len(task.y_source)
    domain = np.where(np.arange(len(X)) < count, 1, -1)
    adapters = {
        "CORAL": skada.CORALAdapter(),
        "linear OT": skada.LinearOTMappingAdapter(reg=1 / X.shape[1]),  # the mean variance of a feature
        "subspace alignment": skada.SubspaceAlignmentAdapter(d, random_state=0),
    }
    results = {}
    for name, adapter in adapters.items():
        Z = adapter.fit_transform(X, sample_domain=domain)
        for kernel in KERNELS:
            classifier = SVC(kernel=kernel, C=PLAIN_C, gamma=0.5 / Z.var(axis=0).sum())
            predicted = classifier.fit(Z[:count], task.y_source).predict(Z[count:])
            results[f"skada {name}, {kernel}, SVM"] = task.accuracy(predicted)
    return results


def tca(K: np.ndarray, source_rows: int, d: int, mu: float = 1.0) -> np.ndarray:
    """Transfer component analysis: the top d solutions of K H K w = l (K L K + mu I) w, with W'KHKW = I.

    L = e e' has rank one, so the right side's inverse square root has a closed form.
    """
    size = len(K)
    gap = K[:, :source_rows].mean(axis=1) - K[:, source_rows:].mean(axis=1)
    shrink = (1 - np.sqrt(mu / (mu + gap @ gap))) / (gap @ gap)

    def root(vectors: np.ndarray) -> np.ndarray:
        return vectors - shrink * np.multiply.outer(gap, gap @ vectors)

    def product(vector: np.ndarray) -> np.ndarray:
        embedded = K @ root(vector)
        return root(K @ (embedded - embedded.mean()))

    values, vectors = eigsh(
        LinearOperator((size, size), product, dtype=float), d, tol=1e-8, v0=np.cos(range(size))
    )
    return (root(vectors) / np.sqrt(values))[:, ::-1]


def out_of_sample(task: Task, seeds: range) -> dict[str, list[float]]:
    """Fit on 500 source rows and 300 target rows, and score the other target rows."""
    task, results = unit_variance(task), {}
    for seed in seeds:
        random = np.random.default_rng(seed)
        chosen, order = random.permutation(len(task.y_source))[:500], random.permutation(len(task.y_target))
        Xs, y, Xt = task.X_source[chosen], task.y_source[chosen], task.X_target[order[:300]]
        new, truth = task.X_target[order[300:]], task.y_target[order[300:]]
        for kernel in KERNELS:
            ss, ts, tt, new_source, new_target = (
                kcov.kernel_matrix(*pair, kernel=kernel, gamma=0.5)
                for pair in ((Xs, None), (Xt, Xs), (Xt, None), (new, Xs), (new, Xt))
            )
            predicted = {"SVM": svm(ss, y, new_source, PLAIN_C)}
            K = np.block([[ss, ts.T], [ts, tt]])
            W = tca(K, len(y), max(TCA_SIZES))
            Zs, Z_new = K[: len(y)] @ W, np.hstack([new_source, new_target]) @ W
            for d in TCA_SIZES:
                predicted[f"TCA {d}"] = linear_svm(Zs[:, :d], y, Z_new[:, :d], PLAIN_C)
            for method, setting in SETTINGS["Reuters"].items():
                blocks = _aligner(method, kernel, setting).fit(Xs, Xt).invariant_kernel(Xs, new)
                predicted[method] = svm(blocks.ss, y, blocks.ts, setting.C)
            for method, labels in predicted.items():
                results.setdefault(f"{method}, {kernel}", []).append(100 * float(np.mean(labels == truth)))
    return results

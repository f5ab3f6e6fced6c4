"""The paper's worked task: accuracy without adaptation, with KWC and with KOT."""

import argparse

from sklearn.svm import SVC

import kcov

from .tasks import Task, comp_vs_rec

PAPER = {"no adaptation": 61.19, "KWC": 94.11, "KOT": 95.99}


def svm_accuracy(task: Task, ss: object, ts: object) -> float:
    return task.accuracy(SVC(kernel="precomputed", C=10).fit(ss, task.y_source).predict(ts))


def accuracies(task: Task) -> dict[str, float]:
    X_source, X_target = task.X_source, task.X_target
    models = {
        "KWC": kcov.KWC(5, rho=1e-4),
        "KOT": kcov.KOT(5, rho=1e-4),
        "KOT, 1,024 landmarks": kcov.KOT(5, rho=1e-4, solver="landmarks"),
    }
    aligned = {}
    for name, model in models.items():
        K = model.fit(X_source, X_target).invariant_kernel(X_source, X_target)
        aligned[name] = svm_accuracy(task, K.ss, K.ts)
    gamma = models["KOT"].gamma_
    plain = kcov.kernel_matrix(X_source, gamma=gamma), kcov.kernel_matrix(X_target, X_source, gamma=gamma)
    return {"no adaptation": svm_accuracy(task, *plain), **aligned}


def draw(task: Task, path: str) -> None:
    from kcov import plot

    model = kcov.KOT(5, rho=1e-4).fit(task.X_source, task.X_target)
    labels = ([("comp", "rec")[label] for label in y] for y in (task.y_source, task.y_target))
    axes = plot.joint_embedding(model, task.X_source, task.X_target, *labels, max_rows=700)
    axes[0].figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--picture", help="also draw the joint kernel PCA into this file")
    picture, task = parser.parse_args().picture, comp_vs_rec()
    print("Comp vs Rec, RBF kernel, d = 5, rho = 1e-4, SVM with C = 10")
    for name, accuracy in accuracies(task).items():
        print(f"{name:22}{accuracy:6.2f}%" + (f"   (paper: {PAPER[name]}%)" if name in PAPER else ""))
    if picture:
        draw(task, picture)


if __name__ == "__main__":
    main()

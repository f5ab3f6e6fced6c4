"""What only pickle can keep. Run this with a new folder's path to write the fixtures of a release."""

import pickle
import sys
from functools import partial
from pathlib import Path

import joblib
import numpy as np
import saved_models
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import NotedKOT, domains, shared_edges

import kcov
import kcov.sklearn

Xs, Xt = domains(24, 20, 4)
X, DOMAIN = np.vstack([Xs, 2 * Xt + 1]), np.repeat([1, -1], [24, 20])
GRAPHS = [{"edges": set(np.flatnonzero(row).tolist())} for row in np.median(X, axis=0) < X]


def objects():
    y = np.append(Xs[:, 0] > np.median(Xs[:, 0]), np.zeros(20, bool))
    scaler = StandardScaler().fit(X)
    steps = {"kwc": kcov.sklearn.KWCAdapter(2), "kot": kcov.sklearn.KOTAdapter(2)}
    steps["classifier"] = kcov.sklearn.AlignedClassifier()
    steps["regressor"] = kcov.sklearn.AlignedRegressor(separate_sources=True)
    steps["corrector"] = kcov.sklearn.Corrector()
    blocks = kcov.KWC(2).fit(Xs, Xt).invariant_kernel(Xs[:3], Xt[:2])
    return {
        **saved_models.fitted_models(),
        "far": kcov.KOT(2, kernel="linear").fit(Xs, Xt + 1e4),
        "unfitted": kcov.KWC(2, gamma=0.5, random_state=np.random.default_rng(1)),
        "subclass": NotedKOT("a note").fit(Xs, Xt),
        "graphs": kcov.KWC(2, kernel=shared_edges).fit(GRAPHS[:24], GRAPHS[20:]),
        "own_function": kcov.KOT(2, kernel=partial(kcov.kernel_matrix, gamma=0.5)).fit(Xs, Xt),
        "blocks": blocks,
        "mmd": kcov.mmd(Xs, Xt),
        **{
            f"pipeline_{name}": make_pipeline(scaler, step.fit(scaler.transform(X), y, sample_domain=DOMAIN))
            for name, step in steps.items()
        },
    }


def behaviour(name, item):
    if name.startswith("pipeline"):
        method = {"pipeline_classifier": "predict_proba", "pipeline_regressor": "predict"}.get(
            name, "transform"
        )
        return {"target": getattr(item, method)(X)}
    if name == "unfitted":
        return {"repr": np.array(repr(item).split(" at ")[0]), "target": item.fit_transform(Xs, Xt)[1]}
    if name == "graphs":
        return {"source": item.transform(GRAPHS, "source")}
    if name == "own_function":
        return {"source": item.transform(X, "source")}
    if name == "blocks":
        return {"ss": item.ss, "ts": item.ts, "tt": item.tt}
    if name == "mmd":
        return {"result": np.array([item.statistic, item.pvalue])}
    return saved_models.behaviour(item) | ({"note": np.array(item.note)} if name == "subclass" else {})


if __name__ == "__main__":
    folder, items = Path(sys.argv[1]), objects()
    folder.mkdir(exist_ok=True)
    with open(folder / "objects.pickle", "xb") as file:
        pickle.dump(items, file)
    joblib.dump(items, folder / "objects.joblib")
    seen = {f"{name}.{key}": value for name in items for key, value in behaviour(name, items[name]).items()}
    np.savez_compressed(folder / "objects.expected.npz", **seen)

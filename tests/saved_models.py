"""One small model of each kind. Run this with a new folder's path to write the fixtures of a new format."""

import copy
import re
import sys
import warnings
from pathlib import Path

import numpy as np
import scipy.sparse as sp
from scipy.special import softmax
from support import assert_close, domains, letter_kernel, words

import kcov

UNITS = np.array([1, 100, 1, 0.01])
FRACTION = re.compile(r"-?\d+(?:\.\d+(?:e[-+]\d+)?|e[-+]\d+)")


def fitted_models():
    with warnings.catch_warnings(action="ignore", category=kcov.KcovWarning):  # so few rows leave doubt
        return _fitted_models()


def table(X):
    """Rows with a column of text and some missing cells."""
    kinds = np.where(X[:, 1] > 0.7, "tall", "short")
    return np.array([X[:, 0], kinds, np.where(X[:, 2] > 0.9, np.nan, X[:, 2]), X[:, 3]], object).T


def guesses(X):
    """A frozen classifier's probabilities."""
    return softmax(np.outer(X[:, 0] - 1.2, [-2, 2]), axis=1)


def _fitted_models():
    Xs, Xt = domains(24, 20, 4)
    y = np.where(Xs[:, 0] > np.median(Xs[:, 0]), "groß", "small")
    single = Xs.astype(np.float32), Xt.astype(np.float32)
    extras = {"source_groups": ["source", "other"] * 12, "X_labelled": Xt[:4], "y_labelled": Xt[:4, 0]}
    grouped = kcov.KWC(2, center=True).fit(Xs, Xt, source_groups=extras["source_groups"])
    streams = kcov.KOT(2, gamma=0.5), kcov.KWC(2, gamma=0.5, landmarks=Xt[:6], center=False)
    many, runs = domains(50, 2, 4)[0], np.arange(50) % 2
    sizes, tall = np.exp(many[:, 0]), many[:, 0] + many[:, 1] > 2
    return {
        "kwc": kcov.KWC(3).fit(Xs, Xt, source_weight=np.arange(24) % 3),
        "kwc_landmarks": kcov.KWC(2, kernel="laplacian", solver="landmarks", landmarks=Xt[:6]).fit(*single),
        "kot_sparse": kcov.KOT(3).fit(sp.csr_array(Xs * (Xs > 0.2)), sp.csr_array(Xt * (Xt > 0.2))),
        "kot_text": kcov.KOT(2, covariance="mle", kernel=letter_kernel).fit(
            words(9, "aabc"), words(8, "bcdd")
        ),
        "covariance": kcov.KernelCovariance(2, kernel="poly", degree=2, covariance="factor").fit(Xs),
        "classifier_aligned": kcov.AlignedClassifier().fit(Xs, y.astype(object), 2 * Xt + 1),
        "classifier_plain": kcov.AlignedClassifier().fit(Xs, y, Xs),
        "classifier_taught": kcov.AlignedClassifier().fit(
            Xs * UNITS, y, 2 * Xt * UNITS, **extras | {"y_labelled": y[:4]}
        ),
        "classifier_drifted": kcov.AlignedClassifier().fit(many, many[:, 0] > 1, 2 * many + 1),
        "kwc_groups": grouped.add_domain(2 * Xt, 3),
        "kot_stream_held": streams[0].partial_fit(Xs, "source").partial_fit(Xt),
        "kwc_stream_summed": streams[1].partial_fit(Xs, "source").partial_fit(Xt),
        "classifier_table": kcov.AlignedClassifier().fit(table(Xs), table(Xs)[:, 1], table(Xt)),
        "corrector": kcov.Corrector().fit(many, many * UNITS),
        "corrector_paired": kcov.Corrector().fit(Xs, Xs + Xs[:, ::-1] / 4, paired=True),
        "corrector_table": kcov.Corrector().fit(table(many), table(many * UNITS[::-1])),
        "regressor": kcov.AlignedRegressor().fit(Xs, Xs[:, 0], Xt, **extras),
        "regressor_adapted": kcov.AlignedRegressor()
        .fit(many, sizes, many)
        .adapt(many * UNITS, X_labelled=many[:4] * UNITS, y_labelled=sizes[:4]),
        "integrator": kcov.Integrator().fit(many + 2 * runs[:, None], runs).add_batch(2 * Xt, 2),
        "integrator_kept": kcov.Integrator().fit(many + runs[:, None], runs, keep=many[:, 0], reference=0),
        "monitor_classes": kcov.Monitor(task="classification").fit(many, tall, predictions=guesses(many)),
        "monitor_numbers": kcov.Monitor(task="regression").fit(many, many[:, 0], predictions=many.sum(1)),
    }


def load(path):
    return kcov.load(path, kernel=letter_kernel if "text" in path.stem else None)


def like_the_fitted(model, X):
    return table(X) if model._state.setup.layout.is_encoded else X


def refitted(model):
    """The results of a further fit on what a model keeps. A later release may improve these."""
    X = domains(30, 2, 4, seed=1)[0] * UNITS
    with warnings.catch_warnings(action="ignore", category=kcov.KcovWarning):
        if isinstance(model, kcov.AlignedClassifier | kcov.AlignedRegressor):
            later = model.adapt(X := like_the_fitted(model, X))
            return {"adapted": getattr(later, "predict_proba", later.predict)(X)}
        if isinstance(model, kcov.Integrator):
            keep = X[:, 0] if model._state.kept else None
            return {"added": copy.copy(model).add_batch(X, 9, keep=keep).transform(X, 9)}
        if isinstance(model, kcov.Monitor):
            is_classifier = model._state.classes is not None
            check = model.check(X, predictions=guesses(X) if is_classifier else X.sum(1))
            return {"expected": np.array(check.expected), "reference": np.array(check.reference)}
    return {}


def behaviour(model):
    """What a user can read from a model on fixed rows, which no later release may change."""
    X = np.sqrt(np.arange(12.0)).reshape(3, 4) / 3
    if callable(getattr(model, "kernel", None)):
        X = ["abba", "cd", "dddca"]
    X = like_the_fitted(model, X)
    names = [name for name in dir(model) if name.endswith("_") and name[0] != "_" and hasattr(model, name)]
    seen = {name: np.array(str(np.asarray(getattr(model, name)).tolist())) for name in names}
    if isinstance(model, kcov.AlignedClassifier):
        seen |= {domain: model.predict_proba(X, domain) for domain in ("source", "target")}
        try:
            seen |= {"novelty": model.novelty(X), "report": np.array(str(model.report()))}
            seen |= {"coordinates": model.transform(X, "source")}
        except ValueError as error:
            if "fitted by an earlier kcov" not in str(error):  # format 1 has none of these
                raise
    elif isinstance(model, kcov.AlignedRegressor):
        seen |= {domain: np.array(model.predict_interval(X, 0.5, domain)) for domain in ("source", "target")}
        seen |= {"novelty": model.novelty(X), "report": np.array(str(model.report()))}
    elif isinstance(model, kcov.Corrector):
        numbers = model.transform(X)[:, [0, 3] if X.dtype == object else slice(None)].astype(float)
        seen |= {"target": numbers, "report": np.array(str(model.report()))}
    elif isinstance(model, kcov.Integrator):
        seen["merged"] = model.transform(X, [0, 1, 1])
    elif isinstance(model, kcov.Monitor):
        seen["reference"] = refitted(model)["reference"]
    elif isinstance(model, kcov.KernelCovariance):
        seen["target"] = model.transform(X)
    else:
        blocks = model.invariant_kernel(X, X, source_groups="source")
        seen |= {domain: model.transform(X, domain) for domain in ("source", "target")}
        seen |= {"ss": blocks.ss, "ts": blocks.ts, "tt": blocks.tt}
    return seen


def assert_as_recorded(seen, recorded, tolerance):
    """Numbers within text may differ by round-off too: a stream is solved anew, on this processor."""
    if recorded.dtype.kind != "U":
        assert_close(seen, recorded, tolerance)
        return
    assert FRACTION.split(str(seen)) == FRACTION.split(str(recorded))
    found, expected = (np.array(FRACTION.findall(str(text)), float) for text in (seen, recorded))
    np.testing.assert_allclose(found, expected, rtol=1e-9)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True)
    for name, model in fitted_models().items():
        model.save(folder / f"{name}.npz")
        np.savez_compressed(folder / f"{name}.expected.npz", **behaviour(model))

"""Large real tables as users hold them: frames with categories and missing cells. See docs/results.md."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import kcov

from .suite import Task

KINDS = ("large", "large-unshifted")
MOST_ROWS = 30_000


def tasks(path: Path, kind: str, most_pairs: int = 2, most_rows: int = MOST_ROWS) -> Iterator[Task]:
    file = np.load(path)
    X, y, domain = pd.DataFrame(file["X"].astype(float), columns=file["columns"]), file["y"], file["domain"]
    for name in X.columns[file["categorical"]] if "categorical" in file else ():
        X[name] = X[name].map("level {:.0f}".format, na_action="ignore").astype("category")
    rows = [np.flatnonzero(domain == name) for name in np.unique(domain)]
    if kind == "large":
        pairs = list(itertools.permutations(rows, 2))
        pairs = [pairs[place] for place in np.random.default_rng(0).permutation(len(pairs))[:most_pairs]]
    else:
        pairs = [(part[::2], part[1::2]) for part in [max(rows, key=len)]]
    for source, target in pairs:
        source, target = source[:most_rows], target[:most_rows]
        yield Task(X.iloc[source], y[source], X.iloc[target], y[target], bool(file["regression"]), False)


def fitted_kcov(task: Task) -> Any:
    """A fresh fit with the defaults, which reuses no earlier task's source."""
    learner = kcov.AlignedRegressor() if task.regression else kcov.AlignedClassifier()
    return learner.fit(task.X_source, task.y_source, task.X_target)


def with_kcov(task: Task) -> np.ndarray:
    return fitted_kcov(task).predict(task.X_target)


def boosted(task: Task) -> object:
    model = HistGradientBoostingRegressor if task.regression else HistGradientBoostingClassifier
    return model(random_state=0).fit(task.X_source, task.y_source)


def linear(task: Task) -> object:
    columns = make_column_transformer(
        (
            OneHotEncoder(handle_unknown="ignore", max_categories=24),
            make_column_selector(dtype_include="category"),
        ),
        remainder=make_pipeline(SimpleImputer(strategy="median", add_indicator=True), StandardScaler()),
    )
    model = Ridge() if task.regression else LogisticRegression(C=0.1, max_iter=300)
    return make_pipeline(columns, model).fit(task.X_source, task.y_source)


BASELINES = {
    fit.__name__: lambda task, fit=fit: fit(task).predict(task.X_target) for fit in (boosted, linear)
}

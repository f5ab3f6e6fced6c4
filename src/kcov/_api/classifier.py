"""A classifier for a shifted, unlabelled target that needs no tuning. docs/classifier.md has the recipe."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from .._learning.classification import Classification
from .._learning.discriminant import softmax
from .._learning.training import Training
from .._operators.maps import Readout
from .._rows import foreign, tensors
from .._rows.labels import encode_labels
from .._runtime import checks
from .._typing import Array, Data
from .model import Model
from .settings import pose


@dataclass(eq=False, repr=False, kw_only=True)
class AlignedClassifier(Model[Classification]):
    """Learns from a labelled source and predicts on an unlabelled target, with nothing to tune.

    It tests whether the domains differ by more than their class mix. If so it aligns them and classifies
    in the aligned space; if not it uses kernel ridge regression on the rows as they are.

    Parameters
    ----------
    method : {"kot", "kwc"}, default "kot"
        The map between the covariances on the target's axes.
    refine : bool, default True
        Refit on the target under the classifier's own soft labels.
    {settings}
    """

    method: str = "kot"
    refine: bool = True

    _state_type = Classification

    @property
    def classes_(self) -> Array:
        """The sorted labels, in the order of the columns of `predict_proba`."""
        return self._fitted.classes.copy()

    @property
    def adapted_(self) -> bool:
        """True if the domains were aligned, and False if the plain kernel classifier is in use."""
        return bool(self._fitted.decision.rungs) or self._fitted.translation is not None

    @property
    def shift_pvalue_(self) -> float:
        """Of "the target is a mixture of the source's classes". Its least value, 0.01, counts as a shift."""
        return self._fitted.shift_pvalue

    @property
    def shift_ratios_(self) -> Array:
        """That mixture's misfit in the first and in the second moments, over sampling noise. 1 is none."""
        return self._fitted.shift_ratios.copy()

    @property
    def target_mix_(self) -> Array:
        """The estimated share of each of `classes_` in the target."""
        return self._fitted.decision.target_mix.copy()

    def fit(self, X_source: Data, y_source: Data, X_target: Data) -> Self:
        """Learn from the source's labels and the rows of both domains.

        Parameters
        ----------
        X_source, X_target : rows
            Tables of rows by features, or any sequences of samples for a callable kernel.
        y_source : array of shape (rows,)
            Numbers, text or booleans.
        """
        method, refine = (
            checks.one_of(self.method, "method", ("kot", "kwc")),
            checks.flag(self.refine, "refine"),
        )
        data = {"X_source": X_source, "X_target": X_target}
        request = pose(self, data, {"source_weight": None, "target_weight": None})
        classes, codes = encode_labels(y_source, request.domains[0].count)
        with request.job:
            self._state = Training(request, codes, len(classes)).run(method, refine, classes)
        return self

    def predict_proba(self, X: Data, domain: str = "target") -> Data:
        """Probabilities, of shape (rows, classes). A row's result does not depend on the other rows.

        Parameters
        ----------
        X : rows
            A Dask array gives a lazy result.
        domain : {"target", "source"}, default "target"
            Where the rows come from.
        """
        fitted = self._fitted
        return self._read_out(fitted, X, domain, softmax, len(fitted.classes))

    def predict(self, X: Data, domain: str = "target") -> Data:
        """The likeliest label of each row. Takes the arguments of `predict_proba`."""
        fitted = self._fitted
        classes, places = fitted.classes, self._read_out(fitted, X, domain, _likeliest, 1)
        if foreign.is_tensor(places):
            return tensors.delivered(
                classes[foreign.as_numpy(places)[:, 0].astype(np.intp)], str(places.device)
            )
        places = places[:, 0].astype(np.intp)
        return (
            classes[places]
            if isinstance(places, np.ndarray)
            else places.map_blocks(classes.take, meta=classes[:0])
        )

    def score(self, X: Data, y: Data, domain: str = "target") -> float:
        """The share of rows for which `predict` gives `y`."""
        predicted = foreign.as_numpy(self.predict(X, domain))
        y = foreign.as_numpy(y)
        if np.size(y) != len(predicted) or not len(predicted):
            raise ValueError(f"y has {np.size(y)} labels, but X has {len(predicted)} rows to score")
        return float(np.mean(predicted == np.ravel(y)))

    def _read_out(
        self, fitted: Classification, X: Data, domain: str, last: Callable[[Array], Array], width: int
    ) -> Data:
        logits = partial(fitted.decision.logits, checks.one_of(domain, "domain", ("source", "target")))
        readout = Readout(lambda values: last(logits(values)), width, 8 * len(fitted.classes))
        rows = fitted.setup.open(X, "X", fitted.translation if domain == "source" else None)
        return self._apply(replace(fitted.decision.scoring, readout=readout), rows)


def _likeliest(logits: Array) -> Array:
    return logits.argmax(axis=1)[:, None]

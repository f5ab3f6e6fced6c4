"""A classifier for a shifted, unlabelled target that needs no tuning. docs/classifier.md has the recipe."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from .._adapting.candidates import Choices
from .._adapting.classifying import Labels, adapted_classifier
from .._adapting.predictor import Classes, Domain, Predictor
from .._adapting.source import Outcome
from .._adapting.target import Target
from .._inputs import foreign, tensors
from .._inputs.labels import accuracy, indices_among, read_classes
from .._inputs.opening import with_weights
from .._inputs.rows import Rows
from .._operators.ops import Ops
from .._ridge.heads import log_softmax
from .._runtime import checks
from .._typing import Array, Data
from .learner import Learner, stored

_PICKED_AT_ONCE = 2**14  # rows


@dataclass(eq=False, repr=False, kw_only=True)
class AlignedClassifier(Learner):
    """A classifier that learns from labelled sources and predicts on a shifted target, with nothing to tune.

    It weighs hypotheses by evidence that needs no target labels. The rows may be measured as before, or a few
    columns, all columns or their covariance may have moved. Under each, the class mix may have moved too.

    Parameters
    ----------
    method : {"kot", "kwc"}, default "kot"
        The map between the covariances, under the hypothesis that they moved.
    refine : bool, default True
        Under that hypothesis, refit on the target with its own soft labels.
    target_mix : "auto", "same" or mapping, default "auto"
        The target's class mix: to be estimated, the source's, or each class's share. Only the shares'
        ratios count, and a class with no share is never predicted on the target.
    {settings}

    References
    ----------
    Zhang, Wang, Huang and Nehorai, "Aligning Infinite-Dimensional Covariance Matrices in Reproducing Kernel
    Hilbert Spaces for Domain Adaptation", CVPR 2018.

    Examples
    --------
    >>> import numpy as np, kcov
    >>> y = np.arange(400) % 2
    >>> X = np.random.default_rng(0).normal(size=(400, 3)) + 4 * y[:, None]
    >>> X_target = 2 * X[200:] + [9, -9, 0]
    >>> kcov.AlignedClassifier().fit(X[:200], y[:200], X_target).score(X_target, y[200:]) > 0.95
    True
    """

    method: str = "kot"
    refine: bool = True
    target_mix: str | Mapping[Any, float] = "auto"

    @property
    def _classes(self) -> Classes:
        return stored(self._fitted.classes, "a classifier")

    @property
    def classes_(self) -> Array:
        """The sorted labels, (classes,), in the order of the columns of `predict_proba`."""
        return self._classes.labels.copy()

    @property
    def adapted_(self) -> bool:
        """Whether the hypotheses that correct the target's rows have most of the weight."""
        return self._classes.adapted

    @property
    def shift_pvalue_(self) -> float:
        """The p-value of "the target is a mixture of the source's classes". Its least value is 0.01."""
        return self._classes.shift_pvalue

    @property
    def shift_ratios_(self) -> Array:
        """That mixture's misfit in the first and the second moments, (2,), where 1 is sampling noise."""
        return self._classes.shift_ratios.copy()

    @property
    def target_mix_(self) -> Array:
        """The estimated share of each of `classes_` in the target, (classes,)."""
        return self._classes.target_mix.copy()

    def _choices(self) -> Choices:
        method, refine = (
            checks.one_of(self.method, "method", ("kot", "kwc")),
            checks.flag(self.refine, "refine"),
        )
        return super()._choices()._replace(method=method, refine=refine)

    def _with_answers(self, rows: Rows, y: Data) -> tuple[Rows, Outcome]:
        classes, labels = read_classes(y, rows, "y_source")
        present = np.flatnonzero(np.bincount(labels, rows.weights))  # a class of no weight is in no source
        if len(present) < len(classes):
            labels = np.minimum(np.searchsorted(present, labels), len(present) - 1)
        return replace(rows, labels=labels), Outcome(len(present), False, classes, present)

    def _with_known(self, rows: Rows | None, y: Data, outcome: Outcome) -> tuple[Rows | None, Labels]:
        classes = outcome.classes
        if rows is not None:
            indices_among(classes, y, rows, "y_labelled")  # refuses another kind of label
            seen, labels = read_classes(y, rows, "y_labelled")
            _refuse_unlabelled(seen, classes)
            classes = classes if set(seen) <= set(classes) else np.union1d(classes, seen)
            rows = replace(rows, labels=_class_indices(classes, seen)[labels])
        indices = _class_indices(classes, outcome.classes[outcome.present])
        return rows, Labels(classes, indices, _known_mix(self.target_mix, classes))

    def _adapt(self, target: Target, known: Labels, choices: Choices) -> tuple[Predictor, list[str]]:
        return adapted_classifier(target, known, choices)

    def predict_proba(self, X: Data, domain: Data = "target") -> Data:
        """Each class's probability, (rows, classes). A row's result does not depend on the other rows.

        Parameters
        ----------
        X : rows
            A Dask array gives a lazy result.
        domain : "target", "source" or a source's name, default "target"
            Where the rows come from.
        """
        return self._from_logits(*self._open(X, domain), _probabilities)

    def decision_function(self, X: Data, domain: Data = "target") -> Data:
        """The logarithms of `predict_proba`, (rows, classes). For two, the second's log odds, (rows,)."""
        if len(self._classes.labels) == 2:
            return self._from_logits(*self._open(X, domain), _log_odds, width=1)[:, 0]
        return self._from_logits(*self._open(X, domain), log_softmax)

    def predict(self, X: Data, domain: Data = "target") -> Data:
        """The likeliest label of each row, (rows,). Takes the arguments of `predict_proba`."""
        (rows, chosen), classes = self._open(X, domain), self._classes.labels
        if rows.is_remote:
            indices = self._from_logits(rows, chosen, _likeliest, width=1)[:, 0].astype(np.intp)
            return indices.map_blocks(classes.take, meta=classes[:0])
        labels = self._picked(classes, rows, chosen)
        return labels if rows.device_name is None else tensors.delivered(labels, rows.device_name)

    def score(self, X: Data, y: Data, domain: Data = "target", *, sample_weight: Data = None) -> float:
        """The share of rows, by weight if given, for which `predict` gives `y`."""
        (rows, chosen), classes = self._open(X, domain), self._classes.labels
        weights = with_weights(rows, sample_weight, "sample_weight").weights
        indices = np.arange(len(classes), dtype=np.min_scalar_type(len(classes)))
        return accuracy(self._picked(indices, rows.streamed(), chosen), y, rows, weights, classes)

    def transform(self, X: Data, domain: Data = "target") -> Data:
        """The coordinates on the target's principal axes, (rows, axes), to which source rows are mapped."""
        rows, chosen = self._open(X, domain)
        return self._framed(self._evaluated(stored(chosen.coordinates, "transform"), rows, "transform"), rows)

    def _from_logits(
        self, rows: Rows, chosen: Domain, last: Callable[[Data, Ops], Data], **more: Any
    ) -> Data:
        return self._evaluated(chosen.scores, rows, "predict", last=last, **more)

    def _picked(self, choices: Array, rows: Rows, chosen: Domain) -> Array:
        """The entry of `choices` at each row's likeliest class, (rows,)."""
        if rows.count <= _PICKED_AT_ONCE or rows.device_name is not None:
            indices = foreign.as_numpy(self._from_logits(rows, chosen, _likeliest, width=1))
            return choices[indices[:, 0].astype(np.intp)]
        out = _Picks(choices, np.empty(rows.count, choices.dtype))
        self._from_logits(rows, chosen, _likeliest, width=1, out=out)
        return out.picked


class _Picks(NamedTuple):
    """The `out` of a pass, which turns class indices into labels as they come, to save their memory."""

    choices: Array
    picked: Array

    def __setitem__(self, part: slice, indices: Array) -> None:
        self.picked[part] = self.choices[indices[:, 0].astype(np.intp)]


def _class_indices(classes: Array, labels: Data) -> Array:
    known = {label: index for index, label in enumerate(classes)}
    return np.array([known.get(label, -1) for label in labels], np.intp)


def _known_mix(asked: Any, classes: Array) -> Array | None:
    """Each class's share in `target_mix`, (classes,). It is None for "auto", and empty for "same"."""
    if not hasattr(asked, "items"):
        if not isinstance(asked, str) or asked not in ("auto", "same"):
            raise ValueError(
                f'target_mix must be "auto", "same" or a mapping from class to share, but is {asked!r}'
            )
        return None if asked == "auto" else np.empty(0)
    given, mix = dict(asked.items()), np.zeros(len(classes))
    for (label, share), index in zip(given.items(), _class_indices(classes, given), strict=True):
        if index < 0:
            raise ValueError(
                f"target_mix has the class {label!r}, but the classes are {classes.tolist()!r:.200}"
            )
        mix[index] = checks.positive_number(share, f"target_mix[{label!r}]", or_zero=True)
    if not mix.any():
        raise ValueError("target_mix gives no class a share")
    mix /= mix.max()
    return mix / mix.sum()


def _refuse_unlabelled(labelled: Array, classes: Array) -> None:
    if -1 in labelled.tolist() and not any(label < 0 for label in classes.tolist()):
        raise ValueError(
            "y_labelled has -1, and no source label is negative. If it stands for an unknown label, leave "
            "those rows out of X_labelled and y_labelled"
        )


def _likeliest(logits: Data, ops: Ops) -> Data:
    return logits.argmax(1)[:, None]


def _probabilities(logits: Data, ops: Ops) -> Data:
    return ops.xp.exp(log_softmax(logits, ops))


def _log_odds(logits: Data, ops: Ops) -> Data:
    return logits[:, 1:] - logits[:, :1]

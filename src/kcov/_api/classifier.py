"""A classifier for a shifted, unlabelled target that needs no tuning. docs/classifier.md has the recipe."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._learning.classification import Classification, Insight
from .._learning.discriminant import softmax
from .._learning.novelty import Novelty
from .._learning.report import Findings, Report
from .._learning.samples import stepped
from .._learning.training import Training
from .._learning.vote import LastStep
from .._rows import foreign, tensors
from .._rows.labels import accuracy, places_among, read_classes
from .._rows.opening import with_weights
from .._rows.rows import Rows
from .._runtime import checks
from .._typing import Array, Data
from .learner import Learner, Posed, domain_number

_AT_ONCE = 2**14  # rows


@dataclass(eq=False, repr=False, kw_only=True)
class AlignedClassifier(Learner[Classification]):
    """Learns classes from labelled sources and predicts them on a target, with nothing to tune.

    It tests whether the domains differ by more than their class mix. If so it aligns them, as far as the
    evidence says that the features moved and not the mix. If not it uses kernel ridge regression.

    Parameters
    ----------
    method : {"kot", "kwc"}, default "kot"
        The map between the covariances on the target's axes.
    refine : bool, default True
        Refit on the target under the classifier's own soft labels.
    target_mix : "auto", "same" or mapping, default "auto"
        The target's class mix: to be estimated, the source's, or each class's share. Only the shares'
        ratios count, and a class with no share is never predicted on the target.
    {settings}
    """

    method: str = "kot"
    refine: bool = True
    target_mix: str | Mapping[Any, float] = "auto"

    _state_type = Classification

    @property
    def classes_(self) -> Array:
        """The sorted labels, in the order of the columns of `predict_proba`."""
        return self._fitted.classes.copy()

    @property
    def adapted_(self) -> bool:
        """True if the domains were aligned, and False if the plain kernel classifier is in use."""
        return self._fitted.adapted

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
        return self._fitted.target_mix.copy()

    def _learn(self, posed: Posed, y_source: Data, y_labelled: Data) -> tuple[Classification, Findings]:
        method = checks.one_of(self.method, "method", ("kot", "kwc"))
        refine = checks.flag(self.refine, "refine")
        request, names, labelled = posed
        source, target = request.domains
        classes, codes = read_classes(y_source, source, "y_source")
        if labelled is not None:
            places_among(classes, y_labelled, labelled, "y_labelled")  # refuses another kind of label
            own, own_codes = read_classes(y_labelled, labelled, "y_labelled")
            if not set(own) <= set(classes):
                before, classes = classes, np.union1d(classes, own)
                codes = classes.searchsorted(before)[codes]
            labelled = replace(labelled, labels=_places(classes, own)[own_codes]) if labelled.count else None
        mix = _known_mix(self.target_mix, classes)
        request = replace(request, domains=[replace(source, labels=codes), target])
        state = Training(request, classes, names, labelled, mix, method, refine, self.solver).run()
        assert state.insight is not None
        return state, state.insight.findings

    def predict_proba(self, X: Data, domain: Data = "target") -> Data:
        """Probabilities, of shape (rows, classes). A row's result does not depend on the other rows.

        Parameters
        ----------
        X : rows
            A Dask array gives a lazy result.
        domain : "target", "source" or a source's name, default "target"
            Where the rows come from.
        """
        return self._read_out(*self._open(X, domain), _PROBABILITIES, len(self._fitted.classes))

    def decision_function(self, X: Data, domain: Data = "target") -> Data:
        """The logarithms of `predict_proba`. For two classes, the second's log odds, of shape (rows,)."""
        if len(self._fitted.classes) == 2:
            return self._read_out(*self._open(X, domain), _LOG_ODDS, 1)[:, 0]
        return self._read_out(*self._open(X, domain), _LOGARITHMS, len(self._fitted.classes))

    def predict(self, X: Data, domain: Data = "target") -> Data:
        """The likeliest label of each row. Takes the arguments of `predict_proba`."""
        (rows, is_target), classes = self._open(X, domain), self._fitted.classes
        if rows.is_remote:
            places = self._read_out(rows, is_target, _LIKELIEST, 1)[:, 0].astype(np.intp)
            return places.map_blocks(classes.take, meta=classes[:0])
        labels = self._picked(classes, rows, is_target)
        return labels if rows.home is None else tensors.delivered(labels, rows.home)

    def score(self, X: Data, y: Data, domain: Data = "target", *, sample_weight: Data = None) -> float:
        """The share of rows, by weight if given, for which `predict` gives `y`."""
        (rows, is_target), classes = self._open(X, domain), self._fitted.classes
        weights = with_weights(rows, sample_weight, "sample_weight").weights
        places = np.arange(len(classes), dtype=np.min_scalar_type(len(classes)))
        return accuracy(self._picked(places, rows.streamed(), is_target), y, rows, weights, classes)

    def transform(self, X: Data, domain: Data = "target") -> Data:
        """The aligned coordinates: on the target's principal axes, to which source rows are mapped."""
        insight, rows, is_target = self._insight("transform"), *self._open(X, domain)
        axes = insight.target_axes if is_target else insight.source_axes
        return self._framed(self._apply(axes.scoring, stepped(rows, axes.view)), rows)

    def novelty(self, X: Data, domain: Data = "target") -> Data:
        """A score for each row, higher for rows like no source class, and about 1 for a source's own."""
        insight, rows, is_target = self._insight("novelty"), *self._open(X, domain)
        novelty = insight.novelty if is_target else Novelty(insight.novelty.neighbours)
        with self._job(self._fitted.setup.kernel.function, rows) as job:
            return rows.map(novelty.scores, 1, job)[:, 0]

    def report(self) -> Report:
        """What moved, what was corrected, the target's class mix, and how far to trust the result."""
        fitted = self._fitted
        mix = dict(zip(fitted.classes.tolist(), fitted.target_mix.tolist(), strict=True))
        return self._insight("report").findings.report(fitted.names, mix)

    def _insight(self, method: str) -> Insight:
        if self._fitted.insight is None:
            raise ValueError(
                f"this model was fitted by an earlier kcov, and lacks what {method} needs: refit it"
            )
        return self._fitted.insight

    def _open(self, X: Data, domain: Data) -> tuple[Rows, bool]:
        number = domain_number(self._fitted.names, domain)
        return self._fitted.open(X, number), self._fitted.is_target(number)

    def _read_out(self, rows: Rows, is_target: bool, last: LastStep, width: int, out: Data = None) -> Data:
        """`last` on the logits of the rows."""
        vote = self._fitted.target if is_target else self._fitted.source
        job, domain = self._job(self._fitted.setup.kernel.function, rows), "target" if is_target else "source"
        if len(vote.members) > 1 or job.device is not None:
            with job:
                return rows.map(partial(vote.read_out, domain, last, width, out=out), width, job)
        scoring = vote.as_one_map(domain, last, width)
        rows = stepped(rows, vote.members[0].view)
        if out is None:
            return self._apply(scoring, rows)
        with job:
            return scoring.write(rows, job, out, "predict")

    def _picked(self, choices: Array, rows: Rows, is_target: bool) -> Array:
        """For each row, the choice that stands for its likeliest class."""
        if rows.count <= _AT_ONCE or rows.home is not None:
            places = foreign.as_numpy(self._read_out(rows, is_target, _LIKELIEST, 1))
            return choices[places[:, 0].astype(np.intp)]
        out = _Picks(choices, np.empty(rows.count, choices.dtype))
        self._read_out(rows, is_target, _LIKELIEST, 1, out)
        return out.picked


class _Picks(NamedTuple):
    """Takes the places of classes as they are found, so that no array of them all exists."""

    choices: Array
    picked: Array

    def __setitem__(self, part: slice, places: Array) -> None:
        self.picked[part] = self.choices[places[:, 0].astype(np.intp)]


def _places(classes: Array, labels: Data) -> Array:
    known = {label: place for place, label in enumerate(classes)}
    return np.array([known.get(label, -1) for label in labels], np.intp)


def _known_mix(asked: Any, classes: Array) -> Array | None:
    """None for "auto", empty for "same", and else each class's share."""
    if not hasattr(asked, "items"):
        if not isinstance(asked, str) or asked not in ("auto", "same"):
            raise ValueError(
                f'target_mix must be "auto", "same" or a mapping from class to share, but is {asked!r}'
            )
        return None if asked == "auto" else np.empty(0)
    given, mix = dict(asked.items()), np.zeros(len(classes))
    for (label, share), place in zip(given.items(), _places(classes, given), strict=True):
        if place < 0:
            raise ValueError(
                f"target_mix has the class {label!r}, but the classes are {classes.tolist()!r:.200}"
            )
        mix[place] = checks.positive_number(share, f"target_mix[{label!r}]", or_zero=True)
    if not mix.any():
        raise ValueError("target_mix gives no class a share")
    mix /= mix.max()
    return mix / mix.sum()


def _likeliest(logits: Array) -> Array:
    return logits.argmax(axis=1)[:, None]


def _log_softmax(logits: Array) -> Array:
    logits = logits - logits.max(axis=1, keepdims=True)
    return logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))


_PROBABILITIES = LastStep(softmax, lambda logits: logits.softmax(1))
_LOGARITHMS = LastStep(_log_softmax, lambda logits: logits.log_softmax(1))
_LOG_ODDS = LastStep(np.diff, lambda logits: logits.diff())
_LIKELIEST = LastStep(_likeliest, lambda logits: logits.argmax(1, keepdim=True))

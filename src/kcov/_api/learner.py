"""What the classifier and the regressor share: their settings, `fit`, `adapt`, `novelty` and `report`."""

import copy
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from .._adapting.candidates import Choices
from .._adapting.hypotheses import CORRECTIONS
from .._adapting.plan import adapting_memory
from .._adapting.predictor import Domain, Predictor
from .._adapting.report import Report
from .._adapting.source import Outcome, Source, learn_source
from .._adapting.target import Target
from .._inputs.encoding import warn_of_new_levels
from .._inputs.labels import with_groups
from .._inputs.opening import open_like, open_tables, with_weights
from .._inputs.rows import Rows
from .._methods.recipe import plain_name
from .._operators.validation import require_two_rows
from .._ridge.base import sized
from .._ridge.function import Function
from .._ridge.plan import base_memory
from .._ridge.samples import stored_alike
from .._runtime import checks
from .._runtime.errors import warn
from .._runtime.memory import MemoryEstimate, in_turn
from .._solvers.choice import require_with_advice
from .._solvers.request import Request
from .._typing import Data, KernelFunction, Result
from .model import Model
from .settings import SETTINGS_DOC, validate_request, with_settings

LEARNER_DOC = f"""\
correction : {{"auto", "none", "centre", "standardise"}}, default "auto"
        What the target's columns need: "none" if its rows were measured as the source's were, "centre" if
        the measurement has an offset, and "standardise" if it has a gain too. "auto" weighs the evidence.
    kernel : str or callable, default "auto"
        "auto" chooses among "rbf", "exponential" and "laplacian" on held-out rows, and adds a linear model.
        Any kernel of `kcov.KOT` may be given, and is then the only one.
    gamma : float, optional
        The scale of a named kernel, on the columns as they are. None chooses it, and the columns' scales.
    solver : {{"auto", "exact", "landmarks"}}, default "auto"
        "auto" is exact on a small source, and takes landmarks on a larger one.
    landmarks : "auto", int or rows, default "auto"
        For the landmark solver: how many to choose, or the rows themselves. "auto" adds them while they help.
    degree, coef0 : as for `kcov.KOT`
    {SETTINGS_DOC[SETTINGS_DOC.index("max_memory :") :]}"""


@dataclass(eq=False, repr=False, kw_only=True)
class Learner(Model[Predictor]):
    correction: str = "auto"
    kernel: str | KernelFunction = "auto"
    landmarks: Data = "auto"

    _state_type = Predictor

    def __init_subclass__(cls) -> None:
        cls.__doc__ = with_settings(cls.__doc__, LEARNER_DOC)
        super().__init_subclass__()

    @classmethod
    def _can_hold(cls, state: Predictor) -> bool:
        return (state.classes is not None) == hasattr(cls, "predict_proba")

    def fit(
        self,
        X_source: Data,
        y_source: Data,
        X_target: Data,
        *,
        source_weight: Data = None,
        target_weight: Data = None,
        source_groups: Data = None,
        X_labelled: Data = None,
        y_labelled: Data = None,
    ) -> Self:
        """The model, fitted on the sources' rows and answers and on the target's rows.

        Parameters
        ----------
        X_source, X_target : rows
            Tables of rows by features, which may have missing cells and columns of text or categories.
            For a callable kernel, any sequences of samples.
        y_source : array with an entry for each row
            A class is a number, text or a boolean. A regressor takes a number, or a row of numbers.
        source_weight, target_weight : array of shape (rows,), optional
            Not negative. Only their ratios within a domain count.
        source_groups : array of shape (rows,), optional
            The name of each row's source.
        X_labelled, y_labelled : rows and their answers, optional
            Target rows whose answer is known. A class that no source has joins `classes_`.
        """
        tables = {"X_source": X_source, "X_target": X_target}
        request = self._request(tables, {"source_weight": source_weight, "target_weight": target_weight})
        request, _, sparse = stored_alike(request, None)
        rows, names = _grouped(request.domains[0], source_groups)
        rows, outcome = self._with_answers(rows, y_source)
        labelled, known = self._labelled(rows, outcome, X_labelled, y_labelled)
        choices = self._choices()
        later = adapting_memory(rows, request.target, labelled, outcome)
        with request.job:
            source = self._learn(replace(request, domains=[rows]), sparse, names, outcome, later)
            target = Target.of(source, replace(request, domains=[request.target]), labelled)
            warn_of_new_levels(request.target, rows)
            return self._with(*self._adapt(target, known, choices))

    def adapt(
        self, X_target: Data, *, target_weight: Data = None, X_labelled: Data = None, y_labelled: Data = None
    ) -> Self:
        """A new learner for another target, as `fit` would give it, without fitting the source again.

        This learner stays as it is. The source's rows are not needed, so it works after `kcov.load` too.

        Parameters
        ----------
        X_target, target_weight, X_labelled, y_labelled : as for `fit`
            Labelled rows of an earlier target are not carried over.
        """
        source = stored(self._fitted.source, "adapt")
        return copy.copy(self)._with(*self._adapted(source, X_target, target_weight, X_labelled, y_labelled))

    def _with(self, state: Predictor, warnings: list[str]) -> Self:
        for warning in warnings:  # first, so that one that is turned into an error changes nothing
            warn(warning)
        self._state = state
        return self

    def _learnt(self, X: Data, y: Data) -> Source:
        """The source's half of a fit."""
        request, _, sparse = stored_alike(self._request({"X": X}, {"weight": None}), None)
        rows, outcome = self._with_answers(request.domains[0], y)
        with request.job:
            return self._learn(replace(request, domains=[rows]), sparse, (), outcome, MemoryEstimate())

    def _adapted(
        self, source: Source, X: Data, weight: Data = None, X_labelled: Data = None, y_labelled: Data = None
    ) -> tuple[Predictor, list[str]]:
        """The target's half of a fit, and its warnings."""
        rows = with_weights(source.setup.open(X, "X_target"), weight, "target_weight")
        require_two_rows(rows)
        outcome, choices = source.outcome, self._choices()
        labelled, known = self._labelled(rows, outcome, X_labelled, y_labelled)
        job, seed = self._job(source.kernel.function, rows), checks.seed(self.random_state)
        job.require(adapting_memory(source.sample, rows, labelled, outcome), "adapting to X_target")
        with job:
            target = Target.of(
                source, Request(source.kernel, [rows], source.setup.solver, 1, None, seed, job), labelled
            )
            warn_of_new_levels(rows)
            return self._adapt(target, known, choices)

    def _request(self, tables: dict[str, Data], weights: dict[str, Data]) -> Request:
        """The checked settings and the opened tables, of which the first is the source."""
        resolved, auto_landmarks = copy.copy(self), _is_auto(self.landmarks)
        if _is_auto(self.kernel):
            resolved.kernel = "rbf"
        if auto_landmarks:
            resolved.landmarks = 1
        opened = all(isinstance(table, Rows) for table in tables.values())
        request = validate_request(
            resolved, tables, weights, (lambda own, _: [*own.values()]) if opened else open_tables
        )
        for rows in request.domains:
            require_two_rows(rows)
        return sized(request, self.solver, auto_landmarks)

    def _learn(
        self, request: Request, sparse: bool, names: tuple[Any, ...], outcome: Outcome, later: MemoryEstimate
    ) -> Source:
        """The fitted source. It is refused at once if it, or the `later` work, exceeds the budget."""
        auto, rows = _is_auto(self.kernel) and self.gamma is None, request.domains[0]

        def memory(**changes: Any) -> MemoryEstimate:
            return in_turn(base_memory(replace(request, **changes), rows, outcome.count, auto), later)

        require_with_advice(request, memory)
        choose = auto, _is_auto(self.landmarks)
        return learn_source(request, sparse, names, outcome, self._choices().correction, choose)

    def _labelled(self, like: Rows, outcome: Outcome, X: Data, y: Data) -> tuple[Rows | None, Any]:
        """The labelled rows, if there are any, and what `_adapt` needs to know of all the answers."""
        if (X is None) != (y is None):
            given, missing = ("X_labelled", "y_labelled")[:: 1 if y is None else -1]
            raise ValueError(f"{given} is given without {missing}: pass both or neither")
        rows = None if X is None else open_like(like.layout, X, "X_labelled")
        rows, known = self._with_known(rows, y, outcome)
        return rows if rows is not None and rows.count else None, known

    def _choices(self) -> Choices:
        return Choices(checks.one_of(self.correction, "correction", CORRECTIONS))

    def _with_answers(self, rows: Rows, y: Data) -> tuple[Rows, Outcome]:
        raise NotImplementedError

    def _with_known(self, rows: Rows | None, y: Data, outcome: Outcome) -> tuple[Rows | None, Any]:
        raise NotImplementedError

    def _adapt(self, target: Target, known: Any, choices: Choices) -> tuple[Predictor, list[str]]:
        raise NotImplementedError

    def novelty(self, X: Data, domain: Data = "target") -> Data:
        """A score for each row, (rows,): about 1 for a source's own, and higher for rows unlike those."""
        rows, chosen = self._open(X, domain)
        return self._evaluated(stored(chosen.novelty, "novelty"), rows, "novelty")[:, 0]

    def report(self) -> Report:
        """A `Report` of what moved, each hypothesis's weight, what was corrected, and how far to trust it."""
        fitted, mix = self._fitted, {}
        if fitted.classes is not None:
            mix = dict(zip(fitted.classes.labels.tolist(), fitted.classes.target_mix.tolist(), strict=True))
        return stored(fitted.diagnostics, "report").report(fitted.names, fitted.setup.layout.columns, mix)

    def _open(self, X: Data, domain: Data) -> tuple[Rows, Domain]:
        """New rows in the layout of the fit, and the fitted functions of their domain."""
        fitted = self._fitted
        chosen = fitted.domains[_domain_number(fitted.names, domain)]
        return fitted.setup.open(X, "X"), chosen

    def _evaluated(self, function: Function, rows: Rows, stage: str, **more: Any) -> Data:
        with self._job(self._fitted.setup.kernel.function, rows) as job:
            values = function.apply(rows, job, stage, **more)
        warn_of_new_levels(rows)
        return values


def _grouped(rows: Rows, groups: Data) -> tuple[Rows, tuple[Any, ...]]:
    """The rows with each one's source, and the sources' names."""
    if groups is None:
        return rows, ()
    names, rows = with_groups(rows, groups, "source_groups")
    return rows, tuple(plain_name(name, "source_groups") for name in names)


def _is_auto(setting: object) -> bool:
    return isinstance(setting, str) and setting == "auto"


def stored(part: Result | None, method: str) -> Result:
    """A part of a fitted learner, which an earlier format may lack."""
    if part is None:
        raise ValueError(f"this model was fitted by an earlier kcov, and lacks what {method} needs: refit it")
    return part


def _domain_number(names: tuple[Any, ...], domain: Any) -> int:
    """The index of a domain among the sources and, last, the target."""
    if not names:
        return int(checks.one_of(domain, "domain", ("source", "target")) == "target")
    known = (*names, "target")
    for index, name in enumerate(known):
        if np.ndim(domain) == 0 and name == domain:
            return index
    raise ValueError(f"domain must be one of {', '.join(map(repr, known))}, but is {domain!r}")

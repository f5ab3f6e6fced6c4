"""What the classifier and the regressor share: their settings, `fit`, `novelty` and `report`."""

import copy
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from .._adapting.predictor import Domain, Predictor
from .._adapting.report import Report
from .._inputs.labels import with_groups
from .._inputs.opening import open_like, open_tables
from .._inputs.rows import Rows
from .._learning.fitting import Fit
from .._learning.hypotheses import CORRECTIONS
from .._learning.ridge import EXACT_ROWS, landmarks_for
from .._learning.weights import slopes_of
from .._methods.recipe import plain_name
from .._operators.validation import require_two_rows
from .._ridge.function import Function
from .._runtime import checks
from .._runtime.errors import warn
from .._solvers.request import Request
from .._typing import Data, KernelFunction, Result
from .model import Model
from .settings import SETTINGS_DOC, validate_request, with_settings

LEARNER_DOC = f"""\
correction : {{"auto", "none", "centre", "standardise"}}, default "auto"
        What the target's columns need: "none" if its rows were measured as the source's were, "centre" if
        the measurement has an offset, and "standardise" if it has a gain too. "auto" weighs the evidence.
    kernel : str or callable, default "auto"
        "auto" chooses between "rbf" and "exponential" on held-out rows, and adds a linear model. Any kernel
        of `kcov.KOT` may be given, and is then the only one.
    gamma : float, optional
        The kernel's scale, on the columns as they are. None chooses it, and their scales, on held-out rows.
    solver : {{"auto", "exact", "landmarks"}}, default "auto"
        "auto" is exact up to {EXACT_ROWS:,} source rows.
    landmarks : "auto", int or rows, default "auto"
        For the landmark solver: how many to choose, or the rows themselves. "auto" grows with the source's
        rows, from 2,048 to 3,072.
    degree, coef0 : as for `kcov.KOT`
    {SETTINGS_DOC[SETTINGS_DOC.index("max_memory :") :]}"""


@dataclass(eq=False, repr=False, kw_only=True)
class Learner(Model[Predictor]):
    correction: str = "auto"
    kernel: str | KernelFunction = "auto"
    landmarks: Data = "auto"

    _state_type = Predictor
    _role: ClassVar[str]  # its key among the fitted slopes
    _kernel_of_gamma: ClassVar[str]  # the one that a given gamma belongs to, if none is named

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
        weights = {"source_weight": source_weight, "target_weight": target_weight}
        fit = self._prepared_fit(X_source, y_source, X_target, weights, source_groups, X_labelled, y_labelled)
        with fit.request.job:
            state, caution = fit.run(slopes_of(self._role))
        if caution is not None:
            warn(caution)
        self._state = state
        return self

    def _prepared_fit(
        self,
        X_source: Data,
        y_source: Data,
        X_target: Data,
        weights: dict[str, Data],
        source_groups: Data,
        X_labelled: Data,
        y_labelled: Data,
    ) -> Fit:
        """The fit, with its settings checked and its rows and answers opened."""
        if (X_labelled is None) != (y_labelled is None):
            given, missing = ("X_labelled", "y_labelled")[:: 1 if y_labelled is None else -1]
            raise ValueError(f"{given} is given without {missing}: pass both or neither")
        correction, resolved = checks.one_of(self.correction, "correction", CORRECTIONS), copy.copy(self)
        if auto := _is_auto(self.kernel):
            resolved.kernel = "rbf" if self.gamma is None else self._kernel_of_gamma
        if _is_auto(self.landmarks):
            resolved.landmarks = 1
        request = validate_request(
            resolved, {"X_source": X_source, "X_target": X_target}, weights, open_tables
        )
        (source, target), names = request.domains, ()
        if source_groups is not None:
            found, source = with_groups(source, source_groups, "source_groups")
            names = tuple(plain_name(name, "source_groups") for name in found)
        for rows in (source, target):
            require_two_rows(rows)
        if _is_auto(self.landmarks):
            request = replace(request, landmarks=landmarks_for(source.weighted_count))
        exact = self.solver == "exact" or (self.solver == "auto" and source.weighted_count <= EXACT_ROWS)
        request = replace(request, domains=[source, target], solver="exact" if exact else "landmarks")
        labelled = None if X_labelled is None else open_like(source.layout, X_labelled, "X_labelled")
        common = {"names": names, "correction": correction, "solver": self.solver}
        auto = auto and self.gamma is None
        return self._with_answers(request, labelled, y_source, y_labelled, auto_kernel=auto, **common)

    def _with_answers(
        self, request: Request, labelled: Rows | None, y_source: Data, y_labelled: Data, **common: Any
    ) -> Fit:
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
            return function.apply(rows, job, stage, **more)


def _is_auto(setting: object) -> bool:
    return isinstance(setting, str) and setting == "auto"


def stored(part: Result | None, method: str) -> Result:
    """A part of a fitted learner, which format 1 may lack."""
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

"""What the classifier and the regressor share: `fit`, and the names of the domains."""

from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from .._learning.report import Findings
from .._methods.recipe import plain_name
from .._operators.survey import require_two_rows
from .._rows.labels import read_groups
from .._rows.opening import open_like
from .._rows.rows import Rows
from .._runtime import checks
from .._solvers.request import Request
from .._typing import Data
from .model import Model, State
from .settings import pose


class Posed(NamedTuple):
    request: Request  # its domains are all sources as one, with their `groups`, and the target
    names: tuple[Any, ...]  # of the sources, in the order of their numbers; none without source_groups
    labelled: Rows | None


class Learner(Model[State]):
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
        """Learn from the sources' answers and the rows of all domains.

        Parameters
        ----------
        X_source, X_target : rows
            Tables of rows by features, or any sequences of samples for a callable kernel.
        y_source : array with an entry for each row
            A class is a number, text or a boolean. A regressor takes a number, or a row of numbers.
        source_weight, target_weight : array of shape (rows,), optional
            Not negative. Only their ratios within a domain count.
        source_groups : array of shape (rows,), optional
            The name of each row's source.
        X_labelled, y_labelled : rows and their answers, optional
            Target rows whose answer is known. A class that no source has joins `classes_`.
        """
        if (X_labelled is None) != (y_labelled is None):
            given, missing = ("X_labelled", "y_labelled")[:: 1 if y_labelled is None else -1]
            raise ValueError(f"{given} is given without {missing}: pass both or neither")
        data = {"X_source": X_source, "X_target": X_target}
        request = pose(self, data, {"source_weight": source_weight, "target_weight": target_weight})
        (source, target), names = request.domains, ()
        if source_groups is not None:
            found, groups = read_groups(source_groups, source, "source_groups")
            names = tuple(plain_name(name, "source_groups") for name in found)
            source = replace(source, groups=groups.astype(np.min_scalar_type(len(names))))
        for rows in (source, target):
            require_two_rows(rows)
        labelled = None if X_labelled is None else open_like(source.layout, X_labelled, "X_labelled")
        posed = Posed(replace(request, domains=[source, target]), names, labelled)
        with request.job:
            state, findings = self._learn(posed, y_source, y_labelled)
        findings.warn_if_doubtful()
        self._state = state
        return self

    def _learn(self, posed: Posed, y_source: Data, y_labelled: Data) -> tuple[State, Findings]:
        raise NotImplementedError


def domain_number(names: tuple[Any, ...], domain: Any) -> int:
    """The place of a domain among the sources and, last, the target."""
    if not names:
        return int(checks.one_of(domain, "domain", ("source", "target")) == "target")
    known = (*names, "target")
    for place, name in enumerate(known):
        if np.ndim(domain) == 0 and name == domain:
            return place
    raise ValueError(f"domain must be one of {', '.join(map(repr, known))}, but is {domain!r}")

"""The learners of formats 2 and 3, converted to today's predictor. Other records did not change."""

from collections.abc import Callable
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from .._adapting.predictor import Classes, Domain, Predictor
from .._adapting.report import Diagnostics
from .._columns.steps import Affine, Interpolation, Steps, Winsorise
from .._ridge.function import Function, NearestRows, Term
from .._ridge.heads import Discriminant, Largest, Linear, MultiScale, NeighbourMean
from .._runtime.records import CLASSES
from .._typing import Array

# The constants that those releases predicted with.
_WINSORISED_BEYOND = 20  # widths of a column's trimmed range, beyond which a cell was winsorised
_NEAREST_SOURCE_ROWS = 5
_NEAREST_TARGET_ROWS, _TARGET_FADING = 3, 0.02


def classifier(**fields: Any) -> Predictor:
    old = SimpleNamespace(**dict.fromkeys(("translation", "drift", "ranks", "together", "insight")) | fields)
    names, insight, ranks = fields.get("names", ()), old.insight, _ranks(old.ranks)
    moved: Steps = ()
    if old.translation is not None:
        moved = (Affine.of(old.translation[0].astype(np.intp), 1.0, old.translation[1]),)

    def domain(steps: Steps, side: str) -> Domain:
        vote = getattr(old, side)
        scores = Function(sum((_terms(member, steps, side) for member in vote.members), ()), vote.bias)
        if insight is None:
            return Domain(scores)
        axes = getattr(insight, f"{side}_axes")
        coordinates = Function(_terms(axes, steps, side), np.zeros(axes.scoring.columns))
        if side == "source":
            return Domain(scores, _distance(insight.novelty.neighbours, steps), coordinates)
        return Domain(scores, _novelty(insight.novelty, steps), coordinates)

    sources = [
        domain(moved + ranks + _steps(old.together, index), "source") for index in range(len(names) or 1)
    ]
    return Predictor(
        old.setup,
        names,
        (*sources, domain(_steps(old.drift) + ranks, "target")),
        insight and _diagnostics(insight.findings),
        Classes(old.classes, old.target_mix, old.adapted, old.shift_pvalue, old.shift_ratios),
    )


def regressor(**fields: Any) -> Predictor:
    old = SimpleNamespace(**fields)
    standardised = Affine.of(old.correction.columns, old.scale, -old.centre * old.scale)

    def domain(index: int, members: Any, errors: Array) -> Domain:
        correction = _steps(old.correction, index)
        terms = tuple(Term((*correction, standardised), scoring) for scoring in members)
        novelty = _distance(old.neighbours, (correction[-1], standardised))
        return Domain(Function(terms, np.zeros(members[0].columns)), novelty, None, correction, errors)

    sources = [domain(index, old.source.members, old.source_errors) for index in range(len(old.names) or 1)]
    domains = *sources, domain(len(sources), old.target.members, old.labelled_errors)
    return Predictor(old.setup, old.names, domains, _diagnostics(old.findings), flat=old.flat)


def _steps(column_map: Any, domain: int = 0) -> Steps:
    if column_map is None:
        return ()
    affine = Affine(column_map.columns, column_map.scale, column_map.shift).for_group(domain)
    if column_map.bulk is None:
        return (affine,)
    width, at_once = np.diff(column_map.bulk, axis=0)[0], np.full(len(affine.columns), np.finfo(float).tiny)
    return Winsorise(
        affine.columns, column_map.bulk, np.where(width > 0, _WINSORISED_BEYOND * width, 1e300), at_once
    ), affine


def _ranks(ranks: Any) -> Steps:
    return () if ranks is None else (Interpolation(np.arange(len(ranks.knots)), ranks.knots, ranks.scores),)


def _terms(member: Any, steps: Steps, side: str) -> tuple[Term, ...]:
    term = Term(steps + _steps(member.view), member.scoring, weight=member.factor)
    scales = tuple(Discriminant(rung.stretch, Linear(rung.weights, rung.intercepts)) for rung in member.rungs)
    if not scales or side == "target":
        return (replace(term, heads=(MultiScale(scales),) if scales else ()),)
    # Each scale maps a source's coordinates in a way of its own.
    first = np.eye(member.scoring.columns)
    maps = (
        Linear(first[:, : len(r.stretch)] @ r.source_map, -r.source_mean @ r.source_map) for r in member.rungs
    )
    return tuple(
        replace(term, heads=(mapping, MultiScale((scale,))), weight=member.factor / len(scales))
        for mapping, scale in zip(maps, scales, strict=True)
    )


def _distance(neighbours: Any, steps: Steps) -> Function:
    body = NearestRows(neighbours.sample, _NEAREST_SOURCE_ROWS)
    return Function((Term(steps, body, weight=1 / neighbours.unit),), np.zeros(1))


def _novelty(novelty: Any, steps: Steps) -> Function:
    distance = _distance(novelty.neighbours, steps + _steps(novelty.view))
    if novelty.claims is None:
        return distance
    (claims,) = _terms(novelty.claims, steps, "target")
    terms = [*distance.terms, replace(claims, heads=(*claims.heads, Largest()), weight=-claims.weight)]
    if (around := getattr(novelty, "surroundings", None)) is not None:  # format 2 has none
        stretch = novelty.claims.rungs[-1].stretch
        head = NeighbourMean(stretch, around.points, around.scores, _NEAREST_TARGET_ROWS, _TARGET_FADING)
        terms.append(Term(steps, claims.body, (head,)))
    return Function(tuple(terms), np.full(1, float(novelty.usual)))


def _diagnostics(findings: Any) -> Diagnostics:
    return Diagnostics(findings.trust, findings.source_shares, text=(findings.moved, findings.corrected))


_PARTS = "ColumnMap Findings Insight Member Neighbours Novelty Predictor Ranks Rung Surroundings Vote"


def builders() -> dict[str, Callable[..., Any]]:
    """What builds each record of those formats, by its tag."""
    parts = dict.fromkeys(_PARTS.split(), SimpleNamespace)
    return {**CLASSES, **parts, "Classification": classifier, "Regression": regressor}

"""A learner's fit in words: its verdict, what moved, what was corrected, and its warnings."""

import json

import numpy as np

from .._typing import Array, Data
from .hypotheses import NOTHING
from .report import LOW_TRUST, NOTABLE, Diagnostics, column_name, listed
from .target import Target
from .weighing import Outlook, pruned

_SURE = 3  # standard errors, from which a class has gained or lost


def described(
    target: Target,
    outlook: Outlook,
    trust: float,
    shifted: bool = False,
    classes: Data = None,
    mixes: tuple[Array, Array] | None = None,
) -> tuple[Diagnostics, list[str]]:
    """The stored report and the warnings. `mixes` are the source's and the target's, over all `classes`."""
    source, names, weights = target.source, target.source.setup.layout.columns, pruned(outlook.weights)
    changes, details = (
        target.compared(outlook.leading.mix).largest(names) if source.profile.encode else ((), [])
    )
    corrected, aligned = (
        float(weights @ [getattr(own.hypothesis, trait) for own in outlook.candidates])
        for trait in ("corrects", "aligns")
    )
    shifted = shifted or bool(changes)
    unchanged = "no change, but for the class mix" if outlook.leading.hypothesis.new_mix else "no change"
    moved = ["The features differ." if shifted else f"The features show {unchanged}."]
    moved += [f"Most of all, {', '.join(changes)}."] * bool(changes)
    if mixes:
        moved += _of_mix(target, classes, *mixes) + _of_strays(target, outlook)
    moved += _of_columns("Left out, as an id or a count of the rows", source.profile.ids, names)
    weighed = dict.fromkeys((own.hypothesis.name for own in outlook.candidates), 0.0)
    for own, weight in zip(outlook.candidates, weights.tolist(), strict=True):
        weighed[own.hypothesis.name] += weight
    # Rows that differ, and need no correction, are another population.
    hypotheses = ("only the population moved" if shifted and own == NOTHING.name else own for own in weighed)
    diagnostics = Diagnostics(
        trust,
        source.source_shares,
        tuple(hypotheses),
        np.array(list(weighed.values())),
        outlook.doubt.size,
        outlook.unknown,
        corrected=corrected,
        text=(" ".join(moved), _corrections(target, corrected, aligned)),
        verdict=_verdict(outlook, trust, shifted, corrected, "an accuracy" if mixes else "an R²"),
        details=json.dumps(details),
    )
    return diagnostics, [*target.change.cautions(names), *filter(None, [outlook.warning(trust)])]


def _verdict(outlook: Outlook, trust: float, shifted: bool, corrected: float, score: str) -> str:
    if corrected > 0.5:
        finding = "The target seems measured otherwise than the source, and was corrected"
    elif shifted or outlook.leading.hypothesis.new_mix:
        finding = "The target seems measured like the source, but holds another population"
    else:
        finding = "The target looks like the source"
    if trust < LOW_TRUST or outlook.inversion:
        return f"{finding}, but do not rely on the predictions until labelled target rows confirm them."
    if outlook.doubt.warning:
        return f"{finding}, but it may be that {outlook.doubt.rival.reading}: label a few rows to settle it."
    if outlook.warning(trust):
        return f"{finding}, but {outlook.unknown:.0%} of its rows are like no source row: review those."
    return f"{finding}: use the predictions, and expect {score} of about {trust:.2f}."


def _of_mix(target: Target, classes: Data, before: Array, after: Array) -> list[str]:
    """The sentences on the classes that gained and lost beyond chance, the largest change first."""
    noise = sum(shares @ shares for shares in (target.shares, target.source.sampled.shares))
    middle, change, sentences = (before + after) / 2, after - before, []
    least = np.maximum(_SURE * np.sqrt(noise * middle * (1 - middle).clip(0)), NOTABLE * middle)
    for verb, gains in (("gained", change), ("lost", -change)):
        order = [k for k in np.argsort(-gains) if gains[k] > least[k]]
        if found := [f"{classes[k]} ({before[k]:.0%} to {after[k]:.0%})" for k in order]:
            sentences.append(f"Classes that {verb}: {listed(found)}.")
    return sentences or ["The class mix is the source's, within chance."]


def _of_strays(target: Target, outlook: Outlook) -> list[str]:
    """The sentence on the classes whose rows lie off the source, even after any correction."""
    outcome, labels = target.source.outcome, outlook.answers.argmax(axis=1)[target.sampled.subsample_indices]
    counts = np.bincount(labels, minlength=outcome.count)
    strays = np.bincount(labels, outlook.leading.placement.reach.off, outcome.count)
    moved = outcome.classes[outcome.present][2 * strays > counts + _SURE * np.sqrt(counts)]
    names = listed([str(own) for own in moved])
    return [f"Classes that moved, as most of their rows lie off the source: {names}."] * bool(len(moved))


def _of_columns(what: str, columns: Array, names: tuple[str, ...] | None) -> list[str]:
    return [f"{what}: {listed([column_name(own, names) for own in columns.tolist()])}."] * bool(len(columns))


def _corrections(target: Target, corrected: float, aligned: float) -> str:
    """What was done to the target's rows, and not to the source's."""
    change, names = target.change, target.source.setup.layout.columns
    done = [f"The target's columns were matched to the source's ({corrected:.0%})."] * bool(corrected)
    done += [f"Their covariances were aligned in feature space ({aligned:.0%})."] * bool(aligned)
    for reason, columns in (
        ("constant in the target only", change.stuck),
        ("wholly missing in one domain", change.absent),
        ("a flag in the source only", change.foreign),
        ("a count or a time of the rows", change.counters),
    ):
        done += _of_columns(f"Filled from the other columns, as {reason}", columns, names)
    return " ".join(done) or "Nothing."

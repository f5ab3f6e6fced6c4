"""The learners' evidence, and every number that turns it into weights and trust."""

import numpy as np

from .._typing import Array
from .aligned import Embedding
from .hypotheses import Candidate
from .target import Target
from .weighing import Outlook


def class_scores(target: Target, candidates: list[Candidate], embedding: Embedding) -> Array:
    if len(candidates) == 1:
        return np.zeros(1)
    plain = target.placed(()) if candidates[0].hypothesis.corrects else candidates[0].placement
    selection, mixture = np.exp(-plain.selection_misfit()), np.exp(-plain.misfit())
    agreement = np.array([embedding.neighbour_agreement(own.answers.argmax(axis=1)) for own in candidates])
    best = max([0, *(a for a, own in zip(agreement, candidates, strict=True) if not own.hypothesis.aligns)])
    scores = []
    for own, smooth in zip(candidates, agreement, strict=True):
        h, fits = own.hypothesis, np.exp(-own.placement.misfit(own.mix))
        score = -2 * own.placement.reach.unknown - 2 * h.corrects * selection + 3 * fits**4 - h.new_mix
        score += 2 * mixture * h.new_mix * (not h.corrects) + 10 * h.aligns * smooth**2 * max(
            smooth - best, 0
        )
        scores.append(score - 0.5 * h.aligns)
    return np.array(scores)


def number_scores(target: Target, candidates: list[Candidate]) -> Array:
    if len(candidates) == 1:
        return np.zeros(1)
    errors = [member.error + 1e-9 for member in target.source.members]
    selection = np.exp(-target.placed(()).selection_misfit())
    return np.array(
        [
            -3 * own.placement.reach.distance
            - 2 * np.log(errors[own.member])
            - 2 * selection * own.hypothesis.corrects
            for own in candidates
        ]
    )


def class_trust(target: Target, outlook: Outlook) -> float:
    source, held = target.source, target.source.held
    mix = target.shares @ outlook.answers + 1e-12
    right = (source.members[0].left_out + np.log(mix)).argmax(axis=1) == held.labels
    accuracy = (held.shares * (mix / source.prior)[held.labels]) @ right
    return float(np.clip(accuracy * (1 - outlook.doubt.size) * (1 - outlook.stray), 0, 1))


def number_trust(target: Target, outlook: Outlook) -> float:
    return float(max(0, 1 - target.source.noise.mean()) * (1 - outlook.doubt.size) * (1 - outlook.stray))

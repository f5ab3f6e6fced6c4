"""What a learner tells its user about a fit."""

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .._runtime.errors import warn
from .._typing import Array

LOW_TRUST = 0.5
_LISTED = 12  # classes or sources


@dataclass(frozen=True)
class Report:
    """What a learner found in its fit. It prints in plain words.

    Attributes
    ----------
    trust : float
        From 0 to 1: how far the predictions on the target can be relied on. Under 0.5, `fit` warns.
    moved : str
        How the target differs from the sources.
    corrected : str
        What the learner did about that.
    source_shares : dict
        Each source's share of the weight in the fit, by name. Empty without `source_groups`.
    target_mix : dict
        Each class's estimated share of the target. Empty for a regression.
    """

    trust: float
    moved: str
    corrected: str
    source_shares: Mapping[Any, float]
    target_mix: Mapping[Any, float]

    def __str__(self) -> str:
        parts = {
            "What moved": self.moved,
            "Corrected": self.corrected,
            "Sources": _listed(self.source_shares),
            "Target mix": _listed(self.target_mix),
            "Trust": f"{self.trust:.2f} of 1" + ", which is low" * (self.trust < LOW_TRUST),
        }
        return "\n".join(
            textwrap.fill(text, 100, initial_indent=f"{title}:".ljust(12), subsequent_indent=" " * 12)
            for title, text in parts.items()
            if text
        )


@dataclass(frozen=True, eq=False)
class Findings:
    """The part of a report that a fitted model keeps."""

    trust: float
    moved: str
    corrected: str
    source_shares: Array

    def report(self, names: Sequence[Any], target_mix: Mapping[Any, float] | None = None) -> Report:
        shares = dict(zip(names, self.source_shares.tolist(), strict=False))
        return Report(self.trust, self.moved, self.corrected, shares, target_mix or {})

    def warn_if_doubtful(self) -> None:
        if self.trust < LOW_TRUST:
            warn(
                f"trust in the predictions on the target is low ({self.trust:.2f} of 1): see report(). "
                "A few labelled target rows (X_labelled) help most"
            )

    def is_sound(self) -> bool:
        return 0 <= self.trust <= 1 and self.source_shares.ndim == 1


def _listed(shares: Mapping[Any, float]) -> str:
    """The largest, in their own order."""
    largest = sorted(shares, key=lambda name: -shares[name])[:_LISTED]
    shown = ", ".join(f"{name} {share:.0%}" for name, share in shares.items() if name in largest)
    return shown + f", and {len(shares) - _LISTED} more" * (len(shares) > _LISTED)

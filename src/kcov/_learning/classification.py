"""What the classifier's fit leaves behind."""

from dataclasses import dataclass

from .._rows.rows import Rows
from .._solvers.request import Setup
from .._typing import Array, Data
from .column_map import ColumnMap
from .novelty import Novelty
from .ranks import Ranks
from .report import Findings
from .samples import stepped
from .vote import Member, Vote


@dataclass(frozen=True, eq=False)
class Insight:
    """What serves beside the label. Models of format 1 have none."""

    source_axes: Member  # their values are the aligned coordinates
    target_axes: Member
    novelty: Novelty  # of target rows
    findings: Findings

    def is_sound(self) -> bool:
        return self.source_axes.scoring.columns == self.target_axes.scoring.columns


@dataclass(frozen=True, eq=False)
class Classification:
    setup: Setup
    classes: Data
    source: Vote
    target: Vote
    adapted: bool
    target_mix: Array
    shift_pvalue: float
    shift_ratios: Array
    translation: Array | None = None  # of the source, in format 1; see Rows
    names: Data = ()  # of the sources, as a tuple; empty without source_groups
    drift: ColumnMap | None = None  # on target rows, before the ranks
    ranks: Ranks | None = None
    together: ColumnMap | None = None  # takes each source to the pooled ones
    insight: Insight | None = None

    def is_target(self, domain: int) -> bool:
        return domain == max(1, len(self.names))

    def open(self, data: Data, domain: int) -> Rows:
        """New rows of a source or, last, of the target, as the members' views expect them."""
        if self.is_target(domain):
            return stepped(stepped(self.setup.open(data, "X"), self.drift), self.ranks)
        rows = stepped(self.setup.open(data, "X", self.translation), self.ranks)
        return stepped(rows, self.together and self.together.of(domain))

    def is_sound(self) -> bool:
        width, dense = self.setup.layout.width, self.setup.layout.storage == "dense"
        members, maps = [*self.source.members, *self.target.members], [self.drift, self.together]
        if self.insight:
            members += [self.insight.source_axes, self.insight.target_axes]
            maps.append(self.insight.novelty.view)
        columns = [view.columns for view in (*maps, *(member.view for member in members)) if view]
        return (
            self.source.bias.shape == self.target.bias.shape == self.target_mix.shape == self.classes.shape
            and len(self.source.members) == 1
            and self.shift_ratios.shape == (2,)
            and 0 < self.shift_pvalue <= 1
            and isinstance(self.names, tuple)
            and (self.together is None or len(self.together.scale) == len(self.names))
            and (self.drift is None or len(self.drift.scale) == 1)
            and (self.ranks is None or self.ranks.added == width)
            and all((own < width).all() and (len(own) == width or not dense) for own in columns)
        )

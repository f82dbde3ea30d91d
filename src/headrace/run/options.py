"""What the user asked of a run."""

from collections.abc import Callable
from dataclasses import replace

from headrace.classes import dataclass
from headrace.contract import Mode, Write
from headrace.tables import REPLACING


@dataclass(frozen=True)
class ReplayRange:
    """The range [start, end) of a replay. Each input reads the bounds in the type of its first watermark column."""

    start: str | None = None
    end: str | None = None
    missing: bool = False


@dataclass(frozen=True)
class RunOptions:
    """The flags that decide which rows a sink gets."""

    pushdown: bool = True
    full_refresh: bool = False
    allow_duplicates: bool = False
    replay: ReplayRange | None = None
    after_rebuild: bool = False
    """Whether an earlier sink of this run rebuilds the same table, so that this one adds to it."""
    repair: bool = False
    """Whether each row of the sink is to be compared with the pipeline's, whatever its state says."""
    follows: bool = False
    """Whether this run is one round of many, so that a log's position alone is worth a commit only now and then."""
    takes: Callable[[str], bool] | None = None
    """Says by its label whether a sink is loaded in this round. With None, each is."""
    complete_listings: dict[str | None, set[str]] | None = None
    """By replication, the tables at the last round in which none had gone. The rounds share it, and add to it."""
    dry_run: bool = False
    """Whether the reads are only planned, for `explain`."""

    def write_for(self, declared: Write) -> Write:
        """Return how a sink is written under these options."""
        if self.full_refresh and declared.mode not in REPLACING:
            declared = Write(Mode.REPLACE, (), declared.partition_by, None, declared.incremental)
        afresh = self.full_refresh or self.after_rebuild
        return replace(declared, afresh=afresh, evolves=declared.evolves or afresh)

"""A sink that is open, and what one commit is to write there."""

from dataclasses import replace

from headrace.classes import dataclass
from headrace.contract import ChangesRows, Sink, Write
from headrace.run.checkpoints import CheckpointStore
from headrace.run.options import RunOptions
from headrace.run.stream import Rows, RowSpill


@dataclass(frozen=True)
class OpenSink:
    """A sink that is ready to take rows."""

    name: str
    sink: Sink
    write: Write
    options: RunOptions
    store: CheckpointStore | None
    """None if the sink keeps no state."""


@dataclass(frozen=True)
class Delivery:
    """Rows, and the open sink whose write mode says what becomes of them."""

    sink: Sink
    rows: Rows
    deleted: Rows | None = None
    """The keys whose rows go first. If they are given, the sink `ChangesRows`."""
    even_if_empty: bool = True

    def spilled(self) -> "tuple[Delivery, int]":
        """Read the rows to disk, to be staged later. Also returns their number."""
        spill = RowSpill.of(self.rows)
        return replace(self, rows=spill.rows), spill.count

    def stage(self) -> tuple[list[object], int]:
        """Stage the rows. Returns the sink's tokens, and the number of rows, which is not counted for changes."""
        if self.deleted is None:
            return self.rows.stage(self.sink, even_if_empty=self.even_if_empty)
        assert isinstance(self.sink, ChangesRows)
        return [self.sink.stage_changes(self.rows.reader(), self.deleted.reader())], 0

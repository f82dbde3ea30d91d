"""The strategy that reads a range behind the mark again, or just the rows there that old filters dropped."""

from collections.abc import Iterator
from dataclasses import replace

from msgspec import structs

from headrace.errors import Diagnostic
from headrace.filters import FALSE, Filter
from headrace.run.checkpoints import StateChange
from headrace.run.delivery import OpenSink
from headrace.run.numbered_rows import NumberedRows, RowFilter
from headrace.run.options import ReplayRange
from headrace.run.strategies.protocol import NextState
from headrace.run.strategies.watermark import WatermarkStrategy
from headrace.run.watermarks.cursor import Advance, WatermarkCursor
from headrace.run.watermarks.filter_history import FilterHistory
from headrace.run.watermarks.ledger import SchemaChange
from headrace.run.watermarks.position import Position
from headrace.run.watermarks.stats import WatermarkStats
from headrace.state import transitions
from headrace.state.checkpoint import Region, StreamState
from headrace.state.marks import Mark


class ReplayStrategy(WatermarkStrategy):
    """Loads as a run by watermark does, with cursors that cover a given range and leave the mark alone."""

    def cursor(self, sink: OpenSink, position: Position) -> WatermarkCursor:
        assert sink.options.replay is not None
        return ReplayCursor(position, sink.options.replay)

    def acknowledge(self, sink: OpenSink, state: NextState) -> Iterator[Diagnostic]:
        return iter(())


class ReplayCursor(WatermarkCursor):
    """A cursor over the range of a replay."""

    moves_mark = False

    def __init__(self, position: Position, wanted: ReplayRange) -> None:
        super().__init__(position)
        self.limit = None
        start, end = self.bound(wanted.start), self.bound(wanted.end)
        self.region = Region(ceiling=self.state.marks if wanted.missing else None, start=start, end=end)
        self.history = FilterHistory(self) if wanted.missing else None
        if self.history:
            self.probes = self.history.probes

    def bound(self, text: str | None) -> Mark | None:
        """Parse a bound of the range as a value of the first watermark column."""
        return None if text is None else self.parse_mark(self.columns.names[0], text)

    @property
    def reach(self) -> Region:
        # A missing row must not replace a later one of its key, which a later chunk may hold.
        return structs.replace(self.region, end=None) if self.history and self.sink.is_keyed else self.region

    @property
    def needed_columns(self) -> set[str]:
        return super().needed_columns | (self.history.columns if self.history else set())

    @property
    def takes_every_row(self) -> bool:
        return False

    @property
    def sink_sees_latest(self) -> bool:
        return super().sink_sees_latest and not self.history

    def always_needed(self) -> Filter | None:
        return self.recorded(self.state) if self.appends and self.has_mark else FALSE

    def _next_state(self, stats: WatermarkStats) -> tuple[StreamState, int]:
        # A part that gave no row may be gone for now, and is then still to be replayed.
        ceiling = stats.marks if self.parts else transitions.highest([self.state.marks, stats.marks])
        region = structs.replace(self.region, ceiling=ceiling)
        return transitions.replayed(self.state, self.interval(region, stats.clock))

    def _is_blank(self, change: SchemaChange, after: StreamState) -> bool:
        return change.was_blank

    def _undelivered(self, numbered: NumberedRows, offered: RowFilter) -> RowFilter:
        return self.history.undelivered(numbered, offered) if self.history else offered

    def change(self, advance: Advance, rows_staged: int) -> StateChange | None:
        return super().change(advance, rows_staged) if self.has_mark else None

    def is_news(self, change: StateChange) -> bool:
        return True


def replay_region(wanted: ReplayRange, state: StreamState) -> Region:
    """Return the rows that a replay needs of a source whose schema is inferred. A bad bound is reported later."""
    kind = next(iter(state.columns.values()))
    # A later row of a key may lie past the end, and decides whether a missing one is still wanted.
    wanted = replace(wanted, end=None) if wanted.missing else wanted
    try:
        start, end = (None if text is None else Mark(kind, text) for text in (wanted.start, wanted.end))
    except ValueError:
        return Region()
    return Region(start=start, end=end)

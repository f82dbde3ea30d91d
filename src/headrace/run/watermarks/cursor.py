"""Decides which rows of an incremental input a sink gets, and where its mark moves."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from functools import partial

import pyarrow as pa
from msgspec import structs

from headrace.classes import dataclass
from headrace.contract import Mode
from headrace.contract.folders import FILE_PATH, ListsFiles
from headrace.engines.duckdb.engine import DuckDBEngine
from headrace.errors import Code, ProjectError, RunError
from headrace.filters import Filter, all_of, any_of
from headrace.plan.binding import within
from headrace.run.checkpoints import CheckpointStore, StateChange
from headrace.run.known_files import goes_by_file_time, may_pass_later, with_files, with_last_folder
from headrace.run.numbered_rows import NumberedRows, RowFilter
from headrace.run.watermarks.ledger import Ledger, SchemaChange
from headrace.run.watermarks.parts import PartFilters
from headrace.run.watermarks.position import Position
from headrace.run.watermarks.secret_filters import revealed, to_store
from headrace.run.watermarks.stats import WatermarkStats
from headrace.run.write_modes import recency
from headrace.sql.native import uses_clock
from headrace.sql.quoting import quote_names
from headrace.state import transitions
from headrace.state.arrow import decode_schema, encode_schema, mark_of
from headrace.state.checkpoint import Filters, LowerBound, ProcessedInterval, Region, StreamState
from headrace.state.marks import Mark


@dataclass(frozen=True)
class Advance:
    """The outcome of a read for one cursor."""

    rows: RowFilter
    """Picks the rows that the sink gets."""
    stats: WatermarkStats
    state: StreamState
    interval: int
    """The number, in `state.passes`, of the interval that covers this read."""


class WatermarkCursor:
    """One incremental input of one sink, for the length of a job."""

    moves_mark = True
    probes: tuple[tuple[str, str], ...] = ()
    """Named conditions in the database's dialect, whose value is needed for each row."""

    def __init__(self, position: Position) -> None:
        self.position, self.sink, self.input = position, position.sink, position.input
        self.columns = pa.schema((name, position.schema.field(name).type) for name in self.input.columns)
        self.parts = PartFilters(position.parts.column, self.columns) if position.parts else None
        self.appends = self.sink.write.mode == Mode.APPEND
        with _looking_back():
            state = transitions.resumed(
                position.state(), self.input.overlap, self.input.basis if self.appends else None, position.session.now
            )
        self.state = transitions.under(state, to_store(self.input.filters, position.session.pipeline.variables))
        """The stored state, as today's settings read it."""
        self.has_mark = self.state.floors is not None
        self.limit = self.input.limit
        self.region = Region(floors=self.state.floors)
        """The rows that the sink is offered."""
        self.ledger: Ledger | None = None
        self.folder: ListsFiles | None = None
        """The snapshot that is read, if it is one of files."""
        self._bases: list[int] = []
        """The column lists that the ledger's fingerprints of the rows in `reach` were made from."""

    def filters_of(self, interval: ProcessedInterval) -> Filters:
        """Return the filters that were in force over an interval, to be evaluated again."""
        variables = self.position.session.pipeline.variables
        return revealed(self.state.filters[interval.filters], self.input.filters, variables)

    def load_ledger(self, engine: DuckDBEngine, store: CheckpointStore) -> None:
        """Load the record of the overlap, if the sink appends."""
        if self.appends:
            stored = self.position.stored
            marks = self.columns.append(pa.field(self.parts.part, pa.string())) if self.parts else self.columns
            self.ledger = Ledger(engine, marks, store.entries(stored) if stored and self.has_mark else iter(()))
            self._bases = self.ledger.bases(self.rows(self.reach))

    def cut_off(self, last: Mark | None) -> None:
        """End the region at the last new row that the limit admits."""
        self.region = structs.replace(self.region, ceiling={self.columns.names[0]: last} if last else None)

    def parse_mark(self, column: str, text: str) -> Mark:
        """Parse a value that the user gave."""
        try:
            return Mark(self.state.columns[column], text)
        except ValueError as error:
            raise ProjectError(Code.USAGE, f"That is no value of '{column}': {error}.", "Correct it.") from error

    def rows(self, *regions: Region) -> Filter:
        """Return the filter for the rows in any of the regions."""
        return any_of(self.parts.within(region) if self.parts else within(region, self.columns) for region in regions)

    def past_the_mark(self) -> Filter:
        """Return the filter for the rows that are new for certain."""
        return self.rows(Region(floors={name: LowerBound(mark, False) for name, mark in self.state.marks.items()}))

    def recorded(self, state: StreamState) -> Filter:
        """Return the filter for the rows that the ledger of `state` has entries for."""
        return self.rows(Region(floors=state.floors), *state.disputed)

    @property
    def reach(self) -> Region:
        """The rows to read."""
        return self.region

    @property
    def needed_columns(self) -> set[str]:
        """The columns that the bookkeeping needs, whatever is used downstream."""
        needed = set(self.input.columns)
        if self.parts:
            needed.add(self.parts.part)
        if self.appends:
            needed.update(self.input.basis, *(self.state.bases[number] for number in self._bases))
        if self.appends and self._is_by_file_time:
            needed.add(FILE_PATH)
        if self._picks_latest:
            needed.update(self.input.filters.columns)
        return needed

    def always_needed(self) -> Filter | None:
        """Return the rows to read whatever the filters downstream say; None if that depends on the new mark."""
        return None

    @property
    def has_old_basis(self) -> bool:
        """Whether the overlap was recorded with other columns than today's."""
        return any(self.state.bases[number] != self.input.basis for number in self._bases)

    @property
    def takes_every_row(self) -> bool:
        """Whether rows can go to the sink as they are read."""
        return not (self._bases or self.limit or self._picks_latest or self.parts)

    @property
    def replaces_window(self) -> bool:
        """Whether the rows of this read take the place of the sink's rows in its window."""
        return self.sink.joint.replaces_window and self.has_mark and self.moves_mark

    @property
    def sink_sees_latest(self) -> bool:
        """Whether the sink gets all new rows of a key with their watermark, and so can pick the latest itself."""
        return bool(self.sink.latest_by)

    @property
    def _is_by_file_time(self) -> bool:
        return goes_by_file_time(self.input.columns, self.position.schema)

    @property
    def _picks_latest(self) -> bool:
        is_traced = self.input.keys is not None and not self.input.filters.opaque
        return self.sink.is_keyed and is_traced and not self.sink_sees_latest

    def moved(self, stats: WatermarkStats) -> StreamState:
        """Return the state with its mark moved to the greatest watermarks that were read."""
        horizons = {}
        if stats.horizon:
            zoned = (field.name for field in self.columns if getattr(field.type, "tz", None))
            horizons = dict.fromkeys(zoned, mark_of(pa.scalar(stats.horizon)))
        seen = stats.marks if self.parts else self.region.ceiling or stats.marks
        with _looking_back():
            return transitions.advanced(self.state, seen, self.input.overlap, horizons, self.position.session.now)

    def interval(self, region: Region, native_now: datetime | None) -> ProcessedInterval:
        """Return the record that today's filters have seen `region`, with the clocks that they use."""
        filters, dialect, now = self.input.filters, self.input.dialect, self.position.session.now
        asks = any(uses_clock(sql, "duckdb") for sql in (*filters.source, *filters.downstream))
        asks_natively = filters.native and dialect and uses_clock(filters.native, dialect)
        return ProcessedInterval(
            filters=self.state.current,
            region=region,
            is_replay=not self.moves_mark,
            clock=now.isoformat() if asks else None,
            native_clock=(native_now or now).isoformat() if asks_natively else None,
        )

    def advance(self, numbered: NumberedRows, stats: WatermarkStats) -> Advance:
        """Settle a finished read. `numbered` holds at least the rows that the next ledger records."""
        offered = RowFilter(self.rows(self.region))
        if self.parts:
            stats = structs.replace(stats, marks=self.parts.marks_in(numbered.rows(offered)))
        state, interval = self._next_state(stats)
        if self.input.source:
            state = structs.replace(state, schema=encode_schema(self.position.schema))
        if self.folder:
            state = self._with_folder(self.folder, state)
        if self.ledger:
            state = self._match(self.ledger, numbered, state)
        if self._picks_latest:
            offered = replace(offered, without=numbered.numbers(self._superseded(numbered)))
        return Advance(self._undelivered(numbered, offered), stats, state, interval)

    def change(self, advance: Advance, rows_staged: int) -> StateChange | None:
        """Return the change to commit; None while there is no mark, and no row to take one from."""
        if not (self.has_mark or advance.stats.rows):
            return None
        state = structs.replace(advance.state, barren=not rows_staged and (self.state.barren or not self.has_mark))
        if self.ledger is None:
            return StateChange(self.position.stored, state, lambda: iter(()))
        entries = partial(self.ledger.updated, state, self.recorded(state), advance.interval)
        return StateChange(self.position.stored, state, entries)

    def is_news(self, change: StateChange) -> bool:
        """Whether a change is worth a commit. One that only extends the processed intervals is not."""
        is_same = change.old and change.new and structs.replace(change.new, passes=change.old.passes) == change.old
        return not is_same or bool(self.ledger and self.ledger.has_news)

    def _next_state(self, stats: WatermarkStats) -> tuple[StreamState, int]:
        state = self.moved(stats)
        state = structs.replace(state, expressions={**state.expressions, **self.input.expressions})
        region = structs.replace(self.region, ceiling=state.marks)
        return transitions.with_interval(state, self.interval(region, stats.clock))

    def _with_folder(self, folder: ListsFiles, state: StreamState) -> StreamState:
        """Return the state with what the next run must know of the files that it will not open."""
        # After a limit, old folders may still have new rows.
        moves = self.moves_mark and not self.limit
        notes = with_last_folder(folder.notes(by_time=self._is_by_file_time), state.folder, moves=moves)
        state = structs.replace(state, folder=notes)
        if not self._is_by_file_time:
            return state
        files = folder.files()
        if self.ledger:
            self.ledger.attribute(files)
        if not self.moves_mark or may_pass_later(self.input, appends=self.appends):
            return state
        return with_files(state, files, next(iter((self.region.ceiling or {}).values()), None))

    def _match(self, ledger: Ledger, numbered: NumberedRows, after: StreamState) -> StreamState:
        """Pair the rows of the old and the new overlap with the ledger. Returns `after` with the schema to store."""
        session, stored = self.position.session, self.position.stored
        old = [transitions.overlap_of(self.state)] if self._bases else []
        rows = all_of([self.rows(self.region), any_of([self.rows(*old), self.recorded(after)])])
        read = session.graph.ancestry([self.position.source or self.sink.joint.name])
        sources = (session.storage.sources[name] for name in read if name in session.storage.sources)
        now = self.position.schema if self.input.source else numbered.schema
        change = SchemaChange(
            decode_schema(stored) if stored else now, now, all(s.is_altered_in_place for s in sources)
        )
        ledger.match(numbered, rows, self.state, self.state.bases.index(self.input.basis), self._bases, change)
        return structs.replace(after, schema=encode_schema(change.to_store(is_blank=self._is_blank(change, after))))

    def _is_blank(self, change: SchemaChange, after: StreamState) -> bool:
        return bool(self.ledger and self.ledger.is_blank(self.recorded(after)))

    def _undelivered(self, numbered: NumberedRows, offered: RowFilter) -> RowFilter:
        if self.ledger and self._bases:
            return replace(offered, without=numbered.numbers(self.ledger.known))
        return offered

    def _superseded(self, numbered: NumberedRows) -> str:
        """Return SQL for the rows that a later one of their key replaces. Those that a filter drops replace none."""
        keys = {f"__hr_key{number}": key.sql for number, key in enumerate(self.input.keys or ())}
        outputs = ", ".join([*(f"{sql} AS {name}" for name, sql in keys.items()), quote_names(self.input.columns)])
        kept = numbered.select(outputs, RowFilter(self.rows(self.reach)), self.input.filters.downstream)
        return f"SELECT * FROM {kept} QUALIFY {recency(', '.join(keys), self.input.columns)} > 1"


@contextmanager
def _looking_back() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        hint = "A look-back needs a column of times, or of text that spells them as 2025-01-31 10:00:00."
        raise RunError(Code.BAD_WATERMARK, f"The look-back cannot be taken from the mark: {error}.", hint) from error

"""One input of one sink, for the length of a run or of one chunk of a replay: what to read, and what to remember."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import pyarrow as pa
from msgspec.structs import replace

from headrace.contract import Mode
from headrace.errors import Code, Diagnostic, ProjectError, RunError, warning
from headrace.filters import Filter, any_of
from headrace.plan.sinks import IncrementalInput, SinkPlan
from headrace.plan.windows import within
from headrace.run.incremental.sighting import Sighting
from headrace.sql.clocks import uses_clock
from headrace.state import history
from headrace.state.checkpoint import ProcessedInterval, Region, StreamState
from headrace.state.marks import Mark


@dataclass(frozen=True)
class Replay:
    """One chunk. Its bounds are text, as each input reads them in the kind of its own first watermark column."""

    start: str | None = None
    end: str | None = None
    missing: bool = False


class Cursor:
    def __init__(
        self,
        delivery: SinkPlan,
        increment: IncrementalInput,
        columns: pa.Schema,
        track: StreamState,
        replay: Replay | None,
    ) -> None:
        self.delivery = delivery
        self.increment = increment
        self.columns = columns
        self.replay = replay
        self.appends = delivery.write.mode == Mode.APPEND
        self.cutoff: Mark | None = None
        """Under a limit, the watermark of the last new row to take."""
        self.before = track
        with self._moving():
            resumed = history.resumed(track, increment.overlap, increment.basis if self.appends else None)
        self.track = history.under(resumed, increment.filters)

    @property
    def has_mark(self) -> bool:
        return self.track.floors is not None

    @property
    def is_missing(self) -> bool:
        return bool(self.replay and self.replay.missing)

    @property
    def limit(self) -> int | None:
        return None if self.replay else self.increment.limit

    @property
    def region(self) -> Region:
        """The rows that this sink is offered."""
        if self.replay is None:
            ceiling = {self.columns.names[0]: self.cutoff} if self.cutoff else None
            return Region(floors=self.track.floors, ceiling=ceiling)
        ceiling = self.track.marks if self.replay.missing else None
        return Region(ceiling=ceiling, start=self.bound(self.replay.start), end=self.bound(self.replay.end))

    @property
    def reach(self) -> Region:
        """The rows to read. A missing row must not replace a later one of its key, which a later chunk may hold."""
        return replace(self.region, end=None) if self.is_missing and self.delivery.is_keyed else self.region

    def bound(self, text: str | None) -> Mark | None:
        return None if text is None else self.mark(self.columns.names[0], text)

    def mark(self, column: str, text: str) -> Mark:
        """A value that the user gave."""
        try:
            return Mark(self.track.columns[column], text)
        except ValueError as error:
            raise ProjectError(Code.USAGE, f"That is no value of '{column}': {error}.", "Correct it.") from error

    def rows(self, *regions: Region) -> Filter:
        return any_of(within(region, self.columns) for region in regions)

    def recorded(self, track: StreamState) -> Filter:
        """The rows for which the ledger of `track` holds entries."""
        return self.rows(Region(floors=track.floors), *track.disputed)

    def finished(self, seen: Sighting, now: datetime) -> tuple[StreamState, int]:
        """The track to store, and the number of this pass in it."""
        if self.replay is None:
            track = self.advanced(seen)
            return history.with_pass(track, self.a_pass(replace(self.region, ceiling=track.marks), now, seen.clock))
        region = replace(self.region, ceiling=history.highest([self.track.marks, seen.marks]))
        return history.replayed(self.track, self.a_pass(region, now, seen.clock))

    def a_pass(self, region: Region, now: datetime, native_now: datetime | None) -> ProcessedInterval:
        filters, dialect = self.increment.filters, self.increment.dialect
        asks = any(uses_clock(sql, "duckdb") for sql in (*filters.source, *filters.downstream))
        asks_natively = filters.native and dialect and uses_clock(filters.native, dialect)
        return ProcessedInterval(
            filters=self.track.current,
            region=region,
            is_replay=self.replay is not None,
            clock=now.isoformat() if asks else None,
            native_clock=(native_now or now).isoformat() if asks_natively else None,
        )

    def advanced(self, seen: Sighting) -> StreamState:
        zoned = (field.name for field in self.columns if getattr(field.type, "tz", None))
        horizons: Mapping[str, Mark] = dict.fromkeys(zoned, Mark.of(pa.scalar(seen.horizon))) if seen.horizon else {}
        marks = self.region.ceiling or seen.marks
        with self._moving():
            return history.advanced(self.track, marks, self.increment.overlap, horizons)

    @contextmanager
    def _moving(self) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            hint = "A look-back needs a column of times, or of text that spells them as 2025-01-31 10:00:00."
            raise RunError(
                Code.BAD_WATERMARK, f"The look-back cannot be taken from the mark: {error}.", hint
            ) from error

    def warnings(
        self, after: StreamState, seen: Sighting, now: datetime, invocation: str | None
    ) -> Iterator[Diagnostic]:
        name, overlap = self.delivery.joint.label, self.increment.overlap
        if self.replay:
            return
        if self.has_mark and self.before.current != self.track.current:
            hint = f"To load what the old filters dropped, run: headrace replay {name} --missing{invocation}"
            if invocation is None:
                hint = "To load what the old filters dropped, copy again with --full-refresh."
            elif self.obstacle_to_missing():
                hint = f"To load what the old filters dropped, run: headrace run {name} --full-refresh{invocation}"
            message = (
                f"The filters of '{name}' have changed. Rows up to the mark keep the fate that the old ones gave them."
            )
            yield warning(Code.FILTER_CHANGED, message, hint)
        if seen.unmarked and not self.has_mark:
            message = f"Rows for '{name}' have NULL in {', '.join(self.columns.names)}: {seen.unmarked:,} of them."
            hint = "Such rows arrive on the first run only. Fill the column, or add a second watermark column."
            yield warning(Code.NULL_WATERMARK, message, hint)
        if seen.horizon and seen.horizon_holder and self._is_held_back(after, seen.horizon, seen.clock or now):
            since = f"{seen.horizon.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"
            message = f"Each run of '{name}' reads every row since {since}, as {seen.horizon_holder} is still open."
            yield warning(Code.OLD_TRANSACTION, message, "No row is lost. Ask its owner to commit it or roll it back.")
        tomorrow = Mark.of(pa.scalar(now + timedelta(days=1)))
        for column, mark in after.marks.items():
            if mark.kind == "time" and tomorrow < mark:
                message = (
                    f"The mark of '{name}' is in the future: {column} = {mark.text}. Earlier rows will not be read."
                )
                hint = f"Correct the row, then set the mark back: headrace state set {name} {column}=VALUE{invocation}"
                if invocation is None:
                    hint = "Correct the row, then copy again with --full-refresh."
                yield warning(Code.FUTURE_MARK, message, hint)
        for column, floor in (self.track.floors or {}).items():
            if floor.inclusive and overlap.floor(self.track.marks[column]).mark < floor.mark:
                message = f"The look-back of '{name}' reaches only to {floor.mark.text}: older rows were not recorded."
                hint = (
                    "It lengthens as the mark moves on. For older late rows, replay their range, or use --full-refresh."
                )
                yield warning(Code.SHORT_LOOKBACK, message, hint)

    def _is_held_back(self, after: StreamState, horizon: datetime, now: datetime) -> bool:
        """Whether the transaction that began at `horizon` is over an hour old, or keeps a floor for a second run."""
        floors = (after.floors or {}).items() & (self.track.floors or {}).items()
        is_kept = any(floor.mark == Mark.of(pa.scalar(horizon)) for _, floor in floors)
        return is_kept or now - horizon > timedelta(hours=1)

    def past_passes(self) -> dict[int, ProcessedInterval]:
        """Those that may have seen a row of `region`."""
        first, region = self.columns.names[0], self.region

        def is_apart(old: Region) -> bool:
            top, floor = (old.ceiling or {}).get(first), (old.floors or {}).get(first)
            is_below = region.start is not None and top is not None and top < region.start
            return is_below or (len(self.columns) == 1 and bool(region.end and floor and not floor.mark < region.end))

        return {number: old for number, old in enumerate(self.track.passes) if not is_apart(old.region)}

    def obstacle_to_missing(self) -> str | None:
        """Why the rows that were delivered cannot be told from the others, if so."""
        today = self.increment.filters
        for filters in (today, *(self.track.filters[old.filters] for old in self.past_passes().values())):
            if filters.opaque:
                return f"its rows {'pass' if filters is today else 'passed'} through {filters.opaque}"
            if filters.query != today.query:
                return "its query has changed"
            if filters.native and not self.increment.dialect:
                return "an old filter is in the dialect of a database"
            source = self.increment.source
            if source and (gone := set(filters.columns) - {ref.name for ref in source.base}):
                return f"an old filter needs the column '{min(gone)}', which is gone"
        return None

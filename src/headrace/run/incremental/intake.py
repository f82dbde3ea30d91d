"""Reads an incremental source once, in one snapshot, for all the sinks that it feeds."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from headrace.contract import Mode, Pushdown, ScanPlan, Snapshot, SortKey, Window
from headrace.engines.duckdb.engine import DuckDBEngine
from headrace.errors import Code, HeadraceError, RunError
from headrace.filters import FALSE, TRUE, Filter, all_of, any_of
from headrace.filters.evaluate import mask_of
from headrace.plan.scans import Scan, ScanPlanner, Terms
from headrace.plan.source_sql import passing_sql
from headrace.plan.windows import beyond, from_floors_on, unmarked, window_of
from headrace.run.execution import Rows, base_sql
from headrace.run.feed import Feed, scan_schema
from headrace.run.incremental.cursor import Cursor, Sighting
from headrace.run.incremental.partitions import Touched
from headrace.run.incremental.share import Share
from headrace.run.spool import ROW, Choice, Spool
from headrace.sql.quoting import quote_name
from headrace.state.checkpoint import Marks
from headrace.state.history import highest
from headrace.state.marks import Mark


def terms_for(cursors: Sequence[Cursor], is_shared: bool) -> Terms:
    """`is_shared`: some consumer takes the whole source."""
    window = None if is_shared else window_of([(cursor.reach, cursor.columns) for cursor in cursors])
    return Terms(window, frozenset(column for cursor in cursors for column in cursor.increment.columns))


def may_hold_filters(cursors: Sequence[Cursor]) -> bool:
    """Whether rows that downstream filters drop matter for nothing but the mark."""
    return not any(cursor.limit or cursor.delivery.write.mode == Mode.DELETE_INSERT for cursor in cursors)


def observe(seen: Sighting, batch: pa.RecordBatch, columns: Sequence[str]) -> None:
    seen.rows += batch.num_rows
    seen.marks = highest([seen.marks, marks_in(batch, columns)])
    if all(batch.column(name).null_count for name in columns):
        seen.unmarked += mask_of(unmarked(batch.select(columns).schema))(batch).true_count


def marks_in(batch: pa.RecordBatch, columns: Sequence[str]) -> Marks:
    marks: Marks = {}
    for name in columns:
        values = batch.column(name)
        try:
            if pa.types.is_floating(values.type) and pc.any(pc.is_nan(values)).as_py():
                raise ValueError("it is NaN")
            marks |= {name: Mark.of(top)} if (top := pc.max(values)).is_valid else {}
        except ValueError as error:
            message = f"The greatest value of '{name}' cannot be a mark: {error}."
            raise RunError(Code.BAD_WATERMARK, message, "Leave such rows out with the source's filter.") from error
    return marks


class Intake:
    def __init__(
        self, feed: Feed, planner: ScanPlanner, shares: Sequence[Share], is_shared: bool, engine: DuckDBEngine
    ) -> None:
        self._feed = feed
        self._planner = planner
        self._shares = shares
        self._cursors = [share.cursor for share in shares]
        self._is_shared = is_shared
        self._engine = engine
        self._rows: dict[Share | None, Rows] = {}
        self._failure: HeadraceError | None = None
        self._reading: Iterator[pa.RecordBatch] | None = None
        [first, *others] = shares
        is_partitioned = first.cursor.delivery.write.mode == Mode.DELETE_INSERT
        self._streams = not (others or is_shared or is_partitioned) and first.takes_every_row

    def rows(self, share: Share | None) -> Rows:
        """The rows for one sink; for None, all of them. A stream must be followed by `finish`."""
        if self._reading is None:
            self._reading = self._read()
            next(self._reading)
        if not self._streams:
            self.finish()
        if self._failure:
            raise self._failure
        return self._rows[share]

    def finish(self) -> None:
        """Read what the sink's SQL did not ask for: the mark needs it."""
        try:
            for _ in self._reading or ():
                pass
        except HeadraceError as error:
            self._failure = error
        if self._failure:
            raise self._failure

    def close(self) -> None:
        getattr(self._reading, "close", lambda: None)()

    def _read(self) -> Iterator[pa.RecordBatch]:
        """Yields None once `_rows` has a stream, and then that stream's batches."""
        try:
            yield from self._work()
        except HeadraceError as error:
            self._failure = error
            if self._rows:
                raise
            yield None

    def _work(self) -> Iterator[pa.RecordBatch]:
        zoned = any(getattr(field.type, "tz", None) for cursor in self._cursors for field in cursor.columns)
        with self._feed.snapshot(track_commits=zoned and not self._cursors[0].replay) as snapshot:
            sightings = [Sighting(clock=snapshot.clock, horizon=snapshot.horizon) for _ in self._shares]
            self._narrow_to_limits(snapshot)
            terms = replace(
                terms_for(self._cursors, self._is_shared),
                columns=frozenset[str]().union(*(share.columns for share in self._shares)),
                always=self._always(snapshot),
                probes=tuple(probe for share in self._shares if share.history for probe in share.history.probes),
            )
            scan = replace(self._planner, terms=terms).plan()
            spool = Spool(self._engine, scan_schema(self._planner.schema, scan.plan))
            if self._streams:
                self._rows[self._shares[0]] = Rows(spool.schema, self._stream)
            yield None
            with spool.writing() as keep, closing(self._passing(snapshot, scan)) as batches:
                for batch in batches:
                    for cursor, seen in zip(self._cursors, sightings, strict=True):
                        observe(seen, batch, cursor.increment.columns)
                    keep.add(_to_record(self._cursors[0], sightings[0], batch) if self._streams else batch)
                    yield batch
            for share, seen in zip(self._shares, sightings, strict=True):
                if share.cursor.limit:
                    share.cursor.cutoff = _cutoff(share.cursor, spool)
                rows = Rows(spool.schema, partial(spool.batches, choice := share.settle(spool, seen)))
                if share.cursor.delivery.write.mode == Mode.DELETE_INSERT:
                    rows = self._partitions(snapshot, share, spool, choice)
                self._rows[share] = rows
            self._rows[None] = Rows(spool.schema, spool.batches)

    def _stream(self) -> Iterator[pa.RecordBatch]:
        """Closing this leaves the read open, for `finish`."""
        for batch in self._reading or ():  # noqa: UP028
            yield batch

    def _passing(self, snapshot: Snapshot, scan: Scan) -> Generator[pa.RecordBatch, None, None]:
        """The rows in the window that pass the source's own filter."""
        window, source = scan.plan.request.window, self._planner.source
        in_window = mask_of(window.filter) if window else None
        schema = scan_schema(self._planner.schema, scan.plan)
        with closing(self._feed.read(snapshot, scan.plan)) as batches:
            for batch in batches:
                batch = pa.RecordBatch.from_arrays(batch.columns, schema=schema)
                if in_window and (mask := in_window(batch)).true_count < batch.num_rows:
                    batch = batch.filter(mask)
                if scan.local and batch.num_rows:
                    with self._engine.lending(batch.append_column(ROW, pa.arange(0, batch.num_rows))) as table:
                        rows = f"({base_sql(source, schema.names, table, ROW)})"
                        passed = self._engine.fetch(passing_sql(source, rows, scan.local, ROW) + " ORDER BY 1")
                    batch = batch.take(passed[0].combine_chunks())
                if batch.num_rows:
                    yield batch

    def _greatest(self, snapshot: Snapshot, cursor: Cursor, window: Window | None, limit: int | None) -> Marks | None:
        """The greatest watermarks among rows that pass the source's filter, if the storage can find them itself."""
        scan = replace(self._planner, terms=Terms(window)).plan()
        order = (SortKey(cursor.increment.columns[0]),) if limit else ()
        request = replace(scan.plan.request, columns=cursor.increment.columns, order=order, limit=limit)
        row = None if scan.local else snapshot.greatest(self._planner.ask(request))
        return None if row is None else marks_in(row, cursor.increment.columns)

    def _narrow_to_limits(self, snapshot: Snapshot) -> None:
        for cursor in (cursor for cursor in self._cursors if cursor.limit):
            window = Window(beyond(cursor.track.marks, cursor.columns))
            cursor.cutoff = next(iter((self._greatest(snapshot, cursor, window, cursor.limit) or {}).values()), None)

    def _always(self, snapshot: Snapshot) -> Filter:
        """With the new marks known, only the new overlap need be read besides what downstream filters accept."""
        if not may_hold_filters(self._cursors) or any(share.has_old_basis for share in self._shares):
            return TRUE
        if (first := self._cursors[0]).replay:
            return first.recorded(first.track) if first.appends and first.has_mark else FALSE
        held, free = (replace(self._planner, terms=Terms(always=always)).plan().plan for always in (TRUE, FALSE))
        if _sent(held) == _sent(free):
            return TRUE
        parts = []
        for cursor in self._cursors:
            marks = self._greatest(snapshot, cursor, terms_for([cursor], False).window, None)
            if marks is None:
                return TRUE
            floors = cursor.advanced(Sighting(marks, horizon=snapshot.horizon)).floors or {}
            parts += [from_floors_on(floors, cursor.columns), *([] if cursor.has_mark else [unmarked(cursor.columns)])]
        return any_of(parts)

    def _partitions(self, snapshot: Snapshot, share: Share, spool: Spool, choice: Choice) -> Rows:
        if share.cursor.rows(share.cursor.region) == TRUE and choice.only is None:
            return Rows(spool.schema, spool.batches)
        touched = Touched(share.cursor.increment.keys or (), spool, choice)
        if not touched.count:
            return Rows(spool.schema, lambda: iter(()))
        terms = Terms(columns=frozenset(share.columns), always=FALSE, narrowing=touched.filter(self._planner))
        scan = replace(self._planner, terms=terms).plan()
        again = Spool(self._engine, scan_schema(self._planner.schema, scan.plan))
        with closing(self._passing(snapshot, scan)) as batches:
            again.keeping(batches)
        return Rows(again.schema, partial(again.batches, touched.among(again)))


def _sent(plan: ScanPlan) -> int:
    return sum(verdict.pushdown != Pushdown.RESIDUAL for verdict in plan.verdicts)


def _to_record(cursor: Cursor, seen: Sighting, batch: pa.RecordBatch) -> pa.RecordBatch:
    """The floors only rise as the read goes on, so a row that is below them now will need no entry."""
    if not cursor.appends:
        return batch[:0]
    return batch.filter(mask_of(cursor.recorded(cursor.advanced(seen)))(batch))


def _cutoff(cursor: Cursor, spool: Spool) -> Mark | None:
    [column] = cursor.increment.columns
    new = spool.table(
        Choice(all_of([beyond(cursor.track.marks, cursor.columns), cursor.rows(cursor.region)])), [column]
    )
    oldest = f"SELECT {ROW}, {quote_name(column)} AS mark FROM {new} ORDER BY mark LIMIT {cursor.limit}"
    last = spool.numbers(f"FROM ({oldest}) ORDER BY mark DESC LIMIT 1")
    return next((marks_in(batch, [column])[column] for batch in spool.batches(Choice(only=last))), None)

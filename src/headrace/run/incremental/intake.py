"""Reads an incremental source once, in one snapshot, for all the sinks that it feeds."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any, cast

import pyarrow as pa

from headrace.contract import Mode, Pushdown, ScanPlan, Snapshot, SortKey, Window
from headrace.errors import HeadraceError
from headrace.filters import FALSE, TRUE, Filter, all_of, any_of
from headrace.filters.evaluate import mask_of
from headrace.plan.scans import IncrementalScan
from headrace.plan.windows import beyond, from_floors_on, unmarked, window_of
from headrace.run.execution import Execution
from headrace.run.incremental.cursor import Cursor
from headrace.run.incremental.partitions import Touched
from headrace.run.incremental.share import Share
from headrace.run.incremental.sieve import Sieve
from headrace.run.incremental.sighting import Sighting, marks_in
from headrace.run.rows import Batches, Keeper, LocalRows, Rows
from headrace.run.spool import Choice, Spool
from headrace.sql.quoting import quote_name
from headrace.state.checkpoint import Marks
from headrace.state.marks import Mark


def terms_for(cursors: Sequence[Cursor], is_shared: bool) -> IncrementalScan:
    """`is_shared`: some consumer takes the whole source."""
    window = None if is_shared else window_of([(cursor.reach, cursor.columns) for cursor in cursors])
    return IncrementalScan(window, frozenset(column for cursor in cursors for column in cursor.increment.columns))


def may_hold_filters(cursors: Sequence[Cursor]) -> bool:
    """Whether rows that downstream filters drop matter for nothing but the mark."""
    return not any(cursor.limit or cursor.delivery.write.mode == Mode.DELETE_INSERT for cursor in cursors)


class Intake:
    def __init__(self, execution: Execution, name: str, shares: Sequence[Share], is_shared: bool) -> None:
        self._execution = execution
        self._feed = execution.feed(name)
        self._planner = execution.plan.planners[name]
        self._shares = shares
        self._cursors = [share.cursor for share in shares]
        self._is_shared = is_shared
        self._engine, self._now = execution.session.scratch(), execution.session.now
        self._rows: dict[Share | None, Rows] = {}
        self._failure: HeadraceError | None = None
        self._reading: Iterator[pa.RecordBatch] | None = None
        [first, *others] = shares
        is_partitioned = first.cursor.delivery.write.mode == Mode.DELETE_INSERT
        self._streams = execution.is_local and not (others or is_shared or is_partitioned) and first.takes_every_row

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
            sightings = [Sighting.of(snapshot) for _ in self._shares]
            self._narrow_to_limits(snapshot)
            terms = replace(
                terms_for(self._cursors, self._is_shared),
                columns=frozenset[str]().union(*(share.columns for share in self._shares)),
                always=self._always(snapshot),
                probes=tuple(probe for share in self._shares if share.history for probe in share.history.probes),
            )
            rows = self._passing(snapshot, terms)
            if self._streams:
                self._rows[self._shares[0]] = LocalRows(rows.schema, self._stream)
                yield None
                yield from self._streamed(rows, self._shares[0], sightings[0])
                return
            yield None
            spool = Spool.of(rows, self._engine, self._now)
            for share, seen in zip(self._shares, sightings, strict=True):
                if share.cursor.limit:
                    share.cursor.cutoff = _cutoff(share.cursor, spool)
                choice = share.settle(spool, seen.observe_all(spool.rows(), share.cursor.increment.columns))
                is_partitioned = share.cursor.delivery.write.mode == Mode.DELETE_INSERT
                self._rows[share] = (
                    self._partitions(snapshot, share, spool, choice) if is_partitioned else spool.rows(choice)
                )
            self._rows[None] = spool.rows()

    def _streamed(self, rows: Rows, share: Share, seen: Sighting) -> Batches:
        """Keeps only what the ledger may need: the floors rise as the read goes on, so a row below them never will."""
        cursor = share.cursor
        with (
            Keeper(self._engine.folder, rows.schema) as keeper,
            closing(cast("Generator[Any, None, None]", rows.batches())) as batches,
        ):
            for batch in batches:
                seen.observe(batch, cursor.increment.columns)
                if cursor.appends:
                    keeper.add(batch.filter(mask_of(cursor.recorded(cursor.advanced(seen)))(batch)))
                yield batch
        share.settle(Spool(keeper.rows, self._engine, self._now), seen)

    def _stream(self) -> Iterator[pa.RecordBatch]:
        """Closing this leaves the read open, for `finish`."""
        for batch in self._reading or ():  # noqa: UP028
            yield batch

    def _passing(self, snapshot: Snapshot, terms: IncrementalScan) -> Rows:
        scan = self._execution.asked[self._feed.joint.name] = replace(self._planner, terms=terms).plan()
        rows = self._execution.scanned(self._feed, snapshot, scan.plan)
        return rows.through(Sieve.of(self._planner.source, scan, rows.schema, self._now))

    def _greatest(self, snapshot: Snapshot, cursor: Cursor, window: Window | None, limit: int | None) -> Marks | None:
        """The greatest watermarks among rows that pass the source's filter, if the storage can find them itself."""
        scan = replace(self._planner, terms=IncrementalScan(window)).plan()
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
        held, free = (
            replace(self._planner, terms=IncrementalScan(always=always)).plan().plan for always in (TRUE, FALSE)
        )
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
            return spool.rows()
        touched = Touched(share.cursor.increment.keys or (), spool, choice)
        if not touched.count:
            return spool.rows(choice)
        terms = IncrementalScan(columns=frozenset(share.columns), always=FALSE, narrowing=touched.filter(self._planner))
        again = Spool.of(self._passing(snapshot, terms), self._engine, self._now)
        return again.rows(touched.among(again))


def _sent(plan: ScanPlan) -> int:
    return sum(verdict.pushdown != Pushdown.RESIDUAL for verdict in plan.verdicts)


def _cutoff(cursor: Cursor, spool: Spool) -> Mark | None:
    [column] = cursor.increment.columns
    new = Choice(all_of([beyond(cursor.track.marks, cursor.columns), cursor.rows(cursor.region)]))
    oldest = f"FROM {spool.select(f'{quote_name(column)} AS mark', new)} ORDER BY mark LIMIT {cursor.limit}"
    last = Choice(only=spool.numbers(f"FROM ({oldest}) ORDER BY mark DESC LIMIT 1"))
    return Sighting().observe_all(spool.rows(last), [column]).marks.get(column)

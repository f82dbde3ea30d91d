"""Reads an incremental source once, in one snapshot, for all the sinks of a job."""

from collections.abc import Collection, Mapping
from contextlib import ExitStack
from dataclasses import replace

from headrace.contract import Mode, Pushdown, ScanPlan, Snapshot, SortKey, Window
from headrace.contract.folders import ListsFiles
from headrace.errors import HeadraceError
from headrace.filters import FALSE, TRUE, Filter, all_of, any_of
from headrace.filters.evaluate import mask_of
from headrace.plan.binding import from_floors_on, unmarked, window_by_part, window_of
from headrace.plan.scans import IncrementalScan
from headrace.run.execution import Execution
from headrace.run.numbered_rows import NumberedRows, RowFilter
from headrace.run.residual_filter import passing_rows
from headrace.run.stream import Batches, LocalRows, Rows, RowSpill, closed_after
from headrace.run.watermarks.cursor import Advance, WatermarkCursor
from headrace.run.watermarks.partitions import TouchedPartitions
from headrace.run.watermarks.parts import in_large_batches
from headrace.run.watermarks.stats import WatermarkStats, marks_in
from headrace.run.workspace import Workspace
from headrace.sql.quoting import quote_name
from headrace.state.checkpoint import Marks
from headrace.state.marks import Mark


def scan_for(cursors: Collection[WatermarkCursor], is_read_whole: bool) -> IncrementalScan:
    """Return the read that serves all the cursors. `is_read_whole`: some other target needs every row."""
    covering = window_by_part if any(cursor.parts for cursor in cursors) else window_of
    window = None if is_read_whole else covering([(cursor.reach, cursor.columns) for cursor in cursors])
    columns = frozenset(column for cursor in cursors for column in cursor.needed_columns)
    return IncrementalScan(window, columns, probes=tuple(probe for cursor in cursors for probe in cursor.probes))


def may_push_filters(cursors: Collection[WatermarkCursor]) -> bool:
    """Whether the rows that downstream filters drop matter for nothing but the mark."""
    return not any(cursor.limit or cursor.parts or _replaces_partitions(cursor) for cursor in cursors)


class IncrementalReader:
    """One read of an incremental source. It streams to a lone sink that takes every row, and otherwise spills."""

    def __init__(self, work: Workspace, execution: Execution, name: str, cursors: Mapping[str, WatermarkCursor]):
        """`cursors` are by sink."""
        self._work = work
        self._execution = execution
        self._scan = execution.scan(name)
        self._planner = execution.plan.planners[name]
        self._cursors = cursors
        self._advances: dict[str, Advance] = {}
        self._stream: Batches = iter(())
        self._failure: HeadraceError | None = None

    def read(self, *, is_read_whole: bool) -> dict[str | None, Rows]:
        """Open the source, and return the rows for each sink. Under None are all rows, unless they are streamed."""
        cursors = self._cursors.values()
        [(sink, first), *others] = self._cursors.items()
        is_zoned = any(getattr(field.type, "tz", None) for cursor in cursors for field in cursor.columns)
        must_spill = others or is_read_whole or self._scan.name in self._execution.plan.over_limit
        with ExitStack() as stack:
            snapshot = stack.enter_context(self._scan.snapshot(track_commits=is_zoned and first.moves_mark))
            for cursor in cursors:
                cursor.folder = snapshot if isinstance(snapshot, ListsFiles) else None
                if cursor.limit and not cursor.parts:
                    new = Window(cursor.past_the_mark())
                    cursor.cut_off(
                        next(iter((self._greatest(snapshot, cursor, new, cursor.limit) or {}).values()), None)
                    )
            rows = self._rows(snapshot, replace(scan_for(cursors, is_read_whole), always=self._always(snapshot)))
            if must_spill or not (self._work.session.is_local and first.takes_every_row) or _replaces_partitions(first):
                return self._spilled(snapshot, rows.through(in_large_batches) if first.parts else rows)
            open_read = self._execution.enter_context(stack.pop_all())
        stream = self._streamed(open_read, rows, sink, WatermarkStats.of(snapshot))
        self._stream = self._execution.enter_context(closed_after(stream))
        self._execution.callback(self._execution.release_supplied)
        # The engine closes what it does not read to the end, and `finish` still needs the rest.
        return {sink: LocalRows(rows.schema, lambda: (batch for batch in self._stream))}

    def finish(self, sink: str) -> Advance:
        """Read the rows that the sink's SQL did not ask for, as the mark needs them. Returns where the mark moves."""
        for _ in self._stream:
            pass
        if self._failure:
            raise self._failure
        return self._advances[sink]

    def _streamed(self, open_read: ExitStack, rows: Rows, sink: str, stats: WatermarkStats) -> Batches:
        """Pass the rows on, and keep those that the ledger may need. A row below the rising mark never is one."""
        cursor, overlap = self._cursors[sink], RowSpill(rows.schema)
        try:
            with open_read, closed_after(rows.batches()) as batches:
                for batch in batches:
                    stats.observe(batch, cursor.input.columns)
                    if cursor.appends:
                        overlap.add(batch.filter(mask_of(cursor.recorded(cursor.moved(stats)))(batch)))
                    yield batch
                self._advances[sink] = cursor.advance(self._numbered(overlap.numbered), stats)
        except HeadraceError as error:
            self._failure = error
            raise

    def _spilled(self, snapshot: Snapshot, rows: Rows) -> dict[str | None, Rows]:
        numbered = self._numbered(rows.spilled())
        found: dict[str | None, Rows] = {None: numbered.rows()}
        for sink, cursor in self._cursors.items():
            if cursor.limit:
                cursor.cut_off(_last_within_limit(cursor, numbered))
            stats = WatermarkStats.of(snapshot).observe_all(numbered.rows(), cursor.input.columns)
            self._advances[sink] = advance = cursor.advance(numbered, stats)
            found[sink] = numbered.rows(advance.rows)
            if _replaces_partitions(cursor):
                found[sink] = self._whole_partitions(snapshot, cursor, numbered, advance.rows)
        return found

    def _numbered(self, spilled: Rows) -> NumberedRows:
        return NumberedRows(spilled, self._work.scratch, self._work.session.now)

    def _rows(self, snapshot: Snapshot, wanted: IncrementalScan) -> Rows:
        return passing_rows(self._execution, self._scan.name, snapshot, wanted)

    def _greatest(
        self, snapshot: Snapshot, cursor: WatermarkCursor, window: Window | None, limit: int | None
    ) -> Marks | None:
        """Ask the storage for the greatest watermarks that pass the source's filter. None if it cannot tell."""
        planned, columns = replace(self._planner, incremental=IncrementalScan(window)).plan(), cursor.input.columns
        order = (SortKey(columns[0]),) if limit else ()
        request = replace(planned.plan.request, columns=columns, order=order, limit=limit)
        row = None if planned.local else snapshot.greatest(self._planner.ask(request))
        return None if row is None else marks_in(row, columns)

    def _always(self, snapshot: Snapshot) -> Filter:
        """Return the rows to read whatever the filters downstream say. With the new mark known, that is its overlap."""
        cursors = self._cursors.values()
        if not may_push_filters(cursors) or any(cursor.has_old_basis for cursor in cursors):
            return TRUE
        if None not in (known := [cursor.always_needed() for cursor in cursors]):
            return any_of(found for found in known if found is not None)
        held, free = (
            replace(self._planner, incremental=IncrementalScan(always=rows)).plan().plan for rows in (TRUE, FALSE)
        )
        if _filters_sent(held) == _filters_sent(free):
            return TRUE
        parts = []
        for cursor in cursors:
            marks = self._greatest(snapshot, cursor, scan_for([cursor], False).window, None)
            if marks is None:
                return TRUE
            floors = cursor.moved(WatermarkStats(marks, horizon=snapshot.horizon)).floors or {}
            parts.append(from_floors_on(floors, cursor.columns))
            if not cursor.has_mark:
                parts.append(unmarked(cursor.columns))
        return any_of(parts)

    def _whole_partitions(
        self, snapshot: Snapshot, cursor: WatermarkCursor, numbered: NumberedRows, new: RowFilter
    ) -> Rows:
        """Read every row of the partitions that the new rows touch."""
        if cursor.rows(cursor.region) == TRUE and new.only is None:
            return numbered.rows()
        touched = TouchedPartitions(cursor.input.keys or (), numbered, new)
        if not touched.count:
            return numbered.rows(new)
        columns = frozenset(cursor.needed_columns)
        wanted = IncrementalScan(columns=columns, always=FALSE, narrowing=touched.filter(self._planner))
        again = self._numbered(self._rows(snapshot, wanted).spilled())
        return again.rows(touched.among(again))


def _replaces_partitions(cursor: WatermarkCursor) -> bool:
    return cursor.sink.write.mode == Mode.DELETE_INSERT and not cursor.replaces_window


def _filters_sent(plan: ScanPlan) -> int:
    return sum(verdict.pushdown != Pushdown.RESIDUAL for verdict in plan.verdicts)


def _last_within_limit(cursor: WatermarkCursor, numbered: NumberedRows) -> Mark | None:
    [column] = cursor.input.columns
    new = RowFilter(all_of([cursor.past_the_mark(), cursor.rows(cursor.region)]))
    oldest = f"FROM {numbered.select(f'{quote_name(column)} AS mark', new)} ORDER BY mark LIMIT {cursor.limit}"
    last = RowFilter(only=numbered.numbers(f"FROM ({oldest}) ORDER BY mark DESC LIMIT 1"))
    return WatermarkStats().observe_all(numbered.rows(last), [column]).marks.get(column)

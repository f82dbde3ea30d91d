"""The strategy that reads the rows at or past a stored mark."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

import pyarrow as pa

from headrace.contract.folders import FileNeed
from headrace.errors import Diagnostic
from headrace.filters import FALSE, Compare
from headrace.filters.duckdb_sql import literals
from headrace.plan.requirements import PushedPredicate, ScanRequirements
from headrace.plan.scans import IncrementalScan
from headrace.run.compiling import CompiledProject
from headrace.run.delivery import Delivery, OpenSink
from headrace.run.execution import Execution
from headrace.run.known_files import ADDING, need_of
from headrace.run.numbered_rows import NumberedRows, RowFilter
from headrace.run.results import marks_of
from headrace.run.strategies.protocol import NextState, Strategy
from headrace.run.stream import Rows, RowSpill
from headrace.run.watermarks import warnings
from headrace.run.watermarks.cursor import Advance, WatermarkCursor
from headrace.run.watermarks.position import Position, find_position, find_positions
from headrace.run.watermarks.reader import IncrementalReader, may_push_filters, scan_for
from headrace.run.watermarks.stats import WatermarkStats
from headrace.run.workspace import Workspace
from headrace.run.write_modes import column_named
from headrace.sql.column_refs import Subject
from headrace.sql.predicates import Test
from headrace.sql.relations import Clause
from headrace.tables import REPLACING


class WatermarkStrategy(Strategy):
    """Keeps a cursor for each incremental input of each sink. A source is read once for all of its cursors."""

    keeps_state = True

    def __init__(self, work: Workspace, project: CompiledProject) -> None:
        super().__init__(work, project)
        self._cursors: dict[str, dict[str | None, WatermarkCursor]] = {}
        """By sink and source. Under None is a cursor over the sink's own rows, for `incremental_append`."""
        self._read_whole: Collection[str] = ()
        self._readers: dict[str, IncrementalReader] = {}
        self._advances: dict[WatermarkCursor, Advance] = {}

    def resume(self, sink: OpenSink) -> ScanRequirements:
        positions = find_positions(self.work.session, self.project, sink.name, sink.store)
        self._cursors[sink.name] = cursors = {found.source: self._resume(sink, found) for found in positions}
        window = cursors[None].rows(cursors[None].region) if None in cursors else None
        if not isinstance(window, Compare):
            return ScanRequirements()
        joint = self.project.joints[sink.name]
        ref = next(ref for name, _, ref in joint.query.result.columns if name == window.column)
        [constant] = literals(pa.repeat(window.value, 1))
        test = Test(Subject.of(ref), window.operator, (constant,))
        clause = Clause(f"{window.column} {window.operator} {constant}", joint.joint.place, test, ref)
        return ScanRequirements((PushedPredicate(test, (clause,)),))

    def cursor(self, sink: OpenSink, position: Position) -> WatermarkCursor:
        """Make the cursor for one input."""
        cursor, options = WatermarkCursor(position), sink.options
        if sink.store and not (options.allow_duplicates or options.after_rebuild or options.dry_run):
            position.check_first_append(sink.store)
        return cursor

    def _resume(self, sink: OpenSink, position: Position) -> WatermarkCursor:
        cursor, stored = self.cursor(sink, position), position.stored
        if cursor.sink.joint.replaces_window:
            from headrace.run.watermarks.replacing import check_window

            check_window(self.work, sink, cursor)
        if sink.store and not sink.options.dry_run:
            if stored and self.project.inferred_from.get(stored.id, stored.revision) != stored.revision:
                raise sink.store.conflict()
            cursor.load_ledger(self.work.scratch, sink.store)
        return cursor

    def goes_on(self, sink: str, source: str) -> bool:
        cursor = self._cursors[sink].get(source)
        return cursor is not None and cursor.has_mark and cursor.sink.write.mode in ADDING

    def files_needed(self, sink: str, source: str) -> FileNeed:
        if (cursor := self._cursors[sink].get(source)) is None:
            return FileNeed()
        return need_of(cursor.state, cursor.reach, cursor.sink.joint, cursor.input.overlap, self.work.session.now)

    def sources_of(self, sink: str) -> Collection[str]:
        return [source for source in self._cursors[sink] if source]

    def scans(self, read_whole: Collection[str]) -> Mapping[str, IncrementalScan]:
        session, self._read_whole = self.work.session, read_whole
        scans = {}
        for source in {source for cursors in self._cursors.values() for source in cursors if source}:
            cursors = list(self._cursors_over(source).values())
            scans[source] = scan = scan_for(cursors, source in self._read_whole)
            if self.work.options.dry_run and may_push_filters(cursors) and session.storage.sources[source].dialect:
                scans[source] = replace(scan, always=FALSE)
        return scans

    def _cursors_over(self, source: str) -> dict[str, WatermarkCursor]:
        return {
            sink: cursors[source]
            for sink, cursors in self._cursors.items()
            if source in cursors and sink not in self.work.failed
        }

    def extract(self, execution: Execution, source: str) -> Mapping[str | None, Rows]:
        reader = IncrementalReader(self.work, execution, source, self._cursors_over(source))
        self._readers[source] = reader
        return reader.read(is_read_whole=source in self._read_whole)

    def select(self, sink: OpenSink, rows: Rows) -> Rows:
        session, plan, cursors = self.work.session, self.project.sinks[sink.name], self._cursors[sink.name]
        for late in plan.increments:
            if not late.basis:  # After Python, only the rows tell which columns there are.
                columns, basis = (column_named(late.columns[0], rows.schema),), tuple(rows.schema.names)
                found = replace(late, columns=columns, basis=basis)
                cursors[None] = self._resume(sink, find_position(session, plan, found, rows.schema, sink.store))
        if (cursor := cursors.get(None)) is None:
            return rows
        numbered = NumberedRows(rows.spilled(), self.work.scratch, session.now)
        stats = WatermarkStats().observe_all(numbered.rows(RowFilter(cursor.rows(cursor.region))), cursor.columns.names)
        self._advances[cursor] = cursor.advance(numbered, stats)
        return numbered.rows(self._advances[cursor].rows)

    def deliver(self, sink: OpenSink, rows: Rows, execution: Execution) -> Delivery | None:
        for source, cursor in self._cursors[sink.name].items():
            if source and cursor.replaces_window:
                from headrace.run.watermarks.replacing import window_delivery

                # Only the whole read tells where the window ends.
                spill = RowSpill.of(self.audited(sink, rows))
                read = self._readers[source].finish(sink.name).stats
                return window_delivery(self.work, sink, cursor, spill.rows, read)
        return super().deliver(sink, rows, execution)

    def next_state(self, sink: OpenSink, rows_staged: int) -> NextState:
        changes, has_news = [], False
        for source, cursor in self._cursors[sink.name].items():
            if source:
                self._advances[cursor] = self._readers[source].finish(sink.name)
            if change := cursor.change(self._advances[cursor], rows_staged):
                changes.append(change)
                has_news = has_news or bool(rows_staged) or cursor.is_news(change)
        return NextState(tuple(changes), has_news, marks_of(change.new for change in changes if change.new))

    def acknowledge(self, sink: OpenSink, state: NextState) -> Iterator[Diagnostic]:
        cursors, joint = self._cursors[sink.name].values(), self.project.sinks[sink.name].joint
        was_filled = any(cursor.has_mark and not cursor.state.barren for cursor in cursors)
        if was_filled and sink.store and sink.write.mode not in REPLACING:
            invocation = self.work.session.pipeline.invocation
            if sink.store.stored.has_rows:
                yield from warnings.changed_expressions(joint, cursors, invocation)
            else:
                yield warnings.emptied(joint, invocation)
        for cursor in cursors:
            yield from (found.at(joint.place) for found in warnings.after_run(cursor, self._advances[cursor]))

"""One sink's part in a run: find where it stands, stage its rows, commit them with its checkpoint."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import pyarrow as pa
from msgspec import structs

from headrace.contract import Mode, Sink, Write
from headrace.errors import Code, Diagnostic, RunError, has_errors, suggest
from headrace.filters import Compare
from headrace.filters.duckdb_sql import literals
from headrace.plan.compile import Compiled
from headrace.plan.requirements import Condition, ScanRequirements
from headrace.plan.sinks import REPLACING, SinkPlan
from headrace.run.checks import failures
from headrace.run.execution import Execution
from headrace.run.incremental.ahead import stored_schema
from headrace.run.incremental.books import Books
from headrace.run.incremental.cursor import Replay
from headrace.run.incremental.intake import Intake
from headrace.run.incremental.opening import Position, position, positions
from headrace.run.incremental.share import Share
from headrace.run.incremental.sighting import Sighting
from headrace.run.incremental.tracks import check_first_append, emptied
from headrace.run.keys import one_row_a_key
from headrace.run.results import SinkReport, marks_of
from headrace.run.rows import EVERYTHING, ROWS, Rows
from headrace.run.session import Session
from headrace.run.spool import Choice, Spool
from headrace.sql.column_refs import Subject
from headrace.sql.predicates import Test
from headrace.sql.quoting import fold, quote_name, quote_text
from headrace.sql.relations import Clause


@dataclass(frozen=True)
class Orders:
    """What the user asked of a run."""

    pushdown: bool = True
    full_refresh: bool = False
    allow_duplicates: bool = False
    replay: Replay | None = None
    after_rebuild: bool = False
    """Of several flows into one table, the first rebuilds it and the others add to that."""

    def write_for(self, delivery: SinkPlan) -> Write:
        write = delivery.write
        if self.full_refresh and write.mode not in REPLACING:
            write = Write(Mode.REPLACE, (), write.partition_by, None, write.incremental)
        return replace(write, afresh=self.full_refresh or self.after_rebuild)


class SinkLoad:
    def __init__(self, session: Session, compiled: Compiled, delivery: SinkPlan, sink: Sink, orders: Orders) -> None:
        self.session = session
        self.delivery = delivery
        self.name = delivery.joint.name
        self.sink = sink
        self.shares: list[Share] = []
        self._compiled = compiled
        self._empties = orders.write_for(delivery).mode in REPLACING
        self._tokens: list[object] = []
        self._staged_rows = 0
        self._books: Books | None = None
        self._orders = orders
        self.checks = session.checks_on([self.name])
        self.failed_checks: list[Diagnostic] = []
        sink.recover()
        if delivery.increments:
            self._books = Books(
                sink, delivery.joint.label, afresh=orders.full_refresh, after_rebuild=orders.after_rebuild
            )
            for found in positions(session, compiled, delivery, self._books):
                self._take_up(found, self._books)

    def _take_up(self, found: Position, books: Books) -> None:
        session, orders, stored = self.session, self._orders, found.stored
        cursor = found.cursor(self.delivery, orders.replay)
        if stored and session.read_from.pop(stored.id, stored.revision) != stored.revision:
            raise books.conflict()
        if source := found.increment.source:
            cursor.track = structs.replace(
                cursor.track, schema=stored_schema(self._compiled.schemas[source.joint.name])
            )
        if not (orders.allow_duplicates or orders.replay or orders.after_rebuild):
            check_first_append(books, self.delivery, stored, found.wanted, session.labels, found.invocation)
        read = [source.joint.name] if source else session.graph.ancestry([self.name])
        sources = [session.storage.sources[name] for name in read if name in session.storage.sources]
        is_in_place = all(each.is_altered_in_place for each in sources)
        self.shares.append(Share(cursor, books, stored, session.scratch(), session.now, is_in_place=is_in_place))

    @property
    def by_source(self) -> dict[str, Share]:
        return {source.joint.name: share for share in self.shares if (source := share.cursor.increment.source)}

    @property
    def _own(self) -> Share | None:
        """Set when the marks are taken from the sink's own rows."""
        return next((share for share in self.shares if share.cursor.increment.source is None), None)

    @property
    def demand(self) -> ScanRequirements:
        window = self._own and self._own.cursor.rows(self._own.cursor.region)
        if not isinstance(window, Compare):
            return ScanRequirements()
        columns = self._compiled.joints[self.name].query.result.columns
        ref = next(ref for name, _, ref in columns if name == window.column)
        [constant] = literals(pa.repeat(window.value, 1))
        test = Test(Subject.of(ref), window.operator, (constant,))
        clause = Clause(f"{window.column} {window.operator} {constant}", self.delivery.joint.place, test, ref)
        return ScanRequirements((Condition(test, (clause,)),))

    def stage(self, execution: Execution, intakes: Mapping[str, Intake]) -> None:
        session, delivery = self.session, self.delivery
        needed = [name for name in self._compiled.graph.ancestry([self.name, *self.checks]) if name in intakes]
        execution.supply({name: intakes[name].rows(self.by_source.get(name)) for name in needed})
        self.failed_checks = failures(execution, self.checks)
        if has_errors(self.failed_checks):
            raise RunError.of(self.failed_checks)
        rows = self._past_the_mark(execution.rows(self.name, self._sql()))
        keys = [_spelled(key, rows.schema) for key in delivery.write.keys]
        if delivery.is_keyed:
            spool = Spool.of(rows, session.scratch(), session.now)
            latest_by = [name for name in delivery.latest_by if name in rows.schema.names]
            rows = spool.rows(one_row_a_key(spool, keys, latest_by, delivery.joint.label))
        self._tokens, self._staged_rows = rows.stage(self.sink)
        execution.end_reads(only_supplied=True)
        for name in needed:
            intakes[name].finish()

    def _sql(self) -> str:
        table, versions = ROWS, self.delivery.write.versions
        if versions is None:
            return EVERYTHING
        start, kept = "now()", "*"
        if column := self.delivery.effective_column:
            problem = quote_text(f"A version cannot start at NULL, which the effective column '{column}' holds")
            start = f"coalesce({quote_name(column)}, error({problem}))"
            kept = f"* EXCLUDE ({quote_name(column)})" if column == versions.valid_from else kept
        return (
            f"SELECT {kept}, {start} AS {quote_name(versions.valid_from)}, "
            f"cast_to_type(NULL, {start}) AS {quote_name(versions.valid_to)}, "
            f"true AS {quote_name(versions.is_current)} FROM {table}"
        )

    def _past_the_mark(self, rows: Rows) -> Rows:
        session = self.session
        for late in (increment for increment in self.delivery.increments if not increment.basis):
            assert self._books is not None
            late = replace(late, columns=(_spelled(late.columns[0], rows.schema),), basis=tuple(rows.schema.names))
            self._take_up(position(session, self.delivery, late, rows.schema, self._books), self._books)
        if (share := self._own) is None:
            return rows
        spool, cursor = Spool.of(rows, session.scratch(), session.now), share.cursor
        seen = Sighting().observe_all(spool.rows(Choice(cursor.rows(cursor.region))), cursor.increment.columns)
        return spool.rows(share.settle(spool, seen))

    def commit(self) -> SinkReport:
        for share in self.shares:
            is_barren = not self._staged_rows and (share.after.barren or not share.cursor.has_mark)
            share.after = structs.replace(share.after, barren=is_barren)
        changes = [change for share in self.shares if (change := share.change)]
        if not (self._books and changes):
            written = self.sink.commit(self._tokens, None)
        elif self._staged_rows or self._empties or not self._books.stored.exists:
            written = self._books.commit(self._tokens, changes, empties=self._empties)
        else:
            written = self._books.commit([], changes) if any(share.has_news for share in self.shares) else 0
        tracks = [change.new for change in changes if change.new]
        return SinkReport(self.delivery.joint.label, written, marks_of(tracks))

    def warnings(self) -> Iterator[Diagnostic]:
        yield from self.failed_checks
        was_filled = any(share.cursor.has_mark and not share.cursor.before.barren for share in self.shares)
        if was_filled and self._books and not (self._books.stored.has_rows or self._empties or self._orders.replay):
            yield emptied(self.delivery.joint, self.session.pipeline.invocation)
        for share in self.shares:
            found = share.cursor.warnings(share.after, share.seen, self.session.now, self.session.pipeline.invocation)
            yield from (warning.at(self.delivery.joint.place) for warning in found)


def _spelled(name: str, schema: pa.Schema) -> str:
    """After Python, only the rows tell which columns there are."""
    for known in (known for known in schema.names if fold(known) == fold(name)):
        return str(known)
    raise RunError(Code.UNKNOWN_COLUMN, f"The rows have no column '{name}'.", suggest(name, schema.names))

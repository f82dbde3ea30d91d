"""Reads from PostgreSQL."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from typing import Any

import psycopg
import pyarrow as pa
from psycopg import pq

from headrace.batches import BATCH_ROWS
from headrace.connectors.database.columns import ITSELF
from headrace.connectors.database.names import SourceQuery, TableName, no_table
from headrace.connectors.database.overrides import by_column
from headrace.connectors.database.select import Batches, Select, Statement
from headrace.connectors.database.source import DatabaseSnapshot, DatabaseSource, SourceRelation
from headrace.connectors.postgres import catalog, numerics
from headrace.connectors.postgres.connection import PostgresConnection
from headrace.connectors.postgres.copy import CopyOut
from headrace.connectors.postgres.decode import LEAD, decode
from headrace.connectors.postgres.dialect import PostgresDialect
from headrace.connectors.postgres.horizon import COPIES, SIGHT, ask_horizon, blind_spots, read_horizon
from headrace.connectors.postgres.policies import POLICIES, hidden_rows
from headrace.connectors.postgres.server import explain
from headrace.connectors.postgres.splits import MOST_CONNECTIONS, PageRange, page_ranges
from headrace.connectors.postgres.types import PostgresColumn, column_of, numeric_type
from headrace.contract import ScanPlan, ScanRequest, Snapshot, with_variant
from headrace.errors import Code, Diagnostic, RunError
from headrace.sql.native import embeddable_filter, pinned
from headrace.sql.quoting import quote_text

_REPEATABLE = "ISOLATION LEVEL REPEATABLE READ READ ONLY"
_START = "SELECT now(), (SELECT reltuples::bigint FROM pg_class WHERE oid = %s::regclass AND reltuples > 0)"


class PostgresSnapshot(DatabaseSnapshot[PostgresColumn]):
    """A REPEATABLE READ transaction, which further connections can join."""

    source: "PostgresSource"
    connection: PostgresConnection
    reads_side_by_side = True
    _copy: CopyOut | None = None
    _shared: str | None = None

    def begin(self, track_commits: bool) -> None:
        """Take the horizon, the locks and the snapshot, in that order. For a table, that is one message."""
        connection, source, table = self.connection, self.source, self.source.table
        self.meter.bytes_read = 0
        oldest = None
        if track_commits:
            connection.begin("READ ONLY")
            oldest = ask_horizon(connection, table.name if table and table.is_table else None)
            connection.defer("ROLLBACK")
        connection.begin(_REPEATABLE)
        if table and table.is_table and table.is_readable:
            # To a snapshot from before a TRUNCATE or a rewrite, the table looks empty. So lock it first.
            connection.defer(f"LOCK TABLE {table.sql} IN ACCESS SHARE MODE")
        elif table:
            catalog.parse(connection, table.sql)
        subject = source.subject
        attributes = catalog.query_attributes(connection, subject) if isinstance(subject, SourceQuery) else []
        start = connection.ask(_START, [table and table.sql])
        described = catalog.ask_table(connection, table.sql) if table else iter(())
        hidden = hidden_rows(connection.ask(POLICIES))
        blind = blind_spots(connection.ask(SIGHT), connection.ask(COPIES), str(source.store)) if track_commits else ()
        connection.execute("SAVEPOINT reading")
        ((self.clock, self.meter.rows_estimated),) = start
        if oldest:
            self.horizon, self.horizon_holder = read_horizon(oldest)
        now = next(described, None)
        declared = {attribute.name: attribute.declared for attribute in (now.attributes if now else attributes)}
        source.check_unchanged(declared, now.nullable if now else ())
        self._warn([*hidden, *blind])

    def begin_beside(self, split: PageRange) -> None:
        """Join the snapshot of `split`, and take the locks of its read without waiting for any.

        A lock request that has queued since waits for the first connection, which in turn waits for this one.
        """
        self.meter.bytes_read = 0
        self._join(split)
        # Unlike LOCK TABLE NOWAIT, planning also covers indexes and views, and works with grants on columns.
        planning = f"EXPLAIN {self.source.select(split.request).rows()}"
        self.connection.execute(f"SET LOCAL lock_timeout = 1; {planning}; {self.connection.settings}")

    def splits(self, plan: ScanPlan) -> Sequence[object]:
        """Cut a table into ranges of pages. All are read in this snapshot, which has to stay open for that."""
        options, table, request = self.source.store.options, self.source.table, plan.request
        if self.readers == 1 and (options.connections or 1) == 1:
            return [plan.request]
        assert self.clock is not None
        with self.source.errors():
            self._idle()
            if self._shared is None:
                self.connection.defer("RELEASE reading")
                exported = self.connection.ask("SELECT pg_export_snapshot()")
                self.connection.execute("SAVEPOINT reading")
                ((self._shared,),) = exported
            ranges: list[list[str]] = [[]]
            if table and request.limit is None and not request.distinct:
                most = options.connections or min(self.readers, MOST_CONNECTIONS)
                sql = self.source.select(request).rows()
                ranges = page_ranges(self.connection, table.oid, sql, most, options.split_rows)
        # Each transaction has a `now()` of its own, so the filter is given that of the first.
        native = request.native_filter
        own = [f"({pinned(embeddable_filter(native, 'postgres'), 'postgres', self.clock)})"] if native else []
        requests = [replace(request, native_filter=" AND ".join([*own, *pages]) or None) for pages in ranges]
        return [PageRange(part, str(self._shared)) for part in requests]

    def read(self, split: object) -> Iterator[pa.RecordBatch]:
        if isinstance(split, PageRange) and split.snapshot != self._shared:
            with self.source.errors():
                self._idle()
                self.connection.rollback()
                self._join(split)
        request = split.request if isinstance(split, PageRange) else split
        assert isinstance(request, ScanRequest)
        yield from super().read(request)
        if self.source.uses_whole_database or request.native_filter or request.probes:
            # Only now are the tables known that a function or a native filter reads.
            with self.source.errors():
                self._warn(hidden_rows(self.connection.ask(POLICIES)))

    def run(self, statement: Statement) -> Batches:
        self._idle()
        self._copy = copy = CopyOut(self.connection, statement.sql)
        with closing(copy):
            self.raise_if_cancelled()
            for chunk in copy:
                self.meter.bytes_read = (self.meter.bytes_read or 0) + len(chunk) - len(LEAD)
                batch = decode(chunk, statement)
                for start in range(0, batch.num_rows, 2 * BATCH_ROWS):
                    yield batch.slice(start, 2 * BATCH_ROWS)

    def cancel(self) -> None:
        self.cancelled.set()
        self.connection.watch.interrupt()
        self.stop()

    def close(self) -> None:
        if self.connection.info.transaction_status == pq.TransactionStatus.ACTIVE:
            self.connection.watch.interrupt()
        super().close()

    def stop(self) -> None:
        if self._copy:
            self._copy.close()

    def _idle(self) -> None:
        self.stop()
        if self.connection.info.transaction_status == pq.TransactionStatus.INERROR:
            # A read that failed or was closed early. The savepoint keeps the snapshot for the next one.
            self.connection.execute("ROLLBACK TO reading")

    def _join(self, split: PageRange) -> None:
        """Begin a transaction in the snapshot of `split`."""
        self.connection.begin(_REPEATABLE)
        self.connection.execute(f"SET TRANSACTION SNAPSHOT {quote_text(split.snapshot)}; SAVEPOINT reading")
        self._shared = split.snapshot

    def _warn(self, found: Iterable[Diagnostic]) -> None:
        self.warnings += [warning for warning in found if warning not in self.warnings]


class PostgresSource(DatabaseSource[PostgresColumn]):
    """A table, view or query of PostgreSQL as a source."""

    dialect = "postgres"
    speaks = PostgresDialect
    snapshot_class = PostgresSnapshot
    driver_errors = (psycopg.Error,)

    def __init__(self, store: Any, subject: TableName | SourceQuery, types: Mapping[str, pa.DataType]) -> None:
        super().__init__(store, subject, types)
        self.table: catalog.CatalogTable | None = None
        """The table as it was last described; None for a query."""
        self._digits: dict[str, numerics.Digits] = {}
        self._widened: dict[str, pa.DataType] = {}

    def describe(self, *, sample: bool) -> SourceRelation[PostgresColumn]:
        with self._reading() as connection:
            if isinstance(self.subject, SourceQuery):
                sql, attributes = self.subject.derived_table, catalog.query_attributes(connection, self.subject)
            else:
                candidates = catalog.ask_tables(connection, self.subject)
                connection.rollback()
                if (table := catalog.choose_table(connection, self.subject, candidates)) is None:
                    known = [TableName(*row) for row in connection.execute(catalog.ALL_TABLES)]
                    raise no_table(self.subject, str(self.store), known)
                self.table, sql, attributes = table, table.sql, table.attributes
        self.uses_whole_database = not (self.table and self.table.stands_alone)
        nullable = self.table.nullable if self.table else ()
        types = by_column(self.types, (attribute.name for attribute in attributes))
        columns = []
        for place, attribute in enumerate(attributes, 1):
            column = column_of(attribute, types.get(attribute.name), self._widened.get(attribute.name))
            column = replace(column, required=column.required and column.name not in nullable)
            if attribute.number not in (0, place) or attribute.type.name == "bpchar":
                # The column was added again, which gave it a new number, or it is char(n), which pads its text.
                column = replace(column, field=with_variant(column.field, f"{attribute.number} {attribute.declared}"))
            columns.append(column)
        return SourceRelation(sql, tuple(columns))

    def widen(self, request: ScanRequest, copied: Collection[str], scales: Mapping[str, int]) -> pa.Schema | None:
        wanted = {*request.columns} - {*by_column(self.types, (column.name for column in self.relation.columns))}
        columns = [column for column in self.relation.columns if column.name in wanted and numerics.is_open(column)]
        if not columns:
            return None
        as_stored = self.speaks(replace(column, fetched=ITSELF) for column in self.relation.columns)
        plain = replace(request, distinct=False, limit=None if request.distinct else request.limit, probes=())
        with self._reading() as connection:
            rows = Select(plain, self.relation.sql, as_stored, self.dialect).rows()
            found = numerics.measure(connection, rows, columns)
        before = dict(self._widened)
        for column, digits in zip(columns, found, strict=True):
            digits |= self._digits.get(column.name, digits)
            self._digits[column.name] = digits = digits.padded_to(scales.get(column.name, 0))
            usual, _ = numeric_type(column.attribute)
            kind = digits.decimal(usual) or (pa.string() if column.name in copied else None)
            if kind and kind != before.get(column.name, usual):
                self._widened[column.name] = kind
        return None if self._widened == before else self.schema()

    def estimate(self, plan: ScanPlan) -> int | None:
        sql = f"EXPLAIN (FORMAT json) {self.select(plan.request).rows()}"
        with self._reading() as connection:
            reply = connection.ask(sql)
            connection.rollback()
        ((explained,),) = reply
        return int(explained[0]["Plan"]["Plan Rows"])

    def open(self, *, track_commits: bool = False) -> Snapshot:
        try:
            return super().open(track_commits=track_commits)
        except RunError as error:
            if isinstance(error.__cause__, psycopg.errors.UndefinedTable | psycopg.errors.InvalidSchemaName):
                # Describing it again tells which table was meant.
                self.describe(sample=False)
            raise

    def open_split(self, split: object) -> Snapshot | None:
        """Join a split's snapshot; None if no connection or lock is to be had. A lasting fault fails the first too."""
        if not isinstance(split, PageRange):
            return self.open()
        if not self.store.pool.has_room():
            return None
        with suppress(RunError), ExitStack() as stack:
            snapshot = stack.enter_context(PostgresSnapshot(self))
            with self.errors():
                snapshot.begin_beside(split)
            stack.pop_all()
            return snapshot
        return None

    @contextmanager
    def _reading(self) -> Iterator[PostgresConnection]:
        with self.looking() as connection:
            connection.begin("READ ONLY")
            yield connection

    def diagnose(self, error: psycopg.Error, connection: object) -> tuple[Code, str, str]:
        cause = explain(error)
        if isinstance(error, psycopg.errors.InsufficientPrivilege):
            return Code.READ_FAILED, cause, "Ask for SELECT on it, and USAGE on its schema."
        if isinstance(error, psycopg.OperationalError):
            return Code.READ_FAILED, cause, "Check the server, and run again."
        return Code.QUERY_FAILED, cause, "A 'query' and a native filter are in PostgreSQL's own SQL, and can only read."

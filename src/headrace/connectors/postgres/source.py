"""Reads from PostgreSQL."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace

import psycopg
import pyarrow as pa
from psycopg import pq

from headrace.batches import BATCH_ROWS
from headrace.connectors.database.columns import ITSELF
from headrace.connectors.database.names import SourceQuery, TableName, no_table
from headrace.connectors.database.overrides import by_column
from headrace.connectors.database.select import Select, Statement
from headrace.connectors.database.source import Batches, DatabaseSnapshot, DatabaseSource, SourceRelation
from headrace.connectors.postgres import catalog, numerics
from headrace.connectors.postgres.connection import PostgresConnection
from headrace.connectors.postgres.copy import CopyOut
from headrace.connectors.postgres.decode import LEAD, decode
from headrace.connectors.postgres.dialect import PostgresDialect
from headrace.connectors.postgres.horizon import ask_horizon, blind_spots, read_horizon
from headrace.connectors.postgres.policies import hidden_rows
from headrace.connectors.postgres.server import PostgresServer, explain
from headrace.connectors.postgres.splits import MOST_CONNECTIONS, PageRange, page_ranges
from headrace.connectors.postgres.types import PostgresColumn, column_of, numeric_type
from headrace.contract import ScanPlan, ScanRequest, Snapshot, with_variant
from headrace.errors import Code, Diagnostic, RunError
from headrace.sql.quoting import quote_text

_REPEATABLE = "ISOLATION LEVEL REPEATABLE READ READ ONLY"
_START = "SELECT now(), (SELECT reltuples::bigint FROM pg_class WHERE oid = %s::regclass AND reltuples > 0)"


class PostgresSource(DatabaseSource[PostgresColumn]):
    """A table, view or query of PostgreSQL as a source."""

    dialect = "postgres"
    default_namespace = "public"
    speaks = PostgresDialect

    def __init__(
        self, server: PostgresServer, subject: TableName | SourceQuery, types: Mapping[str, pa.DataType]
    ) -> None:
        super().__init__(str(server), subject, types)
        self.server = server
        self.table: catalog.CatalogTable | None = None
        """The table as it was last described; None for a query."""
        self._digits: dict[str, numerics.Digits] = {}
        self._widened: dict[str, pa.DataType] = {}

    def describe(self, *, sample: bool) -> SourceRelation[PostgresColumn]:
        with self._looking() as connection:
            if isinstance(self.subject, SourceQuery):
                sql, attributes = self.subject.derived_table, catalog.query_attributes(connection, self.subject)
            else:
                self.table = self._find(connection, self.subject)
                sql, attributes = self.table.sql, self.table.attributes
        self.uses_whole_database = not (self.table and self.table.stands_alone)
        nullable = self.table.nullable if self.table else ()
        types = by_column(self.types, (attribute.name for attribute in attributes))
        columns = []
        for place, attribute in enumerate(attributes, 1):
            column = column_of(attribute, types.get(attribute.name), self._widened.get(attribute.name))
            column = replace(column, required=column.required and column.name not in nullable)
            columns.append(_with_variant(column, place))
        return SourceRelation(sql, tuple(columns))

    def widen(self, request: ScanRequest, copied: Collection[str], scales: Mapping[str, int]) -> pa.Schema | None:
        wanted = {*request.columns} - {*by_column(self.types, (column.name for column in self.relation.columns))}
        columns = [column for column in self.relation.columns if column.name in wanted and numerics.is_open(column)]
        if not columns:
            return None
        with self._looking() as connection:
            found = numerics.measure(connection, self._stored_rows(request), columns)
        before = dict(self._widened)
        for column, digits in zip(columns, found, strict=True):
            digits |= self._digits.get(column.name, digits)
            self._digits[column.name] = digits = digits.padded_to(scales.get(column.name, 0))
            kind = digits.decimal(numeric_type(column.attribute)) or (pa.string() if column.name in copied else None)
            if kind and kind != before.get(column.name, numeric_type(column.attribute)):
                self._widened[column.name] = kind
        return None if self._widened == before else self.schema()

    def _stored_rows(self, request: ScanRequest) -> str:
        """The request's SELECT, with each column as it is stored."""
        columns = [replace(column, fetched=ITSELF) for column in self.relation.columns]
        plain = replace(request, distinct=False, limit=None if request.distinct else request.limit, probes=())
        return Select(plain, self.relation.sql, self.speaks(columns), self.dialect).rows()

    def estimate(self, plan: ScanPlan) -> int | None:
        sql = f"EXPLAIN (FORMAT json) {self.select(plan.request).rows()}"
        with self._looking() as connection:
            reply = connection.ask(sql)
            connection.rollback()
        ((explained,),) = reply
        return int(explained[0]["Plan"]["Plan Rows"])

    def open(self, *, track_commits: bool = False) -> Snapshot:
        if self._relation is None:
            self.schema()
        with ExitStack() as stack, self.errors():
            snapshot = stack.enter_context(PostgresSnapshot(self))
            try:
                snapshot.begin(track_commits)
            except (psycopg.errors.UndefinedTable, psycopg.errors.InvalidSchemaName):
                # Describing it again tells which table was meant.
                snapshot.close()
                self.describe(sample=False)
                raise
            stack.pop_all()
        return snapshot

    def open_split(self, split: object) -> Snapshot | None:
        """Join a split's snapshot; None if no connection or lock is to be had. A lasting fault fails the first too."""
        if not isinstance(split, PageRange):
            return self.open()
        if not self.server.pool.has_room():
            return None
        with suppress(RunError), ExitStack() as stack:
            snapshot = stack.enter_context(PostgresSnapshot(self))
            with self.errors():
                snapshot.begin_beside(split)
            stack.pop_all()
            return snapshot
        return None

    def _find(self, connection: PostgresConnection, wanted: TableName) -> catalog.CatalogTable:
        candidates = catalog.ask_tables(connection, wanted)
        connection.rollback()
        if table := catalog.choose_table(connection, wanted, candidates):
            return table
        raise no_table(wanted, str(self.server), catalog.all_tables(connection))

    @contextmanager
    def _looking(self) -> Iterator[PostgresConnection]:
        with closing(self.server.connect()) as connection, self.errors():
            connection.begin("READ ONLY")
            yield connection

    @contextmanager
    def errors(self) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            message = f"Could not read {self.subject} from {self.server}: {explain(error)}"
            if isinstance(error, psycopg.errors.InsufficientPrivilege):
                raise RunError(Code.READ_FAILED, message, "Ask for SELECT on it, and USAGE on its schema.") from error
            if isinstance(error, psycopg.OperationalError):
                raise RunError(Code.READ_FAILED, message, "Check the server, and run again.") from error
            hint = "A 'query' and a native filter are in PostgreSQL's own SQL, and can only read."
            raise RunError(Code.QUERY_FAILED, message, hint) from error


class PostgresSnapshot(DatabaseSnapshot[PostgresColumn]):
    """A REPEATABLE READ transaction, which further connections can join."""

    source: PostgresSource
    reads_side_by_side = True

    def __init__(self, source: PostgresSource) -> None:
        super().__init__(source)
        self.meter.bytes_read = 0
        self._connection = source.server.connect()
        self._copy: CopyOut | None = None
        self._shared: str | None = None

    def begin(self, track_commits: bool) -> None:
        """Take the horizon, the locks and the snapshot, in that order. For a table, that is one message."""
        connection, source, table = self._connection, self.source, self.source.table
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
        attributes = (
            catalog.query_attributes(connection, source.subject) if isinstance(source.subject, SourceQuery) else []
        )
        start = connection.ask(_START, [table and table.sql])
        described = catalog.ask_table(connection, table.sql) if table else iter(())
        hidden = hidden_rows(connection)
        blind = blind_spots(connection, str(source.server)) if track_commits else ()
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
        self._join(split)
        # Unlike LOCK TABLE NOWAIT, planning also covers indexes and views, and works with grants on columns.
        planning = f"EXPLAIN {self.source.select(split.request).rows()}"
        self._connection.execute(f"SET LOCAL lock_timeout = 1; {planning}; {self._connection.settings}")

    def splits(self, plan: ScanPlan) -> Sequence[object]:
        """Cut a table into ranges of pages. All are read in this snapshot, which has to stay open for that."""
        server = self.source.server
        if self.readers == 1 and (server.connections or 1) == 1:
            return [plan.request]
        assert self.clock is not None
        with self.source.errors():
            self._idle()
            if self._shared is None:
                self._connection.defer("RELEASE reading")
                exported = self._connection.ask("SELECT pg_export_snapshot()")
                self._connection.execute("SAVEPOINT reading")
                ((self._shared,),) = exported
            sql = self.source.select(plan.request).rows()
            most = server.connections or min(self.readers, MOST_CONNECTIONS)
            ranges = page_ranges(self._connection, self.source.table, plan.request, sql, most, server.split_rows)
        return [PageRange.of(plan.request, str(self._shared), self.clock, pages) for pages in ranges]

    def read(self, split: object) -> Iterator[pa.RecordBatch]:
        if isinstance(split, PageRange) and split.snapshot != self._shared:
            with self.source.errors():
                self._idle()
                self._connection.rollback()
                self._join(split)
        request = split.request if isinstance(split, PageRange) else split
        assert isinstance(request, ScanRequest)
        yield from super().read(request)
        if self.source.uses_whole_database or request.native_filter or request.probes:
            # Only now are the tables known that a function or a native filter reads.
            with self.source.errors():
                self._warn(hidden_rows(self._connection))

    def run(self, statement: Statement) -> Batches:
        with self.source.errors():
            copy = self._start(statement.sql)
            try:
                for chunk in copy:
                    self.meter.bytes_read = (self.meter.bytes_read or 0) + len(chunk) - len(LEAD)
                    batch = decode(chunk, statement)
                    for start in range(0, batch.num_rows, 2 * BATCH_ROWS):
                        yield batch.slice(start, 2 * BATCH_ROWS)
            finally:
                copy.stop()

    def interrupt(self) -> None:
        self._connection.watch.interrupt()
        self._stop()

    def close(self) -> None:
        if self._connection.info.transaction_status == pq.TransactionStatus.ACTIVE:
            self._connection.watch.interrupt()
        self._stop()
        self._connection.close()

    def _stop(self) -> None:
        if self._copy:
            self._copy.stop()

    def _idle(self) -> None:
        self._stop()
        if self._connection.info.transaction_status == pq.TransactionStatus.INERROR:
            # A read that failed or was closed early. The savepoint keeps the snapshot for the next one.
            self._connection.execute("ROLLBACK TO reading")

    def _start(self, sql: str) -> CopyOut:
        self._idle()
        self._copy = CopyOut(self._connection, sql)
        if self.cancelled.is_set():
            self._copy.stop()
        return self._copy

    def _join(self, split: PageRange) -> None:
        """Begin a transaction in the snapshot of `split`."""
        self._connection.begin(_REPEATABLE)
        self._connection.execute(f"SET TRANSACTION SNAPSHOT {quote_text(split.snapshot)}; SAVEPOINT reading")
        self._shared = split.snapshot

    def _warn(self, found: Iterable[Diagnostic]) -> None:
        self.warnings += [warning for warning in found if warning not in self.warnings]


def _with_variant(column: PostgresColumn, position: int) -> PostgresColumn:
    """Mark a column that was added again, which has a new number, or is char(n), which pads its text."""
    attribute = column.attribute
    if attribute.number in (0, position) and attribute.type.name != "bpchar":
        return column
    return replace(column, field=with_variant(column.field, f"{attribute.number} {attribute.declared}"))

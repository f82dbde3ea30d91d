"""A transaction that reads from PostgreSQL."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace

import pyarrow as pa
from psycopg import errors, pq

from headrace.batches import BATCH_ROWS
from headrace.classes import dataclass
from headrace.connectors.database.checksums import SummingSnapshot
from headrace.connectors.database.names import SourceQuery
from headrace.connectors.database.ranges import KeyPart
from headrace.connectors.database.select import Batches, Select, Statement
from headrace.connectors.database.source import DatabaseSource, SourceRelation
from headrace.connectors.postgres import binary, catalog
from headrace.connectors.postgres.checksums import row_hash, sums
from headrace.connectors.postgres.connection import PostgresConnection, Row
from headrace.connectors.postgres.copy import Chunk, CopyOut, Format
from headrace.connectors.postgres.decode import LEAD, decode
from headrace.connectors.postgres.horizon import COPIES, SIGHT, ask_horizon, blind_spots, read_horizon
from headrace.connectors.postgres.policies import POLICIES, hidden_rows
from headrace.connectors.postgres.rewrites import ALTERED, REWRITTEN
from headrace.connectors.postgres.splits import MOST_CONNECTIONS, PageRange, page_ranges
from headrace.connectors.postgres.types import PostgresColumn
from headrace.contract import ScanPlan, ScanRequest
from headrace.errors import Code, Diagnostic, RunError
from headrace.sql.native import embeddable_filter, pinned
from headrace.sql.quoting import quote_text

REPEATABLE = "ISOLATION LEVEL REPEATABLE READ READ ONLY"
_START = "SELECT now(), (SELECT reltuples::bigint FROM pg_class WHERE oid = %s::regclass AND reltuples > 0)"
_ATTEMPTS = 3


@dataclass(frozen=True)
class PostgresRelation(SourceRelation[PostgresColumn]):
    """A relation, with what the catalog said of its table."""

    table: catalog.CatalogTable | None = None
    """None for a query."""


class PostgresSnapshot(SummingSnapshot[PostgresColumn]):
    """A REPEATABLE READ transaction, which further connections can join."""

    connection: PostgresConnection
    reads_side_by_side = True
    random = "random()"
    longest_statement = 64 * 2**20
    _copy: CopyOut | None = None
    _shared: str | None = None

    def __init__(self, source: DatabaseSource[PostgresColumn]) -> None:
        super().__init__(source)
        assert isinstance(self.relation, PostgresRelation)
        self._table = self.relation.table
        self.meter.bytes_read = 0

    def begin(self, track_commits: bool) -> None:
        """Take a snapshot; and a new one if a table was rewritten while its lock was awaited."""
        for _ in range(_ATTEMPTS):
            if not (rewritten := self._take_snapshot(track_commits)):
                return
            self.connection.rollback()
        self._refuse(rewritten)

    def begin_at(self, exported: str, track_commits: bool) -> str | None:
        """Import a snapshot that was taken before the tables were locked. If it cannot show them, return why."""
        self.connection.begin(REPEATABLE)
        self.connection.defer(f"SET TRANSACTION SNAPSHOT {quote_text(exported)}")
        try:
            altered = self._lock_and_describe(track_commits, ALTERED)
        except (errors.InvalidParameterValue, errors.UndefinedObject, errors.ObjectNotInPrerequisiteState) as error:
            if error.diag.source_function not in ("ImportSnapshot", "SetTransactionSnapshot"):
                raise
            return "the transaction that held that instant has ended, or is on another server"
        return "it has been altered, emptied or replaced since" if altered else None

    def _take_snapshot(self, track_commits: bool) -> list[Row]:
        """Take the horizon, the locks and the snapshot, and return `REWRITTEN`. For a table, that is one message."""
        connection, table, oldest = self.connection, self._table, None
        if track_commits:
            connection.begin("READ ONLY")
            oldest = ask_horizon(connection, table.name if table and table.is_table else None)
            connection.defer("ROLLBACK")
        connection.begin(REPEATABLE)
        rewritten = self._lock_and_describe(track_commits, None if self._locks_first else REWRITTEN)
        if oldest:
            self.horizon, self.horizon_holder = read_horizon(oldest)
        return rewritten

    @property
    def _locks_first(self) -> bool:
        return bool(self._table and self._table.is_table and self._table.is_readable)

    def _lock_and_describe(self, track_commits: bool, unfit: str | None) -> list[Row]:
        """Lock the tables, and check the columns. Returns the rows of `unfit`: tables that the snapshot cannot show."""
        connection, source, table = self.connection, self.source, self._table
        if table and self._locks_first:
            # To a snapshot from before a TRUNCATE or a rewrite, the table looks empty. So lock it first.
            connection.defer(f"LOCK TABLE {table.sql} IN ACCESS SHARE MODE")
        elif table:
            catalog.parse(connection, table.sql)
        subject = source.subject
        attributes = catalog.query_attributes(connection, subject) if isinstance(subject, SourceQuery) else []
        start = connection.ask(_START, [table and table.sql])
        described = catalog.ask_table(connection, table.sql) if table else iter(())
        found = connection.ask(unfit) if unfit else ()
        hidden = hidden_rows(connection.ask(POLICIES))
        blind = blind_spots(connection.ask(SIGHT), connection.ask(COPIES), str(source.store)) if track_commits else ()
        connection.execute("SAVEPOINT reading")
        if tables := list(found):
            return tables
        ((self.clock, self.meter.rows_estimated),) = start
        now = next(described, None)
        declared = {attribute.name: attribute.declared for attribute in (now.attributes if now else attributes)}
        source.check_unchanged(declared, now.nullable if now else ())
        self._warn([*hidden, *blind])
        return []

    def begin_beside(self, split: PageRange) -> None:
        """Join the snapshot of `split`, and take the locks of its read without waiting for any.

        A lock request that has queued since waits for the first connection, which in turn waits for this one.
        """
        self._join(split)
        # Unlike LOCK TABLE NOWAIT, planning also covers indexes and views, and works with grants on columns.
        planning = f"EXPLAIN {self.source.select(split.request).rows()}"
        self.connection.execute(f"SET LOCAL lock_timeout = 1; {planning}; {self.connection.settings}")
        # The connections are parallel already. Workers would only take cores from the others.
        self.connection.defer("SET LOCAL max_parallel_workers_per_gather = 0")

    def splits(self, plan: ScanPlan) -> Sequence[object]:
        """Cut a table into ranges of pages. All are read in this snapshot, which has to stay open for that."""
        options, table, request = self.source.store.options, self._table, plan.request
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
        yield from super().read(request)

    def after_reading(self, request: ScanRequest) -> None:
        if self.source.uses_whole_database or request.native_filter or request.probes:
            # Only now are the tables known that a function or a native filter reads.
            with self.source.errors():
                policies, rewritten = self.connection.ask(POLICIES), self.connection.ask(REWRITTEN)
                self._warn(hidden_rows(policies))
                self._refuse(rewritten)

    def sampling(self, request: ScanRequest, share: float) -> Statement:
        """Use TABLESAMPLE, which takes half the time, unless a condition might use an index."""
        if not (self._table and self._table.stands_alone and request.is_whole):
            return super().sampling(request, share)
        sampled = f"{self._table.sql} TABLESAMPLE BERNOULLI ({100 * share:.13f})"
        return Select(request, sampled, self.source.speaks(self.relation.columns), self.source.dialect).statement()

    def row_hash(self, columns: Sequence[PostgresColumn]) -> str:
        return row_hash(columns)

    def sums(self, rows: str, key: Sequence[KeyPart]) -> str:
        return sums(rows, key)

    def statement(self, request: ScanRequest) -> Statement:
        if not request.encoded:
            return super().statement(request)
        source, columns = self.source, self.relation.columns
        guarded = Select(request, self.relation.sql, source.speaks(map(binary.guarded, columns)), source.dialect)
        unreadable = binary.any_unreadable([column for column in columns if column.name in request.columns])
        rows = guarded.statement()
        return binary.BinaryStatement(rows.sql, rows.columns, source.select(request, unreadable).statement())

    def run(self, statement: Statement) -> Batches:
        if isinstance(statement, binary.BinaryStatement):
            yield from self._run_binary(statement)
            return
        with self._copying(statement, "csv") as chunks:
            for chunk in chunks:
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

    def _run_binary(self, statement: binary.BinaryStatement) -> Batches:
        try:
            with self._copying(statement, "binary") as chunks:
                yield from binary.rows_of(chunks)
        except binary.GUARD_ERRORS:
            # Decoding the rows at fault raises the usual error. If there are none, the query itself has failed.
            list(self.run(statement.unreadable))
            raise

    @contextmanager
    def _copying(self, statement: Statement, form: Format) -> Iterator[Iterator[Chunk]]:
        """Run a statement for the length of the block, which gets its chunks."""
        self._idle()
        self._copy = copy = CopyOut(self.connection, statement.sql, form)
        with closing(copy):
            self.raise_if_cancelled()
            yield map(self._metered, copy)

    def _metered(self, chunk: Chunk) -> Chunk:
        self.meter.bytes_read = (self.meter.bytes_read or 0) + len(chunk) - len(LEAD)
        return chunk

    def _idle(self) -> None:
        self.stop()
        if self.connection.info.transaction_status == pq.TransactionStatus.INERROR:
            # A read that failed or was closed early. The savepoint keeps the snapshot for the next one.
            self.connection.execute("ROLLBACK TO reading")

    def _join(self, split: PageRange) -> None:
        """Begin a transaction in the snapshot of `split`."""
        self.connection.begin(REPEATABLE)
        self.connection.execute(f"SET TRANSACTION SNAPSHOT {quote_text(split.snapshot)}; SAVEPOINT reading")
        self._shared = split.snapshot

    def _refuse(self, rewritten: Iterable[Row]) -> None:
        for (table,) in rewritten:
            message = f"The table {table} was emptied or rewritten after the read of {self.source.subject} began."
            raise RunError(Code.READ_FAILED, message, "Run again.")

    def _warn(self, found: Iterable[Diagnostic]) -> None:
        self.warnings += [warning for warning in found if warning not in self.warnings]

"""Writes to PostgreSQL. One transaction runs from the first staged row to the commit."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from typing import cast

import psycopg
import pyarrow as pa

from headrace.connectors.database.failures import conflict, write_failed
from headrace.connectors.database.names import TableName, qualified
from headrace.connectors.database.sink import DatabaseSink
from headrace.connectors.database.target import scratch_name
from headrace.connectors.postgres import staging
from headrace.connectors.postgres.bookkeeping import PostgresCheckpointTables
from headrace.connectors.postgres.catalog import folded
from headrace.connectors.postgres.commit import TRANSACTION, commit
from headrace.connectors.postgres.connection import OWN_TRANSACTIONS, PostgresConnection
from headrace.connectors.postgres.evolving import Evolution
from headrace.connectors.postgres.relatives import REACHES_FURTHER
from headrace.connectors.postgres.retyping import retyped
from headrace.connectors.postgres.server import PostgresServer, explain
from headrace.connectors.postgres.staging import PERMANENT, TEMPORARY, UNLOGGED, StagingColumn, StagingTable
from headrace.connectors.postgres.stored import StoredPostgresSource
from headrace.connectors.postgres.survey import survey
from headrace.connectors.postgres.target import PostgresSinkTable
from headrace.connectors.postgres.types import PostgresColumn
from headrace.contract import Mode, NewCheckpoint, Sink, Source, Stored, Write
from headrace.errors import Code, RunError
from headrace.spill import SpillFile
from headrace.sql.quoting import fold

_READ_COMMITTED = "ISOLATION LEVEL READ COMMITTED"


class PostgresSink(DatabaseSink[PostgresColumn, StagingTable]):
    """A table in PostgreSQL. From its first staged row on, it does everything on one connection."""

    stages_anywhere = True
    driver_error = psycopg.Error
    bookkeeping = PostgresCheckpointTables

    def __init__(self, server: PostgresServer, name: TableName, write: Write) -> None:
        super().__init__(server, name, write)
        self._connection: PostgresConnection | None = None
        self._target: PostgresSinkTable | None = None
        """The table as it was when the transaction began."""
        self._is_copying = False
        self._load: str | None = None
        self._is_copy = False

    def __getstate__(self) -> dict[str, object]:
        """Pickle a copy, which stages in a table of its own. That lasts as long as this sink's transaction."""
        if self._load is None:
            with self.errors():
                with closing(self.store.connect()) as connection:
                    staging.drop_abandoned(connection)
                self._load = staging.claim(self._transaction().connection)
        unshared: dict[str, object] = {"_connection": None, "_target": None, "staged": [], "_files": ExitStack()}
        return vars(self) | unshared | {"_is_copy": True}

    def stage(self, batches: pa.RecordBatchReader) -> object:
        if not self._is_copy:
            return super().stage(batches)
        with self, self.errors():
            rows = self.hold(batches, for_table=True)
            self._transaction().execute("COMMIT")
        return rows

    def takes_encoded(self, schema: pa.Schema, encoding: str) -> bool:
        with self.errors():
            target = self._transaction()
            layout = staging.columns_for(target.connection, schema, self._kept_columns())
        return bool(target.may_use_temp) and staging.encoding_for(schema, layout) == encoding

    def stage_encoded(self, schema: pa.Schema, batches: Iterator[pa.RecordBatch]) -> object:
        with self._copying() as target:
            layout = staging.columns_for(target.connection, schema, self._kept_columns())
            self.staged.append(self._staged(layout, batches, becomes_table=self._is_new_table(), is_encoded=True))
        return len(self.staged) - 1

    def commit(self, tokens: Sequence[object], checkpoint: NewCheckpoint | None) -> int:
        if parts := [token for token in tokens if isinstance(token, StagingTable)]:
            self.staged, tokens = parts, range(len(parts))
        return super().commit(tokens, checkpoint)

    def as_source(self, rows: pa.Schema) -> Source:
        write = self.write
        return StoredPostgresSource(self.store, self.name, rows, {*write.keys, *write.primary_key, *write.former_key})

    def survey(self, sinks: Sequence[tuple[Sink, pa.Schema]]) -> Sequence[Stored | None]:
        with closing(self.store.connect()) as connection, self.errors():
            return survey(connection, [(cast("PostgresSink", sink).name, rows) for sink, rows in sinks])

    def normalizes(self, kind: pa.DataType) -> bool:
        return staging.becomes_jsonb(kind)

    @contextmanager
    def looking(self) -> Iterator[PostgresSinkTable]:
        if self._connection and not self._is_copying:
            with self.errors(), self._connection.savepoint():
                yield PostgresSinkTable(self._connection, self.name)
            return
        with closing(self.store.connect()) as connection, self.errors():
            connection.begin("ISOLATION LEVEL REPEATABLE READ READ ONLY")
            yield PostgresSinkTable(connection, self.name)

    @contextmanager
    def writing(self) -> Iterator[PostgresSinkTable]:
        try:
            with self.errors():
                earlier = self._transaction()
                connection = earlier.connection
                earlier.lock(fold(earlier.table))
                identity = connection.ask(TRANSACTION)
                # Looked up again: the table may have been created or changed before this had the lock.
                yield PostgresSinkTable(connection, self.name)
                for rows in self.staged:
                    if not rows.files:
                        connection.defer(f"DROP TABLE IF EXISTS {rows.sql}")
                commit(connection, self.store, self.name, identity)
        finally:
            self.close()

    def hold(self, batches: pa.RecordBatchReader, *, for_table: bool) -> StagingTable:
        """Stage rows that will become the table in its schema, to be renamed, and others in a temporary table."""
        with self._copying() as target:
            kept = self._kept_columns() if for_table else []
            layout = staging.columns_for(target.connection, batches.schema, kept)
            evolution = Evolution(batches, kept, is_free=self.write.evolves)
            first = self._staged(layout, evolution.settled(), becomes_table=for_table and self._is_new_table())
            if not evolution.has_more:
                return first
            with SpillFile(compression="lz4") as rest:
                evolution.keep_rest(rest)
                changes = evolution.new_columns(target, rest)
                layout = [changes[place][1] if place in changes else old for place, old in enumerate(layout)]
                second = self._staged(layout, rest.batches(), becomes_table=False)
            return self.combine([replace(second, outgrown=tuple(old for old, _ in changes.values())), first])

    @contextmanager
    def _copying(self) -> Iterator[PostgresSinkTable]:
        """Mark the connection as busy. If making the rows calls back into this sink, that takes another one."""
        self._is_copying = True
        try:
            with self.errors():
                yield self._transaction()
        finally:
            self._is_copying = False

    def _kept_columns(self) -> Sequence[PostgresColumn]:
        """Return the table's columns, whose types the staged rows take; none if the rows set the types."""
        return () if self.write.mode == Mode.REPLACE else self._transaction().describe() or ()

    def _is_new_table(self) -> bool:
        """Whether staged rows can become the table. A subscriber would get them under the staging table's name."""
        target = self._transaction()
        return target.describe() is None and not target.publishes_new_tables()

    def _staged(
        self,
        layout: Sequence[StagingColumn],
        batches: Iterable[pa.RecordBatch],
        *,
        becomes_table: bool,
        is_encoded: bool = False,
    ) -> StagingTable:
        target = self._transaction()
        connection = target.connection
        if self._is_copy or becomes_table:
            name = staging.part_name(self._load or "") if self._is_copy else scratch_name()
            kind = PERMANENT if becomes_table else UNLOGGED
            return staging.stage(connection, kind, target.beside(name), layout, batches, is_encoded=is_encoded)
        if target.may_use_temp:
            table = qualified("pg_temp", scratch_name())
            return staging.stage(connection, TEMPORARY, table, layout, batches, is_encoded=is_encoded)
        return staging.spill(connection, self._spill_file(), layout, batches)

    def _spill_file(self) -> SpillFile:
        return self._files.enter_context(SpillFile())

    def combine(self, parts: Sequence[StagingTable]) -> StagingTable:
        """Join the parts. A column that one of them has outgrown takes its new type in all."""
        outgrown = {old.name: old for part in parts for old in part.outgrown}
        wider = {c.name: c for part in parts for c in part.columns if c.name in {old.name for old in part.outgrown}}
        if outgrown:
            connection = self._transaction().connection
            parts = [retyped(connection, part, wider, self._spill_file) for part in parts]
        first, count = parts[0], sum(part.count for part in parts)
        if any(part.columns != first.columns or bool(part.files) != bool(first.files) for part in parts):
            raise conflict(f"the columns of '{self.name}'")
        if not first.files:
            for part in parts[1:]:
                self._transaction().execute(f"INSERT INTO {first.sql} TABLE {part.sql}")
        files = tuple(file for part in parts for file in part.files)
        return replace(first, count=count, files=files, outgrown=tuple(outgrown.values()))

    def cancel(self) -> None:
        if connection := self._connection:
            connection.watch.interrupt()

    def close(self) -> None:
        self._files.close()
        if self._connection:
            self._connection.close()
            self._connection = self._target = None
            if self._load and not self._is_copy:
                # What is left here, the next load from several processes drops.
                with suppress(RunError, psycopg.Error), closing(self.store.connect()) as connection:
                    staging.drop_abandoned(connection, self._load)

    def _transaction(self) -> PostgresSinkTable:
        """Begin the sink's transaction unless it is open, and create a missing schema before it."""
        if self._target is None:
            connection = self._connection = self._connection or self.store.connect()
            connection.begin(_READ_COMMITTED)
            reaches_further = connection.ask(REACHES_FURTHER, folded(self.name))
            target = PostgresSinkTable(connection, self.name)
            if not target.has_schema:
                target.create_schema()
                connection.begin(_READ_COMMITTED)
                connection.flush()
            if connection.backend and list(reaches_further) == [(False,)]:
                OWN_TRANSACTIONS[connection.backend] = fold(target.name)
            self._target = target
        return self._target

    def failure(self, error: psycopg.Error) -> RunError:
        if not isinstance(error, psycopg.DataError):
            return write_failed(self.name, explain(error))
        _, _, where = (error.diag.context or "").partition(", column ")
        subject = f"the column {where.splitlines()[0][:200]}" if where else "a value"
        message = f"'{self.name}' cannot hold {subject}: {explain(error)}"
        return RunError(Code.LOSSY_WRITE, message, "Change the value in the pipeline, or the column.")

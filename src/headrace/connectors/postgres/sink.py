"""Writes to PostgreSQL. One transaction runs from the first staged row to the commit."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace

import psycopg
import pyarrow as pa

from headrace.connectors.database.failures import conflict, write_failed
from headrace.connectors.database.names import TableName, location
from headrace.connectors.database.sink import DatabaseSink
from headrace.connectors.database.target import Target, scratch_name
from headrace.connectors.postgres.bookkeeping import PostgresBookkeeping
from headrace.connectors.postgres.commit import commit
from headrace.connectors.postgres.parts import claim, drop_abandoned, part_name
from headrace.connectors.postgres.publications import publishes_new_tables
from headrace.connectors.postgres.server import Connection, Server, explain
from headrace.connectors.postgres.spool import Spooled, spool
from headrace.connectors.postgres.staging import TEMPORARY, Staged, slots_for, stage
from headrace.connectors.postgres.target import PostgresTarget
from headrace.connectors.postgres.types import PostgresColumn
from headrace.contract import Mode, NewCheckpoint, Write
from headrace.errors import Code, RunError

_HAS_TEMP = "SELECT has_database_privilege(current_database(), 'TEMPORARY')"


class PostgresSink(DatabaseSink[PostgresColumn, Staged]):
    stages_anywhere = True

    def __init__(self, server: Server, name: TableName, write: Write) -> None:
        super().__init__(location(str(server), name, "public"), name, write)
        self._server = server
        self._connection: Connection | None = None
        self._load: str | None = None
        self._is_copy = False
        self._files = ExitStack()

    def __getstate__(self) -> dict[str, object]:
        """A copy commits its rows to a table of their own, which lasts as long as this sink's transaction does."""
        if self._load is None:
            with self._errors():
                with closing(self._server.connect()) as connection:
                    drop_abandoned(connection)
                self._load = claim(self._transaction())
        return vars(self) | {"_connection": None, "staged": [], "_files": ExitStack(), "_is_copy": True}

    def stage(self, batches: pa.RecordBatchReader) -> object:
        if not self._is_copy:
            return super().stage(batches)
        with self, self._errors():
            rows = self.hold(batches, for_table=True)
            self._transaction().execute("COMMIT")
        return rows

    def commit(self, tokens: Sequence[object], checkpoint: NewCheckpoint | None) -> int:
        if parts := [token for token in tokens if isinstance(token, Staged)]:
            self.staged, tokens = parts, range(len(parts))
        return super().commit(tokens, checkpoint)

    def bookkeeping(self, target: Target[PostgresColumn, Staged]) -> PostgresBookkeeping:
        assert isinstance(target, PostgresTarget)
        return PostgresBookkeeping(target)

    @contextmanager
    def looking(self) -> Iterator[PostgresTarget]:
        with closing(self._server.connect()) as connection, self._errors():
            connection.begin("ISOLATION LEVEL REPEATABLE READ READ ONLY")
            yield PostgresTarget(connection, self.name)

    @contextmanager
    def writing(self) -> Iterator[PostgresTarget]:
        try:
            with self._errors():
                connection = self._transaction()
                PostgresTarget(connection, self.name).lock()
                # Looked up again: the table may have been created while this waited for the lock.
                target = PostgresTarget(connection, self.name)
                yield target
                for rows in (rows for rows in self.staged if not isinstance(rows, Spooled)):
                    target.execute(f"DROP TABLE IF EXISTS {rows.sql}")
                commit(connection, self._server, self.name)
        finally:
            self.close()

    def hold(self, batches: pa.RecordBatchReader, *, for_table: bool) -> Staged:
        """Rows that will become the table are staged in its schema, to be renamed; others in a temporary table."""
        with self._errors():
            connection = self._transaction()
            target = PostgresTarget(connection, self.name)
            existing = target.describe(target.name) if for_table else []
            replacing = self.write.mode == Mode.REPLACE and for_table
            slots = slots_for(connection, batches.schema, [] if replacing else existing or [])
            # A subscriber would get the rows of a staging table under that table's name.
            becomes_table = existing is None and not publishes_new_tables(connection, target.namespace)
            if self._is_copy or becomes_table:
                name = part_name(self._load or "") if self._is_copy else scratch_name()
                return stage(connection, target.namespace, name, slots, batches, is_permanent=becomes_table)
            if target.query(_HAS_TEMP)[0][0]:
                return stage(connection, TEMPORARY, scratch_name(), slots, batches)
            return spool(connection, self.name, self._files, slots, batches)

    def combine(self, parts: Sequence[Staged]) -> Staged:
        first, count = parts[0], sum(part.count for part in parts)
        if any(part.columns != first.columns or type(part) is not type(first) for part in parts):
            raise conflict(f"the columns of '{self.name}'")
        if isinstance(first, Spooled):
            pieces = tuple(piece for part in parts if isinstance(part, Spooled) for piece in part.pieces)
            return replace(first, count=count, pieces=pieces)
        for part in parts[1:]:
            self._transaction().execute(f"INSERT INTO {first.sql} TABLE {part.sql}".encode())
        return replace(first, count=count)

    def cancel(self) -> None:
        if connection := self._connection:
            connection.watch.interrupt()

    def close(self) -> None:
        self._files.close()
        if self._connection:
            self._connection.close()
            self._connection = None
            if self._load and not self._is_copy:
                # What is left here, the next load from several processes drops.
                with suppress(RunError, psycopg.Error), closing(self._server.connect()) as connection:
                    drop_abandoned(connection, self._load)

    def _transaction(self) -> Connection:
        if self._connection is None:
            self._connection = self._server.connect()
            PostgresTarget(self._connection, self.name).create_schema()
            self._connection.begin("ISOLATION LEVEL READ COMMITTED")
        return self._connection

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except psycopg.DataError as error:
            _, _, where = (error.diag.context or "").partition(", column ")
            subject = f"the column {where.splitlines()[0][:200]}" if where else "a value"
            message = f"'{self.name}' cannot hold {subject}: {explain(error)}"
            raise RunError(Code.LOSSY_WRITE, message, "Change the value in the pipeline, or the column.") from error
        except psycopg.Error as error:
            raise write_failed(self.name, explain(error)) from error

"""Writes to PostgreSQL. One transaction runs from the first staged row to the commit."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace

import psycopg
import pyarrow as pa

from headrace.connectors.postgres.parts import claim, drop_abandoned, part_name
from headrace.connectors.postgres.server import Connection, Server, explain
from headrace.connectors.postgres.staging import TEMPORARY, Staged, slots_for, stage
from headrace.connectors.postgres.target import PostgresTarget
from headrace.connectors.postgres.types import PostgresColumn
from headrace.connectors.shared.database.names import TableName, location
from headrace.connectors.shared.database.sink import DatabaseSink, write_failed
from headrace.connectors.shared.database.target import scratch_name
from headrace.contract import Mode, NewCheckpoint, Write
from headrace.errors import Code, RunError


class PostgresSink(DatabaseSink[PostgresColumn, Staged]):
    stages_anywhere = True

    def __init__(self, server: Server, name: TableName, write: Write) -> None:
        super().__init__(location(str(server), name, "public"), name, write)
        self._server = server
        self._connection: Connection | None = None
        self._load: str | None = None
        self._is_copy = False

    def __getstate__(self) -> dict[str, object]:
        """A copy commits its rows to a table of their own, which lasts as long as this sink's transaction does."""
        if self._load is None:
            with self._errors():
                with closing(self._server.connect()) as connection:
                    drop_abandoned(connection)
                self._load = claim(self._transaction())
        return vars(self) | {"_connection": None, "staged": [], "_is_copy": True}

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
                for rows in self.staged:
                    target.execute(f"DROP TABLE IF EXISTS {rows.sql}")
                connection.execute("COMMIT")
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
            shape = [(slot.field.name, slot.field.type) for slot in slots]
            becomes_table = existing is None or (replacing and shape != [(c.name, c.type) for c in existing])
            if self._is_copy:
                name = part_name(self._load or "")
                return stage(connection, target.namespace, name, slots, batches, is_logged=becomes_table)
            return stage(connection, target.namespace if becomes_table else TEMPORARY, scratch_name(), slots, batches)

    def combine(self, parts: Sequence[Staged]) -> Staged:
        for part in parts[1:]:
            self._transaction().execute(f"INSERT INTO {parts[0].sql} TABLE {part.sql}".encode())
        return replace(parts[0], count=sum(part.count for part in parts))

    def cancel(self) -> None:
        if connection := self._connection:
            connection.watch.interrupt()

    def close(self) -> None:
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

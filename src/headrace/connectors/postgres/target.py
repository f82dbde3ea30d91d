"""A sink's table in PostgreSQL."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any

import pyarrow as pa

from headrace.connectors.database.columns import Column
from headrace.connectors.database.failures import conflict
from headrace.connectors.database.names import TableName, qualified
from headrace.connectors.database.select import Statement
from headrace.connectors.database.target import Target
from headrace.connectors.postgres import catalog, guards, publications
from headrace.connectors.postgres.copy import CopyOut
from headrace.connectors.postgres.decode import decode
from headrace.connectors.postgres.fitting import converted, require_fit, same_base
from headrace.connectors.postgres.relatives import Relatives, rows_written
from headrace.connectors.postgres.reshape import Reshaping
from headrace.connectors.postgres.server import Connection
from headrace.connectors.postgres.spool import Spooled
from headrace.connectors.postgres.staging import Staged, checked_name
from headrace.connectors.postgres.types import PostgresColumn, column_of
from headrace.contract import Mode
from headrace.sql.quoting import fold, quote_name, quote_names, quote_text

_OID = """
SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE n.nspname = %s AND c.relname = %s
"""
_GENERATED = """
SELECT attgenerated <> '', attidentity = 'a' FROM pg_attribute
WHERE attrelid = %s AND attnum > 0 AND NOT attisdropped ORDER BY attnum
"""
_HAS_PAGES = "SELECT 1 FROM unnest(%s::oid[]) AS member WHERE pg_relation_size(member) > 0"


class PostgresTarget(Target[PostgresColumn, Staged]):
    marker_type = "regclass"

    def __init__(self, connection: Connection, wanted: TableName) -> None:
        self.connection = connection
        if found := catalog.find_table(connection, wanted):
            self.namespace, self.name = found.namespace, found.name
            return
        namespace = wanted.namespace or self.query("SELECT current_schema()")[0][0] or "public"
        self.namespace = catalog.find_namespace(connection, namespace) or checked_name(namespace)
        self.name = checked_name(wanted.table)

    def lock(self) -> None:
        """Exclude other sinks of the table until the transaction ends. The table need not exist."""
        self._lock(fold(self.table))

    def lock_schema(self) -> None:
        self._lock(self.namespace)

    def create_schema(self) -> None:
        """In a transaction of its own: held open, it would stop another sink of the same run for good."""
        if catalog.find_namespace(self.connection, self.namespace) is None:
            with self.connection.transaction():
                self.lock_schema()
                self.execute(f"CREATE SCHEMA IF NOT EXISTS {quote_name(self.namespace)}")

    def beside(self, name: str) -> str:
        return qualified(self.namespace, name)

    def describe(self, name: str) -> Sequence[PostgresColumn] | None:
        if (oid := self._oid(name)) is None:
            return None
        attributes = catalog.table_attributes(self.connection, oid)
        kinds = self.connection.execute(_GENERATED, [oid])
        return [
            replace(column_of(attribute), generated=generated, insert_only=insert_only)
            for attribute, (generated, insert_only) in zip(attributes, kinds, strict=True)
        ]

    def execute(self, sql: str) -> int:
        return self.connection.execute(sql.encode()).rowcount

    def query(self, sql: str) -> list[tuple[Any, ...]]:
        return self.connection.execute(sql.encode()).fetchall()

    def stream(self, sql: str, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        statement = Statement(sql, tuple(Column(field=field, declared="") for field in schema))
        copy = CopyOut(self.connection, sql)
        try:
            yield from (decode(chunk, statement) for chunk in copy)
        finally:
            copy.stop()

    def columns_for(self, rows: Staged) -> Sequence[PostgresColumn]:
        return rows.columns

    def has_rows(self) -> bool:
        """Where policies may hide rows, only a table without pages is known to have none."""
        relatives = self._relatives
        if guards.hiding_policies(self.connection, relatives.table, [guards.SELECT]) is None:
            return super().has_rows()
        return self.connection.execute(_HAS_PAGES, [relatives.family]).fetchone() is not None

    @contextmanager
    def guarding(self, mode: Mode, rows: Staged) -> Iterator[None]:
        guards.require_all_rows(self.connection, self.name, self._relatives, mode)
        yield

    def identify_rows(self, name: str) -> None:
        """Make sure that rows can be deleted from a table of our own making, if it is published."""
        if (oid := self._oid(name)) is not None:
            publications.identify_rows(self.connection, [oid])

    def create(self, rows: Staged) -> int:
        if rows.is_permanent:
            self.execute(f"ALTER TABLE {rows.sql} RENAME TO {quote_name(self.name)}")
            return rows.count
        count = super().create(rows)
        self.identify_rows(self.name)
        return count

    def reshape(self, existing: Sequence[PostgresColumn], rows: Staged) -> None:
        Reshaping(self.connection, self.name, self.table, self._relatives).apply(existing, rows)

    def empty(self) -> None:
        if self._relatives.can_truncate and not self._relatives.others:
            self.execute(f"TRUNCATE {self.table}")
        else:
            self._confined([f"DELETE FROM {self.table}".encode()])

    def change(self, sql: str, rows: Staged) -> int:
        return self._confined(rows.statements(sql))

    def insert(self, table: str, rows: Staged, columns: Sequence[PostgresColumn]) -> int:
        pairs = [pair for pair in zip(columns, rows.columns, strict=True) if not pair[0].generated]
        require_fit(self.connection, rows, pairs)
        select = f"SELECT {', '.join(converted(*pair) for pair in pairs)} FROM {rows.sql}"
        return self.insert_from(table, [column.name for column, _ in pairs], select, rows)

    def insert_from(self, table: str, names: Sequence[str], select: str, rows: Staged) -> int:
        """The server's count leaves out the rows that a trigger or rule put elsewhere."""
        insert = rows.statements(f"INSERT INTO {table} ({quote_names(names)}) OVERRIDING SYSTEM VALUE {select}")
        if table != self.table or not self._relatives.routes:
            return self._execute_all(insert)
        counts = rows.statements(f"SELECT count(*) FROM ({select}) AS offered")
        offered: int = sum(self.connection.execute(count).fetchall()[0][0] for count in counts)
        before = rows_written(self.connection)
        count = self._execute_all(insert)
        return max(count, min(offered, rows_written(self.connection) - before))

    def finds(self, select: str, rows: Staged) -> bool:
        return any(self.connection.execute(sql).fetchone() for sql in rows.statements(f"{select} LIMIT 1"))

    def relation(self, rows: Staged, columns: Sequence[PostgresColumn], keys: Sequence[PostgresColumn]) -> str:
        pairs = list(zip(columns, rows.columns, strict=True))
        if not all(column.name == staged.name and same_base(column, staged) for column, staged in pairs):
            raise conflict(f"the columns of '{self.name}'")
        require_fit(self.connection, rows, pairs)
        if keys and not isinstance(rows, Spooled):
            self.execute(f"ANALYZE {rows.sql} ({quote_names(dict.fromkeys(key.name for key in keys))})")
        return rows.sql

    def same_key(self, keys: Sequence[PostgresColumn], rows: Staged) -> str:
        """IS NOT DISTINCT FROM joins by nested loops. Arrays hash, and count their NULLs as equal."""
        parts = []
        for key in keys:
            template = key.identity
            if self.finds(f"SELECT 1 FROM {rows.sql} WHERE {key.sql()} IS NOT DISTINCT FROM NULL", rows):
                template = f"ARRAY[{template}]"
                # An array of a NULL array is the same as one of an empty array.
                parts.append(f"({key.sql(table='t')} IS NULL) = ({key.sql(table='s')} IS NULL)")
                template = template.replace("{}", f"{{}}::{key.staged_as}")
            parts.append(f"{key.sql(template, 't')} = {key.sql(template, 's')}")
        return " AND ".join(parts)

    def mark(self) -> str:
        """A regclass is the table's identity, and is dumped by name, so it also survives a restore."""
        return f"{quote_text(self.table)}::regclass"

    def marked(self, marker: str) -> str:
        return f"{marker} = {self.mark()}"

    def _lock(self, name: str) -> None:
        self.connection.execute("SELECT pg_advisory_xact_lock(hashtext('headrace'), hashtext(%s))", [name])

    def _oid(self, name: str) -> int | None:
        found = self.connection.execute(_OID, [self.namespace, name]).fetchone()
        return found[0] if found else None

    @cached_property
    def _relatives(self) -> Relatives:
        if (oid := self._oid(self.name)) is None:
            raise conflict(f"'{self.name}'")
        return Relatives.of(self.connection, oid)

    def _execute_all(self, statements: Iterable[bytes]) -> int:
        return sum(self.connection.execute(statement).rowcount for statement in statements)

    def _confined(self, statements: Iterable[bytes]) -> int:
        with publications.identifying_rows(self.connection, self._relatives.family):
            return guards.confined(self.connection, self.name, self._relatives, lambda: self._execute_all(statements))

"""A sink's table in PostgreSQL."""

from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from headrace.connectors.postgres import catalog
from headrace.connectors.postgres.copy import CopyOut
from headrace.connectors.postgres.decode import decode
from headrace.connectors.postgres.dependents import dependents_of
from headrace.connectors.postgres.server import Connection
from headrace.connectors.postgres.staging import Staged, checked_name
from headrace.connectors.postgres.types import TEXTS, PostgresColumn, column_of
from headrace.connectors.shared.database.bookkeeping import conflict
from headrace.connectors.shared.database.columns import Column
from headrace.connectors.shared.database.names import TableName, qualified
from headrace.connectors.shared.database.select import Statement
from headrace.connectors.shared.database.sink import cannot_hold
from headrace.connectors.shared.database.target import Target
from headrace.sql.quoting import fold, quote_name, quote_names, quote_text

_OID = """
SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE n.nspname = %s AND c.relname = %s
"""
_CAN_TRUNCATE = """
SELECT has_table_privilege(oid, 'TRUNCATE') AND relkind IN ('r', 'p')
  AND NOT EXISTS (SELECT FROM pg_constraint WHERE confrelid = c.oid AND conrelid <> c.oid)
FROM pg_class c WHERE oid = %s
"""


class PostgresTarget(Target[PostgresColumn, Staged]):
    marker_type = "regclass"

    def __init__(self, connection: Connection, wanted: TableName) -> None:
        self._connection = connection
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
        if catalog.find_namespace(self._connection, self.namespace) is None:
            with self._connection.transaction():
                self.lock_schema()
                self.execute(f"CREATE SCHEMA IF NOT EXISTS {quote_name(self.namespace)}")

    def beside(self, name: str) -> str:
        return qualified(self.namespace, name)

    def describe(self, name: str) -> Sequence[PostgresColumn] | None:
        oid = self._oid(name)
        return None if oid is None else [column_of(found) for found in catalog.table_attributes(self._connection, oid)]

    def execute(self, sql: str) -> int:
        return self._connection.execute(sql.encode()).rowcount

    def query(self, sql: str) -> list[tuple[Any, ...]]:
        return self._connection.execute(sql.encode()).fetchall()

    def stream(self, sql: str, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        statement = Statement(sql, tuple(Column(field=field, declared="") for field in schema))
        copy = CopyOut(self._connection, sql)
        try:
            yield from (decode(chunk, statement) for chunk in copy)
        finally:
            copy.stop()

    def columns_for(self, rows: Staged) -> Sequence[PostgresColumn]:
        return rows.columns

    def holds(self, existing: PostgresColumn, wanted: PostgresColumn) -> bool:
        return existing.staged_as == wanted.staged_as or {existing.staged_as, wanted.staged_as} <= set(TEXTS)

    def keeps(self, existing: Sequence[PostgresColumn], rows: Staged) -> bool:
        return super().keeps(existing, rows) and self._first_misfit(rows, existing) is None

    def create(self, rows: Staged) -> int:
        oid = self._oid(self.name)
        dependents = None if oid is None else dependents_of(self._connection, oid)
        if dependents:
            for statement in [*dependents.before, f"DROP TABLE {self.table}"]:
                self.execute(statement)
        if rows.namespace == self.namespace:
            self.execute(f"ALTER TABLE {rows.sql} RENAME TO {quote_name(self.name)}")
        else:
            self.execute(f"CREATE TABLE {self.table} AS TABLE {rows.sql}")
        for statement in dependents.after if dependents else []:
            self.execute(statement)
        return rows.count

    def empty(self) -> None:
        ((can_truncate,),) = self._connection.execute(_CAN_TRUNCATE, [self._oid(self.name)])
        self.execute(f"{'TRUNCATE' if can_truncate else 'DELETE FROM'} {self.table}")

    def insert(self, table: str, rows: Staged, columns: Sequence[PostgresColumn]) -> int:
        names = quote_names(column.name for column in columns)
        staged = self.relation(rows, columns, ())
        return self.execute(f"INSERT INTO {table} ({names}) OVERRIDING SYSTEM VALUE SELECT * FROM {staged}")

    def relation(self, rows: Staged, columns: Sequence[PostgresColumn], keys: Sequence[PostgresColumn]) -> str:
        pairs = zip(columns, rows.columns, strict=True)
        if not all(column.name == staged.name and self.holds(column, staged) for column, staged in pairs):
            raise conflict(f"the columns of '{self.name}'")
        if misfit := self._first_misfit(rows, columns):
            column, value = misfit
            detail = f"its type there, {column.declared}, would round or cut {value[:80]!r}"
            raise cannot_hold(column.name, detail, "Widen the column in the sink, or round or cut it in the pipeline.")
        if keys:
            self.execute(f"ANALYZE {rows.sql} ({quote_names(dict.fromkeys(key.name for key in keys))})")
        return rows.sql

    def same_key(self, keys: Sequence[PostgresColumn], staged: str) -> str:
        """IS NOT DISTINCT FROM joins by nested loops. Arrays hash, and count their NULLs as equal."""
        nulls = ", ".join(f"count(*) > count({key.sql()})" for key in keys)
        parts = []
        for key, has_null in zip(keys, self.query(f"SELECT {nulls} FROM {staged}")[0], strict=True):
            template = key.identity
            if has_null:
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
        self._connection.execute("SELECT pg_advisory_xact_lock(hashtext('headrace'), hashtext(%s))", [name])

    def _oid(self, name: str) -> int | None:
        found = self._connection.execute(_OID, [self.namespace, name]).fetchone()
        return found[0] if found else None

    def _first_misfit(self, rows: Staged, columns: Sequence[PostgresColumn]) -> tuple[PostgresColumn, str] | None:
        """A staged value that the length or precision of its column would change."""
        limited = [
            column
            for column, staged in zip(columns, rows.columns, strict=True)
            if column.declared not in (staged.declared, column.staged_as)
        ]
        if not limited:
            return None
        shown = []
        for column in limited:
            stored = column.identity.replace("{}", f"{{}}::{column.declared}::{column.staged_as}")
            changes = f"{column.sql(stored)} IS DISTINCT FROM {column.sql(column.identity)}"
            shown.append(f"min(CASE WHEN {changes} THEN {column.sql()}::text END)")
        values = self.query(f"SELECT {', '.join(shown)} FROM {rows.sql}")[0]
        return next((pair for pair in zip(limited, values, strict=True) if pair[1] is not None), None)

"""A sink's table in PostgreSQL."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any

import pyarrow as pa

from headrace.connectors.database.bookkeeping import CHECKPOINTS, LEDGER
from headrace.connectors.database.columns import SqlColumn
from headrace.connectors.database.failures import conflict
from headrace.connectors.database.names import TableName, pick, qualified
from headrace.connectors.database.select import Statement
from headrace.connectors.database.target import SinkTable
from headrace.connectors.postgres import catalog, guards, publications
from headrace.connectors.postgres.connection import PostgresConnection
from headrace.connectors.postgres.copy import CopyOut
from headrace.connectors.postgres.decode import decode
from headrace.connectors.postgres.fitting import converted, require_fit, same_base
from headrace.connectors.postgres.inline_rows import InlineRows
from headrace.connectors.postgres.relatives import Relatives, rows_written
from headrace.connectors.postgres.reshape import Reshaping
from headrace.connectors.postgres.staging import StagingTable, checked_name
from headrace.connectors.postgres.types import PostgresColumn, column_of
from headrace.contract import Mode
from headrace.sql.quoting import quote_name, quote_names, quote_text

# The last column has the bookkeeping tables of each schema that the sink may be in, and whether this role can use them.
_SURROUNDINGS = f"""
WITH candidate AS (
  SELECT oid, nspname::text FROM pg_namespace
  WHERE coalesce(lower(nspname::text COLLATE "C") = %(namespace)s,
                 nspname = ANY (current_schemas(true) || 'public'::name))
)
SELECT current_schema(), ARRAY(SELECT nspname FROM candidate), has_database_privilege(current_database(), 'TEMPORARY'),
  EXISTS (SELECT FROM pg_publication),
  (SELECT json_agg(json_build_array(nspname, relname, has_table_privilege(c.oid, 'SELECT')
     AND has_table_privilege(c.oid, 'INSERT') AND has_table_privilege(c.oid, 'DELETE')))
   FROM pg_class c JOIN candidate n ON n.oid = relnamespace
   WHERE relkind = 'r' AND relname ~ '^_headrace_' AND relname ~ '^({CHECKPOINTS}|{LEDGER})(_[0-9a-f]{{8}})?$')
"""

# A table on the search path is listed without its schema too, as a sink may name it so.
# A change of type drops and creates the views over a table, which locks their other tables too.
_REFERENCES = """
WITH RECURSIVE under_view(view, base) AS (
  SELECT ev_class, refobjid FROM pg_rewrite r JOIN pg_depend ON classid = 'pg_rewrite'::regclass AND objid = r.oid
  WHERE refclassid = 'pg_class'::regclass AND refobjid <> ev_class AND ev_class >= 16384
  UNION
  SELECT ev_class, base FROM under_view JOIN pg_depend ON refobjid = view AND refclassid = 'pg_class'::regclass
  JOIN pg_rewrite r ON classid = 'pg_rewrite'::regclass AND objid = r.oid
), links(one, other) AS (
  SELECT conrelid, confrelid FROM pg_constraint WHERE contype = 'f'
  UNION SELECT a.base, b.base FROM under_view a JOIN under_view b USING (view) WHERE a.base < b.base
), named AS NOT MATERIALIZED (
  SELECT c.oid, namespace, relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace,
    LATERAL (SELECT nspname UNION SELECT NULL WHERE pg_table_is_visible(c.oid)) AS spellings(namespace)
)
SELECT a.namespace, a.relname, b.namespace, b.relname
FROM links JOIN named a ON a.oid = one JOIN named b ON b.oid = other
"""


class PostgresSinkTable(SinkTable[PostgresColumn, StagingTable]):
    """A sink's table and what surrounds it, looked up in one message after the deferred statements."""

    marker_type = "regclass"

    def __init__(self, connection: PostgresConnection, wanted: TableName) -> None:
        self.connection = connection
        candidates = catalog.ask_tables(connection, wanted)
        ((current, namespaces, self.may_use_temp, self._has_publications, tables),) = connection.execute(
            _SURROUNDINGS, catalog.folded(wanted)
        )
        self._found = found = catalog.choose_table(connection, wanted, candidates)
        self._exists = found is not None
        namespace = wanted.namespace or current or "public"
        self.namespace: str = found.namespace if found else pick(namespace, namespaces) or checked_name(namespace)
        self.name = found.name if found else checked_name(wanted.table)
        self.has_schema = self._exists or self.namespace in namespaces
        self.bookkeeping_tables = {name: usable for schema, name, usable in tables or () if schema == self.namespace}

    def lock(self, name: str) -> None:
        """Defer taking a lock on a name, which lasts until the transaction ends."""
        self.connection.ask("SELECT pg_advisory_xact_lock(hashtext('headrace'), hashtext(%s))", [name])

    def create_schema(self) -> None:
        """Create the schema, and commit: held open, the transaction would stop the other sinks of the run."""
        self.lock(self.namespace)
        # Reading the catalog makes the server forget that it found no such schema before the wait.
        if not self.query(f"SELECT 1 FROM pg_namespace WHERE nspname = {quote_text(self.namespace)}"):
            self.execute(f"CREATE SCHEMA IF NOT EXISTS {quote_name(self.namespace)}")
        self.execute("COMMIT")

    def publishes_new_tables(self) -> bool:
        return self._has_publications and publications.publishes_new_tables(self.connection, self.namespace)

    def beside(self, name: str) -> str:
        return qualified(self.namespace, name)

    def exists(self, name: str) -> bool:
        return self._exists if name == self.name else name in self.bookkeeping_tables

    def describe(self) -> Sequence[PostgresColumn] | None:
        if not self._exists:
            return None
        return [
            replace(column_of(attribute), generated=attribute.generated, insert_only=attribute.insert_only)
            for attribute in self._described().attributes
        ]

    def references(self) -> list[tuple[TableName, TableName]]:
        return [(TableName(*row[:2]), TableName(*row[2:])) for row in self.query(_REFERENCES)]

    def defer(self, sql: str) -> None:
        self.connection.defer(sql)

    def execute(self, sql: str) -> int:
        return self.connection.execute(sql).rowcount

    def query(self, sql: str) -> list[tuple[Any, ...]]:
        return self.connection.execute(sql).fetchall()

    def stream(self, sql: str, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        statement = Statement(sql, tuple(SqlColumn(field=field, declared="") for field in schema))
        copy = CopyOut(self.connection, sql)
        try:
            yield from (decode(chunk, statement) for chunk in copy)
        finally:
            copy.stop()

    def columns_for(self, rows: StagingTable) -> Sequence[PostgresColumn]:
        return rows.columns

    def has_rows(self) -> str:
        """Return SQL for whether there may be a row. Where policies may hide rows, any page counts as one."""
        table = self._described()
        if not table.has_row_security or guards.hiding_policies(self.connection, table.oid, [guards.SELECT]) is None:
            return super().has_rows()
        family = ", ".join(map(str, self._relatives.family))
        return f"EXISTS (SELECT FROM unnest(ARRAY[{family}]::oid[]) AS member WHERE pg_relation_size(member) > 0)"

    @contextmanager
    def guarding(self, mode: Mode, rows: StagingTable) -> Iterator[None]:
        if self._relatives.is_view or self._described().has_row_security:
            guards.require_all_rows(self.connection, self.name, self._relatives, mode)
        yield

    def identify_rows(self, name: str) -> None:
        """Make sure that rows can be deleted from a table of our own making, if it is published."""
        if self._has_publications and self.exists(name):
            ((oid,),) = self.connection.execute("SELECT %s::regclass::oid", [self.beside(name)])
            publications.identify_rows(self.connection, [oid])

    def create(self, rows: StagingTable) -> int:
        self._exists = True
        if rows.is_permanent:
            self.defer(f"ALTER TABLE {rows.sql} RENAME TO {quote_name(self.name)}")
            return rows.count
        count = super().create(rows)
        self.identify_rows(self.name)
        return count

    def reshape(self, existing: Sequence[PostgresColumn], rows: StagingTable) -> None:
        if [(old.name, old.declared) for old in existing] != [(new.name, new.declared) for new in rows.columns]:
            Reshaping(self.connection, self.name, self.table, self._relatives).apply(existing, rows)
        # It is described again, now that its lock is held.
        self._found = None

    def empty(self) -> None:
        if self._relatives.can_truncate and not self._relatives.others:
            self.defer(f"TRUNCATE {self.table}")
        else:
            self._confined([f"DELETE FROM {self.table}".encode()])

    def change(self, sql: str, rows: StagingTable) -> int:
        return self._confined(rows.statements(sql))

    def insert(self, table: str, rows: StagingTable, columns: Sequence[PostgresColumn]) -> int:
        pairs = [pair for pair in zip(columns, rows.columns, strict=True) if not pair[0].generated]
        require_fit(self.connection, rows, pairs)
        select = f"SELECT {', '.join(converted(*pair) for pair in pairs)} FROM {rows.sql}"
        return self.insert_from(table, [column.name for column, _ in pairs], select, rows)

    def insert_from(self, table: str, names: Sequence[str], select: str, rows: StagingTable) -> int:
        """Insert rows, and count also those that a trigger or rule put elsewhere, which the server leaves out."""
        insert = rows.statements(f"INSERT INTO {table} ({quote_names(names)}) OVERRIDING SYSTEM VALUE {select}")
        if table != self.table or not self._relatives.routes:
            return self._execute_all(insert)
        counts = rows.statements(f"SELECT count(*) FROM ({select}) AS offered")
        offered: int = sum(self.connection.execute(count).fetchall()[0][0] for count in counts)
        before = rows_written(self.connection)
        count = self._execute_all(insert)
        return max(count, min(offered, rows_written(self.connection) - before))

    def finds(self, select: str, rows: StagingTable) -> bool:
        return any(self.connection.execute(sql).fetchone() for sql in rows.statements(f"{select} LIMIT 1"))

    def relation(self, rows: StagingTable, columns: Sequence[PostgresColumn], keys: Sequence[PostgresColumn]) -> str:
        pairs = list(zip(columns, rows.columns, strict=True))
        if not all(column.name == staged.name and same_base(column, staged) for column, staged in pairs):
            raise conflict(f"the columns of '{self.name}'")
        require_fit(self.connection, rows, pairs)
        if keys and not isinstance(rows, InlineRows):
            self.defer(f"ANALYZE {rows.sql} ({quote_names(dict.fromkeys(key.name for key in keys))})")
        return rows.sql

    def same_key(self, keys: Sequence[PostgresColumn], rows: StagingTable) -> str:
        """Match keys with NULLs as arrays, which hash. IS NOT DISTINCT FROM would join by nested loops."""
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
        """Return the table's regclass. That is dumped by name, so it also survives a restore."""
        return f"{quote_text(self.table)}::regclass"

    def marked(self, marker: str) -> str:
        return f"{marker} = {self.mark()}"

    def _described(self) -> catalog.CatalogTable:
        if self._found is None:
            (self._found,) = catalog.ask_table(self.connection, self.table)
        return self._found

    @cached_property
    def _relatives(self) -> Relatives:
        return Relatives.of(self.connection, self._described().oid, self.name)

    def _execute_all(self, statements: Iterable[bytes]) -> int:
        return sum(self.connection.execute(statement).rowcount for statement in statements)

    def _confined(self, statements: Iterable[bytes]) -> int:
        published = self._relatives.family if self._has_publications else []
        with publications.identifying_rows(self.connection, published):
            return guards.confined(self.connection, self.name, self._relatives, lambda: self._execute_all(statements))

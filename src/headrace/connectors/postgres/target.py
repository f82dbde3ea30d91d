"""A sink's table in PostgreSQL."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cached_property

import pyarrow as pa

from headrace.connectors.database.bookkeeping import CHECKPOINTS, LEDGER
from headrace.connectors.database.failures import conflict
from headrace.connectors.database.names import TableName, pick
from headrace.connectors.database.select import Batches, Statement
from headrace.connectors.database.target import SinkTable
from headrace.connectors.postgres import catalog, guards, published, staging
from headrace.connectors.postgres.connection import PostgresConnection
from headrace.connectors.postgres.copy import CopyOut
from headrace.connectors.postgres.decode import decode
from headrace.connectors.postgres.fitting import converted, misfit, misfits, same_base
from headrace.connectors.postgres.keys import UNIQUE_KEYS, PrimaryKey, add_primary_key
from headrace.connectors.postgres.relatives import REFERENCES, RELATIVES, Relatives
from headrace.connectors.postgres.reshape import Reshaping, has_shape
from headrace.connectors.postgres.retyping import Retyping, alterable_columns, needed_changes, require_kept
from headrace.connectors.postgres.staging import StagingTable, checked_name
from headrace.connectors.postgres.types import PostgresColumn, column_of, declaration
from headrace.contract import Mode, Write
from headrace.spill import SpillFile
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

_WRITES = "SELECT coalesce(sum(n_tup_ins + n_tup_upd), 0) FROM pg_stat_xact_user_tables"


class PostgresSinkTable(SinkTable[PostgresColumn, StagingTable]):
    """A sink's table and what surrounds it, looked up in one message after the deferred statements."""

    connection: PostgresConnection
    marker_type = "regclass"
    references_sql = REFERENCES

    def __init__(self, connection: PostgresConnection, wanted: TableName) -> None:
        self.connection = connection
        candidates = catalog.ask_tables(connection, wanted)
        ((current, namespaces, self.may_use_temp, self._has_publications, tables),) = connection.execute(
            _SURROUNDINGS, catalog.folded(wanted)
        )
        self._found = found = catalog.choose_table(connection, wanted, candidates)
        self._exists = found is not None
        self._fitted: StagingTable | None = None
        """Rows that are known to fit, so that the server is not asked twice."""
        namespace = wanted.namespace or current or "public"
        self.namespace: str = found.namespace if found else pick(namespace, namespaces) or checked_name(namespace)
        self.qualifiers = (self.namespace,)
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
        return bool(self._has_publications) and published.publishes_new_tables(self.connection, self.namespace)

    def exists(self, name: str) -> bool:
        return self._exists if name == self.name else name in self.bookkeeping_tables

    def describe(self) -> Sequence[PostgresColumn] | None:
        return list(map(column_of, self._described().attributes)) if self._exists else None

    def defer(self, sql: str) -> None:
        self.connection.defer(sql)

    def stream(self, statement: Statement) -> Batches:
        with closing(CopyOut(self.connection, statement.sql)) as copy:
            yield from (decode(chunk, statement) for chunk in copy)

    def columns_for(self, rows: StagingTable) -> Sequence[PostgresColumn]:
        return rows.columns

    def free_columns(self) -> Sequence[PostgresColumn]:
        alterable = alterable_columns(self.connection, self.table)
        return [c for c in self.describe() or () if alterable.get(c.name) and c.declared == declaration(c.type)]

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
            published.identify(self.connection, [oid])

    def primary_key(self) -> Sequence[str]:
        return self._key.columns

    def unique_keys(self) -> Sequence[Sequence[str]]:
        return [names for (names,) in self.connection.execute(UNIQUE_KEYS, [self.table])]

    def key_user(self) -> str | None:
        return self._key.user

    def drop_key(self) -> None:
        self._key.drop(self.describe() or ())
        self._found = None

    @contextmanager
    def keying(self, key: Sequence[PostgresColumn], rows: StagingTable) -> Iterator[None]:
        yield
        add_primary_key(self.connection, self.table, key)

    def create(self, rows: StagingTable, key: Sequence[str]) -> int:
        self._exists = True
        if rows.is_permanent:
            with self.adding_key(key, rows.columns, rows):
                self.defer(f"ALTER TABLE {rows.sql} RENAME TO {quote_name(self.name)}")
            return rows.count
        count = super().create(rows, key)
        self.identify_rows(self.name)
        return count

    def evolved(self, columns: Sequence[PostgresColumn | None], rows: StagingTable, write: Write) -> Sequence[Retyping]:
        self._fitted = rows
        return needed_changes(self.connection, self.table, columns, rows)

    def evolve(self, changes: Sequence[Retyping]) -> None:
        self.defer(f"LOCK TABLE {self.table}")
        require_kept(self.connection, StagingTable(self.table, (), 0), changes)
        self._reshaping().retype(changes)

    def would_reshape(self, existing: Sequence[PostgresColumn], rows: pa.Schema, key: Sequence[str]) -> bool:
        wanted = staging.described(self.connection, staging.columns_for(self.connection, rows, []))
        return not has_shape(existing, wanted) and self._reshaping(key).alters(existing, wanted)

    def reshape(self, existing: Sequence[PostgresColumn], rows: StagingTable) -> None:
        if not has_shape(existing, rows.columns):
            self._reshaping().apply(existing, rows)
        # It is described again, now that its lock is held.
        self._found = None

    def empty(self) -> int | None:
        if self._relatives.can_truncate and not self._relatives.others:
            self.defer(f"TRUNCATE {self.table}")
            return None
        return self._confined([f"DELETE FROM {self.table}".encode()])

    def change(self, sql: str, rows: StagingTable) -> int:
        return self._confined(rows.statements(sql))

    def insert(self, table: str, rows: StagingTable, columns: Sequence[PostgresColumn]) -> int:
        pairs = [pair for pair in zip(columns, rows.columns, strict=True) if not pair[0].generated]
        self._require_fit(rows, pairs)
        select = f"SELECT {', '.join(converted(*pair) for pair in pairs)} FROM {rows.sql}"
        return self.insert_from(table, [column.name for column, _ in pairs], select, rows)

    def insert_from(self, table: str, names: Sequence[str], select: str, rows: StagingTable) -> int:
        """Insert rows, and count also those that a trigger or rule put elsewhere, which the server leaves out."""
        insert = rows.statements(f"INSERT INTO {table} ({quote_names(names)}) OVERRIDING SYSTEM VALUE {select}")
        if table != self.table or not self._relatives.routes:
            return self.connection.execute_all(insert)
        counts = rows.statements(f"SELECT count(*) FROM ({select}) AS offered")
        offered: int = sum(self.connection.execute(count).fetchall()[0][0] for count in counts)
        ((before,),) = self.query(_WRITES)
        count = self.connection.execute_all(insert)
        ((after,),) = self.query(_WRITES)
        return max(count, min(offered, int(after - before)))

    def finds(self, select: str, rows: StagingTable) -> bool:
        return any(self.connection.execute(sql).fetchone() for sql in rows.statements(f"{select} LIMIT 1"))

    def relation(self, rows: StagingTable, columns: Sequence[PostgresColumn], keys: Sequence[PostgresColumn]) -> str:
        pairs = list(zip(columns, rows.columns, strict=True))
        if not all(column.name == staged.name and same_base(column, staged) for column, staged in pairs):
            raise conflict(f"the columns of '{self.name}'")
        self._require_fit(rows, pairs)
        if keys and not rows.files:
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
            elif key.required and key.staged_as in ("bpchar", "citext"):
                # The type's own equality is wider, but is the one that an index has.
                parts.append(f"{key.sql(table='t')} = {key.sql(table='s')}")
            parts.append(f"{key.sql(template, 't')} = {key.sql(template, 's')}")
        return " AND ".join(parts)

    @contextmanager
    def new_rows(self, rows: StagingTable, match: str) -> Iterator[StagingTable | None]:
        if sum(map(len, rows.files)) < 2:
            yield None
            return
        with SpillFile() as file:
            yield staging.narrowed(self.connection, rows, self.unmatched(rows.sql, match), file)

    def mark(self) -> str:
        """Return the table's regclass. That is dumped by name, so it also survives a restore."""
        return f"{quote_text(self.table)}::regclass"

    def marked(self, marker: str) -> str:
        return f"{marker} = {self.mark()}"

    def _described(self) -> catalog.CatalogTable:
        if self._found is None:
            (self._found,) = catalog.ask_table(self.connection, self.table)
        return self._found

    def _require_fit(self, rows: StagingTable, pairs: Sequence[tuple[PostgresColumn, PostgresColumn]]) -> None:
        if rows is not self._fitted and (found := misfits(self.connection, rows, pairs)):
            raise misfit(*found[0])

    def _reshaping(self, key: Sequence[str] = ()) -> Reshaping:
        return Reshaping(self.connection, self.name, self.table, self._relatives, key)

    @cached_property
    def _key(self) -> PrimaryKey:
        return PrimaryKey(self.connection, self.table)

    @cached_property
    def _relatives(self) -> Relatives:
        if (facts := self.connection.execute(RELATIVES, {"table": self._described().oid}).fetchone()) is None:
            raise conflict(f"'{self.name}'")
        return Relatives(*facts)

    def _confined(self, statements: Iterable[bytes]) -> int:
        # Rows are identified for the statements alone. If they fail, the end of the transaction undoes the change.
        altered = published.identify(self.connection, self._relatives.family) if self._has_publications else []
        count = guards.confined(self.connection, self.name, self._relatives, statements)
        for name in altered:
            # A table cannot be altered while a deferred constraint has yet to check it.
            self.execute(f"SET CONSTRAINTS ALL IMMEDIATE; ALTER TABLE {name} REPLICA IDENTITY DEFAULT")
        return count

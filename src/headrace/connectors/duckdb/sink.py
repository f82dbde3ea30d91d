"""Writes to a DuckDB file."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace

import duckdb
import pyarrow as pa

from headrace.batches import BATCH_ROWS
from headrace.connectors.database.bookkeeping import CheckpointTables
from headrace.connectors.database.columns import SqlColumn
from headrace.connectors.database.embedded import EmbeddedSink
from headrace.connectors.database.failures import cannot_hold, write_failed
from headrace.connectors.database.names import TableName
from headrace.connectors.database.select import Batches, Statement
from headrace.connectors.database.spilled import SpilledRows
from headrace.connectors.database.spilled_target import SpilledSinkTable, insert_into, key_clause
from headrace.connectors.database.target import are_alike, definitions, scratch_name
from headrace.connectors.datafiles.types import settled_type
from headrace.connectors.duckdb.cache import empty_cache
from headrace.connectors.duckdb.catalog import REFERENCES, DuckDBTable, KnownCatalog
from headrace.connectors.duckdb.definition import without_indexes
from headrace.connectors.duckdb.file import explain
from headrace.connectors.duckdb.loading import pieces
from headrace.connectors.duckdb.stored import StoredDuckDBSource
from headrace.connectors.duckdb.types import KEPT_TYPES, STORAGE, columns_of, retyping_sql
from headrace.connectors.lossless import cast_exactly, fit
from headrace.contract import Stored, native_type
from headrace.errors import Code, RunError
from headrace.sql.quoting import fold, quote_names, quote_text

_MARKER = "[loaded by Headrace]"
_MOST_KEYED_ROWS = 2_000_000
"""DuckDB builds an index in memory that it cannot spill, about 80 bytes for an integer. A larger load gets no key."""
_MANY_ROWS = 50_000
"""From here on, it pays to make room for the index."""


class DuckDBSinkTable(SpilledSinkTable[SqlColumn]):
    """A sink's table in a DuckDB file."""

    indexes_ledger = False
    references_sql = REFERENCES

    def __init__(self, catalog: KnownCatalog, wanted: TableName) -> None:
        self.connection = catalog.connection
        self._catalog = catalog
        found = catalog.table(wanted)
        self.qualifiers = (catalog.database, found.namespace if found else wanted.namespace or "main")
        self.name = found.name if found else wanted.table
        self._own = TableName(self.qualifiers[-1], self.name)
        names = ", ".join(map(quote_text, (*self.qualifiers, self.name)))
        self._about = f"(database_name, schema_name, table_name) = ({names})"
        self._is_creating = False

    def exists(self, name: str) -> bool:
        return self._find(name) is not None

    def describe(self) -> Sequence[SqlColumn] | None:
        if (table := self._find(self.name)) is None:
            return None
        columns = self._columns_of(table.sql, bytewise=table.bytewise)
        facts = self._catalog.columns(self._own)
        return [
            replace(column, required=required, has_default=has_default, generated=generated)
            for column, (required, has_default, generated) in zip(columns, facts, strict=True)
        ]

    def execute(self, sql: str) -> int:
        if not sql.startswith(("INSERT", "UPDATE", "DELETE", "CREATE TEMPORARY")):
            self._catalog.forget(only_details=self._is_creating)
        counted = self.query(sql)
        return int(counted[0][0]) if counted else 0

    def create(self, rows: SpilledRows, key: Sequence[str]) -> int:
        self._is_creating = True
        count = super().create(rows, key)
        self._is_creating = False
        self._catalog.note(DuckDBTable(self.table, self.qualifiers[-1], self.name, count, bytewise=True))
        return count

    def stream(self, statement: Statement) -> Batches:
        with closing(self.connection.sql(statement.sql).to_arrow_reader(BATCH_ROWS)) as reader:
            yield from (batch.cast(statement.schema) for batch in reader)

    def columns_for(self, rows: SpilledRows) -> Sequence[SqlColumn]:
        return list(map(self._new_column, rows.schema))

    def insert(self, table: str, rows: SpilledRows, columns: Sequence[SqlColumn]) -> int:
        """Add the rows. Many go into a table with a key on one thread, as each thread would hold more of its index."""
        if rows.count < _MANY_ROWS or table != self.table or not self.primary_key():
            return super().insert(table, rows, columns)
        empty_cache(self.connection)
        with self.connection.cursor() as other:
            other.execute("SET threads = 1")
            try:
                return super().insert(table, rows, columns)
            finally:
                other.execute("RESET threads")

    def load(self, table: str, batches: Iterable[pa.RecordBatch], columns: Sequence[SqlColumn]) -> int:
        schema = pa.schema([column.field for column in columns])
        views = pieces(self.connection, schema, (fit(batch, schema) for batch in batches))
        return sum(self.execute(f"{insert_into(table, columns)} SELECT * FROM {view}") for view in views)

    def is_bare(self, columns: Sequence[SqlColumn], key: Sequence[str]) -> bool:
        """Compare the table's definition with that of a bare one. DuckDB spells both itself."""
        bare = scratch_name()
        self.execute(f"CREATE TEMPORARY TABLE {bare} ({definitions(columns)}{key_clause(key)})")
        ((spelled,),) = self.query(f"SELECT sql FROM duckdb_tables() WHERE table_name = {quote_text(bare)}")
        sql = (
            f"SELECT 1 FROM duckdb_tables() WHERE {self._about} AND index_count = {int(bool(key))} "
            f"AND ends_with(sql, {quote_text(spelled.partition(bare)[2])}) "
            f"AND coalesce(comment, '') IN ('', {quote_text(_MARKER)}) "
            "AND table_oid NOT IN (SELECT table_oid FROM duckdb_columns() WHERE comment IS NOT NULL)"
        )
        return bool(self.query(sql))

    def primary_key(self) -> Sequence[str]:
        return self._catalog.primary_key(self._own)

    def referrers(self) -> Sequence[str]:
        return self._catalog.referrers(self._own)

    def drop_key(self) -> None:
        with without_indexes(self, self._about, drops_key=True):
            pass

    @contextmanager
    def keying(self, key: Sequence[SqlColumn], rows: SpilledRows) -> Iterator[None]:
        """Add the key last, as DuckDB then builds its index on all cores."""
        yield
        if rows.count <= _MOST_KEYED_ROWS and not any(pa.types.is_nested(column.type) for column in key):
            if rows.count >= _MANY_ROWS:
                empty_cache(self.connection)
            with without_indexes(self, self._about):
                self._add_key([column.name for column in key])

    def has_spellings(self, key: SqlColumn) -> bool:
        """A key is never set: to set a column of an index, DuckDB deletes the row, which a foreign key forbids."""
        return False

    def keys_to_renew(self, rows: SpilledRows, keys: Sequence[str]) -> SpilledRows | None:
        """Renew every row where nothing is lost by that: after an UPDATE, DuckDB rewrites the row's whole group."""
        own = [column for column in self.describe() or () if not column.generated]
        names = [name for name in rows.schema.names if fold(name) in map(fold, keys)]
        return rows.select(names) if len(own) == len(rows.schema) and not self.key_user() else None

    def better_renewed(self, columns: Sequence[SqlColumn]) -> str | None:
        """Renew the rows with a value that UPDATE skips, as it equals the stored one: -0.0, or 30 days for a month."""
        tests = []
        for column in columns:
            if any(name in column.declared for name in ("FLOAT", "DOUBLE", "INTERVAL")):
                old, new = column.sql(table="t"), column.sql(table="s")
                equal = "" if pa.types.is_nested(column.type) else f"{old} = {new} AND "
                tests.append(f"{equal}CAST({old} AS VARCHAR) <> CAST({new} AS VARCHAR)")
        return " OR ".join(tests) or None

    def may_evolve(self, column: SqlColumn) -> bool:
        return column.declared == self._declared(column.field.remove_metadata())

    def evolve(self, changes: Sequence[tuple[SqlColumn, SqlColumn]]) -> None:
        key = self.primary_key()
        drops_key = any(old.name in key for old, _ in changes)
        with without_indexes(self, self._about, drops_key=drops_key):
            for old, new in changes:
                # The rows are known to fit, but DuckDB also converts those that were deleted.
                cast = retyping_sql(old, new)
                self.execute(f"ALTER TABLE {self.table} ALTER COLUMN {old.sql()} TYPE {new.declared} USING {cast}")
            if drops_key:
                self._add_key(key)

    def may_keep_type(self, existing: SqlColumn, wanted: SqlColumn) -> bool:
        return are_alike(existing.type, wanted.type)

    def retype(self, existing: SqlColumn, wanted: SqlColumn, rows: SpilledRows) -> None:
        if self.may_keep_type(existing, wanted):
            with suppress(RunError):
                for batch in rows.batches():
                    cast_exactly(batch.column(wanted.name), existing.field)
                return
        self.execute(f"ALTER TABLE {self.table} ALTER COLUMN {existing.sql()} TYPE {wanted.declared} USING NULL")

    def mark(self) -> str:
        """Put a marker at the end of the table's comment, which goes when the table is dropped."""
        table = self._find(self.name)
        assert table is not None
        if _MARKER not in (table.comment or ""):
            comment = f"{table.comment or ''} {_MARKER}".lstrip()
            self.connection.execute(f"COMMENT ON TABLE {self.table} IS {quote_text(comment)}")
            self._catalog.note(replace(table, comment=comment))
        return quote_text(_MARKER)

    def marked(self, marker: str) -> str:
        table = self._find(self.name)
        return f"{marker} = {quote_text(_MARKER)}" if table and _MARKER in (table.comment or "") else "FALSE"

    def _add_key(self, names: Sequence[str]) -> None:
        self.execute(f"ALTER TABLE {self.table} ADD PRIMARY KEY ({quote_names(names)})")

    def _find(self, name: str) -> DuckDBTable | None:
        return self._catalog.table(TableName(self.qualifiers[-1], name))

    def _columns_of(self, sql: str, *, bytewise: bool) -> list[SqlColumn]:
        return columns_of(self.connection, sql, {}, bytewise=bytewise, arrow_types=self._catalog.arrow_types)

    def _new_column(self, field: pa.Field) -> SqlColumn:
        known, kind = self._catalog.new_columns, (str(field.type), native_type(field, STORAGE))
        if kind not in known:
            (known[kind],) = self._columns_of(f"(SELECT CAST(NULL AS {self._declared(field)}))", bytewise=True)
        return replace(known[kind], field=known[kind].field.with_name(field.name))

    def _declared(self, field: pa.Field) -> str:
        if (native := native_type(field, STORAGE)) in KEPT_TYPES:
            return str(native)
        try:
            empty = pa.schema([field.with_type(settled_type(field.type))]).empty_table()
            return str(self.connection.from_arrow(empty).types[0])
        except duckdb.NotImplementedException as error:
            raise cannot_hold(field.name, f"DuckDB has no type for {field.type}") from error


class DuckDBCheckpointTables(CheckpointTables[SqlColumn, SpilledRows]):
    """The checkpoint tables of a schema in a DuckDB file."""

    def stored(self) -> Stored:
        """Read the table's state in two plain queries, which DuckDB plans in half the time of one that joins them."""
        target = self._target
        exists = target.exists(target.name)
        has_rows = exists and bool(target.query(f"SELECT 1 FROM {target.table} LIMIT 1"))
        found = target.query(self._current()) if target.exists(self._checkpoints_name) else []
        return Stored(exists, has_rows, *next(iter(found), ()))


class DuckDBSink(EmbeddedSink[SqlColumn]):
    """A table of a DuckDB file as a sink."""

    table_class = DuckDBSinkTable
    source_class = StoredDuckDBSource
    driver_error = duckdb.Error
    bookkeeping = DuckDBCheckpointTables

    def failure(self, error: Exception) -> RunError:
        if isinstance(error, duckdb.ConversionException):
            message = f"'{self.name}' cannot hold a value: {explain(error)}"
            return RunError(Code.LOSSY_WRITE, message, "Change the value in the pipeline, or the column.")
        return write_failed(self.name, explain(error))

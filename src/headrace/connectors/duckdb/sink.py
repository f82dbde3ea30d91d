"""Writes to a DuckDB file."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from typing import Any

import duckdb
import pyarrow as pa
from duckdb import DuckDBPyConnection

from headrace.batches import in_groups
from headrace.connectors.database.columns import SqlColumn
from headrace.connectors.database.embedded import EmbeddedSink, SpilledRows
from headrace.connectors.database.embedded_target import EmbeddedSinkTable, written
from headrace.connectors.database.failures import cannot_hold, disk_errors, write_failed
from headrace.connectors.database.names import TableName, qualified
from headrace.connectors.database.target import are_alike, definitions, scratch_name
from headrace.connectors.duckdb.file import DuckDBTable, create_file, explain, find_table, open_file, stream, tables
from headrace.connectors.duckdb.types import KEPT_TYPES, STORAGE, columns_of
from headrace.connectors.lossless import cast_exactly, fit
from headrace.contract import native_type
from headrace.errors import Code, RunError
from headrace.sql.quoting import quote_name, quote_names, quote_text

_MARKER = "[loaded by Headrace]"
_BYTES_AT_ONCE = 64 * 1024 * 1024


class DuckDBSinkTable(EmbeddedSinkTable[SqlColumn]):
    """A sink's table in a DuckDB file."""

    indexes_ledger = False

    def __init__(self, connection: DuckDBPyConnection, wanted: TableName) -> None:
        self._connection = connection
        self._tables: list[DuckDBTable] | None = None
        """Listing them takes longer than a small write, so the list is kept until a statement changes it."""
        found = self._find(wanted)
        self._database = self.query("SELECT current_database()")[0][0]
        self._namespace = found.namespace if found else wanted.namespace or "main"
        self.name = found.name if found else wanted.table

    def references(self) -> list[tuple[TableName, TableName]]:
        """List the foreign keys. DuckDB has them only within a schema."""
        found = self.query(
            "SELECT schema_name, table_name, referenced_table FROM duckdb_constraints() "
            "WHERE constraint_type = 'FOREIGN KEY' AND database_name = current_database()"
        )
        return [(TableName(schema, table), TableName(schema, other)) for schema, table, other in found]

    def create_schema(self) -> None:
        self.execute(f"CREATE SCHEMA IF NOT EXISTS {qualified(self._database, self._namespace)}")

    def beside(self, name: str) -> str:
        return qualified(self._database, self._namespace, name)

    def exists(self, name: str) -> bool:
        return self._find(TableName(self._namespace, name)) is not None

    def describe(self) -> Sequence[SqlColumn] | None:
        if (table := self._find(TableName(self._namespace, self.name))) is None:
            return None
        facts = self.query(
            "SELECT NOT is_nullable, column_default IS NOT NULL, coalesce(is_generated, false) "
            f"FROM duckdb_columns() WHERE {self._about(table.name)} ORDER BY column_index"
        )
        columns = columns_of(self._connection, table.sql, {}, bytewise=table.bytewise)
        return [
            replace(column, required=required, has_default=has_default, generated=generated)
            for column, (required, has_default, generated) in zip(columns, facts, strict=True)
        ]

    def execute(self, sql: str) -> int:
        if not sql.startswith(("INSERT", "UPDATE", "DELETE", "COMMENT")):
            self._tables = None
        counted = self.query(sql)
        return int(counted[0][0]) if counted else 0

    def query(self, sql: str) -> list[tuple[Any, ...]]:
        return self._connection.execute(sql).fetchall()

    def stream(self, sql: str, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        with closing(stream(self._connection, sql)) as reader:
            yield from (batch.cast(schema) for batch in reader)

    def columns_for(self, rows: SpilledRows) -> Sequence[SqlColumn]:
        nulls = ", ".join(f"CAST(NULL AS {self._declared(field)}) AS {quote_name(field.name)}" for field in rows.schema)
        return columns_of(self._connection, f"(SELECT {nulls})", {}, bytewise=True)

    def insert(self, table: str, rows: SpilledRows, columns: Sequence[SqlColumn]) -> int:
        positions = written(columns)
        schema = pa.schema([columns[position].field for position in positions])
        sql = f"INSERT INTO {table} ({quote_names(schema.names)}) SELECT * FROM _headrace_rows"
        count = 0
        for group in in_groups((fit(batch.select(positions), schema) for batch in rows.batches()), _BYTES_AT_ONCE):
            self._connection.register("_headrace_rows", pa.Table.from_batches(group))
            count += self.execute(sql)
            self._connection.unregister("_headrace_rows")
        return count

    def is_bare(self, columns: Sequence[SqlColumn]) -> bool:
        """Compare the table's definition with that of a bare one. DuckDB spells both itself."""
        bare = scratch_name()
        self.execute(f"CREATE TEMPORARY TABLE {bare} ({definitions(columns)})")
        ((spelled,),) = self.query(f"SELECT sql FROM duckdb_tables() WHERE table_name = {quote_text(bare)}")
        return bool(
            self.query(
                f"SELECT 1 FROM duckdb_tables() WHERE {self._about(self.name)} AND index_count = 0 "
                f"AND ends_with(sql, {quote_text(spelled.partition(bare)[2])}) "
                f"AND coalesce(comment, '') IN ('', {quote_text(_MARKER)}) "
                "AND table_oid NOT IN (SELECT table_oid FROM duckdb_columns() WHERE comment IS NOT NULL)"
            )
        )

    def retype(self, existing: SqlColumn, wanted: SqlColumn, rows: SpilledRows) -> None:
        if are_alike(existing.type, wanted.type):
            with suppress(RunError):
                for batch in rows.batches():
                    cast_exactly(batch.column(wanted.name), existing.field)
                return
        self.execute(f"ALTER TABLE {self.table} ALTER COLUMN {existing.sql()} TYPE {wanted.declared} USING NULL")

    def mark(self) -> str:
        """Put a marker at the end of the table's comment, which goes when the table is dropped."""
        comment = self.query(self._comment())[0][0] or ""
        if _MARKER not in comment:
            self.execute(f"COMMENT ON TABLE {self.table} IS {quote_text(f'{comment} {_MARKER}'.lstrip())}")
        return quote_text(_MARKER)

    def marked(self, marker: str) -> str:
        return f"contains(({self._comment()}), {marker})"

    def _find(self, wanted: TableName) -> DuckDBTable | None:
        if self._tables is None:
            self._tables = tables(self._connection)
        return find_table(self._tables, wanted)

    def _comment(self) -> str:
        return f"SELECT comment FROM duckdb_tables() WHERE {self._about(self.name)}"

    def _about(self, table: str) -> str:
        """A condition on DuckDB's catalog functions."""
        names = ", ".join(map(quote_text, (self._database, self._namespace, table)))
        return f"(database_name, schema_name, table_name) = ({names})"

    def _declared(self, field: pa.Field) -> str:
        if (native := native_type(field, STORAGE)) in KEPT_TYPES:
            return str(native)
        try:
            return str(self._connection.from_arrow(pa.schema([field]).empty_table()).types[0])
        except duckdb.NotImplementedException as error:
            raise cannot_hold(field.name, f"DuckDB has no type for {field.type}") from error


class DuckDBSink(EmbeddedSink[SqlColumn]):
    """A table of a DuckDB file as a sink."""

    @contextmanager
    def looking(self) -> Iterator[DuckDBSinkTable | None]:
        if not self.file.path.exists():
            yield None
            return
        with (
            self.taking_turns(),
            self._errors(),
            open_file(self.file, read_only=True, locked=Code.WRITE_FAILED) as connection,
        ):
            yield DuckDBSinkTable(connection, self.name)

    @contextmanager
    def writing(self) -> Iterator[DuckDBSinkTable]:
        with self.taking_turns(), self._errors(), disk_errors(self.name):
            create_file(self.file.path)
            with open_file(self.file, read_only=False, locked=Code.WRITE_FAILED) as connection:
                target = DuckDBSinkTable(connection, self.name)
                target.create_schema()
                yield target
                connection.commit()

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except duckdb.ConversionException as error:
            message = f"'{self.name}' cannot hold a value: {explain(error)}"
            raise RunError(Code.LOSSY_WRITE, message, "Change the value in the pipeline, or the column.") from error
        except duckdb.Error as error:
            raise write_failed(self.name, explain(error)) from error

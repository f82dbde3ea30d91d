"""Writes to a DuckDB file."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from threading import Lock
from typing import Any

import duckdb
import pyarrow as pa

from headrace.connectors.duckdb.file import Connection, create_file, explain, find_table, open_file, stream
from headrace.connectors.duckdb.types import KEPT_TYPES, STORAGE, columns_of
from headrace.connectors.shared.database.columns import Column
from headrace.connectors.shared.database.embedded import EmbeddedSink, Spool
from headrace.connectors.shared.database.names import TableName, qualified
from headrace.connectors.shared.database.sink import cannot_hold, write_failed
from headrace.connectors.shared.database.target import Target
from headrace.connectors.shared.lossless import fit
from headrace.contract import native_type
from headrace.errors import Code, RunError
from headrace.sql.quoting import quote_name, quote_names, quote_text

_MARKER = "[loaded by Headrace]"
_BYTES_AT_ONCE = 64 * 1024 * 1024

# Between processes, the lock on the file keeps writers apart. Threads of one process share that lock.
_ONE_WRITER = Lock()


class DuckDBTarget(Target[Column, Spool]):
    indexes_ledger = False

    def __init__(self, connection: Connection, wanted: TableName) -> None:
        self._connection = connection
        found = find_table(connection, wanted)
        self._database = self.query("SELECT current_database()")[0][0]
        self._namespace = found.namespace if found else wanted.namespace or "main"
        self.name = found.name if found else wanted.table

    def create_schema(self) -> None:
        self.execute(f"CREATE SCHEMA IF NOT EXISTS {qualified(self._database, self._namespace)}")

    def beside(self, name: str) -> str:
        return qualified(self._database, self._namespace, name)

    def describe(self, name: str) -> Sequence[Column] | None:
        if (table := find_table(self._connection, TableName(self._namespace, name))) is None:
            return None
        facts = self.query(f"""SELECT "null" = 'NO', "default" IS NOT NULL FROM (DESCRIBE {table.sql})""")
        columns = columns_of(self._connection, table.sql, {}, bytewise=table.bytewise)
        return [replace(c, required=fact[0], has_default=fact[1]) for c, fact in zip(columns, facts, strict=True)]

    def execute(self, sql: str) -> int:
        counted = self.query(sql)
        return int(counted[0][0]) if counted else 0

    def query(self, sql: str) -> list[tuple[Any, ...]]:
        return self._connection.execute(sql).fetchall()

    def stream(self, sql: str, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        with closing(stream(self._connection, sql)) as reader:
            yield from (batch.cast(schema) for batch in reader)

    def columns_for(self, rows: Spool) -> Sequence[Column]:
        nulls = ", ".join(f"CAST(NULL AS {self._declared(field)}) AS {quote_name(field.name)}" for field in rows.schema)
        return columns_of(self._connection, f"(SELECT {nulls})", {}, bytewise=True)

    def insert(self, table: str, rows: Spool, columns: Sequence[Column]) -> int:
        schema = pa.schema([column.field for column in columns])
        sql = f"INSERT INTO {table} ({quote_names(schema.names)}) SELECT * FROM _headrace_rows"
        count = 0
        for group in _grouped(fit(batch, schema) for batch in rows.batches()):
            self._connection.register("_headrace_rows", pa.Table.from_batches(group))
            count += self.execute(sql)
            self._connection.unregister("_headrace_rows")
        return count

    def mark(self) -> str:
        """The end of the table's comment, which goes when the table is dropped."""
        comment = self.query(self._comment())[0][0] or ""
        if _MARKER not in comment:
            self.execute(f"COMMENT ON TABLE {self.table} IS {quote_text(f'{comment} {_MARKER}'.lstrip())}")
        return quote_text(_MARKER)

    def marked(self, marker: str) -> str:
        return f"contains(({self._comment()}), {marker})"

    def _comment(self) -> str:
        names = ", ".join(map(quote_text, (self._database, self._namespace, self.name)))
        return f"SELECT comment FROM duckdb_tables() WHERE (database_name, schema_name, table_name) = ({names})"

    def _declared(self, field: pa.Field) -> str:
        if (native := native_type(field, STORAGE)) in KEPT_TYPES:
            return str(native)
        try:
            return str(self._connection.from_arrow(pa.schema([field]).empty_table()).types[0])
        except duckdb.NotImplementedException as error:
            raise cannot_hold(field.name, f"DuckDB has no type for {field.type}") from error


class DuckDBSink(EmbeddedSink[Column]):
    @contextmanager
    def looking(self) -> Iterator[DuckDBTarget | None]:
        if not self.file.path.exists():
            yield None
            return
        with self._errors(), open_file(self.file, read_only=True, locked=Code.WRITE_FAILED) as connection:
            yield DuckDBTarget(connection, self.name)

    @contextmanager
    def writing(self) -> Iterator[DuckDBTarget]:
        with _ONE_WRITER, self._errors(), self.disk_errors():
            create_file(self.file.path)
            with open_file(self.file, read_only=False, locked=Code.WRITE_FAILED) as connection:
                target = DuckDBTarget(connection, self.name)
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


def _grouped(batches: Iterable[pa.RecordBatch]) -> Iterator[list[pa.RecordBatch]]:
    group: list[pa.RecordBatch] = []
    size = 0
    for batch in batches:
        group.append(batch)
        size += batch.nbytes
        if size >= _BYTES_AT_ONCE:
            yield group
            group, size = [], 0
    if group:
        yield group

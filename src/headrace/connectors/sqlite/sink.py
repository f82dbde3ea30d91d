"""Writes to a SQLite file."""

import re
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import replace
from typing import Any

import pyarrow as pa

from headrace.connectors.database.columns import SqlColumn
from headrace.connectors.database.embedded import EmbeddedSink, SpilledRows
from headrace.connectors.database.embedded_target import EmbeddedSinkTable, written
from headrace.connectors.database.failures import disk_errors, write_failed
from headrace.connectors.database.names import TableName, pick
from headrace.connectors.database.select import Statement
from headrace.connectors.database.target import definitions
from headrace.connectors.sqlite import decode
from headrace.connectors.sqlite.encode import bindable
from headrace.connectors.sqlite.file import open_for_reading, table_columns, tables, write_transaction
from headrace.connectors.sqlite.references import keeping_references
from headrace.connectors.sqlite.types import SQLiteColumn, affinity, column_of, declared_type, new_column
from headrace.contract import Mode
from headrace.errors import Code
from headrace.sql.quoting import fold, quote_name, quote_names, quote_text

_ROWS_AT_ONCE = 8192


class SQLiteSinkTable(EmbeddedSinkTable[SQLiteColumn]):
    """A sink's table in a SQLite file."""

    same = "IS"

    def __init__(self, connection: sqlite3.Connection, wanted: str) -> None:
        self._connection = connection
        self.name = pick(wanted, tables(connection)) or wanted
        self._marker = f"_headrace_marker_{self.name}"

    def beside(self, name: str) -> str:
        return quote_name(name)

    def declared_columns(self) -> Sequence[SQLiteColumn]:
        """Return the NOT NULL columns and the primary key, which here need not be NOT NULL."""
        sql = f"SELECT name FROM pragma_table_xinfo({quote_text(self.name)}, 'main') WHERE pk"
        keys = {column for (column,) in self.query(sql)}
        return [column for column in self.describe() or () if column.required or column.name in keys]

    def exists(self, name: str) -> bool:
        return bool(table_columns(self._connection, name))

    def references(self) -> list[tuple[TableName, TableName]]:
        sql = 'SELECT m.name, k."table" FROM sqlite_master m, pragma_foreign_key_list(m.name) k'
        return [(TableName(None, table), TableName(None, other)) for table, other in self.query(sql)]

    def describe(self) -> Sequence[SQLiteColumn] | None:
        sql = f"SELECT name FROM pragma_table_xinfo({quote_text(self.name)}, 'main') WHERE hidden > 1"
        generated = {column for (column,) in self.query(sql)}
        columns = [
            column_of(found, declared_type(found.declared) or pa.null(), bytewise=False, utf8=True)
            for found in table_columns(self._connection, self.name)
        ]
        return [replace(column, generated=column.name in generated) for column in columns] or None

    def execute(self, sql: str) -> int:
        return self._connection.execute(sql).rowcount

    def query(self, sql: str) -> list[tuple[Any, ...]]:
        return self._connection.execute(sql).fetchall()

    def stream(self, sql: str, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        statement = Statement(sql, tuple(SqlColumn(field=field, declared="") for field in schema))
        with closing(self._connection.execute(sql)) as cursor:
            yield from decode.batches(cursor, statement)

    def columns_for(self, rows: SpilledRows) -> Sequence[SQLiteColumn]:
        return [new_column(field) for field in rows.schema]

    def holds(self, existing: SQLiteColumn, wanted: SQLiteColumn) -> bool:
        return affinity(existing.declared) == affinity(wanted.declared)

    def insert(self, table: str, rows: SpilledRows, columns: Sequence[SQLiteColumn]) -> int:
        positions = written(columns)
        columns = [columns[position] for position in positions]
        names = quote_names(column.name for column in columns)
        sql = f"INSERT INTO {table} ({names}) VALUES ({', '.join('?' * len(columns))})"
        count = 0
        for batch in rows.batches():
            for start in range(0, batch.num_rows, _ROWS_AT_ONCE):
                values = map(bindable, batch.slice(start, _ROWS_AT_ONCE).select(positions).columns, columns)
                count += self._connection.executemany(sql, zip(*values, strict=True)).rowcount
        return count

    def is_bare(self, columns: Sequence[SQLiteColumn]) -> bool:
        """Compare the words of the table's definition, which SQLite keeps as typed, with those of a bare one."""
        objects = f"tbl_name = {quote_text(self.name)} COLLATE NOCASE AND name <> {quote_text(self._marker)}"
        bare = f"CREATE TABLE {self.table} ({definitions(columns)})"
        return [_words(sql or "") for (sql,) in self.query(f"SELECT sql FROM sqlite_master WHERE {objects}")] == [
            _words(bare)
        ]

    def guarding(self, mode: Mode, rows: SpilledRows) -> AbstractContextManager[None]:
        return keeping_references(self._connection, self.name, mode, rows.schema.names)

    def relation(self, rows: SpilledRows, columns: Sequence[SQLiteColumn], keys: Sequence[SQLiteColumn]) -> str:
        """Put the rows in a temporary table with an index on the keys, as SQLite joins by nested loops."""
        name = super().relation(rows, columns, keys)
        if keys:
            self.execute(f"CREATE INDEX {name}_keys ON {name} ({', '.join(key.sql(key.identity) for key in keys)})")
        return name

    def unmatched(self, staged: str, match: str) -> str:
        """Spell the test as a join, which can start from either side: the table may have no index on the keys."""
        taken = {fold(column.name) for column in table_columns(self._connection, staged, "temp")}
        for rowid in ("_rowid_", "rowid", "oid"):
            if rowid not in taken:
                return f"s.{rowid} NOT IN (SELECT s.{rowid} FROM {self.table} AS t JOIN {staged} AS s ON {match})"
        return super().unmatched(staged, match)

    def mark(self) -> str:
        """Mark the table with an index of no rows, which costs nothing and goes when the table is dropped."""
        if not self.query(f"SELECT 1 WHERE {self.marked(quote_text(self._marker))}"):
            self.execute(f"DROP INDEX IF EXISTS {quote_name(self._marker)}")
            self.execute(f"CREATE INDEX {quote_name(self._marker)} ON {self.table} (0) WHERE 0")
        return quote_text(self._marker)

    def marked(self, marker: str) -> str:
        return (
            f"{marker} IN (SELECT name FROM sqlite_master WHERE type = 'index' AND tbl_name = {quote_text(self.name)})"
        )


class SQLiteSink(EmbeddedSink[SQLiteColumn]):
    """A table of a SQLite file as a sink."""

    @contextmanager
    def looking(self) -> Iterator[SQLiteSinkTable | None]:
        if not self.file.path.exists():
            yield None
            return
        with self.taking_turns(), self._errors(), closing(open_for_reading(self.file, Code.WRITE_FAILED)) as connection:
            yield SQLiteSinkTable(connection, self.name.table)

    @contextmanager
    def writing(self) -> Iterator[SQLiteSinkTable]:
        with self.taking_turns(), self._errors(), disk_errors(self.name), write_transaction(self.file) as connection:
            yield SQLiteSinkTable(connection, self.name.table)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise write_failed(self.name, f"{error} ({self.file}).") from error


def _words(sql: str) -> list[str]:
    return re.findall(r"\w+", sql.lower())

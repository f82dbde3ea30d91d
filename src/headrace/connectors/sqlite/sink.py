"""Writes to a SQLite file."""

import re
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager

import pyarrow as pa

from headrace.connectors.database.embedded import EmbeddedSink
from headrace.connectors.database.failures import write_failed
from headrace.connectors.database.names import TableName, pick
from headrace.connectors.database.select import Batches, Statement
from headrace.connectors.database.spilled import SpilledRows
from headrace.connectors.database.spilled_target import SpilledSinkTable, insert_into, key_clause
from headrace.connectors.database.target import definitions
from headrace.connectors.sqlite.decode import read_rows
from headrace.connectors.sqlite.definition import Definition
from headrace.connectors.sqlite.encode import bindable
from headrace.connectors.sqlite.file import table_columns, tables
from headrace.connectors.sqlite.references import keeping_references
from headrace.connectors.sqlite.stored import StoredSQLiteSource
from headrace.connectors.sqlite.types import SQLiteColumn, affinity, column_of, declared_type, new_column
from headrace.contract import Mode
from headrace.errors import RunError
from headrace.sql.quoting import fold, quote_name, quote_text

_ROWS_AT_ONCE = 8192
_WORD = re.compile(r"\w+")
_ROWIDS = ("_rowid_", "rowid", "oid")


class SQLiteSinkTable(SpilledSinkTable[SQLiteColumn]):
    """A sink's table in a SQLite file."""

    same = "IS"
    null_type = pa.int64()
    references_sql = 'SELECT NULL, m.name, NULL, k."table" FROM sqlite_master m, pragma_foreign_key_list(m.name) k'

    def __init__(self, connection: sqlite3.Connection, wanted: TableName) -> None:
        self.connection = connection
        self.name = pick(wanted.table, tables(connection, wanted.table)) or wanted.table
        self._marker = f"_headrace_marker_{self.name}"

    def declared_columns(self) -> Sequence[SQLiteColumn]:
        """Return the NOT NULL columns and the primary key, which here need not be NOT NULL."""
        keys = self.primary_key()
        return [column for column in self.describe() or () if column.required or column.name in keys]

    def primary_key(self) -> Sequence[str]:
        sql = f"SELECT name FROM pragma_table_xinfo({quote_text(self.name)}, 'main') WHERE pk ORDER BY pk"
        return [name for (name,) in self.query(sql)]

    def unique_keys(self) -> Sequence[Sequence[str]]:
        listed = f"pragma_index_list({quote_text(self.name)}, 'main')"
        indexes = self.query(f'SELECT name FROM {listed} WHERE "unique" AND NOT partial')
        found = (self.query(f"SELECT name FROM pragma_index_info({quote_text(name)}, 'main')") for (name,) in indexes)
        return [[name for (name,) in columns] for columns in found if (None,) not in columns]

    def key_user(self) -> str | None:
        return super().key_user() if self._definition().has_added_key else "the table was made again by hand"

    def drop_key(self) -> None:
        self._definition().drop_key()

    @contextmanager
    def keying(self, key: Sequence[SQLiteColumn], rows: SpilledRows) -> Iterator[None]:
        """Add the key first, as SQLite can add none later. One INTEGER column becomes the rowid, and needs no index."""
        self._definition().add_key([column.name for column in key])
        yield

    def may_evolve(self, column: SQLiteColumn) -> bool:
        """A column with no type takes any value, and one such as NUMERIC both integers and reals."""
        return bool(column.type != pa.null() and (column.type != pa.float64() or affinity(column.declared) == "REAL"))

    def evolve(self, changes: Sequence[tuple[SQLiteColumn, SQLiteColumn]]) -> None:
        self._definition().retype(changes)

    def _definition(self) -> Definition:
        return Definition(self.connection, self.name)

    def exists(self, name: str) -> bool:
        return bool(table_columns(self.connection, name))

    def describe(self) -> Sequence[SQLiteColumn] | None:
        found = table_columns(self.connection, self.name)
        return [column_of(c, declared_type(c.declared) or pa.null(), bytewise=False, utf8=True) for c in found] or None

    def stream(self, statement: Statement) -> Batches:
        with closing(self.connection.execute(statement.sql)) as cursor:
            yield from read_rows(cursor, statement)

    def columns_for(self, rows: SpilledRows) -> Sequence[SQLiteColumn]:
        return [new_column(field) for field in rows.schema]

    def is_same(self, existing: SQLiteColumn, wanted: SQLiteColumn) -> bool:
        return existing.field == wanted.field and affinity(existing.declared) == affinity(wanted.declared)

    def load(self, table: str, batches: Iterable[pa.RecordBatch], columns: Sequence[SQLiteColumn]) -> int:
        sql = f"{insert_into(table, columns)} VALUES ({', '.join('?' * len(columns))})"
        count = 0
        for batch in batches:
            for start in range(0, batch.num_rows, _ROWS_AT_ONCE):
                values = map(bindable, batch.slice(start, _ROWS_AT_ONCE).columns, columns)
                count += self.connection.executemany(sql, zip(*values, strict=True)).rowcount
        return count

    def is_bare(self, columns: Sequence[SQLiteColumn], key: Sequence[str]) -> bool:
        """Compare the words of the table's definition, which SQLite keeps as typed, with those of a bare one."""
        bare = f"CREATE TABLE {self.table} ({definitions(columns)}{key_clause(key)})"
        found, marker = self._definition(), f"CREATE INDEX {quote_name(self._marker)} "
        is_alone = all(sql.startswith(marker) for sql in found.attached)
        return is_alone and _WORD.findall(found.table.lower()) == _WORD.findall(bare.lower())

    def guarding(self, mode: Mode, rows: SpilledRows) -> AbstractContextManager[None]:
        return keeping_references(self.connection, self.name, mode, rows.schema.names)

    def relation(self, rows: SpilledRows, columns: Sequence[SQLiteColumn], keys: Sequence[SQLiteColumn]) -> str:
        """Put the rows in a temporary table with an index on the keys, as SQLite joins by nested loops."""
        name = super().relation(rows, columns, keys)
        if keys:
            self.execute(f"CREATE INDEX {name}_keys ON {name} ({', '.join(key.sql(key.identity) for key in keys)})")
            # Without the number of its rows, SQLite may go through the sink's table to find a few keys.
            self.execute(f"ANALYZE temp.{name}")
        return name

    def matched(self, staged: str, match: str) -> str:
        """Spell the test as a join. With EXISTS, SQLite would go through the whole table."""
        own = quote_text(self.name)
        is_clustered = self.query(f"SELECT 1 FROM pragma_index_info({own})")  # It is WITHOUT ROWID.
        names = self.primary_key() if is_clustered else self._rowids(self.name, "main")[:1]
        if not names or not tables(self.connection, self.name)[self.name][0]:
            return super().matched(staged, match)
        row = ", ".join(f"t.{quote_name(name)}" for name in names)
        return f"({row}) IN (SELECT {row} FROM {self.table} AS t JOIN {staged} AS s ON {match})"

    def unmatched(self, staged: str, match: str) -> str:
        """Spell the test as a join, which can start from either side: the table may have no index on the keys."""
        for rowid in self._rowids(staged, "temp"):
            return f"s.{rowid} NOT IN (SELECT s.{rowid} FROM {self.table} AS t JOIN {staged} AS s ON {match})"
        return super().unmatched(staged, match)

    def _rowids(self, table: str, schema: str) -> list[str]:
        """Return the names of a table's rowid that none of its columns has taken."""
        taken = {fold(column.name) for column in table_columns(self.connection, table, schema)}
        return [name for name in _ROWIDS if name not in taken]

    def mark(self) -> str:
        """Mark the table with an index of no rows, which costs nothing and goes when the table is dropped."""
        if not self.query(f"SELECT 1 WHERE {self.marked(quote_text(self._marker))}"):
            self.execute(f"DROP INDEX IF EXISTS {quote_name(self._marker)}")
            self.execute(f"CREATE INDEX {quote_name(self._marker)} ON {self.table} (0) WHERE 0")
        return quote_text(self._marker)

    def marked(self, marker: str) -> str:
        indexes = f"SELECT name FROM sqlite_master WHERE type = 'index' AND tbl_name = {quote_text(self.name)}"
        return f"{marker} IN ({indexes})"


class SQLiteSink(EmbeddedSink[SQLiteColumn]):
    """A table of a SQLite file as a sink."""

    table_class = SQLiteSinkTable
    source_class = StoredSQLiteSource
    driver_error = sqlite3.Error

    def normalizes(self, kind: pa.DataType) -> bool:
        return bool(pa.types.is_floating(kind))

    def failure(self, error: Exception) -> RunError:
        return write_failed(self.name, f"{error} ({self.store}).")

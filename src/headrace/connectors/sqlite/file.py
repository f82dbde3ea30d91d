"""Opens a SQLite file, and asks it about its tables."""

import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from headrace.connectors.database.embedded import DatabaseFile
from headrace.connectors.database.names import TableName
from headrace.connectors.database.tables import FoundTable
from headrace.connectors.sqlite.types import SQLiteColumn
from headrace.errors import Code
from headrace.sql.quoting import fold

_SHADOWS = {
    "fts[34]": ("content", "segments", "segdir", "docsize", "stat"),
    "fts5": ("content", "data", "idx", "docsize", "config"),
    "rtree|rtree_i32|geopoly": ("node", "parent", "rowid"),
}
"""The suffixes of the tables in which a virtual table keeps its data, by its module."""


class SQLiteFile(DatabaseFile):
    """A SQLite file. The start of a write waits for other writers, and its end for readers."""

    def reading(self, locked: Code) -> sqlite3.Connection:
        def attempt() -> sqlite3.Connection:
            # The journal of a killed writer must be rolled back before anyone can read, and that takes write access.
            mode = "rw" if Path(f"{self}-journal").exists() else "ro"
            return self._connect(mode, "PRAGMA query_only = ON", "BEGIN", "SELECT count(*) FROM sqlite_master")

        return self.when_free(attempt, locked)

    @contextmanager
    def writing(self, table: TableName) -> Iterator[sqlite3.Connection]:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        connection = self.when_free(lambda: self._connect("rwc", "BEGIN IMMEDIATE"), Code.WRITE_FAILED)
        with closing(connection), connection:
            yield connection
            self.when_free(lambda: connection.execute("COMMIT"), Code.WRITE_FAILED)

    def is_locked(self, error: Exception) -> bool:
        return getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY")

    def _connect(self, mode: str, *statements: str) -> sqlite3.Connection:
        """Open the file and run statements. SQLite is told not to wait for locks, as nothing interrupts its wait."""
        uri = f"{self.path.as_uri()}?mode={mode}"
        connection = sqlite3.connect(uri, timeout=0, uri=True, isolation_level=None, check_same_thread=False)
        try:
            for statement in statements:
                connection.execute(statement).fetchall()
        except BaseException:
            connection.close()
            raise
        return connection


def tables(connection: sqlite3.Connection, only: str | None = None) -> dict[str, list[bool]]:
    """Return for each table or view whether it is a table, and whether none of its columns can have a collation.

    `only` is a name, in any case.
    """
    sql = """
        SELECT name, type = 'table', type = 'table' AND sql NOT LIKE '%collate%' AND sql NOT LIKE 'create virtual%'
        FROM sqlite_master WHERE type IN ('table', 'view') AND (:only IS NULL OR name = :only COLLATE NOCASE)
    """
    return {name: list(map(bool, facts)) for name, *facts in connection.execute(sql, {"only": only})}


def list_tables(connection: sqlite3.Connection) -> list[FoundTable]:
    """List the tables and views, without SQLite's own. `pragma_table_list` would need SQLite 3.37."""
    sql = "SELECT name, type, sql FROM sqlite_master WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*'"
    found = connection.execute(sql).fetchall()
    shadows = {
        f"{fold(name)}_{suffix}"
        for name, _, definition in found
        if definition.startswith("CREATE VIRTUAL")
        for modules, suffixes in _SHADOWS.items()
        if re.search(rf"\busing\W+({modules})\b", definition, re.IGNORECASE)
        for suffix in suffixes
    }
    return [FoundTable("main", name, kind == "view", None) for name, kind, _ in found if fold(name) not in shadows]


def table_columns(connection: sqlite3.Connection, table: str, schema: str = "main") -> list[SQLiteColumn]:
    """Return the columns as they are declared, with no type yet."""
    sql = """
        SELECT name, type, "notnull", dflt_value IS NOT NULL OR hidden OR pk, hidden > 1
        FROM pragma_table_xinfo(?, ?) WHERE hidden <> 1
    """
    columns = []
    for name, declared, required, has_default, generated in connection.execute(sql, (table, schema)):
        column = SQLiteColumn(field=pa.field(name, pa.null()), declared=declared, required=bool(required))
        columns.append(replace(column, has_default=bool(has_default), generated=bool(generated)))
    return columns


def primary_key(connection: sqlite3.Connection, table: str) -> list[str]:
    """Return the columns of a table's key; none if they may hold NULL. A key without an index is the rowid."""
    sql = """
        SELECT name, "notnull" OR NOT EXISTS (SELECT 1 FROM pragma_index_list(:table) WHERE origin = 'pk')
          AND upper(type) = 'INTEGER'
        FROM pragma_table_info(:table) WHERE pk ORDER BY pk
    """
    parts = dict(connection.execute(sql, {"table": table}).fetchall())
    return list(parts) if all(parts.values()) else []


def query_columns(connection: sqlite3.Connection, query: str) -> list[SQLiteColumn]:
    """Describe a query's columns through a temporary view, as the driver does not tell a result's declared types."""
    connection.execute("PRAGMA query_only = OFF")
    connection.execute(f"CREATE TEMPORARY VIEW _headrace_query AS SELECT * FROM ({query})")
    columns = table_columns(connection, "_headrace_query", "temp")
    connection.execute("DROP VIEW temp._headrace_query")
    connection.execute("PRAGMA query_only = ON")
    return columns

"""Opens a SQLite file, and asks it about its tables."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from headrace.connectors.database.embedded import DatabaseFile
from headrace.errors import Code


@dataclass(frozen=True)
class Declaration:
    """A column as its table declares it."""

    name: str
    declared: str
    required: bool
    has_default: bool


@dataclass(frozen=True)
class SQLiteTable:
    """What SQLite's catalog says of a table or view."""

    name: str
    is_view: bool
    bytewise: bool
    """Whether no column can have a collation."""


def open_for_reading(file: DatabaseFile, locked: Code) -> sqlite3.Connection:
    """Open the file in a transaction that can change nothing, and has its snapshot. `locked` is for giving up."""

    def attempt() -> sqlite3.Connection:
        # The journal of a killed writer must be rolled back before anyone can read, and that takes write access.
        mode = "rw" if Path(f"{file}-journal").exists() else "ro"
        return _connect(file, mode, "PRAGMA query_only = ON", "BEGIN", "SELECT count(*) FROM sqlite_master")

    return file.when_free(attempt, _is_locked, locked)


@contextmanager
def write_transaction(file: DatabaseFile) -> Iterator[sqlite3.Connection]:
    """Open a transaction, and commit it if the block ends well. Its start waits for writers, its end for readers."""
    file.path.parent.mkdir(parents=True, exist_ok=True)
    connection = file.when_free(lambda: _connect(file, "rwc", "BEGIN IMMEDIATE"), _is_locked, Code.WRITE_FAILED)
    with closing(connection), connection:
        yield connection
        file.when_free(lambda: connection.execute("COMMIT"), _is_locked, Code.WRITE_FAILED)


def _connect(file: DatabaseFile, mode: str, *statements: str) -> sqlite3.Connection:
    """Open the file and run statements. SQLite is told not to wait for locks, as nothing can interrupt its wait."""
    uri = f"{file.path.as_uri()}?mode={mode}"
    connection = sqlite3.connect(uri, timeout=0, uri=True, isolation_level=None, check_same_thread=False)
    try:
        for statement in statements:
            connection.execute(statement).fetchall()
    except BaseException:
        connection.close()
        raise
    return connection


def _is_locked(error: Exception) -> bool:
    return getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY")


def tables(connection: sqlite3.Connection) -> dict[str, SQLiteTable]:
    sql = """
        SELECT name, type = 'view', type = 'table' AND sql NOT LIKE '%collate%' AND sql NOT LIKE 'create virtual%'
        FROM sqlite_master WHERE type IN ('table', 'view')
    """
    return {
        name: SQLiteTable(name, bool(is_view), bool(bytewise)) for name, is_view, bytewise in connection.execute(sql)
    }


def table_columns(connection: sqlite3.Connection, table: str, schema: str = "main") -> list[Declaration]:
    sql = """
        SELECT name, type, "notnull", dflt_value IS NOT NULL OR hidden OR pk
        FROM pragma_table_xinfo(?, ?) WHERE hidden <> 1
    """
    rows = connection.execute(sql, (table, schema))
    return [Declaration(name, declared, bool(required), bool(default)) for name, declared, required, default in rows]


def query_columns(connection: sqlite3.Connection, query: str) -> list[Declaration]:
    """Describe a query's columns through a temporary view, as the driver does not tell a result's declared types."""
    connection.execute("PRAGMA query_only = OFF")
    connection.execute(f"CREATE TEMPORARY VIEW _headrace_query AS SELECT * FROM ({query})")
    columns = table_columns(connection, "_headrace_query", "temp")
    connection.execute("DROP VIEW temp._headrace_query")
    connection.execute("PRAGMA query_only = ON")
    return columns

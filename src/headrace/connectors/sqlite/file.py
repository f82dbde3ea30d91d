"""Opens a SQLite file, and asks it about its tables."""

import sqlite3
from dataclasses import dataclass
from pathlib import Path

from headrace.connectors.shared.database.embedded import DatabaseFile


@dataclass(frozen=True)
class Declaration:
    name: str
    declared: str
    required: bool
    has_default: bool


@dataclass(frozen=True)
class Table:
    name: str
    is_view: bool
    bytewise: bool
    """Whether no column can have a collation."""


def open_for_reading(file: DatabaseFile) -> sqlite3.Connection:
    """In a transaction that can change nothing."""
    # The journal of a writer that was killed must be rolled back before anyone can read, and that takes write access.
    connection = _connect(file, "rw" if Path(f"{file}-journal").exists() else "ro")
    connection.execute("PRAGMA query_only = ON")
    connection.execute("BEGIN")
    return connection


def open_for_writing(file: DatabaseFile) -> sqlite3.Connection:
    file.path.parent.mkdir(parents=True, exist_ok=True)
    return _connect(file, "rwc")


def _connect(file: DatabaseFile, mode: str) -> sqlite3.Connection:
    uri = f"{file.path.as_uri()}?mode={mode}"
    return sqlite3.connect(uri, file.lock_timeout, uri=True, isolation_level=None, check_same_thread=False)


def is_locked(error: sqlite3.Error) -> bool:
    return getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY")


def tables(connection: sqlite3.Connection) -> dict[str, Table]:
    sql = """
        SELECT name, type = 'view', type = 'table' AND sql NOT LIKE '%collate%' AND sql NOT LIKE 'create virtual%'
        FROM sqlite_master WHERE type IN ('table', 'view')
    """
    return {name: Table(name, bool(is_view), bool(bytewise)) for name, is_view, bytewise in connection.execute(sql)}


def table_columns(connection: sqlite3.Connection, table: str, schema: str = "main") -> list[Declaration]:
    sql = """
        SELECT name, type, "notnull", dflt_value IS NOT NULL OR hidden OR pk
        FROM pragma_table_xinfo(?, ?) WHERE hidden <> 1
    """
    rows = connection.execute(sql, (table, schema))
    return [Declaration(name, declared, bool(required), bool(default)) for name, declared, required, default in rows]


def query_columns(connection: sqlite3.Connection, query: str) -> list[Declaration]:
    """The driver does not tell the declared types of a result, but those of a temporary view can be asked for."""
    connection.execute("PRAGMA query_only = OFF")
    connection.execute(f"CREATE TEMPORARY VIEW _headrace_query AS SELECT * FROM ({query})")
    columns = table_columns(connection, "_headrace_query", "temp")
    connection.execute("DROP VIEW temp._headrace_query")
    connection.execute("PRAGMA query_only = ON")
    return columns

"""Opens a DuckDB file, and asks it about its tables. A file has one writer or any number of readers."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
from duckdb import DuckDBPyConnection

from headrace.connectors.database.embedded import DatabaseFile
from headrace.connectors.database.names import TableName, qualified
from headrace.connectors.database.tables import FoundTable
from headrace.engines.duckdb.database import connect
from headrace.errors import Code
from headrace.sql.quoting import fold, quote_name, quote_text

_IN_USE = ("Could not set lock", "different configuration", "already attached", "used by another process")

_TABLES = """
SELECT database_name, schema_name, table_name, estimated_size, sql NOT ILIKE '%collate%'
FROM duckdb_tables() WHERE database_name = current_database()
UNION ALL
SELECT database_name, schema_name, view_name, NULL, false
FROM duckdb_views() WHERE database_name = current_database() AND NOT internal
"""


@dataclass(frozen=True)
class DuckDBTable:
    """What DuckDB's catalog says of a table or view."""

    sql: str
    """It includes the database, since a schema may have the name of the file."""
    namespace: str
    name: str
    rows: int | None
    """An estimate; None for a view."""
    bytewise: bool
    """Whether no column can have a collation."""


class DuckDBFile(DatabaseFile):
    """A DuckDB file."""

    def reading(self, locked: Code) -> DuckDBPyConnection:
        return self.when_free(lambda: connect(str(self), read_only=True).begin(), locked)

    def looking(self) -> AbstractContextManager[DuckDBPyConnection]:
        return self._attached(read_only=True)

    @contextmanager
    def writing(self, table: TableName) -> Iterator[DuckDBPyConnection]:
        _create_file(self.path)
        with self._attached(read_only=False) as connection:
            connection.execute(f"CREATE SCHEMA IF NOT EXISTS {qualified(self._alias, table.namespace or 'main')}")
            yield connection
            connection.commit()

    @contextmanager
    def _attached(self, *, read_only: bool) -> Iterator[DuckDBPyConnection]:
        """Open the file for a sink that has its turn. Attaching it takes a tenth of the time of a new connection."""
        host, alias = _host(os.getpid(), self.path), quote_name(self._alias)
        attach = f"ATTACH {quote_text(str(self))} AS {alias} (TYPE duckdb, READ_ONLY {read_only})"
        self.when_free(lambda: host.execute(attach), Code.WRITE_FAILED)
        try:
            with host.cursor() as connection:
                yield connection.execute(f"SET enable_progress_bar = false; USE {alias}").begin()
            host.execute(f"DETACH {alias}")
        except BaseException:
            # Some errors leave the whole database unusable.
            _host.cache_clear()
            host.close()
            raise

    @property
    def _alias(self) -> str:
        """The file's name as a database, as in a connection to it. DuckDB keeps a few names for itself."""
        stem = self.path.name.lstrip(".").partition(".")[0]
        return f"{stem}_db" if fold(stem) in ("", "main", "memory", "system", "temp") else stem

    def is_locked(self, error: Exception) -> bool:
        return isinstance(error, duckdb.Error) and any(sign in str(error) for sign in _IN_USE)


@lru_cache(maxsize=8)
def _host(process: int, path: Path) -> DuckDBPyConnection:
    """Return the empty database that a process attaches a file to. It spills where the file's own would."""
    return connect().execute(f"SET temp_directory = {quote_text(f'{path}.tmp')}; SET write_buffer_row_group_count = 1")


def _create_file(path: Path) -> None:
    """Create a missing file atomically, as DuckDB cannot open one whose creation was cut short or is under way."""
    if path.exists():
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=path.parent, prefix=".headrace-") as folder:
        empty = Path(folder, "empty")
        connect(str(empty)).close()
        try:
            with suppress(FileExistsError):
                path.hardlink_to(empty)
        except OSError:  # The file system has no hard links.
            if not path.exists():
                empty.rename(path)


def tables(connection: DuckDBPyConnection) -> list[DuckDBTable]:
    return [DuckDBTable(qualified(*row[:3]), *row[1:]) for row in connection.execute(_TABLES).fetchall()]


def list_tables(connection: DuckDBPyConnection) -> list[FoundTable]:
    return [FoundTable(table.namespace, table.name, table.rows is None, table.rows) for table in tables(connection)]


def find_table(known: list[DuckDBTable], wanted: TableName) -> DuckDBTable | None:
    """Look a table up in any case. DuckDB allows no two names that differ only in case."""
    key = (fold(wanted.namespace or "main"), fold(wanted.table))
    return next((table for table in known if (fold(table.namespace), fold(table.name)) == key), None)


def explain(error: Exception) -> str:
    """DuckDB's words, on one line and without the statement."""
    return " ".join(str(error).split("\n\nLINE ")[0].split())[:500]

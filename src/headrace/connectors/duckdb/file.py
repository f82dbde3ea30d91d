"""Opens a DuckDB file, and asks it about its tables. A file has one writer or any number of readers."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import pyarrow as pa
from duckdb import DuckDBPyConnection

from headrace.batches import BATCH_ROWS
from headrace.connectors.database.embedded import DatabaseFile
from headrace.connectors.database.names import TableName, qualified
from headrace.engines.duckdb.database import connect
from headrace.errors import Code
from headrace.sql.quoting import fold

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

    database: str
    namespace: str
    name: str
    rows: int | None
    """An estimate; None for a view."""
    bytewise: bool
    """Whether no column can have a collation."""

    @property
    def sql(self) -> str:
        """The table's name in SQL. It includes the database, since a schema may have the name of the file."""
        return qualified(self.database, self.namespace, self.name)


def open_file(file: DatabaseFile, *, read_only: bool, locked: Code) -> DuckDBPyConnection:
    """Open the file in a transaction, and wait if it is in use. `locked` is the error's code for giving up."""
    return file.when_free(lambda: connect(str(file), read_only=read_only).begin(), _is_locked, locked)


def _is_locked(error: Exception) -> bool:
    return isinstance(error, duckdb.Error) and any(sign in str(error) for sign in _IN_USE)


def create_file(path: Path) -> None:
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


def stream(connection: DuckDBPyConnection, sql: str, batch_rows: int = BATCH_ROWS) -> pa.RecordBatchReader:
    return connection.sql(sql).to_arrow_reader(batch_rows)


def tables(connection: DuckDBPyConnection) -> list[DuckDBTable]:
    return [DuckDBTable(*row) for row in connection.execute(_TABLES).fetchall()]


def find_table(known: list[DuckDBTable], wanted: TableName) -> DuckDBTable | None:
    """Look a table up in any case. DuckDB allows no two names that differ only in case."""
    key = (fold(wanted.namespace or "main"), fold(wanted.table))
    return next((table for table in known if (fold(table.namespace), fold(table.name)) == key), None)


def explain(error: Exception) -> str:
    """DuckDB's words, on one line and without the statement."""
    return " ".join(str(error).split("\n\nLINE ")[0].split())[:500]

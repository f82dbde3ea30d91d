"""Opens a DuckDB file. A file has one writer or any number of readers."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
from duckdb import DuckDBPyConnection

from headrace.connectors.database.embedded import DatabaseFile
from headrace.connectors.database.names import TableName, qualified
from headrace.connectors.duckdb.attachment import attachment_of
from headrace.connectors.duckdb.catalog import KnownCatalog
from headrace.engines.duckdb.database import connect
from headrace.errors import Code

_IN_USE = ("Could not set lock", "different configuration", "already attached", "used by another process")


class DuckDBFile(DatabaseFile):
    """A DuckDB file. A sink gets its connection inside a `KnownCatalog`."""

    def reading(self, locked: Code) -> DuckDBPyConnection:
        def attempt() -> DuckDBPyConnection:
            attachment_of(self.path).make_way()
            return connect(str(self), read_only=True).begin()

        return self.when_free(attempt, locked)

    def looking(self) -> AbstractContextManager[KnownCatalog]:
        return self._transaction(read_only=True)

    @contextmanager
    def writing(self, table: TableName) -> Iterator[KnownCatalog]:
        _create_file(self.path)
        with self._transaction(read_only=False) as catalog:
            schema = qualified(catalog.database, table.namespace or "main")
            catalog.connection.execute(f"CREATE SCHEMA IF NOT EXISTS {schema}")
            yield catalog

    def _transaction(self, *, read_only: bool) -> AbstractContextManager[KnownCatalog]:
        when_free = partial(self.when_free, code=Code.WRITE_FAILED)
        return attachment_of(self.path).transaction(when_free, read_only=read_only)

    def is_locked(self, error: Exception) -> bool:
        return isinstance(error, duckdb.Error) and any(sign in str(error) for sign in _IN_USE)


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


def explain(error: Exception) -> str:
    """DuckDB's words, on one line and without the statement."""
    return " ".join(str(error).split("\n\nLINE ")[0].split())[:500]

"""MySQL and MariaDB: tables, views and queries as sources."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path

from headrace.connectors.database.names import source_subject
from headrace.connectors.database.overrides import split_types
from headrace.connectors.mysql.server import MySQLServer
from headrace.connectors.mysql.source import MySQLSource
from headrace.contract import Sink, Source, TableRef, Write
from headrace.errors import Code, ProjectError


class MySQLConnector:
    """Makes the sources of a MySQL or MariaDB catalog."""

    def __init__(self, options: Mapping[str, object], root: Path) -> None:
        server = MySQLServer.of(options, root)
        self.max_connections = server.options.max_connections
        self._pool = server.pool
        self._options = options
        self._root = root

    def pooled(self) -> AbstractContextManager[None]:
        return self._pool.pooled()

    def source(self, ref: TableRef) -> Source:
        types, options = split_types(ref.options)
        server = MySQLServer.of({**self._options, **options}, self._root, self._pool)
        return MySQLSource(server, source_subject(ref, MySQLSource.dialect, server.namespace), types)

    def sink(self, ref: TableRef, write: Write) -> Sink:
        hint = "Write to PostgreSQL, SQLite, DuckDB, Delta, Iceberg or files."
        raise ProjectError(Code.UNSUPPORTED, "A mysql catalog can only be read.", hint)

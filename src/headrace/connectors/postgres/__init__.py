"""PostgreSQL: tables, views and queries as sources, and tables as sinks. Rows move by COPY."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path

from headrace.connectors.database.names import source_subject, table_name
from headrace.connectors.database.overrides import split_types
from headrace.connectors.postgres.server import PostgresServer
from headrace.connectors.postgres.sink import PostgresSink
from headrace.connectors.postgres.source import PostgresSource
from headrace.contract import Sink, Source, TableRef, Write


class PostgresConnector:
    """Makes the sources and sinks of a PostgreSQL catalog."""

    def __init__(self, options: Mapping[str, object], root: Path) -> None:
        server = PostgresServer.of(options, root)
        self.max_connections = server.limits.max_connections
        self._pool = server.pool
        self._options = options
        self._root = root

    def pooled(self) -> AbstractContextManager[None]:
        return self._pool.pooled()

    def source(self, ref: TableRef) -> Source:
        types, options = split_types(ref.options)
        server = PostgresServer.of({**self._options, **options}, self._root, self._pool)
        return PostgresSource(server, source_subject(ref, PostgresSource.dialect, server.namespace), types)

    def sink(self, ref: TableRef, write: Write) -> Sink:
        server = PostgresServer.of({**self._options, **ref.options}, self._root, self._pool)
        return PostgresSink(server, table_name(ref, server.namespace), write)

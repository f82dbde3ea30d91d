"""PostgreSQL: tables, views and queries as sources, and tables as sinks. Rows move by COPY."""

from typing import Any

from headrace.connectors.database.connector import ServerConnector
from headrace.connectors.database.sink import DatabaseSink
from headrace.connectors.postgres.instant import PostgresInstant
from headrace.connectors.postgres.server import PostgresServer
from headrace.connectors.postgres.source import PostgresSource
from headrace.connectors.postgres.tables import list_tables, whereabouts
from headrace.contract import ChangeLog, Source


class PostgresConnector(ServerConnector):
    """Makes the sources and sinks of a PostgreSQL catalog. A run that only reads imports neither sink nor log."""

    server_class = PostgresServer
    source_class = PostgresSource
    hold_instant = PostgresInstant
    reads_in_turn = False
    list_tables = staticmethod(list_tables)
    whereabouts = staticmethod(whereabouts)

    @property
    def sink_class(self) -> type[DatabaseSink[Any, Any]]:
        from headrace.connectors.postgres.sink import PostgresSink

        return PostgresSink

    def change_log(self, source: Source, name: str | None) -> ChangeLog:
        from headrace.connectors.postgres.log.reader import PostgresLog

        return PostgresLog(source, name)

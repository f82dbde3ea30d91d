"""PostgreSQL: tables, views and queries as sources, and tables as sinks. Rows move by COPY."""

from headrace.connectors.database.connector import ServerConnector
from headrace.connectors.postgres.instant import PostgresInstant
from headrace.connectors.postgres.log.reader import PostgresLog
from headrace.connectors.postgres.server import PostgresServer
from headrace.connectors.postgres.sink import PostgresSink
from headrace.connectors.postgres.source import PostgresSource
from headrace.connectors.postgres.tables import list_tables, whereabouts


class PostgresConnector(ServerConnector):
    """Makes the sources and sinks of a PostgreSQL catalog."""

    server_class = PostgresServer
    source_class = PostgresSource
    sink_class = PostgresSink
    hold_instant = PostgresInstant
    change_log = PostgresLog
    reads_in_turn = False
    list_tables = staticmethod(list_tables)
    whereabouts = staticmethod(whereabouts)

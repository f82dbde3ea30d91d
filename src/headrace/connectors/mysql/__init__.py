"""MySQL and MariaDB: tables, views and queries as sources, and tables as sinks."""

from headrace.connectors.database.connector import ServerConnector
from headrace.connectors.mysql.binlog.log import Binlog
from headrace.connectors.mysql.catalog import list_tables, whereabouts
from headrace.connectors.mysql.instant import MySQLInstant
from headrace.connectors.mysql.server import MySQLServer
from headrace.connectors.mysql.sink import MySQLSink
from headrace.connectors.mysql.source import MySQLSource
from headrace.contract import Source


class MySQLConnector(ServerConnector):
    """Makes the sources and sinks of a MySQL or MariaDB catalog."""

    server_class = MySQLServer
    source_class = MySQLSource
    hold_instant = MySQLInstant
    reads_in_turn = True
    sink_class = MySQLSink
    list_tables = staticmethod(list_tables)
    whereabouts = staticmethod(whereabouts)

    def change_log(self, source: Source, name: str | None) -> Binlog:
        assert isinstance(source, MySQLSource)
        return Binlog(source)

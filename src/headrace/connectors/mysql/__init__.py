"""MySQL and MariaDB: tables, views and queries as sources."""

from headrace.connectors.database.connector import ServerConnector
from headrace.connectors.mysql.catalog import list_tables
from headrace.connectors.mysql.instant import MySQLInstant
from headrace.connectors.mysql.server import MySQLServer
from headrace.connectors.mysql.source import MySQLSource
from headrace.contract import Sink, TableRef, Write
from headrace.errors import Code, ProjectError


class MySQLConnector(ServerConnector):
    """Makes the sources of a MySQL or MariaDB catalog."""

    server_class = MySQLServer
    source_class = MySQLSource
    hold_instant = MySQLInstant
    reads_in_turn = True
    list_tables = staticmethod(list_tables)

    def sink(self, ref: TableRef, write: Write) -> Sink:
        hint = "Write to PostgreSQL, SQLite, DuckDB, Delta, Iceberg or files."
        raise ProjectError(Code.UNSUPPORTED, "A mysql catalog can only be read.", hint)

"""SQLite files: tables, views and queries as sources, and tables as sinks."""

from headrace.connectors.database.embedded import EmbeddedConnector
from headrace.connectors.database.names import TableName
from headrace.connectors.sqlite.file import SQLiteFile
from headrace.connectors.sqlite.sink import SQLiteSink
from headrace.connectors.sqlite.source import SQLiteSource
from headrace.contract import TableRef
from headrace.sql.quoting import fold


class SQLiteConnector(EmbeddedConnector):
    """Makes the sources and sinks of a SQLite file."""

    file_class = SQLiteFile
    source_class = SQLiteSource
    sink_class = SQLiteSink

    def table_name(self, ref: TableRef, namespace: str | None) -> TableName:
        """Make any schema but `main`, which is a SQLite file's only one, part of the table's name."""
        name = super().table_name(ref, namespace)
        return TableName(None, name.table if fold(name.namespace or "main") == "main" else str(name))

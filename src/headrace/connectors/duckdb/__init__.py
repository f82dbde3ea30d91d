"""DuckDB files: tables, views and queries as sources, and tables as sinks."""

from headrace.connectors.database.embedded import EmbeddedConnector
from headrace.connectors.duckdb.file import DuckDBFile, list_tables
from headrace.connectors.duckdb.sink import DuckDBSink
from headrace.connectors.duckdb.source import DuckDBSource


class DuckDBConnector(EmbeddedConnector):
    """Makes the sources and sinks of a DuckDB file."""

    file_class = DuckDBFile
    source_class = DuckDBSource
    sink_class = DuckDBSink
    list_tables = staticmethod(list_tables)

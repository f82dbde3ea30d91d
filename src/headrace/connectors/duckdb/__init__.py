"""DuckDB files: tables, views and queries as sources, and tables as sinks."""

from contextlib import AbstractContextManager

from headrace.connectors.database.embedded import EmbeddedConnector
from headrace.connectors.duckdb.attachment import attachment_of
from headrace.connectors.duckdb.catalog import list_tables
from headrace.connectors.duckdb.file import DuckDBFile
from headrace.connectors.duckdb.sink import DuckDBSink
from headrace.connectors.duckdb.source import DuckDBSource


class DuckDBConnector(EmbeddedConnector):
    """Makes the sources and sinks of a DuckDB file."""

    file_class = DuckDBFile
    source_class = DuckDBSource
    sink_class = DuckDBSink
    list_tables = staticmethod(list_tables)

    def kept_open(self) -> AbstractContextManager[None]:
        return attachment_of(self.store(self._options).path).kept()

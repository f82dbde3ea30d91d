"""DuckDB files: tables, views and queries as sources, and tables as sinks."""

from headrace.connectors.database.embedded import EmbeddedConnector
from headrace.connectors.database.names import source_subject, table_name
from headrace.connectors.database.overrides import split_types
from headrace.connectors.duckdb.sink import DuckDBSink
from headrace.connectors.duckdb.source import DuckDBSource
from headrace.contract import Sink, Source, TableRef, Write


class DuckDBConnector(EmbeddedConnector):
    """Makes the sources and sinks of a DuckDB file."""

    kind = "duckdb"

    def source(self, ref: TableRef) -> Source:
        types, options = split_types(ref.options)
        file = self.file(options)
        return DuckDBSource(file, source_subject(ref, DuckDBSource.dialect, file.namespace), types)

    def sink(self, ref: TableRef, write: Write) -> Sink:
        file = self.file(ref.options)
        return DuckDBSink(file, table_name(ref, file.namespace), write)

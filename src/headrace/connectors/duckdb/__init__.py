"""DuckDB files: tables, views and queries as sources, and tables as sinks."""

from collections.abc import Mapping
from pathlib import Path

from headrace.connectors.duckdb.sink import DuckDBSink
from headrace.connectors.duckdb.source import DuckDBSource
from headrace.connectors.shared.database.embedded import DatabaseFile
from headrace.connectors.shared.database.names import source_subject, table_name
from headrace.connectors.shared.database.overrides import split_types
from headrace.contract import Sink, Source, TableRef, Write


class DuckDBConnector:
    def __init__(self, options: Mapping[str, object], root: Path) -> None:
        self._options = options
        self._root = root
        self._file({})

    def source(self, ref: TableRef) -> Source:
        types, options = split_types(ref.options)
        file = self._file(options)
        return DuckDBSource(file, source_subject(ref, DuckDBSource.dialect, file.namespace), types)

    def sink(self, ref: TableRef, write: Write) -> Sink:
        file = self._file(ref.options)
        return DuckDBSink(file, table_name(ref, file.namespace), write)

    def _file(self, options: Mapping[str, object]) -> DatabaseFile:
        return DatabaseFile.of("duckdb", {**self._options, **options}, self._root)

"""SQLite files: tables, views and queries as sources, and tables as sinks."""

from collections.abc import Mapping
from pathlib import Path

from headrace.connectors.shared.database.embedded import DatabaseFile
from headrace.connectors.shared.database.names import Query, TableName, source_subject, table_name
from headrace.connectors.shared.database.overrides import split_types
from headrace.connectors.sqlite.sink import SQLiteSink
from headrace.connectors.sqlite.source import SQLiteSource
from headrace.contract import Sink, Source, TableRef, Write
from headrace.sql.quoting import fold


class SQLiteConnector:
    def __init__(self, options: Mapping[str, object], root: Path) -> None:
        self._options = options
        self._root = root
        self._file({})

    def source(self, ref: TableRef) -> Source:
        types, options = split_types(ref.options)
        file = self._file(options)
        subject = source_subject(ref, SQLiteSource.dialect, file.namespace)
        return SQLiteSource(file, subject if isinstance(subject, Query) else _flat(subject), types)

    def sink(self, ref: TableRef, write: Write) -> Sink:
        file = self._file(ref.options)
        return SQLiteSink(file, _flat(table_name(ref, file.namespace)), write)

    def _file(self, options: Mapping[str, object]) -> DatabaseFile:
        return DatabaseFile.of("sqlite", {**self._options, **options}, self._root)


def _flat(name: TableName) -> TableName:
    """A SQLite file has the one schema `main`. Any other is taken as part of the table's name."""
    return TableName(None, name.table if fold(name.namespace or "main") == "main" else str(name))

"""SQLite files: tables, views and queries as sources, and tables as sinks."""

from headrace.connectors.database.embedded import EmbeddedConnector
from headrace.connectors.database.names import SourceQuery, TableName, source_subject, table_name
from headrace.connectors.database.overrides import split_types
from headrace.connectors.sqlite.sink import SQLiteSink
from headrace.connectors.sqlite.source import SQLiteSource
from headrace.contract import Sink, Source, TableRef, Write
from headrace.sql.quoting import fold


class SQLiteConnector(EmbeddedConnector):
    """Makes the sources and sinks of a SQLite file."""

    kind = "sqlite"

    def source(self, ref: TableRef) -> Source:
        types, options = split_types(ref.options)
        file = self.file(options)
        subject = source_subject(ref, SQLiteSource.dialect, file.namespace)
        return SQLiteSource(file, subject if isinstance(subject, SourceQuery) else _flat(subject), types)

    def sink(self, ref: TableRef, write: Write) -> Sink:
        file = self.file(ref.options)
        return SQLiteSink(file, _flat(table_name(ref, file.namespace)), write)


def _flat(name: TableName) -> TableName:
    """Make any schema but `main`, which is a SQLite file's only one, part of the table's name."""
    return TableName(None, name.table if fold(name.namespace or "main") == "main" else str(name))

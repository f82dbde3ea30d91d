"""SQLite files: tables, views and queries as sources, and tables as sinks."""

from headrace.connectors.database.embedded import EmbeddedConnector
from headrace.connectors.database.names import Query, TableName, source_subject, table_name
from headrace.connectors.database.overrides import split_types
from headrace.connectors.sqlite.sink import SQLiteSink
from headrace.connectors.sqlite.source import SQLiteSource
from headrace.contract import Sink, Source, TableRef, Write
from headrace.sql.quoting import fold


class SQLiteConnector(EmbeddedConnector):
    kind = "sqlite"

    def source(self, ref: TableRef) -> Source:
        types, options = split_types(ref.options)
        file = self.file(options)
        subject = source_subject(ref, SQLiteSource.dialect, file.namespace)
        return SQLiteSource(file, subject if isinstance(subject, Query) else _flat(subject), types)

    def sink(self, ref: TableRef, write: Write) -> Sink:
        file = self.file(ref.options)
        return SQLiteSink(file, _flat(table_name(ref, file.namespace)), write)


def _flat(name: TableName) -> TableName:
    """A SQLite file has the one schema `main`. Any other is taken as part of the table's name."""
    return TableName(None, name.table if fold(name.namespace or "main") == "main" else str(name))

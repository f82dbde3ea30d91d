"""SQLite files: tables, views and queries as sources, and tables as sinks."""

from dataclasses import replace

from headrace.connectors.database.embedded import EmbeddedConnector
from headrace.connectors.database.names import TableName
from headrace.connectors.sqlite.file import SQLiteFile, list_tables
from headrace.connectors.sqlite.sink import SQLiteSink
from headrace.connectors.sqlite.source import SQLiteSource
from headrace.contract import ListedTable, TableRef
from headrace.sql.quoting import fold


class SQLiteConnector(EmbeddedConnector):
    """Makes the sources and sinks of a SQLite file."""

    file_class = SQLiteFile
    source_class = SQLiteSource
    sink_class = SQLiteSink
    list_tables = staticmethod(list_tables)

    def tables(self) -> list[ListedTable]:
        """List the tables. Those of the catalog's `schema` are the ones whose names start with it and a dot."""
        schema = self.store(self._options).namespace or "main"
        found = super().tables()
        for place, table in enumerate(found):
            if fold(schema) != "main" and fold(table.name).startswith(f"{fold(schema)}."):
                found[place] = replace(table, name=table.name[len(schema) + 1 :], namespace=schema, is_in_scope=True)
        return found

    def table_name(self, ref: TableRef, namespace: str | None) -> TableName:
        """Make any schema but `main`, which is a SQLite file's only one, part of the table's name."""
        name = super().table_name(ref, namespace)
        return TableName(None, name.table if fold(name.namespace or "main") == "main" else str(name))

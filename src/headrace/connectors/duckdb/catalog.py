"""Asks a DuckDB file about its tables."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import pyarrow as pa
from duckdb import DuckDBPyConnection

from headrace.classes import dataclass
from headrace.connectors.database.columns import SqlColumn
from headrace.connectors.database.names import TableName, qualified
from headrace.connectors.database.tables import FoundTable
from headrace.sql.quoting import fold

_TABLES = """
SELECT database_name, schema_name, table_name, estimated_size, sql NOT ILIKE '%collate%', comment
FROM duckdb_tables() WHERE database_name = current_database()
UNION ALL
SELECT database_name, schema_name, view_name, NULL, false, NULL
FROM duckdb_views() WHERE database_name = current_database() AND NOT internal
"""
_COLUMNS = """
SELECT schema_name, table_name, NOT is_nullable, column_default IS NOT NULL, coalesce(is_generated, false)
FROM duckdb_columns() WHERE database_name = current_database() ORDER BY column_index
"""
_PRIMARY_KEYS = """
SELECT schema_name, table_name, unnest(constraint_column_names) FROM duckdb_constraints()
WHERE constraint_type = 'PRIMARY KEY' AND database_name = current_database()
"""
# DuckDB has foreign keys only within a schema.
REFERENCES = """
SELECT schema_name, table_name, schema_name, referenced_table FROM duckdb_constraints()
WHERE constraint_type = 'FOREIGN KEY' AND database_name = current_database()
"""
_REFERRERS = f"SELECT #3, #4, #2 FROM ({REFERENCES})"

_Key = tuple[str, str]


@dataclass(frozen=True)
class DuckDBTable:
    """What DuckDB's catalog says of a table or view."""

    sql: str
    """It includes the database, since a schema may have the name of the file."""
    namespace: str
    name: str
    rows: int | None
    """An estimate; None for a view."""
    bytewise: bool
    """Whether no column can have a collation."""
    comment: str | None = None


class KnownCatalog:
    """What is known of an attached file. Nobody else can change that, so it holds until a sink does.

    DuckDB goes through all tables to answer a question about one, so each question is asked once, about all of them.
    """

    connection: DuckDBPyConnection
    """That of the transaction under way."""

    def __init__(self, database: str) -> None:
        self.database = database
        self.arrow_types: dict[str, pa.DataType] = {}
        """By DuckDB's name for a type, what it is read as."""
        self.new_columns: dict[tuple[str, str | None], SqlColumn] = {}
        """By an Arrow type and a native one, the column that a new table would get."""
        self._tables: dict[_Key, DuckDBTable] | None = None
        self._answers: dict[str, dict[_Key, list[Any]]] = {}

    def table(self, wanted: TableName) -> DuckDBTable | None:
        if self._tables is None:
            self._tables = {_key(table.namespace, table.name): table for table in tables(self.connection)}
        return self._tables.get(_key(wanted.namespace, wanted.table))

    def columns(self, table: TableName) -> list[tuple[bool, bool, bool]]:
        """Return for each column whether it is required, has a default, and is generated."""
        return self._about(table, _COLUMNS)

    def primary_key(self, table: TableName) -> list[str]:
        return [name for (name,) in self._about(table, _PRIMARY_KEYS)]

    def referrers(self, table: TableName) -> list[str]:
        """Return the tables with a foreign key to this one."""
        return [name for (name,) in self._about(table, _REFERRERS)]

    def note(self, table: DuckDBTable) -> None:
        """Record a table that was created, or has a new comment."""
        if self._tables is not None:
            self._tables[_key(table.namespace, table.name)] = table

    def forget(self, *, only_details: bool = False) -> None:
        """Have the file asked again; with `only_details`, for all but its list of tables."""
        self._answers.clear()
        if not only_details:
            self._tables = None

    def _about(self, table: TableName, sql: str) -> list[Any]:
        """Return a table's rows of a query whose first columns are a schema and a table."""
        if sql not in self._answers:
            by_table = defaultdict(list)
            for row in self.connection.execute(sql).fetchall():
                by_table[_key(row[0], row[1])].append(row[2:])
            self._answers[sql] = by_table
        return self._answers[sql][_key(table.namespace, table.table)]


def tables(connection: DuckDBPyConnection) -> list[DuckDBTable]:
    return [DuckDBTable(qualified(*row[:3]), *row[1:]) for row in connection.execute(_TABLES).fetchall()]


def list_tables(connection: DuckDBPyConnection) -> list[FoundTable]:
    return [FoundTable(table.namespace, table.name, table.rows is None, table.rows) for table in tables(connection)]


def find_table(known: Iterable[DuckDBTable], wanted: TableName) -> DuckDBTable | None:
    key = _key(wanted.namespace, wanted.table)
    return next((table for table in known if _key(table.namespace, table.name) == key), None)


def _key(namespace: str | None, table: str) -> _Key:
    """Return what a table is looked up by. DuckDB allows no two names that differ only in case."""
    return fold(namespace or "main"), fold(table)

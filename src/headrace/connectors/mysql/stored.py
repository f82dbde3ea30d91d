"""Reads back what a sink wrote to MySQL."""

from dataclasses import replace

import pyarrow as pa

from headrace.connectors.database.names import TableName, pick
from headrace.connectors.mysql.catalog import MySQLRelation
from headrace.connectors.mysql.server import MySQLServer
from headrace.connectors.mysql.source import MySQLSource
from headrace.connectors.mysql.types import MySQLColumn


class StoredMySQLSource(MySQLSource):
    """A sink's table as a source. A DECIMAL of more than 38 digits is read as text."""

    def __init__(self, server: MySQLServer, name: TableName, rows: pa.Schema) -> None:
        super().__init__(server, name, {})
        self._rows = rows

    def describe(self, *, sample: bool) -> MySQLRelation:
        relation = super().describe(sample=sample)
        return replace(relation, columns=tuple(map(self._as_written, relation.columns)))

    def _as_written(self, column: MySQLColumn) -> MySQLColumn:
        name = pick(column.name, self._rows.names)
        kind = column.type if name is None else self._rows.field(name).type
        if pa.types.is_timestamp(column.type) and pa.types.is_timestamp(kind):
            # A DATETIME holds an instant as its time in UTC.
            return replace(column, field=column.field.with_type(pa.timestamp("us", kind.tz and "UTC")))
        if pa.types.is_decimal(column.type) and not column.declared.startswith(
            f"decimal({column.type.precision},{column.type.scale})"
        ):
            obstacle = "it has more digits than a DECIMAL, and is read as text"
            return replace(
                column, field=pa.field(column.name, pa.string()), equated=None, ordered=None, obstacle=obstacle
            )
        return column

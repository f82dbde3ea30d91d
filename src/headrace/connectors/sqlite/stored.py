"""Reads back what a sink wrote to SQLite."""

from dataclasses import replace

import pyarrow as pa

from headrace.connectors.database.source import SourceRelation
from headrace.connectors.sqlite.source import SQLiteSource, stored_kinds
from headrace.connectors.sqlite.types import SQLiteColumn, affinity, converted_column, inferred_column


class StoredSQLiteSource(SQLiteSource):
    """A sink's table as a source. A column such as NUMERIC may hold integers that a double cannot."""

    def describe(self, *, sample: bool) -> SourceRelation[SQLiteColumn]:
        relation = super().describe(sample=False)
        loose = [c.name for c in relation.columns if c.type == pa.float64() and affinity(c.declared) != "REAL"]
        if not loose:
            return relation
        with self.looking() as connection:
            stored = stored_kinds(connection, relation.sql, loose, sample=False)

        def exact(column: SQLiteColumn) -> SQLiteColumn:
            if "integer" not in (kinds := stored.get(column.name, set())):
                return column
            if kinds == {"integer"}:
                return inferred_column(column, kinds, utf8=True)
            return converted_column(column, pa.string())

        return replace(relation, columns=tuple(map(exact, relation.columns)))

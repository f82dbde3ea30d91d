"""Reads back what a sink wrote to SQLite."""

from dataclasses import replace

import pyarrow as pa

from headrace.connectors.database.source import SourceRelation
from headrace.connectors.sqlite.source import SQLiteSource, oddity, stored_kinds
from headrace.connectors.sqlite.types import SQLiteColumn, affinity, converted_column, inferred_column


class StoredSQLiteSource(SQLiteSource):
    """A sink's table as a source. A column that has a value of another kind than it declares is read as text.

    A column such as NUMERIC may also hold integers that a double cannot.
    """

    def describe(self, *, sample: bool) -> SourceRelation[SQLiteColumn]:
        relation = super().describe(sample=False)
        loose = [c.name for c in relation.columns if c.type == pa.float64() and affinity(c.declared) != "REAL"]
        typed = [c for c in relation.columns if c.equated and c.type not in (pa.string(), pa.binary())]
        if not typed:
            return relation
        tests = ", ".join(f"max({column.sql(_is_odd(column.type))})" for column in typed)
        with self.looking() as connection:
            stored = stored_kinds(connection, relation.sql, loose, sample=False)
            found = connection.execute(f"SELECT {tests} FROM {relation.sql}").fetchone()
        odd = {column.name for column, is_odd in zip(typed, found, strict=True) if is_odd}

        def exact(column: SQLiteColumn) -> SQLiteColumn:
            if column.name in odd:
                return converted_column(column, pa.string())
            if "integer" not in (kinds := stored.get(column.name, set())):
                return column
            if kinds == {"integer"}:
                return inferred_column(column, kinds, utf8=True)
            return converted_column(column, pa.string())

        return replace(relation, columns=tuple(map(exact, relation.columns)))


def _is_odd(kind: pa.DataType) -> str:
    return oddity(kind) + (" AND {} IS NOT 'NaN'" if kind == pa.float64() else "")

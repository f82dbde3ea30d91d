"""Types by the names that users give them: DuckDB's, and Arrow's where DuckDB has no such name."""

from collections.abc import Iterable
from functools import cache

import duckdb
import pyarrow as pa

from headrace.contract.engine import Column
from headrace.engines.duckdb.export import plain_type
from headrace.sql.database import cursor

_ARROW_NAMES = {"utf8": "VARCHAR", "large_utf8": "VARCHAR", "float32": "FLOAT", "float64": "DOUBLE", "date32": "DATE"}


def duckdb_name(spelling: str) -> str | None:
    """Return DuckDB's name for a type, or None if there is no such type."""
    with cursor() as connection:
        try:
            return str(connection.sqltype(_ARROW_NAMES.get(spelling.lower(), spelling)))
        except duckdb.Error:
            return None


@cache
def arrow_type(spelling: str) -> pa.DataType | None:
    """The type in which such values leave the engine."""
    if (name := duckdb_name(spelling)) is None:
        return None
    with cursor() as connection:
        query = f"SELECT CAST(NULL AS {plain_type(connection.sqltype(name))})"
        return connection.sql(query).to_arrow_table().schema[0].type


def arrow_schema(columns: Iterable[Column]) -> pa.Schema:
    return pa.schema((column.name, arrow_type(column.type or "") or pa.int32()) for column in columns)

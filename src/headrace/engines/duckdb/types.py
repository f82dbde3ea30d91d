"""DuckDB's types: the names that users give them, and the plain types in which their values leave for Arrow."""

from collections.abc import Iterable
from functools import cache

import duckdb
import pyarrow as pa
from duckdb.sqltypes import DuckDBPyType

from headrace.contract.engine import Column
from headrace.sql.database import cursor
from headrace.sql.quoting import quote_name

_ARROW_NAMES = {"utf8": "VARCHAR", "large_utf8": "VARCHAR", "float32": "FLOAT", "float64": "DOUBLE", "date32": "DATE"}
_COMMON = {
    "BIGINT": pa.int64(),
    "BOOLEAN": pa.bool_(),
    "DATE": pa.date32(),
    "DOUBLE": pa.float64(),
    "INTEGER": pa.int32(),
    "TIMESTAMP": pa.timestamp("us"),
    "VARCHAR": pa.string(),
}
"""Asking DuckDB takes a millisecond for each."""
_PLAIN = {
    # A number of 39 digits fails in this cast; Arrow would take it without a word, and overflow.
    "hugeint": "DECIMAL(38,0)",
    "uhugeint": "DECIMAL(38,0)",
    "bignum": "VARCHAR",
    "bit": "VARCHAR",
    "enum": "VARCHAR",
    "uuid": "VARCHAR",
    "time with time zone": "VARCHAR",
    "geometry": "VARCHAR",
    "union": "JSON",
    "variant": "JSON",
    "null": "INTEGER",
}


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
    if spelling in _COMMON:
        return _COMMON[spelling]
    if (name := duckdb_name(spelling)) is None:
        return None
    with cursor() as connection:
        query = f"SELECT CAST(NULL AS {plain_type(connection.sqltype(name))})"
        return connection.sql(query).to_arrow_table().schema[0].type


def arrow_schema(columns: Iterable[Column]) -> pa.Schema:
    return pa.schema((column.name, arrow_type(column.type or "") or pa.int32()) for column in columns)


def plain_type(kind: DuckDBPyType) -> str:
    """Spell a type, with plain ones in place of those that Arrow would carry wrongly or opaquely."""
    if kind.id not in ("list", "array", "map", "struct", "tuple"):
        return _PLAIN.get(kind.id.strip('"'), str(kind))
    children = [(name, plain_type(child)) for name, child in kind.children if isinstance(child, DuckDBPyType)]
    if kind.id in ("list", "array"):
        return f"{children[0][1]}[]"
    if kind.id == "map":
        return f"MAP({', '.join(child for _, child in children)})"
    fields = (f"{quote_name(name or f'v{i + 1}')} {child}" for i, (name, child) in enumerate(children))
    return f"STRUCT({', '.join(fields)})"


def exported(column: str, kind: DuckDBPyType) -> str:
    """SQL for `column` in a type that Arrow holds exactly."""
    plain = plain_type(kind)
    value = quote_name(column) if plain == str(kind) else f"CAST({quote_name(column)} AS {plain})"
    # Arrow gets JSON as plain text, but a Parquet file that DuckDB writes would mark it.
    return f"CAST({value} AS VARCHAR)" if plain == "JSON" else value

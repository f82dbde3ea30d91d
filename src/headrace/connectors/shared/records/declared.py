"""The `schema` option of a source whose storage declares no types."""

from collections.abc import Mapping
from functools import cache

import duckdb
import pyarrow as pa

from headrace.connectors.shared.files.types import plain_type
from headrace.engines.duckdb.export import plain_type as exported_type
from headrace.engines.duckdb.session import connect
from headrace.errors import Code, ProjectError

_ARROW_NAMES = {"utf8": "VARCHAR", "large_utf8": "VARCHAR", "float32": "FLOAT", "float64": "DOUBLE", "date32": "DATE"}


def declared_schema(types: Mapping[str, str] | None) -> pa.Schema | None:
    """`types` has DuckDB's name for the type of each column."""
    if not types:
        return None
    fields = []
    for column, name in types.items():
        try:
            fields.append(pa.field(column, _arrow_type(_ARROW_NAMES.get(name, name))))
        except duckdb.Error as error:
            hint = "Use DuckDB's name for a type, such as BIGINT, VARCHAR, DECIMAL(12,2), TIMESTAMPTZ or VARCHAR[]."
            message = f"'schema' gives the column '{column}' the unknown type '{name}'."
            raise ProjectError(Code.BAD_SETTING, message, hint) from error
    return pa.schema(fields)


@cache
def _arrow_type(name: str) -> pa.DataType:
    with connect() as connection:
        rows = connection.sql(f"SELECT CAST(NULL AS {exported_type(connection.sqltype(name))})").to_arrow_table()
    return plain_type(rows.schema[0].type)

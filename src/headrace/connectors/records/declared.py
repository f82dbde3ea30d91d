"""The `schema` option of a source whose storage declares no types."""

from collections.abc import Mapping

import pyarrow as pa

from headrace.connectors.datafiles.types import plain_type
from headrace.engines.duckdb.types import arrow_type
from headrace.errors import Code, ProjectError


def declared_schema(types: Mapping[str, str] | None) -> pa.Schema | None:
    """Return the schema of the option, which has DuckDB's name for the type of each column."""
    if not types:
        return None
    fields = []
    for column, name in types.items():
        if (kind := arrow_type(name)) is None:
            hint = "Use DuckDB's name for a type, such as BIGINT, VARCHAR, DECIMAL(12,2), TIMESTAMPTZ or VARCHAR[]."
            message = f"'schema' gives the column '{column}' the unknown type '{name}'."
            raise ProjectError(Code.BAD_SETTING, message, hint)
        fields.append(pa.field(column, plain_type(kind)))
    return pa.schema(fields)

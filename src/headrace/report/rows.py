"""A few rows as text. DuckDB spells the values, so every digit is kept."""

import re
from typing import Any

import pyarrow as pa

from headrace.engines.duckdb.database import connect

_NOT_JSON = re.compile(r'("(?:[^"\\]|\\.)*")|-?Infinity|NaN')


def text_rows(table: pa.Table) -> list[tuple[str | None, ...]]:
    return _query(table, "SELECT CAST(COLUMNS(*) AS VARCHAR) FROM __rows")


def json_rows(table: pa.Table) -> list[str]:
    """Each row as a JSON object. NaN and infinity, which JSON lacks, are text."""
    rows = _query(table, "SELECT to_json(__rows) FROM __rows")
    return [_NOT_JSON.sub(lambda match: match[1] or f'"{match[0]}"', row) for (row,) in rows]


def csv_lines(table: pa.Table) -> list[str]:
    """The header and the rows. NULL is nothing, and the empty string is `""`."""

    def cell(value: str | None) -> str:
        if value is None:
            return ""
        return '"' + value.replace('"', '""') + '"' if not value or set(value) & set('",\r\n') else value

    return [",".join(map(cell, row)) for row in (table.column_names, *text_rows(table))]


def _query(table: pa.Table, sql: str) -> list[tuple[Any, ...]]:
    with connect() as connection:
        connection.register("__rows", table)
        return connection.execute(sql).fetchall()

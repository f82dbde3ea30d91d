"""DuckDB connections that behave the same on every machine."""

from datetime import datetime

import duckdb

from headrace.sql.quoting import quote_name, quote_text
from headrace.sql.vocabulary import CLOCKS

_SETTINGS: dict[str, str | bool | int | float | list[str]] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
}


def connect(database: str = ":memory:", *, read_only: bool = False) -> duckdb.DuckDBPyConnection:
    """A connection in UTC, which downloads nothing and never mistakes a Python variable for a table."""
    connection = duckdb.connect(database, read_only=read_only, config=_SETTINGS)
    connection.execute("SET TimeZone = 'UTC'; SET Calendar = 'gregorian'; SET enable_progress_bar = false")
    return connection


def pin_clock(connection: duckdb.DuckDBPyConnection, now: datetime) -> None:
    """Give `now()` and its kin one value in every statement, so that a filter means the same wherever it runs."""
    instant = f"CAST({quote_text(now.isoformat())} AS TIMESTAMPTZ)"
    macros = (f"CREATE TEMP MACRO {quote_name(name)}() AS {body.format(instant)}" for name, body in CLOCKS.items())
    connection.execute("; ".join(macros))

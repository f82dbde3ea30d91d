"""DuckDB connections that behave the same on every machine."""

import os
from functools import cache

import duckdb

_SETTINGS: dict[str, str | bool | int | float | list[str]] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
}


def connect(database: str = ":memory:", *, read_only: bool = False) -> duckdb.DuckDBPyConnection:
    """A connection in UTC, which downloads nothing and never mistakes a Python variable for a table."""
    connection = duckdb.connect(database, read_only=read_only, config=_SETTINGS)
    connection.execute(
        "SET GLOBAL TimeZone = 'UTC'; SET GLOBAL Calendar = 'gregorian'; SET enable_progress_bar = false"
    )
    return connection


def cursor() -> duckdb.DuckDBPyConnection:
    """For a query that stores and sets nothing. It spares the start of a database."""
    connection = _shared(os.getpid()).cursor()
    connection.execute("SET enable_progress_bar = false")
    return connection


@cache
def _shared(process: int) -> duckdb.DuckDBPyConnection:
    return connect()

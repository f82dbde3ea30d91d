"""DuckDB connections that behave the same on every machine."""

import duckdb

from headrace.sql.database import SETTINGS, SETUP


def connect(database: str = ":memory:", *, read_only: bool = False) -> duckdb.DuckDBPyConnection:
    """A connection in UTC, which downloads nothing and never mistakes a Python variable for a table."""
    connection = duckdb.connect(database, read_only=read_only, config=SETTINGS)
    connection.execute(SETUP)
    return connection

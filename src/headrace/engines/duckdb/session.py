"""DuckDB connections that behave the same on every machine."""

import duckdb

from headrace.sql.database import SETTINGS, SETUP

_THREAD_MEMORY = 96 << 20
"""What each of DuckDB's threads needs to join and sort through the disk."""


def connect(database: str = ":memory:", *, read_only: bool = False) -> duckdb.DuckDBPyConnection:
    """A connection in UTC, which downloads nothing and never mistakes a Python variable for a table."""
    connection = duckdb.connect(database, read_only=read_only, config=SETTINGS)
    connection.execute(SETUP)
    return connection


def limit_memory(connection: duckdb.DuckDBPyConnection, size: int) -> None:
    """Make the connection's database spill past `size` bytes, or past the least that it can work in."""
    size = max(size, _THREAD_MEMORY)
    threads = f"least(current_setting('threads'), {size // _THREAD_MEMORY})"
    connection.execute(f"SET memory_limit = '{size}B'; SET threads = {threads}")

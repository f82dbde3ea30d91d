"""DuckDB connections that behave the same on every machine."""

import duckdb

_SETTINGS: dict[str, str | bool | int | float | list[str]] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    # It drops the LIMIT above an outer join that it knows to match nothing. Streams have no statistics to lose.
    "disabled_optimizers": "statistics_propagation",
}


def connect(database: str = ":memory:", *, read_only: bool = False) -> duckdb.DuckDBPyConnection:
    """A connection in UTC, which downloads nothing and never mistakes a Python variable for a table."""
    connection = duckdb.connect(database, read_only=read_only, config=_SETTINGS)
    connection.execute(
        "SET GLOBAL TimeZone = 'UTC'; SET GLOBAL Calendar = 'gregorian'; SET enable_progress_bar = false"
    )
    return connection

"""DuckDB connections that behave the same on every machine."""

import duckdb

_SETTINGS: dict[str, str | bool | int | float | list[str]] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    # The first drops the LIMIT above an outer join that it knows to match nothing; streams have no statistics to lose.
    # The second ends in an internal error on some filters above a lateral join.
    "disabled_optimizers": "statistics_propagation,projection_pullup",
}


def connect(database: str = ":memory:", *, read_only: bool = False) -> duckdb.DuckDBPyConnection:
    """A connection in UTC, which downloads nothing and never mistakes a Python variable for a table."""
    connection = duckdb.connect(database, read_only=read_only, config=_SETTINGS)
    connection.execute(
        "SET GLOBAL TimeZone = 'UTC'; SET GLOBAL Calendar = 'gregorian'; SET enable_progress_bar = false"
    )
    return connection

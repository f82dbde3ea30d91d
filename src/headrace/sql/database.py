"""The in-memory DuckDB database that a process shares. It parses SQL for the planner, and the engine runs in it."""

import os
import tempfile
from pathlib import Path

import duckdb

from headrace.sql.quoting import quote_name, quote_text
from headrace.sql.vocabulary import CLOCKS

SETTINGS: dict[str, str | bool | int | float | list[str]] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    # The first drops the LIMIT above an outer join that it knows to match nothing; streams have no statistics to lose.
    # The second ends in an internal error on some filters above a lateral join.
    "disabled_optimizers": "statistics_propagation,projection_pullup",
}
"""With these and SETUP, DuckDB behaves the same on every machine."""

SETUP = "SET GLOBAL TimeZone = 'UTC'; SET GLOBAL Calendar = 'gregorian'; SET enable_progress_bar = false"

_Started = tuple[duckdb.DuckDBPyConnection, tempfile.TemporaryDirectory[str]]
_STARTED: dict[object, _Started] = {}


def cursor() -> duckdb.DuckDBPyConnection:
    """Open a connection for a query that stores and sets nothing, and does not ask the time."""
    connection = started(os.getpid(), None, None, False)[0].cursor()
    connection.execute("SET enable_progress_bar = false")
    return connection


def started(process: int, memory_limit: object, threads: int | None, only_prunes: bool) -> _Started:
    """Return the database with these limits, and its folder for temporary files.

    Starting one takes longer than a small run, so a process keeps it. A forked process starts its own.
    """
    key = (process, memory_limit, threads, only_prunes)
    # Threads that come at once may each start one. All get the first, as a dropped one takes its folder along.
    return _STARTED.get(key) or _STARTED.setdefault(key, _start(memory_limit, threads, only_prunes))


def _start(memory_limit: object, threads: int | None, only_prunes: bool) -> _Started:
    folder, root = tempfile.TemporaryDirectory(prefix="headrace-"), duckdb.connect(config=SETTINGS)
    now = "CAST(getvariable('__now') AS TIMESTAMPTZ)"
    statements = [
        SETUP,
        # One value for now() in every statement, so that a filter means the same wherever it runs.
        *(f"CREATE MACRO {quote_name(name)}() AS {body.format(now)}" for name, body in CLOCKS.items()),
        f"SET temp_directory = {quote_text(str(Path(folder.name, 'spill')))}",
        # Files and URLs are read by sources, which are declared, measured and read once.
        "SET enable_external_access = false",
    ]
    if memory_limit:
        statements.append(f"SET memory_limit = {quote_text(str(memory_limit))}")
    if threads:
        statements.append(f"SET threads = {threads}")
    if only_prunes:
        others = root.execute("SELECT string_agg(name, ',') FROM duckdb_optimizers() WHERE name <> 'unused_columns'")
        statements.append(f"SET disabled_optimizers = {quote_text(others.fetchall()[0][0])}")
    root.execute("; ".join(statements))
    return root, folder

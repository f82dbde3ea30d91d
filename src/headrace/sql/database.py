"""The in-memory DuckDB database that a process shares. It parses SQL for the planner, and the engine runs in it."""

import os
import tempfile
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TypeAlias

import duckdb

from headrace.sql.quoting import quote_name, quote_text
from headrace.sql.vocabulary import CLOCKS

Settings: TypeAlias = dict[str, str | bool | int | float | list[str]]

SETTINGS: Settings = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    # The first drops the LIMIT above an outer join that it knows to match nothing; streams have no statistics to lose.
    # The second ends in an internal error on some filters above a lateral join.
    "disabled_optimizers": "statistics_propagation,projection_pullup",
}
"""With these and SETUP, DuckDB behaves the same on every machine."""

SETUP = "SET GLOBAL TimeZone = 'UTC'; SET GLOBAL Calendar = 'gregorian'; SET enable_progress_bar = false"

_FOR_FILES: Settings = {
    # Each file is read once, so a cache and threads that read ahead would only take memory.
    "enable_external_file_cache": False,
    "read_ahead_depth": 0,
    "async_threads": 0,
    # A corrupt file may end in an internal error, which must not fail the other jobs of the process.
    "disable_database_invalidation": True,
}

_STARTED: dict[tuple[int, object, int | None, bool, bool], duckdb.DuckDBPyConnection] = {}
_FOLDERS: dict[int, tempfile.TemporaryDirectory[str]] = {}
_AHEAD: dict[int, list[Future[duckdb.DuckDBPyConnection]]] = {}


def cursor() -> duckdb.DuckDBPyConnection:
    """Open a connection for a query that stores and sets nothing, and does not ask the time."""
    connection = started().cursor()
    connection.execute("SET enable_progress_bar = false")
    return connection


def started(
    memory_limit: object = None, threads: int | None = None, only_prunes: bool = False, opens_files: bool = False
) -> duckdb.DuckDBPyConnection:
    """Return the database with these limits.

    Starting one takes longer than a small run, so a process keeps it. A forked process starts its own.
    """
    key = (os.getpid(), memory_limit, threads, only_prunes, opens_files)
    # Threads that come at once may each start one. All get the first.
    return _STARTED.get(key) or _STARTED.setdefault(key, _start(*key[1:]))


def start_ahead() -> None:
    """Have a thread start a database for a later call of `started`. DuckDB does that without the GIL."""
    pool = ThreadPoolExecutor(1, "headrace-start")
    _AHEAD.setdefault(os.getpid(), []).append(pool.submit(_connect, SETTINGS))
    pool.shutdown(wait=False)


def renew() -> None:
    """Have new connections use new databases. An old one ends with its last connection.

    A database keeps a record of each buffer that it has freed, up to tens of thousands. Only its end frees those.
    """
    for key in list(_STARTED):
        if key[0] == os.getpid():
            _STARTED.pop(key, None)


def temporary_folder() -> Path:
    """Return this process's folder for the databases' temporary files. It is removed at the exit."""
    if (process := os.getpid()) not in _FOLDERS:
        _FOLDERS.setdefault(process, tempfile.TemporaryDirectory(prefix="headrace-"))
    return Path(_FOLDERS[process].name)


def _start(
    memory_limit: object, threads: int | None, only_prunes: bool, opens_files: bool
) -> duckdb.DuckDBPyConnection:
    root = _connect(SETTINGS | _FOR_FILES) if opens_files else _new_database()
    spill = temporary_folder() / f"spill-{os.urandom(8).hex()}"
    statements = [f"SET temp_directory = {quote_text(str(spill))}"]
    if opens_files:
        # The shapes in a GeoParquet file stay bytes, as Arrow gives them. `connect` does not know this setting.
        statements.append("SET GLOBAL enable_geoparquet_conversion = false")
    else:
        # Files and URLs are read by sources, which are declared, measured and read once.
        statements.append("SET enable_external_access = false")
    if memory_limit:
        statements.append(f"SET memory_limit = {quote_text(str(memory_limit))}")
    if threads:
        statements.append(f"SET threads = {threads}")
    if only_prunes:
        others = root.execute("SELECT string_agg(name, ',') FROM duckdb_optimizers() WHERE name <> 'unused_columns'")
        statements.append(f"SET disabled_optimizers = {quote_text(others.fetchall()[0][0])}")
    root.execute("; ".join(statements))
    return root


def _new_database() -> duckdb.DuckDBPyConnection:
    try:
        ahead = _AHEAD[os.getpid()].pop(0)
    except LookupError:
        return _connect(SETTINGS)
    return ahead.result()


def _connect(settings: Settings) -> duckdb.DuckDBPyConnection:
    root, now = duckdb.connect(config=settings), "CAST(getvariable('__now') AS TIMESTAMPTZ)"
    # One value for now() in every statement, so that a filter means the same wherever it runs.
    clocks = (f"CREATE MACRO {quote_name(name)}() AS {body.format(now)}" for name, body in CLOCKS.items())
    root.execute("; ".join([SETUP, *clocks]))
    return root

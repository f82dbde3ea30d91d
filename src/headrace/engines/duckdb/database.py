"""A command's view of an in-memory DuckDB database. Its binder and each engine is a connection with its own tables."""

import os
import re
import tempfile
from datetime import datetime
from functools import cache
from pathlib import Path

import duckdb

from headrace.engines.duckdb.session import connect
from headrace.errors import Code, ProjectError
from headrace.sql.quoting import quote_name, quote_text
from headrace.sql.vocabulary import CLOCKS


class Database:
    def __init__(self, now: datetime, memory_limit: object = None, threads: int | None = None) -> None:
        if memory_limit is not None and not re.fullmatch(r"(?i)\d{1,9}(\.\d+)?\s*[KMGT]i?B", str(memory_limit)):
            raise ProjectError(Code.USAGE, f"'{memory_limit}' is not a memory limit.", "Write it as 2GB or 500MB.")
        self._now = now
        self._root, folder = _started(os.getpid(), memory_limit and str(memory_limit), threads)
        self.folder = Path(folder.name)

    def connection(self) -> duckdb.DuckDBPyConnection:
        connection = self._root.cursor()
        instant = f"CAST({quote_text(self._now.isoformat())} AS TIMESTAMPTZ)"
        connection.execute(f"SET enable_progress_bar = false; SET VARIABLE __now = {instant}")
        self.folder.mkdir(mode=0o700, exist_ok=True)
        return connection


def cursor() -> duckdb.DuckDBPyConnection:
    """For a query that stores and sets nothing, and does not ask the time."""
    connection = _started(os.getpid(), None, None)[0].cursor()
    connection.execute("SET enable_progress_bar = false")
    return connection


@cache
def _started(
    process: int, memory_limit: str | None, threads: int | None
) -> tuple[duckdb.DuckDBPyConnection, tempfile.TemporaryDirectory[str]]:
    """Starting one takes longer than a small run, so a process keeps it. A forked process starts its own."""
    folder, root = tempfile.TemporaryDirectory(prefix="headrace-"), connect()
    now = "CAST(getvariable('__now') AS TIMESTAMPTZ)"
    statements = [
        # One value for now() in every statement, so that a filter means the same wherever it runs.
        *(f"CREATE MACRO {quote_name(name)}() AS {body.format(now)}" for name, body in CLOCKS.items()),
        f"SET temp_directory = {quote_text(str(Path(folder.name, 'spill')))}",
        *([f"SET memory_limit = {quote_text(memory_limit)}"] if memory_limit else []),
        *([f"SET threads = {threads}"] if threads else []),
        # Files and URLs are read by sources, which are declared, measured and read once.
        "SET enable_external_access = false",
    ]
    root.execute("; ".join(statements))
    return root, folder

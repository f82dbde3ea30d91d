"""The one in-memory DuckDB database of a command. Its binder and its engines are connections, with their own tables."""

import re
import tempfile
from datetime import datetime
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
        self._folder = tempfile.TemporaryDirectory(prefix="headrace-")
        self.folder = Path(self._folder.name)
        self._root = connect()
        instant = f"CAST({quote_text(now.isoformat())} AS TIMESTAMPTZ)"
        statements = [
            # One value for now() in every statement, so that a filter means the same wherever it runs.
            *(f"CREATE MACRO {quote_name(name)}() AS {body.format(instant)}" for name, body in CLOCKS.items()),
            f"SET temp_directory = {quote_text(str(self.folder / 'spill'))}",
            *([f"SET memory_limit = {quote_text(str(memory_limit))}"] if memory_limit else []),
            *([f"SET threads = {threads}"] if threads else []),
            # Files and URLs are read by sources, which are declared, measured and read once.
            "SET enable_external_access = false",
        ]
        self._root.execute("; ".join(statements))

    def connection(self) -> duckdb.DuckDBPyConnection:
        connection = self._root.cursor()
        connection.execute("SET enable_progress_bar = false")
        return connection

    def close(self) -> None:
        self._root.close()
        self._folder.cleanup()

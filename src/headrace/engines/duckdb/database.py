"""Opens DuckDB: the in-memory database of a command, and connections that behave the same on every machine."""

import re
from datetime import datetime

import duckdb
import pyarrow as pa

from headrace.errors import Code, ProjectError
from headrace.sql.database import SETTINGS, SETUP, cursor, started, temporary_folder
from headrace.sql.quoting import quote_text


class Database:
    """The DuckDB database of one command, with its clock and limits. Its binder and engines each have a connection."""

    def __init__(
        self,
        now: datetime,
        memory_limit: object = None,
        threads: int | None = None,
        *,
        only_prunes: bool = False,
        opens_files: bool = False,
    ) -> None:
        """With `only_prunes`, the optimizer does nothing but drop unused columns."""
        self._now = now
        self.is_limited = memory_limit is not None
        self._root = started(memory_limit and str(memory_limit), threads, only_prunes, opens_files)
        self.folder = temporary_folder()

    def connection(self) -> duckdb.DuckDBPyConnection:
        connection = self._root.cursor()
        instant = f"CAST({quote_text(self._now.isoformat())} AS TIMESTAMPTZ)"
        connection.execute(f"SET enable_progress_bar = false; SET VARIABLE __now = {instant}")
        self.folder.mkdir(mode=0o700, exist_ok=True)
        return connection


def release_unused() -> None:
    """Give the system the memory that DuckDB and Arrow have freed, as neither can use the other's."""
    with cursor() as connection:
        connection.execute("RESET memory_limit")  # That flushes the allocator which all of DuckDB's databases share.
    pa.default_memory_pool().release_unused()


def bytes_in(memory_limit: object) -> int:
    """Return the size that a limit such as 2GB or 512MiB stands for."""
    if not (parts := re.fullmatch(r"(\d{1,9}(?:\.\d+)?)\s*([KMGT])(I?)B", str(memory_limit).upper())):
        raise ProjectError(Code.USAGE, f"'{memory_limit}' is not a memory limit.", "Write it as 2GB or 500MB.")
    return int(float(parts[1]) * (1024 if parts[3] else 1000) ** ("KMGT".index(parts[2]) + 1))


def connect(database: str = ":memory:", *, read_only: bool = False) -> duckdb.DuckDBPyConnection:
    """A connection in UTC, which downloads nothing and never mistakes a Python variable for a table."""
    connection = duckdb.connect(database, read_only=read_only, config=SETTINGS)
    connection.execute(SETUP)
    return connection

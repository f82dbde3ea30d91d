"""Attaches a DuckDB file for the sinks of a process, and keeps it attached while they follow each other closely.

Attaching reads the definitions of all tables, and detaching writes them, so doing both for each table is quadratic.
"""

import logging
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from threading import Event, Lock, Thread

import duckdb
from duckdb import DuckDBPyConnection

from headrace.connectors.duckdb.catalog import KnownCatalog
from headrace.engines.duckdb.database import connect
from headrace.sql.quoting import fold, quote_name, quote_text

_IDLE_SECONDS = 0.25
"""A file that no sink has used for so long is let go."""
_LONGEST_SECONDS = 3
_PAUSE_SECONDS = 0.11
"""A file that was held for the longest time stays free for so long. A run that waits for it tries more often."""
_ATTACHES_A_HOST = 200
"""A database keeps a record of the buffers that it has freed, so a long-lived process starts a new one at times."""

_LOG = logging.getLogger("headrace")
_ATTACHMENTS: dict[tuple[int, Path], "Attachment"] = {}


def attachment_of(path: Path) -> "Attachment":
    key = os.getpid(), path
    return _ATTACHMENTS.get(key) or _ATTACHMENTS.setdefault(key, Attachment(path))


class Attachment:
    """This process's hold on a file. Outside `kept`, that lasts for one transaction."""

    def __init__(self, path: Path) -> None:
        self._path = path
        stem = path.name.lstrip(".").partition(".")[0]
        # The file has the name that it has in a connection to it. DuckDB keeps a few names for itself.
        self._alias = f"{stem}_db" if fold(stem) in ("", "main", "memory", "system", "temp") else stem
        self._lock = Lock()
        self._host: DuckDBPyConnection | None = None
        """Set while the file is attached."""
        self._catalog = KnownCatalog(self._alias)
        self._idle: DuckDBPyConnection | None = None
        self._is_read_only = True
        self._is_wanted = False
        self._attaches = 0
        self._keepers: list[Event] = []
        self._attached_at = self._used_at = 0.0

    @contextmanager
    def transaction(
        self, when_free: Callable[[Callable[[], object]], object], *, read_only: bool
    ) -> Iterator[KnownCatalog]:
        """Begin a transaction, and commit it if it may write and the block ends well. `when_free` waits for a lock."""
        with self._lock:
            if self._host and time.monotonic() > self._attached_at + _LONGEST_SECONDS:
                self._let_go()
                time.sleep(_PAUSE_SECONDS)
            elif self._is_read_only and not read_only:
                self._let_go()
            host = self._host or self._attach(when_free, read_only)
            try:
                if self._idle is None:
                    self._idle = host.cursor()
                    self._idle.execute(f"SET enable_progress_bar = false; USE {quote_name(self._alias)}")
                self._catalog.connection = connection = self._idle.begin()
                yield self._catalog
                if read_only:
                    connection.rollback()
                else:
                    connection.commit()
                    self._close_connection()  # Its temporary tables go with it.
                self._used_at = time.monotonic()
                if self._is_wanted or not self._keepers:
                    self._detach()
            except BaseException:
                self._discard()
                raise

    @contextmanager
    def kept(self) -> Iterator[None]:
        """Leave the file attached from one transaction to the next, until the block ends."""
        ended = Event()

        def watch() -> None:
            while not ended.wait(_IDLE_SECONDS / 2):
                with self._lock:
                    if time.monotonic() > self._used_at + _IDLE_SECONDS:
                        self._let_go()

        self._keepers.append(ended)
        Thread(target=watch, name="headrace-attachment", daemon=True).start()
        try:
            yield
        finally:
            ended.set()
            self._keepers.remove(ended)
            with self._lock:
                self._let_go()

    def make_way(self) -> None:
        """Let the file go for a source of this process: now, or at the end of the transaction under way."""
        self._is_wanted = True
        if self._lock.acquire(blocking=False):
            try:
                self._let_go()
            finally:
                self._lock.release()

    def _attach(self, when_free: Callable[[Callable[[], object]], object], read_only: bool) -> DuckDBPyConnection:
        """Attach the file, which takes a tenth of the time of a new connection."""
        self._attaches += 1
        if self._attaches % _ATTACHES_A_HOST == 0:
            _host.cache_clear()
        host, alias = _host(os.getpid(), self._path), quote_name(self._alias)
        attach = f"ATTACH {quote_text(str(self._path))} AS {alias} (TYPE duckdb, READ_ONLY {read_only})"
        when_free(lambda: host.execute(attach))
        self._host, self._is_read_only, self._attached_at = host, read_only, time.monotonic()
        self._catalog = KnownCatalog(self._alias)
        return host

    def _let_go(self) -> None:
        """Detach the file between transactions. A failure is no sink's: their commits are in the write-ahead log."""
        try:
            self._detach()
        except duckdb.Error as error:
            _LOG.warning("DuckDB could not close %s, so keep its .wal file: %s", self._path, error)
            self._discard()

    def _detach(self) -> None:
        self._is_wanted = False
        self._close_connection()
        if self._host:
            self._host.execute(f"DETACH {quote_name(self._alias)}")
            self._host = None

    def _discard(self) -> None:
        """Close the host too, as some errors leave the whole database unusable."""
        host, self._host = self._host, None
        _host.cache_clear()
        self._close_connection()
        if host:
            host.close()

    def _close_connection(self) -> None:
        connection, self._idle = self._idle, None
        if connection:
            connection.close()


@lru_cache(maxsize=8)
def _host(process: int, path: Path) -> DuckDBPyConnection:
    """Return the empty database that a process attaches a file to. It spills where the file's own would.

    A checkpoint holds all row groups that it rids of deleted rows in memory, so each takes on only a few.
    """
    settings = f"SET temp_directory = {quote_text(f'{path}.tmp')}; SET write_buffer_row_group_count = 1"
    return connect().execute(f"{settings}; SET max_vacuum_tasks = 1")

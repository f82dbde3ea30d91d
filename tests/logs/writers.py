"""The writers of a random history other than its own: transactions that stay open, and writes during a run."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from copy import copy
from random import Random

import psycopg
import pymysql
import pytest
from pymysql.constants import ER

from headrace.run.checkpoints import CheckpointStore
from headrace.run.logs import LogGroup
from tests.mirrors.changing_table import ChangingTable
from tests.mirrors.history import ROW_CHANGES

MOMENTS = tuple(f"{when} {call}" for call in ("begin", "read", "commit", "release") for when in ("before", "after"))


def connect(database, dialect: str):
    """A connection in autocommit mode that does not wait for a row's lock, since one thread plays all writers."""
    if dialect == "postgres":
        connection = database.connect(autocommit=True)
        connection.prepare_threshold = None
        return connection
    connection = database.connect()
    connection.cursor().execute("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")
    # MySQL waits for a second at least.
    connection.cursor().execute(f"SET innodb_lock_wait_timeout = {1 if database.server.name else 0}")
    return connection


class Transaction:
    """An open transaction on the table. Each of its changes is a subtransaction."""

    def __init__(self, table: ChangingTable, connection, random: Random) -> None:
        self.table, self.connection = copy(table), connection
        self.table.cursor, self.table.random = connection.cursor(), random
        self._execute("BEGIN")
        if table.dialect == "postgres":
            self._execute("SET LOCAL lock_timeout = 1")

    def change(self, number: int) -> None:
        """A change that meets another transaction's lock is undone, and so are a few others."""
        random = self.table.random
        for name in random.choices(list(ROW_CHANGES), list(ROW_CHANGES.values()), k=number):
            self._execute("SAVEPOINT change_of_rows")
            is_kept = random.random() < 0.93
            try:
                getattr(self.table, name)()
            except (psycopg.errors.LockNotAvailable, pymysql.OperationalError) as error:
                if isinstance(error, pymysql.OperationalError) and error.args[0] != ER.LOCK_WAIT_TIMEOUT:
                    raise
                is_kept = False
            if not is_kept:
                self.table.log.append("  undone")
                self._execute("ROLLBACK TO SAVEPOINT change_of_rows")

    def end(self) -> None:
        statement = "COMMIT" if self.table.random.random() < 0.85 else "ROLLBACK"
        self._execute(statement)
        self.table.log.append(statement)

    def _execute(self, statement: str) -> None:
        self.table.cursor.execute(statement)


@contextmanager
def at_moments(act: Callable[[str], None]) -> Iterator[None]:
    """Calls `act` at each of the MOMENTS of the runs in the block."""
    lock, open_log = threading.Lock(), LogGroup.open

    def watched(name: str, function):
        def call(*arguments, **keywords):
            with lock:
                act(f"before {name}")
            result = function(*arguments, **keywords)
            with lock:
                act(f"after {name}")
            return result

        return call

    def watched_log(*arguments):
        log = open_log(*arguments)
        for name in ("begin", "read", "release"):
            setattr(log, name, watched(name, getattr(log, name)))
        return log

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(LogGroup, "open", watched_log)
        patch.setattr(CheckpointStore, "commit_mirror", watched("commit", CheckpointStore.commit_mirror))
        yield


@contextmanager
def meanwhile(write: Callable[[], None], random: Random) -> Iterator[None]:
    """Calls `write` in another thread during the block: up to 12 times, some milliseconds apart."""
    ended = threading.Event()

    def keep_writing() -> None:
        for _ in range(12):
            if not ended.wait(random.uniform(0, 0.015)):
                write()

    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(keep_writing)
        try:
            yield
        finally:
            ended.set()
        writing.result()

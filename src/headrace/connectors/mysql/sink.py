"""Writes to MySQL and MariaDB. Rows wait in temporary files, and the commit sends them under a lock on the name."""

import math
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

import pyarrow as pa
import pymysql
from pymysql.constants import ER

from headrace.connectors.database.failures import write_failed
from headrace.connectors.database.names import TableName
from headrace.connectors.database.swapping import SwappingSink, clear_away
from headrace.connectors.mysql.catalog import DENIED
from headrace.connectors.mysql.connection import MySQLConnection
from headrace.connectors.mysql.declarations import MySQLSinkColumn
from headrace.connectors.mysql.fitting import UNFIT
from headrace.connectors.mysql.server import MySQLServer, explain, number_of
from headrace.connectors.mysql.session import WritingSession
from headrace.connectors.mysql.stored import StoredMySQLSource
from headrace.connectors.mysql.target import MySQLSinkTable, digest
from headrace.contract import Source, Write
from headrace.errors import Code, ProjectError, RunError

_PATIENCE = 10
"""Seconds for which the server is asked what became of a commit."""
_PAUSE = 0.2
_HINTS = {
    ER.DUP_ENTRY: "Remove the duplicate. If only case or spaces differ, give the column a binary collation.",
    ER.NO_REFERENCED_ROW_2: "Load the table that it refers to first. If this run has loaded it since, run again.",
    ER.TOO_BIG_ROWSIZE: "Leave columns out, or create the table with shorter types than LONGTEXT.",
    **dict.fromkeys(DENIED, "Ask for that privilege on the sink's database."),
    ER.DBACCESS_DENIED_ERROR: "Ask for a sink's privileges on that database. One is CREATE TEMPORARY TABLES.",
}
_ENDED = (0, ER.SERVER_SHUTDOWN, ER.QUERY_INTERRUPTED, ER.ERROR_DURING_COMMIT, 1927, 4031)
"""With the client's own numbers, those of a statement that may have been done. The last two end the session."""


class MySQLSink(SwappingSink[MySQLSinkColumn]):
    """A table of MySQL or MariaDB as a sink. It has a connection only while it looks or commits."""

    driver_error = pymysql.MySQLError

    def __init__(self, server: MySQLServer, name: TableName, write: Write) -> None:
        if name.namespace is None:
            message = f"Neither the catalog nor the sink says which database '{name}' is in."
            raise ProjectError(Code.BAD_SETTING, message, "Set the catalog's 'database', or write DATABASE.TABLE.")
        super().__init__(server, name, write)
        self._lock = f"'headrace {digest(name)}'"
        self._connection: MySQLConnection | None = None
        self._writer = 0
        """The number of the session that wrote last."""
        self._is_cancelled = False

    def as_source(self, rows: pa.Schema) -> Source:
        return StoredMySQLSource(self.store, self.name, rows)

    def normalizes(self, kind: pa.DataType) -> bool:
        return bool(pa.types.is_floating(kind))

    def recover(self) -> None:
        with self._session() as session:
            has_leftovers = self._table(session).has_leftovers
            if has_leftovers and self._try_lock(session, 0):
                clear_away(self._table(session))
                self._unlock(session)

    @contextmanager
    def looking(self) -> Iterator[MySQLSinkTable]:
        with self._session() as session:
            session.execute("START TRANSACTION READ ONLY")
            yield self._table(session)

    @contextmanager
    def writing(self) -> Iterator[MySQLSinkTable]:
        with self._session() as session:
            self._writer = session.connection.driver.thread_id()
            if not self._try_lock(session, math.ceil(self.store.options.lock_timeout)):
                raise pymysql.OperationalError(ER.LOCK_WAIT_TIMEOUT, "")
            yield (target := self._table(session))
            # The commit is done. If this fails, the end of the connection does the same.
            try:
                for table in target.temporaries:
                    session.execute(f"DROP TEMPORARY TABLE {table}")
                self._unlock(session)
            except pymysql.MySQLError:
                session.connection.is_reusable = False

    def is_lost(self, error: pymysql.MySQLError) -> bool:
        return number_of(error) in _ENDED or 2000 <= number_of(error) < 3000

    @contextmanager
    def after_loss(self) -> Iterator[MySQLSinkTable]:
        """Wait for the lost session to give up its lock. Its commit may be on the way for ever, so it is then ended."""
        assert self._connection is not None
        deadline = time.monotonic() + (0 if self._connection.watch.is_cancelled else _PATIENCE)
        self._connection.is_reusable = False
        self._connection.close()
        while True:
            with suppress(RunError), self._session() as session:
                self._outlast_writer(session)
                break
            if time.monotonic() >= deadline:
                raise write_failed(self.name, "the server cannot be reached.")
            time.sleep(_PAUSE)
        with self.looking() as target:
            yield target

    def cancel(self) -> None:
        self._is_cancelled = True
        if connection := self._connection:
            connection.interrupt()

    def failure(self, error: pymysql.MySQLError) -> RunError:
        number, cause = number_of(error), explain(error)
        if number in UNFIT:
            message = f"'{self.name}' cannot hold a value: {cause}"
            return RunError(Code.LOSSY_WRITE, message, "Change the value in the pipeline, or the column.")
        if number == ER.LOCK_WAIT_TIMEOUT and self._connection:
            cause = f"{self._connection.watch.lock_failure()}."
            return write_failed(self.name, cause, "SHOW PROCESSLIST lists the sessions.")
        return write_failed(self.name, cause, *([_HINTS[number]] if number in _HINTS else []))

    @contextmanager
    def _session(self) -> Iterator[WritingSession]:
        """Yield a session. After an error its connection is closed, which undoes all that it had not committed."""
        with closing(self.store.connect(writes=True)) as connection, self.errors():
            self._connection = connection
            if self._is_cancelled:
                connection.interrupt()
            try:
                yield WritingSession(connection)
            except BaseException:
                connection.is_reusable = False
                raise

    def _table(self, session: WritingSession) -> MySQLSinkTable:
        return MySQLSinkTable(session, self.name, self.write)

    def _try_lock(self, session: WritingSession, seconds: int) -> bool:
        return bool(session.query(f"SELECT GET_LOCK({self._lock}, {seconds})")[0][0])

    def _unlock(self, session: WritingSession) -> None:
        session.query(f"SELECT RELEASE_LOCK({self._lock})")

    def _outlast_writer(self, session: WritingSession) -> None:
        for attempt in range(10):
            if session.query(f"SELECT IS_USED_LOCK({self._lock})")[0][0] != self._writer:
                return
            if attempt == 5:
                session.execute(f"KILL CONNECTION {self._writer}")
            time.sleep(_PAUSE)
        raise write_failed(self.name, "its session has not ended.")

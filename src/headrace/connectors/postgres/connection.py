"""A connection that joins statements, keeps no state between transactions, and never waits for ever."""

import secrets
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, TypeVar

import psycopg
from psycopg import pq
from psycopg.abc import Params, PQGen

from headrace.connectors.database.watch import WaitEndedError, Watch

T = TypeVar("T")
Row = tuple[Any, ...]

AS_TEXT = "to_char({} AT TIME ZONE 'UTC', 'YYYYMMDDHH24MISSUS')"
"""SQL for a moment, spelled the same under every setting."""
_BACKEND = f"SELECT pg_backend_pid(), {AS_TEXT.format('now()')}"
_IN_TRANSACTION = (pq.TransactionStatus.INTRANS, pq.TransactionStatus.INERROR)


class Backend(NamedTuple):
    """The server process of a transaction, and when that began. Afterwards a pooler gives the process to others.

    Until the transaction's first message is answered, it is known by the comment `tag` that starts that message.
    """

    process: int
    began: str | None
    tag: str | None = None


OWN_TRANSACTIONS: dict[Backend, str | None] = {}
"""The open transactions of this process that can write only one table, with its folded name; None if they only read."""


class Reply:
    """The rows of a deferred query. Reading them sends all that is deferred."""

    def __init__(self, connection: "PostgresConnection") -> None:
        self._connection = connection
        self.rows: list[Row] | None = None

    def __iter__(self) -> Iterator[Row]:
        if self.rows is None:
            self._connection.flush()
        assert self.rows is not None
        return iter(self.rows)


class PostgresConnection(psycopg.Connection[Row]):
    """One use of a connection. Only `begin` applies the settings that values are read and written under."""

    settings: str
    """The SET LOCAL statements of each transaction."""
    watch: Watch
    backend: Backend | None = None
    give_back: Callable[[pq.abc.PGconn | None], None] | None = None
    reconnect: Callable[[], pq.abc.PGconn] | None = None
    """Set until the first message on a connection that was idle, which the server may have closed since."""
    is_reusable = True
    _identity: Reply | None = None
    _only_reads = False
    _failure: psycopg.Error | None = None

    def __init__(self, pgconn: pq.abc.PGconn, *arguments: Any, **keywords: Any) -> None:
        super().__init__(pgconn, *arguments, **keywords)
        self._deferred: list[bytes] = []
        self._replies: list[Reply] = []

    def begin(self, mode: str) -> None:
        """Defer the start of a transaction that has no snapshot yet. `mode` is what follows BEGIN."""
        self._forget_transaction()
        if not self._identity:
            self.backend = Backend(self.info.backend_pid, None, f"/* {secrets.token_hex(8)} */")
            # A query would take the snapshot, so it has a transaction of its own. A pooler does not split one message,
            # and the server gives all its transactions the message's time.
            self.defer(f"{self.backend.tag} BEGIN")
            self._identity = self.ask(_BACKEND)
            self.defer("ROLLBACK")
        self._only_reads = "READ ONLY" in mode
        self.defer(f"BEGIN {mode}; {self.settings}")
        if self.info.parameter_status("standard_conforming_strings") != "on":
            # The server parses a whole message before it runs the first statement.
            self.flush()

    def defer(self, commands: str) -> None:
        """Send commands that return no rows with the next message. Their errors are raised then."""
        self._deferred.append(commands.encode())

    def ask(self, query: str, params: Params | None = None) -> Reply:
        """Send one query with the next message."""
        self._deferred.append(self._bound(query, params))
        self._replies.append(Reply(self))
        return self._replies[-1]

    def execute(self, query: str | bytes, params: Params | None = None) -> psycopg.Cursor[Row]:  # type: ignore[override]
        """Send a statement now, after all that is deferred."""
        self._deferred.append(self._bound(query, params))
        return self._send().set_result(-1)

    def execute_all(self, statements: Iterable[bytes]) -> int:
        return sum(self.execute(statement).rowcount for statement in statements)

    def flush(self) -> None:
        if self._deferred:
            self._send()

    def rollback(self) -> None:
        self.execute("ROLLBACK")

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        """Undo what the block did, and free the locks that it took, however it ends."""
        self.flush()
        self.defer("SAVEPOINT trial")
        try:
            yield
        finally:
            if not self.closed:
                self.execute("ROLLBACK TO trial; RELEASE trial")

    def close(self) -> None:
        """Undo the transaction, and hand an unharmed connection to the pool. This object can no longer reach it."""
        give_back, self.give_back = self.give_back, None
        if give_back is None:
            return super().close()
        kept, is_cancelled = None, self.watch.is_cancelled
        self._deferred, self._replies, self._identity = [], [], None
        self.watch.interrupt()
        try:
            with suppress(psycopg.Error):
                if self.pgconn.transaction_status in _IN_TRANSACTION:
                    self.rollback()
            if self.is_reusable and not is_cancelled and self.pgconn.transaction_status == pq.TransactionStatus.IDLE:
                kept = self.detach()
        finally:
            self._forget_transaction()
            super().close()
            give_back(kept)

    def detach(self) -> pq.abc.PGconn:
        """Give up libpq's connection, and leave this object closed."""
        # Parameters that cannot be parsed give a connection that was never open.
        pgconn, self.pgconn = self.pgconn, pq.PGconn.connect_start(b"=")
        return pgconn

    def cancel_safe(self, *, timeout: float = 30.0) -> None:
        """Cancel the running statement. The request may arrive late, so no other table gets this connection."""
        self.is_reusable = False
        super().cancel_safe(timeout=timeout)

    def wait(self, gen: PQGen[T], *arguments: Any, **keywords: Any) -> T:
        """Run an exchange with the server under the watch. psycopg passes every exchange through here."""
        if self._failure:
            raise self._failure
        with self.explaining_locks():
            return super().wait(self._watched(gen), *arguments, **keywords)

    def note(self, *, is_ready: bool) -> None:
        """Tell the watch how one short wait on the socket ended. If it gives up, the connection is closed."""
        if is_ready:
            return self.watch.reset()
        try:
            self.watch.tick()
        except WaitEndedError as reason:
            with suppress(psycopg.Error):
                self.cancel_safe(timeout=1)
            super().close()
            kind = psycopg.errors.QueryCanceled if self.watch.is_cancelled else psycopg.OperationalError
            self._failure = kind(str(reason))
            raise self._failure from None

    @contextmanager
    def explaining_locks(self) -> Iterator[None]:
        """Add the lock and its holder to the server's error for `lock_timeout`."""
        try:
            yield
        except psycopg.errors.LockNotAvailable as error:
            if error.diag.source_function != "ProcessInterrupts":
                raise
            raise psycopg.errors.LockNotAvailable(self.watch.lock_failure()) from error

    def _watched(self, exchange: PQGen[T]) -> PQGen[T]:
        self.watch.reset()
        try:
            awaited = next(exchange)
            while True:
                ready = yield awaited
                self.note(is_ready=bool(ready))
                awaited = exchange.send(ready)
        except StopIteration as end:
            result: T = end.value
            return result

    def _bound(self, query: str | bytes, params: Params | None) -> bytes:
        """Put the parameters into a statement, as a message of several statements cannot have any."""
        if params is not None:
            query = psycopg.ClientCursor(self).mogrify(query, params)
        return query if isinstance(query, bytes) else query.encode()

    def _send(self) -> psycopg.Cursor[Row]:
        message = b"; ".join(self._deferred)
        replies, identity, reconnect = self._replies, self._identity, self.reconnect
        self._deferred, self._replies, self._identity, self.reconnect = [], [], None, None
        try:
            cursor = super().execute(message)
        except psycopg.Error:
            if not (reconnect and self.broken):
                raise
            self.pgconn.finish()
            self.pgconn = reconnect()
            cursor = super().execute(message)
        answers = (result.fetchall() for result in cursor.results() if result.description is not None)
        for reply in replies:
            reply.rows = next(answers)
        if identity:
            (row,) = identity
            self.backend = Backend(*row)
            if self._only_reads:
                OWN_TRANSACTIONS[self.backend] = None
        return cursor

    def _forget_transaction(self) -> None:
        if self.backend:
            OWN_TRANSACTIONS.pop(self.backend, None)

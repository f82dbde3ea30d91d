"""A connection that keeps no state between transactions, as a pooler requires, and never waits for ever."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, TypeVar

import psycopg
from psycopg import pq
from psycopg.abc import PQGen

from headrace.connectors.database.watch import WaitEndedError, Watch

T = TypeVar("T")

AS_TEXT = "to_char({} AT TIME ZONE 'UTC', 'YYYYMMDDHH24MISSUS')"
"""SQL for a moment, spelled the same under every setting."""
_BACKEND = f"SELECT pg_backend_pid(), {AS_TEXT.format('now()')}"


class Backend(NamedTuple):
    """The server process of a transaction, and when that began. Afterwards a pooler gives the process to others."""

    process: int
    began: str


class Connection(psycopg.Connection[tuple[Any, ...]]):
    """In autocommit mode. Only `begin` and `transaction` apply the settings that values are read and written under."""

    settings: str
    """The SET LOCAL statements of each transaction."""
    watch: Watch
    backend: Backend | None = None
    _failure: psycopg.Error | None = None

    def begin(self, mode: str) -> None:
        """Start a transaction that has no snapshot yet. `mode` is what follows BEGIN."""
        # A query would take the snapshot, so it has a transaction of its own. A pooler does not split one message,
        # and the server gives both transactions the message's time.
        self._identify(f"BEGIN; {_BACKEND}; ROLLBACK; BEGIN {mode}; {self.settings}")

    @contextmanager
    def transaction(
        self, savepoint_name: str | None = None, force_rollback: bool = False
    ) -> Iterator[psycopg.Transaction]:
        is_outermost = self.info.transaction_status == pq.TransactionStatus.IDLE
        with super().transaction(savepoint_name, force_rollback) as transaction:
            if is_outermost:
                self._identify(f"{self.settings}; {_BACKEND}")
            yield transaction

    def wait(self, gen: PQGen[T], *arguments: Any, **keywords: Any) -> T:
        """psycopg passes every exchange with the server through here."""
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
            self.close()
            kind = psycopg.errors.QueryCanceled if self.watch.is_cancelled else psycopg.OperationalError
            self._failure = kind(str(reason))
            raise self._failure from None

    @contextmanager
    def explaining_locks(self) -> Iterator[None]:
        """The server's error for `lock_timeout` names neither the lock nor its holder."""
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

    def _identify(self, statements: str) -> None:
        self.backend = None
        for result in self.execute(statements.encode()).results():
            if result.description:
                (row,) = result
                self.backend = Backend(*row)

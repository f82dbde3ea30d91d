"""COPY in both directions, on a second thread, so that the server works while Arrow does."""

import selectors
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from queue import Empty, Full, Queue
from threading import Event, Thread
from typing import Literal

import psycopg
from psycopg import generators, pq

from headrace.connectors.postgres.connection import PostgresConnection
from headrace.connectors.postgres.decode import LEAD

_FIRST_CHUNK = 64 * 1024
_LARGEST_CHUNK = 4 * 1024 * 1024
_PIECE = 128 * 1024
_TICK = 0.05
"""Seconds between two looks at whether to stop."""
_CANCELLATIONS = 10
"""How often, a second apart, a server is told to stop. It ignores a request that comes before the query begins."""


Format = Literal["csv", "binary"]


class Chunk(bytearray):
    """`LEAD`, and then whole rows."""

    def __init__(self) -> None:
        super().__init__(LEAD)
        self.lengths: list[int] = []
        """Those of the rows, in bytes."""


class CopyOut:
    """The rows of a query, in chunks. The connection is busy until they end or `close` returns."""

    def __init__(self, connection: PostgresConnection, query: str, form: Format = "csv") -> None:
        connection.flush()
        self._connection = connection
        self._command = f"COPY ({query}) TO STDOUT (FORMAT {form})".encode()
        self._chunks: Queue[Chunk] = Queue(maxsize=2)
        self._stopping = Event()
        self._cancellations: list[float] = []
        self._error: BaseException | None = None
        self._thread = Thread(target=self._run, name="headrace-copy", daemon=True)
        self._thread.start()

    def __iter__(self) -> Iterator[Chunk]:
        while not self._stopping.is_set():
            with suppress(Empty):
                if not (chunk := self._chunks.get(timeout=_TICK)).lengths:
                    break
                yield chunk
        else:
            raise psycopg.errors.QueryCanceled("the read was stopped")
        if self._error:
            raise self._error

    def close(self) -> None:
        """Cancel the query on the server, if it is still running."""
        self._stopping.set()
        self._thread.join()

    def _run(self) -> None:
        try:
            with selectors.DefaultSelector() as self._selector, self._connection.explaining_locks():
                self._copy(self._connection.pgconn)
        except BaseException as error:
            self._error = error
        self._hand_over(Chunk())

    def _copy(self, pgconn: pq.abc.PGconn) -> None:
        pgconn.send_query(self._command)
        self._connection.wait(generators.send(pgconn))
        self._selector.register(pgconn.socket, selectors.EVENT_READ)
        failure = None
        while True:
            while pgconn.is_busy():
                self._receive(pgconn)
            if (result := pgconn.get_result()) is None:
                break
            if result.status == pq.ExecStatus.COPY_OUT:
                self._pump(pgconn)
            elif result.status != pq.ExecStatus.COMMAND_OK:
                failure = failure or psycopg.errors.error_from_result(result)
                if pgconn.status == pq.ConnStatus.BAD:
                    break
        if failure:
            raise failure

    def _pump(self, pgconn: pq.abc.PGconn) -> None:
        """Gather rows into chunks. libpq gives one row a call, so keep the inner loop bare."""
        next_row = pgconn.get_copy_data
        chunk, size = Chunk(), _FIRST_CHUNK
        while True:
            lengths = chunk.lengths
            length, row = next_row(1)
            while length > 0:
                chunk += row
                lengths.append(length)
                length, row = next_row(1)
            if length < 0 or len(chunk) >= size or not self._receive(pgconn):
                if lengths:
                    self._hand_over(chunk)
                    chunk, size = Chunk(), min(size * 4, _LARGEST_CHUNK)
                if length < 0:
                    return

    def _receive(self, pgconn: pq.abc.PGconn) -> bool:
        """Wait a moment for more from the server. Returns whether anything came."""
        if self._stopping.is_set():
            self._cancel()
        arrived = bool(self._selector.select(_TICK))
        self._connection.note(is_ready=arrived)
        pgconn.consume_input()
        return arrived

    def _cancel(self) -> None:
        if self._cancellations and time.monotonic() < self._cancellations[-1] + 1:
            return
        if len(self._cancellations) == _CANCELLATIONS:
            raise psycopg.OperationalError("the server did not answer a cancellation")
        self._connection.cancel_safe(timeout=2 if self._connection.watch.is_cancelled else 5)
        self._cancellations.append(time.monotonic())

    def _hand_over(self, chunk: Chunk) -> None:
        while not self._stopping.is_set():
            with suppress(Full):
                return self._chunks.put(chunk, timeout=_TICK)


def copy_in(connection: PostgresConnection, table: str, chunks: Iterable[bytes | memoryview], form: Format) -> int:
    """Load rows into `table`, and return the number of rows. One chunk is sent while the next is being made."""
    connection.flush()
    cursor = connection.cursor()
    with cursor.copy(f"COPY {table} FROM STDIN (FORMAT {form})".encode()) as copy, ThreadPoolExecutor(1) as sender:

        def send(chunk: bytes | memoryview) -> None:
            for start in range(0, len(chunk), _PIECE):
                copy.write(memoryview(chunk)[start : start + _PIECE])
                # Unless it is flushed, libpq buffers without limit what the server is not ready for.
                connection.wait(generators.send(connection.pgconn))

        sending = sender.submit(send, b"")
        for chunk in chunks:
            sending.result()
            sending = sender.submit(send, chunk)
        sending.result()
    return cursor.rowcount

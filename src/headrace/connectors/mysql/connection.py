"""A connection whose values arrive as bytes, and which never waits for ever."""

import io
import socket
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import pymysql
from pymysql.constants import CR

from headrace.connectors.database.watch import WaitEndedError, Watch

_TICK = 0.1
"""Seconds between two looks at whether to go on waiting."""


class MySQLConnection:
    """One use of a connection. Values arrive as the bytes of their text, with no conversion by the driver."""

    watch: Watch
    give_back: Callable[[Any], None] | None = None
    is_reusable = True

    def __init__(self, driver: Any) -> None:
        self.driver = driver

    def wait_under(self, watch: Watch, kill: Callable[[], None]) -> None:
        """Let `watch` decide how long to wait. When it gives up, `kill` ends the statement on the server."""
        self.watch = watch
        # The driver has no public way to change its time-out, or to go on reading after one.
        self.driver._rfile.close()
        self._stream = _WatchedStream(self.driver._sock, watch, kill)
        self.driver._rfile = io.BufferedReader(self._stream, 64 * 1024)
        self.driver._read_timeout = _TICK
        self.driver._write_bytes = self._send

    def _send(self, data: bytes) -> None:
        """Send as the driver does, but under the watch: a server that waits for a lock takes no more rows."""
        try:
            self._stream.send(data)
        except (OSError, pymysql.MySQLError) as error:
            self.driver._force_close()
            raise pymysql.OperationalError(CR.CR_SERVER_GONE_ERROR, str(error.args[-1])) from error

    def peek(self) -> bytes:
        """Return the bytes that are in the driver's buffer, and leave them there. It never waits for more."""
        self._stream.is_paused = True
        try:
            return bytes(self.driver._rfile.peek())
        finally:
            self._stream.is_paused = False

    @property
    def bytes_received(self) -> int:
        return self._stream.bytes_received

    def count_afresh(self) -> None:
        self._stream.bytes_received = 0

    def interrupt(self) -> None:
        self.watch.interrupt()

    def rows(self, sql: str) -> list[tuple[str, ...]]:
        with self.driver.cursor() as cursor:
            cursor.execute(sql)
            return [tuple((value or b"").decode() for value in row) for row in cursor.fetchall()]

    def set(self, variables: Mapping[str, object]) -> None:
        """Set variables of the session. Their values are SQL."""
        self.rows(f"SET SESSION {', '.join(f'{name} = {value}' for name, value in variables.items())}")

    def fields(self, columns: str, relation: str) -> list[Any]:
        """Return the server's descriptions of columns. The cursor's leave out the sign and the character set."""
        self.rows(f"SELECT {columns} FROM {relation} LIMIT 0")
        return list(self.driver._result.fields)

    def close(self) -> None:
        """End the transaction, and hand an unharmed connection to the pool. This object can no longer reach it."""
        give_back, self.give_back = self.give_back, None
        kept = None
        try:
            if give_back and self.is_reusable and self.driver.open and not self.watch.is_cancelled:
                self.watch.interrupt()
                with suppress(pymysql.MySQLError):
                    self.rows("ROLLBACK AND NO CHAIN NO RELEASE")
                    kept, self.driver = self.driver, pymysql.connect(defer_connect=True, ssl_disabled=True, user="none")
        finally:
            close_driver(self.driver)
            if give_back:
                give_back(kept)


def close_driver(driver: Any) -> None:
    if driver._result:
        # Else the driver would try to read the rest of the rows when it is collected.
        driver._result.unbuffered_active = False
    if driver.open:
        driver.close()


class _WatchedStream(io.RawIOBase):
    """Reads from and writes to a socket whose time-out is one tick."""

    def __init__(self, connected: socket.socket, watch: Watch, kill: Callable[[], None]) -> None:
        self._socket = connected
        self._watch = watch
        self._kill = kill
        self.bytes_received = 0
        self.is_paused = False
        """While it is set, a read finds nothing, as on a socket that does not block."""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int | None:
        if self.is_paused:
            return None
        count = self._patiently(self._socket.recv_into, buffer)
        self.bytes_received += count
        return count

    def send(self, data: bytes) -> None:
        self._socket.settimeout(_TICK)
        rest = memoryview(data)
        while rest:
            rest = rest[self._patiently(self._socket.send, rest) :]

    def _patiently(self, transfer: Callable[[Any], int], buffer: Any) -> int:
        while True:
            try:
                count = transfer(buffer)
            except TimeoutError as error:
                # One with a number comes from the network, and not from the tick.
                if error.errno:
                    raise
                try:
                    self._watch.tick()
                except WaitEndedError as reason:
                    self._kill()
                    raise pymysql.OperationalError(CR.CR_SERVER_LOST, str(reason)) from None
            else:
                self._watch.reset()
                return count

"""The idle connections of a catalog, kept for the next table."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Lock
from typing import Generic, TypeVar

T = TypeVar("T")


class ConnectionPool(Generic[T]):
    """Counts the connections in use, and inside `pooled` keeps idle ones by a key for their parameters.

    It never blocks: the run admits only as much work as `limit` allows. A pickled copy is empty, and keeps nothing.
    """

    def __init__(self, limit: int, close: Callable[[T], object]) -> None:
        self.limit = limit
        self._close = close
        self._lock = Lock()
        self._idle: list[tuple[object, T]] = []
        self._in_use = 0
        self._open_blocks = 0

    def __reduce__(self) -> tuple[object, ...]:
        return ConnectionPool, (self.limit, self._close)

    @contextmanager
    def pooled(self) -> Iterator[None]:
        with self._lock:
            self._open_blocks += 1
        try:
            yield
        finally:
            with self._lock:
                self._open_blocks -= 1
                self._trim()

    def has_room(self) -> bool:
        return not self._open_blocks or self._in_use < self.limit

    def take(self, key: object) -> T | None:
        """Return an idle connection, or None if the caller is to open one. Either way, `give_back` must follow."""
        with self._lock:
            self._in_use += 1
            for position, (idle_key, _) in enumerate(self._idle):
                if idle_key == key:
                    return self._idle.pop(position)[1]
            self._trim()
            return None

    def give_back(self, key: object, connection: T | None) -> None:
        """End the use of a connection. It is None if the caller has closed it, or could not open it."""
        with self._lock:
            self._in_use -= 1
            if connection is not None:
                self._idle.append((key, connection))
            self._trim()

    def _trim(self) -> None:
        while self._idle and (not self._open_blocks or self._in_use + len(self._idle) > self.limit):
            self._close(self._idle.pop(0)[1])

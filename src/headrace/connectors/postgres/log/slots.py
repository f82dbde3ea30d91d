"""A logical replication slot: the server keeps its log from there on."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import TypeVar

from psycopg import Error, errors

from headrace.classes import dataclass
from headrace.connectors.postgres.connection import PostgresConnection
from headrace.connectors.postgres.copy import Chunk, CopyOut
from headrace.connectors.postgres.log.positions import to_number, to_text
from headrace.connectors.waiting import Patience
from headrace.sql.quoting import quote_name, quote_text

T = TypeVar("T")

SECONDS_TO_CREATE = 5
"""A new slot waits for every transaction in the cluster that has written."""

_SLOT = """
SELECT confirmed_flush_lsn::text, plugin = 'pgoutput' AND database = current_database(),
  wal_status IS NOT DISTINCT FROM 'lost', pg_wal_lsn_diff(pg_current_wal_lsn(), restart_lsn)::bigint
FROM pg_replication_slots WHERE slot_name = %s
"""
_ADVANCE = """
SELECT pg_replication_slot_advance(slot_name, %(to)s::pg_lsn) FROM pg_replication_slots
WHERE slot_name = %(name)s AND confirmed_flush_lsn < %(to)s::pg_lsn
"""
_DROP = "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = %s"
_COMMIT = ord("C")
# A bad value; no room on disk or in memory; a limit; a missing or damaged file; a fault of the server; a publication
# that is missing in the log; a slot that is invalid.
_UNDECODABLE = ("22", "53", "54", "58", "XX", "42704", "55000")


@dataclass(frozen=True)
class SlotState:
    """What the server says of a slot."""

    start: int | None
    """The commits from here on can be decoded. None while it is being made."""
    fits: bool
    """Whether it decodes this database with `pgoutput`."""
    is_lost: bool
    bytes_held: int | None


@dataclass(frozen=True)
class Slot:
    """The calls on one slot. Each but `state` is a transaction of its own."""

    connection: PostgresConnection
    name: str

    def state(self) -> SlotState | None:
        for start, *facts in self.connection.ask(_SLOT, [self.name]):
            return SlotState(to_number(start) if start else None, *facts)
        return None

    def create(self) -> bool:
        """Make the slot. Returns False if open transactions keep it waiting."""
        seconds = min(SECONDS_TO_CREATE, self.connection.watch.limits.lock_timeout)
        try:
            self._execute(f"SET LOCAL lock_timeout = {max(round(seconds * 1000), 1)}; {creation(self.name)}")
        except errors.LockNotAvailable:
            self.connection.rollback()
            return False
        return True

    def peek(self, publication: str, end: int, read: Callable[[Iterator[Chunk]], T]) -> T:
        """Have `read` take the messages of the transactions that commit before `end`. The slot does not move."""
        arguments = [self.name, to_text(end), "proto_version", "1", "publication_names", quote_name(publication)]
        slot, upto, *options = map(quote_text, arguments)
        changes = f"pg_logical_slot_peek_binary_changes({slot}, {upto}, NULL, {', '.join(options)})"
        query = f"SELECT data FROM {changes} WHERE get_byte(data, 0) <> {_COMMIT}"

        def attempt() -> T:
            with closing(CopyOut(self.connection, query, "binary")) as copy:
                return read(iter(copy))

        # After an error, `pgoutput` may keep a cache in the server's process that the next call would trust.
        was_reusable, self.connection.is_reusable = self.connection.is_reusable, False
        found = self._when_free(attempt)
        self.connection.is_reusable = was_reusable
        return found

    def advance(self, to: int) -> None:
        self._execute(_ADVANCE, {"name": self.name, "to": to_text(to)})

    def drop(self) -> None:
        self._execute(_DROP, [self.name])

    def _execute(self, sql: str, parameters: list[str] | dict[str, str] | None = None) -> None:
        self._when_free(lambda: self.connection.execute(sql, parameters))

    def _when_free(self, call: Callable[[], T]) -> T:
        """Make a call in a transaction of its own, as soon as no other session uses the slot."""
        found: list[T] = []

        def is_done(pause: float) -> bool:
            try:
                with transaction(self.connection):
                    found.append(call())
            except errors.ObjectInUse:
                self.connection.rollback()
                time.sleep(pause)
            return bool(found)

        seconds = self.connection.watch.limits.lock_timeout
        Patience(f"the slot {self.name}, which another session uses", seconds, "lock_timeout").until(is_done)
        return found[0]


@contextmanager
def transaction(connection: PostgresConnection, access: str = "READ ONLY") -> Iterator[None]:
    """Run the block in a transaction in which each statement sees the newest commits."""
    connection.begin(f"ISOLATION LEVEL READ COMMITTED {access}")
    yield
    connection.execute("COMMIT")


def is_undecodable(error: Error) -> bool:
    """Whether `peek` would fail on the same part of the log again, so that the slot has to move past it."""
    return (error.sqlstate or "").startswith(_UNDECODABLE)


def creation(name: str) -> str:
    return f"SELECT pg_create_logical_replication_slot({quote_text(name)}, 'pgoutput')"

"""Places in the log, and which transactions a snapshot sees."""

import time
from collections.abc import Collection
from typing import Self

from headrace.classes import dataclass
from headrace.connectors.postgres.connection import PostgresConnection

_PAUSE = 0.005
_SECONDS_FOR_WRITERS = 0.5
_ENDS = "SELECT pg_current_wal_insert_lsn()::text, pg_current_wal_flush_lsn()::text"

# A transaction keeps these locks until its commit is visible, also while it is prepared or waits for a standby.
_WRITERS = """
WITH held AS MATERIALIZED (SELECT * FROM pg_locks WHERE granted)
SELECT t.relation, x.transactionid::text FROM held t JOIN held x USING (virtualtransaction)
WHERE t.relation = ANY (%s::oid[]) AND t.mode = 'RowExclusiveLock' AND x.locktype = 'transactionid'
  AND x.mode = 'ExclusiveLock' AND t.database = (SELECT oid FROM pg_database WHERE datname = current_database())
"""


def to_number(lsn: str) -> int:
    high, low = lsn.split("/")
    return int(high, 16) << 32 | int(low, 16)


def to_text(lsn: int) -> str:
    return f"{lsn >> 32:X}/{lsn & 0xFFFFFFFF:X}"


@dataclass(frozen=True)
class Visible:
    """The transactions that had ended at some moment. Every later snapshot sees those that committed."""

    next_id: int
    running: frozenset[int]

    @classmethod
    def now(cls, connection: PostgresConnection) -> Self:
        ((snapshot,),) = connection.ask("SELECT txid_current_snapshot()::text")
        _, next_id, running = snapshot.split(":")
        return cls(int(next_id), frozenset(int(number) % 2**32 for number in running.split(",") if number))

    def has(self, transaction: int | str) -> bool:
        """Whether a transaction had ended. Its id has 32 bits, which wrap around."""
        return (int(transaction) - self.next_id) % 2**32 >= 2**31 and int(transaction) not in self.running


def await_writers(connection: PostgresConnection, tables: Collection[int]) -> tuple[Visible, dict[int, set[str]]]:
    """Give the transactions that have written `tables` a moment to end. Returns, by table, those that have not."""
    writers = list(connection.ask(_WRITERS, [list(tables)])) if tables else []
    deadline = time.monotonic() + _SECONDS_FOR_WRITERS
    while True:
        visible = Visible.now(connection)
        writers = [(table, transaction) for table, transaction in writers if not visible.has(transaction)]
        if not writers or time.monotonic() > deadline:
            break
        time.sleep(_PAUSE)
    found: dict[int, set[str]] = {}
    for table, transaction in writers:
        found.setdefault(table, set()).add(transaction)
    return visible, found


def flushed_end(connection: PostgresConnection) -> int:
    """Return the end of the log, once it is on disk up to there. Only that part can be decoded.

    Without `synchronous_commit`, a commit is visible before. The server writes the last page out when a transaction
    with an id ends, so an empty one is made if need be. Call it outside a transaction.
    """
    ((end, flushed),) = connection.ask(_ENDS)
    if to_number(flushed) < to_number(end):
        connection.execute("SELECT txid_current()")
    while to_number(flushed) < to_number(end):
        time.sleep(_PAUSE)
        ((_, flushed),) = connection.ask(_ENDS)
    return to_number(end)

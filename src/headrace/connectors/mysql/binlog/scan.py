"""One pass over the binlog, which hands each event to the subscribers that it concerns."""

import struct
from collections import deque
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from headrace.connectors.mysql.binlog import events
from headrace.connectors.mysql.binlog.events import Dump, GapError, Place
from headrace.connectors.mysql.binlog.rows import ACTIONS, table_of
from headrace.connectors.mysql.binlog.statements import Statement, Xid
from headrace.connectors.mysql.binlog.status import Horizon
from headrace.connectors.mysql.binlog.subscriber import Subscriber
from headrace.connectors.mysql.binlog.tables import Name

RESTARTED = "the server is another one or has restarted, and may have had writes that its binlog lacks"
RESET = "the binlog was reset"

_STATEMENTS = "a session has logged a statement in place of its rows"
_MARIADB_GTID, _PREPARES_XA = 162, 64
_GTIDS = (33, 34, 42, _MARIADB_GTID)
"""One of these starts each transaction, also where GTIDs are off."""
_LOAD_DATA, _INCIDENT = 18, 26
_PASSED_OVER = {3, 5, 9, 11, 13, 14, 16, 17, 27, 28, 29, 35, 36, 37, 41, 160, 161, 163, 164}
"""The types of events that change no row by themselves."""
_MOST_READ_AGAIN = 16_000_000
"""The bytes that are read again for a prepared XA transaction. Beyond them, its commit costs a comparison."""


class Mark(NamedTuple):
    """A place between two transactions, from which a later run can go on."""

    place: Place
    made_at: int
    """The second in which its file was made."""
    xa_start: Place | None = None
    """Where the first XA transaction starts that is prepared there."""


class Scan:
    """Reads events for subscribers, and finds the last mark before which all transactions were visible."""

    def __init__(
        self, subscribers: Sequence[Subscriber], horizon: Horizon, made_at: Mapping[int, int | None], folds_names: bool
    ) -> None:
        """`made_at` has the seconds in which files were made, by their numbers, as far as they are known."""
        self._subscribers = subscribers
        self._horizon = horizon
        self._made_at = made_at
        self._folds_names = folds_names
        self._watchers: dict[Name, list[tuple[Subscriber, Name]]] = {}
        for subscriber in subscribers:
            for name in subscriber.names:
                self._watchers.setdefault(self._folded(*name), []).append((subscriber, name))
        self._maps: dict[bytes, tuple[Sequence[tuple[Subscriber, Name]], bytes]] = {}
        self._prepared: dict[Xid, Place] = {}
        self._is_xa = False
        self._transaction = Mark(horizon.place, horizon.made_at)
        self._last: deque[Mark] = deque(maxlen=min(horizon.committing, 100_000))
        """The starts of the last transactions before the horizon."""
        self._at_horizon: Mark | None = None
        self._unseen_commit: Mark | None = None

    def run(self, dump: Dump, end: Place) -> Mark | None:
        """Read up to `end`. Returns None if no mark is known to be safe. Raises EOFError if the server ends early."""
        horizon, first = self._horizon, dump.place
        self._transaction = Mark(first, 0)
        for count, (kind, offset, body) in enumerate(dump):
            if count % 256 == 0 and self._is_needless():
                return self._at_horizon or Mark(horizon.place, horizon.made_at)
            if kind in ACTIONS and body[:6] in self._maps:
                watchers, described = self._maps[body[:6]]
                for subscriber, name in watchers:
                    subscriber.take(name, described, kind, body)
            elif kind == events.TABLE_MAP:
                self._map(body)
            elif kind in _GTIDS:
                if (place := dump.file.at(offset)) >= end:
                    break
                self._begin(self._mark(place, dump.made_at), kind == _MARIADB_GTID and bool(body[12] & _PREPARES_XA))
            elif kind in (events.QUERY, events.COMPRESSED_QUERY):
                self._run(Statement(kind, body))
            elif kind == events.XA_PREPARE:
                is_committed, _, length, rest = struct.unpack_from("<?III", body)
                if not is_committed:
                    self._prepared[body[13 : 13 + length], body[13 + length :][:rest]] = self._transaction.place
            elif kind == events.FORMAT:
                if self._made_at.get(dump.file.number, dump.made_at) != dump.made_at:
                    raise GapError(RESET)
                if dump.follows_start and dump.file.number > first.number:
                    raise GapError(RESTARTED)
            elif kind == _INCIDENT:
                self._begin(self._mark(dump.file.at(offset), dump.made_at), is_xa=False, is_counted=False)
                self._give_up("the server says that its binlog lacks changes", is_gap=True)
            elif kind not in _PASSED_OVER:
                self._give_up(_STATEMENTS if kind == _LOAD_DATA else f"the binlog has an unknown event ({kind})")
        # MySQL sends no transaction before it is on disk, and none is visible before that.
        if dump.place < horizon.place and not horizon.committing:
            raise EOFError
        if horizon.committing:
            return self._last[0] if len(self._last) == horizon.committing else None
        return self._unseen_commit or self._at_horizon or self._mark(horizon.place, horizon.made_at)

    def _is_needless(self) -> bool:
        return self._horizon.is_certain and all(subscriber.keys.reason for subscriber in self._subscribers)

    def _mark(self, place: Place, made_at: int) -> Mark:
        if not self._prepared:
            return Mark(place, made_at)
        earliest = place.at(max(place.offset - _MOST_READ_AGAIN, 0))
        return Mark(
            place, made_at, min((start for start in self._prepared.values() if start >= earliest), default=None)
        )

    def _begin(self, mark: Mark, is_xa: bool, is_counted: bool = True) -> None:
        self._transaction, self._is_xa = mark, is_xa
        self._maps.clear()
        if mark.place >= self._horizon.place:
            self._at_horizon = self._at_horizon or self._mark(self._horizon.place, self._horizon.made_at)
        elif is_counted:
            self._last.append(mark)

    def _concerns(self, subscriber: Subscriber) -> bool:
        start = subscriber.xa_start if self._is_xa else subscriber.start
        return self._transaction.place >= start and not subscriber.keys.reason

    def _map(self, body: bytes) -> None:
        database, table, described = table_of(body)
        watchers = self._watchers.get(self._folded(database.decode(), table.decode()), ())
        self._maps[body[:6]] = [watcher for watcher in watchers if self._concerns(watcher[0])], described

    def _run(self, statement: Statement) -> None:
        if statement.text == b"BEGIN":
            return
        if statement.text.startswith(b"XA START"):
            self._is_xa = True
        elif ended := statement.ended_xa:
            self._end_xa(*ended)
        elif statement.is_ddl and not statement.is_harmless:
            for subscriber in filter(self._concerns, self._subscribers):
                if name := next((name for name in subscriber.names if statement.may_name(*name)), None):
                    word = statement.text[:8].split()[0].decode(errors="replace").upper()
                    subscriber.keys.give_up(f"the binlog has a statement {word} that names {'.'.join(name)}")
        elif not statement.is_harmless:
            self._give_up(_STATEMENTS)

    def _end_xa(self, xid: Xid, is_commit: bool) -> None:
        """Note the end of an XA transaction. Its rows were logged when it was prepared."""
        start = self._prepared.pop(xid, None)
        if not is_commit:
            return
        if xid in self._horizon.prepared and self._transaction.place < self._horizon.place:
            self._unseen_commit = self._unseen_commit or self._transaction
        for subscriber in filter(self._concerns, self._subscribers):
            if start is None or start < subscriber.xa_start:
                subscriber.keys.give_up("an XA transaction has committed that was prepared before the stored position")

    def _give_up(self, reason: str, *, is_gap: bool = False) -> None:
        for subscriber in filter(self._concerns, self._subscribers):
            subscriber.keys.give_up(reason)
            subscriber.is_gap = is_gap

    def _folded(self, database: str, table: str) -> Name:
        return (database.lower(), table.lower()) if self._folds_names else (database, table)

"""The binlog of a server as a `ChangeLog`. The server keeps nothing for its readers."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from threading import Event

import pymysql
from pymysql.constants import CR

from headrace.connectors.database.changed_keys import KeyBudget
from headrace.connectors.mysql.binlog.events import FIRST_OFFSET, Dump, GapError, Place, made_at
from headrace.connectors.mysql.binlog.scan import RESET, RESTARTED, Mark, Scan
from headrace.connectors.mysql.binlog.status import Horizon, Status
from headrace.connectors.mysql.binlog.subscriber import Subscriber
from headrace.connectors.mysql.binlog.tables import Tables
from headrace.connectors.mysql.connection import MySQLConnection
from headrace.connectors.mysql.source import MySQLSource
from headrace.contract import cancellation
from headrace.contract.changes import Changes, Subscription
from headrace.errors import Code, Diagnostic, RunError
from headrace.state.checkpoint import LogPosition

_NOWHERE = LogPosition(name="")
_SMALL_BACKLOG = 50_000
"""So many bytes hold too few keys for a comparison to cost less."""


class Binlog:
    """Tells from the binlog which keys of some tables have changed.

    In a stored position, `server` names one start of a server and the second in which the position's file was made.
    `waits_for` has the place of the first XA transaction that was prepared there.
    """

    _status: Status
    _horizon: Horizon | None

    def __init__(self, source: MySQLSource) -> None:
        self.warnings: list[Diagnostic] = []
        self._source = source
        self._subscribers: list[Subscriber] = []
        self._made_at: dict[int, int | None] = {}
        self._connection: MySQLConnection | None = None
        self._cancelled = Event()

    def obstacles(self, subscriptions: Sequence[Subscription]) -> Sequence[str | None]:
        with self._connected() as connection:
            status = Status(self._source.store, connection)
            wrong = " and ".join(status.wrong_settings)
            return [wrong or Subscriber(each, status, Tables(), connection).obstacle for each in subscriptions]

    def begin(self, subscriptions: Sequence[Subscription], destination: str) -> None:
        tables, self._horizon = Tables(), None
        with self._connected() as connection:
            status = self._status = Status(self._source.store, connection)
            self._subscribers = [Subscriber(each, status, tables, connection) for each in subscriptions]
        if (wrong := status.wrong_settings) and any(each.position for each in subscriptions):
            message = f"The tables of {self._source.store} are compared, as {' and '.join(wrong)}."
            hint = "\n".join(["To read the binlog again, hand this to an administrator:", *wrong.values()])
            self.warnings.append(Diagnostic(Code.LOG_SETUP, message, hint, severity="warning"))
        else:
            self._horizon = status.horizon(self._connected)

    def read(self) -> Sequence[Changes]:
        if (horizon := self._horizon) is None:
            return [Changes(_NOWHERE, reason=" and ".join(self._status.wrong_settings)) for _ in self._subscribers]
        self._made_at = {horizon.place.number: horizon.made_at}
        refusals = {each: each.obstacle or self._resume(each, horizon) for each in self._subscribers}
        reading = [each for each, refusal in refusals.items() if not refusal]
        try:
            mark = self._scan(reading, horizon)
        except GapError as error:
            mark = Mark(horizon.place, horizon.made_at) if horizon.is_certain else None
            for subscriber in reading:
                refusals[subscriber], subscriber.is_gap = str(error), True
        return [self._changes(each, mark, refusal) for each, refusal in refusals.items()]

    def release(self, stored: Sequence[LogPosition]) -> None:
        """Do nothing: the server drops its binlog by age."""

    def bytes_held(self) -> int | None:
        return None

    def drop(self) -> None:
        """Do nothing: nothing was made."""

    def cancel(self) -> None:
        self._cancelled.set()
        if connection := self._connection:
            connection.interrupt()

    def _resume(self, subscriber: Subscriber, horizon: Horizon) -> str | None:
        """Set a subscriber to its stored position, or return why the binlog cannot tell what has changed since."""
        stored = subscriber.position
        if stored is None or stored.position is None:
            return "no position in the binlog is stored for it"
        if gap := self._gap(stored.position, stored.server or "", horizon):
            subscriber.is_gap = True
            return gap
        if stored.table != subscriber.digest:
            return "its definition has changed, or the server has applied changes as a replica"
        subscriber.start = Place.parse(stored.position)
        subscriber.xa_start = min([subscriber.start, *map(Place.parse, stored.waits_for)])
        return None

    def _gap(self, position: str, server: str, horizon: Horizon) -> str | None:
        if not server.startswith(self._server_at("")):
            return RESTARTED
        if (place := Place.parse(position)) > horizon.place:
            return RESET
        if place.number not in self._made_at:
            with self._connected() as connection:
                self._made_at[place.number] = made_at(connection, place)
        if (second := self._made_at[place.number]) is None:
            return f"the server no longer has {place}"
        return None if server == self._server_at(second) else RESET

    def _scan(self, reading: Sequence[Subscriber], horizon: Horizon) -> Mark | None:
        """Collect the subscribers' keys, and return where the next run starts. None if no place is known to be safe."""
        if not reading and horizon.is_certain:
            return Mark(horizon.place, horizon.made_at)
        # What was visible to an earlier run is so now.
        known = None
        if latest := max(reading, key=lambda each: each.start, default=None):
            xa_start = latest.xa_start if latest.xa_start < latest.start else None
            known = Mark(latest.start, self._made_at[latest.start.number] or 0, xa_start)
        start = min((each.xa_start for each in reading), default=horizon.place.at(FIRST_OFFSET))
        with self._connected() as connection:
            if (end := self._status.end(connection)) is None or end < horizon.place:
                raise GapError(RESET)
            budget, has_backlog = KeyBudget(), end > start.at(start.offset + _SMALL_BACKLOG)
            for subscriber in reading:
                subscriber.prepare(connection, budget, has_backlog=has_backlog)
            if reading and all(each.start == end for each in reading):
                return known
            try:
                found = Scan(reading, horizon, self._made_at, self._status.folds_names).run(
                    Dump(connection, start), end
                )
            except EOFError:
                raise pymysql.OperationalError(CR.CR_SERVER_LOST, "the server stopped before the end") from None
        return max(filter(None, (found, known)), key=lambda mark: mark.place, default=None)

    def _changes(self, subscriber: Subscriber, mark: Mark | None, refusal: str | None) -> Changes:
        position = _NOWHERE
        if mark and not subscriber.obstacle:
            position = LogPosition(
                name="",
                position=str(mark.place),
                server=self._server_at(mark.made_at),
                table=subscriber.digest,
                waits_for=(str(mark.xa_start),) if mark.xa_start else (),
            )
        if refusal:
            return Changes(position, reason=refusal, is_gap=subscriber.is_gap)
        keys = subscriber.keys.table()
        if keys and subscriber.needs_server:
            with self._connected() as connection:
                keys = subscriber.spelled(keys, connection)
        keys = None if keys is None else keys.cast(subscriber.schema)
        return Changes(position, keys, subscriber.keys.reason or "", subscriber.is_gap, subscriber.keys.bytes_read)

    def _server_at(self, second: int | str) -> str:
        return f"{hashlib.sha256(self._status.identity.encode()).hexdigest()[:16]}/{second}"

    @contextmanager
    def _connected(self) -> Iterator[MySQLConnection]:
        with closing(self._source.connect()) as connection:
            self._connection = connection
            try:
                self._raise_if_cancelled()
                yield connection
            except pymysql.MySQLError as error:
                self._raise_if_cancelled()
                cause = self._source.diagnose(error, connection)[1]
                message = f"Could not read the binlog of {self._source.store}: {cause}"
                raise RunError(Code.READ_FAILED, message, "Check the server, and run again.") from error
            finally:
                self._connection = None

    def _raise_if_cancelled(self) -> None:
        if self._cancelled.is_set() or cancellation().is_set():
            raise RunError(Code.INTERRUPTED, f"The read of the binlog of {self._source.store} was cancelled.")

"""Answers each mirror of a run from one slot: with the keys that changed, or with the reason to compare."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from typing import cast

import psycopg
from msgspec.structs import replace

from headrace.classes import dataclass
from headrace.connectors.database.changed_keys import ChangedKeys, KeyBudget
from headrace.connectors.postgres.connection import PostgresConnection
from headrace.connectors.postgres.copy import Chunk
from headrace.connectors.postgres.log.pgoutput import KeyDecoder, Listener, to_batch
from headrace.connectors.postgres.log.positions import Visible, await_writers, flushed_end, to_number, to_text
from headrace.connectors.postgres.log.setup import Lack, LogSetup
from headrace.connectors.postgres.log.slots import Slot, is_undecodable, transaction
from headrace.connectors.postgres.log.tables import Family, Publication, families, find_publication
from headrace.connectors.postgres.server import PostgresServer, explain
from headrace.connectors.postgres.snapshot import PostgresRelation
from headrace.connectors.postgres.source import PostgresSource
from headrace.contract import Changes, LogPosition, Source, Subscription
from headrace.errors import Code, Diagnostic, RunError, warning

# The first eight digits of a log file's name are its timeline, which a failover or a recovery to a past time changes.
_NOW = """
SELECT system_identifier || '/' || left(pg_walfile_name(pg_current_wal_lsn()), 8), pg_current_wal_flush_lsn()::text
FROM pg_control_system()
"""


@dataclass
class _Answer:
    """The answer for one subscription, as far as it is known."""

    subscription: Subscription
    table: int | None = None
    """Set while its changes are all in the log."""
    position: LogPosition | None = None
    listener: Listener | None = None
    """Set if the log goes on from its stored position."""
    reason: str = ""
    is_gap: bool = False

    def compare(self, reason: str, *, is_gap: bool = False) -> None:
        self.listener, self.reason, self.is_gap = None, reason, is_gap


class PostgresLog:
    """The log of one database, as one slot has it."""

    def __init__(self, source: Source, name: str | None) -> None:
        self._server: PostgresServer = cast("PostgresSource", source).store
        self._is_first = name is None
        self._setup = LogSetup(self._server, name)
        self.warnings = self._setup.warnings
        self._answers: list[_Answer] = []
        self._publication: Publication | None = None
        self._visible: Visible | None = None
        """Set if the slot can be read."""
        self._identity = ""
        self._start = 0
        """A place from before any snapshot of this run."""
        self._is_undecodable = False

    def obstacles(self, subscriptions: Sequence[Subscription]) -> Sequence[str | None]:
        with self._connected() as connection, transaction(connection):
            found, named = self._families(connection, subscriptions), self._server.options.publication
            publication = find_publication(connection, named) if named else None
        return [
            own if isinstance(own, str) else own.unpublished(publication, named) if publication and named else None
            for own in found
        ]

    def begin(self, subscriptions: Sequence[Subscription], destination: str) -> None:
        self._answers = list(map(_Answer, subscriptions))
        with self._connected() as connection:
            with transaction(connection):
                found = self._families(connection, subscriptions)
            for answer, own in zip(self._answers, found, strict=True):
                answer.reason = own if isinstance(own, str) else "there is no slot to read"
            tables = [table for own in found if isinstance(own, Family) for table in own.leaves]
            if self._is_first and not tables:
                return
            if lacks := self._setup.prepare(connection, tables, destination):
                self._refuse(lacks)
            for answer in self._answers:
                answer.position = LogPosition(name=self._name)
            if not lacks:
                with transaction(connection):
                    fresh = self._resume_all(connection, found)
                if self._identity:
                    self._start_anew(connection, fresh)

    def read(self) -> Sequence[Changes]:
        if self._visible:
            with self._connected() as connection:
                self._read(connection, self._visible)
        return list(map(_changes, self._answers))

    def release(self, stored: Sequence[LogPosition]) -> None:
        if self._setup.name is None:
            return
        own = [position for position in stored if position.name == self._name]
        with self._connected() as connection:
            self._setup.finish(connection, self._publication, is_stored=bool(own))
            slot = Slot(connection, self._name)
            if self._visible and (state := slot.state()) and state.start and not state.is_lost:
                places = [to_number(p.position) for p in own if p.position and p.server == self._identity]
                needed = [] if self._is_undecodable else [place for place in places if place >= state.start]
                if (to := min(needed, default=self._start)) > state.start:
                    slot.advance(to)

    def bytes_held(self) -> int | None:
        with self._connected() as connection:
            state = Slot(connection, self._name).state()
        return state.bytes_held if state else None

    def drop(self) -> None:
        with self._connected() as connection:
            self._setup.drop(connection)

    def cancel(self) -> None:
        """Do nothing: each connection watches for the end of the run by itself."""

    @property
    def _name(self) -> str:
        return self._setup.name or ""

    @contextmanager
    def _connected(self) -> Iterator[PostgresConnection]:
        try:
            with closing(self._server.connect()) as connection:
                yield connection
        except (psycopg.errors.DuplicateObject, psycopg.errors.UniqueViolation) as error:
            message = f"Another run set up the log of {self._server} at the same time, so this one loaded nothing."
            raise RunError(Code.CONFLICT, message, "Run again.") from error
        except (psycopg.Error, TimeoutError, InterruptedError) as error:
            cause = explain(error) if isinstance(error, psycopg.Error) else f"{error}."
            message = f"Could not read the log of {self._server}: {cause}"
            raise RunError(Code.READ_FAILED, message, "Check the server, and run again.") from error

    def _families(self, connection: PostgresConnection, subscriptions: Sequence[Subscription]) -> list[Family | str]:
        """Return the tables of each subscription, or its obstacle."""
        tables = list(map(_table_of, subscriptions))
        found = families(connection, [table for table in tables if isinstance(table, int)])
        return [
            table if isinstance(table, str) else found[table].obstacle(subscription.key.names) or found[table]
            for subscription, table in zip(subscriptions, tables, strict=True)
        ]

    def _refuse(self, lacks: Sequence[Lack]) -> None:
        """Fail a first run. A later one compares, so that its mirrors stay true."""
        message = f"The log of {self._server} cannot be read: {'; '.join(lack.cause for lack in lacks)}."
        statements = "".join(f"\n  {sql}" for lack in lacks for sql in lack.statements)
        fix = f"have an administrator run this in that database:{statements}" if statements else "correct the catalog."
        problem = Diagnostic(Code.LOG_SETUP, message, f"Use 'changes: compare', or {fix}").outlined()
        if self._is_first:
            raise RunError.of([problem])
        self.warnings.append(problem.as_warning())

    def _resume_all(
        self, connection: PostgresConnection, found: Sequence[Family | str]
    ) -> list[tuple[_Answer, Family]]:
        """Give a listener to each mirror whose stored position holds. Returns the others that are published."""
        publication = self._publication = find_publication(connection, self._setup.publication or "")
        state = Slot(connection, self._name).state()
        if not (publication and state and state.start):
            return []
        ((self._identity, flushed),) = connection.ask(_NOW)
        self._start, budget, fresh = to_number(flushed), KeyBudget(), []
        for answer, family in zip(self._answers, found, strict=True):
            if isinstance(family, str) or not self._is_published(answer, family, publication):
                continue
            answer.table, table = cast("int", _table_of(answer.subscription)), " ".join(family.digests(publication))
            answer.position = LogPosition(name=self._name, server=self._identity, table=table)
            if (start := self._resume(answer, state.start)) is None:
                fresh.append((answer, family))
                continue
            key, rows = answer.subscription.key, sum(table.rows_estimated for table in family.leaves)
            answer.listener = Listener(key.names, start, ChangedKeys(key, partial(to_batch, key), rows, budget))
        return fresh

    def _start_anew(self, connection: PostgresConnection, fresh: Sequence[tuple[_Answer, Family]]) -> None:
        """Note what is visible, and give the end of the log as a position to the mirrors that are to be compared.

        An open transaction may have written before its table was published, or have its commit before that end.
        """
        self._start = flushed_end(connection) if fresh else self._start
        self._visible, writers = await_writers(connection, {table.oid for _, own in fresh for table in own.leaves})
        for answer, family in fresh:
            assert answer.position is not None
            waits = sorted({writer for table in family.leaves for writer in writers.get(table.oid, ())})
            answer.position = replace(answer.position, position=to_text(self._start), waits_for=tuple(waits))

    def _is_published(self, answer: _Answer, family: Family, publication: Publication) -> bool:
        if (cause := family.unpublished(publication, self._setup.publication or "")) is None:
            return True
        answer.reason, lacking = cause, [table for table in family.leaves if not publication.covers(table)]
        hint = f"Have an administrator run: {self._setup.addition(lacking)};" if lacking else None
        message = f"{answer.subscription.source.location} is compared, as {cause}."
        self.warnings.append(warning(Code.LOG_SETUP, message, hint).outlined())
        return False

    def _resume(self, answer: _Answer, slot_start: int) -> int | None:
        """Return where the log goes on for a mirror; None if it does not."""
        stored, now = answer.subscription.position, cast("LogPosition", answer.position)
        if not (stored and stored.position and stored.table and now.table):
            answer.compare("it has no position in the log yet")
        elif stored.name != now.name:
            answer.compare(f"its position is of the slot {stored.name}", is_gap=True)
        elif stored.server != now.server or to_number(stored.position) > self._start:
            answer.compare("the server is another one, or has been restored", is_gap=True)
        elif to_number(stored.position) < slot_start:
            answer.compare(f"the slot {now.name} is new, or has moved past its position", is_gap=True)
        elif stored.table.split()[0] != now.table.split()[0]:
            answer.compare("its table has been altered, truncated or rewritten")
        elif stored.table != now.table:
            answer.compare("its table has not been published all the time", is_gap=True)
        else:
            return to_number(stored.position)
        return None

    def _read(self, connection: PostgresConnection, visible: Visible) -> None:
        """Decode up to the end of the log, which has all that the run's snapshot sees, and check that nothing moved."""
        slot, end = Slot(connection, self._name), flushed_end(connection)
        with transaction(connection):
            publication = find_publication(connection, self._setup.publication or "")
            found = families(connection, [answer.table for answer in self._answers if answer.table])
        listeners: dict[int, list[Listener]] = {}
        for answer in self._answers:
            if answer.table and answer.position:
                if not publication or " ".join(found[answer.table].digests(publication)) != answer.position.table:
                    answer.position = LogPosition(name=self._name)
                    answer.compare("its table or its publication was altered during the run")
                for relation in found[answer.table].relations if answer.listener else ():
                    listeners.setdefault(relation, []).append(cast("Listener", answer.listener))
        if not listeners:
            return

        def first_unseen(chunks: Iterator[Chunk]) -> int:
            return min(
                (at for at, writer in KeyDecoder(listeners).decode(chunks) if not visible.has(writer)), default=end
            )

        lost = None
        try:
            end = min(end, slot.peek(self._setup.publication or "", end, first_unseen))
        except psycopg.Error as error:
            if not is_undecodable(error):
                raise
            connection.rollback()
            self._is_undecodable, lost = True, f"the server cannot decode it ({type(error).__name__})"
        state = slot.state()
        for answer in self._answers:
            if answer.listener and (stored := answer.subscription.position):
                if lost or not (state and state.start and state.start <= answer.listener.position):
                    answer.position = LogPosition(name=self._name)
                    answer.compare(lost or f"the slot {self._name} has moved past its position", is_gap=True)
                    continue
                waits = tuple(writer for writer in stored.waits_for if not visible.has(writer))
                answer.position = replace(stored, position=to_text(max(end, answer.listener.position)), waits_for=waits)
                if stored.waits_for:
                    answer.compare("a transaction that was open at its last comparison may have changed it unlogged")


def _table_of(subscription: Subscription) -> int | str:
    """Return the id of a subscription's table, or why it has none whose rows the log could tell."""
    relation = cast("PostgresSource", subscription.source).relation
    assert isinstance(relation, PostgresRelation)
    if not (relation.table and relation.table.is_table):
        return "it reads a view or a foreign table, whose rows change with no entry of their own"
    if relation.table.has_row_security:
        return "row-level security can show or hide a row with no entry"
    return relation.table.oid


def _changes(answer: _Answer) -> Changes:
    if answer.listener is None:
        return Changes(answer.position, None, answer.reason, answer.is_gap)
    keys = answer.listener.keys
    return Changes(answer.position, keys.table(), keys.reason or "", bytes_read=keys.bytes_read)

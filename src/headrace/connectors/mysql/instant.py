"""One transaction, in which all tables of a run are read in turn. MySQL cannot share a snapshot between connections."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from threading import Lock
from typing import cast

import pymysql

from headrace.connectors.mysql.catalog import MySQLRelation, table_fields
from headrace.connectors.mysql.snapshot import MySQLSnapshot
from headrace.connectors.mysql.source import MySQLSource
from headrace.contract import Snapshot, Source


class MySQLInstant:
    """A transaction with a consistent snapshot, which lends its connection to one source at a time.

    It locks the definitions of the tables before it reads, as one that is renamed into its place later may look empty.
    """

    def __init__(self, sources: Sequence[Source], *, track_commits: bool) -> None:
        own = cast("Sequence[MySQLSource]", sources)
        self._in_use = Lock()
        with ExitStack() as stack:
            connection = self._connection = stack.enter_context(closing(own[0].connect()))
            # A user who may have just one connection must not spend it here.
            own[0].connect().close()
            relations = {s: cast("MySQLRelation", s.relation) for s in own if s.store.options == own[0].store.options}
            table = next((relation for relation in relations.values() if relation.has_snapshots), None)
            with own[0].errors(connection):
                connection.rows("START TRANSACTION" if table else "START TRANSACTION WITH CONSISTENT SNAPSHOT")
                for source, relation in relations.items():
                    with source.errors(connection):
                        table_fields(connection, relation.sql)
                if table:
                    connection.rows(f"SELECT 1 FROM {table.sql} LIMIT 1")  # The first read takes the snapshot.
                connection.rows("SAVEPOINT instant")
            self._locked = {*relations}
            self.close = stack.pop_all().close

    def open(self, source: Source, *, track_commits: bool) -> Snapshot | str:
        assert isinstance(source, MySQLSource)
        if source not in self._locked:
            return "its options differ from those of the others"
        if not self._in_use.acquire(blocking=False):
            return "another table was being read"
        with ExitStack() as stack:
            snapshot = stack.enter_context(_BorrowingSnapshot(source, self._connection))
            snapshot.lock = self._in_use
            try:
                self._connection.rows("ROLLBACK TO SAVEPOINT instant")
                self._connection.count_afresh()
            except pymysql.MySQLError:
                return "the transaction that held that instant has ended"
            with source.errors(self._connection):
                snapshot.begin_inside(reads_a_row=False)
            stack.pop_all()
        return snapshot


class _BorrowingSnapshot(MySQLSnapshot):
    lock: Lock

    def close(self) -> None:
        try:
            self.stop()
        finally:
            self.lock.release()

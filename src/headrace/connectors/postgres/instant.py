"""An exported snapshot, in which all tables of a run are read.

It locks no table, so that a migration need not wait for the whole run. A table that one has altered since may look
empty or wrong in the snapshot, so it is read from a new one.
"""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from threading import Timer

import psycopg

from headrace.connectors.postgres.horizon import ask_horizon, read_horizon
from headrace.connectors.postgres.snapshot import REPEATABLE, PostgresSnapshot
from headrace.connectors.postgres.source import PostgresSource
from headrace.connectors.postgres.totals import totals
from headrace.contract import Checksum, ScanRequest, Snapshot, Source
from headrace.errors import Code, RunError
from headrace.sql.quoting import quote_text

_POOLER_SECONDS = 5
"""How long a pooler may take to find a second server connection."""


class PostgresInstant:
    """A transaction that stays open, so that others can import its snapshot."""

    def __init__(self, sources: Sequence[Source], *, track_commits: bool) -> None:
        first = sources[0]
        assert isinstance(first, PostgresSource)
        with ExitStack() as stack, first.errors():
            connection = stack.enter_context(closing(first.connect()))
            oldest = None
            if track_commits:
                connection.begin("READ ONLY")
                oldest = ask_horizon(connection, None)
                connection.defer("ROLLBACK")
            connection.begin(REPEATABLE)
            ((self._name,),) = connection.ask("SELECT pg_export_snapshot()")
            _require_second_connection(first)
            self._horizon = read_horizon(oldest) if oldest else None
            self.close = stack.pop_all().close

    def open(self, source: Source, *, track_commits: bool) -> Snapshot | str:
        assert isinstance(source, PostgresSource)
        with ExitStack() as stack:
            snapshot = stack.enter_context(PostgresSnapshot(source))
            with source.errors():
                if obstacle := snapshot.begin_at(self._name, track_commits):
                    return obstacle
            if track_commits:
                assert self._horizon is not None
                snapshot.horizon, snapshot.horizon_holder = self._horizon
            stack.pop_all()
        return snapshot

    def totals(self, reads: Sequence[tuple[Source, ScanRequest]]) -> Sequence[Checksum | None]:
        first = reads[0][0]
        assert isinstance(first, PostgresSource)
        with first.looking() as connection:
            connection.begin(REPEATABLE)
            connection.defer(f"SET TRANSACTION SNAPSHOT {quote_text(self._name)}")
            return totals(connection, reads)


def _require_second_connection(source: PostgresSource) -> None:
    """Raise if the instant has taken the only connection that the role or a pooler gives.

    A pooler accepts any number of clients, and makes their statements wait.
    """
    with source.looking() as other:
        timer = Timer(_POOLER_SECONDS, other.watch.interrupt)
        timer.start()
        try:
            other.execute("SELECT")
        except psycopg.errors.QueryCanceled as error:
            message = f"A second connection got no answer in {_POOLER_SECONDS} seconds, as when a pooler has just one."
            raise RunError(Code.UNREACHABLE, message) from error
        finally:
            timer.cancel()

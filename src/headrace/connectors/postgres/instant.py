"""An exported snapshot, in which all tables of a run are read.

It locks no table, so that a migration need not wait for the whole run. A table that one has altered since may look
empty or wrong in the snapshot, so it is read from a new one.
"""

from collections.abc import Sequence
from contextlib import ExitStack, closing

from headrace.connectors.postgres.horizon import ask_horizon, read_horizon
from headrace.connectors.postgres.snapshot import REPEATABLE, PostgresSnapshot
from headrace.connectors.postgres.source import PostgresSource
from headrace.connectors.postgres.totals import totals
from headrace.contract import Checksum, ScanRequest, Snapshot, Source
from headrace.sql.quoting import quote_text


class PostgresInstant:
    """A transaction that stays open, so that others can import its snapshot."""

    def __init__(self, sources: Sequence[Source], *, track_commits: bool) -> None:
        first = sources[0]
        assert isinstance(first, PostgresSource)
        with ExitStack() as stack, first.errors():
            connection = stack.enter_context(closing(first.connect()))
            # A role that may have just one connection must not spend it here.
            first.connect().close()
            oldest = None
            if track_commits:
                connection.begin("READ ONLY")
                oldest = ask_horizon(connection, None)
                connection.defer("ROLLBACK")
            connection.begin(REPEATABLE)
            ((self._name,),) = connection.ask("SELECT pg_export_snapshot()")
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

"""Reads back what a sink wrote to a DuckDB file."""

from contextlib import ExitStack

from duckdb import DuckDBPyConnection

from headrace.connectors.database.columns import SqlColumn
from headrace.connectors.database.names import TableName
from headrace.connectors.database.source import DatabaseSource, SourceRelation
from headrace.connectors.duckdb.catalog import DuckDBTable, KnownCatalog
from headrace.connectors.duckdb.source import DuckDBSnapshot, DuckDBSource


class _AttachedSnapshot(DuckDBSnapshot):
    """A transaction that holds the attachment until it is closed."""

    def __init__(self, source: DatabaseSource[SqlColumn]) -> None:
        assert isinstance(source, StoredDuckDBSource)
        # Describing the source takes the attachment too, so it comes first.
        self.relation = source.relation
        with ExitStack() as stack:
            source.attach(stack)
            super().__init__(source)
            self._held = stack.pop_all()

    def close(self) -> None:
        with self._held:
            super().close()


class StoredDuckDBSource(DuckDBSource):
    """A sink's table as a source. It reads through the sinks' attachment, as opening the file again takes long."""

    snapshot_class = _AttachedSnapshot
    _catalog: KnownCatalog

    def attach(self, stack: ExitStack) -> None:
        """Hold the attachment until `stack` is closed. The other methods need it."""
        with self.errors():
            self._catalog = stack.enter_context(self.store.looking())

    def describe(self, *, sample: bool) -> SourceRelation[SqlColumn]:
        with self.errors(), ExitStack() as stack:
            self.attach(stack)
            return self.find(self._catalog.connection)

    def connect(self) -> DuckDBPyConnection:
        return self._catalog.connection.cursor().execute("SET enable_progress_bar = false").begin()

    def look_up(self, connection: DuckDBPyConnection) -> DuckDBTable | None:
        assert isinstance(self.subject, TableName)
        return self._catalog.table(self.subject)

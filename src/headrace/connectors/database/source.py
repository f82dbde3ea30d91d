"""A table, view or query of a SQL database, as a source."""

from abc import abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cached_property
from threading import Event
from typing import Any, Generic

import pyarrow as pa

from headrace.batches import BATCH_ROWS, bounded
from headrace.classes import dataclass
from headrace.connectors.database.columns import SqlColumn
from headrace.connectors.database.dialect import C, SqlDialect
from headrace.connectors.database.names import SourceQuery, TableName, location
from headrace.connectors.database.overrides import by_column
from headrace.connectors.database.select import Batches, Select, Statement
from headrace.contract import ScanPlan, ScanRequest, Snapshot, Source, rows_only
from headrace.errors import Code, RunError


@dataclass(frozen=True)
class SourceRelation(Generic[C]):
    """What follows FROM in a source's queries, and its columns."""

    sql: str
    columns: tuple[C, ...]
    key: tuple[str, ...] = ()
    """The columns of a primary key that holds for all its rows, if none of them can be NULL."""


class DatabaseSource(Source, Generic[C]):
    """A table, view or query of a SQL database as a source."""

    dialect: str
    takes_join_keys = True
    is_altered_in_place = True
    speaks: type[SqlDialect[C]]
    snapshot_class: type["DatabaseSnapshot[C]"]
    driver_errors: tuple[type[Exception], ...]

    def __init__(self, store: Any, subject: TableName | SourceQuery, types: Mapping[str, pa.DataType]) -> None:
        self.location = location(store, subject)
        self.store = store
        """The database's file or server."""
        self.database = str(store)
        self.subject = subject
        self.types = types

    @abstractmethod
    def describe(self, *, sample: bool) -> SourceRelation[C]:
        """Ask the database for the source's columns."""

    @abstractmethod
    def diagnose(self, error: Any, connection: Any) -> tuple[Code, str, str]:
        """Return the code, the cause and the hint for one of the `driver_errors`."""

    @contextmanager
    def errors(self, connection: object = None) -> Iterator[None]:
        try:
            yield
        except self.driver_errors as error:
            code, cause, hint = self.diagnose(error, connection)
            raise RunError(code, f"Could not read {self.subject} from {self.store}: {cause}", hint) from error

    def connect(self) -> Any:
        return self.store.connect()

    @contextmanager
    def looking(self) -> Iterator[Any]:
        with closing(self.connect()) as connection, self.errors(connection):
            yield connection

    def schema(self, *, sample: bool = False) -> pa.Schema:
        self.relation = self.describe(sample=sample)
        return pa.schema([column.field for column in self.relation.columns])

    @cached_property
    def relation(self) -> SourceRelation[C]:
        return self.describe(sample=False)

    def primary_key(self) -> tuple[str, ...]:
        # Two stored values may be read as one: by the `types` option, or as lists without their lower bounds.
        columns = self.relation.columns
        converted = by_column(self.types, (column.name for column in columns))
        kept = {c.name for c in columns if c.name not in converted and not pa.types.is_nested(c.type)}
        return self.relation.key if kept.issuperset(self.relation.key) else ()

    def open(self, *, track_commits: bool = False) -> Snapshot:
        with ExitStack() as stack:
            snapshot = stack.enter_context(self.snapshot_class(self))
            with self.errors(snapshot.connection):
                snapshot.begin(track_commits)
            stack.pop_all()
        return snapshot

    def select(self, request: ScanRequest, *further: str) -> Select[C]:
        return Select(request, self.relation.sql, self.speaks(self.relation.columns), self.dialect, *further)

    def plan(self, request: ScanRequest) -> ScanPlan:
        select = self.select(request)
        return ScanPlan(request, tuple(found.verdict for found in select.filters), select.statement().sql, select.limit)

    def check_unchanged(self, declared_now: Mapping[str, str], nullable_now: Collection[str] = ()) -> None:
        """Raise if a column has changed since `schema`, as its filters and parser could then give wrong rows."""
        for column in self.relation.columns:
            if (now := declared_now.get(column.name)) != column.declared:
                change = "was dropped" if now is None else f"changed from {column.declared} to {now}"
            elif column.required and column.name in nullable_now:
                change = "lost its NOT NULL"
            else:
                continue
            message = f"The column '{column.name}' of {self.subject} {change} after this run was planned."
            raise RunError(Code.READ_FAILED, message, "Run again.")


class DatabaseSnapshot(Snapshot, Generic[C]):
    """One read-only transaction. A split is the request itself."""

    def __init__(self, source: DatabaseSource[C], connection: Any = None) -> None:
        super().__init__()
        self.source = source
        self.cancelled = Event()
        # Describing the source may take a connection, so it comes first.
        self.relation = source.relation
        self.connection = connection or source.connect()

    @abstractmethod
    def begin(self, track_commits: bool) -> None:
        """Take the snapshot and its clock, and check that the columns are unchanged."""

    @abstractmethod
    def run(self, statement: Statement) -> Batches:
        """Run the statement, and stream its rows in its schema."""

    @abstractmethod
    def stop(self) -> None:
        """End a statement that was not read to its end. The transaction, and so the snapshot, goes on."""

    def close(self) -> None:
        self.stop()
        self.connection.close()

    def before_reading(self, request: ScanRequest) -> None:
        """Raise if the rows of the request could be wrong."""

    def after_reading(self, request: ScanRequest) -> None:
        """Raise if the rows that were read could be wrong."""

    def fetch(self, statement: Statement) -> Batches:
        """Run the statement, and report a cancellation as such. A killed statement may also end with no error."""
        try:
            with self.source.errors(self.connection):
                yield from self.run(statement)
        except RunError:
            self.raise_if_cancelled()
            raise
        self.raise_if_cancelled()

    def splits(self, plan: ScanPlan) -> Sequence[object]:
        return [plan.request]

    def statement(self, request: ScanRequest) -> Statement:
        """Return the statement that reads a request's rows."""
        return self.source.select(request).statement()

    def read(self, split: object) -> Iterator[pa.RecordBatch]:
        assert isinstance(split, ScanRequest)
        self.raise_if_cancelled()
        self.before_reading(split)
        statement = self.statement(split)
        rows = 0
        with closing(self.fetch(statement) if statement.columns else self._counted(statement.sql)) as batches:
            for batch in batches:
                self.raise_if_cancelled()
                rows += batch.num_rows
                yield from bounded(batch)
        self.after_reading(split)
        if split.is_whole:
            self.meter.rows_total = rows

    def greatest(self, plan: ScanPlan) -> pa.RecordBatch | None:
        if (statement := self.source.select(plan.request).greatest()) is None:
            return None
        self.before_reading(plan.request)
        row = self._only_row(statement)
        self.after_reading(plan.request)
        return row

    def cancel(self) -> None:
        self.cancelled.set()
        with suppress(*self.source.driver_errors):  # It is closed already.
            self.connection.interrupt()

    def raise_if_cancelled(self) -> None:
        if self.cancelled.is_set():
            raise RunError(Code.INTERRUPTED, f"The read of {self.source.subject} was cancelled.")

    def _only_row(self, statement: Statement) -> pa.RecordBatch:
        (row,) = (batch for batch in self.fetch(statement) if batch.num_rows)
        return row

    def _counted(self, sql: str) -> Batches:
        count = self._only_row(Statement(sql, (SqlColumn(field=pa.field("count", pa.int64())),)))[0][0].as_py()
        for start in range(0, count, BATCH_ROWS):
            yield rows_only(min(BATCH_ROWS, count - start))

"""A table, view or query of a SQL database, as a source."""

from abc import abstractmethod
from collections.abc import Collection, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from threading import Event
from typing import Generic

import pyarrow as pa

from headrace.batches import BATCH_ROWS, bounded
from headrace.connectors.database.columns import SqlColumn
from headrace.connectors.database.dialect import C, SqlDialect
from headrace.connectors.database.names import SourceQuery, TableName, location
from headrace.connectors.database.select import Select, Statement
from headrace.contract import ScanPlan, ScanRequest, Snapshot, Source, rows_only
from headrace.errors import Code, RunError

Batches = Generator[pa.RecordBatch, None, None]

_COUNT = SqlColumn(field=pa.field("count", pa.int64()), declared="bigint")


@dataclass(frozen=True)
class SourceRelation(Generic[C]):
    """What a source selects from, and its columns."""

    sql: str
    """What follows FROM."""
    columns: tuple[C, ...]


class DatabaseSource(Source, Generic[C]):
    """A table, view or query of a SQL database as a source."""

    dialect: str
    default_namespace: str
    takes_join_keys = True
    is_altered_in_place = True
    speaks: type[SqlDialect[C]]

    def __init__(self, database: str, subject: TableName | SourceQuery, types: Mapping[str, pa.DataType]) -> None:
        self.location = location(database, subject, self.default_namespace)
        self.database = database
        self.subject = subject
        self.types = types
        self._relation: SourceRelation[C] | None = None

    @abstractmethod
    def describe(self, *, sample: bool) -> SourceRelation[C]:
        """Ask the database for the source's columns."""

    def schema(self, *, sample: bool = False) -> pa.Schema:
        self._relation = self.describe(sample=sample)
        return pa.schema([column.field for column in self._relation.columns])

    @property
    def relation(self) -> SourceRelation[C]:
        if self._relation is None:
            self._relation = self.describe(sample=False)
        return self._relation

    def select(self, request: ScanRequest) -> Select[C]:
        return Select(request, self.relation.sql, self.speaks(self.relation.columns), self.dialect)

    def plan(self, request: ScanRequest) -> ScanPlan:
        return self.select(request).plan()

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

    def __init__(self, source: DatabaseSource[C]) -> None:
        super().__init__()
        self.source = source
        self.cancelled = Event()

    @abstractmethod
    def run(self, statement: Statement) -> Batches:
        """Run the statement, and stream its rows in its schema."""

    @abstractmethod
    def interrupt(self) -> None:
        """Make the statement that is running fail."""

    def before_reading(self, request: ScanRequest) -> None:
        """Raise if the rows of the request could be wrong."""

    def fetch(self, statement: Statement) -> Batches:
        """Run the statement, and report a cancellation as such. A killed statement may also end with no error."""
        try:
            yield from self.run(statement)
        except RunError:
            self.raise_if_cancelled()
            raise
        self.raise_if_cancelled()

    def splits(self, plan: ScanPlan) -> Sequence[object]:
        return [plan.request]

    def read(self, split: object) -> Iterator[pa.RecordBatch]:
        assert isinstance(split, ScanRequest)
        self.raise_if_cancelled()
        self.before_reading(split)
        statement = self.source.select(split).statement()
        rows = 0
        with closing(self.fetch(statement) if statement.columns else self._counted(statement.sql)) as batches:
            for batch in batches:
                self.raise_if_cancelled()
                rows += batch.num_rows
                yield from bounded(batch)
        if split == ScanRequest(split.columns):
            self.meter.rows_total = rows

    def greatest(self, plan: ScanPlan) -> pa.RecordBatch | None:
        statement = self.source.select(plan.request).greatest()
        if statement is None:
            return None
        self.before_reading(plan.request)
        return self._only_row(statement)

    def cancel(self) -> None:
        self.cancelled.set()
        self.interrupt()

    def raise_if_cancelled(self) -> None:
        if self.cancelled.is_set():
            raise RunError(Code.INTERRUPTED, f"The read of {self.source.subject} was cancelled.")

    def _only_row(self, statement: Statement) -> pa.RecordBatch:
        (row,) = (batch for batch in self.fetch(statement) if batch.num_rows)
        return row

    def _counted(self, sql: str) -> Batches:
        count = self._only_row(Statement(sql, (_COUNT,)))[0][0].as_py()
        for start in range(0, count, BATCH_ROWS):
            yield rows_only(min(BATCH_ROWS, count - start))

"""A table of a SQL database as a sink: rows and checkpoint change in one transaction."""

from abc import abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from itertools import chain
from typing import Any, Generic, cast

import pyarrow as pa

from headrace.connectors.database.bookkeeping import CheckpointTables
from headrace.connectors.database.dialect import C
from headrace.connectors.database.failures import conflict
from headrace.connectors.database.modes import EMPTYING, write_rows
from headrace.connectors.database.names import TableName, location
from headrace.connectors.database.target import R, SinkTable
from headrace.contract import NewCheckpoint, Sink, Stored, Write
from headrace.errors import RunError
from headrace.spill import SpillFile


class DatabaseSink(Sink, Generic[C, R]):
    """A table of a SQL database as a sink. Staged rows die with the process, so there is nothing to recover."""

    driver_error: type[Exception]
    bookkeeping: type[CheckpointTables[C, R]] = CheckpointTables

    def __init__(self, store: Any, name: TableName, write: Write) -> None:
        self.store = store
        """The database's file or server."""
        self.database = str(store)
        self.location = location(store, name)
        self.name = name
        self.write = write
        self.staged: list[R] = []
        self._files = ExitStack()

    @abstractmethod
    def looking(self) -> AbstractContextManager[SinkTable[C, R] | None]:
        """Look at the table, and keep no lock afterwards. Yields None if there is no database yet."""

    @abstractmethod
    def writing(self) -> AbstractContextManager[SinkTable[C, R]]:
        """Open a transaction that excludes other writers of the table, and commit it if the block ends well."""

    @abstractmethod
    def hold(self, batches: pa.RecordBatchReader, *, for_table: bool) -> R:
        """Keep rows until the commit: the table's, or the ledger's."""

    @abstractmethod
    def combine(self, parts: Sequence[R]) -> R:
        """Join several held sets of rows into one. Called inside `writing`."""

    @abstractmethod
    def failure(self, error: Any) -> RunError:
        """Return the error to raise for a `driver_error`."""

    @contextmanager
    def errors(self) -> Iterator[None]:
        try:
            yield
        except self.driver_error as error:
            raise self.failure(error) from error

    def checkpoint(self) -> Stored:
        with self.looking() as target:
            return self.bookkeeping(target).stored() if target else Stored(exists=False, has_rows=False)

    def columns(self, rows: pa.Schema) -> pa.Schema | None:
        with self.looking() as target:
            found = target.describe() if target else None
        return _schema_of(found) if found else None

    def declared_columns(self) -> pa.Schema:
        with self.looking() as target:
            return _schema_of(target.declared_columns() if target else ())

    def linked_tables(self) -> Collection[tuple[str, str]]:
        with self.looking() as target:
            rows = target.query(target.references_sql) if target else []
        return {(location(self.store, TableName(*row[:2])), location(self.store, TableName(*row[2:]))) for row in rows}

    def ignored_options(self) -> Mapping[str, str]:
        return {"partition_by": "Headrace does not partition the tables of a database"}

    def ledger(self, version: str) -> Iterator[pa.RecordBatch]:
        """Copy the ledger to disk and yield it from there, so that a slow reader holds no connection or lock."""
        with SpillFile() as spill:
            with self.looking() as target:
                if target is None:
                    raise conflict(f"'{self.name}'")
                self.bookkeeping(target).copy_ledger(version, spill)
            yield from spill.batches()

    def stage(self, batches: pa.RecordBatchReader) -> object:
        self.staged.append(self.hold(batches, for_table=True))
        return len(self.staged) - 1

    def commit(self, tokens: Sequence[object], checkpoint: NewCheckpoint | None) -> int:
        if not tokens and checkpoint is None:
            return 0
        parts = [self.staged[cast("int", token)] for token in tokens]
        # The new ledger may be computed from the stored one, which cannot be read once the lock is taken.
        ledger = None
        if checkpoint and checkpoint.document is not None:
            batches = filter(len, entries := checkpoint.ledger())
            if (first := next(batches, None)) is not None:
                entries = pa.RecordBatchReader.from_batches(entries.schema, chain([first], batches))
                ledger = self.hold(entries, for_table=False)
        with self.writing() as target:
            bookkeeping = self.bookkeeping(target)
            if checkpoint:
                bookkeeping.expect(checkpoint.expected_version)
            written = write_rows(target, self.combine(parts), self.write) if parts else 0
            if checkpoint and checkpoint.document is not None:
                bookkeeping.save(checkpoint.version, checkpoint.document, ledger)
            elif checkpoint or self.write.mode in EMPTYING:
                bookkeeping.remove()
        return written


def plain_type(kind: pa.DataType) -> pa.DataType:
    """One type for the several layouts that Arrow has for the same values. A column of no type becomes text."""
    if pa.types.is_dictionary(kind):
        return plain_type(kind.value_type)
    if kind in (pa.null(), pa.large_string(), pa.string_view()):
        return pa.string()
    if kind in (pa.large_binary(), pa.binary_view()) or pa.types.is_fixed_size_binary(kind):
        return pa.binary()
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        return pa.list_(plain_type(kind.value_type))
    if pa.types.is_decimal(kind) and kind.precision <= 38:
        return pa.decimal128(kind.precision, kind.scale)
    return kind


def _schema_of(columns: Sequence[C]) -> pa.Schema:
    """Return the columns' schema. A number counts as one even if it has so many digits that it is read as text."""
    return pa.schema(
        (column.name, pa.float64() if column.declared.lower().startswith(("numeric", "decimal")) else column.type)
        for column in columns
    )

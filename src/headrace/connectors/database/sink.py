"""A table of a SQL database as a sink: rows and checkpoint change in one transaction."""

from abc import abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing
from itertools import chain
from typing import Generic, cast

import pyarrow as pa

from headrace.connectors.database.bookkeeping import CheckpointTables
from headrace.connectors.database.dialect import C
from headrace.connectors.database.failures import conflict
from headrace.connectors.database.modes import EMPTYING, write_rows
from headrace.connectors.database.names import TableName, location
from headrace.connectors.database.target import R, SinkTable
from headrace.contract import NewCheckpoint, Sink, Stored, Write
from headrace.spill import SpillFile


class DatabaseSink(Sink, Generic[C, R]):
    """A table of a SQL database as a sink. Staged rows die with the process, so there is nothing to recover."""

    database: str
    default_namespace: str

    def __init__(self, database: str, name: TableName, write: Write) -> None:
        self.database = database
        self.location = location(database, name, self.default_namespace)
        self.name = name
        self.write = write
        self.staged: list[R] = []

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

    def bookkeeping(self, target: SinkTable[C, R]) -> CheckpointTables[C, R]:
        return CheckpointTables(target)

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
            pairs = target.references() if target else []
        places = {name: location(self.database, name, self.default_namespace) for name in chain(*pairs)}
        return {(places[table], places[other]) for table, other in pairs}

    def ignored_options(self) -> Mapping[str, str]:
        return {"partition_by": "Headrace does not partition the tables of a database"}

    def ledger(self, version: str) -> Iterator[pa.RecordBatch]:
        """Copy the ledger to disk and yield it from there, so that a slow reader holds no connection or lock."""
        with SpillFile() as spill:
            with self.looking() as target:
                if target is None:
                    raise conflict(f"'{self.name}'")
                with closing(self.bookkeeping(target).ledger(version)) as batches:
                    for batch in batches:
                        spill.append_batch(batch)
            yield from spill.batches()

    def stage(self, batches: pa.RecordBatchReader) -> object:
        self.staged.append(self.hold(batches, for_table=True))
        return len(self.staged) - 1

    def commit(self, tokens: Sequence[object], checkpoint: NewCheckpoint | None) -> int:
        if not tokens and checkpoint is None:
            return 0
        parts = [self.staged[cast("int", token)] for token in tokens]
        # The new ledger may be computed from the stored one, which cannot be read once the lock is taken.
        ledger = self._hold_ledger(checkpoint.ledger()) if checkpoint and checkpoint.document is not None else None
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

    def _hold_ledger(self, entries: pa.RecordBatchReader) -> R | None:
        """Keep the new ledger until the commit. Returns None if it has no rows."""
        batches = filter(len, entries)
        if (first := next(batches, None)) is None:
            return None
        return self.hold(pa.RecordBatchReader.from_batches(entries.schema, chain([first], batches)), for_table=False)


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

"""A table of a SQL database as a sink: rows and checkpoint change in one transaction."""

import tempfile
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import IO, Generic, cast

import pyarrow as pa

from headrace.connectors.database.bookkeeping import Bookkeeping
from headrace.connectors.database.dialect import C
from headrace.connectors.database.failures import conflict
from headrace.connectors.database.modes import EMPTYING, write_rows
from headrace.connectors.database.names import TableName
from headrace.connectors.database.target import R, Target
from headrace.contract import NewCheckpoint, Sink, Stored, Write


class DatabaseSink(Sink, Generic[C, R]):
    """Staged rows die with the process, so there is nothing to recover, and a token is good for this sink alone."""

    def __init__(self, location: str, name: TableName, write: Write) -> None:
        self.location = location
        self.name = name
        self.write = write
        self.staged: list[R] = []

    @abstractmethod
    def looking(self) -> AbstractContextManager[Target[C, R] | None]:
        """A read-only transaction on a connection of its own; None if there is no database yet."""

    @abstractmethod
    def writing(self) -> AbstractContextManager[Target[C, R]]:
        """A transaction that excludes other writers of the table, and commits if the block ends well."""

    @abstractmethod
    def hold(self, batches: pa.RecordBatchReader, *, for_table: bool) -> R:
        """Keep rows until the commit: the table's, or the ledger's."""

    @abstractmethod
    def combine(self, parts: Sequence[R]) -> R:
        """Several held sets of rows as one. Called inside `writing`."""

    def bookkeeping(self, target: Target[C, R]) -> Bookkeeping[C, R]:
        return Bookkeeping(target)

    def checkpoint(self) -> Stored:
        with self.looking() as target:
            return self.bookkeeping(target).stored() if target else Stored(exists=False, has_rows=False)

    def columns(self, rows: pa.Schema) -> pa.Schema | None:
        with self.looking() as target:
            found = target.describe(target.name) if target else None
        return _schema_of(found) if found else None

    def declared_columns(self) -> pa.Schema:
        with self.looking() as target:
            return _schema_of(target.declared_columns() if target else ())

    def ignored_options(self) -> Mapping[str, str]:
        return {"partition_by": "Headrace does not partition the tables of a database"}

    def ledger(self, version: str) -> Iterator[pa.RecordBatch]:
        with self.looking() as target:
            if target is None:
                raise conflict(f"'{self.name}'")
            yield from self.bookkeeping(target).ledger(version)

    def stage(self, batches: pa.RecordBatchReader) -> object:
        self.staged.append(self.hold(batches, for_table=True))
        return len(self.staged) - 1

    def commit(self, tokens: Sequence[object], checkpoint: NewCheckpoint | None) -> int:
        if not tokens and checkpoint is None:
            return 0
        parts = [self.staged[cast("int", token)] for token in tokens]
        # The new ledger may be computed from the stored one, which cannot be read once the lock is taken.
        saves = checkpoint is not None and checkpoint.document is not None
        ledger = self.hold(checkpoint.ledger(), for_table=False) if checkpoint and saves else None
        with self.writing() as target:
            bookkeeping = self.bookkeeping(target)
            if checkpoint:
                bookkeeping.expect(checkpoint.expected_version)
            written = write_rows(target, self.combine(parts), self.write) if parts else 0
            if checkpoint and checkpoint.document is not None and ledger is not None:
                bookkeeping.save(checkpoint.version, checkpoint.document, ledger)
            elif checkpoint or self.write.mode in EMPTYING:
                bookkeeping.remove()
        return written


@contextmanager
def scratch_file() -> Iterator[IO[bytes]]:
    """A temporary file that has no name, so that not even a killed run leaves it behind."""
    file = tempfile.TemporaryFile()  # noqa: SIM115
    try:
        yield file
    finally:
        # Closing flushes, which fails again on a full disk; the rows are being discarded anyway.
        with suppress(OSError):
            file.close()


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
    """A number with more digits than a decimal has is read as text, and is a number all the same."""
    return pa.schema(
        (column.name, pa.float64() if column.declared.lower().startswith(("numeric", "decimal")) else column.type)
        for column in columns
    )

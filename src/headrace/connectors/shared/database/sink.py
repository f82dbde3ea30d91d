"""A table of a SQL database as a sink: rows and checkpoint change in one transaction."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Generic, cast

import pyarrow as pa

from headrace.connectors.shared.database.bookkeeping import Bookkeeping, conflict
from headrace.connectors.shared.database.dialect import C
from headrace.connectors.shared.database.modes import EMPTYING, write_rows
from headrace.connectors.shared.database.names import TableName
from headrace.connectors.shared.database.target import R, Target
from headrace.contract import NewCheckpoint, Sink, Stored, Write
from headrace.errors import Code, RunError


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

    def checkpoint(self) -> Stored:
        with self.looking() as target:
            return Bookkeeping(target).stored() if target else Stored(exists=False, has_rows=False)

    def ledger(self, version: str) -> Iterator[pa.RecordBatch]:
        with self.looking() as target:
            if target is None:
                raise conflict(f"'{self.name}'")
            yield from Bookkeeping(target).ledger(version)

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
            bookkeeping = Bookkeeping(target)
            if checkpoint:
                bookkeeping.expect(checkpoint.expected_version)
            written = write_rows(target, self.combine(parts), self.write) if parts else 0
            if checkpoint and checkpoint.document is not None and ledger is not None:
                bookkeeping.save(checkpoint.version, checkpoint.document, ledger)
            elif checkpoint or self.write.mode in EMPTYING:
                bookkeeping.remove()
        return written


def write_failed(table: object, cause: object) -> RunError:
    return RunError(Code.WRITE_FAILED, f"Could not write '{table}': {cause}", "Remove the cause and run again.")


def cannot_hold(column: str, detail: str, hint: str = "Cast the column in the pipeline, or leave it out.") -> RunError:
    return RunError(Code.LOSSY_WRITE, f"The sink cannot hold the column '{column}' as it is: {detail}.", hint)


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

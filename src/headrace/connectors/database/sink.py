"""A table of a SQL database as a sink: rows and checkpoint change in one transaction."""

from abc import abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from itertools import chain
from typing import Any, Generic, NamedTuple, cast

import pyarrow as pa

from headrace.connectors.database.bookkeeping import CheckpointTables
from headrace.connectors.database.dialect import C
from headrace.connectors.database.failures import conflict
from headrace.connectors.database.modes import EMPTYING, replace_alters, write_changes, write_rows
from headrace.connectors.database.names import TableName, location
from headrace.connectors.database.target import R, SinkTable
from headrace.contract import NewCheckpoint, Outcome, Sink, Stored, Write
from headrace.errors import RunError
from headrace.spill import SpillFile


class StagedChanges(NamedTuple):
    """The token of `stage_changes`: places among the staged sets of rows. `deleted` is None if no key is."""

    rows: int
    deleted: int | None


class DatabaseSink(Sink, Generic[C, R]):
    """A table of a SQL database as a sink. Staged rows die with the process, so there is nothing to recover."""

    can_audit = True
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

    def untyped_columns(self, names: Collection[str]) -> Collection[str]:
        with self.looking() as target:
            free = [c for c in target.free_columns() if c.name in names] if target else []
            free = [column for column in free if not (column.required or column.has_default or column.generated)]
            if not (target and free):
                return ()
            filled = (f"EXISTS (SELECT 1 FROM {target.table} WHERE {column.sql()} IS NOT NULL)" for column in free)
            [(has_rows, *answers)] = target.query(f"SELECT {target.has_rows()}, {', '.join(filled)}")
        # The owner of an empty table may have chosen its types.
        return [column.name for column, has_value in zip(free, answers, strict=True) if has_rows and not has_value]

    def has_columns_for(self, rows: pa.Schema) -> bool:
        with self.looking() as target:
            return target is not None and not replace_alters(target, rows, self.write)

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
        return self._stage(batches)

    def stage_changes(self, rows: pa.RecordBatchReader, deleted: pa.RecordBatchReader) -> object:
        keys = _unless_empty(deleted)
        place = None if keys is None else self._stage(keys)
        return StagedChanges(self._stage(rows), place)

    def commit(self, tokens: Sequence[object], checkpoint: NewCheckpoint | None) -> int:
        if not tokens and checkpoint is None:
            self.outcome = Outcome(0, 0, 0)
            return 0
        # The new ledger may be computed from the stored one, which cannot be read once the lock is taken.
        ledger = None
        if checkpoint and checkpoint.document is not None and (entries := _unless_empty(checkpoint.ledger())):
            ledger = self.hold(entries, for_table=False)
        with self.writing() as target:
            outcome = self.publish(target, tokens, checkpoint, ledger)
        self.outcome = outcome
        return (outcome.inserted or 0) + (outcome.updated or 0)

    def publish(
        self, target: SinkTable[C, R], tokens: Sequence[object], checkpoint: NewCheckpoint | None, ledger: R | None
    ) -> Outcome:
        """Write the rows, the checkpoint and the ledger. Called inside `writing`."""
        bookkeeping = self.bookkeeping(target)
        if checkpoint:
            bookkeeping.expect(checkpoint.expected_version)
        outcome = self.write_staged(target, tokens, self.write) if tokens else Outcome(0, 0, 0)
        if checkpoint and checkpoint.document is not None:
            bookkeeping.save(checkpoint.version, checkpoint.document, ledger)
        elif checkpoint or self.write.mode in EMPTYING:
            bookkeeping.remove()
        return outcome

    def staged_rows(self, tokens: Sequence[object]) -> R:
        """Return the rows that the tokens add to the table."""
        if isinstance(changes := tokens[0], StagedChanges):
            return self.staged[changes.rows]
        return self.combine([self.staged[cast("int", token)] for token in tokens])

    def write_staged(self, target: SinkTable[C, R], tokens: Sequence[object], write: Write) -> Outcome:
        if isinstance(changes := tokens[0], StagedChanges):
            deleted = None if changes.deleted is None else self.staged[changes.deleted]
            return write_changes(target, self.staged_rows(tokens), deleted, write)
        return write_rows(target, self.staged_rows(tokens), write)

    def _stage(self, batches: pa.RecordBatchReader) -> int:
        self.staged.append(self.hold(batches, for_table=True))
        return len(self.staged) - 1


def _unless_empty(rows: pa.RecordBatchReader) -> pa.RecordBatchReader | None:
    batches = filter(len, rows)
    first = next(batches, None)
    return None if first is None else pa.RecordBatchReader.from_batches(rows.schema, chain([first], batches))


def plain_schema(schema: pa.Schema) -> pa.Schema:
    return pa.schema([field.with_type(plain_type(field.type)) for field in schema])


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

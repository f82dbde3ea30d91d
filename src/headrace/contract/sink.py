"""The writing half of a connector. Every failure is a RunError that says what to do."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, Self, runtime_checkable

import pyarrow as pa

from headrace.contract.source import Source


@dataclass(frozen=True)
class SchemaChange:
    """A change of one column, or of a field such as `address.zip`. Types have DuckDB's names; None is no column."""

    column: str
    before: str | None
    after: str | None


@dataclass(frozen=True)
class Outcome:
    """What a commit did to a table. None is a figure that was not measured."""

    inserted: int | None = None
    updated: int | None = None
    deleted: int | None = None
    schema_changes: tuple[SchemaChange, ...] = ()


LEDGER_SCHEMA = pa.schema(
    [
        ("source", pa.string()),
        ("basis", pa.int32()),
        ("fingerprint", pa.string()),
        ("marks", pa.string()),
        ("status", pa.string()),
    ]
)
"""The record of rows in the overlap, kept beside the checkpoint. It may have millions of rows; none holds a NULL."""


@dataclass(frozen=True)
class Stored:
    """What a sink holds now. A table that was dropped has no checkpoint, even if it was created again since."""

    exists: bool
    has_rows: bool
    version: str | None = None
    document: str | None = None


@dataclass(frozen=True)
class NewCheckpoint:
    """Replaces the stored checkpoint and ledger, if the stored version is still `expected_version`.

    A sink keeps `version` and `document` as they are. A `document` of None removes checkpoint and ledger.
    """

    expected_version: str | None
    version: str
    document: str | None
    ledger: Callable[[], pa.RecordBatchReader]


class Sink(ABC):
    """One load of one table: `recover`, then `stage`, then at most one `commit`, then `close`.

    A run stages several sinks, closes its sources, and then commits each. So `stage` must change nothing that a
    reader sees, and take no lock that a reader or another sink of the same table or database would wait for.
    """

    location: str
    """Equal to the `location` of a source that reads this table. Holds no secret."""

    database: str | None = None
    """The database that holds the table, if any. Holds no secret."""

    stages_anywhere: bool = False
    """Whether pickled copies can `stage` in other processes, for this one to commit their tokens."""

    keeps_checkpoint: bool = True
    """Whether the table has a place for a checkpoint. A mirror without one computes all its rows in each run."""

    can_audit: bool = False
    """Whether it obeys `Write.uncompared` and `Write.insert_only`, which audit columns need in `merge` and `scd2`."""

    outcome: Outcome = Outcome()
    """Set by `commit`."""

    def recover(self) -> None:  # noqa: B027
        """Finish or undo what a killed run left. Leaves alone what a live run is doing."""

    @abstractmethod
    def checkpoint(self) -> Stored:
        """Writes nothing and creates nothing, so it also serves commands that only look."""

    def columns(self, rows: pa.Schema) -> pa.Schema | None:
        """The table's columns, in the types that a source would give; None if there is no table. Writes nothing.

        Where the storage lacks the type that a column has in `rows`, and keeps it as text, give the type in `rows`.
        """
        return None

    def declared_columns(self) -> pa.Schema:
        """Those of `columns` whose types the table's owner has surely chosen: the keys and other NOT NULL columns."""
        return pa.schema([])

    def untyped_columns(self, names: Collection[str]) -> Collection[str]:
        """Those of these text `columns` that are NULL in every row, and would take the type of their first value."""
        return ()

    def has_columns_for(self, rows: pa.Schema) -> bool | None:
        """Whether `replace` with such rows would leave the existing table's columns, key and partitions as they are.

        Writes nothing. With None, the table's schema as a source is compared with `rows`.
        """
        return None

    def as_source(self, rows: pa.Schema) -> Source | None:
        """A source that reads the existing table, guessing no type. With None, the connector's own source is used.

        A column of `rows` comes in the type that it has there, or in one that converts to it without loss.
        """
        return None

    def normalizes(self, kind: pa.DataType) -> bool:
        """Whether values of this type come back without the sign of a zero, or the order of a map's keys."""
        return False

    def linked_tables(self) -> Collection[tuple[str, str]]:
        """Return pairs of locations in `database` that a foreign key or a view links. They load in project order."""
        return ()

    def ignored_options(self) -> Mapping[str, str]:
        """The options that would have no effect here, each with the reason. `partition_by` counts as one."""
        return {}

    @abstractmethod
    def ledger(self, version: str) -> Iterator[pa.RecordBatch]:
        """The ledger that was committed with `version`. Raises a CONFLICT error if that is no longer stored."""

    @abstractmethod
    def stage(self, batches: pa.RecordBatchReader) -> object:
        """Take rows in, streaming, and return a picklable token. An error from `batches` passes through unchanged."""

    @abstractmethod
    def commit(self, tokens: Sequence[object], checkpoint: NewCheckpoint | None) -> int:
        """Publish the staged rows and the checkpoint, both or neither. Returns the rows added or changed.

        A missing table is created, even for no rows; a new column is added; a column that the rows lack is NULL in
        them. A value that the table cannot hold as it is raises LOSSY_WRITE, here or in `stage`. A stored version
        other than the expected one raises CONFLICT. With no tokens, only the checkpoint changes. With no checkpoint,
        `replace` and `truncate_insert` remove the stored one, and other modes leave it.
        """

    def cancel(self) -> None:  # noqa: B027
        """Make a `stage` or `commit` that waits for a server fail. Called from another thread."""

    @abstractmethod
    def close(self) -> None:
        """Discard whatever was staged and not committed, and release connections and locks."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


@runtime_checkable
class ChangesRows(Protocol):
    """An optional ability of a sink: to change and delete rows by key. Without it, a mirror is rewritten."""

    def stage_changes(self, rows: pa.RecordBatchReader, deleted: pa.RecordBatchReader) -> object:
        """Stage the changes for an existing table that is opened for `merge`. The token goes to `commit` alone.

        The commit first removes every row that has a key of `deleted`, whose columns are `Write.keys`. Each of `rows`
        then takes the place of the row with its key, even an equal one, or is added. Several of `rows` share a key only
        if the table has no row of that key, or `deleted` has it. Either reader may be empty; `deleted` is read first.
        """

"""Commits on a database whose DDL ends the transaction: rows and checkpoint still change together.

A table carries a *marker*, and a checkpoint is stored under the marker of its table. A write that needs a new table
fills a *successor* under another name, stores the checkpoint under the successor's marker, and swaps the names: that
one statement is the commit. Any other write makes its lossless changes of the columns first, and is one transaction.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from typing import Any, Self

import pyarrow as pa

from headrace.connectors.database.bookkeeping import CheckpointTables
from headrace.connectors.database.dialect import C
from headrace.connectors.database.evolving import Evolving
from headrace.connectors.database.failures import write_failed
from headrace.connectors.database.modes import replace_alters, require_former_key, write_rows
from headrace.connectors.database.names import pick
from headrace.connectors.database.sink import StagedChanges
from headrace.connectors.database.spilled import SpilledRows, SpillingSink
from headrace.connectors.database.spilled_target import SpilledSinkTable
from headrace.connectors.database.target import SinkTable
from headrace.contract import Mode, NewCheckpoint, Outcome, SchemaChange, Write
from headrace.errors import Code, RunError

NO_TABLE = "no table"
"""The marker under which a checkpoint is stored before the first load."""


class SwappingTable(SpilledSinkTable[C]):
    """A sink's table on such a database. The connection commits each statement, except from `begin` to `commit`."""

    marker: str
    """Tells this table from any other that had its name. Empty if it has none yet, and NO_TABLE if it is missing."""
    bookkeeping_definitions: tuple[str, str]
    """What follows the name in CREATE TABLE, for the checkpoints and for the ledger."""
    in_transaction = False

    @abstractmethod
    def create_beside(self, name: str, definition: str) -> None:
        """Create a bookkeeping table, unless another session has just done so."""

    @abstractmethod
    def add_marker(self) -> None:
        """Give the table a marker, if this user may."""

    @abstractmethod
    def successor(self) -> Self:
        """Return an empty copy of the table, if that exists, with a new marker and under a name that nobody reads."""

    @abstractmethod
    def swap_in(self, successor: Self) -> None:
        """Give the successor the table's name, in one statement."""

    @abstractmethod
    def drop_leftovers(self) -> None:
        """Drop a successor that was not swapped in, and a table that was swapped out.

        If that one proves to be in use, it gets its name back, and with it its checkpoint, and this raises.
        """

    @abstractmethod
    def attachment(self) -> str | None:
        """What a successor would lack, such as a trigger; None if nothing."""

    @abstractmethod
    def holds(self, rows: SpilledRows) -> bool:
        """Whether the columns that the table has for the rows hold all their values."""

    def begin(self) -> None:
        self.execute("START TRANSACTION")
        self.in_transaction = True

    def check(self) -> None:
        """Raise if the transaction must not be committed."""

    def commit(self) -> None:
        self.execute("COMMIT")
        self.in_transaction = False

    def mark(self) -> str:
        return self.literal(self.marker)

    def marked(self, marker: str) -> str:
        return f"{marker} = {self.mark()}"


class MarkedCheckpointTables(CheckpointTables[C, SpilledRows]):
    """The checkpoint and ledger of one table, beside which those of its successor can be stored."""

    _target: SwappingTable[C]

    def __init__(self, target: SwappingTable[C]) -> None:
        super().__init__(target)
        self._own_entries += f" AND {target.marked('marker')}"

    def create_tables(self) -> None:
        names = (self._checkpoints_name, self._ledger_name)
        for name, definition in zip(names, self._target.bookkeeping_definitions, strict=True):
            if not self._target.exists(name):
                self._target.create_beside(name, definition)

    def save(self, version: str, document: str, ledger: SpilledRows | None) -> None:
        self.remove()
        self.add(version, document, ledger)

    def add(self, version: str, document: str, ledger: SpilledRows | None) -> None:
        """Store a checkpoint and its ledger, and keep those of other markers."""
        target = self._target
        target.execute(
            f"INSERT INTO {self._checkpoints} (table_name, marker, version, document) "
            f"VALUES ({self._owner}, {target.mark()}, {target.literal(version)}, {target.literal(document)})"
        )
        if ledger is not None:
            owner = [("table_name", pa.string()), ("marker", pa.string()), ("entry", pa.int64())]
            schema = pa.schema([*owner, *ledger.schema])
            target.load(self._ledger, self._entries(ledger, schema), target.columns_for(SpilledRows(schema)))

    def remove_others(self) -> None:
        """Remove what is stored under other markers."""
        target = self._target
        others = f"table_name = {self._owner} AND NOT ({target.marked('marker')})"
        for name in filter(target.exists, (self._checkpoints_name, self._ledger_name)):
            target.execute(f"DELETE FROM {target.beside(name)} WHERE {others}")

    def _entries(self, ledger: SpilledRows, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        done = 0
        for batch in ledger.batches():
            owner = [pa.repeat(text, len(batch)) for text in (self._target.name, self._target.marker)]
            yield pa.record_batch([*owner, pa.arange(done, done + len(batch)), *batch.columns], schema)
            done += len(batch)

    def _current(self) -> str:
        if not self._target.exists(self._checkpoints_name):
            return super()._current()
        return f"SELECT version, document FROM {self._checkpoints} WHERE {self._own_entries}"


class SwappingSink(SpillingSink[C]):
    """A table of such a database as a sink. `writing` takes a lock on the table's name, and begins no transaction."""

    bookkeeping: Any = MarkedCheckpointTables

    @abstractmethod
    def is_lost(self, error: Any) -> bool:
        """Whether a `driver_error` leaves open what became of the statement."""

    @abstractmethod
    def after_loss(self) -> AbstractContextManager[SwappingTable[C]]:
        """Close the lost connection, and look at the table on a new one once that session has ended."""

    def publish(
        self,
        target: SinkTable[C, SpilledRows],
        tokens: Sequence[object],
        checkpoint: NewCheckpoint | None,
        ledger: SpilledRows | None,
    ) -> Outcome:
        assert isinstance(target, SwappingTable)
        bookkeeping = MarkedCheckpointTables(target)
        if checkpoint:
            bookkeeping.expect(checkpoint.expected_version)
            if checkpoint.document is not None:
                bookkeeping.create_tables()
        changes: tuple[SchemaChange, ...] = ()
        if tokens:
            rows = self.staged_rows(tokens)
            if not isinstance(tokens[0], StagedChanges) and self._needs_successor(target, rows):
                return self._swap(target, rows, checkpoint, ledger)
            changes = self._evolve(target, rows)
        if checkpoint and checkpoint.document is not None and checkpoint.expected_version is None and not target.marker:
            target.add_marker()
        target.begin()
        outcome = super().publish(target, tokens, checkpoint, ledger)
        target.check()
        with self._deciding(lambda found: _has_committed(found, checkpoint)):
            target.commit()
        return replace(outcome, schema_changes=changes)

    def write_staged(self, target: SinkTable[C, SpilledRows], tokens: Sequence[object], write: Write) -> Outcome:
        """Write in place. The table has the columns that `replace` would give it by now."""
        mode = Mode.TRUNCATE_INSERT if write.mode == Mode.REPLACE else write.mode
        return super().write_staged(target, tokens, replace(write, mode=mode))

    def _needs_successor(self, target: SwappingTable[C], rows: SpilledRows) -> bool:
        """Return whether the write makes a new table. Raises if it has to, and that would lose something."""
        if (existing := target.describe()) is None:
            return True
        if self.write.mode != Mode.REPLACE:
            return False
        if not replace_alters(target, rows.schema, self.write) and target.holds(rows):
            return False
        if (attachment := target.attachment()) is None:
            return True
        require_former_key(target, self.write, attachment)
        shared = [field for field in rows.schema if pick(field.name, (column.name for column in existing))]
        if target.would_reshape(existing, pa.schema(shared), ()):
            cause = f"a column would be dropped or change its type, which takes a new table, but {attachment}."
            raise write_failed(target.name, cause, "Alter the table to fit the rows, and run again.")
        return False

    def _evolve(self, target: SwappingTable[C], rows: SpilledRows) -> tuple[SchemaChange, ...]:
        """Add and widen columns. The stored rows stay in every mode, as the transaction may never commit."""
        if (existing := target.describe()) is None:
            return ()
        shape = Evolving(target, existing, rows, replace(self.write, mode=Mode.APPEND))
        if shape.alters:
            # A value that does not fit fails here, while the table is as it was.
            target.relation(rows, shape.columns, ())
            shape.make()
        return shape.changes

    def _swap(
        self, target: SwappingTable[C], rows: SpilledRows, checkpoint: NewCheckpoint | None, ledger: SpilledRows | None
    ) -> Outcome:
        target.drop_leftovers()
        try:
            successor = target.successor()
            outcome = write_rows(successor, rows, self.write)
            if checkpoint and checkpoint.document is not None:
                MarkedCheckpointTables(successor).add(checkpoint.version, checkpoint.document, ledger)
            if target.marker != NO_TABLE:
                outcome = replace(outcome, deleted=target.query(f"SELECT count(*) FROM {target.table}")[0][0])
            with self._deciding(lambda found: found.marker == successor.marker):
                target.swap_in(successor)
        finally:
            # After a lost answer this fails, as the connection is closed. `recover` then removes what is left.
            with suppress(self.driver_error):
                clear_away(target)
        return outcome

    @contextmanager
    def _deciding(self, has_happened: Callable[[SwappingTable[C]], bool | None]) -> Iterator[None]:
        """Surround the statement that commits. If its answer is lost, the table tells what became of it."""
        try:
            yield
        except self.driver_error as error:
            if not self.is_lost(error):
                raise
            verdict = None
            with suppress(RunError), self.after_loss() as found:
                verdict = has_happened(found)
            if verdict is None:
                message = f"'{self.name}' may have been written: the answer to its commit was lost on the way from "
                hint = (
                    "Look at the table. Running again is safe, unless the sink appends without a watermark: "
                    "then it would add the rows twice."
                )
                raise RunError(Code.UNKNOWN_OUTCOME, f"{message}{self.store}.", hint) from error
            if not verdict:
                raise


def clear_away(target: SwappingTable[C]) -> None:
    """Remove what a swap has left, whether it happened or not. Takes a table whose lock is held."""
    target.drop_leftovers()
    MarkedCheckpointTables(target).remove_others()


def _has_committed(target: SwappingTable[C], checkpoint: NewCheckpoint | None) -> bool | None:
    """Tell by the stored version. Returns None if the commit leaves none, or another run has committed since."""
    if checkpoint is None or checkpoint.document is None:
        return None
    verdicts = {checkpoint.expected_version: False, checkpoint.version: True}
    return verdicts.get(MarkedCheckpointTables(target).stored().version)

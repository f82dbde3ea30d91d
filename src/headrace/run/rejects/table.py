"""A table of rejects: its columns, and how rows are added to it."""

from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain

import pyarrow as pa

from headrace.errors import Code, RunError
from headrace.run.checkpoints import CheckpointStore
from headrace.run.control import TIME_DIGITS
from headrace.run.mirrors.stored_rows import StoredTable, open_stored
from headrace.run.stream import Rows, stage_batches
from headrace.run.workspace import Workspace
from headrace.spec.model import SinkJoint
from headrace.sql.quoting import fold
from headrace.state.checkpoint import RejectsMark

SCHEMA = pa.schema(
    [
        ("source", pa.string()),
        ("file", pa.string()),
        ("line", pa.int64()),
        ("reason", pa.string()),
        ("row", pa.string()),
        ("run_id", pa.string()),
    ]
)


class RejectsTable(ExitStack):
    """One look at a table of rejects, and at most one commit. That fails if another run has committed meanwhile."""

    def __init__(self, work: Workspace, joint: SinkJoint) -> None:
        super().__init__()
        self._session = session = work.session
        self._joint = joint
        has_checkpoint = session.storage.rejects[joint.name].keeps_checkpoint
        with ExitStack() as stack:
            write = replace(joint.write, incremental=has_checkpoint, is_frequent=work.options.follows)
            self._sink = stack.enter_context(session.storage.sink(joint, write))
            stack.enter_context(session.control.stopping(self._sink.cancel))
            self._sink.recover()
            self._store = CheckpointStore(self._sink, joint.label)
            self.enter_context(stack.pop_all())

    def stored(self) -> StoredTable | None:
        """Return the table to read. None if it has no rows."""
        if not self._store.stored.has_rows:
            return None
        if (table := open_stored(self._session, self._joint, self._sink, SCHEMA)) is None:
            message = f"The catalog '{self._joint.catalog}' cannot read its tables, so it cannot keep rejects."
            raise RunError(Code.UNSUPPORTED, message, "Name another catalog.")
        if not set(SCHEMA.names) <= set(map(fold, table.schema.names)):
            message = f"'{self._joint.label}' holds other rows than rejects: it lacks some of their columns."
            raise RunError(Code.SHARED_TABLE, message, "Give the rejects a table of their own.")
        return table

    def add(self, source: str, rows: Iterable[Rows]) -> None:
        """Commit rows with the columns of BAD_ROWS_SCHEMA. A missing table is created even for none."""
        run_id = self._session.run_id
        batches = (
            pa.record_batch([pa.repeat(source, len(own)), *own.columns[:4], pa.repeat(run_id, len(own))], SCHEMA)
            for own in chain.from_iterable(each.batches() for each in rows)
        )
        tokens, _ = stage_batches(self._sink, SCHEMA, batches, even_if_empty=not self._store.stored.exists)
        if tokens and self._sink.keeps_checkpoint:
            # Only a checkpoint with something in it has a version, by which two runs at once conflict.
            self._store.pass_rejects(RejectsMark(sink="", source=source, run=run_id[-TIME_DIGITS:]))
            self._store.commit_in_place(tokens)
        elif tokens:
            self._sink.commit(tokens, None)

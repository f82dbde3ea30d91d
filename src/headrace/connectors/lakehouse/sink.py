"""Writes data files, then commits them and the checkpoint as the next version of the table, or looks again."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from uuid import uuid4

import pyarrow as pa

from headrace.connectors.lakehouse import compaction, table
from headrace.connectors.lakehouse.evolving import stored_values
from headrace.connectors.lakehouse.failures import Overtaken, conflict, reported, upkeep
from headrace.connectors.lakehouse.fitting import in_stored_types, layout_after, stored_schema
from headrace.connectors.lakehouse.folder import NO_STATE, Claims, StoredCheckpoint
from headrace.connectors.lakehouse.source import LakehouseSource
from headrace.connectors.lakehouse.staging import Load, Staged
from headrace.connectors.lakehouse.table import LakehouseTable, TableChange, TableLayout, TableVersion
from headrace.connectors.lakehouse.writing import DataFileWriter
from headrace.contract import Mode, NewCheckpoint, Outcome, SchemaChange, Sink, Source, Stored, Write, cancellation
from headrace.errors import Code, RunError
from headrace.spill import SpillFile
from headrace.sql.quoting import fold

_MOST_ATTEMPTS = 30
_COMPACTION_ATTEMPTS = 3
_COMPACTION_MEMORY = 256 << 20


class LakehouseSink(Sink):
    """A Delta or Iceberg table as a sink."""

    can_audit = True
    stages_anywhere = True

    def __init__(self, place: LakehouseTable, write: Write) -> None:
        self.location = place.location
        self._table = place
        self._write = write
        self._load = uuid4().hex
        self._claims: Claims | None = None
        self._is_copy = False

    def __getstate__(self) -> dict[str, object]:
        """A copy stages for the same load, and leaves the cleaning up to the original."""
        return self.__dict__ | {"_is_copy": True}

    def recover(self) -> None:
        """Remove the files that killed runs left. A commit is never half done."""
        self._recover(self._table.head())

    def _recover(self, head: TableVersion) -> None:
        if head.layout is not None:
            with reported(Code.WRITE_FAILED, self.location):
                Claims(head.folder, self._load).discard_abandoned()
                head.folder.remove_abandoned_states(head.state)

    def checkpoint(self) -> Stored:
        return _stored(*self._latest())

    def survey(self, sinks: Sequence[tuple[Sink, pa.Schema]]) -> Sequence[Stored | None]:
        """Read the log of each table once, where a job reads it three times."""
        found: list[Stored | None] = []
        for sink, rows in sinks:
            assert isinstance(sink, LakehouseSink)
            if cancellation().is_set():
                raise RunError(Code.INTERRUPTED, f"The look at {sink.location} was cancelled.")
            head, state = sink._latest()
            sink._recover(head)
            found.append(_stored(head, state) if sink._has_columns(head, rows) else None)
        return found

    def columns(self, rows: pa.Schema) -> pa.Schema | None:
        head = self._table.head()
        as_text = {fold(own.name): own for own in rows if head.nearest_types.get(own.type, own.type) == pa.string()}
        return head.layout and pa.schema(as_text.get(fold(field.name), field) for field in head.layout.schema)

    def untyped_columns(self, names: Collection[str]) -> Collection[str]:
        head = self._table.head()
        # The owner of an empty table may have chosen its types.
        fields = (
            [field for field in head.layout.schema if field.name in names] if head.layout and head.has_rows() else []
        )
        with reported(Code.READ_FAILED, self.location):
            return [
                field.name for field in fields if field.nullable and stored_values(head, field).are_blank(pa.null())
            ]

    def has_columns_for(self, rows: pa.Schema) -> bool:
        return self._has_columns(self._table.head(), rows)

    def _has_columns(self, head: TableVersion, rows: pa.Schema) -> bool:
        write = replace(self._write, mode=Mode.REPLACE)
        return head.exists and layout_after(head, stored_schema(head, rows), write, {}) == head.layout

    def as_source(self, rows: pa.Schema) -> Source:
        return LakehouseSource(self._table)

    def ignored_options(self) -> Mapping[str, str]:
        return self._table.ignored_options

    def ledger(self, version: str) -> Iterator[pa.RecordBatch]:
        head = self._expecting(version)
        with reported(Code.READ_FAILED, self.location):
            try:
                yield from head.folder.read_ledger(head.state)
            except FileNotFoundError as error:
                self._expecting(version)
                raise head.folder.damaged(head.state, "ledger") from error

    def stage(self, batches: pa.RecordBatchReader) -> object:
        return self._load_into(self._table.head_to_write()).stage(batches)

    def stage_changes(self, rows: pa.RecordBatchReader, deleted: pa.RecordBatchReader) -> object:
        head, keys = self._table.head(), SpillFile()
        if not head.exists:
            raise conflict(self.location, "was dropped during this run")
        schema = stored_schema(head, deleted.schema)
        for batch in filter(len, deleted):
            keys.append_batch(in_stored_types(batch, schema))
        return replace(self._load_into(head).stage(rows), deleted=keys)

    def commit(self, tokens: Sequence[object], checkpoint: NewCheckpoint | None) -> int:
        staged = [token for token in tokens if isinstance(token, Staged)]
        assert len(staged) == len(tokens)
        if not staged and checkpoint and checkpoint.document is not None:
            self._table.head_to_write()
        # Delta adds columns in a commit of their own, which stays if the attempt is then overtaken.
        columns: dict[str, SchemaChange] = {}
        for _ in range(_MOST_ATTEMPTS):
            head = self._expecting(checkpoint.expected_version) if checkpoint else self._table.head()
            with reported(Code.WRITE_FAILED, self.location):
                change, outcome = self._change(head, staged)
                change = replace(change, is_frequent=self._write.is_frequent)
                columns |= {own.column: own for own in outcome.schema_changes}
                if checkpoint is not None:
                    state = NO_STATE if checkpoint.document is None else head.folder.names.new_state(head.state)
                    change = replace(change, state=state)
                is_needed = not _changes_nothing(head, change, creates=bool(staged))
                if is_needed and not self._publish(head, change, checkpoint):
                    continue
            self.outcome = replace(outcome, schema_changes=tuple(columns.values()))
            if is_needed and not change.empties and (head.commits + 1) % compaction.EVERY_COMMITS == 0:
                with upkeep(f"small files of {self.location} were not compacted"):
                    self._compact(change)
            return (outcome.inserted or 0) + (outcome.updated or 0)
        raise conflict(
            self.location, f"was changed by other writers during each of {_MOST_ATTEMPTS} attempts to commit"
        )

    def close(self) -> None:
        claims, self._claims = self._claims, None
        if claims is not None and not self._is_copy:
            # What cannot be removed now stays claimed, for a later run. It must not hide how this one ended.
            with suppress(OSError):
                claims.discard()

    def _load_into(self, head: TableVersion) -> Load:
        return Load(self.location, head, self._write, self._claims_in(head))

    def _claims_in(self, head: TableVersion) -> Claims:
        self._claims = Claims(head.folder, self._load)
        return self._claims

    def _latest(self) -> tuple[TableVersion, StoredCheckpoint | None]:
        head = self._table.head()
        while head.state != NO_STATE:
            try:
                with reported(Code.READ_FAILED, self.location), suppress(FileNotFoundError):
                    return head, head.folder.read_state(head.state)
                gone, head = head.state, self._table.head()
                if head.state == gone:
                    raise head.folder.damaged(head.state, "checkpoint")
            except RunError as error:
                if not (self._write.afresh and error.diagnostics[0].code == Code.BAD_CHECKPOINT):
                    raise
                break
        return head, None

    def _expecting(self, version: str | None) -> TableVersion:
        head, state = self._latest()
        if (state.version if state else None) != version:
            raise conflict(self.location, "was loaded by another run since this one began")
        return head

    def _change(self, head: TableVersion, staged: Sequence[Staged]) -> tuple[TableChange, Outcome]:
        if not staged:
            layout = head.layout or TableLayout(pa.schema(head.identify(list(table.PLACEHOLDER))))
            head.check_write(Write(incremental=True), layout)
            return TableChange(layout), Outcome(0, 0, 0)
        if staged[0].deleted is not None and not head.exists:
            raise conflict(self.location, "was dropped during this run")
        if head.layout is None:
            # A catalog may propose another place each time.
            head.folder = staged[0].folder
        return self._load_into(head).change(staged)

    def _publish(self, head: TableVersion, change: TableChange, checkpoint: NewCheckpoint | None) -> bool:
        """Commit, or return False if another commit came first. After an error, the outcome may be unknown."""
        claims = self._claims_in(head)
        folder, names = claims.folder, [new.name for new in change.added]
        if checkpoint and change.state:
            folder.write_state(change.state, checkpoint)
        claims.give_up(names)
        if not all(found.is_file for found in folder.storage.get_file_info(list(map(folder.path, names)))):
            claims.claim(names)
            raise conflict(self.location, "was dropped or vacuumed during this run, and the staged files with it")
        try:
            head.publish(change)
        except Overtaken:
            if not self._has_landed(head, change):
                claims.claim(names)
                folder.remove_state(change.state or NO_STATE)
                return False
        if change.state is not None:
            # The commit stands, and `recover` tries again. A name that is damaged has no files.
            with suppress(OSError, RunError):
                folder.remove_state(head.state)
        return True

    def _compact(self, last: TableChange) -> None:
        """Join small files after the commit of `last`. It gives way to a writer that changes one of them."""
        head = self._table.head()
        if head.layout is None or not (groups := list(compaction.small_files(head, last.added))):
            return
        memory = min(self._write.memory_limit or _COMPACTION_MEMORY, _COMPACTION_MEMORY)
        head.check_write(Write(), head.layout)
        change = compaction.compacted(DataFileWriter(head, head.layout, self._claims_in(head), memory), groups)
        for _ in range(_COMPACTION_ATTEMPTS):
            if self._publish(head, change, None):
                return
            head = self._table.head()
            if not compaction.still_applies(change, head):
                return
            head.check_write(Write(), change.layout)

    def _has_landed(self, before: TableVersion, change: TableChange) -> bool:
        """Whether the table has this change: a client that sends a commit twice is overtaken by itself."""
        if change.added and before.is_followed_by(change.added[0]):
            return True
        head = self._table.head()
        added = {new.file.data.path for new in change.added}
        return bool(change.state and head.state == change.state) or any(f.data.path in added for f in head.files)


def _stored(head: TableVersion, state: StoredCheckpoint | None) -> Stored:
    if state is None:
        return Stored(head.exists, head.has_rows())
    return Stored(head.exists, head.has_rows(), state.version, state.document)


def _changes_nothing(head: TableVersion, change: TableChange, *, creates: bool) -> bool:
    if change.state not in (None, head.state):
        return False
    if head.layout is None:
        return not creates
    return change.layout == head.layout and not (change.added or change.removed or (change.empties and head.files))

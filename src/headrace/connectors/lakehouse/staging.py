"""Writes a load's rows as data files, and works out what they change in one version of the table."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

import pyarrow as pa

from headrace.classes import dataclass
from headrace.connectors.datafiles.types import by_name
from headrace.connectors.lakehouse.evolving import EvolvingLayout, keeps_files, read_as
from headrace.connectors.lakehouse.failures import conflict
from headrace.connectors.lakehouse.fitting import EMPTYING, fitted, in_stored_types, stored_schema
from headrace.connectors.lakehouse.folder import NO_STATE, Claims, Folder
from headrace.connectors.lakehouse.keyed import KeyedWrite, MergeResult, row_count
from headrace.connectors.lakehouse.reading import read_file
from headrace.connectors.lakehouse.table import (
    LiveFile,
    NewFile,
    TableChange,
    TableLayout,
    TableVersion,
    identity,
    plain_schema,
)
from headrace.connectors.lakehouse.writing import DataFileWriter
from headrace.contract import Mode, Outcome, Write
from headrace.spill import SpillFile


@dataclass(frozen=True)
class StagedFiles:
    """Data files of one schema."""

    schema: pa.Schema
    files: Sequence[NewFile]


@dataclass(frozen=True)
class Staged:
    """The token of a lakehouse sink."""

    rows: pa.Schema
    layout: TableLayout
    """Before any value gave a column another type."""
    folder: Folder
    parts: Sequence[StagedFiles]
    deleted: SpillFile | None = None
    """The keys that `stage_changes` deletes, in stored types."""

    def suits(self, layout: TableLayout) -> bool:
        """Whether the files were written for the columns, rules and partitions of `layout`."""
        own, columns = (set(map(identity, each.schema)) for each in (self.layout, layout))
        checked, required = ({identity(f) for f in each.schema if not f.nullable} for each in (self.layout, layout))
        return own <= columns and required <= checked and self.layout.partitions == layout.partitions


@dataclass(frozen=True)
class Load:
    """One write, against one version of the table."""

    location: str
    head: TableVersion
    write: Write
    claims: Claims

    def stage(self, batches: pa.RecordBatchReader) -> Staged:
        """Write the rows. New files begin where a value gives a column another type."""
        rows = stored_schema(self.head, batches.schema)
        evolving = EvolvingLayout(self.head, rows, self.write)
        first, parts = evolving.layout, []
        for layout, some in groupby((in_stored_types(batch, rows) for batch in batches), evolving.admit):
            schema = plain_schema(layout.schema)
            parts.append(StagedFiles(layout.schema, self._writer(layout).write(fitted(own, schema) for own in some)))
        return Staged(rows, first, self.head.folder, [part for part in parts if part.files])

    def change(self, staged: Sequence[Staged]) -> tuple[TableChange, Outcome]:
        """Work out the commit, and write the further files that it takes."""
        head, mode = self.head, self.write.mode
        rows = pa.schema(by_name(field for token in staged for field in token.rows))
        evolving = EvolvingLayout(head, rows, self.write)
        for token in staged:
            if token.parts and not token.suits(evolving.layout):
                raise conflict(self.location, "got other columns or partitions during this run")
            if token.parts and token.folder.location != head.folder.location:
                raise conflict(self.location, "moved to another folder during this run")
        # The table may have got other rows since they were staged, so the types are decided again.
        for batch in _retyped_values(staged):
            evolving.admit(batch)
        layout = evolving.layout
        writer = self._writer(layout)
        files = [file for token in staged for part in token.parts for file in _restaged(part, writer)]
        if mode in EMPTYING:
            outcome = Outcome(row_count(files), 0, None if head.exists else 0, evolving.changes)
            return TableChange(layout, files, empties=True, state=NO_STATE), outcome
        old = head.layout.schema if head.layout and head.exists else None
        rewrites = old is not None and not keeps_files(old, layout.schema)
        if rewrites:
            # To the table's own rules, a rewrite is no append.
            head.check_write(replace(self.write, mode=Mode.MERGE), layout)
        result, deleted = MergeResult(files, inserted=row_count(files)), staged[0].deleted
        if mode != Mode.APPEND:
            keyed = KeyedWrite(writer, self.write, rows.names, deleted)
            result = keyed.apply(files) if (files or deleted) and head.files else result
        outcome = Outcome(result.inserted, result.updated, result.deleted, evolving.changes)
        obstacle = next(filter(None, map(head.removal_obstacle, result.removed)), None)
        # A mirror stands for a `replace`, which takes all files out at once.
        if rewrites or (obstacle and deleted is not None):
            removed = {file.data.path for file in result.removed}
            others = [file for file in head.files if file.data.path not in removed]
            return TableChange(layout, [*_rewritten(others, old, writer), *result.added], empties=True), outcome
        if obstacle:
            raise obstacle
        return TableChange(layout, result.added, result.removed, empties=old is None), outcome

    def _writer(self, layout: TableLayout) -> DataFileWriter:
        return DataFileWriter(self.head, layout, self.claims, self.write.memory_limit)


def _retyped_values(staged: Sequence[Staged]) -> Iterator[pa.RecordBatch]:
    """Yield the staged values of the columns that got another type for them."""
    for token in staged:
        for part in token.parts:
            if fields := [field for field in part.schema if field.type != token.layout.schema.field(field.name).type]:
                yield from (batch for new in part.files for batch in read_file(new.file, fields))


def _restaged(part: StagedFiles, writer: DataFileWriter) -> Sequence[NewFile]:
    if set(map(identity, part.schema)) <= set(map(identity, writer.layout.schema)):
        return part.files
    return _rewritten([new.file for new in part.files], part.schema, writer)


def _rewritten(files: Sequence[LiveFile], written: pa.Schema, writer: DataFileWriter) -> list[NewFile]:
    return writer.write(batch for file in files for batch in read_as(file, written, list(writer.layout.schema)))

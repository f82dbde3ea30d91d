"""A sink that is a folder of part files, with its checkpoint under `_headrace/`."""

import uuid
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, cast

import pyarrow as pa
import pyarrow.parquet as pq

from headrace.connectors.datafiles.s3 import failure_of
from headrace.connectors.filesystem import bookkeeping
from headrace.connectors.filesystem.bookkeeping import LAYOUT, Checkpoint, FolderChange, FolderState, is_part
from headrace.connectors.filesystem.formats import CSV, format_of
from headrace.connectors.filesystem.listing import FileTarget, Listing
from headrace.connectors.filesystem.sink.bucket_commits import BucketFolder
from headrace.connectors.filesystem.sink.dated_files import DatedFiles
from headrace.connectors.filesystem.sink.disk_commits import DiskFolder
from headrace.connectors.filesystem.sink.folder_files import Folder, FolderFiles, StagedLoad, conflict
from headrace.connectors.filesystem.sink.stored import StoredCache, StoredFiles
from headrace.connectors.filesystem.sink.style import FileStyle
from headrace.connectors.filesystem.sink.writing import StagingWriter, reporting
from headrace.connectors.filesystem.table import found_columns, has_rows, written_schema
from headrace.contract import LEDGER_SCHEMA, Mode, NewCheckpoint, Outcome, Sink, Stored, Write
from headrace.contract.engine_files import WriteParquet
from headrace.date_folders import DATE_FOLDERS, DateFolders
from headrace.sql.quoting import fold


class FolderSink(Sink):
    """A table that is a folder of part files, as a sink."""

    stages_anywhere = True

    def __init__(
        self, target: FileTarget, style: FileStyle, write: Write, lock_timeout: float, dated: DateFolders | None
    ) -> None:
        """`partition_by` goes over `dated`."""
        self.location = target.location
        self._target = target.resolved()
        self._table = self._target.path
        self._style, self._write = style, write
        self._stored = StoredCache(self._target, style)
        if target.s3:
            self._medium: BucketFolder | DiskFolder = BucketFolder(target.s3, self._table, afresh=write.afresh)
        else:
            self._medium = DiskFolder(Path(self._table), lock_timeout, afresh=write.afresh)
        self._ignored = (
            {DATE_FOLDERS: "its partition columns lay the table out"} if dated and write.partition_by else {}
        )
        arguments = (self._target, self.location, style, write, self._medium.staging)
        self._files = DatedFiles(*arguments, dated) if dated and not write.partition_by else FolderFiles(*arguments)

    def recover(self) -> None:
        with reporting(self.location):
            self._medium.recover()

    def checkpoint(self) -> Stored:
        folder = self._files.look()
        formats = {known for name in folder.files if (known := format_of(name))}
        listings = (Listing(known, tuple(folder.in_format(known).values()), folder.state) for known in formats)
        exists = bool(folder.files or (folder.state and folder.state.columns))
        stored = Stored(exists=exists, has_rows=any(map(has_rows, listings)))
        found = folder.checkpoint
        return replace(stored, version=found.version, document=found.document) if found else stored

    def columns(self, rows: pa.Schema) -> pa.Schema | None:
        folder = self._files.look()
        if folder.state and folder.state.columns:
            return folder.state.schema()
        own = tuple(folder.in_format(self._style.format).values())
        return found_columns(Listing(self._style.format, own)) if own else None

    def untyped_columns(self, names: Collection[str]) -> Collection[str]:
        return self._files.untyped_columns(names)

    def has_columns_for(self, rows: pa.Schema) -> bool:
        stored = self.as_source(rows)
        state, style = stored.listing.state, self._style
        if not (state and written_schema(stored.listing)):
            return False
        has_style = state.format == style.name and (style.format is not CSV or style.as_recorded(state) == style)
        has_partitions = list(map(fold, state.partition_by)) == list(dict.fromkeys(map(fold, self._write.partition_by)))
        return has_style and has_partitions and stored.is_written_for_rows()

    def as_source(self, rows: pa.Schema) -> StoredFiles:
        return self._stored.of(self._files.look().listing(self._style.format), rows)

    def ignored_options(self) -> Mapping[str, str]:
        return self._style.ignored_options(on_s3=bool(self._target.s3)) | self._ignored

    def ledger(self, version: str) -> Iterator[pa.RecordBatch]:
        name = bookkeeping.ledger_name(self._expect(self._files.look(), version).ledger)
        try:
            with self._target.storage.open_input_file(f"{self._table}/{name}") as stream:
                stored = pq.ParquetFile(stream, pre_buffer=bool(self._target.s3), page_checksum_verification=True)
                for index in range(stored.num_row_groups):
                    yield from stored.iter_batches(row_groups=[index])
        except (OSError, pa.ArrowException) as error:
            self._expect(self._files.look(), version)
            raise failure_of(error, self.location) or bookkeeping.damaged(f"{self.location}/{name}", error) from error

    def stage(self, batches: pa.RecordBatchReader) -> object:
        return self._files.stage(batches)

    def stage_parquet(self, schema: pa.Schema, write: WriteParquet) -> tuple[object, int] | None:
        staged = self._files.stage_parquet(schema, write)
        return (staged, staged.parts[0].rows) if staged else None

    def commit(self, tokens: Sequence[object], checkpoint: NewCheckpoint | None) -> int:
        staged = cast("list[StagedLoad]", list(tokens))
        self.outcome = Outcome(0, 0, 0)
        if not staged and checkpoint is None:
            return 0
        ledger = None
        if checkpoint is not None and checkpoint.document is not None:
            output = StagingWriter(self.location, self._medium.staging, FileStyle("parquet"), LEDGER_SCHEMA)
            ledger = output.write_all((batch.cast(LEDGER_SCHEMA) for batch in checkpoint.ledger()), "").path
        with reporting(self.location):
            self._medium.commit(lambda: self._change(staged, checkpoint, ledger))
        return sum(part.rows for each in staged for part in each.parts)

    def close(self) -> None:
        self._medium.staging.discard()

    def _change(self, staged: list[StagedLoad], new: NewCheckpoint | None, ledger: str | None) -> FolderChange | None:
        folder = self._files.look()
        commit = f"{datetime.now(UTC):%Y%m%dT%H%M%S%f}-{uuid.uuid4().hex[:8]}"
        checkpoint = folder.checkpoint if self._write.mode is Mode.APPEND else None
        if new is not None:
            if new.expected_version != (folder.checkpoint and folder.checkpoint.version):
                raise conflict(self.location)
            checkpoint = None
            if new.document is not None:
                checkpoint = Checkpoint(version=new.version, document=new.document, ledger=commit)
        files: Sequence[tuple[str, str]] = ()
        remove: Sequence[str] = ()
        if staged:
            load = self._files.arrange(folder, staged)
            style, partition_by, files, remove = load.style, load.partition_by, load.add, load.remove
            columns, self.outcome = load.schema.serialize().to_pybytes(), load.outcome
        elif folder.state:
            style = self._style.as_recorded(folder.state)
            partition_by, columns = folder.state.partition_by, folder.state.columns
        elif checkpoint:
            style, partition_by, columns = self._style, (), None
        else:
            return None
        add = {f"{inner}part-{commit}-{index:05}{style.suffix}": path for index, (path, inner) in enumerate(files)}
        left = (folder.files.keys() - remove) | add.keys()
        state = FolderState(
            layout=LAYOUT,
            commit=commit,
            holds="parts" if any(map(is_part, left)) else "other files" if left else "nothing",
            format=cast("Any", style.name),
            delimiter=style.delimiter,
            header=style.header,
            partition_by=partition_by,
            columns=columns,
            checkpoint=checkpoint,
        )
        model = max(folder.in_format(style.format), key=lambda name: folder.files[name].modified_ns or 0, default=None)
        intent = bookkeeping.Intent(layout=LAYOUT, commit=commit, add=tuple(add), remove=tuple(remove))
        return FolderChange(state, intent, tuple(add.values()), ledger, model)

    def _expect(self, folder: Folder, version: str) -> Checkpoint:
        if folder.checkpoint is None or folder.checkpoint.version != version:
            raise conflict(self.location)
        return folder.checkpoint

"""A sink that is one file. It is written aside, and takes the old one's place in a single step."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from itertools import chain
from pathlib import Path
from typing import cast

import pyarrow as pa
from msgspec import structs
from pyarrow.fs import FileType

from headrace.connectors.filesystem.csv.blocks import TextFile
from headrace.connectors.filesystem.csv.reader import CsvContents
from headrace.connectors.filesystem.formats import JSON_LINES, ignored_in_writing
from headrace.connectors.filesystem.json.parsing import read_objects
from headrace.connectors.filesystem.listing import FileTarget, Listing
from headrace.connectors.filesystem.sink.bucket_commits import BucketFile
from headrace.connectors.filesystem.sink.disk_commits import DiskFile
from headrace.connectors.filesystem.sink.stored import StoredCache, StoredFiles
from headrace.connectors.filesystem.sink.writing import FileStyle, StagedRows, StagingWriter, extended, reporting
from headrace.connectors.filesystem.table import AS_TEXT, FileTable, found_columns, has_rows, inspect_table
from headrace.contract import Mode, NewCheckpoint, Sink, Stored
from headrace.errors import Code, RunError


class SingleFileSink(Sink):
    """A table that is one file, as a sink."""

    keeps_checkpoint = False

    def __init__(self, target: FileTarget, style: FileStyle, mode: Mode, lock_timeout: float) -> None:
        self.location = target.location
        self._target, self._style, self._mode = target, style, mode
        self._path = target.resolved().path
        self._stored = StoredCache(target, style)
        if target.s3:
            self._medium: BucketFile | DiskFile = BucketFile(target.s3, self._path, reads_old_file=mode is Mode.APPEND)
        else:
            self._medium = DiskFile(Path(self._path), lock_timeout)

    def recover(self) -> None:
        with reporting(self.location):
            self._medium.staging.sweep()

    def checkpoint(self) -> Stored:
        listing = self._listing(self._path)
        return Stored(exists=listing is not None, has_rows=listing is not None and has_rows(listing))

    def columns(self, rows: pa.Schema) -> pa.Schema | None:
        listing = self._listing(self._path)
        return found_columns(listing) if listing and has_rows(listing) else None

    def has_columns_for(self, rows: pa.Schema) -> bool:
        stored = self.as_source(rows)
        return bool(stored.listing.files) and stored.is_written_for_rows()

    def as_source(self, rows: pa.Schema) -> StoredFiles:
        return self._stored.of(self._listing(self._path) or Listing(self._style.format, ()), rows)

    def ignored_options(self) -> Mapping[str, str]:
        return ignored_in_writing(self._style.format, on_s3=bool(self._target.s3))

    def ledger(self, version: str) -> Iterator[pa.RecordBatch]:
        raise self._no_checkpoint(Code.CONFLICT)

    def stage(self, batches: pa.RecordBatchReader) -> object:
        # Staged files may be read again, so they are not compressed.
        style = replace(self._style, compression=None)
        schema = style.stored_schema(batches.schema)
        output = StagingWriter(self.location, self._medium.staging, style, schema)
        return output.write_all(style.fitted(batches, schema), "")

    def commit(self, tokens: Sequence[object], checkpoint: NewCheckpoint | None) -> int:
        staged = cast("Sequence[StagedRows]", tokens)
        if checkpoint is not None and checkpoint.document is not None:
            raise self._no_checkpoint(Code.UNSUPPORTED)
        if not staged:
            return 0
        with reporting(self.location):
            self._medium.replace(lambda: self._whole(staged))
        return sum(each.rows for each in staged)

    def close(self) -> None:
        self._medium.staging.discard()

    def _listing(self, path: str) -> Listing | None:
        with reporting(self.location):
            found = self._target.storage.get_file_info(path)
        if found.type == FileType.Directory:
            message = f"{self.location} is a folder, and a table with an extension is one file."
            raise RunError(Code.WRITE_FAILED, message, "Give the sink another name, or move the folder away.")
        # The folders above the file are no partitions of it.
        file = replace(self._target.file(found), label=found.base_name)
        return Listing(self._style.format, (file,)) if found.size else None

    def _read(self, listing: Listing, *, delimiter: str | None = None) -> FileTable:
        options = structs.replace(AS_TEXT, hive_partitioning=False, delimiter=delimiter, skip=0 if delimiter else None)
        return inspect_table(listing, options, sample=False)

    def _old_rows(self, listing: Listing) -> FileTable:
        table = self._read(listing)
        contents = table.members[0].contents
        if isinstance(contents, CsvContents):
            layout = contents.layout
            if layout.warnings or (len(layout.names) > 1 and layout.dialect.delimiter != self._style.delimiter):
                message = f"{self.location} has a title or another delimiter, which adding rows to it would not keep."
                raise RunError(Code.WRITE_FAILED, message, "Set the sink's `delimiter`, or write to a new file.")
        return table

    def _whole(self, staged: Sequence[StagedRows]) -> str | None:
        """The staged file that is the whole table; None if the table does not change."""
        found = self._listing(self._path)
        old = found if self._mode is Mode.APPEND else None
        if old is None and len(staged) == 1 and staged[0].style == self._style:
            return staged[0].path
        new = [listing for each in staged if (listing := self._listing(each.path))]
        if self._style.format is JSON_LINES:
            return None if old and not new else self._joined(old, new)
        return self._merged(self._old_rows(old) if old else None, new, staged)

    def _joined(self, old: Listing | None, new: Sequence[Listing]) -> str:
        """Stage the old lines followed by the new. Lines need no common columns, so the old stay as they are."""
        if old:
            # This raises unless more objects can follow those of the file.
            for _ in read_objects(TextFile(old.files[0], None), in_array=False):
                pass
        staging = self._medium.staging
        path = staging.new_path()
        with staging.storage.open_output_stream(path, self._style.compression) as stream:
            for listing in filter(None, [old, *new]):
                block = b"\n"
                for block in TextFile(listing.files[0], None).blocks():
                    stream.write(block)
                if not block.endswith(b"\n"):
                    stream.write(b"\n")
        staging.keep(path)
        return path

    def _merged(self, old: FileTable | None, new: Sequence[Listing], staged: Sequence[StagedRows]) -> str | None:
        tables = [self._read(listing, delimiter=self._style.delimiter) for listing in new]
        tables = [old, *tables] if old else tables
        schema = reduce(extended, (self._style.stored_schema(table.columns) for table in tables))
        if old and len(schema) == len(old.columns) and not any(each.rows for each in staged):
            return None
        reads = (member.rows(table.columns) for table in tables for member in table.members)
        rows = chain.from_iterable(self._style.fitted(batches, schema) for batches in reads)
        return StagingWriter(self.location, self._medium.staging, self._style, schema).write_all(rows, "").path

    def _no_checkpoint(self, code: Code) -> RunError:
        return RunError(code, f"{self.location} is one file, and keeps no checkpoint.", "Write to a folder.")

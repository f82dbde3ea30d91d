"""A sink that is one file. It is written aside, and takes the old one's place in a single step."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial, reduce
from itertools import chain
from pathlib import Path
from typing import cast

import pyarrow as pa
from msgspec import structs
from pyarrow.fs import FileType

from headrace.connectors.filesystem.csv.blocks import TextFile
from headrace.connectors.filesystem.csv.reader import CsvContents
from headrace.connectors.filesystem.formats import JSON, JSON_LINES
from headrace.connectors.filesystem.listing import FileTarget, Listing
from headrace.connectors.filesystem.sink.bucket_commits import BucketFile
from headrace.connectors.filesystem.sink.disk_commits import DiskFile
from headrace.connectors.filesystem.sink.evolving import evolved, only_nulls, outcome_of, replaced_columns
from headrace.connectors.filesystem.sink.joining import joined_arrays, joined_lines
from headrace.connectors.filesystem.sink.stored import StoredCache, StoredFiles
from headrace.connectors.filesystem.sink.style import FileStyle
from headrace.connectors.filesystem.sink.writing import (
    StagedRows,
    StagingWriter,
    extended,
    fitted,
    reporting,
)
from headrace.connectors.filesystem.table import AS_TEXT, FileTable, found_columns, has_rows, inspect_table
from headrace.contract import Mode, NewCheckpoint, Outcome, Sink, Stored, Write
from headrace.contract.engine_files import WriteParquet
from headrace.errors import Code, RunError


class SingleFileSink(Sink):
    """A table that is one file, as a sink."""

    keeps_checkpoint = False

    def __init__(self, target: FileTarget, style: FileStyle, write: Write, lock_timeout: float) -> None:
        self.location = target.location
        self._target, self._style, self._write = target, style, write
        self._path = target.resolved().path
        self._stored = StoredCache(target, style)
        if target.s3:
            adds = write.mode is Mode.APPEND
            self._medium: BucketFile | DiskFile = BucketFile(target.s3, self._path, reads_old_file=adds)
        else:
            self._medium = DiskFile(Path(self._path), lock_timeout)

    def recover(self) -> None:
        with reporting(self.location):
            self._medium.staging.sweep()

    def checkpoint(self) -> Stored:
        listing = self._listing(self._path)
        return Stored(
            exists=listing is not None, has_rows=listing is not None and (not self._style.header or has_rows(listing))
        )

    def columns(self, rows: pa.Schema) -> pa.Schema | None:
        listing = self._listing(self._path)
        return found_columns(listing) if listing and self._style.header and has_rows(listing) else None

    def untyped_columns(self, names: Collection[str]) -> Collection[str]:
        listing = None if self._style.format.is_text else self._listing(self._path)
        return only_nulls(lambda: [self._read(listing)], names) if listing else ()

    def has_columns_for(self, rows: pa.Schema) -> bool:
        stored = self.as_source(rows)
        return bool(stored.listing.files) and stored.is_written_for_rows()

    def as_source(self, rows: pa.Schema) -> StoredFiles:
        return self._stored.of(self._listing(self._path) or Listing(self._style.format, ()), rows)

    def ignored_options(self) -> Mapping[str, str]:
        return self._style.ignored_options(on_s3=bool(self._target.s3))

    def ledger(self, version: str) -> Iterator[pa.RecordBatch]:
        raise self._no_checkpoint(Code.CONFLICT)

    def stage(self, batches: pa.RecordBatchReader) -> object:
        # Staged files may be read again, so they have a header, and are not compressed.
        style = replace(self._style, encoding=replace(self._style.encoding, header=True), compression=None)
        schema = style.stored_schema(batches.schema)
        output = StagingWriter(self.location, self._medium.staging, style, schema)
        return output.write_all(style.stored(batches), "")

    def stage_parquet(self, schema: pa.Schema, write: WriteParquet) -> tuple[object, int] | None:
        stored = self._style.stored_schema(schema)
        if stored.types != schema.types:
            return None
        staged = StagingWriter(self.location, self._medium.staging, self._style, stored).write_by_engine(write)
        return (staged, staged.rows) if staged else None

    def commit(self, tokens: Sequence[object], checkpoint: NewCheckpoint | None) -> int:
        staged = cast("Sequence[StagedRows]", tokens)
        if checkpoint is not None and checkpoint.document is not None:
            raise self._no_checkpoint(Code.UNSUPPORTED)
        self.outcome = Outcome(0, 0, 0)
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
        listing = Listing(self._style.format, (file,))
        # An empty array has no columns, just as an empty file.
        return listing if found.size and (self._style.format is not JSON or has_rows(listing)) else None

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
        """The staged file that is the whole table; None if the table does not change. Sets the outcome."""
        found, is_json = self._listing(self._path), self._style.format in (JSON, JSON_LINES)
        if found and self._write.mode is Mode.APPEND:
            return self._joined(found, staged) if is_json else self._merged(found, staged)
        after = reduce(extended, (each.schema for each in staged))
        before = replaced_columns(found, after, self._write) if found and self._style.header else None
        self._settle(staged, before, after, exists=bool(found))
        if len(staged) == 1 and staged[0].style == self._style:
            return staged[0].path
        new = self._listings(staged)
        return self._concatenated(new) if is_json else self._written(self._tables(new))

    def _joined(self, old: Listing, staged: Sequence[StagedRows]) -> str | None:
        """Stage the old objects followed by the new. They need no common keys, so the old stay as they are."""
        from headrace.connectors.filesystem.json.layout import JsonLayout, layout_of
        from headrace.connectors.filesystem.json.parsing import read_objects

        if not (new := self._listings(staged)):
            return None
        text, is_array = TextFile(old.files[0], None), self._style.format is JSON
        with closing(text.again().blocks()) as blocks:
            if is_array and layout_of(next(blocks), self._path) is not JsonLayout.ARRAY:
                message = f"{self.location} is not one JSON array, so no row can be added to it."
                raise RunError(
                    Code.WRITE_FAILED, message, "Write to a new file, or end the name of JSON Lines in .jsonl."
                )
        # This raises unless more objects can follow those of the file.
        chunks = read_objects(text, in_array=is_array)
        keys = dict.fromkeys(key for objects in chunks for key in objects.counts())
        before = pa.schema((key, pa.string()) for key in keys)
        self._settle(staged, before, reduce(extended, (each.schema for each in staged), before), exists=True)
        return self._concatenated([old, *new])

    def _merged(self, old: Listing, staged: Sequence[StagedRows]) -> str | None:
        """Stage the old rows and the new, in columns that hold both."""
        tables = [self._old_rows(old), *self._tables(self._listings(staged))]
        before = schema = self._style.stored_schema(tables[0].columns)
        for number, table in enumerate(tables[1:], 1):
            schema = evolved(schema, table, partial(tuple, tables[:number]), self._write)
        # CSV is merged as text, so only the rows tell the type of a new column.
        after = reduce(extended, (each.schema for each in staged), before) if self._style.format.is_text else schema
        self._settle(staged, before, after, exists=True)
        return self._written(tables, schema) if schema != before or any(each.rows for each in staged) else None

    def _settle(self, staged: Sequence[StagedRows], old: pa.Schema | None, new: pa.Schema, *, exists: bool) -> None:
        self.outcome = outcome_of(self._write, sum(each.rows for each in staged), old, new, exists=exists)

    def _listings(self, staged: Sequence[StagedRows]) -> list[Listing]:
        return [listing for each in staged if (listing := self._listing(each.path))]

    def _tables(self, listings: Sequence[Listing]) -> list[FileTable]:
        return [self._read(listing, delimiter=self._style.delimiter) for listing in listings]

    def _concatenated(self, listings: Sequence[Listing]) -> str:
        staging = self._medium.staging
        path, join = staging.new_path(), joined_arrays if self._style.format is JSON else joined_lines
        with staging.storage.open_output_stream(path, self._style.compression) as stream:
            for block in join(TextFile(listing.files[0], None) for listing in listings):
                stream.write(block)
        staging.keep(path)
        return path

    def _written(self, tables: Sequence[FileTable], schema: pa.Schema | None = None) -> str:
        schema = schema or reduce(extended, (table.columns for table in tables))
        rows = chain.from_iterable(fitted(self._style.stored(table.rows(table.columns)), schema) for table in tables)
        return StagingWriter(self.location, self._medium.staging, self._style, schema).write_all(rows, "").path

    def _no_checkpoint(self, code: Code) -> RunError:
        return RunError(code, f"{self.location} is one file, and keeps no checkpoint.", "Write to a folder.")

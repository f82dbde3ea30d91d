"""A sink that is one file. It is written aside, and takes the old one's place in a single rename."""

import os
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce
from itertools import chain
from pathlib import Path
from typing import cast

import pyarrow as pa
from msgspec import structs
from pyarrow.fs import FileType

from headrace.connectors.filesystem.csv.reader import CsvContents
from headrace.connectors.filesystem.listing import Listing, Target
from headrace.connectors.filesystem.sink.disk import Staging, locked, reporting, sync
from headrace.connectors.filesystem.sink.existing import AS_TEXT, columns_of, has_rows, rows_of
from headrace.connectors.filesystem.sink.writing import Output, Staged, Style, extended, fitted
from headrace.connectors.filesystem.table import Table, survey
from headrace.contract import Mode, NewCheckpoint, Sink, Stored
from headrace.errors import Code, RunError

_STAGING = ".headrace-staging-"


class SingleFileSink(Sink):
    def __init__(self, target: Target, style: Style, mode: Mode) -> None:
        self.location = os.path.realpath(target.path)
        self._target, self._style, self._mode = target, style, mode
        self._path = Path(self.location)
        self._staging = Staging(self._path.parent, _STAGING)

    def recover(self) -> None:
        with reporting(self.location):
            self._staging.sweep()

    def checkpoint(self) -> Stored:
        with reporting(self.location):
            listing = self._listing(self._path)
        return Stored(exists=listing is not None, has_rows=listing is not None and has_rows(listing))

    def ledger(self, version: str) -> Iterator[pa.RecordBatch]:
        raise self._no_checkpoint(Code.CONFLICT)

    def stage(self, batches: pa.RecordBatchReader) -> object:
        # Staged files may be read again, so they are not compressed.
        style = replace(self._style, compression=None)
        schema = style.stored_schema(batches.schema)
        return Output(self.location, self._staging.new_path, style, schema).write_all(
            fitted(batches, schema, style), ""
        )

    def commit(self, tokens: Sequence[object], checkpoint: NewCheckpoint | None) -> int:
        staged = cast("Sequence[Staged]", tokens)
        if checkpoint is not None and checkpoint.document is not None:
            raise self._no_checkpoint(Code.UNSUPPORTED)
        if not staged:
            return 0
        with reporting(self.location), locked(self._path.parent):
            old = self._listing(self._path)
            kept = self._old_rows(old) if old and self._mode is Mode.APPEND else None
            result = self._merged(kept, staged)
            if result is not None:
                if self._path.exists():
                    shutil.copymode(self._path, result)
                result.replace(self._path)
                sync(self._path.parent)
                self._staging.sync_parents()
        return sum(each.rows for each in staged)

    def close(self) -> None:
        self._staging.discard()

    def _listing(self, path: Path) -> Listing | None:
        found = self._target.storage.get_file_info(str(path))
        if found.type == FileType.Directory:
            message = f"{self.location} is a folder, and a table with an extension is one file."
            raise RunError(Code.WRITE_FAILED, message, "Give the sink another name, or remove the folder.")
        return Listing(self._style.format, (self._target.file(found),)) if found.size else None

    def _read(self, listing: Listing, *, delimiter: str | None = None) -> Table:
        options = structs.replace(AS_TEXT, hive_partitioning=False, delimiter=delimiter, skip=0 if delimiter else None)
        return survey(listing, options, sample=False)

    def _old_rows(self, listing: Listing) -> Table:
        table = self._read(listing)
        contents = table.members[0].contents
        if isinstance(contents, CsvContents):
            layout = contents.layout
            if layout.warnings or (len(layout.names) > 1 and layout.dialect.delimiter != self._style.delimiter):
                message = f"{self.location} has a title or another delimiter, which adding rows to it would not keep."
                raise RunError(Code.WRITE_FAILED, message, "Set the sink's `delimiter`, or write to a new file.")
        return table

    def _merged(self, old: Table | None, staged: Sequence[Staged]) -> Path | None:
        """The staged file that is the whole table; None if the table does not change."""
        if old is None and len(staged) == 1 and staged[0].style == self._style:
            return staged[0].files[0].path
        listings = (self._listing(each.files[0].path) for each in staged)
        tables = [self._read(listing, delimiter=self._style.delimiter) for listing in listings if listing]
        tables = [old, *tables] if old else tables
        schema = reduce(extended, (self._style.stored_schema(columns_of(table)) for table in tables))
        if old and len(schema) == len(columns_of(old)) and not any(each.rows for each in staged):
            return None
        rows = chain.from_iterable(fitted(rows_of(table, columns_of(table)), schema, self._style) for table in tables)
        return Output(self.location, self._staging.new_path, self._style, schema).write_all(rows, "").files[0].path

    def _no_checkpoint(self, code: Code) -> RunError:
        return RunError(code, f"{self.location} is one file, and keeps no checkpoint.", "Write to a folder.")

"""A sink that is a folder of part files, with its checkpoint under `_headrace/`."""

import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, cast

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow.fs import FileType

from headrace.connectors.datafiles.contents import DataFile
from headrace.connectors.datafiles.s3 import announced, failure_of
from headrace.connectors.filesystem import bookkeeping
from headrace.connectors.filesystem.bookkeeping import LAYOUT, Checkpoint, FolderChange, FolderState, is_part
from headrace.connectors.filesystem.formats import CSV, FORMATS, JSON_LINES, Format, format_of, ignored_in_writing
from headrace.connectors.filesystem.listing import FileTarget, Listing, abbreviated, list_folder
from headrace.connectors.filesystem.options import is_scalar
from headrace.connectors.filesystem.partitions import folder_of, partitions_of
from headrace.connectors.filesystem.sink.bucket_commits import BucketFolder
from headrace.connectors.filesystem.sink.disk_commits import DiskFolder
from headrace.connectors.filesystem.sink.stored import StoredCache, StoredFiles
from headrace.connectors.filesystem.sink.writing import FileStyle, StagedRows, StagingWriter, extended, reporting
from headrace.connectors.filesystem.table import AS_TEXT, found_columns, has_rows, inspect_table, written_schema
from headrace.contract import LEDGER_SCHEMA, Mode, NewCheckpoint, Sink, Stored, Write
from headrace.errors import Code, RunError, suggest
from headrace.sql.quoting import fold

_REBUILD = "Write to another table, or rebuild this one with --full-refresh."


@dataclass(frozen=True)
class _Folder:
    """The table as it is, or as recovery will leave it."""

    files: dict[str, DataFile]
    """Data files of any format, by their paths in the table."""
    state: FolderState | None

    @property
    def checkpoint(self) -> Checkpoint | None:
        return self.state.checkpoint if self.state else None

    def in_format(self, known: Format) -> dict[str, DataFile]:
        return {name: file for name, file in self.files.items() if format_of(name) is known}


class FolderSink(Sink):
    """A table that is a folder of part files, as a sink."""

    stages_anywhere = True

    def __init__(self, target: FileTarget, style: FileStyle, write: Write, lock_timeout: float) -> None:
        self.location = target.location
        self._target = target.resolved()
        self._table = self._target.path
        self._style, self._write = style, write
        self._stored = StoredCache(self._target, style)
        if target.s3:
            self._medium: BucketFolder | DiskFolder = BucketFolder(target.s3, self._table, afresh=write.afresh)
        else:
            self._medium = DiskFolder(Path(self._table), lock_timeout, afresh=write.afresh)

    def recover(self) -> None:
        with reporting(self.location):
            self._medium.recover()

    def checkpoint(self) -> Stored:
        folder = self._look()
        formats = {known for name in folder.files if (known := format_of(name))}
        listings = (Listing(known, tuple(folder.in_format(known).values()), folder.state) for known in formats)
        exists = bool(folder.files or (folder.state and folder.state.columns))
        stored = Stored(exists=exists, has_rows=any(map(has_rows, listings)))
        found = folder.checkpoint
        return replace(stored, version=found.version, document=found.document) if found else stored

    def columns(self, rows: pa.Schema) -> pa.Schema | None:
        folder = self._look()
        if folder.state and folder.state.columns:
            return folder.state.schema()
        own = tuple(folder.in_format(self._style.format).values())
        return found_columns(Listing(self._style.format, own)) if own else None

    def has_columns_for(self, rows: pa.Schema) -> bool:
        stored = self.as_source(rows)
        state, style = stored.listing.state, self._style
        if not (state and written_schema(stored.listing)):
            return False
        has_style = state.format == style.name and (style.format is not CSV or state.delimiter == style.delimiter)
        has_partitions = list(map(fold, state.partition_by)) == list(dict.fromkeys(map(fold, self._write.partition_by)))
        return has_style and has_partitions and stored.is_written_for_rows()

    def as_source(self, rows: pa.Schema) -> StoredFiles:
        return self._stored.of(self._listing(self._look()), rows)

    def ignored_options(self) -> Mapping[str, str]:
        return ignored_in_writing(self._style.format, on_s3=bool(self._target.s3))

    def ledger(self, version: str) -> Iterator[pa.RecordBatch]:
        name = bookkeeping.ledger_name(self._expect(self._look(), version).ledger)
        try:
            with self._target.storage.open_input_file(f"{self._table}/{name}") as stream:
                stored = pq.ParquetFile(stream, pre_buffer=bool(self._target.s3), page_checksum_verification=True)
                for index in range(stored.num_row_groups):
                    yield from stored.iter_batches(row_groups=[index])
        except (OSError, pa.ArrowException) as error:
            self._expect(self._look(), version)
            raise failure_of(error, self.location) or bookkeeping.damaged(f"{self.location}/{name}", error) from error

    def stage(self, batches: pa.RecordBatchReader) -> object:
        folder = self._look()
        self._removed(folder)
        style, existing = self._existing(folder)
        schema = extended(existing, style.stored_schema(batches.schema))
        if style.format.is_text and existing and not all(map(is_part, folder.files)):
            # Text files of another program have no types to fit to.
            schema = style.stored_schema(batches.schema)
        output = StagingWriter(self.location, self._medium.staging, style, schema, self._partition_columns(schema))
        return output.write_all(style.fitted(batches, schema))

    def commit(self, tokens: Sequence[object], checkpoint: NewCheckpoint | None) -> int:
        staged = cast("list[StagedRows]", list(tokens))
        if not staged and checkpoint is None:
            return 0
        ledger = None
        if checkpoint is not None and checkpoint.document is not None:
            output = StagingWriter(self.location, self._medium.staging, FileStyle("parquet", ""), LEDGER_SCHEMA)
            ledger = output.write_all((batch.cast(LEDGER_SCHEMA) for batch in checkpoint.ledger()), "").path
        with reporting(self.location):
            self._medium.commit(lambda: self._change(staged, checkpoint, ledger))
        return sum(each.rows for each in staged)

    def close(self) -> None:
        self._medium.staging.discard()

    def _change(self, staged: list[StagedRows], new: NewCheckpoint | None, ledger: str | None) -> FolderChange | None:
        folder = self._look()
        commit = f"{datetime.now(UTC):%Y%m%dT%H%M%S%f}-{uuid.uuid4().hex[:8]}"
        checkpoint = folder.checkpoint if self._write.mode is Mode.APPEND else None
        if new is not None:
            if new.expected_version != (folder.checkpoint and folder.checkpoint.version):
                raise self._conflict()
            checkpoint = None
            if new.document is not None:
                checkpoint = Checkpoint(version=new.version, document=new.document, ledger=commit)
        files: list[tuple[str, str]] = []
        remove: list[str] = []
        if staged:
            remove = self._removed(folder)
            style, schema = self._agreed(folder, staged)
            partition_by = self._partition_columns(schema)
            files = [file for each in staged for file in each.files]
            # JSON Lines has no header, so only the state tells the columns of a table with no rows.
            if not files and style.format is not JSON_LINES and (self._write.mode is Mode.REPLACE or not folder.files):
                output = StagingWriter(self.location, self._medium.staging, style, schema, partition_by)
                files += output.write_all([], "".join(folder_of(name, None) for name in partition_by)).files
            columns = schema.serialize().to_pybytes()
        elif folder.state:
            style = FileStyle(folder.state.format, folder.state.delimiter)
            partition_by, columns = folder.state.partition_by, folder.state.columns
        elif checkpoint:
            style, partition_by, columns = self._style, (), None
        else:
            return None
        add = {f"{inner}part-{commit}-{index:05}.{style.name}": path for index, (path, inner) in enumerate(files)}
        left = (folder.files.keys() - remove) | add.keys()
        state = FolderState(
            layout=LAYOUT,
            commit=commit,
            holds="parts" if any(map(is_part, left)) else "other files" if left else "nothing",
            format=cast("Any", style.name),
            delimiter=style.delimiter,
            partition_by=partition_by,
            columns=columns,
            checkpoint=checkpoint,
        )
        model = max(folder.in_format(style.format), key=lambda name: folder.files[name].modified_ns or 0, default=None)
        intent = bookkeeping.Intent(layout=LAYOUT, commit=commit, add=tuple(add), remove=tuple(remove))
        return FolderChange(state, intent, tuple(add.values()), ledger, model)

    def _look(self) -> _Folder:
        with reporting(self.location), announced(self._target.s3, self.location):
            files, state = list_folder(self._target, lenient=self._write.afresh)
        prefix = f"{self._table}/"
        return _Folder({file.path.removeprefix(prefix): file for file in files if format_of(file.path)}, state)

    def _listing(self, folder: _Folder) -> Listing:
        """The table's files, in the format that it records, or else in the sink's. Each is labelled by its path."""
        state = folder.state if folder.state and folder.state.columns else None
        known = FORMATS[state.format] if state else self._style.format
        return Listing(known, tuple(replace(file, label=name) for name, file in folder.in_format(known).items()), state)

    def _existing(self, folder: _Folder) -> tuple[FileStyle, pa.Schema | None]:
        """The style and the columns that added rows must keep to."""
        if self._write.mode is Mode.REPLACE or not folder.files:
            return self._style, None
        own = folder.in_format(self._style.format)
        state = folder.state if folder.state and folder.state.columns else None
        if not own or (state and FileStyle(state.format, "").format is not self._style.format):
            message = f"{self.location} is a table in another format than {self._style.name}."
            raise RunError(Code.WRITE_FAILED, message, f"Set the catalog's `format` to the table's. {_REBUILD}")
        laid_out = state.partition_by if state else tuple(partitions_of(max(own)))
        if list(map(fold, laid_out)) != list(map(fold, self._write.partition_by)):
            was, now = (", ".join(names) or "nothing" for names in (laid_out, self._write.partition_by))
            message = f"{self.location} is partitioned by {was}, and this sink partitions by {now}."
            raise RunError(Code.WRITE_FAILED, message, f"Partition the sink as the table is. {_REBUILD}")
        if state:
            return FileStyle(state.format, state.delimiter), state.schema()
        table = inspect_table(Listing(self._style.format, tuple(own.values())), AS_TEXT, sample=True)
        return self._style, self._style.stored_schema(table.columns)

    def _agreed(self, folder: _Folder, staged: Sequence[StagedRows]) -> tuple[FileStyle, pa.Schema]:
        """The table's columns with the staged ones. Another run may have changed them since the rows were fitted."""
        style, schema = self._existing(folder)
        has_types = not style.format.is_text or self._write.mode is Mode.REPLACE or all(map(is_part, folder.files))
        for each in staged:
            schema = extended(schema, each.schema)
            types = {fold(field.name): field.type for field in schema}
            is_changed = has_types and any(types[fold(field.name)] != field.type for field in each.schema)
            if each.style != style or is_changed:
                raise self._conflict()
        return style, schema

    def _removed(self, folder: _Folder) -> list[str]:
        """What `replace` deletes: data files in the folder and its partitions, and never those of another table."""
        if self._write.mode is not Mode.REPLACE:
            return []
        own = [name for name in folder.files if is_part(name) or format_of(name) is self._style.format]
        others = set(filter(self._is_foreign, {inner for name in own for inner in Path(name).parents[:-1]}))
        foreign = [name for name in own if others.intersection(Path(name).parents)]
        if foreign:
            message = f"{self.location} has data files in folders that are not its partitions: {abbreviated(foreign)}."
            raise RunError(Code.WRITE_FAILED, message, "They may be other tables. Move them, or name another table.")
        return own

    def _is_foreign(self, inner: Path) -> bool:
        path = self._table / inner
        if "=" not in inner.name or (not self._target.s3 and path.is_symlink()):
            return True
        with reporting(self.location):
            return bool(
                self._target.storage.get_file_info(f"{path}/{bookkeeping.BOOKKEEPING}").type != FileType.NotFound
            )

    def _partition_columns(self, schema: pa.Schema) -> tuple[str, ...]:
        fields = {fold(field.name): field for field in schema}
        for name in self._write.partition_by:
            if fold(name) not in fields:
                message = f"There is no column '{name}' to partition by."
                raise RunError(Code.UNKNOWN_COLUMN, message, suggest(name, schema.names))
            if not is_scalar(kind := fields[fold(name)].type):
                message = f"Column '{name}' is {kind}, which a folder's name cannot hold."
                raise RunError(Code.LOSSY_WRITE, message, "Partition by text, a number, a date or a truth value.")
        names = tuple(dict.fromkeys(fields[fold(name)].name for name in self._write.partition_by))
        if len(names) == len(schema):
            raise RunError(Code.WRITE_FAILED, "Every column is a partition column.", "Leave one for the files to hold.")
        return names

    def _expect(self, folder: _Folder, version: str) -> Checkpoint:
        if folder.checkpoint is None or folder.checkpoint.version != version:
            raise self._conflict()
        return folder.checkpoint

    def _conflict(self) -> RunError:
        return RunError(Code.CONFLICT, f"Another run changed {self.location} meanwhile.", "Run again.")

"""Decides which files a load adds to a folder, and which it removes."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import chain, groupby
from operator import itemgetter
from pathlib import Path

import pyarrow as pa
from msgspec import structs
from pyarrow.fs import FileType

from headrace.classes import dataclass
from headrace.connectors.datafiles.contents import DataFile
from headrace.connectors.datafiles.s3 import announced
from headrace.connectors.filesystem import bookkeeping
from headrace.connectors.filesystem.bookkeeping import Checkpoint, FolderState, is_part
from headrace.connectors.filesystem.formats import CSV, FORMATS, Format, format_of
from headrace.connectors.filesystem.listing import FileTarget, Listing, abbreviated, list_folder
from headrace.connectors.filesystem.options import ReaderOptions, is_scalar
from headrace.connectors.filesystem.partitions import folder_of, partitions_of
from headrace.connectors.filesystem.sink.evolving import (
    evolved,
    evolving,
    is_readable_as,
    only_nulls,
    outcome_of,
    replaced_columns,
    retyped,
    staged_table,
    values_in,
)
from headrace.connectors.filesystem.sink.style import FileStyle
from headrace.connectors.filesystem.sink.writing import (
    StagedRows,
    Staging,
    StagingWriter,
    extended,
    fitted,
    reporting,
)
from headrace.connectors.filesystem.table import AS_TEXT, FileTable, inspect_table
from headrace.contract import Mode, Outcome, Write
from headrace.contract.engine_files import WriteParquet
from headrace.errors import Code, RunError, suggest
from headrace.sql.quoting import fold
from headrace.sql.type_names import type_name

_REBUILD = "Write to another table, or rebuild this one with --full-refresh."


@dataclass(frozen=True)
class Folder:
    """The table as it is, or as recovery will leave it."""

    files: dict[str, DataFile]
    """Data files of any format, by their paths in the table."""
    state: FolderState | None

    @property
    def checkpoint(self) -> Checkpoint | None:
        return self.state.checkpoint if self.state else None

    def in_format(self, known: Format) -> dict[str, DataFile]:
        return {name: file for name, file in self.files.items() if format_of(name) is known}

    def listing(self, preferred: Format) -> Listing:
        """The files in the format that the table records, or else in the `preferred` one, labelled by their paths."""
        state = self.state if self.state and self.state.columns else None
        known = FORMATS[state.format] if state else preferred
        return Listing(known, tuple(replace(file, label=name) for name, file in self.in_format(known).items()), state)


@dataclass(frozen=True)
class StagedLoad:
    """The token of one `stage` call."""

    fitted_to: pa.Schema | None
    """The table's columns at the time."""
    parts: Sequence[StagedRows]
    """A new one starts where a value needed another type."""


@dataclass(frozen=True)
class Load:
    """What a commit does to the files of a folder."""

    style: FileStyle
    schema: pa.Schema
    partition_by: tuple[str, ...]
    add: Sequence[tuple[str, str]]
    """As `StagedRows.files`."""
    remove: Sequence[str]
    outcome: Outcome


def conflict(location: str) -> RunError:
    return RunError(Code.CONFLICT, f"Another run changed {location} meanwhile.", "Run again.")


class FolderFiles:
    """Stages rows for a folder, in files that agree with those which stay."""

    _reading = ReaderOptions()
    """How an old file is read, to be written again."""

    def __init__(self, target: FileTarget, location: str, style: FileStyle, write: Write, staging: Staging) -> None:
        self._target, self._table, self.location = target, target.path, location
        self._style, self._write, self._staging = style, write, staging

    def look(self) -> Folder:
        with reporting(self.location), announced(self._target.s3, self.location):
            files, state = list_folder(self._target, lenient=self._write.afresh)
        prefix = f"{self._table}/"
        return Folder({file.path.removeprefix(prefix): file for file in files if format_of(file.path)}, state)

    def untyped_columns(self, names: Collection[str]) -> Collection[str]:
        folder = self.look()
        return only_nulls(partial(self._old_tables, folder), names) if self._has_types(folder) else ()

    def stage(self, batches: pa.RecordBatchReader) -> StagedLoad:
        folder = self.look()
        style, existing, schema = self._layout(folder, batches.schema)
        stored = values_in(partial(self._old_tables, folder))
        runs = groupby(evolving(style.stored(batches), schema, stored, self._write), itemgetter(0))
        parts = [self._writer(style, own).write_all(fitted(map(itemgetter(1), run), own)) for own, run in runs]
        return StagedLoad(existing, parts or [StagedRows(schema, [], 0, style)])

    def stage_parquet(self, incoming: pa.Schema, write: WriteParquet) -> StagedLoad | None:
        """Stage a file that the engine writes, if the rows need no fitting to the table."""
        style, existing, schema = self._layout(self.look(), incoming)
        staged = self._writer(style, schema).write_by_engine(write) if schema.equals(incoming) else None
        return StagedLoad(existing, [staged if staged.rows else replace(staged, files=[])]) if staged else None

    def _layout(self, folder: Folder, incoming: pa.Schema) -> tuple[FileStyle, pa.Schema | None, pa.Schema]:
        """Return the style of new files, the table's columns, and those with the new ones. Raises if it cannot load."""
        if self._write.mode is Mode.REPLACE:
            self._replaced(folder)
        style, existing = self._existing(folder)
        schema = extended(existing if self._has_types(folder) else None, style.stored_schema(incoming))
        self._partition_columns(schema)
        return style, existing, schema

    def arrange(self, folder: Folder, staged: Sequence[StagedLoad]) -> Load:
        """Settle the table's columns, and stage again each file that was written for other types."""
        style, existing = self._existing(folder)
        parts = [part for each in staged for part in each.parts]
        has_types, listing = self._has_types(folder), folder.listing(style.format)
        if any(part.style != style for part in parts) or (has_types and _is_outdated(staged, existing)):
            raise conflict(self.location)
        old = partial(self._old_tables, folder)
        new = cache(lambda number: staged_table(self._staging.storage, parts[number]))
        schema = existing
        for number, part in enumerate(parts):
            schema = extended(schema, part.schema)
            if has_types and retyped(schema, part.schema):
                earlier = partial(lambda end: chain(old(), map(new, range(end))), number)
                schema = evolved(schema, new(number), earlier, self._write)
        assert schema is not None
        replaces = self._write.mode is Mode.REPLACE
        before = replaced_columns(listing, schema, self._write) if replaces else existing
        outcome = outcome_of(self._write, sum(part.rows for part in parts), before, schema, exists=bool(folder.files))

        add, remove = [], self._replaced(folder) if replaces else []
        if existing and not is_readable_as(style.format, existing, schema):
            remove = self._checked([file.label for file in listing.files])
            for table in old():
                # Another program may have added a file with further columns.
                schema = extended(schema, style.stored_schema(table.columns))
                add += self._rewritten(table, style, schema)
        for number, part in enumerate(parts):
            stays = not has_types or is_readable_as(style.format, part.schema, schema)
            add += part.files if stays else self._rewritten(new(number), style, schema)
        partition_by = self._partition_columns(schema)
        # Where files have no header, only the state tells the columns of a table with no rows.
        has_header = not style.format.is_text or (style.format is CSV and style.header)
        if not add and has_header and (replaces or not folder.files):
            add = self._writer(style, schema).write_all([], "".join(folder_of(n, None) for n in partition_by)).files
        return Load(style, schema, partition_by, add, remove, outcome)

    def _has_types(self, folder: Folder) -> bool:
        """Whether the files that stay have types to fit to, which the text files of another program do not."""
        return self._write.mode is Mode.REPLACE or not self._style.format.is_text or all(map(is_part, folder.files))

    def _old_tables(self, folder: Folder) -> Iterator[FileTable]:
        """Look into the files that stay, one at a time: the first one often settles a question."""
        listing = folder.listing(self._style.format)
        for file in listing.files if self._write.mode is Mode.APPEND else ():
            yield inspect_table(replace(listing, files=(file,)), self._reading, sample=False)

    def _writer(self, style: FileStyle, schema: pa.Schema) -> StagingWriter:
        return StagingWriter(self.location, self._staging, style, schema, self._partition_columns(schema))

    def _rewritten(self, table: FileTable, style: FileStyle, schema: pa.Schema) -> list[tuple[str, str]]:
        return self._writer(style, schema).write_all(fitted(style.stored(table.rows(table.columns)), schema)).files

    def _existing(self, folder: Folder) -> tuple[FileStyle, pa.Schema | None]:
        """The style and the columns that added rows must keep to."""
        listing, own = folder.listing(self._style.format), folder.in_format(self._style.format)
        state = listing.state
        if self._write.mode is Mode.REPLACE or not (folder.files or state):
            return self._style, None
        if listing.format is not self._style.format or (folder.files and not own):
            message = f"{self.location} is a table in another format than {self._style.name}."
            raise RunError(Code.WRITE_FAILED, message, f"Set the catalog's `format` to the table's. {_REBUILD}")
        laid_out = state.partition_by if state else self._laid_out(max(own))
        if list(map(fold, laid_out)) != list(map(fold, self._write.partition_by)):
            was, now = (", ".join(names) or "nothing" for names in (laid_out, self._write.partition_by))
            message = f"{self.location} is partitioned by {was}, and this sink partitions by {now}."
            raise RunError(Code.WRITE_FAILED, message, f"Partition the sink as the table is. {_REBUILD}")
        if self._style.header != (state.header if state else True):
            message = f"{self.location} was not written with `header: {str(self._style.header).lower()}`."
            raise RunError(Code.WRITE_FAILED, message, f"Give the sink the table's `header`. {_REBUILD}")
        if state:
            return self._style.as_recorded(state), state.schema()
        table = inspect_table(
            listing, structs.replace(AS_TEXT, hive_partitioning=self._reading.hive_partitioning), sample=True
        )
        return self._style, self._style.stored_schema(table.columns)

    def _laid_out(self, name: str) -> tuple[str, ...]:
        """Return the partition columns that the path of a file shows."""
        return tuple(partitions_of(name))

    def _replaced(self, folder: Folder) -> list[str]:
        """What `replace` deletes: data files in the folder and its partitions, and never those of another table."""
        return self._checked([name for name in folder.files if is_part(name) or format_of(name) is self._style.format])

    def _checked(self, own: list[str]) -> list[str]:
        """Return the files to delete, unless one may belong to another table."""
        others = set(filter(self._is_foreign, {inner for name in own for inner in Path(name).parents[:-1]}))
        foreign = [name for name in own if others.intersection(Path(name).parents)]
        if foreign:
            message = f"{self.location} has data files in folders that are not its partitions: {abbreviated(foreign)}."
            raise RunError(Code.WRITE_FAILED, message, "They may be other tables. Move them, or name another table.")
        return own

    def _is_foreign(self, inner: Path) -> bool:
        return "=" not in inner.name or self._is_another_table(inner)

    def _is_another_table(self, inner: Path) -> bool:
        path = self._table / inner
        if not self._target.s3 and path.is_symlink():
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
                message = f"Column '{name}' is {type_name(kind)}, which a folder's name cannot hold."
                raise RunError(Code.LOSSY_WRITE, message, "Partition by text, a number, a date or a truth value.")
        names = tuple(dict.fromkeys(fields[fold(name)].name for name in self._write.partition_by))
        if len(names) == len(schema):
            raise RunError(Code.WRITE_FAILED, "Every column is a partition column.", "Leave one for the files to hold.")
        return names


def _is_outdated(staged: Sequence[StagedLoad], existing: pa.Schema | None) -> bool:
    """Whether another run has given a column a type that the staged rows were not fitted to."""
    for each in staged:
        news = pa.schema(field for field in existing or () if field not in list(each.fitted_to or ()))
        if any(retyped(news, part.schema) for part in each.parts):
            return True
    return False

"""Reads a sink's own files back, in the types of the rows that it is to get. Nothing is guessed."""

from collections.abc import Generator, Mapping
from contextlib import closing, suppress
from dataclasses import replace
from functools import cached_property

import pyarrow as pa

from headrace.connectors.datafiles.contents import Contents, Piece, Reading
from headrace.connectors.datafiles.types import as_text, conform, map_type, plain_type, settled_type
from headrace.connectors.filesystem.csv.blocks import TextFile
from headrace.connectors.filesystem.csv.layout import written_layout
from headrace.connectors.filesystem.formats import CSV
from headrace.connectors.filesystem.listing import FileTarget, Listing
from headrace.connectors.filesystem.options import ReaderOptions
from headrace.connectors.filesystem.partitions import partitions_of
from headrace.connectors.filesystem.restoring import from_json, restored
from headrace.connectors.filesystem.sink.style import FileStyle
from headrace.connectors.filesystem.source import FileSource
from headrace.connectors.filesystem.table import FileTable, TableFile, inspect_table, text_table, written_schema
from headrace.connectors.filesystem.writers import json_cells, json_type
from headrace.connectors.inference.values import MISFITS
from headrace.errors import Code, RunError
from headrace.sql.quoting import fold
from headrace.sql.type_names import type_name, with_type_names


class StoredFiles(FileSource):
    """The files that a sink had at one moment, as a source.

    A column has the type of the rows' column if it was written for that type, and else the one in which it is stored.
    Where no recorded type tells that, the values do, which takes a pass over them.
    """

    def __init__(self, target: FileTarget, listing: Listing, style: FileStyle, rows: pa.Schema) -> None:
        super().__init__(target, ReaderOptions(), ())
        self.listing, self.rows, self._style = listing, rows, style
        self._wanted = {fold(field.name): settled_type(plain_type(field.type)) for field in rows}

    def is_written_for_rows(self) -> bool:
        """Whether the table has the columns of the rows, in their order, each as it would be written now."""
        if self.listing.format is CSV and not (written_schema(self.listing) or self._has_own_header()):
            return False
        return bool(self._plain.columns.names == self.rows.names and self._types.keys() == self._wanted.keys())

    def _current(self, *, sample: bool) -> FileTable:
        table, types = self._plain, self._types
        members = (replace(each, contents=_RestoredContents(each.contents, types)) for each in table.members)
        return replace(table, schema=_retyped(table.columns, types), members=tuple(members), inferred={})

    @cached_property
    def _plain(self) -> FileTable:
        """The table in the types that it records, and with text where it records none."""
        if written_schema(self.listing):
            return inspect_table(self.listing, ReaderOptions(), sample=False)
        if not self.listing.files:
            return FileTable(self.listing, _retyped(self.rows, self._wanted), (), sampled=False, inferred={})
        if self.listing.format is CSV and not self._style.header:
            return text_table(self.listing, self._style.delimiter, self.rows.names)
        if self.listing.format.is_text:
            return text_table(self.listing, self._style.delimiter if self._has_own_header() else None)
        in_paths = {name: "VARCHAR" for file in self.listing.files for name in partitions_of(file.label)}
        return inspect_table(self.listing, ReaderOptions(types=in_paths), sample=False)

    @cached_property
    def _types(self) -> Mapping[str, pa.DataType]:
        """By folded name, the rows' type of each column that was written for it."""
        known, recorded = self.listing.format, written_schema(self.listing)
        found = {fold(field.name): field.type for field in recorded or self._plain.columns}
        types = {name: kind for name, kind in self._wanted.items() if name in found}
        has_types = bool(recorded) or not known.is_text
        if has_types:
            types = {name: kind for name, kind in types.items() if is_stored_as(known.stored_type(kind), found[name])}
        # Text may stand for any type that the format lacks, so only the values tell for which.
        unsure = {name: kind for name, kind in types.items() if not has_types or known.stored_type(kind) != kind}
        for member in self._plain.members if unsure else ():
            others = _misspelled(member, unsure, as_json=known is not CSV and not has_types)
            others |= set() if has_types else member.constants.keys()
            types = {name: kind for name, kind in types.items() if name not in others}
        return types

    def _has_own_header(self) -> bool:
        """Whether each file starts as this sink would start it, so that there is no layout to detect."""
        if self.listing.format is not CSV:
            return False
        # One name more than the rows have shows a file with further columns.
        names = None if self._style.header else [*self.rows.names, ""]
        with suppress(RunError):
            layouts = (written_layout(file, self._style.delimiter, names) for file in self.listing.files)
            return all(list(layout.names) == self.rows.names for layout in layouts)
        return False


class StoredCache:
    """Keeps a sink's last `StoredFiles`, so that the files are looked into once while they stay as they are."""

    def __init__(self, target: FileTarget, style: FileStyle) -> None:
        self._target, self._style = target, style
        self._last: StoredFiles | None = None

    def of(self, listing: Listing, rows: pa.Schema) -> StoredFiles:
        if self._last is None or (self._last.listing, self._last.rows) != (listing, rows):
            self._last = StoredFiles(self._target, listing, self._style, rows)
        return self._last


def is_stored_as(kind: pa.DataType | None, found: pa.DataType) -> bool:
    """Whether a column that is written as `kind` is `found` so. Parquet has no timestamps in seconds."""
    if kind is None:
        return False
    return found in (kind, map_type(kind, lambda leaf: pa.timestamp("ms") if leaf == pa.timestamp("s") else leaf))


def _retyped(schema: pa.Schema, types: Mapping[str, pa.DataType]) -> pa.Schema:
    return pa.schema((field.name, types.get(fold(field.name), field.type)) for field in schema)


def _misspelled(member: TableFile, types: Mapping[str, pa.DataType], *, as_json: bool) -> set[str]:
    """The folded names of those columns of a file that hold something which no value of their type is written as."""
    from headrace.connectors.filesystem.json.parsing import read_objects
    from headrace.connectors.filesystem.json.reader import JsonContents

    contents = member.contents
    own = pa.schema(field for field in contents.schema if fold(field.name) in types)
    if as_json and isinstance(contents, JsonContents):
        chunks = read_objects(TextFile(contents.file, None))
        columns = ((name, objects.member(contents.keys[name])) for objects in chunks for name in own.names)
    else:
        columns = ((name, batch[name]) for batch in member.rows(own) for name in own.names)
    is_spelled = _is_json_of if as_json else _is_written_for
    return {fold(name) for name, values in columns if not is_spelled(values.drop_null(), types[fold(name)])}


def _is_written_for(values: pa.Array, kind: pa.DataType) -> bool:
    with suppress(*MISFITS):
        again = conform(restored(values, kind), pa.field("", values.type), "the sink")
        return bool(as_text(again).equals(as_text(values)))
    return False


def _is_json_of(cells: pa.Array, kind: pa.DataType) -> bool:
    with suppress(*MISFITS):
        again = conform(from_json(cells, kind), pa.field("", json_type(kind)), "the sink")
        return bool(json_cells(again).equals(cells))
    return False


class _RestoredContents(Contents):
    """A file, with some columns in the types for which they were written."""

    def __init__(self, stored: Contents, types: Mapping[str, pa.DataType]) -> None:
        self._stored, self._types = stored, types
        self.file, self.rows, self.schema = stored.file, stored.rows, _retyped(stored.schema, types)

    def pieces(self, wanted: pa.Schema) -> list[Piece]:
        return self._stored.pieces(pa.schema(field for field in wanted if self._as_stored(field) == field))

    def read(self, reading: Reading) -> Generator[pa.RecordBatch, None, None]:
        schema = reading.schema
        with closing(self._stored.read(replace(reading, schema=pa.schema(map(self._as_stored, schema))))) as batches:
            for batch in batches:
                columns = list(map(self._restored, batch.columns, schema))
                yield pa.RecordBatch.from_arrays(columns, schema=schema) if columns else batch

    def _as_stored(self, field: pa.Field) -> pa.Field:
        return self._stored.schema.field(field.name) if fold(field.name) in self._types else field

    def _restored(self, values: pa.Array, field: pa.Field) -> pa.Array:
        try:
            return restored(values, field.type)
        except MISFITS as error:
            problem = f"is not {type_name(field.type)}: {with_type_names(error)}"
            message = f"Column '{field.name}' of {self.file.label} has a value that {problem}"
            raise RunError(Code.BAD_VALUE, message, "Rebuild the sink with --full-refresh.") from error

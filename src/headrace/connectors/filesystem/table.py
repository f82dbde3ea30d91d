"""Puts the files of a listing together as one table: its schema, and each file's share of it."""

from collections.abc import Collection, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cached_property
from itertools import chain

import pyarrow as pa
from msgspec import structs

from headrace.classes import dataclass
from headrace.connectors.datafiles.contents import Contents, Piece, Reading
from headrace.connectors.datafiles.types import by_name, conform, settled_type
from headrace.connectors.filesystem.bookkeeping import is_part
from headrace.connectors.filesystem.choice import file_columns
from headrace.connectors.filesystem.formats import MIXED
from headrace.connectors.filesystem.history import NO_HISTORY, TableHistory
from headrace.connectors.filesystem.listing import Listing, abbreviated
from headrace.connectors.filesystem.options import ReaderOptions
from headrace.connectors.filesystem.partitions import partition_columns, partitions_of
from headrace.connectors.inference.earlier import NOTHING_EARLIER
from headrace.contract import is_hidden, mark_hidden
from headrace.date_folders import FOLDER_DATE
from headrace.errors import Code, Diagnostic, RunError, warning
from headrace.filters.prune import Pruner, Statistics
from headrace.sql.quoting import fold

AS_TEXT = ReaderOptions(infer_types=False, header=True, keep_empty_rows=True)
"""Every value of a text file as it is written."""


@dataclass(frozen=True)
class TableFile:
    """One file of a table."""

    contents: Contents
    constants: Mapping[str, pa.Array]
    """Partition values and `__file_*`, by folded name. A column that the file has itself goes before them.

    Each is an array of one value: a scalar is pickled as a Python value, and Python has no 24:00:00 or infinite date.
    """

    @cached_property
    def _own_names(self) -> dict[str, str]:
        return {fold(name): name for name in self.contents.schema.names}

    def pieces(self, filtered: pa.Schema, may_match: Pruner) -> list[Piece]:
        """The pieces in which a row may pass a filter on the `filtered` columns."""
        own, others = self.divide(filtered)
        fixed = {name: Statistics.constant(value) for name, value in others.items()}
        if not may_match(fixed):
            return []
        names = {own_name: name for name in filtered.names if (own_name := self._own_names.get(fold(name)))}
        return [
            piece
            for piece in self.contents.pieces(own)
            if may_match(fixed | {names[name]: known for name, known in piece.statistics.items()})
        ]

    def statistics(self, field: pa.Field) -> list[Statistics]:
        """What is known of a column of the table in each piece."""
        own, others = self.divide(pa.schema([field]))
        if others:
            return [Statistics.constant(others[field.name])]
        return [piece.statistics.get(own.names[0], Statistics()) for piece in self.contents.pieces(own)]

    def read(self, reading: Reading) -> Generator[pa.RecordBatch, None, None]:
        """Read the columns of the table that `reading` names, which this file need not have."""
        own, others = self.divide(reading.schema)
        with closing(self.contents.read(replace(reading, schema=own))) as batches:
            for batch in batches:
                stored = iter(batch.columns)
                columns = [
                    pa.repeat(others[name], batch.num_rows) if name in others else next(stored)
                    for name in reading.schema.names
                ]
                yield pa.RecordBatch.from_arrays(columns, schema=reading.schema) if columns else batch

    def rows(self, schema: pa.Schema) -> Generator[pa.RecordBatch, None, None]:
        if pieces := [piece.index for piece in self.contents.pieces(pa.schema([]))]:
            yield from self.read(Reading(schema, pieces, ahead=False))

    def divide(self, schema: pa.Schema) -> tuple[pa.Schema, dict[str, pa.Scalar]]:
        """Return those of these columns that the file has, under its names for them, and the values of the others."""
        own, others = [], {}
        for field in schema:
            if name := self._own_names.get(fold(field.name)):
                own.append(field.with_name(name))
            else:
                values = self.constants.get(fold(field.name), pa.nulls(1))
                others[field.name] = conform(values, field, self.contents.file.label)[0]
        return pa.schema(own), others


@dataclass(frozen=True)
class FileTable:
    """The inspected files of a listing, and the schema that holds them all."""

    listing: Listing
    schema: pa.Schema
    members: tuple[TableFile, ...]
    sampled: bool
    inferred: Mapping[str, bool]
    """As `Source.inferred`."""
    history: TableHistory = NO_HISTORY

    @property
    def columns(self) -> pa.Schema:
        return pa.schema(field for field in self.schema if not is_hidden(field))

    def rows(self, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        """Stream some of the columns, one file after the other."""
        return chain.from_iterable(member.rows(schema) for member in self.members)

    def count_rows(self) -> int | None:
        """Return the number of rows, or None if those of some file were not counted."""
        counts = [member.contents.rows for member in self.members]
        return None if None in counts or self.listing.skipped else sum(filter(None, counts))

    def reads_like(self, settled: "FileTable") -> bool:
        """Whether what was planned and read with this table, from a sample, is what `settled` gives."""
        if not self.schema.equals(settled.schema) or self.inferred != settled.inferred:
            return False
        pairs = zip(self.members, settled.members, strict=True)
        # Files that have changed since the sample were examined in full before they were read.
        return self.listing != settled.listing or all(own.contents.reads_like(other.contents) for own, other in pairs)

    def warnings(self) -> list[Diagnostic]:
        """Return one warning of each kind, however many files give cause for it."""
        found = [each for member in self.members for each in member.contents.warnings]
        if self.listing.passed_over:
            is_unnamed = self.listing.format is MIXED or self.listing.is_empty
            wanted = "in a format of the table" if is_unnamed else self.listing.format.name
            message = f"Not read, as they are not {wanted}: {abbreviated(self.listing.passed_over)}."
            found.append(warning(Code.FILE_DETECTED, message, "To choose the files, use a glob or set `format`."))
        kinds: dict[str | None, list[Diagnostic]] = {}
        for each in found:
            kinds.setdefault(each.hint, []).append(each)
        return [
            replace(first, message=f"{first.message} There are {len(rest):,} more like it.") if rest else first
            for first, *rest in kinds.values()
        ]


def inspect_table(
    listing: Listing, options: ReaderOptions, history: TableHistory = NO_HISTORY, *, sample: bool
) -> FileTable:
    """Look into every file of a listing. The schema depends on all of them, and so never on a request."""
    state, written = listing.state, written_schema(listing)
    if state and written:
        kept = type(options)(
            hive_partitioning=options.hive_partitioning or not options.date_folder_partitions,
            types=options.types,
            infer_types=options.infer_types,
            date_folder_partitions=options.date_folder_partitions,
        )
        options, written = structs.replace(kept, delimiter=state.delimiter, header=state.header), state.file_schema()
    contents = listing.format.inspect(listing.files, options, written, sample, history.earlier)
    return _assembled(listing, contents, options, (), sample, history)


def settled_table(table: FileTable, options: ReaderOptions) -> FileTable:
    """Return a sampled table as `inspect_table` finds it with no sample. What its reads have seen is not read again."""
    settle = table.listing.format.settle
    if settle is None or written_schema(table.listing):
        return inspect_table(table.listing, options, table.history, sample=False)
    contents = settle([member.contents for member in table.members])
    return _assembled(table.listing, contents, options, (), False, table.history)


def text_table(listing: Listing, delimiter: str | None, names: Sequence[str] | None = None) -> FileTable:
    """Look into text files that record no types, and take every value as the text that it is.

    With a `delimiter`, they are CSV as a sink writes it. Without, their layout is detected. With `names`, they have
    no header.
    """
    in_paths = {name: "VARCHAR" for file in listing.files for name in partitions_of(file.label)}
    options = structs.replace(AS_TEXT, delimiter=delimiter, types=in_paths, header=names is None)
    # With `infer_types` off, a written schema says only that there is no layout to detect.
    written = pa.schema((name, pa.null()) for name in names or [""]) if delimiter else None
    contents = listing.format.inspect(listing.files, options, written, False, NOTHING_EARLIER)
    return _assembled(listing, contents, options, (), False, NO_HISTORY)


def with_text(table: FileTable, options: ReaderOptions, columns: Collection[str]) -> FileTable:
    """The same table, with some of its inferred columns as text. No file is looked into again."""
    names = set(map(fold, columns))
    if not names:
        return table
    contents = [member.contents.with_text(names) for member in table.members]
    return _assembled(table.listing, contents, options, names, table.sampled, table.history)


def has_rows(listing: Listing) -> bool:
    """Tell whether any file has a row, looking into as few as possible."""
    state = listing.state
    options = structs.replace(AS_TEXT, delimiter=state.delimiter, header=state.header) if state else AS_TEXT
    for file in reversed(listing.files):
        written = state.file_schema() if state and is_part(file.path) else None
        [contents] = listing.format.inspect([file], options if written else AS_TEXT, written, True, NOTHING_EARLIER)
        with closing(TableFile(contents, {}).rows(pa.schema([]))) as batches:
            if any(batch.num_rows for batch in batches):
                return True
    return False


def found_columns(listing: Listing) -> pa.Schema:
    """The columns of files that record no schema, as their first rows show them."""
    return inspect_table(listing, ReaderOptions(header=True), sample=True).columns


def written_schema(listing: Listing) -> pa.Schema | None:
    """The schema that a sink recorded, if it wrote all the files."""
    return listing.state.schema() if listing.state and all(is_part(file.path) for file in listing.files) else None


def _assembled(
    listing: Listing,
    contents: Sequence[Contents],
    options: ReaderOptions,
    texts: Collection[str],
    sample: bool,
    history: TableHistory,
) -> FileTable:
    files, state, written = listing.files, listing.state, written_schema(listing)
    declared = options.declared_types() | dict.fromkeys(texts, pa.string())

    has_history = history.is_binding or (bool(history.columns) and all(each.rows == 0 for each in contents))
    stored = list(state.schema() or ()) if state else []
    laid_out = {fold(name) for name in state.partition_by} if state else set()
    path_types = {fold(field.name): field.type for field in stored if fold(field.name) in laid_out} | declared
    path_types = {name: kind for name, kind in history.earlier.types.items() if kind == pa.string()} | path_types
    partitioned = options.hive_partitioning and any("=" in file.label for file in files)
    partitions = partition_columns([file.label for file in files], path_types) if partitioned else {}

    own = [field for each in contents for field in each.schema]
    if listing.format.is_text and not (written and options.infer_types):
        stored = [field if fold(field.name) in laid_out else field.with_type(pa.null()) for field in stored]
    in_all = set.intersection(*({fold(name) for name in each.schema.names} for each in contents)) if contents else set()
    in_paths = [pa.field(name, values.type) for name, values in partitions.items() if fold(name) not in in_all]
    merged = by_name([*stored, *own, *in_paths])
    if has_history or listing.format is MIXED:
        merged, contents = _matched([*stored, *in_paths], merged, contents, history if has_history else NO_HISTORY)
    fields = [pa.field(field.name, declared.get(fold(field.name), settled_type(field.type))) for field in merged]
    if not fields:
        message = f"There is no column in {abbreviated(file.label for file in files)}."
        if bad := next((row for each in contents for row in each.bad_rows()), None):
            message += f" Every row is bad, as line {bad.line} of {bad.file} is: {bad.reason}."
            raise RunError(Code.NO_TABLE, message, "Correct the rows, or name the columns in `types`.")
        raise RunError(Code.NO_TABLE, message, "A file needs at least its column names.")

    of_files, taken = file_columns(files), {fold(field.name) for field in fields}
    if options.date_folder_partitions:
        of_files[FOLDER_DATE] = pa.array([file.folder_date for file in files], pa.timestamp("us", "UTC"))
    for name, values in of_files.items():
        if name not in taken and name not in partitions:
            fields.append(mark_hidden(pa.field(name, values.type)))
    constants = {fold(name): values for name, values in (partitions | of_files).items()}
    by_file = ({name: pa.repeat(values[at], 1) for name, values in constants.items()} for at in range(len(contents)))
    moments = {fold(name) for name, values in partitions.items() if pa.types.is_timestamp(values.type)}
    is_standard = dict.fromkeys(moments - {*path_types, *in_all}, True)
    for name, standard in (found for each in contents for found in each.inferred().items()):
        is_standard[fold(name)] = standard and is_standard.get(fold(name), True)
    inferred = {field.name: is_standard[fold(field.name)] for field in fields if fold(field.name) in is_standard}
    return FileTable(listing, pa.schema(fields), tuple(map(TableFile, contents, by_file)), sample, inferred, history)


def _matched(
    others: Sequence[pa.Field], merged: Sequence[pa.Field], contents: Sequence[Contents], history: TableHistory
) -> tuple[list[pa.Field], list[Contents]]:
    """Return the columns and the contents of files whose types were not all settled together.

    A column with no value has no say, and one that comes to be text is read as it was typed.
    """
    telling = (
        field
        for each in contents
        for field, found in zip(each.schema, each.found(), strict=True)
        if found.type != pa.null()
    )
    types = {fold(field.name): field.type for field in by_name([*others, *telling])}
    types = {fold(field.name): pa.null() for field in history.columns} | types
    fields = history.merged([field.with_type(types.get(fold(field.name), field.type)) for field in merged])
    texts = {fold(field.name) for field in fields if field.type == pa.string()}
    typed = ({fold(field.name) for field in each.schema if field.type != pa.string()} for each in contents)
    return fields, [
        each.with_text(texts & names) if texts & names else each for each, names in zip(contents, typed, strict=True)
    ]

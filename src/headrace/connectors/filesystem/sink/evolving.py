"""Applies the rule for schema changes to tables of files."""

from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cache
from itertools import chain

import pyarrow as pa
from pyarrow.fs import FileSystem

from headrace.connectors.datafiles.contents import DataFile
from headrace.connectors.evolution import StoredValues, evolved_type, refuse_changes, schema_changes
from headrace.connectors.filesystem.formats import Format
from headrace.connectors.filesystem.listing import Listing
from headrace.connectors.filesystem.options import ReaderOptions
from headrace.connectors.filesystem.partitions import partition_columns, partitions_of
from headrace.connectors.filesystem.sink.stored import is_stored_as
from headrace.connectors.filesystem.sink.writing import StagedRows, extended
from headrace.connectors.filesystem.table import AS_TEXT, FileTable, TableFile, inspect_table, written_schema
from headrace.connectors.inference.earlier import NOTHING_EARLIER
from headrace.contract import Mode, Outcome, Write
from headrace.errors import Code, RunError
from headrace.sql.quoting import fold

_DAMAGED = (Code.BAD_FILE, Code.BAD_VALUE, Code.NO_TABLE, Code.OVER_LIMIT)

Tables = Callable[[], Iterable[FileTable]]
"""Looks into files. It is called only if a decision needs their values."""


def values_in(tables: Tables) -> Callable[[str], StoredValues]:
    """Return the stored values of each column, by its folded name."""
    return cache(lambda name: StoredValues(lambda: _column(tables(), name)))


def only_nulls(tables: Tables, names: Collection[str]) -> list[str]:
    """Return those of the columns that have no value."""
    stored = values_in(tables)
    return [name for name in names if stored(fold(name)).are_blank(pa.null())]


def evolving(
    batches: Iterable[pa.RecordBatch], schema: pa.Schema, stored: Callable[[str], StoredValues], write: Write
) -> Iterator[tuple[pa.Schema, pa.RecordBatch]]:
    """Yield each batch after the table's `schema` as the rows so far need it.

    A column keeps its type if no other would do either, so that fitting the rows to it fails.
    """
    places = {fold(name): place for place, name in enumerate(schema.names)}
    for batch in batches:
        for name, values in zip(map(fold, batch.schema.names), batch.columns, strict=True):
            field = schema.field(places[name])
            # A table that may not change takes whatever fits, even as the first value of a column.
            kind = None if write.evolves else evolved_type(field.type, values, stored(name).declared())
            kind = evolved_type(field.type, values, stored(name)) if kind is None else kind
            if kind not in (None, field.type):
                schema = schema.set(places[name], field.with_type(kind))
        yield schema, batch


def evolved(schema: pa.Schema, new: FileTable, earlier: Tables, write: Write) -> pa.Schema:
    """Return the `schema` of the `earlier` rows as the `new` ones need it. Only columns of another type are read."""
    schema = extended(schema, new.columns)
    unlike = pa.schema(retyped(schema, new.columns))
    for needed, _ in evolving(new.rows(unlike) if unlike else (), schema, values_in(earlier), write):
        schema = needed
    return schema


def retyped(before: pa.Schema, after: pa.Schema) -> list[pa.Field]:
    """Return the columns of `after` that `before` has in another type."""
    types = {fold(field.name): field.type for field in before}
    return [field for field in after if types.get(fold(field.name), field.type) != field.type]


def is_readable_as(known: Format, before: pa.Schema, after: pa.Schema) -> bool:
    """Whether files that were written for `before` can stay in a table of `after`, for other programs too.

    Those take a column's type from the first file or rows. Only in text are whole numbers of any width alike.
    """
    changed = (*retyped(before, after), *retyped(after, before))
    return all(known.is_text and pa.types.is_integer(field.type) for field in changed)


def staged_table(storage: FileSystem, staged: StagedRows) -> FileTable:
    """Look into staged files, which have no name that tells their format or their partition."""
    known, types = staged.style.format, {fold(field.name): field.type for field in staged.schema}
    sizes = (found.size for found in storage.get_file_info([path for path, _ in staged.files]))
    files = [
        DataFile(storage, path, "the rows", size, compression=staged.style.compression)
        for (path, _), size in zip(staged.files, sizes, strict=True)
    ]
    laid_out = {name for _, inner in staged.files for name in partitions_of(inner)}
    in_files = pa.schema(field for field in staged.schema if field.name not in laid_out)
    options = ReaderOptions(delimiter=staged.style.delimiter, header=staged.style.header)
    contents = known.inspect(files, options, in_files, False, NOTHING_EARLIER)
    in_paths = ({fold(name): v for name, v in partition_columns([inner], types).items()} for _, inner in staged.files)
    return FileTable(Listing(known, tuple(files)), staged.schema, tuple(map(TableFile, contents, in_paths)), False, {})


def replaced_columns(listing: Listing, after: pa.Schema, write: Write) -> pa.Schema | None:
    """Return the columns of a table that `replace` is to give those of `after`; None if there is no table.

    A column whose type is recorded nowhere is taken to have the new one, or to be text if it is dropped.
    """
    if (recorded := written_schema(listing)) or not listing.files:
        return recorded
    try:
        table = inspect_table(listing, AS_TEXT, sample=not listing.format.is_text)
    except RunError as error:
        # `replace` is the way to mend damaged files, which have no columns to report.
        if write.evolves and error.diagnostics[0].code in _DAMAGED:
            return None
        raise
    own = () if listing.format.is_text else (name for each in table.members for name in each.contents.schema.names)
    typed, new = set(map(fold, own)), {fold(field.name): field.type for field in after}

    def type_of(field: pa.Field) -> pa.DataType:
        kind = new.get(fold(field.name), field.type)
        return kind if fold(field.name) not in typed or is_stored_as(kind, field.type) else field.type

    return pa.schema((field.name, type_of(field)) for field in table.columns)


def outcome_of(write: Write, rows: int, before: pa.Schema | None, after: pa.Schema, *, exists: bool) -> Outcome:
    """Return what a commit of so many rows will do. Raises if it changes columns that must stay."""
    changes = schema_changes(before, after) if before else ()
    if not write.evolves:
        refuse_changes(changes)
    return Outcome(rows, 0, None if exists and write.mode is Mode.REPLACE else 0, changes)


def _column(tables: Iterable[FileTable], name: str) -> Iterator[pa.Array]:
    reads = (table.rows(pa.schema([field])) for table in tables for field in table.columns if fold(field.name) == name)
    return (batch.column(0) for batch in chain.from_iterable(reads))

"""What a sink reads of the files that are there."""

from collections.abc import Generator, Iterable
from contextlib import closing

import pyarrow as pa
from msgspec import structs

from headrace.connectors.datafiles.contents import Reading
from headrace.connectors.filesystem.bookkeeping import is_part
from headrace.connectors.filesystem.listing import Listing
from headrace.connectors.filesystem.options import ReaderOptions
from headrace.connectors.filesystem.table import FileTable, TableFile, inspect_table
from headrace.contract import is_hidden

AS_TEXT = ReaderOptions(infer_types=False, header=True, keep_empty_rows=True)
"""Every value of a text file as it is written."""


def columns_of(table: FileTable) -> pa.Schema:
    return pa.schema(field for field in table.schema if not is_hidden(field))


def rows_of(members: Iterable[TableFile], schema: pa.Schema) -> Generator[pa.RecordBatch, None, None]:
    for member in members:
        if pieces := [piece.index for piece in member.contents.pieces(pa.schema([]))]:
            yield from member.read(Reading(schema, pieces, ahead=False))


def has_rows(listing: Listing) -> bool:
    """Tell whether any file has a row, looking into as few as possible."""
    options = structs.replace(AS_TEXT, delimiter=listing.state and listing.state.delimiter)
    for file in reversed(listing.files):
        written = listing.state.schema() if listing.state and is_part(file.path) else None
        [contents] = listing.format.inspect([file], options if written else AS_TEXT, written, True)
        with closing(rows_of([TableFile(contents, {})], pa.schema([]))) as batches:
            if any(batch.num_rows for batch in batches):
                return True
    return False


def found_columns(listing: Listing) -> pa.Schema:
    """The columns of files that record no schema, as their first rows show them."""
    return columns_of(inspect_table(listing, ReaderOptions(header=True), sample=True))

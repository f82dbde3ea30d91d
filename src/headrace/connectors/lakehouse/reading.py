"""Chooses the files of a table that a filter needs, and reads one of them as rows of the table."""

from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing
from itertools import accumulate

import pyarrow as pa
import pyarrow.compute as pc

from headrace.connectors.datafiles.contents import Piece, Reading
from headrace.connectors.datafiles.parquet import ParquetContents
from headrace.connectors.datafiles.types import plain_type
from headrace.connectors.lakehouse.columns import can_be_found, find, in_file_terms, in_table_terms, plain_schema
from headrace.connectors.lakehouse.table import LiveFile, TableVersion, unsupported
from headrace.contract import rows_only
from headrace.errors import Code, RunError
from headrace.filters import TRUE, Filter, columns_of
from headrace.filters.prune import Statistics, pruner_of


def files_for(head: TableVersion, tree: Filter) -> list[LiveFile]:
    """The files in which a row may pass, by the table's records alone."""
    assert head.layout is not None
    names = columns_of(tree)
    columns = [field for field in head.layout.schema if field.name in names and not pa.types.is_nested(field.type)]
    may_match = pruner_of(tree)

    def known(place: int, file: LiveFile) -> dict[str, Statistics]:
        return {
            field.name: Statistics.constant(file.constants[field.name])
            if field.name in file.constants
            else head.statistics(place, field)
            for field in columns
        }

    return [file for place, file in enumerate(head.files) if file.rows != 0 and may_match(known(place, file))]


def read_file(
    file: LiveFile,
    fields: Sequence[pa.Field],
    tree: Filter = TRUE,
    count_bytes: Callable[[int], None] = lambda _: None,
    *,
    ahead: bool = True,
) -> Generator[pa.RecordBatch, None, None]:
    """The rows that are not deleted, as `plain_schema(fields)`. `tree`, on those fields, only skips row groups."""
    contents = _open(file)
    stored = _stored_fields(contents, [field for field in fields if field.name not in file.constants])
    constants = {
        field.name: file.constants.get(field.name, pa.scalar(None, plain_type(field.type)))
        for field in fields
        if field.name not in stored
    }
    pieces = _pieces(contents, stored, constants, tree)
    kept = None if file.deleted is None else _kept(contents, file.deleted(), pieces)
    schema = plain_schema(fields)
    reading = Reading(pa.schema(stored.values()), [piece.index for piece in pieces], count_bytes, ahead)
    done = 0
    with closing(contents.read(reading)) as batches:
        for batch in batches:
            count = batch.num_rows
            if kept is not None:
                mask, done = kept.slice(done, count), done + count
                batch, count = batch.filter(mask), mask.true_count
            columns = [
                in_table_terms(batch[stored[field.name].name], field.type)
                if field.name in stored
                else pa.repeat(constants[field.name], count)
                for field in fields
            ]
            if count:
                yield pa.RecordBatch.from_arrays(columns, schema=schema) if columns else rows_only(count)


def _open(file: LiveFile) -> ParquetContents:
    data = file.data
    if file.obstacle:
        raise unsupported(data.label, file.obstacle, "Rewrite the table's data files with the engine that wrote them.")
    try:
        # A lakehouse timestamp has microseconds, so there is no need to look for the unit of INT96 values.
        return ParquetContents(data, sample=True)
    except RunError as error:
        if isinstance(error.__cause__, FileNotFoundError):
            hint = "If the table was vacuumed during the run, run again. Otherwise restore the file."
            raise RunError(Code.READ_FAILED, f"{data.label} is part of the table, but is gone.", hint) from error
        raise


def _stored_fields(contents: ParquetContents, fields: Sequence[pa.Field]) -> dict[str, pa.Field]:
    """What to ask of the file for each column that it has."""
    own = list(contents.stored_schema)
    found = {}
    for field in fields:
        if not can_be_found(field, contents.stored_schema):
            message = f"{contents.file.label} has no field ids, and the table no name mapping for '{field.name}'."
            raise RunError(Code.BAD_FILE, message, "Set the table property schema.name-mapping.default.")
        if (place := find(field, own)) is not None:
            found[field.name] = pa.field(contents.schema.field(place).name, in_file_terms(field.type, own[place].type))
    return found


def _pieces(
    contents: ParquetContents, stored: Mapping[str, pa.Field], constants: Mapping[str, pa.Scalar], tree: Filter
) -> list[Piece]:
    names = columns_of(tree)
    tested = {field.name: name for name, field in stored.items() if name in names}
    fixed = {name: Statistics.constant(value) for name, value in constants.items() if name in names}
    may_match = pruner_of(tree)
    return [
        piece
        for piece in contents.pieces(pa.schema([stored[name] for name in tested.values()]))
        if may_match(fixed | {tested[own]: known for own, known in piece.statistics.items()})
    ]


def _kept(contents: ParquetContents, deleted: pa.Array, chosen: Sequence[Piece]) -> pa.Array:
    """For each row of the chosen pieces, whether it still counts."""
    pieces = contents.pieces(pa.schema([]))
    starts = dict(zip((p.index for p in pieces), accumulate((p.rows for p in pieces), initial=0), strict=False))
    positions = (pa.arange(starts[piece.index], starts[piece.index] + piece.rows) for piece in chosen)
    return pa.chunked_array([pc.invert(pc.is_in(own, deleted)) for own in positions], pa.bool_()).combine_chunks()

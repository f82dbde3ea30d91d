"""Chooses the files of a table that a filter needs, and reads one of them as rows of the table.

A file may be older than the names of the columns: they are found by field id where it has ids, and else by name.
"""

import json
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing
from itertools import accumulate

import pyarrow as pa
import pyarrow.compute as pc

from headrace.connectors.datafiles.contents import Piece, Reading
from headrace.connectors.datafiles.parquet import ParquetContents
from headrace.connectors.datafiles.types import as_text, plain_type
from headrace.connectors.lakehouse.failures import unsupported
from headrace.connectors.lakehouse.table import STORED_NAMES, LiveFile, TableVersion, field_id, plain_schema
from headrace.contract import rows_only
from headrace.errors import Code, RunError
from headrace.filters import TRUE, Filter, columns_of
from headrace.filters.prune import Statistics, pruner_of
from headrace.sql.quoting import fold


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
                _in_table_terms(batch[stored[field.name].name], field.type)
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
    has_ids = any(field_id(field) is not None for field in own)
    found = {}
    for field in fields:
        if not has_ids and field_id(field) is not None and STORED_NAMES not in field.metadata:
            message = f"{contents.file.label} has no field ids, and the table no name mapping for '{field.name}'."
            raise RunError(Code.BAD_FILE, message, "Set the table property schema.name-mapping.default.")
        if (place := _find(field, own)) is not None:
            found[field.name] = pa.field(contents.schema.field(place).name, _in_file_terms(field.type, own[place].type))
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


def _find(field: pa.Field, stored: Sequence[pa.Field]) -> int | None:
    """The place of `field` among a file's fields."""
    numbers = [field_id(own) for own in stored]
    if (number := field_id(field)) is not None and any(own is not None for own in numbers):
        return numbers.index(number) if number in numbers else None
    noted = (field.metadata or {}).get(STORED_NAMES)
    names = set(map(fold, json.loads(noted) if noted else [field.name]))
    return next((place for place, own in enumerate(stored) if fold(own.name) in names), None)


def _in_file_terms(kind: pa.DataType, stored: pa.DataType) -> pa.DataType:
    """The plain form of `kind`, with the members of its structs named as the file names them."""
    if pa.types.is_struct(kind) and pa.types.is_struct(stored):
        members = []
        for member in kind:
            if (place := _find(member, list(stored))) is None:
                # The file may have the same name for a member that was dropped.
                members.append((f"\n{member.name}", plain_type(member.type)))
            else:
                members.append((stored[place].name, _in_file_terms(member.type, stored[place].type)))
        return pa.struct(members)
    if pa.types.is_map(kind) and pa.types.is_map(stored):
        return pa.map_(_in_file_terms(kind.key_type, stored.key_type), _in_file_terms(kind.item_type, stored.item_type))
    if pa.types.is_list(kind) and hasattr(stored, "value_field"):
        return pa.list_(_in_file_terms(kind.value_type, stored.value_type))
    if kind == pa.uuid() and stored == pa.binary(16):
        return pa.binary()
    return plain_type(kind)


def _in_table_terms(values: pa.Array, kind: pa.DataType) -> pa.Array:
    """Values that were read as `_in_file_terms` of `kind`, in its plain form."""
    plain = plain_type(kind)
    if values.type == plain:
        return values
    nulls = values.is_null() if values.null_count else None
    if pa.types.is_struct(kind):
        members = [_in_table_terms(own, member.type) for own, member in zip(values.flatten(), kind, strict=True)]
        return pa.StructArray.from_arrays(members, fields=list(plain), mask=nulls)
    if kind == pa.uuid():
        return as_text(pa.ExtensionArray.from_storage(kind, values.cast(kind.storage_type)))
    whole = pa.concat_arrays([values])
    if pa.types.is_map(kind):
        keys, items = _in_table_terms(whole.keys, kind.key_type), _in_table_terms(whole.items, kind.item_type)
        return pa.MapArray.from_arrays(whole.offsets, keys, items, type=plain, mask=nulls)
    return pa.ListArray.from_arrays(whole.offsets, _in_table_terms(whole.values, kind.value_type), plain, mask=nulls)

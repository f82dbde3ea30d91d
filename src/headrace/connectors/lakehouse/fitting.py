"""Decides which columns and partitions a table has after a write, and brings rows into that form without loss."""

from collections.abc import Iterable, Mapping

import pyarrow as pa

from headrace.connectors.datafiles.types import conform, map_type, plain_type, settled_type
from headrace.connectors.lakehouse.table import Partition, TableLayout, TableVersion
from headrace.connectors.lossless import cast_exactly, fitted_schema
from headrace.contract import Mode, Write
from headrace.errors import Code, RunError, suggest
from headrace.sql.quoting import fold
from headrace.sql.type_names import type_name

EMPTYING = (Mode.REPLACE, Mode.TRUNCATE_INSERT)

_NEAREST = {
    pa.uint8(): pa.int16(),
    pa.uint16(): pa.int32(),
    pa.uint32(): pa.int64(),
    pa.uint64(): pa.decimal128(20, 0),
    pa.month_day_nano_interval(): pa.string(),
}


def stored_schema(head: TableVersion, incoming: pa.Schema) -> pa.Schema:
    """The incoming columns, in the nearest types that the format has."""

    def nearest(kind: pa.DataType) -> pa.DataType:
        if pa.types.is_timestamp(kind):
            return pa.timestamp("us", kind.tz)
        kind = _NEAREST.get(kind, kind)
        return head.nearest_types.get(kind, kind)

    names = [fold(name) for name in incoming.names]
    for field in incoming:
        if names.count(fold(field.name)) > 1:
            raise RunError(Code.DUPLICATE_COLUMN, f"Two columns are named '{field.name}'.", "Rename one.")
        if pa.types.is_union(field.type):
            raise _unstorable(field, "A lakehouse table has no such type")
    return pa.schema((field.name, map_type(settled_type(plain_type(field.type)), nearest)) for field in incoming)


def layout_after(head: TableVersion, rows: pa.Schema, write: Write, kinds: Mapping[str, pa.DataType]) -> TableLayout:
    """Return the table's layout after a write of `rows`, a `stored_schema`. `kinds` are new types of its columns."""
    old = head.layout if head.layout and head.exists else None
    if old is None or write.mode == Mode.REPLACE:
        schema = _replacing(head, rows, old.schema if old else ())
    else:
        added = [field for field in fitted_schema(rows, old.schema) if field.name not in old.schema.names]
        retyped = [_as_strict(pa.field(own.name, kinds[own.name]), own) for own in old.schema if own.name in kinds]
        fields = [*old.schema, *head.identify([*added, *retyped])]
        schema = pa.schema({field.name: field for field in fields}.values())
    wanted = tuple(_partition(field) for field in named(write.partition_by, schema))
    return TableLayout(schema, _partitions_of(_remaining(old, schema), wanted, write) if old else wanted)


def named(names: Iterable[str], fields: Iterable[pa.Field]) -> list[pa.Field]:
    known = {fold(field.name): field for field in fields}
    for name in names:
        if fold(name) not in known:
            hint = suggest(name, (field.name for field in known.values()))
            raise RunError(Code.UNKNOWN_COLUMN, f"The rows have no column '{name}'.", hint)
    return [known[key] for key in dict.fromkeys(map(fold, names))]


def in_stored_types(batch: pa.RecordBatch, rows: pa.Schema) -> pa.RecordBatch:
    """Convert a batch to its `stored_schema`."""
    return pa.RecordBatch.from_arrays(list(map(_stored, batch.columns, rows)), schema=rows)


def fitted(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """Convert a batch in stored types to a plain `schema` that has all its columns. The others are NULL."""
    if batch.schema == schema:
        return batch
    given = dict(zip(fitted_schema(batch.schema, schema).names, batch.columns, strict=True))
    columns = [cast_exactly(given.get(field.name, pa.nulls(len(batch))), field) for field in schema]
    return pa.RecordBatch.from_arrays(columns, schema=schema)


def _replacing(head: TableVersion, rows: pa.Schema, old: Iterable[pa.Field]) -> pa.Schema:
    """The columns of `rows`. Each is the table's own if it has that type, and otherwise keeps the table's NOT NULL."""
    known = {fold(field.name): field for field in old}
    same = {
        field.name: own.with_name(field.name)
        for field in rows
        if (own := known.get(fold(field.name))) is not None and plain_type(own.type) == field.type
    }
    others = [_as_strict(field, known.get(fold(field.name))) for field in rows if field.name not in same]
    new = iter(head.identify(others))
    return pa.schema(same[field.name] if field.name in same else next(new) for field in rows)


def _as_strict(field: pa.Field, old: pa.Field | None) -> pa.Field:
    """`field`, which forbids NULL wherever `old` does."""
    if old is None:
        return field
    kind, was = field.type, old.type
    if pa.types.is_struct(kind) and pa.types.is_struct(was):
        members = {fold(member.name): member for member in was}
        kind = pa.struct(_as_strict(member, members.get(fold(member.name))) for member in kind)
    elif pa.types.is_map(kind) and pa.types.is_map(was):
        kind = pa.map_(_as_strict(kind.key_field, was.key_field), _as_strict(kind.item_field, was.item_field))
    elif pa.types.is_list(kind) and pa.types.is_list(was):
        kind = pa.list_(_as_strict(kind.value_field, was.value_field))
    return pa.field(field.name, kind, old.nullable)


def is_ordered(kind: pa.DataType) -> bool:
    return not (pa.types.is_nested(kind) or pa.types.is_floating(kind) or pa.types.is_binary(kind))


def _partition(field: pa.Field) -> Partition:
    if not is_ordered(field.type):
        message = f"The column '{field.name}' is {type_name(field.type)}, which cannot partition a table."
        raise RunError(Code.UNSUPPORTED, message, "Partition by text, a whole number, a decimal, a date or a time.")
    return Partition(field.name, field.name)


def _remaining(old: TableLayout, schema: pa.Schema) -> tuple[Partition, ...]:
    """The table's partitions, but for those whose column is dropped."""
    fields = {fold(field.name): field for field in schema}
    remaining = []
    for own in old.partitions:
        if (field := fields.get(fold(own.column))) is not None:
            if own.transform == "identity" and field.type != old.schema.field(own.column).type:
                _partition(field)
            remaining.append(Partition(field.name if own.name == own.column else own.name, field.name, own.transform))
        elif own.column not in old.schema.names and fold(own.column.partition(".")[0]) in fields:
            remaining.append(own)
    return tuple(remaining)


def _partitions_of(old: tuple[Partition, ...], wanted: tuple[Partition, ...], write: Write) -> tuple[Partition, ...]:
    """Return the table's partitions, or the wanted ones if the write empties it."""
    present, asked = ([partition.column for partition in some] for some in (old, wanted))
    if not wanted or sorted(present) == sorted(asked):
        return old
    if write.mode in EMPTYING:
        return wanted
    message = f"The table is partitioned by {', '.join(present) or 'nothing'}, and not by {', '.join(asked)}."
    raise RunError(Code.WRITE_FAILED, message, "Name no partitions, or rebuild the sink with --full-refresh.")


def _stored(values: pa.Array, field: pa.Field) -> pa.Array:
    try:
        return conform(values, field, "the rows")
    except RunError as error:
        reason = f"The table's nearest type, {type_name(field.type)}, would change a value"
        raise _unstorable(field.with_type(values.type), reason) from error


def _unstorable(field: pa.Field, reason: str) -> RunError:
    message = f"Column '{field.name}' is {type_name(field.type)}. {reason}."
    return RunError(Code.LOSSY_WRITE, message, "Cast it in the pipeline, for instance to VARCHAR or TIMESTAMP.")

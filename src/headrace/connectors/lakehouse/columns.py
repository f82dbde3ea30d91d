"""Finds a table's columns in a data file, which may be older than their names.

The fields of a `TableLayout`, nested ones too, say how: by a field id where the file has ids, and else by name.
"""

import json
from collections.abc import Iterable, Sequence

import pyarrow as pa

from headrace.connectors.datafiles.types import as_text, plain_type
from headrace.sql.quoting import fold

_ID = b"PARQUET:field_id"
_NAMES = b"headrace.stored_names"


def stored_as(field: pa.Field, *, number: int | None = None, names: Sequence[str] = ()) -> pa.Field:
    """`field`, which files hold under the id `number`, or under one of `names`."""
    notes = {} if number is None else {_ID: str(number)}
    return field.with_metadata(notes | ({_NAMES: json.dumps(list(names))} if names else {}))


def field_id(field: pa.Field) -> int | None:
    number = (field.metadata or {}).get(_ID)
    return None if number is None else int(number)


def plain_schema(fields: Iterable[pa.Field]) -> pa.Schema:
    return pa.schema((field.name, plain_type(field.type)) for field in fields)


def identity(field: pa.Field) -> tuple[object, ...]:
    """Equal for two fields if a file written for one serves the other."""
    inner = (identity(field.type.field(index))[2:] for index in range(field.type.num_fields))
    return field.name, field.type, field_id(field), *inner


def can_be_found(field: pa.Field, stored: pa.Schema) -> bool:
    """A column that has only an id cannot be told apart in a file that has none."""
    return field_id(field) is None or _NAMES in field.metadata or any(field_id(own) is not None for own in stored)


def find(field: pa.Field, stored: Sequence[pa.Field]) -> int | None:
    """The place of `field` among a file's fields."""
    numbers = [field_id(own) for own in stored]
    if (number := field_id(field)) is not None and any(own is not None for own in numbers):
        return numbers.index(number) if number in numbers else None
    noted = (field.metadata or {}).get(_NAMES)
    names = set(map(fold, json.loads(noted) if noted else [field.name]))
    return next((place for place, own in enumerate(stored) if fold(own.name) in names), None)


def in_file_terms(kind: pa.DataType, stored: pa.DataType) -> pa.DataType:
    """The plain form of `kind`, with the members of its structs named as the file names them."""
    if pa.types.is_struct(kind) and pa.types.is_struct(stored):
        members = []
        for member in kind:
            if (place := find(member, list(stored))) is None:
                # The file may have the same name for a member that was dropped.
                members.append((f"\n{member.name}", plain_type(member.type)))
            else:
                members.append((stored[place].name, in_file_terms(member.type, stored[place].type)))
        return pa.struct(members)
    if pa.types.is_map(kind) and pa.types.is_map(stored):
        return pa.map_(in_file_terms(kind.key_type, stored.key_type), in_file_terms(kind.item_type, stored.item_type))
    if pa.types.is_list(kind) and hasattr(stored, "value_field"):
        return pa.list_(in_file_terms(kind.value_type, stored.value_type))
    if kind == pa.uuid() and stored == pa.binary(16):
        return pa.binary()
    return plain_type(kind)


def in_table_terms(values: pa.Array, kind: pa.DataType) -> pa.Array:
    """Values that were read as `in_file_terms` of `kind`, in its plain form."""
    plain = plain_type(kind)
    if values.type == plain:
        return values
    nulls = values.is_null() if values.null_count else None
    if pa.types.is_struct(kind):
        members = [in_table_terms(own, member.type) for own, member in zip(values.flatten(), kind, strict=True)]
        return pa.StructArray.from_arrays(members, fields=list(plain), mask=nulls)
    if kind == pa.uuid():
        return as_text(pa.ExtensionArray.from_storage(kind, values.cast(kind.storage_type)))
    whole = pa.concat_arrays([values])
    if pa.types.is_map(kind):
        keys, items = in_table_terms(whole.keys, kind.key_type), in_table_terms(whole.items, kind.item_type)
        return pa.MapArray.from_arrays(whole.offsets, keys, items, type=plain, mask=nulls)
    return pa.ListArray.from_arrays(whole.offsets, in_table_terms(whole.values, kind.value_type), plain, mask=nulls)

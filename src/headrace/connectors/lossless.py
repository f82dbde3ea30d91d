"""Fits rows to the columns that a sink already has, or refuses: no value changes on the way."""

from collections.abc import Collection

import pyarrow as pa
import pyarrow.compute as pc

from headrace.errors import Code, RunError
from headrace.sql.database import cursor
from headrace.sql.quoting import fold
from headrace.sql.type_names import type_name, with_type_names

_CAST_ERRORS = (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError)
_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType)


def fitted_schema(incoming: pa.Schema, existing: pa.Schema) -> pa.Schema:
    """The incoming columns in their order: under the sink's name and type where it has them, else as they are."""
    known = {fold(field.name): field for field in existing} | {field.name: field for field in existing}
    return pa.schema([known.get(field.name, known.get(fold(field.name), field)) for field in incoming])


def fit(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """Cast `batch`, column by column, to a schema from `fitted_schema`."""
    columns = [cast_exactly(column, field) for column, field in zip(batch.columns, schema, strict=True)]
    return pa.RecordBatch.from_arrays(columns, schema=schema)


def cast_exactly(values: pa.Array, field: pa.Field) -> pa.Array:
    """Cast, or raise LOSSY_WRITE unless casting back gives the same values.

    The fields of a struct go by name, and those that the values lack are NULL. So are all for an empty object.
    As text, a struct, a map or a list is JSON.
    """
    try:
        return _exactly(values, field.type)
    except _CAST_ERRORS as error:
        raise _lossy(values, field, with_type_names(error)) from error


def members(values: pa.Array) -> dict[str, pa.Array]:
    """The fields of structs by name, the items of lists, or the keys and items of maps. Other values have none."""
    if pa.types.is_struct(values.type):
        return dict(zip(values.type.names, values.flatten(), strict=True))
    if pa.types.is_map(values.type):
        return dict(zip(("key", "item"), _entries(values).flatten().flatten(), strict=True))
    return {"item": values.flatten()} if is_list(values.type) else {}


def named_like(name: str, names: Collection[str]) -> str | None:
    """`name` as it is spelled among `names`, if it is there."""
    return name if name in names else next((own for own in names if fold(own) == fold(name)), None)


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, _LISTS) and not pa.types.is_map(kind)


def are_empty_objects(values: pa.Array) -> bool:
    """Whether each is NULL, the text `{}` or an empty map, as which an object that never had a key is read."""
    if pa.types.is_map(values.type):
        return not len(_entries(values).flatten())
    is_text = values.type in (pa.string(), pa.large_string())
    return is_text and pc.all(pc.equal(values, "{}"), min_count=0).as_py()


def json_texts(values: pa.Array) -> pa.Array:
    """Nested values as DuckDB's `to_json` spells them, which keeps every digit."""
    with cursor() as connection:
        rows = connection.from_arrow(pa.table({"v": values}))
        return rows.select("CAST(to_json(v) AS VARCHAR)").to_arrow_table().column(0).combine_chunks()


def _exactly(values: pa.Array, target: pa.DataType) -> pa.Array:
    kind = values.type
    if kind == target:
        return values
    if values.null_count == len(values):
        return pa.nulls(len(values), target)
    if pa.types.is_struct(target) and (pa.types.is_struct(kind) or are_empty_objects(values)):
        return _as_structs(values, target)
    if pa.types.is_map(target) and are_empty_objects(values):
        return pc.if_else(values.is_null(), pa.scalar(None, target), pa.scalar([], target))
    if target == pa.string() and (pa.types.is_struct(kind) or pa.types.is_map(kind) or is_list(kind)):
        return json_texts(values)
    if pa.types.is_map(target) and pa.types.is_map(kind):
        keys, items = map(_exactly, members(values).values(), (target.key_type, target.item_type))
        return pa.MapArray.from_arrays(_offsets(_entries(values)), keys, items, mask=values.is_null()).cast(target)
    if is_list(target) and is_list(kind):
        items = _exactly(values.flatten(), target.value_type)
        return pa.ListArray.from_arrays(_offsets(values), items, mask=values.is_null()).cast(target)
    cast = _cast(values, target)
    back = _cast(cast, kind)
    if pa.types.is_nested(kind):
        changed = values[:0] if values.equals(back) else values
    else:
        differs = pc.not_equal(values, back)
        changed = values.filter(pc.and_not(differs, pc.is_nan(values)) if pa.types.is_floating(kind) else differs)
    if len(changed):
        raise pa.ArrowInvalid(f"{changed[0]} would change")
    return cast


def _as_structs(values: pa.Array, target: pa.StructType) -> pa.Array:
    given: dict[str, pa.Array] = {}
    for name, inner in members(values).items():
        if inner.null_count < len(inner):
            if (own := named_like(name, target.names)) is None or own in given:
                raise pa.ArrowInvalid(f"it has no field '{name}'")
            given[own] = inner
    children = [_exactly(given.get(field.name, pa.nulls(len(values))), field.type) for field in target]
    if any(child.null_count > values.null_count and not f.nullable for child, f in zip(children, target, strict=True)):
        raise pa.ArrowInvalid("one of its fields takes no NULL")
    return pa.StructArray.from_arrays(children, fields=list(target), mask=values.is_null())


def _entries(maps: pa.Array) -> pa.Array:
    return maps.cast(pa.list_(maps.type.field(0)))


def _offsets(lists: pa.Array) -> pa.Array:
    lengths = pc.list_value_length(lists).fill_null(0).cast(pa.int32())
    return pa.concat_arrays([pa.array([0], pa.int32()), pc.cumulative_sum_checked(lengths)])


def _cast(values: pa.Array, target: pa.DataType) -> pa.Array:
    kinds = (values.type, target)
    if any(map(pa.types.is_decimal, kinds)) and any(pa.types.is_floating(k) or pa.types.is_integer(k) for k in kinds):
        if pa.types.is_integer(target):
            return values.cast(target)
        # Through text, 0.1 stays 0.1, and an integer needs room only for its own digits.
        return values.cast(pa.string()).cast(target)
    return values.cast(target)


def _lossy(values: pa.Array, field: pa.Field, detail: str) -> RunError:
    stored, given = type_name(field.type), type_name(values.type)
    outline = f"The sink's column '{field.name}' is {stored}, and cannot hold these {given} values"
    hint = "Cast the column in the pipeline, widen it in the sink, or rebuild the sink with --full-refresh."
    return RunError(Code.LOSSY_WRITE, f"{outline}: {detail}.", hint).outlined(f"{outline}.")

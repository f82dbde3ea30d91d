"""Converts stored values to the types that a pipeline gives, and tells which of them do not convert exactly."""

import json
from collections.abc import Callable
from decimal import Decimal
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from headrace.connectors.database.text import parse
from headrace.connectors.datafiles.types import as_text, is_number, through_duckdb
from headrace.connectors.evolution import plain_type_name
from headrace.sql.quoting import fold


class Converted(NamedTuple):
    """Values in another type, and a mask of those that it cannot hold as they are. These have become NULL."""

    values: pa.Array
    unfit: pa.Array


def converted(values: pa.Array, kind: pa.DataType) -> Converted:
    """Convert each value that stays the same in `kind`: 2.0 and '2' are the integer 2, and 1.5 and 'abc' are none."""
    if values.type == kind:
        return Converted(values, pa.repeat(False, len(values)))
    found = pa.nulls(len(values), kind) if values.null_count == len(values) else _exact_or_null(values, kind)
    return Converted(found, pc.and_(values.is_valid(), found.is_null()))


def normalized(values: pa.Array) -> pa.Array:
    """Return the values with no sign on a zero, and with the keys of each map in one order."""
    kind = values.type
    if types.is_floating(kind):
        return pc.add(values, pa.scalar(0, kind))
    if types.is_struct(kind):
        fields = list(map(normalized, values.flatten()))
        return pa.StructArray.from_arrays(fields, fields=list(kind), mask=values.is_null())
    if not (types.is_list(kind) or types.is_map(kind)):
        return values
    values = pa.concat_arrays([values])
    if types.is_list(kind):
        return pa.ListArray.from_arrays(values.offsets, normalized(values.values), type=kind, mask=values.is_null())
    keys, items = normalized(values.keys), normalized(values.items)
    entries = pa.table(
        {"map": pa.ListArray.from_arrays(values.offsets, keys).value_parent_indices(), "key": as_text(keys)}
    )
    order = pc.sort_indices(entries, [("map", "ascending"), ("key", "ascending")])
    return pa.MapArray.from_arrays(
        values.offsets, keys.take(order), items.take(order), type=kind, mask=values.is_null()
    )


def _exact_or_null(values: pa.Array, kind: pa.DataType) -> pa.Array:
    both = (values.type, kind)
    if types.is_string(kind):
        return as_text(values)
    if types.is_string(values.type):
        return _parsed(values, kind)
    if all(map(types.is_struct, both)):
        return _structs(values, kind)
    if all(map(types.is_list, both)) or all(map(types.is_map, both)):
        return _lists(pa.concat_arrays([values]), kind)
    if any(map(types.is_nested, both)) or types.is_null(kind):
        return pa.nulls(len(values), kind)
    if any(map(types.is_decimal, both)) and any(map(types.is_floating, both)):
        # Through text, 0.1 stays 0.1.
        return _parsed(as_text(values), kind)
    cast = "TRY(cast_to_type(v, model))"
    return _evaluated(f"CASE WHEN TRY(cast_to_type({cast}, v)) = v THEN {cast} END", values, kind)


def _evaluated(expression: str, values: pa.Array, kind: pa.DataType) -> pa.Array:
    """Evaluate SQL over `v`, the values, and `model`, a NULL of the result's type."""
    return through_duckdb(expression, v=values, model=pa.nulls(len(values), kind)).cast(kind)


def _without(values: pa.Array, unfit: pa.Array) -> pa.Array:
    return values.take(pc.if_else(unfit, None, pa.arange(0, len(values)))) if unfit.true_count else values


def _structs(values: pa.Array, kind: pa.DataType) -> pa.Array:
    """Convert structs field by field. A field that `kind` lacks must be NULL."""
    own = dict(zip(map(fold, values.type.names), values.flatten(), strict=True))
    fields = [converted(own.pop(fold(field.name), pa.nulls(len(values))), field.type) for field in kind]
    absent = values.is_null()
    for unfit in (*(field.unfit for field in fields), *(other.is_valid() for other in own.values())):
        absent = pc.or_(absent, unfit)
    return pa.StructArray.from_arrays([field.values for field in fields], fields=list(kind), mask=absent)


def _lists(values: pa.Array, kind: pa.DataType) -> pa.Array:
    """Convert lists or maps item by item. `values` is no slice."""
    if types.is_map(kind):
        keys, items = converted(values.keys, kind.key_type), converted(values.items, kind.item_type)
        if keys.unfit.true_count:
            # A map can have no NULL key, so those maps go first.
            return _lists(_without(values, _any_within(keys.unfit, values.offsets)), kind)
        found = pa.MapArray.from_arrays(values.offsets, keys.values, items.values, type=kind, mask=values.is_null())
    else:
        items = converted(values.values, kind.value_type)
        found = pa.ListArray.from_arrays(values.offsets, items.values, type=kind, mask=values.is_null())
    return _without(found, _any_within(items.unfit, values.offsets))


def _any_within(mask: pa.Array, offsets: pa.Array) -> pa.Array:
    """Return, for each list, whether the mask is true for one of its items."""
    before = pa.concat_arrays([pa.array([0]), pc.cumulative_sum(mask.cast(pa.int64()))]).take(offsets)
    return pc.not_equal(before[1:], before[:-1])


def _parsed(texts: pa.Array, kind: pa.DataType) -> pa.Array:
    """Read texts. DuckDB's cast rounds and cuts, so a text that is not its value's own spelling is looked at again."""
    if types.is_null(kind):
        return pa.nulls(len(texts))
    # Only TRY_CAST takes an object that lacks a field of the struct.
    nested = f"TRY_CAST(TRY_CAST(v AS JSON) AS {plain_type_name(kind)})"
    values = _evaluated(nested if types.is_nested(kind) else "TRY(cast_to_type(v, model))", texts, kind)
    spelled = as_text(values)
    doubted = pc.not_equal(texts, spelled).fill_null(False)
    if not doubted.true_count:
        return values
    differ = _differ(texts.filter(doubted), spelled.filter(doubted), kind)
    return _without(values, pc.replace_with_mask(doubted, doubted, differ))


def _differ(texts: pa.Array, spelled: pa.Array, kind: pa.DataType) -> pa.Array:
    """Return whether each text means another value than the one beside it."""
    meaning: Callable[[str], object]
    if types.is_nested(kind):
        meaning = _json
    elif is_number(kind):
        meaning = _number
    elif types.is_interval(kind) or types.is_binary(kind):
        return pa.repeat(False, len(texts))
    else:
        try:
            return pc.not_equal(parse(texts, kind), parse(spelled, kind))
        except ValueError:
            meaning = lambda text: parse(pa.array([text]), kind)  # noqa: E731

    def differs(text: str, other: str) -> bool:
        try:
            return meaning(text) != meaning(other)
        except (ValueError, ArithmeticError):
            return True

    return pa.array(map(differs, texts.to_pylist(), spelled.to_pylist()), pa.bool_())


def _number(text: str) -> Decimal | str:
    number = Decimal(text)
    return "NaN" if number.is_nan() else number


def _json(text: str) -> object:
    """Read JSON with all its digits. A key whose value is null counts as absent, as it does in a struct."""
    return json.loads(
        text,
        parse_float=Decimal,
        parse_constant=str,
        object_pairs_hook=lambda pairs: {key: value for key, value in pairs if value is not None},
    )

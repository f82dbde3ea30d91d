"""The plain types that sources return, and the way from a file's own types to them, or to text, without loss."""

from collections.abc import Callable, Iterable

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from headrace.connectors.lossless import cast_exactly, json_texts
from headrace.errors import Code, RunError
from headrace.sql.database import cursor
from headrace.sql.quoting import fold
from headrace.sql.type_names import type_name

MOST_DIGITS = 38

_UNITS = ["s", "ms", "us", "ns"]
_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType)
_INTEGER_DIGITS = {8: 3, 16: 5, 32: 10, 64: 20}
_PLAIN = {
    pa.large_string(): pa.string(),
    pa.string_view(): pa.string(),
    pa.large_binary(): pa.binary(),
    pa.binary_view(): pa.binary(),
    pa.float16(): pa.float32(),
    pa.date64(): pa.date32(),
    pa.time32("s"): pa.time64("us"),
    pa.time32("ms"): pa.time64("us"),
}
_FIRST_DAY, _END_DAY = -719_162, 2_932_897
"""The years 1 to 9999, in days from 1970."""

_TICKS_A_DAY = {"s": 86_400, "ms": 86_400 * 10**3, "us": 86_400 * 10**6, "ns": 86_400 * 10**9}


def map_type(kind: pa.DataType, change: Callable[[pa.DataType], pa.DataType]) -> pa.DataType:
    """Change the types inside lists, maps and structs, or else the type itself. Field metadata is dropped."""
    if types.is_map(kind):
        return pa.map_(map_type(kind.key_type, change), map_type(kind.item_type, change))
    if isinstance(kind, _LISTS):
        return pa.list_(map_type(kind.value_type, change))
    if types.is_struct(kind):
        return pa.struct([(field.name, map_type(field.type, change)) for field in kind])
    return change(kind)


def plain_type(kind: pa.DataType) -> pa.DataType:
    """The type that holds the same values, and that DuckDB takes as it is. `pa.null()` stays: see `settled_type`."""
    return map_type(kind, _plain_leaf)


def _plain_leaf(kind: pa.DataType) -> pa.DataType:
    if isinstance(kind, pa.BaseExtensionType):
        special = {"arrow.uuid": pa.string(), "arrow.bool8": pa.bool_()}
        return special.get(kind.extension_name, plain_type(kind.storage_type))
    if types.is_dictionary(kind):
        return plain_type(kind.value_type)
    if types.is_decimal(kind):
        return _decimal(kind.precision - kind.scale, max(kind.scale, 0))
    if types.is_timestamp(kind) and kind.tz:
        return pa.timestamp("ns" if kind.unit == "ns" else "us", "UTC")
    if types.is_duration(kind):
        return pa.month_day_nano_interval()
    return pa.binary() if types.is_fixed_size_binary(kind) else _PLAIN.get(kind, kind)


def settled_type(kind: pa.DataType) -> pa.DataType:
    """Give a column that no file has a type for the one that DuckDB gives to NULL."""
    return map_type(kind, lambda leaf: pa.int32() if types.is_null(leaf) else leaf)


def widen(one: pa.DataType, other: pa.DataType) -> pa.DataType:
    """The plain type that holds the values of both. Where there is no better one, it is text."""
    both = (one, other)
    if one == other or types.is_null(other):
        return one
    if types.is_null(one):
        return other
    if all(map(is_number, both)):
        return _wider_number(one, other)
    if all(types.is_timestamp(kind) or types.is_date(kind) for kind in both):
        unit = max((getattr(kind, "unit", "us") for kind in both), key=_UNITS.index)
        return plain_type(pa.timestamp(unit, getattr(one, "tz", None) or getattr(other, "tz", None)))
    if all(map(types.is_time, both)):
        return pa.time64("ns")
    if set(both) == {pa.string(), pa.binary()}:
        return pa.binary()
    if all(map(types.is_list, both)):
        return pa.list_(widen(one.value_type, other.value_type))
    if all(map(types.is_map, both)):
        return pa.map_(widen(one.key_type, other.key_type), widen(one.item_type, other.item_type))
    if all(map(types.is_struct, both)):
        return pa.struct(by_name([*one, *other], key=str))
    return pa.string()


def by_name(fields: Iterable[pa.Field], key: Callable[[str], str] = fold) -> list[pa.Field]:
    """One field for each name, in the order and the spelling of its first appearance, wide enough for all."""
    found: dict[str, pa.Field] = {}
    for field in fields:
        first = found.setdefault(key(field.name), field)
        if first.type != field.type:
            found[key(field.name)] = first.with_type(widen(first.type, field.type))
    return list(found.values())


def distinct_names(names: Iterable[str]) -> list[str]:
    """Number the names that repeat, and those that are empty, as DuckDB does."""
    taken: dict[str, str] = {}
    for position, given in enumerate(names):
        name = base = given or f"column{position}"
        copies = 0
        while fold(name) in taken:
            copies += 1
            name = f"{base}_{copies}"
        taken[fold(name)] = name
    return list(taken.values())


def is_number(kind: pa.DataType) -> bool:
    return bool(types.is_integer(kind) or types.is_decimal(kind) or types.is_floating(kind))


def _wider_number(*both: pa.DataType) -> pa.DataType:
    if any(map(types.is_floating, both)):
        return pa.float64()
    if all(map(types.is_unsigned_integer, both)):
        return max(both, key=lambda kind: kind.bit_width)
    if all(map(types.is_integer, both)):
        bits = max(kind.bit_width * (2 if types.is_unsigned_integer(kind) else 1) for kind in both)
        if bits <= 64:
            return pa.type_for_alias(f"int{bits}")
    whole = (own.precision - own.scale if types.is_decimal(own) else _INTEGER_DIGITS[own.bit_width] for own in both)
    return _decimal(max(whole), max(getattr(kind, "scale", 0) for kind in both))


def _decimal(whole: int, scale: int) -> pa.DataType:
    return pa.decimal128(whole + scale, scale) if whole + scale <= MOST_DIGITS else pa.string()


def conform(values: pa.Array, field: pa.Field, file: str) -> pa.Array:
    """A column of `file` in the type of `field`, or a BAD_VALUE error if a value would change."""
    try:
        return _convert(values, field.type)
    except (pa.ArrowException, RunError) as error:
        column = f"Column '{field.name}' of {file} is {type_name(values.type)}"
        hint = f"Read it as text, with `types: {{{field.name}: VARCHAR}}` under `options`."
        message = f"{column}, and has a value that {type_name(field.type)} cannot hold exactly."
        raise RunError(Code.BAD_VALUE, message, hint) from error


def _convert(values: pa.Array, target: pa.DataType) -> pa.Array:
    kind = values.type
    if kind == target:
        return values
    if values.null_count == len(values):
        return pa.nulls(len(values), target)
    if isinstance(kind, pa.BaseExtensionType):
        return _convert(as_text(values) if kind.extension_name == "arrow.uuid" else values.storage, target)
    if types.is_nested(kind) and types.is_nested(target):
        return convert_nested(values, target)
    if types.is_duration(kind) and types.is_string(target):
        return pc.binary_join_element_wise(values.cast(pa.int64()).cast(target), kind.unit, " ")
    if types.is_duration(kind):
        return _convert(through_duckdb("v", v=values.cast(pa.duration("us"))), target)
    plain = plain_type(kind)
    if types.is_dictionary(kind):
        # Arrow cannot decode a dictionary of views, which is what Polars makes of a categorical.
        return _convert(_convert(values.dictionary, plain).take(values.indices), target)
    if kind != plain:
        return _convert(convert_nested(values, plain) if types.is_nested(plain) else values.cast(plain), target)
    if types.is_string(target):
        return as_text(values)
    return cast_exactly(values, pa.field("", target))


def convert_nested(
    values: pa.Array, target: pa.DataType, convert: Callable[[pa.Array, pa.DataType], pa.Array] = _convert
) -> pa.Array:
    """Convert the values inside lists, maps or structs. A field that the structs lack is NULL."""
    nulls = pc.is_null(values) if values.null_count else None
    if types.is_struct(target) and types.is_struct(values.type):
        own = dict(zip(values.type.names, values.flatten(), strict=True))
        children = [convert(own.get(field.name, pa.nulls(len(values))), field.type) for field in target]
        return pa.StructArray.from_arrays(children, fields=list(target), mask=nulls)
    if types.is_map(target) and types.is_map(values.type):
        whole = pa.concat_arrays([values])
        keys, items = convert(whole.keys, target.key_type), convert(whole.items, target.item_type)
        return pa.MapArray.from_arrays(whole.offsets, keys, items, type=target, mask=nulls)
    lengths = pc.list_value_length(values).fill_null(0).cast(pa.int32())
    offsets = pa.concat_arrays([pa.array([0], pa.int32()), pc.cumulative_sum_checked(lengths)])
    return pa.ListArray.from_arrays(offsets, convert(values.flatten(), target.value_type), type=target, mask=nulls)


def as_text(values: pa.Array) -> pa.Array:
    """Spell values as text that DuckDB casts back to the same values. Nested values become JSON."""
    kind = values.type
    if types.is_floating(kind):
        # 1.0 keeps its point, so that it is not taken for an integer.
        text = values.cast(pa.string())
        is_whole = pc.ascii_is_decimal(pc.ascii_ltrim(text, "-"))
        return pc.if_else(is_whole, pc.binary_join_element_wise(text, ".0", ""), text)
    if types.is_nested(kind):
        return json_texts(values)
    if not _arrow_spells(values):
        return through_duckdb("CAST(v AS VARCHAR)", v=values)
    if types.is_timestamp(kind) and kind.tz:
        return pc.binary_join_element_wise(as_text(values.cast(pa.timestamp(kind.unit))), "+00", "")
    text = values.cast(pa.string())
    if getattr(kind, "unit", "s") != "s":
        return pc.ascii_rtrim(pc.ascii_rtrim(text, "0"), ".")
    return text


def through_duckdb(expression: str, **columns: pa.Array) -> pa.Array:
    """Evaluate SQL over arrays, for the rare conversions that Arrow has no kernel for."""
    with cursor() as connection:
        result = connection.from_arrow(pa.table(columns)).select(expression).to_arrow_table()
    return result.column(0).combine_chunks()


def _arrow_spells(values: pa.Array) -> bool:
    """Whether Arrow spells these as DuckDB does. It fails on small decimals, infinite dates and 24:00:00."""
    kind = values.type
    if types.is_decimal(kind):
        return bool(kind.scale <= 6 or kind.precision > 38)
    if types.is_date32(kind):
        return _within(values.view(pa.int32()), _FIRST_DAY, _END_DAY)
    if types.is_timestamp(kind):
        day = _TICKS_A_DAY[kind.unit]
        return _within(values.view(pa.int64()), max(_FIRST_DAY * day, 2 - 2**63), min(_END_DAY * day, 2**63 - 1))
    if types.is_time64(kind):
        return _within(values.view(pa.int64()), 0, _TICKS_A_DAY[kind.unit])
    return any(test(kind) for test in (types.is_string, types.is_integer, types.is_boolean, types.is_null))


def _within(numbers: pa.Array, start: int, end: int) -> bool:
    low, high = pc.min_max(numbers).as_py().values()
    return low is None or (start <= low and high < end)

"""Builds Arrow data of a given schema from rows. A value that does not fit is an error that shows it."""

from datetime import date, datetime, timedelta
from itertools import accumulate, chain
from typing import Any

import pyarrow as pa

from headrace.connectors.database.text import parse
from headrace.connectors.records.values import Rows, as_text, plain
from headrace.contract import rows_only
from headrace.errors import Code, RunError
from headrace.secrets import redact

_MISFITS = (ValueError, OverflowError, RecursionError, pa.ArrowException)
_NATIVE = {
    bool: pa.types.is_boolean,
    int: pa.types.is_integer,
    float: pa.types.is_float64,
    str: pa.types.is_string,
    bytes: pa.types.is_binary,
    date: pa.types.is_date32,
    datetime: lambda kind: pa.types.is_timestamp(kind) and kind.unit == "us",
    timedelta: pa.types.is_duration,
}
"""Where Arrow's own conversion is exact. Elsewhere it may cut a value silently, as it does 2.75 in an integer."""


def to_batch(rows: Rows, schema: pa.Schema, hint: str = "Declare a type that holds it.") -> pa.RecordBatch:
    """Build the columns of `schema` from rows. `hint` says what to do about a value that does not fit."""
    columns = [_column([row.get(field.name) for row in rows], field, hint) for field in schema]
    return pa.RecordBatch.from_arrays(columns, schema=schema) if columns else rows_only(len(rows))


def _column(values: list[Any], field: pa.Field, hint: str) -> pa.Array:
    try:
        return _array(values, field.type)
    except _MISFITS as error:
        shown = redact(repr(next((value for value in values if not _fits(value, field.type)), "")))[:80]
        message = f"The column '{field.name}' is read as {field.type}, which cannot hold its value {shown}."
        raise RunError(Code.BAD_VALUE, message, hint) from error


def _fits(value: Any, kind: pa.DataType) -> bool:
    try:
        _array([value], kind)
    except _MISFITS:
        return False
    return True


def _array(values: list[Any], kind: pa.DataType) -> pa.Array:
    values, kinds = plain(values)
    if not kinds:
        return pa.nulls(len(values), kind)
    if len(kinds) == 1 and (is_native := _NATIVE.get(next(iter(kinds)))) and is_native(kind):
        return pa.array(values, kind)
    if pa.types.is_nested(kind):
        return _nested(values, kinds, kind)
    if pa.types.is_binary(kind) or (kinds & {list, dict} and not pa.types.is_string(kind)):
        raise ValueError("another kind of value")
    return parse(pa.array([None if value is None else as_text(value) for value in values], pa.string()), kind)


def _nested(values: list[Any], kinds: set[type], kind: pa.DataType) -> pa.Array:
    if kinds != {list if pa.types.is_list(kind) else dict}:
        raise ValueError("another kind of value")
    missing = pa.array([value is None for value in values], pa.bool_())
    filled = [value or {} for value in values]
    if pa.types.is_struct(kind):
        if not set(kind.names).issuperset(chain.from_iterable(filled)):
            raise ValueError("a key that the type lacks")
        fields = [_array([value.get(field.name) for value in filled], field.type) for field in kind]
        return pa.StructArray.from_arrays(fields, fields=list(kind), mask=missing)
    offsets = pa.array(accumulate(map(len, filled), initial=0), pa.int32())
    if pa.types.is_map(kind):
        keys = _array(list(chain.from_iterable(filled)), kind.key_type)
        items = _array([item for value in filled for item in value.values()], kind.item_type)
        return pa.MapArray.from_arrays(offsets, keys, items, kind, mask=missing)
    items = _array(list(chain.from_iterable(filled)), kind.value_type)
    return pa.ListArray.from_arrays(offsets, items, kind, mask=missing)

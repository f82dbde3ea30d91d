"""The values of a table in a form that compares across types, and is shown as it would be written."""

import json
import math
from contextlib import suppress
from dataclasses import field
from datetime import UTC, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from typing import Any, Literal

import duckdb
import pyarrow as pa

from headrace.classes import dataclass
from headrace.run.offline.inline_rows import ISO_TIME
from headrace.spec.offline.model import Leeway
from headrace.sql.database import cursor
from headrace.sql.quoting import quote_text

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_ABSOLUTE, _RELATIVE = Decimal("1e-9"), Decimal("1e-6")
"""The tolerances of floating-point numbers, unless a test states others."""


@dataclass(frozen=True)
class Value:
    """One value. Those of different kinds are never equal."""

    kind: Literal["null", "boolean", "number", "not finite", "text", "instant", "list", "object", "other"]
    value: Any
    shown: str = field(compare=False)
    is_float: bool = field(default=False, compare=False)


NULL = Value("null", None, "NULL")


def values_of(column: pa.ChunkedArray, like: pa.DataType) -> list[Value]:
    """Return the values of a column. Text is read as the type `like`, if YAML has no other way to write that."""
    return [_value(scalar, like) for scalar in column]


def _value(scalar: pa.Scalar, like: pa.DataType | None) -> Value:
    kind = scalar.type
    if not scalar.is_valid:
        return NULL
    if pa.types.is_dictionary(kind):
        return _value(scalar.value, like)
    if pa.types.is_timestamp(kind):
        return Value("instant", scalar.value * _NANOSECONDS[kind.unit], scalar.cast(pa.string()).as_py())
    if pa.types.is_date(kind):
        days = scalar.cast(pa.date32()).value
        return Value("instant", days * 86_400 * 10**9, scalar.cast(pa.string()).as_py())
    if pa.types.is_struct(kind) or pa.types.is_map(kind):
        return _object(scalar, like)
    if pa.types.is_nested(kind):
        items = tuple(_value(item, getattr(like, "value_type", None)) for item in scalar.values)
        return Value("list", items, f"[{', '.join(item.shown for item in items)}]")
    value = scalar.as_py()
    if isinstance(value, bool):
        return Value("boolean", value, str(value).lower())
    if isinstance(value, float) and not math.isfinite(value):
        return Value("not finite", str(value), str(value))
    if isinstance(value, int | float | Decimal):
        return Value("number", Decimal(str(value)), str(value), isinstance(value, float))
    if isinstance(value, pa.MonthDayNano):
        return Value("other", value, f"{value.months} months {value.days} days {value.nanoseconds / 1e9:f} seconds")
    return _from_text(value, like) if isinstance(value, str) else Value("other", value, str(value))


def _object(scalar: pa.Scalar, like: pa.DataType | None) -> Value:
    """Return a struct or a map. A field that is NULL equals one that is left out, as a column does."""
    if pa.types.is_map(scalar.type):
        members = [(str(pair[0].as_py()), pair[1]) for pair in scalar.values]
    else:
        members = [(name, member) for name, member in scalar.items() if member.is_valid]
    types = {found.name: found.type for found in like} if like and pa.types.is_struct(like) else {}
    found = {name: _value(member, types.get(name, getattr(like, "item_type", None))) for name, member in members}
    shown = ", ".join(f"{name}: {member.shown}" for name, member in found.items())
    return Value("object", tuple((name, found[name]) for name in sorted(found)), f"{{{shown}}}")


def _from_text(text: str, like: pa.DataType | None) -> Value:
    with suppress(ValueError, duckdb.ConversionException):
        if like and (pa.types.is_timestamp(like) or pa.types.is_date(like)) and (found := ISO_TIME.fullmatch(text)):
            moment = datetime.fromisoformat(text).replace(microsecond=0)
            seconds = (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // timedelta(seconds=1)
            return Value("instant", (seconds + Fraction(found["fraction"] or 0)) * 10**9, text)
        if like and pa.types.is_time(like):
            return Value("other", time.fromisoformat(text), text)
        if like and pa.types.is_interval(like):
            with cursor() as connection:
                parsed = connection.sql(f"SELECT CAST({quote_text(text)} AS INTERVAL)").to_arrow_table()
            return Value("other", parsed[0][0].as_py(), text)
        if like and (pa.types.is_binary(like) or pa.types.is_large_binary(like)):
            return Value("other", text.encode(), text)
    return Value("text", text, json.dumps(text, ensure_ascii=False))


def may_differ(kind: pa.DataType, leeway: Leeway) -> bool:
    """Whether `is_close` can take unequal values of a column with this actual type."""
    if pa.types.is_nested(kind):
        return any(may_differ(kind.field(position).type, leeway) for position in range(kind.num_fields))
    if pa.types.is_integer(kind) or pa.types.is_decimal(kind):
        return bool(leeway.absolute or leeway.relative)
    return bool(pa.types.is_floating(kind) or (leeway.nanoseconds and pa.types.is_timestamp(kind)))


def is_close(actual: Value, expected: Value, leeway: Leeway) -> bool:
    """Whether two values are equal within the tolerances.

    Only a floating-point result has tolerances that the test does not state. Two whole numbers must be equal.
    """
    if actual == expected or actual.kind != expected.kind:
        return actual == expected
    if actual.kind == "number":
        absolute, relative = leeway.absolute, leeway.relative
        if actual.is_float:
            absolute = _ABSOLUTE if absolute is None else absolute
            relative = _RELATIVE if relative is None else relative
        elif actual.shown.lstrip("-").isdigit() and expected.value == expected.value.to_integral_value():
            return False
        wanted = Fraction(expected.value)
        return abs(Fraction(actual.value) - wanted) <= max(
            Fraction(absolute or 0), Fraction(relative or 0) * abs(wanted)
        )
    if actual.kind == "instant":
        return bool(abs(actual.value - expected.value) <= leeway.nanoseconds)
    if actual.kind not in ("list", "object") or len(actual.value) != len(expected.value):
        return False
    pairs = zip(actual.value, expected.value, strict=True)
    if actual.kind == "list":
        return all(is_close(one, other, leeway) for one, other in pairs)
    return all(one[0] == other[0] and is_close(one[1], other[1], leeway) for one, other in pairs)

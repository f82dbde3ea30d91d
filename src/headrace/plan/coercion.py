"""Restates a comparison in the column's own type, so that no storage has to imitate DuckDB's casts or calendar.

smallint_col < 100000               becomes    smallint_col <= 32767
int_col > 1.5                       becomes    int_col > 1
real_col = 1e-1                     becomes    false: no REAL, widened to DOUBLE, is that number
year(ts) = 2025                     becomes    ts >= '2025-01-01' AND ts < '2026-01-01'
CAST(ts AS DATE) <= '2025-03-31'    becomes    ts < '2025-04-01'

Law: a calendar period never decreases as the column grows, and each is one half-open range of it, in UTC.
"""

import math
import struct
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction

import pyarrow as pa
import pyarrow.compute as pc

from headrace.filters import FALSE, Compare, Filter, In, IsNull, Leaf, Operator
from headrace.sql.column_refs import Subject
from headrace.sql.logic import all_of, any_of
from headrace.sql.predicates import Predicate, Test
from headrace.sql.type_names import type_name
from headrace.state.arrow import tick
from headrace.state.marks import DAY, NANOSECONDS, Mark

_FIRST_DAY, _LAST_DAY = -719_162, 2_932_896  # 0001-01-01 and 9999-12-31
_FLOAT32_MAX = 3.4028234663852886e38
_MONTHS = {"year": 12, "quarter": 3, "month": 1}


class Untranslatable(Exception):
    """A test cannot be restated as a filter. The message is the reason, for `explain`."""


def is_comparable(kind: pa.DataType) -> bool:
    types = pa.types
    is_simple = types.is_boolean(kind) or types.is_string(kind) or types.is_floating(kind) or types.is_time(kind)
    return bool(is_simple or _is_exact_number(kind) or _is_instant(kind))


def is_listable(kind: pa.DataType) -> bool:
    """Whether a column of this type can be tested against a list of join keys."""
    return is_comparable(kind) and not pa.types.is_floating(kind)


def compare(column: str, kind: pa.DataType, operator: Operator, value: pa.Scalar) -> Filter:
    """Return the filter that compares `column` with `value`, which has the type in which DuckDB compares."""
    return beside(column, operator, *nearest_value(kind, value)) if value.is_valid else FALSE


def beside(column: str, operator: Operator, nearest: pa.Scalar, side: int) -> Filter:
    """Return a comparison with a value that the column's type may lack, given the nearest that it has."""
    if side == 0:
        return Compare(column, operator, nearest)
    if operator in ("=", "<>"):
        return FALSE if operator == "=" else IsNull(column, negated=True)
    if side < 0:
        return Compare(column, ">" if operator in (">", ">=") else "<=", nearest)
    return Compare(column, ">=" if operator in (">", ">=") else "<", nearest)


def members(kind: pa.DataType, values: pa.Array) -> pa.Array:
    """Return those of `values` that a column of type `kind` can equal, in that type."""
    values = values.drop_null()
    if _is_same(kind, values.type):
        if _is_instant(kind) and len(values):
            for extreme in pc.min_max(values).values():
                _require_usual(extreme)
        if pa.types.is_string(kind) and pc.any(pc.match_substring(values, "\0")).as_py():
            raise Untranslatable("the text holds a NUL character")
        return pc.unique(values.cast(kind))
    if pa.types.is_integer(kind) and pa.types.is_integer(values.type):
        # A value that does not fit comes back changed from a cast that wraps around, or with another sign.
        cast = values.cast(kind, safe=False)
        is_kept = pc.equal(cast.cast(values.type, safe=False), values)
        return pc.unique(cast.filter(pc.and_(is_kept, pc.equal(pc.sign(cast), pc.sign(values)))))
    found = (nearest_value(kind, value) for value in values)
    return pc.unique(pa.array([nearest for nearest, side in found if side == 0], kind))


def nearest_value(kind: pa.DataType, value: pa.Scalar) -> tuple[pa.Scalar, int]:
    """Return a value of type `kind` next to `value`, and whether it is below (-1), equal (0) or above (1)."""
    _require_usual(value)
    if _is_same(kind, value.type):
        return value.cast(kind), 0
    if _is_instant(kind) and _is_instant(value.type) and tick(kind) >= tick(value.type):
        return _on_grid(kind, Fraction(value.value * tick(value.type), tick(kind)))
    if pa.types.is_float32(kind) and pa.types.is_float64(value.type):
        number = value.as_py()
        [near] = struct.unpack("f", struct.pack("f", max(-_FLOAT32_MAX, min(number, _FLOAT32_MAX))))
        return pa.scalar(near, kind), (near > number) - (near < number)
    if _is_exact_number(kind) and _widens_exactly(kind, value):
        return _on_grid(kind, Fraction(value.as_py()) * 10 ** getattr(kind, "scale", 0))
    compared = type_name(value.type)
    raise Untranslatable(f"DuckDB compares it as {compared}, which changes the column's values; cast the constant")


def nearest_mark(kind: pa.DataType, mark: Mark) -> tuple[pa.Scalar, int]:
    """Return a value of type `kind` next to `mark`, and its side, as `nearest_value` does."""
    if mark.kind == "text":
        return pa.scalar(mark.text, kind), 0
    if pa.types.is_floating(kind):
        return nearest_value(kind, pa.scalar(float(mark.text)))
    ticks = mark.amount / tick(kind) if mark.kind == "time" else mark.amount * 10 ** getattr(kind, "scale", 0)
    return _on_grid(kind, ticks)


def _widens_exactly(kind: pa.DataType, value: pa.Scalar) -> bool:
    if pa.types.is_floating(value.type):
        whole_numbers_up_to = 2**53 if pa.types.is_float64(value.type) else 2**24
        return bool(pa.types.is_integer(kind) and abs(value.as_py()) < whole_numbers_up_to)
    return _is_exact_number(value.type) and getattr(value.type, "scale", 0) >= getattr(kind, "scale", 0)


def _on_grid(kind: pa.DataType, ticks: Fraction) -> tuple[pa.Scalar, int]:
    if pa.types.is_decimal(kind):
        low, high = 1 - 10**kind.precision, 10**kind.precision - 1
    elif pa.types.is_unsigned_integer(kind):
        low, high = 0, 2**kind.bit_width - 1
    else:
        low, high = -(2 ** (kind.bit_width - 1)), 2 ** (kind.bit_width - 1) - 1
    near = max(low, min(math.floor(ticks), high))
    value = Decimal(f"{near}E{-kind.scale}") if pa.types.is_decimal(kind) else near
    return pa.scalar(value, kind), (near > ticks) - (near < ticks)


def _require_usual(value: pa.Scalar) -> None:
    if pa.types.is_floating(value.type) and not math.isfinite(value.as_py()):
        raise Untranslatable("storages differ on NaN and infinity")
    if _is_instant(value.type):
        is_endless = abs(value.value) >= 2**63 - 1
        if is_endless or not _FIRST_DAY <= value.value * tick(value.type) // DAY <= _LAST_DAY:
            raise Untranslatable("the date is outside the years 1 to 9999")
    if pa.types.is_string(value.type) and "\0" in value.as_py():
        raise Untranslatable("the text holds a NUL character")
    if pa.types.is_time(value.type) and value.value * NANOSECONDS[value.type.unit] >= DAY:
        raise Untranslatable("storages differ on the time 24:00")


def _is_same(kind: pa.DataType, other: pa.DataType) -> bool:
    if pa.types.is_timestamp(kind) and pa.types.is_timestamp(other):
        return bool(kind.unit == other.unit)
    return bool(kind == other)


def _is_exact_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_decimal128(kind))


def _is_instant(kind: pa.DataType) -> bool:
    return bool(pa.types.is_date32(kind) or pa.types.is_timestamp(kind))


def as_range(leaf: Leaf, subject: Subject) -> Predicate:
    """Return the test of the column itself that equals `leaf`, a test of its period."""
    plain = Subject(subject.ref)
    if isinstance(leaf, In):
        parts = [as_range(Compare("", "<>" if leaf.negated else "=", value), subject) for value in leaf.values]
        return all_of(parts) if leaf.negated else any_of(parts)
    if isinstance(leaf, IsNull) and (leaf.negated or subject.period != "year"):
        return Test(plain, "null", negated=leaf.negated)
    if not isinstance(leaf, Compare):
        raise Untranslatable("only comparisons on a calendar period are restated as ranges")
    try:
        first, after = _bounds(leaf.value.as_py(), subject.period or "")
    except (ValueError, OverflowError) as error:
        raise Untranslatable("the date is outside the years 1 to 9999") from error

    def bound(operator: str, day: date) -> Test:
        return Test(plain, operator, (f"'{day.isoformat()}'",))

    ranges: dict[str, Predicate] = {
        "=": all_of([bound(">=", first), bound("<", after)]),
        "<>": any_of([bound("<", first), bound(">=", after)]),
        "<": bound("<", first),
        "<=": bound("<", after),
        ">": bound(">=", after),
        ">=": bound(">=", first),
    }
    return ranges[leaf.operator]


def _bounds(value: int | date | datetime, period: str) -> tuple[date, date]:
    """The first day whose period is at least `value`, and the first whose period is above it."""
    if isinstance(value, int):
        return date(value, 1, 1), date(value + 1, 1, 1)
    day = value.date() if isinstance(value, datetime) else value
    unit = period.removeprefix("start of ")
    if unit in _MONTHS:
        month = (day.year * 12 + day.month - 1) // _MONTHS[unit] * _MONTHS[unit]
        start, after = (date(m // 12, m % 12 + 1, 1) for m in (month, month + _MONTHS[unit]))
    else:
        start = day - timedelta(day.weekday() if unit == "week" else 0)
        after = start + timedelta(7 if unit == "week" else 1)
    is_start = start == day and (not isinstance(value, datetime) or value.time() == time())
    return start if is_start else after, after

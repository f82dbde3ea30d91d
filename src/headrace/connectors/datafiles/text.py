"""Every value as text that DuckDB casts back to the same value. Nested values become JSON."""

import pyarrow as pa
import pyarrow.compute as pc

from headrace.sql.database import cursor

_FIRST_DAY, _END_DAY = -719_162, 2_932_897
"""The years 1 to 9999, in days from 1970."""

_TICKS_A_DAY = {"s": 86_400, "ms": 86_400 * 10**3, "us": 86_400 * 10**6, "ns": 86_400 * 10**9}


def as_text(values: pa.Array) -> pa.Array:
    kind = values.type
    if pa.types.is_floating(kind):
        # 1.0 keeps its point, so that it is not taken for an integer.
        text = values.cast(pa.string())
        is_whole = pc.ascii_is_decimal(pc.ascii_ltrim(text, "-"))
        return pc.if_else(is_whole, pc.binary_join_element_wise(text, ".0", ""), text)
    if pa.types.is_nested(kind):
        return through_duckdb("CAST(to_json(v) AS VARCHAR)", v=values)
    if not _arrow_spells(values):
        return through_duckdb("CAST(v AS VARCHAR)", v=values)
    if pa.types.is_timestamp(kind) and kind.tz:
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
    if pa.types.is_decimal(kind):
        return bool(kind.scale <= 6 or kind.precision > 38)
    if pa.types.is_date32(kind):
        return _within(values.view(pa.int32()), _FIRST_DAY, _END_DAY)
    if pa.types.is_timestamp(kind):
        day = _TICKS_A_DAY[kind.unit]
        return _within(values.view(pa.int64()), max(_FIRST_DAY * day, 2 - 2**63), min(_END_DAY * day, 2**63 - 1))
    if pa.types.is_time64(kind):
        return _within(values.view(pa.int64()), 0, _TICKS_A_DAY[kind.unit])
    return any(test(kind) for test in (pa.types.is_string, pa.types.is_integer, pa.types.is_boolean, pa.types.is_null))


def _within(numbers: pa.Array, start: int, end: int) -> bool:
    low, high = pc.min_max(numbers).as_py().values()
    return low is None or (start <= low and high < end)

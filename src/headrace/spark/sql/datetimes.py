"""The functions and the arithmetic of dates and timestamps, in UTC."""

import re
from collections.abc import Container
from dataclasses import replace

from headrace.spark.sql.casts import Invocation, Rule, convert, infinity, string, with_plain_year
from headrace.spark.sql.values import DATETIMES, SIGNED, Oracle, Refused, Value, spark_type

_PARTS = {
    **{name: name + "({0})" for name in ("year", "quarter", "month", "day", "hour", "minute", "second")},
    **dict.fromkeys(("dow", "dayofweek"), "dayofweek({0}) - 1"),
    **dict.fromkeys(("doy", "dayofyear"), "dayofyear({0})"),
    **dict.fromkeys(("week", "weekofyear"), "weekofyear({0})"),
    "dayofmonth": "day({0})",
    "isodow": "weekday({0}) + 1",
    "isoyear": "extract(YEAROFWEEK FROM {0})",
    "epoch": "CAST(unix_micros(CAST({0} AS TIMESTAMP_LTZ)) AS DOUBLE) / 1e6D",
}
_LENGTHS = {"second": 10**6, "minute": 60 * 10**6, "hour": 3600 * 10**6, "day": 86400 * 10**6}
_COUNTS = {"year": "year({0})", "month": "(year({0}) * 12 + month({0}))", "day": "unix_date(CAST({0} AS DATE))"}
_FORMATS = {"%Y": "yyyy", "%m": "MM", "%d": "dd", "%H": "HH", "%M": "mm", "%S": "ss", "%f": "SSSSSS"}


def _datetime(call: Invocation, index: int) -> tuple[str, str]:
    """The argument, and the test that it is finite."""
    kind = call.args[index].kind
    call.require(kind in DATETIMES)
    sql = call.arg(index)
    return sql, f"{sql} NOT IN ({infinity(kind)}, {infinity(kind, '-')})"


def _unit(call: Invocation, known: Container[str]) -> str:
    unit = call.known(0).lower().removesuffix("s")
    if unit not in known:
        raise Refused(f"{call.title} with the part '{call.known(0)}'")
    return unit


def _part(call: Invocation) -> str:
    unit = call.name if call.name in _PARTS else _unit(call, _PARTS)
    call.require(len(call.args) == (1 if call.name in _PARTS else 2))
    sql, is_finite = _datetime(call, -1)
    return f"IF({is_finite}, CAST({_PARTS[unit].format(sql)} AS {spark_type(call.kind)}), NULL)"


def _keeping_infinity(call: Invocation, index: int, result: str) -> str:
    sql, is_finite = _datetime(call, index)
    call.require(call.kind in DATETIMES)
    endless = convert(sql, call.args[index].kind, call.kind)
    return f"IF({is_finite}, CAST({result} AS {spark_type(call.kind)}), {endless})"


def _truncate(call: Invocation) -> str:
    unit = _unit(call, ("year", "quarter", "month", "week", *_LENGTHS))
    return _keeping_infinity(call, 1, f"date_trunc('{unit}', CAST({call.arg(1)} AS TIMESTAMP_LTZ))")


def _difference(call: Invocation) -> str:
    count = _COUNTS[_unit(call, _COUNTS)]
    (start, start_is_finite), (end, end_is_finite) = _datetime(call, 1), _datetime(call, 2)
    difference = f"CAST({count.format(end)} - {count.format(start)} AS BIGINT)"
    return f"IF({start_is_finite} AND {end_is_finite}, {difference}, NULL)"


def _last_day(call: Invocation) -> str:
    sql, is_finite = _datetime(call, 0)
    return f"IF({is_finite}, last_day(CAST({sql} AS DATE)), NULL)"


def _make_date(call: Invocation) -> str:
    call.require(len(call.args) == 3)
    return f"make_date({', '.join(f'CAST({call.integer(i)} AS INT)' for i in range(3))})"


def _strftime(call: Invocation) -> str:
    sql, parts = _datetime(call, 0)[0], ["''"]
    for part in re.findall(r"%.?|[^%]+", call.known(1), re.DOTALL):
        if part.startswith("%") and part not in _FORMATS:
            raise Refused(f"{call.title} with {part}")
        parts.append(f"date_format({sql}, '{_FORMATS[part]}')" if part in _FORMATS else string(part))
    return with_plain_year(sql, call.args[0].kind, f"IF({sql} IS NULL, NULL, concat({', '.join(parts)}))")


def span(oracle: Oracle, interval: Value) -> tuple[int, int]:
    """The months and the microseconds of a constant. In UTC every day has the same length."""
    oracle.known(interval, "an interval")
    micros = " + ".join(f"{unit}({{0}}) * {_LENGTHS[unit]}" for unit in ("day", "hour", "minute"))
    months, rest = (
        int(oracle.text(total.format(interval.constant)) or 0)
        for total in ("year({0}) * 12 + month({0})", micros + " + microsecond({0})")
    )
    return months, rest


def arithmetic(call: Invocation) -> str:
    call.require(len(call.args) == 2)
    if call.name == "+" and call.args[1].kind in DATETIMES:
        call = replace(call, args=call.args[::-1])
    sql, step, sign = _datetime(call, 0)[0], call.args[1], 1 if call.name == "+" else -1
    if call.args[0].kind == step.kind == "DATE":
        return f"(CAST(unix_date({sql}) AS BIGINT) - unix_date({call.arg(1)}))"
    if call.kind == "DATE" and step.kind in SIGNED:
        days = call.arg(1, "INTEGER")
        moved = _keeping_infinity(call, 0, f"date_from_unix_date(unix_date({sql}) {call.name} {days})")
        return f"IF({days} IS NULL, NULL, {moved})"
    call.require(step.kind == "INTERVAL")
    months, micros = span(call.oracle, step)
    sql = f"CAST({sql} AS TIMESTAMP_LTZ)"
    if months:
        sql = f"timestampadd(MONTH, {sign * months}, {sql})"
    return _keeping_infinity(call, 0, f"timestamp_micros(unix_micros({sql}) + {sign * micros}L)")


RULES: dict[str, Rule] = {
    **dict.fromkeys((*_PARTS, "date_part", "datepart"), _part),
    **dict.fromkeys(("date_trunc", "datetrunc"), _truncate),
    **dict.fromkeys(("date_diff", "datediff"), _difference),
    "last_day": _last_day,
    "make_date": _make_date,
    "strftime": _strftime,
}

"""Names Arrow's types as DuckDB does, which is how users write them."""

import re
from functools import cache

import duckdb
import pyarrow as pa

from headrace.sql.database import cursor

_IN_ARROW_ERRORS = re.compile(
    r"""'[^']*'|"[^"]*"|(?P<lead>\b(?:type|from|to) )(?P<type>(?:u?int|float|date|time|decimal|timestamp|duration)\d*"""
    r"(?:\[[^\]]*\]|\(\d+, -?\d+\)|(?<=\d))|(?:large_)?(?:string|utf8|binary)\b|double\b|float\b|bool\b)"
)


@cache
def type_name(kind: pa.DataType) -> str:
    """Return DuckDB's name for a type, such as BIGINT for `int64`."""
    if pa.types.is_decimal(kind):
        return f"DECIMAL({kind.precision},{kind.scale})"
    if pa.types.is_null(kind):
        return "NULL"
    if pa.types.is_float16(kind):
        return "FLOAT"
    with cursor() as connection:
        try:
            return str(connection.from_arrow(pa.RecordBatchReader.from_batches(pa.schema({"v": kind}), [])).types[0])
        except duckdb.Error:
            return str(kind)  # DuckDB has no such type.


def with_type_names(error: object) -> str:
    """Return the text of an error of Arrow, with DuckDB's names for the plain types in it. Quoted values stay."""

    def renamed(found: re.Match[str]) -> str:
        kind = found["type"] and _parsed(found["type"])
        return f"{found['lead']}{type_name(kind)}" if kind else found[0]

    return _IN_ARROW_ERRORS.sub(renamed, re.sub(r" using function \w+", "", str(error)))


def name_for_arrow(spelling: str) -> str | None:
    """Return DuckDB's name for a plain type or a list as Arrow spells it, such as `timestamp[us]`."""
    if listed := re.fullmatch(r"(?:large_)?list<(?:\w+: )?(.*)>", spelling):
        return (item := name_for_arrow(listed[1])) and f"{item}[]"
    kind = _parsed(re.sub(r", *", ", ", spelling))
    return None if kind is None else type_name(kind)


def _parsed(spelling: str) -> pa.DataType | None:
    if digits := re.fullmatch(r"decimal\d*\((\d+), (-?\d+)\)", spelling):
        return pa.decimal256(int(digits[1]), int(digits[2]))
    if zoned := re.fullmatch(r"timestamp\[(\w+), tz=.*\]", spelling):
        return pa.timestamp(zoned[1], "UTC")
    try:
        return pa.type_for_alias(spelling)
    except ValueError:
        return None

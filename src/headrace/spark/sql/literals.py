"""Spells the value that DuckDB gives a constant as Spark SQL."""

import re

from headrace.spark.sql.kinds import DATETIMES, FLOATS, INSTANT, NULL, TEXT, spark_type
from headrace.spark.sql.oracle import Oracle
from headrace.spark.sql.refusal import Refused
from headrace.spark.sql.values import Value

_SUFFIXES = {"TINYINT": "Y", "SMALLINT": "S", "INT": "", "BIGINT": "L"}
_SPECIAL = {"inf": "Infinity", "-inf": "-Infinity", "nan": "NaN", "-nan": "NaN"}


def string(text: str) -> str:
    """Spell text as a literal. `$` is escaped, since Spark may substitute `${...}` before it parses."""
    return "'" + re.sub(r"['\\$\x00-\x1f]", lambda found: f"\\u{ord(found[0]):04x}", text) + "'"


def null(kind: str) -> str:
    return f"CAST(NULL AS {spark_type(kind)})"


def failure(problem: str) -> str:
    return f"raise_error({string(problem)})"


def infinity(kind: str, sign: str = "") -> str:
    """Spell an infinite date or timestamp, which Arrow carries as the largest number."""
    if kind == "DATE":
        return f"date_from_unix_date({sign}{2**31 - 1})"
    return f"CAST(timestamp_micros({sign}{2**63 - 1}L) AS {spark_type(kind)})"


def literal(oracle: Oracle, value: Value, kind: str) -> str:
    target = spark_type(kind)
    if NULL in (kind, value.kind):
        return null(kind)
    if value.text is not None and kind == TEXT:
        return string(value.text)
    cast = f"CAST({value.constant} AS {kind})"
    if kind == "BLOB":
        text = oracle.text(f"hex({cast})")
    elif value.kind == "INTEGER" and target in ("INT", "BIGINT") and str(value.constant).isdecimal():
        text = value.constant
    else:
        text = oracle.text(cast)
    if text is None:
        return null(kind)
    if kind == "BLOB":
        return f"X'{text}'"
    if kind == "BOOLEAN":
        return text
    if target == "STRING":
        return string(text)
    if target in _SUFFIXES:
        return f"({text}{_SUFFIXES[target]})"
    if kind in DATETIMES:
        return _datetime(text.removesuffix("+00") if kind == INSTANT else text, kind)
    return f"CAST('{_SPECIAL.get(text, text) if kind in FLOATS else text}' AS {target})"


def _datetime(text: str, kind: str) -> str:
    if text.endswith("infinity"):
        return infinity(kind, text.removesuffix("infinity"))
    if not re.fullmatch(r"\d{4}-\d\d-\d\d( [\d:.]+)?", text):
        raise Refused(f"the date {text}")
    return f"{spark_type(kind)} '{text}'"

"""DuckDB's types, by name, and the Spark types that hold their values."""

import re

NULL = '"NULL"'
TEXT = "VARCHAR"
INSTANT = "TIMESTAMP WITH TIME ZONE"
FLOATS = ("FLOAT", "DOUBLE")
DATETIMES = ("DATE", "TIMESTAMP", INSTANT)
SIGNED = ("TINYINT", "SMALLINT", "INTEGER", "BIGINT")
UNSIGNED = {"UTINYINT": 8, "USMALLINT": 16, "UINTEGER": 32, "UBIGINT": 64}
INTEGERS = (*SIGNED, *UNSIGNED, "HUGEINT")

_WIDTHS = dict(zip(INTEGERS, (3, 5, 10, 19, 3, 5, 10, 20, 38), strict=True))
_SORTED_AS_TEXT = ("UUID", "TIME", "TIMESTAMP_NS")
_CARRIERS = {name: (name, name) for name in ("BOOLEAN", "TINYINT", "SMALLINT", "BIGINT", "DATE", *FLOATS)} | {
    "INTEGER": ("INTEGER", "INT"),
    NULL: ("INTEGER", "INT"),
    "UTINYINT": ("SMALLINT", "SMALLINT"),
    "USMALLINT": ("INTEGER", "INT"),
    "UINTEGER": ("BIGINT", "BIGINT"),
    "UBIGINT": ("DECIMAL(20,0)", "DECIMAL(20,0)"),
    "HUGEINT": ("DECIMAL(38,0)", "DECIMAL(38,0)"),
    TEXT: (TEXT, "STRING"),
    "BLOB": ("BLOB", "BINARY"),
    "TIMESTAMP": ("TIMESTAMP", "TIMESTAMP_NTZ"),
    INSTANT: (INSTANT, "TIMESTAMP_LTZ"),
}


def carrier(duckdb_type: str) -> tuple[str, str]:
    """The DuckDB type that a column is cast to on its way into Spark, and Spark's name for it."""
    if digits(duckdb_type):
        return duckdb_type, duckdb_type
    return _CARRIERS.get(duckdb_type, (TEXT, "STRING"))


def digits(kind: str) -> tuple[int, int] | None:
    """The precision and scale of a DECIMAL."""
    found = re.fullmatch(r"DECIMAL\((\d+),(\d+)\)", kind)
    return (int(found[1]), int(found[2])) if found else None


def spark_type(kind: str) -> str:
    return carrier(kind)[1]


def exact_digits(kind: str) -> tuple[int, int] | None:
    """The precision and scale that hold every value of an integer or a DECIMAL."""
    return (_WIDTHS[kind], 0) if kind in _WIDTHS else digits(kind)


def is_number(kind: str) -> bool:
    return kind in FLOATS or exact_digits(kind) is not None


def is_comparable(kind: str) -> bool:
    """Whether Spark's equality and order on the carrier are DuckDB's on the type."""
    return kind in _CARRIERS or kind in _SORTED_AS_TEXT or digits(kind) is not None

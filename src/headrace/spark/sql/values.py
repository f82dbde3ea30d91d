"""Translated values and their types: DuckDB names each type and constant, and a Spark type carries it."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

from headrace.sql.quoting import typed_null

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


class Refused(Exception):
    """SQL is not translated. The message completes "Spark cannot run ... with DuckDB's meaning"."""

    def __init__(self, construct: str, lines_down: int = 0) -> None:
        super().__init__(construct)
        self.lines_down = lines_down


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


def require_comparable(kind: str, what: str) -> None:
    """Refuse a type unless Spark's equality and order on its carrier are DuckDB's on the type."""
    if not (kind in _CARRIERS or kind in _SORTED_AS_TEXT or digits(kind)):
        raise Refused(f"{what} on {kind}")


@dataclass(frozen=True)
class Value:
    """A translated expression. `kind` is its type in DuckDB."""

    kind: str
    sql: str = ""
    """Spark SQL of the carrier type, safe to use as an operand. A constant has none until its type is settled."""
    constant: str | None = None
    """DuckDB SQL, if it reads no column."""
    text: str | None = None
    """The content of a string literal, which takes the type of what it meets."""

    @property
    def stand_in(self) -> str:
        """DuckDB SQL that binds as this does. A bare NULL would be folded, and lose its type."""
        return self.constant or f"(SELECT {typed_null(self.kind)})"


@dataclass(frozen=True)
class SparkQuery:
    """A translated query."""

    sql: str
    columns: tuple[tuple[str, str], ...]
    """Names and types in DuckDB. An expression without an alias has the empty name."""
    is_sorted: bool = False
    """DuckDB hands its rows on in the order of an ORDER BY. Spark does not."""


@dataclass(frozen=True)
class SparkSortKey:
    """A translated key of ORDER BY, with the place of its NULLs spelled out."""

    sql: str
    kind: str
    descending: bool = False
    nulls_first: bool = False

    def __str__(self) -> str:
        return f"{self.sql} {'DESC' if self.descending else 'ASC'} NULLS {'FIRST' if self.nulls_first else 'LAST'}"


class Oracle:
    """DuckDB's answers about types and constants, cached. Where it has none, the query is refused."""

    def __init__(self, types_of: Callable[[str], list[str] | None], value_of: Callable[[str], str | None]) -> None:
        self._types_of, self._value_of = cache(types_of), cache(value_of)

    def kinds(self, query: str, what: str) -> list[str]:
        found = self._types_of(query)
        if found is None:
            raise Refused(what)
        return found

    def kind(self, expression: str, what: str) -> str:
        return self.kinds(f"SELECT {expression}", what)[0]

    def apply(self, template: str, operands: Sequence[Value], what: str) -> Value:
        """The type of `template` over the operands. If they are all constants, so is the result."""
        expression = f"({template.format(*(operand.stand_in for operand in operands))})"
        is_constant = all(operand.constant for operand in operands)
        return Value(self.kind(expression, what), constant=expression if is_constant else None)

    def text(self, constant: str) -> str | None:
        """Return DuckDB's text for a constant, or None for NULL. A prefix tells NULL from a failure."""
        found = self._value_of(f"coalesce('=' || CAST({constant} AS VARCHAR), 'NULL')")
        if found is None:
            raise Refused(f"the failing constant {constant[:80]}")
        return None if found == "NULL" else found[1:]

    def known(self, value: Value, what: str) -> str:
        """The text of an argument that has to be a constant."""
        found = value.text if value.text is not None else value.constant and self.text(value.constant)
        if found is None:
            raise Refused(f"{what} that is NULL or not a constant")
        return found

    def whole(self, value: Value, what: str) -> int:
        found = self.known(value, what)
        if not found.removeprefix("-").isdecimal():
            raise Refused(f"{what} that is not a whole number")
        return int(found)

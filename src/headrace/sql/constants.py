"""Spells a Python value as a constant of SQL, in DuckDB's dialect or a database's own."""

import re
from datetime import date, datetime
from decimal import Decimal
from typing import TypeAlias

from headrace.sql.quoting import quote_text

Scalar: TypeAlias = str | bool | int | Decimal | float | date | datetime | None
"""A timestamp that has a zone is in UTC."""
Constant: TypeAlias = Scalar | tuple[Scalar, ...]

DIALECTS = ("duckdb", "postgres", "mysql", "sqlite")
"""Those whose quoting is known. Each is also the type of its catalogs."""


class Unspellable(Exception):
    """A value cannot be written as a constant. The message says why, and does not show the value."""


def plain_text(value: Scalar) -> str:
    """Return a value as a project file would spell it."""
    if isinstance(value, bool):
        return str(value).lower()
    return format(value, "f") if isinstance(value, Decimal) else str(value)


def constant_sql(value: Scalar, dialect: str) -> str:
    """Return the SQL of one value."""
    text = plain_text(value)
    if value is None:
        return "NULL"
    if isinstance(value, str):
        return _text_sql(value, dialect)
    if isinstance(value, float):
        return text if "e" in text else f"{text}e0"
    if not isinstance(value, date):
        return text
    is_zoned = isinstance(value, datetime) and value.tzinfo is not None
    if is_zoned and dialect in ("duckdb", "postgres"):
        return f"TIMESTAMPTZ '{text}'"
    text = quote_text(text.removesuffix("+00:00"))
    if dialect == "sqlite":
        return text
    return f"TIMESTAMP {text}" if isinstance(value, datetime) else f"DATE {text}"


def mysql_text(text: str) -> str:
    """Quote text for MySQL. What a backslash means depends on the sql_mode, so text that has one is spelled in hex."""
    return quote_text(text) if text.isprintable() and "\\" not in text else f"_utf8mb4 X'{text.encode().hex()}'"


def _text_sql(text: str, dialect: str) -> str:
    if dialect == "mysql":
        return mysql_text(text)
    if dialect == "duckdb" and re.search("[\r\n]", text):
        # The lines below it keep their numbers.
        pieces = quote_text(text).replace("\n", "', chr(10), '").replace("\r", "', chr(13), '")
        return f"concat({pieces})"
    if dialect not in DIALECTS and re.search(r"['\\]", text):
        raise Unspellable("it holds a quote or a backslash, and how this storage escapes those is not known")
    return quote_text(text)

"""What a declared type is read as, and what a sink declares. SQLite itself lets any column hold any value."""

import re
from collections.abc import Collection
from dataclasses import replace

import pyarrow as pa

from headrace.classes import dataclass
from headrace.connectors.database.columns import ITSELF, SqlColumn, converted
from headrace.connectors.database.failures import cannot_hold
from headrace.sql.type_names import type_name

EXACT_DIGITS = 15
"""A decimal of this many digits comes back unchanged from a REAL."""

_NAMED = {
    "BOOLEAN": pa.bool_(),
    "DATE": pa.date32(),
    "TIME": pa.time64("us"),
    "TIME_NS": pa.time64("ns"),
    "TIMESTAMP": pa.timestamp("us"),
    "TIMESTAMP_NS": pa.timestamp("ns"),
    "TIMESTAMPTZ": pa.timestamp("us", "UTC"),
    "TIMESTAMPTZ_NS": pa.timestamp("ns", "UTC"),
    "INTEGER": pa.int64(),
    "REAL": pa.float64(),
    "TEXT": pa.string(),
    "BLOB": pa.binary(),
}
_SYNONYMS = {
    "BOOL": "BOOLEAN",
    "DATETIME": "TIMESTAMP",
    "TIMESTAMP WITHOUT TIME ZONE": "TIMESTAMP",
    "TIMESTAMP WITH TIME ZONE": "TIMESTAMPTZ",
    "NUMERIC": "REAL",
    "DECIMAL": "REAL",
}
_DECIMAL = re.compile(r"(?:DECIMAL|NUMERIC|DECIMAL_TEXT) ?\( ?(\d+) ?(?:, ?(\d+) ?)?\)")
_INFERRED = {"TEXT": {"text"}, "INTEGER": {"integer"}, "REAL": {"integer", "real"}, "BLOB": {"blob"}}
_AFFINITIES = {"INT": "INTEGER", "CHAR|CLOB|TEXT": "TEXT", "BLOB|^$": "BLOB", "REAL|FLOA|DOUB": "REAL"}

# One spelling for each instant: the seconds in UTC, then the fraction without trailing zeros.
_ZONE = "ltrim(substr({}, 20), '.0123456789')"
_FRACTION = f"rtrim(rtrim(substr({{}}, 20, max(length({{}}) - 19 - length({_ZONE}), 0)), '0'), '.')"
_INSTANT = f"coalesce(datetime(substr({{}}, 1, 19) || {_ZONE}) || {_FRACTION}, {{}})"
_TIME_OF_DAY = "coalesce(time(substr({}, 1, 8)) || rtrim(rtrim(substr({}, 9), '0'), '.'), {})"


@dataclass(frozen=True, kw_only=True)
class SQLiteColumn(SqlColumn):
    """A column of SQLite, which may hold a value of any kind."""

    lenient: bool = False
    """Whether a value is converted from whatever it is stored as. Otherwise a value of the wrong kind is an error."""


def affinity(declared: str) -> str:
    """What SQLite converts a value to, where it can, on storing it in or comparing it with such a column."""
    return next((name for pattern, name in _AFFINITIES.items() if re.search(pattern, declared.upper())), "NUMERIC")


def declared_type(declared: str) -> pa.DataType | None:
    """Return the type that a declaration is read as, or None if it says too little."""
    name = " ".join(declared.upper().split())
    if decimal := _DECIMAL.fullmatch(name):
        precision, scale = int(decimal[1]), int(decimal[2] or 0)
        return pa.decimal128(precision, scale) if scale <= precision and 1 <= precision <= 38 else None
    name = re.sub(r" ?\(.*\)", "", name)
    if name in ("", "INTERVAL", "POINT"):
        return None
    return _NAMED.get(_SYNONYMS.get(name, name)) or _NAMED.get(affinity(name))


def inferred_column(declaration: SQLiteColumn, stored: Collection[str], *, utf8: bool) -> SQLiteColumn:
    """Type a column by `stored`, the results of `typeof` among its values that are not NULL."""
    for name, kinds in _INFERRED.items():
        if set(stored) <= kinds:
            return column_of(declaration, _NAMED[name], bytewise=False, utf8=utf8)
    mixed = converted_column(declaration, pa.binary() if "blob" in stored else pa.string())
    return replace(mixed, obstacle=f"'{mixed.name}' holds values of several kinds, which become one only when read")


def converted_column(declaration: SQLiteColumn, kind: pa.DataType) -> SQLiteColumn:
    column = column_of(declaration, kind, bytewise=False, utf8=False)
    fetched = "CAST({} AS BLOB)" if kind == pa.binary() else ITSELF
    return replace(column, fetched=fetched, equated=None, ordered=None, obstacle=converted(column.name), lenient=True)


def column_of(declaration: SQLiteColumn, kind: pa.DataType, *, bytewise: bool, utf8: bool) -> SQLiteColumn:
    column = replace(declaration, field=pa.field(declaration.name, kind))
    is_text = affinity(column.declared) == "TEXT"
    if kind == pa.string():
        # Without the cast, a column of another affinity would turn a constant such as '5' into a number.
        text = (ITSELF if is_text else "CAST({} AS TEXT)") + ("" if bytewise else " COLLATE BINARY")
        obstacle = "" if utf8 else "the database is in UTF-16, so it orders text differently from DuckDB"
        ordered = text if utf8 else None
        return replace(column, equated=text, ordered=ordered, obstacle=obstacle, identity="{} COLLATE BINARY")
    if pa.types.is_date(kind):
        day = "substr({}, 1, 10)"
        return replace(column, equated=day, ordered=day, identity=day)
    if pa.types.is_temporal(kind):
        obstacle = f"SQLite keeps '{column.name}' as text, which may spell one time in several ways"
        identity = _INSTANT if pa.types.is_timestamp(kind) else _TIME_OF_DAY
        return replace(column, equated=None, ordered=None, obstacle=obstacle, identity=identity)
    if pa.types.is_decimal(kind) and is_text:
        obstacle = f"SQLite keeps the digits of '{column.name}' as text, and cannot compare them as numbers"
        return replace(column, equated=None, ordered=None, obstacle=obstacle, lenient=True)
    return column


def new_column(field: pa.Field) -> SQLiteColumn:
    """The column that a sink creates: one from which a source reads the same values back."""
    kind = field.type
    if kind == pa.uint64():
        kind = pa.decimal128(20, 0)
    elif pa.types.is_integer(kind) or pa.types.is_floating(kind):
        kind = pa.int64() if pa.types.is_integer(kind) else pa.float64()
    elif pa.types.is_timestamp(kind):
        kind = pa.timestamp("ns" if kind.unit == "ns" else "us", kind.tz and "UTC")
    elif pa.types.is_time32(kind):
        kind = pa.time64("us")
    if pa.types.is_decimal128(kind):
        declared = f"{'DECIMAL' if kind.precision <= EXACT_DIGITS else 'DECIMAL_TEXT'}({kind.precision},{kind.scale})"
    elif not (declared := next((name for name, named in _NAMED.items() if named == kind), "")):
        way = f"to_json({field.name})" if pa.types.is_nested(kind) else f"CAST({field.name} AS VARCHAR)"
        raise cannot_hold(field.name, f"SQLite has no type for {type_name(kind)}", f"Write it as text, with {way}.")
    return column_of(SQLiteColumn(field=field, declared=declared), kind, bytewise=True, utf8=True)

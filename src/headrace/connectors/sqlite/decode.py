"""Rows from the driver as Arrow, a column at a time. A value that is not of its column's type is an error."""

from collections.abc import Sequence
from types import NoneType

import pyarrow as pa
import pyarrow.compute as pc

from headrace.connectors.database.columns import SqlColumn
from headrace.connectors.database.text import bad_value, convert, parse
from headrace.connectors.sqlite.types import SQLiteColumn

_STORED = {int: pa.int64(), float: pa.float64(), str: pa.string(), bytes: pa.binary()}


def to_array(column: SqlColumn, values: Sequence[object]) -> pa.Array:
    kinds = set(map(type, values)) - {NoneType}
    if not kinds:
        return pa.nulls(len(values), column.type)
    if len(kinds) == 1:
        return _of_one_kind(column, pa.array(values, _STORED[kinds.pop()]))
    # Arrow would force mixed values into one type, changing some, so each kind is converted on its own.
    result = pa.nulls(len(values), column.type)
    for kind in kinds:
        part = pa.array([value if type(value) is kind else None for value in values], _STORED[kind])
        result = pc.coalesce(result, _of_one_kind(column, part))
    return result


def _of_one_kind(column: SqlColumn, stored: pa.Array) -> pa.Array:
    if stored.type == column.type:
        return stored
    lenient = isinstance(column, SQLiteColumn) and column.lenient
    if not lenient and not _belongs(stored, column.type):
        found = stored.drop_null()
        raise bad_value(column, next((value for value in found.to_pylist() if value != "NaN"), "NaN"))
    if stored.type == pa.int64() and column.type == pa.float64() and not lenient:
        return convert(column, stored, _widened)
    # Arrow spells a REAL with the fewest digits, so by way of text 0.1 becomes the decimal 0.1.
    return convert(column, stored, lambda part, kind: parse(part.cast(pa.string()), kind))


def _belongs(stored: pa.Array, kind: pa.DataType) -> bool:
    """Return whether values are read as SQLite compares them, which is what makes a pushed filter exact."""
    if stored.type == pa.string():
        if kind == pa.float64():
            # SQLite has no NaN. The text sorts above every number, as NaN does in DuckDB.
            return bool(stored.drop_null().unique().to_pylist() == ["NaN"])
        return bool(pa.types.is_temporal(kind))
    is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    return bool(stored.type != pa.binary() and (is_number or pa.types.is_boolean(kind)))


def _widened(integers: pa.Array, kind: pa.DataType) -> pa.Array:
    numbers = integers.cast(kind, safe=False)
    if not numbers.cast(pa.int64()).equals(integers):
        raise ValueError("more digits than a double has")
    return numbers

"""Rows from the driver as Arrow, a column at a time. A value that is not of its column's type is an error."""

import sqlite3
from collections.abc import Sequence
from itertools import compress, islice, repeat
from operator import is_
from types import NoneType

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from headrace.batches import BATCH_BYTES
from headrace.connectors.database.columns import SqlColumn
from headrace.connectors.database.select import Batches, Statement
from headrace.connectors.database.text import bad_value, convert, parse
from headrace.connectors.sqlite.types import SQLiteColumn

_STORED = {int: pa.int64(), float: pa.float64(), str: pa.string(), bytes: pa.binary()}
_MOST_ROWS = 16_384
_MOST_BYTES = BATCH_BYTES // 4


def read_rows(cursor: sqlite3.Cursor, statement: Statement) -> Batches:
    """Yield the rows of a statement that a cursor has run.

    Every row is measured, as the rows so far say nothing of the next. Packing it does that in one native call.
    """
    pack, width = msgspec.msgpack.Encoder().encode, len(statement.columns)
    while True:
        values: list[object] = []
        size = 0
        for row in islice(cursor, _MOST_ROWS):
            values += row
            size += len(pack(row))
            if size >= _MOST_BYTES:
                break
        if not values:
            return
        yield statement.batch((values[place::width] for place in range(width)), to_array)


def to_array(column: SqlColumn, values: Sequence[object]) -> pa.Array:
    kinds = set(map(type, values)) - {NoneType}
    if not kinds:
        return pa.nulls(len(values), column.type)
    if len(kinds) == 1:
        return _of_one_kind(column, pa.array(values, _STORED[kinds.pop()]))
    # Arrow would force mixed values into one type, changing some, so each kind is converted on its own.
    result = pa.nulls(len(values), column.type)
    for kind, stored_type in _STORED.items():
        if kind in kinds:
            flags = bytes(map(is_, map(type, values), repeat(kind)))
            part = _of_one_kind(column, pa.array(list(compress(values, flags)), stored_type))
            mask = pa.Array.from_buffers(pa.uint8(), len(flags), [None, pa.py_buffer(flags)]).cast(pa.bool_())
            result = pc.replace_with_mask(result, mask, part)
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

"""Gives types to the rows that are written in a test file. No value is rounded or cut to fit its column."""

import json
import re
from collections.abc import Sequence
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Any

import duckdb
import pyarrow as pa

from headrace.engines.duckdb.database import connect
from headrace.engines.duckdb.types import arrow_type
from headrace.errors import Code, Place, ProjectError
from headrace.spec.documents import Entries, Items
from headrace.spec.offline.model import Cell
from headrace.sql.type_names import name_for_arrow, type_name

ISO_TIME = re.compile(r"\d{4}-\d\d-\d\d(?P<time>[T ]\d\d:\d\d(:\d\d(?P<fraction>\.\d+)?)?(Z|[-+]\d\d(:?\d\d)?)?)?")
_NOT_FINITE = re.compile(r"[-+]?\.inf|\.nan", re.IGNORECASE)
_UNFIT = (pa.ArrowException, duckdb.Error, OverflowError, ValueError, TypeError)


def named_type(name: str, place: Place) -> pa.DataType:
    """Return the type with a name of Arrow's, as Rivet takes them, or else of DuckDB's."""
    if (kind := arrow_type(name_for_arrow(name) or name)) is None:
        hint = "Use DuckDB's name, such as DECIMAL(12,2), or Arrow's, such as int64."
        raise ProjectError(Code.BAD_SETTING, f"There is no type '{name}'.", hint, place)
    return kind


def column_of(name: str, cells: Sequence[Cell], kind: pa.DataType | None, *, finds_dates: bool) -> pa.Array:
    """Return a column in the type `kind`, or else in one that holds all its values."""
    try:
        return _inferred(cells, finds_dates) if kind is None else _typed(cells, kind)
    except _UNFIT as error:
        if kind is None:
            message = f"No one type holds all values of the column '{name}'."
            raise ProjectError(Code.BAD_SETTING, message, "Give it one in 'types'.", cells[0].place) from error
        wrong = next((cell for cell in cells if not _fits(cell, kind)), cells[0])
        message = f"The value {_text(wrong)} of the column '{name}' does not fit {type_name(kind)}."
        raise ProjectError(Code.BAD_SETTING, message, "Correct the value, or 'types'.", wrong.place) from error


def _fits(cell: Cell, kind: pa.DataType) -> bool:
    try:
        _typed([cell], kind)
    except _UNFIT:
        return False
    return True


def _inferred(cells: Sequence[Cell], finds_dates: bool) -> pa.Array:
    values = [_value(cell.value, cell.spelling) for cell in cells]
    present = [value for value in values if value is not None]
    if present and all(isinstance(value, str) for value in present):
        times = _times(values) if finds_dates else None
        return pa.array(values) if times is None else times
    if any(isinstance(value, str) for value in present):
        return pa.array(map(_text, cells), pa.string())
    kinds = set(map(type, present))
    if kinds == {int} and all(-(2**63) <= value < 2**63 for value in present):
        return pa.array(values, pa.int64())
    if kinds and kinds <= {int, float, Decimal}:
        if kinds != {int} and all(isinstance(v, float) or Decimal(repr(float(v))) == v for v in present):
            return pa.array([None if value is None else float(value) for value in values], pa.float64())
        return pa.array([None if value is None else Decimal(value) for value in values])
    if bool in kinds and len(kinds) > 1:
        raise TypeError("Arrow would take true for 1.")
    column = pa.array(values)
    if finds_dates and "struct<>" in str(column.type):
        raise TypeError("DuckDB has no struct without a field.")
    return column


def _value(value: object, spelling: str | None) -> Any:
    """Return a value with all its digits. A number with a zero before it is text, as it is in a CSV file."""
    if isinstance(value, Entries):
        return {key: _inner(value[key], value.spellings.get(key)) for key in value}
    if isinstance(value, Items):
        return list(map(_inner, value, value.spellings))
    if isinstance(value, str) and _NOT_FINITE.fullmatch(value):
        return float(value.replace(".", ""))
    if type(value) in (int, float) and spelling and re.match(r"[-+]?0\d", spelling):
        return spelling
    return Decimal(spelling) if isinstance(value, float) and spelling else value


def _inner(value: object, spelling: str | None) -> object:
    found = _value(value, spelling)
    return float(found) if isinstance(found, Decimal) else found


def _times(texts: Sequence[str | None]) -> pa.Array | None:
    """Return a column of dates or timestamps; None unless each text is one, in ISO 8601."""
    found = [ISO_TIME.fullmatch(text) for text in texts if text is not None]
    if not all(match and len(match["fraction"] or "") <= 7 for match in found):
        return None
    try:
        if not any(match and match["time"] for match in found):
            return pa.array([text and date.fromisoformat(text) for text in texts])
        times = [datetime.fromisoformat(text) if text else None for text in texts]
    except ValueError:
        return None
    if not any(time and time.tzinfo for time in times):
        return pa.array(times, pa.timestamp("us"))
    return pa.array([time and time.replace(tzinfo=time.tzinfo or UTC) for time in times], pa.timestamp("us", "UTC"))


def _text(cell: Cell) -> str | None:
    if isinstance(cell.value, Entries | Items):
        return json.dumps(_value(cell.value, None), ensure_ascii=False, separators=(",", ":"))
    return None if cell.value is None else cell.spelling


def _typed(cells: Sequence[Cell], kind: pa.DataType) -> pa.Array:
    """Convert the text of each value. Arrow does that where it can, since it refuses what DuckDB would round."""
    texts = [_text(cell) for cell in cells]
    if pa.types.is_floating(kind):
        texts = [text.replace(".", "") if text and _NOT_FINITE.fullmatch(text) else text for text in texts]
    if pa.types.is_integer(kind):
        return pa.array(texts, pa.string()).cast(pa.decimal128(38, 0)).cast(kind)
    if pa.types.is_nested(kind):
        value = "CAST(v AS JSON)"
    elif pa.types.is_timestamp(kind) and kind.unit != "ns":
        value = "CAST(v AS TIMESTAMPTZ)"  # A plain cast would drop an offset.
    elif pa.types.is_boolean(kind) or pa.types.is_time(kind) or pa.types.is_interval(kind):
        value = "v"
    else:
        return pa.array(texts, pa.string()).cast(kind)
    with connect() as connection:
        rows = connection.from_arrow(pa.table({"v": pa.array(texts, pa.string())}))
        return rows.project(f"CAST({value} AS {type_name(kind)})").to_arrow_table()[0].combine_chunks().cast(kind)

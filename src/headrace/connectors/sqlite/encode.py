"""Arrow as values for the driver, spelled so that a source reads the same values back."""

import pyarrow as pa
import pyarrow.compute as pc

from headrace.connectors.database.failures import cannot_hold
from headrace.connectors.database.text import joined, parse
from headrace.connectors.lossless import cast_exactly
from headrace.connectors.sqlite.types import SQLiteColumn, affinity, declared_type, new_column

_NUMBER = r"^\s*[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?\s*$"


def bindable(values: pa.Array, column: SQLiteColumn) -> list[object]:
    kind = declared_type(column.declared)
    if kind is None:
        kind = new_column(pa.field(column.name, values.type)).type
    elif pa.types.is_floating(kind) and pa.types.is_integer(values.type) and affinity(column.declared) == "NUMERIC":
        kind = pa.int64()
    values = cast_exactly(values, pa.field(column.name, kind))
    if pa.types.is_decimal(kind):
        values = _decimals(values, column)
    elif pa.types.is_temporal(kind):
        values = _temporal(values, column)
    elif kind == pa.string() and affinity(column.declared) not in ("TEXT", "BLOB"):
        numbers = values.filter(pc.match_substring_regex(values, _NUMBER))
        if len(numbers):
            detail = f"SQLite turns the text '{numbers[0]}' into a number in a column declared {column.declared}"
            raise cannot_hold(column.name, detail, "Declare the column TEXT.")
    bound: list[object] = values.to_pylist()
    if pa.types.is_floating(kind):
        # Bound as a number, NaN would be stored as NULL.
        for index in pc.indices_nonzero(pc.is_nan(values)).to_pylist():
            bound[index] = "NaN"
    return bound


def _decimals(values: pa.Array, column: SQLiteColumn) -> pa.Array:
    if affinity(column.declared) in ("TEXT", "BLOB"):
        texts = values.cast(pa.string())
        if pc.match_substring(texts, "E").true_count:
            return pa.array([None if value is None else format(value, "f") for value in values.to_pylist()])
        return texts
    whole = not pc.not_equal(values, pc.trunc(values)).true_count
    return cast_exactly(values, pa.field(column.name, pa.int64() if whole else pa.float64()))


def _temporal(values: pa.Array, column: SQLiteColumn) -> pa.Array:
    """Spell times as Python's driver does: a space, a fraction only where there is one, and +00:00 for UTC."""
    zoned = pa.types.is_timestamp(values.type) and values.type.tz is not None
    texts = (values.cast(pa.timestamp(values.type.unit)) if zoned else values).cast(pa.string())
    texts = pc.replace_substring_regex(texts, r"\.0+$", "")
    try:
        parse(texts, values.type)
    except ValueError as error:
        raise cannot_hold(column.name, "it has a value outside the years 0 to 9999, or a time of 24:00") from error
    return joined(texts, "+00:00") if zoned else texts

"""Fits values to a column, and finds those that the server would change without a warning."""

import json
from datetime import date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc
import pymysql
from pymysql.constants import ER

from headrace.connectors.database.failures import cannot_hold
from headrace.connectors.datafiles.types import as_text
from headrace.connectors.lossless import cast_exactly
from headrace.connectors.mysql.declarations import BLOBS, TEXTS, MySQLSinkColumn
from headrace.connectors.mysql.loading import load
from headrace.connectors.mysql.server import explain, number_of
from headrace.connectors.mysql.session import WritingSession
from headrace.errors import RunError

UNFIT = (
    *(ER.WARN_DATA_OUT_OF_RANGE, ER.WARN_DATA_TRUNCATED, ER.TRUNCATED_WRONG_VALUE, ER.DATA_TOO_LONG),
    *(ER.TRUNCATED_WRONG_VALUE_FOR_FIELD, ER.CANT_CREATE_GEOMETRY_OBJECT, ER.INVALID_CHARACTER_STRING, 3140),
)
"""The server's numbers for a value that its column cannot hold. The last is for a text that is no JSON."""

_HINT = "Change the column in the sink, or the value in the pipeline."
_RESPELLING = ("char", "enum", "set", "year", "uuid", "inet4", "inet6")
_DAYS = {pa.date32(): (date.min, date.max), pa.timestamp("us"): (datetime.min, datetime.max)}


def fitted(values: pa.Array, column: MySQLSinkColumn) -> pa.Array:
    """Return the values in the column's type, or raise LOSSY_WRITE."""
    kind = values.type
    if column.type == pa.string() and any(
        test(kind) for test in (pa.types.is_nested, pa.types.is_interval, pa.types.is_duration, pa.types.is_decimal)
    ):
        values = as_text(values)
    values = cast_exactly(values, column.field)
    if column.replaces_null and values.null_count:
        raise cannot_hold(column.name, "the server would put a value of its own in the place of a NULL")
    if pa.types.is_floating(column.type) and len(odd := values.filter(pc.invert(pc.is_finite(values)))):
        hint = f"Write NULL for it, with CASE WHEN isfinite({column.name}) THEN {column.name} END, or cast it to text."
        raise cannot_hold(column.name, f"MySQL has no {odd[0]}", hint)
    if (unfit := _unfit(values, column)) is not None and unfit.true_count:
        raise misfit(column, as_text(values.filter(unfit)[:1])[0].as_py())
    return values


def misfit(column: MySQLSinkColumn, value: object) -> RunError:
    detail = f"its type there, {column.stored_as.partition(' COLLATE')[0][:80]}, cannot keep {str(value)[:80]!r}"
    return cannot_hold(column.name, detail, _HINT)


def doubtful(values: pa.Array, column: MySQLSinkColumn) -> pa.Array:
    """Return the values of which only the server can tell if they stay: an ENUM takes 'a' for 'A', a YEAR 25."""
    if column.family == "json":
        return values.filter(pc.match_substring_regex(values, r"\d[.eE]|\d{19}")).unique()
    if column.family == "char" and column.charset.startswith("utf8"):
        return values.filter(pc.ends_with(values, " ")).unique()
    if column.family == "binary":
        return values.filter(pc.not_equal(pc.binary_length(values), column.length)).unique()
    if column.family in _RESPELLING or (pa.types.is_floating(column.type) and column.sizes):
        return values.drop_null().unique()
    return values[:0]


def require_kept(
    session: WritingSession, table: str, values: pa.Array, plain: MySQLSinkColumn, column: MySQLSinkColumn
) -> None:
    """Raise unless `column` gives the values back as `plain` does. `table` is an empty one with both columns."""
    try:
        load(session, table, [pa.record_batch([values, values], ["plain", "column"])], [plain, column])
    except pymysql.MySQLError as error:
        if number_of(error) not in UNFIT:
            raise
        raise cannot_hold(column.name, explain(error).rstrip("."), _HINT) from error
    form = column.identity if column.type == pa.string() else column.fetched
    differs = f"NOT ({plain.sql(form)} <=> {column.sql(form)})"
    is_json = column.family == "json"
    sql = f"SELECT {plain.sql()}, {column.sql()} FROM {table} WHERE {differs}{'' if is_json else ' LIMIT 1'}"
    for given, stored in session.query(sql):
        if not is_json or json.loads(given, parse_float=Decimal) != json.loads(stored, parse_float=Decimal):
            raise misfit(column, given)


def _unfit(values: pa.Array, column: MySQLSinkColumn) -> pa.Array | None:
    """Return a mask of the values that are too long, too fine or too far for the column."""
    if column.length is not None:
        return pc.greater((pc.utf8_length if column.collation else pc.binary_length)(values), column.length)
    if (most := (TEXTS | BLOBS).get(column.family)) is not None:
        in_characters = column.collation and column.bytes_a_character == 1
        return pc.greater((pc.utf8_length if in_characters else pc.binary_length)(values), most)
    if not pa.types.is_temporal(values.type):
        return None
    unfit = pa.repeat(False, len(values))
    if bounds := _DAYS.get(values.type):
        first, last = (pa.scalar(bound, values.type) for bound in bounds)
        unfit = pc.or_(pc.less(values, first), pc.greater(values, last))
    if column.family != "date" and (step := 10 ** (6 - sum(column.sizes))) > 1:
        microseconds = values.cast(pa.int64())
        unfit = pc.or_(unfit, pc.not_equal(pc.multiply(pc.divide(microseconds, step), step), microseconds))
    return unfit

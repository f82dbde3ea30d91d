"""COPY's binary format, in which rows go from one PostgreSQL to another without being decoded."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import psycopg
import pyarrow as pa
import pyarrow.compute as pc

from headrace.classes import dataclass
from headrace.connectors.database.select import Statement
from headrace.connectors.postgres import numerics
from headrace.connectors.postgres.copy import Chunk
from headrace.connectors.postgres.decode import LEAD
from headrace.connectors.postgres.types import SCALARS, TEXTS, PostgresColumn, column_of
from headrace.contract import ENCODED_SCHEMA

_HEADER = b"PGCOPY\n\xff\r\n\0" + bytes(8)
_TRAILER = b"\xff\xff"

TRIMMED = "trimmed numeric"
"""The form of a `numeric` with no zeros at the end of its fraction."""

# An array's form names the type of its elements by number. Those of built-in types are the same on every server.
_ELEMENTS = ("boolean", "smallint", "integer", "bigint", "real", "double precision", "text", "bytea", "uuid", "jsonb")
_ARRAYS = tuple(f"{name}[]" for name in _ELEMENTS)
_OTHERS = ("numeric", TRIMMED, "uuid", "json", "jsonb", "inet", "cidr", "macaddr")
# By type, the one whose binary form it has.
_FORMS = {name: name for name in (*SCALARS, *_ARRAYS, *_OTHERS) if name != "interval"}
_FORMS |= dict.fromkeys((*TEXTS, "bpchar"), "text")

# By type, a condition for the values that `decode` refuses. Sessions are in UTC.
_BEYOND_YEARS = "{} < '0001-01-01' OR {} >= '10000-01-01'"
_UNREADABLE = {
    "numeric": "{} = 'NaN'",
    "date": _BEYOND_YEARS,
    "timestamp without time zone": _BEYOND_YEARS,
    "timestamp with time zone": _BEYOND_YEARS,
    "time without time zone": "{} = '24:00'",
}
GUARD_ERRORS = (psycopg.errors.InvalidTextRepresentation, psycopg.errors.InvalidDatetimeFormat)
"""What the server raises for a `guarded` column."""


@dataclass(frozen=True)
class BinaryStatement(Statement):
    """A query of `guarded` columns, whose rows stay encoded."""

    unreadable: Statement
    """A query for the rows that fail a guard. Decoding them gives the error that names the column and the value."""


def encoding_of(types: Iterable[str]) -> str | None:
    """Return a name for the format of rows with these types, or None if one of them is not passed on."""
    forms = [_FORMS.get(name.partition("(")[0], "") for name in types]
    return f"PostgreSQL binary: {', '.join(forms)}" if forms and all(forms) else None


def sent_as(column: PostgresColumn) -> str:
    """Return the type in which a `guarded` column is sent; an empty name if decoding might give other values."""
    kind, natural = column.attribute.type, column_of(column.attribute)
    if numerics.is_open(column) and not kind.element:
        return TRIMMED
    if column.type != natural.type:
        return ""
    if kind.element:
        element = "text" if kind.element.name in TEXTS else kind.element.name
        return f"{element}[]" if pa.types.is_list(column.type) and element in _ELEMENTS else ""
    if kind.labels is not None:
        return "text"
    return kind.name if natural.verbatim or natural.type == pa.binary() else ""


def guarded(column: PostgresColumn) -> PostgresColumn:
    """Make the server send the values that decoding would give, and fail on one that could not be decoded."""
    if (unreadable := _unreadable(column)) is None:
        return column
    name, value = sent_as(column), "{}"
    if name == TRIMMED:
        name, value = "numeric", "trim_scale({})"
    elif name in _ARRAYS:
        # A slice starts at 1, as a list does.
        value = f"({{}}::{name})[:]"
    failure = f"('unreadable ' || {{}}::text)::{name}"
    return replace(column, fetched=f"CASE WHEN {unreadable} THEN {failure} ELSE {value} END")


def any_unreadable(columns: Sequence[PostgresColumn]) -> str:
    """Return a condition for the rows that fail a guard."""
    return " OR ".join(column.sql(_unreadable(column) or "false") for column in columns)


def _unreadable(column: PostgresColumn) -> str | None:
    """Return the template of a condition for the values that `decode` refuses; None if there are none."""
    name = sent_as(column)
    if name == TRIMMED:
        # NaN counts as greater than any number.
        return f"abs({{}}) >= 1e{column.type.precision - column.type.scale} OR min_scale({{}}) > {column.type.scale}"
    return "array_ndims({}) > 1" if name in _ARRAYS else _UNREADABLE.get(name)


def rows_of(chunks: Iterable[Chunk]) -> Iterator[pa.RecordBatch]:
    """Yield the rows of COPY's output. The header comes in the first row's message, and the trailer in its own."""
    skipped = len(_HEADER)
    for chunk in chunks:
        if skipped and not chunk.startswith(LEAD + _HEADER):
            raise psycopg.OperationalError("the server's binary COPY has an unknown header")
        lengths = [len(LEAD) + skipped, chunk.lengths[0] - skipped, *chunk.lengths[1:]]
        if lengths[-1] == len(_TRAILER):
            lengths.pop()
        offsets = pc.cumulative_sum(pa.array(lengths, pa.int64())).buffers()[1]
        rows = pa.Array.from_buffers(pa.large_binary(), len(lengths) - 1, [None, offsets, pa.py_buffer(chunk)])
        yield pa.RecordBatch.from_arrays([rows], schema=ENCODED_SCHEMA)
        skipped = 0


def copy_data(batches: Iterable[pa.RecordBatch]) -> Iterator[bytes | memoryview]:
    """Yield COPY's input for encoded rows, without copying them."""
    yield _HEADER
    for batch in filter(len, batches):
        rows = batch[0]
        _, offsets, data = rows.buffers()
        ends = memoryview(offsets).cast("q")
        yield memoryview(data)[ends[rows.offset] : ends[rows.offset + len(rows)]]
    yield _TRAILER

"""Sends rows to a table: by LOAD DATA LOCAL where the server allows it, and else as INSERTs of many rows."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc

from headrace.batches import in_groups
from headrace.connectors.database.failures import cannot_hold
from headrace.connectors.database.spilled_target import insert_into
from headrace.connectors.database.text import hexadecimal, joined
from headrace.connectors.mysql.declarations import MySQLSinkColumn
from headrace.connectors.mysql.session import WritingSession

_STATEMENT_BYTES = 2 << 20
_PACKET_HEADER = 16
_NUMBERED = ("year", "bit")
"""The types that take a text for something else than the number that it spells."""


def load(
    session: WritingSession, table: str, batches: Iterable[pa.RecordBatch], columns: Sequence[MySQLSinkColumn]
) -> int:
    """Add rows that have the columns' types. Returns their number."""
    send = _load_data if session.takes_local_data else _insert
    groups = (pa.concat_batches(group) for group in in_groups(filter(len, batches), _STATEMENT_BYTES))
    return sum(send(session, table, group, columns) for group in groups)


def _load_data(session: WritingSession, table: str, batch: pa.RecordBatch, columns: Sequence[MySQLSinkColumn]) -> int:
    targets, settings = [], []
    for place, column in enumerate(columns):
        if column.type == pa.binary() or column.family in _NUMBERED:
            targets.append(variable := f"@headrace_{place}")
            value = f"UNHEX({variable})" if column.type == pa.binary() else f"CAST({variable} AS UNSIGNED)"
            settings.append(f"{column.sql()} = {value}")
        else:
            targets.append(column.sql())
    sql = f"LOAD DATA LOCAL INFILE 'rows' INTO TABLE {table} CHARACTER SET utf8mb4 ({', '.join(targets)})"
    cells = [_spelled(values, "\\\t\n").fill_null("\\N") for values in batch.columns]
    lines = joined(pc.binary_join_element_wise(*cells, "\t"), "\n")
    return session.load_data(f"{sql} SET {', '.join(settings)}" if settings else sql, _concatenated(lines, ""))


def _insert(session: WritingSession, table: str, batch: pa.RecordBatch, columns: Sequence[MySQLSinkColumn]) -> int:
    cells = []
    for values, column in zip(batch.columns, columns, strict=True):
        text = _spelled(values, "\\'")
        quoted = joined("X'" if column.type == pa.binary() else "'", text, "'")
        cells.append((text if pa.types.is_integer(column.type) else quoted).fill_null("NULL"))
    rows = joined("(", pc.binary_join_element_wise(*cells, ","), ")")
    start = f"{insert_into(table, columns)} VALUES ".encode()
    room = session.max_allowed_packet - _PACKET_HEADER - len(start)
    if pc.max(pc.binary_length(rows)).as_py() > room:
        sizes = [pc.max(pc.binary_length(values)).as_py() for values in cells]
        detail = f"a row takes more than the server's max_allowed_packet of {session.max_allowed_packet:,} bytes"
        raise cannot_hold(columns[sizes.index(max(sizes))].name, detail, "Raise max_allowed_packet on the server.")

    def fits(part: pa.Array) -> bool:
        return bool(len(part) == 1 or pc.sum(pc.binary_length(part)).as_py() + len(part) <= min(room, _STATEMENT_BYTES))

    return sum(session.write(start + _concatenated(part, ",")) for part in _halved(rows, fits))


def _halved(rows: pa.Array, fits: Callable[[pa.Array], bool]) -> Iterator[pa.Array]:
    if fits(rows):
        yield rows
    else:
        yield from _halved(rows[: len(rows) // 2], fits)
        yield from _halved(rows[len(rows) // 2 :], fits)


def _concatenated(texts: pa.Array, separator: str) -> bytes:
    whole = pc.binary_join(pa.ListArray.from_arrays([0, len(texts)], texts), separator)
    return bytes(whole[0].as_buffer())


def _spelled(values: pa.Array, special: str) -> pa.Array:
    """Return the values as the server reads them, with a backslash before each of the `special` characters."""
    kind = values.type
    if kind == pa.string():
        return reduce(lambda texts, one: pc.replace_substring(texts, one, "\\" + one), special, values)
    if kind == pa.binary():
        return hexadecimal(values)
    if kind == pa.float32():
        # The server reads a DOUBLE and rounds it, and the shortest text of the greatest FLOAT is a greater DOUBLE.
        values = values.cast(pa.float64())
    elif pa.types.is_timestamp(kind):
        values = values.cast(pa.timestamp(kind.unit))  # The session is in UTC.
    return values.cast(pa.string())

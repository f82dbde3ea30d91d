"""Cuts the bytes of a few columns out of row events, and steps over all others."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Literal, NamedTuple

from pymysql.constants import FIELD_TYPE as TYPE

from headrace.connectors.mysql.binlog.events import inflated, packed_number

Action = Literal["insert", "update", "delete"]
Values = tuple[bytes | None, ...]

TIMESTAMP, DATETIME, TIME = 17, 18, 19
_COMPRESSED_BLOB, _COMPRESSED_VARCHAR, _VECTOR = 140, 141, 242
_PARTIAL_UPDATE = 39
ACTIONS: dict[int, Action] = {
    **dict.fromkeys((23, 30, 166, 169), "insert"),
    **dict.fromkeys((24, 31, 167, 170, _PARTIAL_UPDATE), "update"),
    **dict.fromkeys((25, 32, 168, 171), "delete"),
}
"""What each type of row event does. Those from 166 on are compressed."""
_WITH_EXTRA_DATA = (30, 31, 32, 169, 170, 171, _PARTIAL_UPDATE)
_FIXED = {TYPE.TINY: 1, TYPE.SHORT: 2, TYPE.INT24: 3, TYPE.LONG: 4, TYPE.LONGLONG: 8, TYPE.YEAR: 1, TYPE.DATE: 3}
_TIMES = {TIMESTAMP: 4, DATETIME: 5, TIME: 3}
_LONG = (TYPE.BLOB, TYPE.JSON, TYPE.GEOMETRY, _VECTOR, _COMPRESSED_BLOB)


class UnreadableError(Exception):
    """Raised when an event does not tell the wanted values. The message says why, as a clause that follows "as"."""


class Stored(NamedTuple):
    """How a column's values are stored in row events."""

    type: int
    size: int
    """Of a value. If it is negative, that many bytes hold the length of the value that follows them."""
    digits: int = 0
    """Of a decimal or a fraction of a second. For a CHAR or BINARY, its most bytes."""
    scale: int = 0


def table_of(body: bytes) -> tuple[bytes, bytes, bytes]:
    """Return the database and the name in a table map, and the description of the columns that follows them."""
    name = 10 + body[8]
    end = name + 1 + body[name]
    return body[9 : name - 1], body[name + 1 : end], body[end + 1 :]


def stored_columns(described: bytes) -> list[Stored]:
    count, at = packed_number(described, 0)
    facts = iter(described[packed_number(described, at + count)[1] :])
    return [_stored(kind, facts) for kind in described[at : at + count]]


def decimal_size(digits: int) -> int:
    """Return the bytes that the digits on one side of a decimal's point take."""
    return digits // 9 * 4 + (digits % 9 + 1) // 2


def _stored(kind: int, facts: Iterator[int]) -> Stored:
    if kind in _FIXED:
        return Stored(kind, _FIXED[kind])
    if kind in (TYPE.FLOAT, TYPE.DOUBLE):
        return Stored(kind, next(facts))
    if kind in _LONG:
        return Stored(kind, -next(facts))
    if kind in _TIMES:
        digits = next(facts)
        return Stored(kind, _TIMES[kind] + (digits + 1) // 2, digits)
    if kind not in (TYPE.VARCHAR, _COMPRESSED_VARCHAR, TYPE.BIT, TYPE.NEWDECIMAL, TYPE.STRING):
        # Among them are the times of before MySQL 5.6, whose size MariaDB does not log.
        raise UnreadableError(f"the binlog has a column of an old or unknown type ({kind})")
    first, second = next(facts), next(facts)
    if kind == TYPE.BIT:
        return Stored(kind, second + (first > 0))
    if kind == TYPE.NEWDECIMAL:
        return Stored(kind, decimal_size(first - second) + decimal_size(second), first, second)
    if kind != TYPE.STRING:
        return Stored(kind, -2 if second else -1)
    if first in (TYPE.ENUM, TYPE.SET):
        return Stored(first, second)
    most = second + ((~first & 0x30) << 4)
    return Stored(kind, -2 if most > 255 else -1, most)


class RowReader:
    """Reads some columns, given by their places, from the row events of one table."""

    def __init__(self, columns: Sequence[Stored], wanted: Sequence[int]) -> None:
        self._columns = columns
        self._wanted = wanted
        self._json_bytes = (sum(column.type == TYPE.JSON for column in columns) + 7) // 8
        self._steps = lru_cache(maxsize=1024)(self._steps_for)

    def images(self, kind: int, body: bytes) -> Iterator[Values]:
        """Yield the wanted values of each row. An update gives those before it, and then those after it."""
        at = 8 + (int.from_bytes(body[8:10], "little") if kind in _WITH_EXTRA_DATA else 0)
        count, at = packed_number(body, at)
        width, is_update = (count + 7) // 8, ACTIONS[kind] == "update"
        # Each of these has a bit for each column that an image holds.
        first = second = int.from_bytes(body[at : at + width], "little") & (2**count - 1)
        if is_update:
            at += width
            second = int.from_bytes(body[at : at + width], "little") & (2**count - 1)
        at += width
        if not all(first >> place & 1 for place in self._wanted):
            raise UnreadableError("the binlog lacks a column of its key (binlog_row_image is not FULL)")
        if kind >= 166:
            body, at = inflated(body[at:]), 0
        values: list[bytes | None] = [None] * len(self._wanted)
        while at < len(body):
            at = self._read(body, at, first, values)
            yield tuple(values)
            if is_update:
                if kind == _PARTIAL_UPDATE:
                    options, at = packed_number(body, at)
                    at += self._json_bytes if options & 1 else 0
                # A column that the second image lacks is unchanged.
                at = self._read(body, at, second, values)
                yield tuple(values)
        if at != len(body):
            raise UnreadableError("the binlog has rows that do not fit its columns")

    def _read(self, body: bytes, start: int, held: int, values: list[bytes | None]) -> int:
        """Put the wanted values of one image into `values`, and return its end."""
        at = start + (held.bit_count() + 7) // 8
        steps, rest = self._steps(held, body[start:at])
        for skipped, size, slot in steps:
            at += skipped
            if size == -1:
                size = body[at]
                at += 1
            elif size < 0:
                at, size = at - size, int.from_bytes(body[at : at - size], "little")
            elif size == 0:
                values[slot] = None
                continue
            if slot >= 0:
                values[slot] = body[at : at + size]
            at += size
        return at + rest

    def _steps_for(self, held: int, null_bits: bytes) -> tuple[list[tuple[int, int, int]], int]:
        """Return a step for each value that is wanted or has a length, and the bytes that follow the last.

        A step has the bytes to skip before it, its size (0 for NULL), and its place among the wanted ones or -1.
        """
        nulls, steps, skipped = int.from_bytes(null_bits, "little"), [], 0
        for bit, place in enumerate(place for place in range(len(self._columns)) if held >> place & 1):
            size = 0 if nulls >> bit & 1 else self._columns[place].size
            if size < 0 or place in self._wanted:
                steps.append((skipped, size, self._wanted.index(place) if place in self._wanted else -1))
                skipped = 0
            else:
                skipped += size
        return steps, skipped

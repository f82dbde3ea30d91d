"""Finds each row in a chunk of a JSON file. It takes a step in Python for each, so it is for chunks with a bad one."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import TypeAlias

import msgspec

from headrace.connectors.filesystem.csv.blocks import is_utf_8
from headrace.connectors.filesystem.json.layout import JsonLayout
from headrace.connectors.filesystem.json.mistakes import Mistake, mistake_of
from headrace.connectors.inference.json.cells import count_objects, parsable
from headrace.connectors.inference.json.cutting import Utf8

_LINE = re.compile(rb"[^\r\n]+")
_NEXT_OBJECT = re.compile(rb"[\r\n]\{|\Z")
_VALUES = msgspec.json.Decoder(msgspec.Raw)
_ITEMS = msgspec.json.Decoder(list[msgspec.Raw])

Row: TypeAlias = tuple[int, int, bool]
"""Where a row starts and ends in its chunk, and whether it is a valid object."""


def rows_in(data: Utf8, layout: JsonLayout) -> Iterator[Row]:
    """Yield the rows of a chunk, or of the inside of an array. Unless they are lines, the syntax must be valid."""
    checked = parsable(data)
    if layout is JsonLayout.LINES:
        return _lines(checked)
    is_array = layout is JsonLayout.ARRAY
    return _values(checked, _ITEMS.decode(b"[" + checked + b"]") if is_array else _VALUES.decode_lines(checked), 0)


def check_syntax(data: Utf8, *, in_array: bool) -> None:
    """Raise as `count_objects` does, but let a row be any value."""
    (_ITEMS.decode if in_array else _VALUES.decode_lines)(parsable(data))


def mistake_in(row: Utf8) -> Mistake:
    """Tell why a row is no valid object."""
    if not is_utf_8(row):
        return Mistake(0, "the text is not UTF-8")
    row = parsable(row)
    try:
        _VALUES.decode_lines(row)
    except (msgspec.DecodeError, RecursionError) as error:
        return mistake_of(row, error, "the line")
    return Mistake(0, "a row is not an object")


def _values(data: Utf8, values: list[msgspec.Raw], end: int) -> Iterator[Row]:
    for value in map(bytes, values):
        start = data.index(value, end)
        end = start + len(value)
        yield start, end, value.startswith(b"{") and is_utf_8(value)


def _lines(data: Utf8) -> Iterator[Row]:
    done = 0
    for line in _LINE.finditer(data):
        start, end = line.span()
        if start < done or not (text := line[0].strip(b" \t")):
            continue
        count = _count(text)
        # An object may go on in the next lines, but never takes one that starts another.
        if not count and text.startswith(b"{") and (following := _NEXT_OBJECT.search(data, end)):
            count = _count(data[start : following.start()].rstrip(b" \t\r\n"))
            end = following.start() if count else end
        if count > 1:
            yield from _values(data, _VALUES.decode_lines(data[start:end]), start)
        else:
            yield start, end, bool(count)
        done = end


def _count(text: Utf8) -> int:
    """Count the objects of a text with no spaces around it; 0 if it has anything else."""
    if text.endswith(b"}") and is_utf_8(text):
        with suppress(msgspec.DecodeError, RecursionError):
            return count_objects(text)
    return 0

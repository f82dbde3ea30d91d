"""Finds each row in a chunk of a JSON file. It takes a step in Python for each, so it is for chunks with a bad one."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from headrace.connectors.filesystem.json.layout import JsonLayout
from headrace.connectors.filesystem.json.mistakes import NO_OBJECT, Mistake, mistake_of
from headrace.connectors.inference.json.cells import count_objects, parsable
from headrace.connectors.inference.json.cutting import Utf8

_LINE = re.compile(rb"[^\r\n]+")
_NEXT_OBJECT = re.compile(rb"[\r\n]\{|\Z")
_VALUES = msgspec.json.Decoder(msgspec.Raw)
_ITEMS = msgspec.json.Decoder(list[msgspec.Raw])
_NOT_UNICODE = Mistake(0, "the text is not UTF-8")


class Row(NamedTuple):
    """Where a row lies in its chunk, and what is wrong with it."""

    start: int
    end: int
    mistake: Mistake | None = None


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


def is_unicode(data: Utf8) -> bool:
    try:
        return data.isascii() or bool(data.decode())
    except UnicodeDecodeError:
        return False


def _values(data: Utf8, values: list[msgspec.Raw], end: int) -> Iterator[Row]:
    for value in map(bytes, values):
        start = data.index(value, end)
        end = start + len(value)
        if not value.startswith(b"{"):
            yield Row(start, end, Mistake(0, NO_OBJECT))
        else:
            yield Row(start, end, None if is_unicode(value) else _NOT_UNICODE)


def _lines(data: Utf8) -> Iterator[Row]:
    done = 0
    for line in _LINE.finditer(data):
        start, end = line.span()
        if start < done or not line[0].strip(b" \t"):
            continue
        found = _counted(line[0])
        if isinstance(found, Mistake) and line[0].startswith(b"{"):
            # An object may go on in the next lines, but never takes one that starts another.
            following = _NEXT_OBJECT.search(data, end)
            if (
                following
                and following.start() > end
                and isinstance(more := _counted(data[start : following.start()]), int)
            ):
                found, end = more, following.start()
        if isinstance(found, Mistake):
            yield Row(start, end, found)
        elif found == 1:
            yield Row(start, end)
        else:
            yield from _values(data, _VALUES.decode_lines(data[start:end]), start)
        done = end


def _counted(text: Utf8) -> int | Mistake:
    """Count the objects of a line, or tell why it is bad."""
    if not is_unicode(text):
        return _NOT_UNICODE
    try:
        return count_objects(text)
    except (msgspec.DecodeError, RecursionError):
        pass
    try:
        _VALUES.decode_lines(text)
    except (msgspec.DecodeError, RecursionError) as error:
        return mistake_of(text, error, "the line")
    return Mistake(0, NO_OBJECT)

"""Streams the objects of a file, whether they are in one array or follow each other, and whatever its extension."""

import re
from collections.abc import Generator
from contextlib import closing

import msgspec

from headrace.connectors.filesystem.csv.blocks import TextFile, count_lines
from headrace.connectors.filesystem.csv.layout import LONGEST_ROW
from headrace.connectors.filesystem.json.cells import Objects, parsable, parse_objects
from headrace.errors import Code, RunError

_HINT = "The file must be an array of objects, one object, or an object a line. Correct it, or set `format`."


def check_lines(text: TextFile) -> None:
    """Raises unless more objects can follow those of the file."""
    for _ in read_objects(text, in_array=False):
        pass


def read_objects(text: TextFile, *, in_array: bool | None = None) -> Generator[Objects, None, None]:
    with closing(_chunks(text)) as chunks:
        for position, data, is_last in chunks:
            if in_array is None:
                in_array = data.lstrip().startswith(b"[")
            # A part of an array is made a whole one, with an object that takes the comma at its start.
            opening = b"[{}" if in_array and position else b""
            whole = opening + data + (b"]" if in_array and not is_last else b"")
            try:
                found = parse_objects(whole, in_array=in_array)
            except (msgspec.DecodeError, RecursionError) as error:
                raise _malformed(text, position, parsable(whole), error, in_array=in_array) from error
            if rows := found.values[1:] if opening else found.values:
                yield Objects(rows, found.has_stand_ins)


def _chunks(text: TextFile) -> Generator[tuple[int, bytes, bool], None, None]:
    """Yield the position and bytes of each chunk, and whether it is the last. The others end with an object."""
    position, rest, searched = 0, b"", 0
    with closing(text.blocks()) as blocks:
        for block in blocks:
            rest += block
            # An object of many blocks is searched again only when it has doubled.
            if len(rest) < min(2 * searched, LONGEST_ROW):
                continue
            if end := _last_end(rest):
                yield position, rest[:end], False
                position, rest = position + end, rest[end:]
            searched = len(rest)
            if searched > LONGEST_ROW:
                message = f"{text.file.label}, line {text.line_at(position)}: the object is over 64 MB."
                raise RunError(Code.OVER_LIMIT, message, f"Check that its quotes and braces are closed. {_HINT}")
    yield position, rest, True


def _last_end(data: bytes) -> int:
    """Where the last complete object ends; 0 if there is none."""
    # No string holds a line break, and inside an array or an object there would be a comma.
    if end := 1 + max(data.rfind(b"}\n{"), data.rfind(b"}\r\n{")):
        return end
    parts = data.replace(b"\\\\", b"__").replace(b'\\"', b"__").split(b'"')
    outside = b"".join(parts[::2])
    depth, start = outside.count(b"{") - outside.count(b"}"), len(data) + 1
    for index in reversed(range(len(parts))):
        start -= len(parts[index]) + 1
        if index % 2:
            continue
        for brace in reversed(list(re.finditer(rb"[{}]", parts[index]))):
            if brace[0] == b"}" and depth <= 0:
                return start + brace.end()
            depth += 1 if brace[0] == b"}" else -1
    return 0


def _malformed(text: TextFile, position: int, data: bytes, error: Exception, *, in_array: bool) -> RunError:
    problem, offset = str(error), None
    if found := re.fullmatch(r"JSON is malformed: (.*) \(byte (\d+)\)", problem):
        problem, offset = f"this is not JSON ({found[1]})", int(found[2])
    elif isinstance(error, msgspec.ValidationError):
        problem = "a row is not an object"
        other = None if in_array else re.search(rb"(?:\A|\}[ \t]*[\r\n])\s*([^\s{},\]])", data)
        offset = other.start(1) if other else None
    elif isinstance(error, RecursionError):
        problem = "values are nested too deeply"
    elif "truncated" in problem:
        problem, offset = "the file is cut short", len(data.rstrip())
    line = "" if offset is None else f", line {text.line_at(position) + count_lines(data[:offset])}"
    return RunError(Code.BAD_FILE, f"{text.file.label}{line}: {problem}.", _HINT)

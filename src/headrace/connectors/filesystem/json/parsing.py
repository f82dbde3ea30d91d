"""Reads the objects of a JSON file, a chunk at a time."""

import re
from collections.abc import Collection, Generator
from contextlib import closing
from itertools import chain, starmap

import msgspec

from headrace.connectors.datafiles.threads import map_ahead
from headrace.connectors.filesystem.csv.blocks import TextFile, count_lines
from headrace.connectors.filesystem.csv.layout import LONGEST_ROW
from headrace.connectors.inference.json.cells import Objects, count_objects, parsable
from headrace.connectors.inference.json.cutting import Punctuation, Utf8
from headrace.errors import Code, RunError

_WORKERS = 2
"""More would wait for the one thread that examines the chunks in their order."""
_HINT = "The file must be an array of objects, one object, or an object a line. Correct it, or set `format`."


class JsonChunk(Objects):
    """Some objects of a file."""

    def __init__(self, data: Utf8, count: int, end: int) -> None:
        super().__init__(data, count)
        self.end = end
        """The position in the file's text after them."""


def read_objects(
    text: TextFile, *, in_array: bool | None = None, start: int = 0, ahead: Collection[str] | None = None
) -> Generator[JsonChunk, None, None]:
    """Stream the objects of a file, whether they are in one array or follow each other, and whatever its extension.

    `start` is the end of a chunk. With `ahead`, other threads parse the next chunks, and cut out these keys.
    """

    def parse(position: int, data: Utf8, is_last: bool) -> JsonChunk:
        chunk = _parsed(text, position, data, in_array=bool(in_array), is_last=is_last)
        chunk.keep(ahead or ())
        return chunk

    with closing(_chunks(text)) as parts:
        first = next(parts)
        if in_array is None:
            in_array = first[1].lstrip().startswith(b"[")
        wanted = (part for part in chain([first], parts) if part[0] >= start)
        if ahead is None or text.is_small:
            yield from filter(None, starmap(parse, wanted))
        else:
            with closing(map_ahead(lambda part: parse(*part), wanted, _WORKERS)) as chunks:
                yield from filter(None, chunks)


def _parsed(text: TextFile, position: int, data: Utf8, *, in_array: bool, is_last: bool) -> JsonChunk:
    # A part of an array is made a whole one, with an object that takes the comma at its start.
    opening = b"[{}" if in_array and position else b""
    whole = b"".join([opening, data, b"" if is_last else b"]"]) if in_array else data
    try:
        count = count_objects(whole, in_array=in_array) - bool(opening)
    except (msgspec.DecodeError, RecursionError) as error:
        raise _malformed(text, position, parsable(whole), error, in_array=in_array) from error
    inside = whole[len(opening) or whole.index(b"[") + 1 : whole.rindex(b"]")] if in_array else data
    return JsonChunk(inside, count, position + len(data))


def _chunks(text: TextFile) -> Generator[tuple[int, Utf8, bool], None, None]:
    """Yield the position and bytes of each chunk, and whether it is the last. The others end with an object."""
    position, rest, searched = 0, bytearray(), 0
    with closing(text.blocks()) as blocks:
        for block in blocks:
            rest += block
            # A small file is one chunk. An object of many blocks is searched again only when it has doubled.
            if text.is_small or len(rest) < min(2 * searched, LONGEST_ROW):
                continue
            if end := _last_end(rest):
                data, rest = rest, rest[end:]
                del data[end:]
                yield position, data, False
                position += end
            searched = len(rest)
            if searched > LONGEST_ROW:
                message = f"{text.file.label}, line {text.line_at(position)}: the object is over 64 MB."
                raise RunError(Code.OVER_LIMIT, message, f"Check that its quotes and braces are closed. {_HINT}")
    yield position, rest, True


def _last_end(data: Utf8) -> int:
    """Where the last complete object ends; 0 if there is none."""
    # No string holds a line break, and inside an array or an object there would be a comma.
    last = data.rfind(b"}\n{")
    return 1 + max(last, data.rfind(b"}\r\n{", last + 1)) or Punctuation(data).last_end()


def _malformed(text: TextFile, position: int, data: Utf8, error: Exception, *, in_array: bool) -> RunError:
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
    line = "" if offset is None else f", line {text.line_at(position) + count_lines(bytes(data[:offset]))}"
    return RunError(Code.BAD_FILE, f"{text.file.label}{line}: {problem}.", _HINT)

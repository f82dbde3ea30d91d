"""Reads the objects of a JSON file, a chunk at a time."""

from collections.abc import Collection, Generator, Iterator
from contextlib import closing, suppress
from itertools import chain, starmap

import msgspec

from headrace.connectors.datafiles.threads import map_ahead
from headrace.connectors.filesystem.csv.blocks import TextFile, count_lines
from headrace.connectors.filesystem.csv.layout import LONGEST_ROW
from headrace.connectors.filesystem.json.chunks import ChunkText, JsonChunk, RowRules, chunk_of
from headrace.connectors.filesystem.json.layout import JsonLayout, layout_of
from headrace.connectors.filesystem.json.mistakes import Mistake, mistake_of
from headrace.connectors.filesystem.json.rows import Row, check_syntax, mistake_in, rows_in
from headrace.connectors.inference.json.cells import count_objects, parsable
from headrace.connectors.inference.json.cutting import Punctuation, Utf8
from headrace.connectors.inference.json.surrogates import without_halves
from headrace.contract.bad_rows import SET_ASIDE
from headrace.errors import Code, RunError

_WORKERS = 2
"""More would wait for the one thread that examines the chunks in their order."""


def read_objects(
    text: TextFile,
    rules: RowRules | None = None,
    *,
    in_array: bool | None = None,
    start: int = 0,
    ahead: Collection[str] | None = None,
) -> Generator[JsonChunk, None, None]:
    """Stream the objects of a file, whether they are in one array or follow each other, and whatever its extension.

    `start` is the end of a chunk. With `ahead`, other threads parse the next chunks, and cut out these keys.
    A chunk has no objects only if all its rows were set aside.
    """
    rules = rules or RowRules()

    def parse(position: int, line: int, data: Utf8, is_last: bool) -> JsonChunk:
        chunk = _parsed(text, layout, rules, position, line, data, is_last=is_last)
        chunk.keep(ahead or ())
        return chunk

    with closing(text.blocks()) as blocks:
        first = next(blocks, b"")
        layout = JsonLayout.OBJECTS if in_array is False else layout_of(first, text.file.path)
        parts = _chunks(text, chain([first], blocks), layout, sets_aside=rules.sets_aside)
        wanted = (part for part in parts if part[0] >= start)
        is_plain = ahead is None or text.is_small
        parsed = (each for each in starmap(parse, wanted))
        with closing(parsed if is_plain else map_ahead(lambda part: parse(*part), wanted, _WORKERS)) as chunks:
            yield from (chunk for chunk in chunks if len(chunk) or chunk.has_bad_rows)


def _parsed(
    file: TextFile, layout: JsonLayout, rules: RowRules, position: int, line: int, data: Utf8, *, is_last: bool
) -> JsonChunk:
    in_array = layout is JsonLayout.ARRAY
    # A part of an array is made a whole one, with an object that takes the comma at its start.
    opening = b"[{}" if in_array and position else b""
    written = whole = b"".join([opening, data, b"" if is_last else b"]"]) if in_array else data
    origin, half = position - len(opening), None
    if (count := _count(whole, in_array=in_array)) is None:
        whole, half = without_halves(written)
        count = None if half is None else _count(whole, in_array=in_array)
    if count is None and not (rules.sets_aside and layout is JsonLayout.LINES):
        _check_syntax(file, origin, whole, layout)
    start = 0
    if in_array:
        inside = _inside(whole, len(opening))
        start, line, whole = inside.start, line + count_lines(bytes(whole[: inside.start])), whole[inside]
        written = whole if half is None else written[inside]
    text, end = ChunkText(origin + start, line, written, whole, layout), position + len(data)
    if count is None and not rules.sets_aside:
        _check_rows(file, text.start, whole, text.values())
    chunk = chunk_of(text, count and count - bool(opening), rules, end)
    chunk.first_half = None if half is None else origin + half
    return chunk


def _count(data: Utf8, *, in_array: bool) -> int | None:
    """Count the objects. None if some row is broken, or is no object."""
    with suppress(msgspec.DecodeError, RecursionError):
        return count_objects(data, in_array=in_array)
    return None


def _inside(array: Utf8, opening: int) -> slice:
    """Return where the items of an array are, after its first `opening` bytes."""
    end = array.rindex(b"]")
    return slice(array.find(b"," if opening else b"[", opening) + 1 or end, end)


def _chunks(
    text: TextFile, blocks: Iterator[bytes], layout: JsonLayout, *, sets_aside: bool
) -> Iterator[tuple[int, int, Utf8, bool]]:
    """Yield the position, line and bytes of each chunk, and whether it is the last. The others end with a row."""
    position, line, rest, searched = 0, 1, bytearray(), 0
    by_line = sets_aside and layout is JsonLayout.LINES
    for block in blocks:
        rest += block
        # A small file is one chunk. An object of many blocks is searched again only when it has doubled.
        if text.is_small or len(rest) < min(2 * searched, LONGEST_ROW):
            continue
        depth = int(layout is JsonLayout.ARRAY and not position)
        if end := (_last_line_end(rest) if by_line else 0) or _last_end(rest, depth):
            data, rest = rest, rest[end:]
            del data[end:]
            yield position, line, data, False
            position += end
            line += count_lines(bytes(data)) if sets_aside else 0
        searched = len(rest)
        if searched > LONGEST_ROW:
            message = f"{text.file.label}, line {text.line_at(position)}: the object is over 64 MB."
            raise RunError(Code.OVER_LIMIT, message, "Check that its quotes and braces are closed.")
    yield position, line, rest, True


def _last_end(data: Utf8, depth: int) -> int:
    """Where the last complete object ends; 0 if there is none."""
    # No string holds a line break, and inside an array or an object there would be a comma.
    last = data.rfind(b"}\n{")
    return 1 + max(last, data.rfind(b"}\r\n{", last + 1)) or Punctuation(data).last_end(depth)


def _last_line_end(data: Utf8) -> int:
    """Where the last line starts that opens an object, or else any line but the first; 0 if there is none."""
    return 1 + data.rfind(b"\n{") or 1 + data.rfind(b"\n") or 1 + data.rfind(b"\r", 0, -1)


def _check_syntax(file: TextFile, position: int, data: Utf8, layout: JsonLayout) -> None:
    try:
        check_syntax(data, in_array=layout is JsonLayout.ARRAY)
    except (msgspec.DecodeError, RecursionError) as error:
        # The parser may notice an open brace only some lines later.
        if layout is JsonLayout.LINES:
            _check_rows(file, position, data, rows_in(data, layout))
        mistake = mistake_of(parsable(data), error, "the file")
        raise _failure(file, position + mistake.offset, mistake) from error


def _check_rows(file: TextFile, position: int, data: Utf8, rows: Iterator[Row]) -> None:
    for start, end, is_object in rows:
        if not is_object:
            raise _failure(file, position + start, mistake_in(data[start:end]), SET_ASIDE)


def _failure(file: TextFile, position: int, mistake: Mistake, advice: str = "") -> RunError:
    message = f"{file.file.label}, line {file.line_at(position)}: {mistake.problem}."
    return RunError(Code.BAD_FILE, message, f"{mistake.hint} {advice}".rstrip())

"""Takes JSON apart one level at a time, into cells: Arrow text that holds each value as it is written, or NULL.

Arrow's and DuckDB's own readers make a double of a long number before its digits can be counted.
"""

import re
from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from itertools import accumulate, chain, repeat

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Raw

from headrace.classes import dataclass
from headrace.connectors.filesystem.csv.blocks import TextFile, count_lines
from headrace.connectors.filesystem.csv.layout import LONGEST_ROW
from headrace.errors import Code, RunError

NOT_FINITE = ('"NaN"', '"Infinity"', '"-Infinity"')
_NULL = Raw(b"null")
_STAND_INS = {b"NaN": b"7304918265530417792.1e-86420975", b"Infinity": b"7304918265530417792.2e-86420975"}
"""Python and DuckDB write these words, which JSON lacks. They pass the parser as numbers that no file holds."""
_STRING_OR_WORD = re.compile(rb'"(?:[^"\\]++|\\.)*+"|NaN|Infinity')
_OBJECTS = msgspec.json.Decoder(dict[str, Raw])
_OBJECT_LIST = msgspec.json.Decoder(list[dict[str, Raw]])
_LISTS = msgspec.json.Decoder(list[Raw])
_STRINGS = msgspec.json.Decoder(str)
_HINT = "The file must be an array of objects, one object, or an object a line. Correct it, or set `format`."


@dataclass(frozen=True)
class Objects:
    """JSON objects whose values are not yet parsed."""

    values: Sequence[dict[str, Raw]]
    has_stand_ins: bool

    def keys(self) -> list[str]:
        return list(dict.fromkeys(chain.from_iterable(self.values)))

    def member(self, key: str) -> pa.Array:
        return _cells(map(dict.get, self.values, repeat(key), repeat(_NULL)), self.has_stand_ins)

    def members(self) -> pa.Array:
        """The values of all keys, one object after the other."""
        return _cells(chain.from_iterable(map(dict.values, self.values)), self.has_stand_ins)


def _cells(raws: Iterable[Raw], has_stand_ins: bool) -> pa.Array:
    joined = b"\0".join(raws)
    if not joined:
        return pa.array([], pa.string())
    if has_stand_ins:
        for word, stand_in in _STAND_INS.items():
            joined = joined.replace(stand_in, word)
    cells = pc.split_pattern(pa.array([joined], pa.binary()), "\0").values.view(pa.string())
    return pc.if_else(pc.equal(cells, "null"), None, cells)


def _parse_objects(data: bytes, *, in_array: bool = False) -> Objects:
    """Parse objects one level deep. Raises msgspec.DecodeError, whose positions are those in `_parsable(data)`."""
    known = _parsable(data)
    return Objects(_OBJECT_LIST.decode(known) if in_array else _OBJECTS.decode_lines(known), known is not data)


def objects_of(cells: pa.Array) -> Objects:
    """Parse cells that hold objects. NULL gives an empty one."""
    return _parse_objects(_lines(cells.fill_null("{}")))


def lists_of(cells: pa.Array) -> pa.ListArray:
    """Parse cells that hold lists into lists of cells. NULL gives an empty one."""
    data = _lines(cells.fill_null("[]"))
    known = _parsable(data)
    lists = _LISTS.decode_lines(known)
    offsets = pa.array(accumulate(map(len, lists), initial=0), pa.int32())
    return pa.ListArray.from_arrays(offsets, _cells(chain.from_iterable(lists), known is not data))


def unquoted(cells: pa.Array) -> pa.Array:
    """Strings as the text that they stand for, and other values as they are written."""
    is_string = pc.starts_with(cells, '"')
    if not is_string.true_count:
        return cells
    texts = pc.if_else(is_string, pc.binary_slice(cells.view(pa.binary()), 1, -1).view(pa.string()), cells)
    is_escaped = pc.and_(is_string, pc.match_substring(cells, "\\")).fill_null(False)
    if not is_escaped.true_count:
        return texts
    decoded = _STRINGS.decode_lines(_lines(cells.filter(is_escaped)))
    return pc.replace_with_mask(texts, is_escaped, pa.array(decoded, pa.string()))


def without_words(cells: pa.Array, words: Sequence[str]) -> pa.Array:
    """Make NULL of the cells that hold one of the words."""
    return pc.if_else(pc.is_in(unquoted(cells), pa.array(words)), None, cells) if words else cells


def _parsable(data: bytes) -> bytes:
    if not any(word in data for word in _STAND_INS):
        return data
    return _STRING_OR_WORD.sub(lambda found: _STAND_INS.get(found[0], found[0]), data)


def _lines(cells: pa.Array) -> bytes:
    whole = pa.ListArray.from_arrays([0, len(cells)], cells.view(pa.binary()))
    return bytes(pc.binary_join(whole, b"\n")[0].as_py())


def read_objects(text: TextFile, *, in_array: bool | None = None) -> Generator[Objects, None, None]:
    """Stream the objects of a file, whether they are in one array or follow each other, and whatever its extension."""
    with closing(_chunks(text)) as chunks:
        for position, data, is_last in chunks:
            if in_array is None:
                in_array = data.lstrip().startswith(b"[")
            # A part of an array is made a whole one, with an object that takes the comma at its start.
            opening = b"[{}" if in_array and position else b""
            whole = opening + data + (b"]" if in_array and not is_last else b"")
            try:
                found = _parse_objects(whole, in_array=in_array)
            except (msgspec.DecodeError, RecursionError) as error:
                raise _malformed(text, position, _parsable(whole), error, in_array=in_array) from error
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

"""Takes JSON apart one level at a time, into cells: Arrow text that holds each value as it is written, or NULL.

Arrow's and DuckDB's own readers make a double of a long number before its digits can be counted.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain, repeat

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Raw

NOT_FINITE = ('"NaN"', '"Infinity"', '"-Infinity"')
_NULL = Raw(b"null")
_STAND_INS = {b"NaN": b"7304918265530417792.1e-86420975", b"Infinity": b"7304918265530417792.2e-86420975"}
"""Python and DuckDB write these words, which JSON lacks. They pass the parser as numbers that no file holds."""
_STRING_OR_WORD = re.compile(rb'"(?:[^"\\]++|\\.)*+"|NaN|Infinity')
_OBJECTS = msgspec.json.Decoder(dict[str, Raw])
_OBJECT_LIST = msgspec.json.Decoder(list[dict[str, Raw]])
_LISTS = msgspec.json.Decoder(list[Raw])
_STRINGS = msgspec.json.Decoder(str)


@dataclass(frozen=True)
class Objects:
    """JSON objects whose values are not yet parsed."""

    values: Sequence[dict[str, Raw]]
    has_stand_ins: bool

    def keys(self) -> list[str]:
        return list(dict.fromkeys(chain.from_iterable(self.values)))

    def member(self, key: str) -> pa.Array:
        return _cells(map(dict.get, self.values, repeat(key), repeat(_NULL)), self.has_stand_ins)


def _cells(raws: Iterable[Raw], has_stand_ins: bool) -> pa.Array:
    joined = b"\0".join(raws)
    if not joined:
        return pa.array([], pa.string())
    if has_stand_ins:
        for word, stand_in in _STAND_INS.items():
            joined = joined.replace(stand_in, word)
    cells = pc.split_pattern(pa.array([joined], pa.binary()), "\0").values.view(pa.string())
    return pc.if_else(pc.equal(cells, "null"), None, cells)


def parse_objects(data: bytes, *, in_array: bool = False) -> Objects:
    """Parse objects one level deep. Raises msgspec.DecodeError, whose positions are those in `parsable(data)`."""
    known = parsable(data)
    return Objects(_OBJECT_LIST.decode(known) if in_array else _OBJECTS.decode_lines(known), known is not data)


def objects_of(cells: pa.Array) -> Objects:
    """Parse cells that hold objects. NULL gives an empty one."""
    return parse_objects(_lines(cells.fill_null("{}")))


def lists_of(cells: pa.Array) -> pa.ListArray:
    """Parse cells that hold lists into lists of cells. NULL gives an empty one."""
    data = _lines(cells.fill_null("[]"))
    known = parsable(data)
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


def parsable(data: bytes) -> bytes:
    if not any(word in data for word in _STAND_INS):
        return data
    return _STRING_OR_WORD.sub(lambda found: _STAND_INS.get(found[0], found[0]), data)


def _lines(cells: pa.Array) -> bytes:
    whole = pa.ListArray.from_arrays([0, len(cells)], cells.view(pa.binary()))
    lines: bytes = pc.binary_join(whole, b"\n")[0].as_py()
    return lines

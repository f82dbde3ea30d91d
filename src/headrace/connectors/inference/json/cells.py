"""Takes JSON apart one level at a time, into cells: Arrow text that holds each value as it is written, or NULL."""

import re
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from headrace.connectors.inference.json.cutting import Punctuation, Utf8
from headrace.connectors.inference.json.uniform import uniform_members

NOT_FINITE = ('"NaN"', '"Infinity"', '"-Infinity"')
_STAND_INS = {b"NaN": b"[1]", b"-NaN": b"[-1]", b"Infinity": b"[222222]", b"-Infinity": b"[-222222]"}
"""Python and DuckDB write these words, which JSON lacks. They pass the check as lists of the same length."""
_STRING_OR_WORD = re.compile(rb'"(?:[^"\\\r\n]++|\\.)*+"?|-?NaN|-?Infinity')
_SPACE = " \t\r\n"


class _AnyObject(msgspec.Struct, gc=False):
    """An object that is checked, and of which nothing is kept."""


class _AnyList(msgspec.Struct, gc=False, array_like=True):
    """A list that is checked, and of which nothing is kept."""


_OBJECTS = msgspec.json.Decoder(_AnyObject)
_OBJECT_LIST = msgspec.json.Decoder(list[_AnyObject])
_LISTS = msgspec.json.Decoder(_AnyList)
_STRINGS = msgspec.json.Decoder(str)


class Objects:
    """JSON objects whose values are not yet parsed. Of a key that an object has twice, the last value counts."""

    def __init__(self, data: Utf8, count: int) -> None:
        """`data` must be `count` valid objects, with only spaces and commas between them."""
        self._count = count
        uniform = uniform_members(data, count)
        self._index = None if uniform else KeyIndex(data, count)
        self._kept = {key: _as_cells(values) for key, values in (uniform or {}).items()}

    def __len__(self) -> int:
        return self._count

    def counts(self) -> dict[str, int]:
        """Return how many of the objects have each key, in the order in which the keys first appear."""
        return self._index.counts() if self._index else dict.fromkeys(self._kept, self._count)

    def member(self, key: str) -> pa.Array:
        """Return the value of a key in each object."""
        if key in self._kept:
            return self._kept[key]
        return self._index.member(key) if self._index else pa.nulls(self._count, pa.string())

    def keep(self, keys: Iterable[str]) -> None:
        """Cut out the values of these keys now, for all later calls of `member`."""
        if self._index:
            self._kept = {key: self._index.member(key) for key in keys}


class KeyIndex:
    """The members of any objects, sorted by key. Its arguments and methods are those of `Objects`."""

    def __init__(self, data: Utf8, count: int) -> None:
        self._count = count
        before_values, self._values = Punctuation(data).members(count)
        self._names, keys, rows = _keys_and_rows(before_values)
        order = pc.sort_indices(keys).view(pa.int64())
        keys, rows = keys.take(order), rows.take(order)
        is_repeated = pc.and_(pc.equal(keys[:-1], keys[1:]), pc.equal(rows[:-1], rows[1:]))
        if is_repeated.true_count:
            is_last = pa.concat_arrays([pc.invert(is_repeated), pa.array([True])])
            order, keys, rows = order.filter(is_last), keys.filter(is_last), rows.filter(is_last)
        # These three tell of each value its key, its object and its place, and are sorted by key.
        self._keys, self._rows, self._places = keys, rows, order
        spans = pairwise([0, *pc.run_end_encode(keys).run_ends.to_pylist()])
        self._spans = {name: slice(*span) for name, span in zip(self._names.to_pylist(), spans, strict=True)}

    def counts(self) -> dict[str, int]:
        return {name: span.stop - span.start for name, span in self._spans.items()}

    def member(self, key: str) -> pa.Array:
        if key not in self._spans:
            return pa.nulls(self._count, pa.string())
        places, rows = self._places[self._spans[key]], self._rows[self._spans[key]]
        if len(places) < self._count:
            places = pc.scatter(places, rows, max_index=self._count - 1)
        return _as_cells(self._values.take(places))

    def entries(self) -> tuple[pa.Array, pa.Array, pa.Array]:
        """Return the offsets, keys and values of the objects as maps."""
        order = pc.sort_indices(self._places)
        offsets = pc.search_sorted(self._rows.take(order), pa.arange(0, self._count + 1).cast(pa.int32()))
        values = _as_cells(self._values.take(self._places.take(order)))
        return offsets.cast(pa.int32()), self._names.take(self._keys.take(order)), values


def _as_cells(values: pa.Array) -> pa.Array:
    return _with_nulls(pc.ascii_trim_whitespace(values))


def _keys_and_rows(before_values: pa.Array) -> tuple[pa.Array, pa.Array, pa.Array]:
    """Return the distinct keys, and for each value the number of its key and of its object."""
    before = before_values.dictionary_encode()
    quoted = pc.ascii_trim(before.dictionary, _SPACE + "{},:")
    names = unquoted(quoted).dictionary_encode()
    opened = pc.subtract(pc.count_substring(before.dictionary, "{"), pc.count_substring(quoted, "{"))
    rows = pc.cumulative_sum(opened.take(before.indices), start=pa.scalar(-1, pa.int32()))
    return names.dictionary, names.indices.take(before.indices), rows


def count_objects(data: Utf8, *, in_array: bool = False) -> int:
    """Check objects, and count them. Raises msgspec.DecodeError."""
    return len(_checked(_OBJECT_LIST.decode if in_array else _OBJECTS.decode_lines, data))


def objects_of(cells: pa.Array) -> Objects:
    """Parse cells that hold objects. NULL gives an empty one."""
    data = as_lines(cells.fill_null("{}"))
    return Objects(data, count_objects(data))


def entries_of(cells: pa.Array) -> tuple[pa.Array, pa.Array, pa.Array]:
    """Parse cells that hold objects into the offsets, keys and values of maps. NULL gives an empty one."""
    data = as_lines(cells.fill_null("{}"))
    return KeyIndex(data, count_objects(data)).entries()


def lists_of(cells: pa.Array) -> pa.ListArray:
    """Parse cells that hold lists into lists of cells. NULL gives an empty one."""
    data = as_lines(cells.fill_null("[]"))
    _checked(_LISTS.decode_lines, data)
    offsets, items = Punctuation(data).items()
    return pa.ListArray.from_arrays(offsets, _with_nulls(items))


def unquoted(cells: pa.Array) -> pa.Array:
    """Return strings as the text that they stand for, and other values as they are written."""
    is_string = pc.starts_with(cells, '"')
    if not is_string.true_count:
        return cells
    texts = pc.binary_slice(cells.view(pa.binary()), 1, -1).view(pa.string())
    has_backslash = b"\\" in texts.buffers()[2].to_pybytes()
    if is_string.false_count:
        texts = pc.if_else(is_string, texts, cells)
    if not has_backslash:
        return texts
    is_escaped = pc.and_(is_string, pc.match_substring(cells, "\\")).fill_null(False)
    decoded = _STRINGS.decode_lines(as_lines(cells.filter(is_escaped)))
    return pc.replace_with_mask(texts, is_escaped, pa.array(decoded, pa.string()))


def without_words(cells: pa.Array, words: Sequence[str]) -> pa.Array:
    """Make NULL of the cells that hold one of the words."""
    return pc.if_else(pc.is_in(unquoted(cells), pa.array(words)), None, cells) if words else cells


def as_lines(cells: pa.Array) -> bytes:
    whole = pa.ListArray.from_arrays([0, len(cells)], cells.view(pa.binary()))
    return bytes(pc.binary_join(whole, b"\n")[0].as_py())


def parsable(data: Utf8) -> Utf8:
    """Put valid JSON in the place of NaN and Infinity. Nothing moves."""
    if b"NaN" not in data and b"Infinity" not in data:
        return data
    return _STRING_OR_WORD.sub(lambda found: _STAND_INS.get(found[0], found[0]), data)


def _checked(decode: Callable[[Utf8], list[Any]], data: Utf8) -> list[Any]:
    try:
        return decode(data)
    except msgspec.DecodeError:
        # The search for NaN takes longer than the check, so it comes second.
        return decode(parsable(data))


def _with_nulls(cells: pa.Array) -> pa.Array:
    is_null = pc.equal(cells, "null")
    return pc.if_else(is_null, None, cells) if is_null.true_count else cells

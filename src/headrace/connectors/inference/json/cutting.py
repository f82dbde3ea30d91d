"""Cuts JSON at its punctuation with Arrow's kernels, which take no step in Python for a value and release the lock.

The text must be valid, as nothing is checked here. A mask has one bit for each of its bytes.
"""

from functools import cache
from typing import TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

Utf8: TypeAlias = bytes | bytearray

_WORD_BITS = 64
_RANGE_LENGTH = 1 << 18
_CURLY = 0x20
"""The bit by which a brace differs from a bracket."""


class Punctuation:
    """Finds the colons, commas, braces and brackets of a text that lie outside its strings."""

    def __init__(self, data: Utf8) -> None:
        self._data = data
        self._bytes = _bytes_of(data)
        self._is_quoted = _toggled(self._quotes())

    def members(self, objects: int) -> tuple[pa.Array, pa.Array]:
        """Cut that many objects. Returns the text before each value, such as `}{"id":`, and the values.

        Those may have spaces around them.
        """
        curly = pc.bit_wise_or(self._bytes, _byte(_CURLY))
        is_colon, is_closing = self._mask(":"), self._mask("}", curly)
        is_mark = pc.or_(pc.or_(is_colon, self._mask(",")), is_closing)
        if is_closing.true_count > objects:
            places, marks = self._outermost(pc.or_(is_mark, self._mask("{", curly)))
        else:
            places, marks = self._found(is_mark)
        # A value runs from after its colon to the next mark.
        starts = pc.equal(marks, _byte(ord(":")))
        is_bound = pc.or_(starts, _preceded(starts))
        pieces = self._between(pc.add(places, starts.cast(pa.int32())).filter(is_bound))
        before, values = (pc.take(pieces, pa.arange(first, len(pieces), 2), boundscheck=False) for first in (0, 1))
        return before, values

    def items(self) -> tuple[pa.Array, pa.Array]:
        """Cut lists into their items. Returns the offsets of the lists, and the items."""
        curly = pc.bit_wise_or(self._bytes, _byte(_CURLY))
        places, marks = self._outermost(pc.or_(self._mask(","), pc.or_(self._mask("{", curly), self._mask("}", curly))))
        after_marks = self._between(places)[1:]
        items = pc.ascii_trim_whitespace(pc.binary_replace_slice(after_marks, 0, 1, ""))
        is_item = pc.and_(pc.not_equal(marks[:-1], _byte(ord("]"))), pc.not_equal(items, ""))
        counts = pc.cumulative_sum(is_item.cast(pa.int32()))
        return _from_zero(counts.filter(pc.equal(marks[1:], _byte(ord("]"))))), items.filter(is_item)

    def colons(self) -> pa.Array:
        """Return the place of each key's colon, at any depth."""
        return _places_of(self._mask(":"))

    def last_end(self, depth: int = 0) -> int:
        """Return where the last complete object inside `depth` lists ends, or 0. The text need not be valid."""
        curly = pc.bit_wise_or(self._bytes, _byte(_CURLY))
        places, marks = self._found(pc.or_(self._mask("{", curly), self._mask("}", curly)))
        is_closing = pc.equal(pc.bit_wise_or(marks, _byte(_CURLY)), _byte(ord("}")))
        depths = pc.cumulative_sum(pc.if_else(is_closing, -1, 1))
        ends = places.filter(pc.and_(pc.equal(marks, _byte(ord("}"))), pc.less_equal(depths, depth)))
        return int(ends[-1].as_py()) + 1 if len(ends) else 0

    def _quotes(self) -> pa.Array:
        """Return the mask of the quotes that start and end strings."""
        is_quote = pc.equal(self._bytes, _byte(ord('"')))
        if b"\\" not in self._data:
            return is_quote
        is_escaped = _preceded(pc.equal(self._bytes, _byte(ord("\\"))))
        if pc.and_(is_quote, pc.and_(is_escaped, _preceded(is_escaped))).true_count:
            # Before this quote, one backslash may itself be escaped by another.
            is_escaped = _preceded(pc.equal(_bytes_of(self._data.replace(b"\\\\", b"__")), _byte(ord("\\"))))
        return pc.and_not(is_quote, is_escaped)

    def _mask(self, mark: str, among: pa.Array | None = None) -> pa.Array:
        return pc.and_not(pc.equal(self._bytes if among is None else among, _byte(ord(mark))), self._is_quoted)

    def _found(self, mask: pa.Array) -> tuple[pa.Array, pa.Array]:
        """Return the places of a mask, and the bytes there."""
        places = _places_of(mask)
        return places, pc.take(self._bytes, places, boundscheck=False)

    def _outermost(self, mask: pa.Array) -> tuple[pa.Array, pa.Array]:
        """As `_found`, without the marks of nested values."""
        places, marks = self._found(mask)
        curly = pc.bit_wise_or(marks, _byte(_CURLY))
        opens, closes = (pc.equal(curly, _byte(ord(mark))).cast(pa.int32()) for mark in "{}")
        depths = pc.add(pc.cumulative_sum(pc.subtract(opens, closes)), closes)
        is_outermost = pc.equal(depths, pa.scalar(1, pa.int32()))
        return places.filter(is_outermost), marks.filter(is_outermost)

    def _between(self, bounds: pa.Array) -> pa.Array:
        """Return the text up to each bound from the one before. Nothing is copied."""
        offsets = _from_zero(bounds).buffers()[1]
        return pa.Array.from_buffers(pa.string(), len(bounds), [None, offsets, pa.py_buffer(self._data)])


def _toggled(mask: pa.Array) -> pa.Array:
    """Return the mask that is set from each odd bit of `mask` up to the next, computed a word at a time."""
    padded = pa.concat_arrays([mask, pa.repeat(False, _WORD_BITS)])
    words = pa.Array.from_buffers(pa.uint64(), len(padded) // _WORD_BITS, padded.buffers())
    for shift in (1, 2, 4, 8, 16, 32):
        words = pc.bit_wise_xor(words, pc.shift_left(words, pa.scalar(shift, pa.uint64())))
    # The top bit of a word now tells whether it toggles an odd number of times, and so inverts all later words.
    is_odd = pc.shift_right(words, pa.scalar(_WORD_BITS - 1, pa.uint64()))
    is_inverted = pc.bit_wise_and(pc.subtract(pc.cumulative_sum(is_odd), is_odd), pa.scalar(1, pa.uint64()))
    words = pc.bit_wise_xor(words, pc.negate(is_inverted))
    return pa.Array.from_buffers(pa.bool_(), len(mask), [None, words.buffers()[1]])


def _places_of(mask: pa.Array) -> pa.Array:
    """Return where a mask is set. Filtering a range takes half the time of `indices_nonzero`."""
    found = [pa.array([], pa.int32())]
    for start in range(0, len(mask), _RANGE_LENGTH):
        part = mask[start : start + _RANGE_LENGTH]
        found.append(pc.add(_range()[: len(part)].filter(part), pa.scalar(start, pa.int32())))
    return pa.concat_arrays(found)


@cache
def _range() -> pa.Array:
    return pa.arange(0, _RANGE_LENGTH).cast(pa.int32())


def _preceded(mask: pa.Array) -> pa.Array:
    """Move a mask on by one place."""
    return pa.concat_arrays([pa.repeat(False, 1), mask])[: len(mask)]


def _from_zero(offsets: pa.Array) -> pa.Array:
    return pa.concat_arrays([pa.repeat(pa.scalar(0, pa.int32()), 1), offsets])


def _bytes_of(data: Utf8) -> pa.Array:
    return pa.Array.from_buffers(pa.uint8(), len(data), [None, pa.py_buffer(data)])


@cache
def _byte(value: int) -> pa.Scalar:
    return pa.scalar(value, pa.uint8())

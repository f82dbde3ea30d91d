"""Cuts JSON Lines whose objects all have the same keys, spelled and ordered alike, by their colons alone.

The text must be valid. Then it is enough that the text before each key's colon is what the first line has there.
"""

import re
from array import array

import pyarrow as pa
import pyarrow.compute as pc

from headrace.connectors.inference.json.cutting import Punctuation, Utf8

_LEAST_OBJECTS = 64
_BETWEEN_LINES = re.compile(rb"\}\r?\n(?=\{)")
_BEFORE_VALUE = re.compile(rb'[{,] ?"([^"\\]*)":')


def uniform_members(data: Utf8, count: int) -> dict[str, pa.Array] | None:
    """Return the values of `count` objects by key, maybe with spaces around them. None unless they are uniform."""
    if count < _LEAST_OBJECTS or not (gap := _BETWEEN_LINES.search(data)):
        return None
    first_line = data[: gap.start() + 1].lstrip()
    if first_line.count(b"{") > 1:
        return None
    befores: list[bytes] = Punctuation(first_line).members(1)[0].cast(pa.binary()).to_pylist()
    names = [found[1].decode() for before in befores if (found := _BEFORE_VALUE.fullmatch(before))]
    if not 0 < len(set(names)) == len(befores):
        return None
    # An empty object lacks its colons. No nested one can make up for that, as its first key never starts a line.
    if len(colons := Punctuation(data).colons()) != count * len(names):
        return None
    befores[0] = bytes(gap[0]) + befores[0]
    if (pieces := _pieces(data, colons, befores)) is None:
        return None
    step, between = 2 * len(names), pc.take(pieces, pa.arange(1, len(pieces), 2), boundscheck=False)
    expected = memoryview(b"".join(befores) * count)[len(befores[0]) :]
    if not between.buffers()[2].equals(pa.py_buffer(expected)):
        return None
    places = (pa.arange(2 * number, len(pieces), step) for number in range(len(names)))
    return {name: pc.take(pieces, own, boundscheck=False) for name, own in zip(names, places, strict=True)}


def _pieces(data: Utf8, colons: pa.Array, befores: list[bytes]) -> pa.Array | None:
    """Return each value and the text before the next, in turns, if those texts are as long as `befores`."""
    shifts = array("i", [shift for before in befores for shift in (1 - len(before), 1)]) * (len(colons) // len(befores))
    twice = pc.take(colons, pc.shift_right(pa.arange(0, len(shifts)), 1), boundscheck=False)
    starts = pc.add(twice, pa.Array.from_buffers(pa.int32(), len(shifts), [None, pa.py_buffer(shifts)]))
    offsets = pa.concat_arrays([starts[1:], pa.array([data.rindex(b"}")], pa.int32())])
    # Arrow trusts that offsets rise.
    if pc.less(offsets[1:], offsets[:-1]).true_count:
        return None
    return pa.Array.from_buffers(pa.string(), len(offsets) - 1, [None, offsets.buffers()[1], pa.py_buffer(data)])

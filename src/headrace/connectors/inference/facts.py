"""What is known of a column's values, and the ways in which a kind of value may be spelled."""

from collections.abc import Callable
from enum import Flag, auto

import pyarrow as pa
import pyarrow.compute as pc

from headrace.classes import dataclass


class Seen(Flag):
    """Traits that some value of a column has shown."""

    NOTHING = 0
    VALUE = auto()
    REWRITTEN = auto()
    """Not in the form that Arrow parses."""

    CODE = auto()
    """With a leading zero or a plus sign, which a number would lose."""
    FRACTION = auto()
    DECIMAL_MARK = auto()
    DOUBTFUL = auto()
    """Grouped by dots or spaces, in brackets or before a minus sign, as addresses and other codes are too."""
    NOT_FINITE = auto()
    BEYOND_INTEGER = auto()
    BEYOND_DOUBLE = auto()

    CLOCK = auto()
    ZONE = auto()
    NO_ZONE = auto()
    NANOSECONDS = auto()
    BEYOND_NANOSECONDS = auto()

    TRUE = auto()
    FALSE = auto()
    ABBREVIATED = auto()


@dataclass(frozen=True)
class Facts:
    """What some values have shown, with the most digits before and after the point."""

    seen: Seen = Seen.NOTHING
    whole_digits: int = 0
    scale: int = 0

    def __or__(self, other: "Facts") -> "Facts":
        return Facts(self.seen | other.seen, max(self.whole_digits, other.whole_digits), max(self.scale, other.scale))


@dataclass(frozen=True)
class Family:
    """Numbers, dates, times or truth values. The functions take text in the family's standard form."""

    common: str
    """A pattern for the standard values that mean the same in every spelling."""
    facts: Callable[[pa.Array], Facts]
    """Raises ArrowInvalid for a value such as 30 February."""
    type_of: Callable[[Facts], pa.DataType]
    parse: Callable[[pa.Array, pa.DataType], pa.Array]


@dataclass(frozen=True)
class Spelling:
    """One way to write the values of a family, such as dates with the day first."""

    name: str
    family: Family
    pattern: str
    """For the values that are not common."""
    rewrite: Callable[[pa.Array], tuple[pa.Array, Seen]]
    """Such values in the standard form, and what only their spelling shows."""


def matches(values: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(values, rf"\A(?:{pattern})\z")


def joined(*parts: pa.Array | str) -> pa.Array:
    return pc.binary_join_element_wise(*parts, "")


def noting(seen: Seen, mask: pa.Array) -> Seen:
    return seen if mask.true_count else Seen.NOTHING


def longest(values: pa.Array) -> int:
    return int(pc.max(pc.binary_length(values)).as_py() or 0)


def extremes(integers: pa.Array) -> tuple[int, int]:
    least, greatest = pc.min_max(integers).values()
    return least.as_py(), greatest.as_py()


def first_bytes(texts: pa.Array) -> pa.Array:
    """Return the first byte of each value, as a number. None may be NULL or empty."""
    if not len(texts):
        return pa.array([], pa.uint8())
    _, offsets, data = texts.buffers()
    starts = pa.Array.from_buffers(pa.int32(), len(texts), [None, offsets], offset=texts.offset)
    return pa.Array.from_buffers(pa.uint8(), data.size, [None, data]).take(starts)


def bytes_of(texts: pa.Array) -> pa.Array:
    """Return the bytes of all values, one after the other, as numbers. Nothing is copied."""
    _, offsets, data = texts.buffers()
    ends = memoryview(offsets).cast("i")
    start, end = ends[texts.offset], ends[texts.offset + len(texts)]
    return pa.Array.from_buffers(pa.uint8(), end - start, [None, data], offset=start)

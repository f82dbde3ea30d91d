"""What the values at one place in some objects are like, and the type that holds them all."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Flag, auto

import pyarrow as pa
import pyarrow.compute as pc

from headrace.connectors.filesystem.csv.datetimes import DAY_FIRST, MOMENTS, MONTH_FIRST
from headrace.connectors.filesystem.csv.facts import Facts, Seen
from headrace.connectors.filesystem.csv.numbers import NUMBERS, integer_facts
from headrace.connectors.filesystem.csv.values import Evidence, observe, of_family, spellings
from headrace.connectors.filesystem.json.cells import lists_of, objects_of, unquoted
from headrace.connectors.filesystem.options import ReaderOptions
from headrace.sql.quoting import fold

NOT_FINITE = ('"NaN"', '"Infinity"', '"-Infinity"')
_MOST_MEMBERS = 200
"""An object with more keys is a dictionary, not a record."""
_MOST_LEVELS = 24


class Kind(Flag):
    NOTHING = 0
    TRUTH = auto()
    NUMBER = auto()
    NOT_FINITE = auto()
    """A string such as "NaN", which is a number among numbers."""
    MOMENT = auto()
    TEXT = auto()
    OBJECT = auto()
    LIST = auto()


@dataclass(frozen=True)
class Shape:
    kind: Kind = Kind.NOTHING
    facts: Facts = field(default_factory=Facts)
    inside: Mapping[str, "Shape"] = field(default_factory=dict)
    """The members of objects by key, or the items of lists under an empty one."""
    dates: Evidence | None = None

    def __or__(self, other: "Shape") -> "Shape":
        kind, inside = self.kind | other.kind, merged(self.inside, other.inside)
        if len(inside) > _MOST_MEMBERS:
            return Shape(kind | Kind.TEXT)
        dates = self.dates & other.dates if self.dates and other.dates else self.dates or other.dates
        return Shape(kind, self.facts | other.facts, inside, dates)

    @property
    def doubt(self) -> str | None:
        """A date that may start with the day or with the month, where no other settles that."""
        if self.kind == Kind.MOMENT and self.dates and {DAY_FIRST.name, MONTH_FIRST.name} <= self.dates.facts.keys():
            return self.dates.doubt[1] if self.dates.doubt else None
        return None

    @property
    def spelling(self) -> str | None:
        """That of its dates."""
        return next(iter(self.dates.facts), None) if self.dates and not self.doubt else None

    @property
    def is_mixed(self) -> bool:
        """Whether it is text only as some values are numbers and others are not."""
        return Kind.NUMBER in self.kind and bool(self.kind & ~(Kind.NUMBER | Kind.NOT_FINITE))

    def type(self) -> pa.DataType:
        if self.kind in (Kind.NUMBER, Kind.NUMBER | Kind.NOT_FINITE):
            return NUMBERS.type_of(self.facts)
        if self.kind == Kind.MOMENT and self.dates and self.spelling:
            return MOMENTS.type_of(self.dates.facts[self.spelling])
        if self.kind == Kind.LIST:
            return pa.list_(self.inside[""].type())
        # DuckDB has no struct without members, or with names that are empty or differ only in case.
        if self.kind == Kind.OBJECT and 0 < len(self.inside) == len(set(map(fold, self.inside)) - {""}):
            return pa.struct([(key, shape.type()) for key, shape in self.inside.items()])
        return {Kind.NOTHING: pa.null(), Kind.TRUTH: pa.bool_()}.get(self.kind, pa.string())


def merged(one: Mapping[str, Shape], other: Mapping[str, Shape]) -> dict[str, Shape]:
    return {**one, **{key: one[key] | shape if key in one else shape for key, shape in other.items()}}


def without_null_words(cells: pa.Array, options: ReaderOptions) -> pa.Array:
    if not options.null_words:
        return cells
    return pc.if_else(pc.is_in(unquoted(cells), pa.array(options.null_words)), None, cells)


def shape_of(cells: pa.Array, options: ReaderOptions, level: int = 0) -> Shape:
    cells = without_null_words(cells, options).drop_null()
    starts = pc.binary_slice(cells.view(pa.binary()), 0, 1)
    openings = {_OPENINGS.get(start, Kind.NUMBER) for start in starts.unique().to_pylist()}
    shape = Shape()
    for kind in openings:
        own = cells
        if len(openings) > 1:
            marks = [start for start, each in _OPENINGS.items() if kind in (each, Kind.NUMBER)]
            is_marked = pc.is_in(starts, pa.array(marks))
            own = cells.filter(pc.invert(is_marked) if kind == Kind.NUMBER else is_marked)
        shape |= _of_one_kind(own, kind, options, level)
    return shape


_OPENINGS = {b'"': Kind.TEXT, b"{": Kind.OBJECT, b"[": Kind.LIST, b"t": Kind.TRUTH, b"f": Kind.TRUTH}


def _of_one_kind(cells: pa.Array, kind: Kind, options: ReaderOptions, level: int) -> Shape:
    if kind == Kind.TRUTH:
        return Shape(kind)
    if kind == Kind.NUMBER:
        return _numbers(cells)
    if kind == Kind.TEXT:
        return _strings(cells, options)
    if level == _MOST_LEVELS:
        return Shape(Kind.TEXT)
    if kind == Kind.LIST:
        return Shape(kind, inside={"": shape_of(lists_of(cells).items(), options, level + 1)})
    objects = objects_of(cells)
    if len(keys := objects.keys()) > _MOST_MEMBERS:
        return Shape(Kind.TEXT)
    return Shape(kind, inside={key: shape_of(objects.member(key), options, level + 1) for key in keys})


def _numbers(cells: pa.Array) -> Shape:
    if not pc.ascii_is_decimal(cells).false_count:
        return Shape(Kind.NUMBER, integer_facts(cells))
    try:
        return Shape(Kind.NUMBER, NUMBERS.facts(cells.unique()))
    except pa.ArrowInvalid:
        # An exponent that is beyond every type.
        return Shape(Kind.TEXT)


def _strings(cells: pa.Array, options: ReaderOptions) -> Shape:
    if not pc.is_in(cells, pa.array(NOT_FINITE)).false_count:
        return Shape(Kind.NOT_FINITE, Facts(Seen.NOT_FINITE | Seen.FRACTION))
    candidates = of_family(spellings(None, options.date_format).values(), pa.date32())
    # The first value rules out most columns. Blank strings would be taken for NULL.
    for texts in map(unquoted, (cells[:1], cells)):
        dates = observe(texts, candidates, 0)
        if not dates.facts or pc.equal(pc.utf8_trim_whitespace(texts), "").true_count:
            return Shape(Kind.TEXT)
    return Shape(Kind.MOMENT, dates=dates)

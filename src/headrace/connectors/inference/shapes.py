"""Infers the types of columns whose values may be lists and objects. JSON files, APIs and functions share it."""

from abc import ABC, abstractmethod
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import field
from enum import Flag, auto
from typing import Any, TypeAlias

import pyarrow as pa

from headrace.classes import dataclass
from headrace.connectors.inference.datetimes import DAY_FIRST, MOMENTS, MONTH_FIRST
from headrace.connectors.inference.facts import Facts, Seen
from headrace.connectors.inference.numbers import NUMBERS
from headrace.connectors.inference.values import Evidence
from headrace.sql.quoting import fold

MOST_COLUMNS = 10_000
TEXT_MAP = pa.map_(pa.string(), pa.string())
_DAY_ORDERS = frozenset((DAY_FIRST.name, MONTH_FIRST.name))
_FOUND = b"headrace.found"
_MOST_LEVELS = 24
_MOST_SPARSE_FIELDS = 1_000
"""A struct holds every field for every row. Past this many in a table, its sparse objects stay JSON."""

Members: TypeAlias = tuple[Mapping[str, int], Callable[[str], Any]]
"""How often each key occurs in some objects, and how to get its values. The items of lists have the empty key."""


class Holds(Flag):
    """The kinds of value that were seen in one place."""

    NOTHING = 0
    TRUTH = auto()
    NUMBER = auto()
    NOT_FINITE = auto()
    """A string such as "NaN", which is a number among numbers."""
    MOMENT = auto()
    TIME = auto()
    DURATION = auto()
    BYTES = auto()
    TEXT = auto()
    OBJECT = auto()
    LIST = auto()


_UNQUOTED = Holds.TRUTH | Holds.NUMBER | Holds.OBJECT | Holds.LIST
_TYPES = {
    Holds.TRUTH: pa.bool_(),
    Holds.TIME: pa.time64("us"),
    Holds.DURATION: pa.duration("us"),
    Holds.BYTES: pa.binary(),
}


@dataclass
class Shape:
    """What is known of the values in one place: a column, a key of its objects, or the items of its lists."""

    column: str = ""
    earlier: pa.DataType | None = None
    """The type that an earlier run gave it. It is kept if it holds the values."""
    kind: Holds = Holds.NOTHING
    numbers: Facts = field(default_factory=Facts)
    dates: Evidence | None = None
    inside: dict[str, "Shape"] = field(default_factory=dict)
    occurrences: int = 0
    """Of its key, or of items."""
    objects: int = 0
    is_dictionary: bool = False
    """Whether its objects stay JSON text because of their keys or their depth."""

    @property
    def doubt(self) -> str | None:
        """A date that may start with the day or with the month, where no other settles that."""
        if self.kind == Holds.MOMENT and self.dates and self.dates.facts.keys() >= _DAY_ORDERS:
            return self.dates.doubt[1] if self.dates.doubt else None
        return None

    @property
    def spelling(self) -> str | None:
        """The name of the spelling of its dates."""
        return next(iter(self.dates.facts), None) if self.dates and not self.doubt else None

    def spellings(self) -> list[str | None]:
        """Return the spelling of the dates here and in each place inside, with None where there are none."""
        own = self.spelling if self.kind == Holds.MOMENT else None
        return [own, *(name for inner in self.inside.values() for name in inner.spellings())]

    def type(self) -> pa.DataType:
        """Return the narrowest type that holds every value. With none but NULL, that is `pa.null()`."""
        return _without_empty_structs(self.found())

    def as_field(self) -> pa.Field:
        """Return the column. It notes which text only stands in for `{}`, so that a later run can make a struct."""
        if (found := self.found()) == (kind := self.type()):
            return pa.field(self.column, kind)
        return pa.field(self.column, kind, metadata={_FOUND: b64encode(pa.schema([("", found)]).serialize())})

    def found(self) -> pa.DataType:
        """Return the type, with an empty struct where every object was `{}`."""
        earlier = pa.null() if self.earlier is None else self.earlier
        if not self.kind or earlier == pa.string():
            return earlier
        if self.kind in (Holds.NUMBER, Holds.NUMBER | Holds.NOT_FINITE):
            return NUMBERS.type_of(self.numbers | _facts_of(earlier))
        if self.kind == Holds.MOMENT and self.dates and self.spelling:
            facts = self.dates.facts[self.spelling]
            return earlier if MOMENTS.type_of(facts | _facts_of(earlier)) == earlier else MOMENTS.type_of(facts)
        if self.kind not in (Holds.LIST, Holds.OBJECT):
            return _TYPES.get(self.kind, pa.string())
        types = {key: shape.found() for key, shape in self.inside.items()}
        if any(self.inside[key]._is_mixed(kind) for key, kind in types.items()):
            # As a text field, the number 1 would become "1" wherever the whole is written as JSON.
            return pa.string()
        return pa.list_(types[""]) if self.kind == Holds.LIST else pa.struct(types.items())

    def mixed_member(self) -> list[str] | None:
        """Return the keys that lead to the member for which these objects or lists stay JSON text, if there is one."""
        for key, shape in self.inside.items() if self.kind in (Holds.LIST, Holds.OBJECT) else ():
            if shape._is_mixed(shape.found()):
                return [key, *(shape.mixed_member() or ())]
        return None

    def _is_mixed(self, found: pa.DataType) -> bool:
        """Whether it is `found` to be text, though some values, now or in an earlier run, are no strings."""
        if found != pa.string() or self.is_dictionary:
            return False
        if self.earlier == pa.string():
            # Objects may have been a dictionary then.
            return self.kind != Holds.OBJECT and bool(self.kind & _UNQUOTED)
        return bool(self.kind & _UNQUOTED) or (self.earlier is not None and _is_unquoted(self.earlier))

    def add_numbers(self, texts: pa.Array, seen: Seen = Seen.NOTHING) -> None:
        try:
            self.numbers |= NUMBERS.facts(texts) | Facts(seen)
            self.kind |= Holds.NUMBER
        except pa.ArrowInvalid:
            # An exponent that is beyond every type.
            self.kind |= Holds.TEXT

    def add_dates(self, dates: Evidence) -> None:
        self.dates = (self.dates or dates) & dates
        self.kind |= Holds.MOMENT if self.dates.facts else Holds.TEXT

    def add_keys(self, counts: Mapping[str, int], most: int) -> None:
        if not self.inside and self.kind == Holds.OBJECT and isinstance(self.earlier, pa.StructType):
            self.inside = {each.name: Shape(self.column, each.type) for each in self.earlier}
        elif not self.inside and self.kind == Holds.LIST and isinstance(self.earlier, pa.ListType):
            self.inside = {"": Shape(self.column, self.earlier.value_type)}
        keys = self.inside.keys() | counts.keys()
        # DuckDB has no struct with names that are empty or differ only in case.
        names = {fold(key) for key in keys if key and isinstance(key, str)}
        if self.kind == Holds.OBJECT and not len(keys) == len(names) <= most:
            self.keep_json()
            return
        for key, count in counts.items():
            self.inside.setdefault(key, Shape(self.column)).occurrences += count

    def keep_json(self) -> None:
        for inner in self.inside.values():
            inner.keep_json()
        self.kind, self.inside, self.is_dictionary = self.kind | Holds.TEXT, {}, True

    def sparse_objects(self, rows: int) -> Iterator[tuple["Shape", int]]:
        """Yield the outermost objects whose keys vary and whose fields are mostly rare, and how many they have."""
        keys_vary = 2 * sum(inner.occurrences for inner in self.inside.values()) < self.objects * len(self.inside)
        if keys_vary and 2 * sum(rare := list(self._rare_fields(rows))) > len(rare):
            yield self, len(rare)
        else:
            for key, inner in self.inside.items():
                yield from inner.sparse_objects(rows if key else inner.occurrences)

    def _rare_fields(self, rows: int) -> Iterator[bool]:
        """For each field at any depth: whether it is new, and in under ten rows or one row of fifty."""
        for key, inner in self.inside.items():
            if key:
                yield inner.earlier is None and inner.occurrences < max(10, rows / 50)
            yield from inner._rare_fields(rows if key else inner.occurrences)


def _without_empty_structs(kind: pa.DataType, *, is_inside: bool = False) -> pa.DataType:
    """Replace the type of objects that never had a key, as DuckDB has no struct without fields.

    A column of them is text. Inside another value they are empty maps, which stay objects where that becomes JSON.
    """
    if isinstance(kind, pa.ListType):
        return pa.list_(_without_empty_structs(kind.value_type, is_inside=True))
    if not isinstance(kind, pa.StructType):
        return kind
    if not kind.fields:
        return TEXT_MAP if is_inside else pa.string()
    return pa.struct([(each.name, _without_empty_structs(each.type, is_inside=True)) for each in kind])


def _is_unquoted(kind: pa.DataType) -> bool:
    """Whether values that were inferred to have this type are no strings in JSON."""
    return kind in (pa.bool_(), pa.int64(), pa.float64()) or pa.types.is_decimal(kind) or pa.types.is_nested(kind)


def _as_found(column: pa.Field) -> pa.DataType:
    noted = (column.metadata or {}).get(_FOUND)
    return column.type if noted is None else pa.ipc.read_schema(pa.py_buffer(b64decode(noted))).types[0]


def _facts_of(kind: pa.DataType) -> Facts:
    """Return what values must have shown to get this type."""
    if pa.types.is_decimal(kind):
        return Facts(Seen.FRACTION | Seen.BEYOND_DOUBLE, scale=kind.scale)
    if pa.types.is_timestamp(kind):
        return Facts(Seen.CLOCK | Seen.NANOSECONDS if kind.unit == "ns" else Seen.CLOCK)
    return Facts(Seen.FRACTION if kind == pa.float64() else Seen.NOTHING)


class ShapeInference(ABC):
    """Finds the shapes of a table's columns in constant memory. A subclass reads one representation of values."""

    most_keys = 1_000
    """An object with more is a dictionary, and stays JSON."""

    def __init__(self, earlier: pa.Schema | None = None) -> None:
        self.columns: dict[str, Shape] = {}
        self._earlier = {each.name: _as_found(each) for each in earlier or ()}
        self._rows = 0

    @abstractmethod
    def inspect(self, values: Any, shape: Shape) -> Members | None:
        """Note in `shape` what the values are. If it then has only objects or only lists, return their members."""

    def add_columns(self, rows: int, columns: Iterable[tuple[str, Any]]) -> None:
        """Take more rows, a level at a time, so that sparse objects are found before they are taken apart."""
        self._rows += rows
        level: Iterable[tuple[Shape, Any]] = (
            (self.columns.setdefault(name, Shape(name, self._earlier.get(name))), values) for name, values in columns
        )
        for depth in range(_MOST_LEVELS + 1):
            opened = [(shape, members) for shape, values in level if (members := self.inspect(values, shape))]
            if not opened:
                return
            for shape, (counts, _) in opened:
                shape.add_keys(counts, self.most_keys)
                if depth == _MOST_LEVELS:
                    shape.keep_json()
            sparse = [found for column in self.columns.values() for found in column.sparse_objects(self._rows)]
            if sum(fields for _, fields in sparse) > _MOST_SPARSE_FIELDS:
                for shape, _ in sparse:
                    shape.keep_json()
            level = ((shape.inside[key], get(key)) for shape, (keys, get) in opened if shape.inside for key in keys)

"""The Python values that a row may hold: the types of their columns, and their text."""

import json
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from itertools import chain
from pathlib import PurePath
from types import NoneType
from typing import Any, TypeAlias
from uuid import UUID

import pyarrow as pa
import pyarrow.compute as pc

from headrace.connectors.inference.facts import Facts, Seen
from headrace.connectors.inference.shapes import MOST_COLUMNS, Holds, Members, Shape, ShapeInference
from headrace.connectors.inference.values import Evidence
from headrace.errors import Code, RunError

Rows: TypeAlias = Sequence[Mapping[str, Any]]

_PLAIN = (bool, int, float, Decimal, str, bytes, datetime, date, time, timedelta, list, dict)
_BUILT_IN: tuple[tuple[Any, Callable[[Any], object]], ...] = (
    (Mapping, dict),
    (list | tuple, list),
    (bytes | bytearray | memoryview, bytes),
    (str, str.__str__),
    (int, int),
    (float, float),
)
_KINDS = {bool: Holds.TRUTH, bytes: Holds.BYTES, timedelta: Holds.DURATION, list: Holds.LIST, dict: Holds.OBJECT}


def plain(values: list[Any]) -> tuple[list[Any], set[type]]:
    """The values in built-in types, and which of those occur beside None. Raises ValueError for one that has none."""
    kinds = set(map(type, values)) - {NoneType}
    if kinds.issubset(_PLAIN):
        return values, kinds
    values = [_plain(value) for value in values]
    return values, set(map(type, values)) - {NoneType}


def _plain(value: Any) -> Any:
    if value is None or type(value) in _PLAIN:
        return value
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, Enum):
        return _plain(value.value)
    if isinstance(value, UUID | PurePath):
        return str(value)
    if isinstance(value, datetime) and not getattr(value, "nanosecond", 0):
        return datetime.combine(value.date(), value.timetz())
    for kinds, builtin in _BUILT_IN:
        if isinstance(value, kinds):
            return builtin(value)
    # NumPy turns a moment in nanoseconds into a bare integer.
    if type(value).__module__ == "numpy" and value.dtype.kind in "biufUSO":
        return value.tolist()
    raise ValueError(f"a {type(value).__name__} has no column type that holds it exactly")


def as_text(value: Any) -> str:
    """Text as it is, a moment in ISO 8601, and anything else as JSON."""
    if isinstance(value, str):
        return value
    return value.isoformat() if isinstance(value, date | time) else as_json(value)


def as_json(value: Any) -> str:
    value = _plain(value)
    if isinstance(value, dict):
        return "{" + ",".join(f"{as_json(as_text(key))}:{as_json(inner)}" for key, inner in value.items()) + "}"
    if isinstance(value, list):
        return f"[{','.join(map(as_json, value))}]"
    if isinstance(value, Decimal):
        return str(value)
    if isinstance(value, bytes | timedelta):
        raise ValueError(f"a {type(value).__name__} value has no exact text")
    return json.dumps(value.isoformat() if isinstance(value, date | time) else value, ensure_ascii=False)


def check_width(keys: int) -> None:
    if keys > MOST_COLUMNS:
        message = f"The rows have more than {MOST_COLUMNS:,} different keys, which is Headrace's limit."
        raise RunError(Code.OVER_LIMIT, message, "Declare the columns that you need.")


class RecordInference(ShapeInference):
    """Infers types from dicts. Text stays text, as Python has types of its own for dates."""

    def add(self, rows: Rows) -> None:
        names = dict.fromkeys(chain.from_iterable(rows))
        check_width(len(names.keys() | self.columns.keys()))
        for name in names:
            if not isinstance(name, str):
                raise RunError(Code.BAD_VALUE, f"A row has the key {name!r}, which is not text.", "Use text for keys.")
        self.add_columns(len(rows), ((name, [row.get(name) for row in rows]) for name in names))

    def schema(self) -> pa.Schema:
        return pa.schema(shape.as_field() for shape in self.columns.values())

    def inspect(self, values: list[Any], shape: Shape) -> Members | None:
        try:
            values, types = plain(values)
            values = [value for value in values if value is not None]
            for kind in types:
                self._add(kind, values if len(types) == 1 else [each for each in values if type(each) is kind], shape)
        except ValueError as error:
            hint = "Give it numbers, text, booleans, dates, times, bytes, lists or dicts."
            raise RunError(Code.BAD_VALUE, f"The column '{shape.column}' cannot be read: {error}.", hint) from error
        if shape.kind == Holds.LIST:
            return {"": sum(map(len, values))}, lambda _: list(chain.from_iterable(values))
        if shape.kind == Holds.OBJECT:
            shape.objects += len(values)
            return Counter(chain.from_iterable(values)), lambda key: [value.get(key) for value in values]
        return None

    def _add(self, kind: type, values: list[Any], shape: Shape) -> None:
        if kind in _KINDS or Holds.TEXT in shape.kind:
            shape.kind |= _KINDS.get(kind, Holds.TEXT)
        elif kind is int:
            least, greatest = min(values), max(values)
            seen = Seen.BEYOND_DOUBLE if max(-least, greatest) > 2**53 else Seen.NOTHING
            shape.add_numbers(pa.array([str(least), str(greatest)]), seen)
        elif kind in (float, Decimal):
            seen = Seen.BEYOND_DOUBLE if kind is Decimal else Seen.NOTHING
            texts = pc.replace_substring_regex(pa.array(set(map(str, values))), ".*NaN.*", "NaN")
            shape.add_numbers(texts, seen | Seen.VALUE | Seen.FRACTION)
        elif kind is time:
            shape.kind |= Holds.TEXT if any(value.tzinfo for value in values) else Holds.TIME
        elif kind is str:
            shape.kind |= Holds.TEXT
        else:
            for is_zoned in {getattr(value, "tzinfo", None) is not None for value in values}:
                seen = (Seen.ZONE if is_zoned else Seen.NO_ZONE) | (Seen.NOTHING if kind is date else Seen.CLOCK)
                shape.add_dates(Evidence({"iso": Facts(seen | Seen.VALUE)}))

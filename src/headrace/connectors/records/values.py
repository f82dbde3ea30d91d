"""The Python values that a row may hold, and their text."""

import json
from collections.abc import Callable, Mapping, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal, InvalidOperation
from enum import Enum
from pathlib import PurePath
from types import NoneType
from typing import Any, TypeAlias
from uuid import UUID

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


def decode_json(document: bytes | bytearray | str) -> Any:
    """Decode JSON, or raise ValueError. A number is a Decimal unless a float spells it again."""
    try:
        return json.loads(document, parse_float=_number)
    except RecursionError:
        raise ValueError("it nests too deeply") from None


def _number(text: str) -> float | Decimal:
    if len(text) <= 16 and "e" not in text and "E" not in text:
        return float(text)
    try:
        exact, rounded = Decimal(text), float(text)
    except InvalidOperation:
        raise ValueError(f"the number {text[:40]} is out of range") from None
    return rounded if Decimal(repr(rounded)) == exact else exact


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

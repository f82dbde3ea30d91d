"""The JSON of an answer: as Python values for paging, and as cells for its rows."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from functools import lru_cache
from typing import Any

import msgspec
import pyarrow as pa

from headrace.connectors.inference.json.cells import KeyIndex
from headrace.connectors.inference.json.cutting import Punctuation

ABSENT = object()
_MEMBERS = msgspec.json.Decoder(dict[str, msgspec.Raw])
_ITEMS = msgspec.json.Decoder(list[msgspec.Raw])


def decode_json(document: str) -> Any:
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


def value_at(value: Any, path: str, opened: Callable[[Any], Any] = lambda value: value) -> Any:
    """Return the value at a dotted path, or `ABSENT`. A key may hold dots itself, as `@odata.nextLink` does."""
    value = opened(value)
    if isinstance(value, dict) and path in value:
        return value[path]
    head, dot, rest = path.partition(".")
    if isinstance(value, list) and re.fullmatch(r"-?\d{1,9}", head) and -len(value) <= int(head) < len(value):
        return value_at(value[int(head)], rest, opened) if dot else value[int(head)]
    return value_at(value[head], rest, opened) if isinstance(value, dict) and head in value else ABSENT


def leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the dotted path and the value of each member that is no object, some levels deep."""
    if isinstance(value, dict) and path.count(".") < 5:
        for key, inner in value.items():
            yield from leaves(inner, f"{path}.{key}" if path else key)
    elif path:
        yield path, value


def is_list_of_objects(value: object) -> bool:
    """Whether a value is a list whose first item is an object."""
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


@lru_cache(maxsize=1024)
def words_of(key: str) -> str:
    """Return the words of a key in any spelling: `nextPage`, `next_page` and `Next-Page` give `next page`."""
    return " ".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[0-9]+", key)).lower()


def cells_at(document: str, path: str | None) -> pa.Array:
    """Return the object at a dotted path, or the items of the list there, as written. The document must have either."""
    data = document.encode().strip()
    # msgspec is the quicker on a page, but refuses NaN and deep nesting.
    with suppress(msgspec.DecodeError, RecursionError):
        found = value_at(data, path, _opened_quickly) if path else data
        return pa.array([found] if found.startswith(b"{") else _opened_quickly(found), pa.string())
    found = value_at(data, path, _opened) if path else data
    return Punctuation(b"[" + found + b"]" if found.startswith(b"{") else found).items()[1]


def _opened_quickly(cell: bytes) -> dict[str, bytes] | list[bytes] | None:
    if cell.startswith(b"{"):
        return {key: bytes(value) for key, value in _MEMBERS.decode(cell).items()}
    return list(map(bytes, _ITEMS.decode(cell))) if cell.startswith(b"[") else None


def _opened(cell: bytes) -> dict[str, bytes] | list[bytes] | None:
    if cell.startswith(b"{"):
        _, keys, values = KeyIndex(cell, 1).entries()
        return dict(zip(keys.to_pylist(), values.fill_null("null").cast(pa.binary()).to_pylist(), strict=True))
    return Punctuation(cell).items()[1].cast(pa.binary()).to_pylist() if cell.startswith(b"[") else None

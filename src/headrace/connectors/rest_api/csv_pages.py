"""Turns a response in CSV into the JSON text of its rows, so that paging and types have one implementation."""

import csv
import json
import re
from io import StringIO

from headrace.errors import Code, RunError

_MARKUP = re.compile(r'\s*(\{\s*["}]|\[\s*[{\]]|<[!?]|<html)', re.IGNORECASE)
_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]{1,3})?")
_FLAGS = ("true", "false")


def csv_as_json(body: bytearray, charset: str | None, url: str, *, is_typed: bool) -> str:
    """Return a list of objects. An empty field is null.

    With `is_typed`, a column whose values are all numbers, or all true or false, holds those and not text.
    """
    try:
        names, *rows = _lines(body.decode(charset or "utf-8").removeprefix("\ufeff"))
    except (csv.Error, LookupError, ValueError) as error:
        message = f"{url} answered with something other than CSV: {error}."
        raise RunError(Code.READ_FAILED, message, "Check 'response_format', 'path' and the authentication.") from None
    columns = [_members(name, values, is_typed) for name, *values in zip(names, *rows, strict=True)]
    return "[" + ",".join("{" + ",".join(members) + "}" for members in zip(*columns, strict=True)) + "]"


def _lines(text: str) -> list[list[str]]:
    """Return the header and the rows."""
    if _MARKUP.match(text):
        raise ValueError("it looks like JSON or HTML")
    names, *rows = [line for line in csv.reader(StringIO(text, newline=""), strict=True) if line] or [[]]
    if len(set(names)) < len(names):
        raise ValueError("its header has one name twice")
    if odd := next((row for row in rows if len(row) != len(names)), None):
        raise ValueError(f"a row has {len(odd)} fields, and the header {len(names)}")
    return [names, *rows]


def _members(name: str, values: list[str], is_typed: bool) -> list[str]:
    given = list(filter(None, values))
    is_bare = is_typed and (all(map(_NUMBER.fullmatch, given)) or all(value.lower() in _FLAGS for value in given))
    spelled = ((value.lower() if is_bare else json.dumps(value)) if value else "null" for value in values)
    return [f"{json.dumps(name)}:{value}" for value in spelled]

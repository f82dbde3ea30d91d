"""Tells from the start of a JSON file how its rows are laid out, even if some of them are broken."""

import re
from enum import Enum, auto

import msgspec

from headrace.connectors.inference.json.cells import count_objects, parsable
from headrace.connectors.inference.json.cutting import Utf8

_HEAD_BYTES = 1 << 16
_WHOLE = re.compile(rb"\{.*\}\s*")
_PART = re.compile(rb'\s*(?:"[^"]*"\s*:|,|\[\s*\{|[\[\s].*,\s*$|.*\}\s*,\s*$)')
_BRACE = re.compile(rb"\s*[\[\]{}]+\s*")


class JsonLayout(Enum):
    """How the rows of a file follow each other."""

    LINES = auto()
    """One a line, so the row after a broken one can be found."""
    OBJECTS = auto()
    """Objects that take several lines each."""
    ARRAY = auto()


def layout_of(start: Utf8, name: str) -> JsonLayout:
    """Choose by what most lines look like. The file's name only decides where they leave doubt."""
    head = start[:_HEAD_BYTES].strip()
    lines = [line for line in head.splitlines()[:1_000] if line.strip()]
    if not lines or _WHOLE.fullmatch(lines[0]):
        return JsonLayout.LINES
    is_named_lines = bool(re.search(r"(?i)\.(jsonl|ndjson)(\.\w+)?$", name))
    opens_array = head.startswith(b"[")
    if opens_array and (b"{" in head or not is_named_lines) and (lines[0].strip() == b"[" or _may_be_valid(head)):
        return JsonLayout.ARRAY
    if not is_named_lines and _are_objects(head):
        return JsonLayout.OBJECTS
    wholes = sum(bool(_WHOLE.fullmatch(line)) for line in lines)
    parts = sum(bool(_PART.match(line) or (not is_named_lines and _BRACE.fullmatch(line))) for line in lines)
    if parts <= wholes:
        return JsonLayout.LINES
    return JsonLayout.ARRAY if opens_array else JsonLayout.OBJECTS


def _are_objects(head: Utf8) -> bool:
    try:
        return bool(count_objects(head))
    except (msgspec.DecodeError, RecursionError):
        return False


def _may_be_valid(head: Utf8) -> bool:
    """Whether a text is one value, or the start of one."""
    try:
        msgspec.json.decode(parsable(head), type=msgspec.Raw)
    except msgspec.DecodeError as error:
        return "truncated" in str(error)
    except RecursionError:
        return False
    return True

"""Says in plain words what is wrong with a text that is not JSON."""

import re
from typing import NamedTuple

from headrace.connectors.inference.json.cutting import Utf8

_LAYOUTS = "The file must be an array of objects, one object, or an object a line. Correct it, or set `format`."
_MALFORMED = re.compile(r"JSON is malformed: (.*) \(byte (\d+)\)")
_SPELLINGS = (
    (rb"//|/\*|#", "a comment", "JSON has no comments. Remove them."),
    (rb"```", "a Markdown fence", "Remove the lines that start with three backticks."),
    (rb"'", "single quotes", "JSON has only double quotes. In Python, write it with json.dumps, and not str."),
    (rb"None\b|True\b|False\b", "a Python word", "Write null, true and false, as json.dumps does."),
    ("“|”".encode(), "curly quotes", "JSON has only straight double quotes. Edit it in a plain text editor."),
    (rb"[A-Za-z_]\w*\s*:", "a key without quotes", "Put each key in double quotes."),
)


class Mistake(NamedTuple):
    """What is wrong at one place of a text."""

    offset: int
    problem: str
    hint: str = _LAYOUTS


def mistake_of(data: Utf8, error: Exception, whole: str) -> Mistake:
    """Explain msgspec's error about `data`. `whole` is what that is called if it ends too early."""
    if isinstance(error, RecursionError):
        return Mistake(0, "values are nested too deeply")
    if not (found := _MALFORMED.fullmatch(str(error))):
        return Mistake(len(data.rstrip()), f"{whole} is cut short")
    problem, offset = found[1], int(found[2])
    before, rest = data[:offset].rstrip(), data[offset:]
    is_after_row = before.endswith(b"}") and problem == "invalid character"
    if problem.startswith("trailing comma") or (is_after_row and rest.startswith(b",")):
        hint = "Remove it. JSON has no comma after a last member or item, and none between objects outside an array."
        return Mistake(data.rfind(b",", 0, offset + 1), "this is not JSON (a trailing comma)", hint)
    for pattern, name, hint in _SPELLINGS:
        if re.match(pattern, rest):
            return Mistake(offset, f"this is not JSON ({name})", hint)
    return Mistake(offset, f"this is not JSON ({problem})")

"""Replaces half of a surrogate pair, which is what a program leaves that cuts a string inside an emoji."""

import re

from headrace.connectors.inference.json.cutting import Utf8
from headrace.errors import Code, Diagnostic, warning

_HALF = re.compile(rb"\\u[dD][89a-fA-F]")
_ESCAPE = re.compile(
    rb"\\(?:\\|u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}|(u[dD][89a-fA-F][0-9a-fA-F]{2}))"
)


def without_halves(data: Utf8) -> tuple[Utf8, int | None]:
    """Put the escape of U+FFFD, which is as long, for each lone half. Also returns where the first was."""
    first = None
    if _HALF.search(data):
        first = next((found.start() for found in _ESCAPE.finditer(data) if found[1]), None)
    if first is None:
        return data, None
    return _ESCAPE.sub(lambda found: rb"\ufffd" if found[1] else found[0], data), first


def half_warning(place: str) -> Diagnostic:
    message = f"{place}: a string has half of a surrogate pair, which is read as U+FFFD."
    return warning(Code.FILE_DETECTED, message, "The program that wrote it has probably cut a text inside an emoji.")

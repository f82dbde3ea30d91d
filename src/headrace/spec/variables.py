"""Warns of `${NAME}` outside profiles.yaml, where it is plain text."""

import re
from collections.abc import Iterator

from headrace.errors import Code, Diagnostic, Place, warning
from headrace.spec.documents import Entries, Items

_VARIABLE = re.compile(r"\$\{[\s{]*([A-Za-z_][\w.]*)[^}\n]*\}")
_HINT = "Write the value itself. Only profiles.yaml and a connection's 'secrets_ref' read the environment."


def unread_variables(entries: Entries) -> Iterator[Diagnostic]:
    """A warning for each `${NAME}` in the keys and values of `entries`, at any depth."""
    return _within(entries, entries.place, "")


def _within(value: object, place: Place, key: str) -> Iterator[Diagnostic]:
    if isinstance(value, Entries):
        for name in (name for name in value if name != "description"):
            yield from _within(name, value.where(name), key or name)
            yield from _within(value[name], value.where(name), name)
    elif isinstance(value, list):
        places = value.places if isinstance(value, Items) else [place] * len(value)
        for item, where in zip(value, places, strict=True):
            yield from _within(item, where, key)
    elif isinstance(value, str):
        for found in _VARIABLE.finditer(value):
            message = f"${{{found[1]}}} in '{key}' is not replaced: the text is taken as it is."
            where = place.down(value.count("\n", 0, found.start())) if place.file else place
            yield warning(Code.TAKEN_LITERALLY, message, _HINT, where)

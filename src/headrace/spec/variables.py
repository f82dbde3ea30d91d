"""Warns of `${NAME}` outside profiles.yaml, where it is plain text, and of the variables of other tools."""

import re
from collections.abc import Iterator

from headrace.errors import Code, Diagnostic, Place, warning
from headrace.spec.documents import Entries, Items

_VARIABLES = (
    (re.compile(r"\$\{[\s{]*([A-Za-z_][\w.]*)[^}\n]*\}"), "${{{}}}"),
    (re.compile(r"'\$([A-Z][A-Z0-9_]+)'"), "${}"),
    # Not a nested array, such as '{{a,b},{c,d}}'.
    (re.compile(r"(?<!\$)\{\{\s*([A-Za-z_][\w.]*)\s*(?:[(|][^{}\n]*)?\}\}"), "{{{{ {} }}}}"),
)
"""Each pattern, with the form in which a message shows the name. A default is left out, as it may be a secret."""
_HINT = "Write the value itself. Only profiles.yaml and a connection's 'secrets_ref' read the environment."


def unread_variables(entries: Entries) -> Iterator[Diagnostic]:
    """A warning for each variable in the keys and values of `entries`, at any depth."""
    return _within(entries, entries.place, "")


def _within(value: object, place: Place, key: str) -> Iterator[Diagnostic]:
    if isinstance(value, Entries):
        for name in value.without("description"):
            yield from _within(name, value.where(name), key or name)
            yield from _within(value[name], value.where(name), name)
    elif isinstance(value, list):
        places = value.places if isinstance(value, Items) else [place] * len(value)
        for item, where in zip(value, places, strict=True):
            yield from _within(item, where, key)
    elif isinstance(value, str):
        for pattern, form in _VARIABLES:
            for found in pattern.finditer(value):
                message = f"{form.format(found[1])} in '{key}' is not replaced: the text is taken as it is."
                where = place.down(value.count("\n", 0, found.start())) if place.file else place
                yield warning(Code.TAKEN_LITERALLY, message, _HINT, where)

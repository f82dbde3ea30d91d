"""Names and text as standard SQL spells them: DuckDB, PostgreSQL and SQLite all read these forms."""

import re
from collections.abc import Iterable

_PART = re.compile(r'"((?:[^"]|"")+)"(?=\.|$)|([^.]+)')
_ASCII_LOWER = str.maketrans("ABCDEFGHIJKLMNOPQRSTUVWXYZ", "abcdefghijklmnopqrstuvwxyz")


def quote_name(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def quote_names(names: Iterable[str]) -> str:
    return ", ".join(map(quote_name, names))


def quote_text(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def fold(name: str) -> str:
    """The key under which DuckDB compares names: it ignores the case of ASCII letters, and only of those."""
    return name.translate(_ASCII_LOWER)


def split_name(dotted: str) -> tuple[str, ...]:
    """Split `sales.orders` at its dots. A part in double quotes may hold a dot."""
    return tuple(quoted.replace('""', '"') or plain for quoted, plain in _PART.findall(dotted))

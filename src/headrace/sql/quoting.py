"""Names and text as standard SQL spells them: DuckDB, PostgreSQL and SQLite all read these forms."""

import re
from collections.abc import Iterable

from headrace.sql.vocabulary import RESERVED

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


def join_name(*parts: str) -> str:
    """Join the parts of a name so that `split_name` gives them back."""
    return ".".join(part if re.fullmatch(r"\w+", part) else quote_name(part) for part in parts)


def tidy_name(name: str) -> str:
    """Return `name` for people to read: in quotes only where DuckDB needs them."""
    return name if re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) and fold(name) not in RESERVED else quote_name(name)


def direction(descending: bool, nulls_first: bool) -> str:
    """What follows a key of ORDER BY in DuckDB, where NULLs come last unless told otherwise."""
    return (" DESC" if descending else "") + (" NULLS FIRST" if nulls_first else "")


def typed_error(kind: str | None, message: str) -> str:
    """SQL of this type that fails when it is computed. The NULL type has one value, so that is safe to give."""
    return "NULL" if kind in (None, '"NULL"') else f"CAST(error({quote_text(message)}) AS {kind})"


def typed_null(kind: str | None) -> str:
    return "NULL" if kind in (None, '"NULL"') else f"CAST(NULL AS {kind})"

"""The hint for a column that a user's SQL names, and that is not there."""

import re
from collections.abc import Iterable

from headrace.errors import suggest
from headrace.sql.quoting import quote_name, quote_text

_BEFORE_A_VALUE = r"(?:[=<>]|\|\||\b(?:i?like|then|else|between)\b|\bin\s*[(\[](?:[^()\[\]]*,)?)\s*"


def dotted_name_hint(known: Iterable[str], sql: str) -> str | None:
    """Return the hint for SQL that names a column such as `a.b` without quotes, if it does."""
    for name in known:
        if "." in name and re.search(rf'(?<![\w"]){re.escape(name)}(?![\w"])', sql, re.IGNORECASE):
            return f"A name with a dot needs double quotes: write {quote_name(name)}."
    return None


def unknown_column_hint(name: str, known: Iterable[str], sql: str) -> str:
    """Return the nearest column, or say that text needs single quotes where `sql` may mean the name as text.

    In `status = "paid"` the double quotes name a column, and a shell may leave just `status = paid`.
    """
    known = list(known)
    if dotted := dotted_name_hint(known, sql):
        return dotted
    nearest = suggest(name, known)
    quoted, as_text = re.escape(quote_name(name)), f"write {quote_text(name)} in single quotes."
    is_near = nearest.startswith("Did you mean")
    if re.search(rf"{_BEFORE_A_VALUE}{quoted}(?!\.)", sql, re.IGNORECASE):
        other_way = f" If it is a column: {nearest[0].lower()}{nearest[1:]}" if is_near else ""
        return f"Double quotes name a column. For text, {as_text}{other_way}"
    if re.search(rf"(?<!\.){quoted}(?!\.)|{_BEFORE_A_VALUE}{re.escape(name)}(?![\w.])", sql, re.IGNORECASE):
        return f"{nearest} If it is text, {as_text}"
    return nearest

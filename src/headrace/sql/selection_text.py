"""Writes a selection as SQL."""

from headrace.sql.quoting import direction, tidy_name
from headrace.sql.selection import Item, Selection, Star


def select_text(selection: Selection) -> str:
    """Return the SELECT, a clause a line."""
    table = ".".join(map(tidy_name, selection.table)) + (f" AS {tidy_name(selection.alias)}" if selection.alias else "")
    keys = (
        (key.expression.text if key.expression else "ALL") + direction(key.descending, key.nulls_first)
        for key in selection.order
    )
    clauses = {
        "SELECT DISTINCT" if selection.distinct else "SELECT": ", ".join(map(item_text, selection.items)),
        "FROM": table,
        "WHERE": filter_text(selection),
        "ORDER BY": ", ".join(keys),
        "LIMIT": selection.limit,
    }
    return "".join(f"{word} {body}\n" for word, body in clauses.items() if body)


def filter_text(selection: Selection) -> str:
    return " AND ".join(conjunct.expression.text for conjunct in selection.filter)


def item_text(item: Item | Star) -> str:
    if isinstance(item, Item):
        return item.expression.text if item.is_plain else f"{item.expression.text} AS {tidy_name(item.name)}"
    return item.text

"""Lets SQL read a replication's table as `shop.orders`, which DuckDB would take for a table of the schema `shop`.

Before: SELECT shop.orders.id FROM shop.orders
After:  SELECT orders.id FROM "shop.orders" AS "orders"
"""

from collections.abc import Collection

from headrace.sql.nodes import location, walk
from headrace.sql.quoting import fold, quote_name
from headrace.sql.syntax import Syntax, Token, Unparsable, replaced


def with_dotted_names_quoted(syntax: Syntax, replications: Collection[str]) -> Syntax:
    """Return the SQL with each table of the `replications`, which are folded names, as one quoted name."""
    if not any(token.word in replications for token in syntax.tokens):
        return syntax
    try:
        nodes = [(node, found[0]) for node in walk(syntax.tree) if (found := location(node))]
    except Unparsable:
        return syntax
    texts: dict[Token, str] = {}
    unaliased = []
    for node, start in nodes:
        path = node["qualified_name"]["path"] if node.get("type") == "BASE_TABLE" else []
        if len(path) > 1 and fold(path[0]) in replications:
            first, *others = _parts(syntax, start, 2 * len(path) - 1)
            texts |= {first: quote_name(".".join(path))} | dict.fromkeys(others, "")
            if not node.get("alias"):
                texts[others[-1]] = f" AS {quote_name(path[-1])}"
                unaliased.append([*map(fold, path)])
    for node, start in nodes:
        names = [*map(fold, node.get("column_names", ()))][:-1] if node.get("class") == "COLUMN_REF" else []
        if table := next((path for path in unaliased if names[: len(path)] == path), None):
            texts |= dict.fromkeys(_parts(syntax, start, 2 * len(table) - 2), "")
    return (
        Syntax(replaced(syntax.sql, dict(sorted(texts.items(), key=lambda item: item[0].start)))) if texts else syntax
    )


def _parts(syntax: Syntax, start: int, count: int) -> list[Token]:
    first = syntax.token_at(start)
    return syntax.tokens[first : first + count]

"""Finds the tables that a query names, and gives them other names."""

from collections.abc import Callable, Iterator, Sequence

from headrace.sql.nodes import Node, children, ctes, location, walk
from headrace.sql.quoting import fold, quote_name
from headrace.sql.syntax import Syntax, Token, replaced


def with_ctes_in_sight(tree: Node) -> Iterator[tuple[Node, frozenset[str]]]:
    """Yield each node with the CTEs that it sees. In `WITH a AS (FROM a)`, the inner a is a joint or recursion."""
    pending: list[tuple[Node, frozenset[str]]] = [(tree, frozenset())]
    while pending:
        node, hidden = pending.pop()
        yield node, hidden
        below = []
        for name, definition in ctes(node):
            below.append((definition, hidden))
            hidden |= {fold(name)}
        for child in children(node):
            if node.get("type") == "RECURSIVE_CTE_NODE" and child is node["right"]:
                below.append((child, hidden | {fold(node["cte_name"]), fold(f"recurring.{node['cte_name']}")}))
            elif child is not node.get("cte_map"):
                below.append((child, hidden))
        pending += reversed(below)


def with_tables_renamed(syntax: Syntax, rename: Callable[[Sequence[str]], str | None]) -> Syntax:
    """Return the SQL with the name that `rename` gives for the parts of each table's name. Raises Unparsable.

    Before: SELECT shop.orders.id FROM shop.orders
    After:  SELECT orders.id FROM "NEW" AS "orders"
    """
    texts: dict[Token, str] = {}
    unaliased = []
    for node, hidden in with_ctes_in_sight(syntax.tree):
        path = node["qualified_name"]["path"] if node.get("type") == "BASE_TABLE" else []
        if path and fold(".".join(path)) not in hidden and (at := location(node)) and (name := rename(path)):
            tokens = _tokens_from(syntax, at[0], 2 * len(path) - 1)
            texts |= dict.fromkeys(tokens, "") | {tokens[0]: quote_name(name)}
            if not node.get("alias"):
                texts[tokens[-1]] += f" AS {quote_name(path[-1])}"
                unaliased.append([*map(fold, path)])
    for node in walk(syntax.tree):
        names = [*map(fold, node.get("column_names", ()))][:-1] if node.get("class") == "COLUMN_REF" else []
        if (table := next((path for path in unaliased if names[: len(path)] == path), None)) and (at := location(node)):
            texts |= dict.fromkeys(_tokens_from(syntax, at[0], 2 * len(table) - 2), "")
    in_order = dict(sorted(texts.items(), key=lambda item: item[0].start))
    return Syntax(replaced(syntax.sql, in_order)) if texts else syntax


def _tokens_from(syntax: Syntax, start: int, count: int) -> list[Token]:
    first = syntax.token_at(start)
    return syntax.tokens[first : first + count]

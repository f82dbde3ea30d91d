"""The names of the tables that a query reads, whether or not the planner can follow the rest of it."""

import re
from collections.abc import Iterable, Iterator

from headrace.sql.nodes import Node, call_name, children, ctes, literal, walk
from headrace.sql.quoting import fold
from headrace.sql.selection import SELF
from headrace.sql.syntax import Syntax, Token, Unparsable, replaced
from headrace.sql.vocabulary import TABLE_READERS

_BEFORE_TABLES = ("from", "join", "table", "pivot", "pivot_wider", "unpivot", "pivot_longer")
_AFTER_TABLES = ("select", "where", "group", "having", "qualify", "order", "limit", "window")


def table_names(syntax: Syntax, known: Iterable[str]) -> dict[str, int]:
    """Return each name, with how many lines down it stands.

    Where the tree does not show the tables, those of `known` are taken that the text may mean. DuckDB gives no tree for
    a PIVOT without a list of values, and `query_table` and its kin take a table as an argument.
    """
    found: dict[str, int] = {}
    words: set[str] = set()
    try:
        for node, hidden in _with_ctes_in_sight(syntax.tree):
            if node.get("type") == "BASE_TABLE":
                if fold(name := ".".join(node["qualified_name"]["path"])) not in hidden:
                    found.setdefault(name, syntax.lines_down(node))
            elif node.get("type") == "TABLE_FUNCTION" and call_name(node["function"]) in TABLE_READERS:
                words |= set(_words_of_arguments(node["function"])) - hidden
    except Unparsable:
        words = set(_words_in_place_of_tables(syntax.tokens))
    return ({name: 0 for name in known if fold(name) in words} if words else {}) | found


def with_self_as(syntax: Syntax, table: str) -> str:
    """Return the query with `table` wherever it says `__self`."""
    return replaced(syntax.sql, {token: table for token in syntax.tokens if token.word == SELF})


def _with_ctes_in_sight(tree: Node) -> Iterator[tuple[Node, frozenset[str]]]:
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


def _words_of_arguments(call: Node) -> Iterator[str]:
    """Yield the names and the words of the strings in the first argument."""
    for node in walk(call.get("arguments", [{}])[0]):
        for text in filter(None, [*node.get("column_names", ()), literal(node, "STRING")]):
            yield from map(fold, [text, *re.findall(r"\w+", text), *re.findall(r'"([^"]+)"', text)])


def _words_in_place_of_tables(tokens: list[Token]) -> Iterator[str]:
    """Yield each name that follows FROM, JOIN or PIVOT, or a comma in a list of tables."""
    in_from, expects_table = [False], False
    for token in tokens:
        keyword = token.word if token.kind == "word" else token.text
        if expects_table:
            yield fold(token.text[1:-1]) if token.kind == "string" else token.word
        if keyword in ("(", "[", "{"):
            in_from.append(expects_table)
        elif keyword in (")", "]", "}") and len(in_from) > 1:
            in_from.pop()
        elif keyword == "from" or keyword in _AFTER_TABLES or keyword.startswith("pivot"):
            in_from[-1] = keyword == "from"
        expects_table = keyword in _BEFORE_TABLES or (keyword in (",", "(") and in_from[-1])

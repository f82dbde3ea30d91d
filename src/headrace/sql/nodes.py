"""Looks at DuckDB's syntax tree, in the JSON form that `json_serialize_sql` gives it.

An expression has a `class` and a `type`; a query or an entry of FROM has only a `type`. The parser has already spelled
out the short forms: `a IS TRUE`, `INTERVAL 1 DAY` and `[x FOR x IN l]` are casts, calls and lambdas here.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

import msgspec

from headrace.sql.quoting import fold

Node: TypeAlias = dict[str, Any]

GROUPING_KEYS = ("group_expressions", "group_sets", "aggregate_handling")

_LOCATION = re.compile(rb',"query_location(_length)?":\d+')
_NO_LOCATION = 2**32 - 1


def children(node: Node) -> list[Node]:
    """Return the nodes right below `node`, in order."""
    return _nodes_among(node.values())


def _nodes_among(values: Iterable[object]) -> list[Node]:
    found: list[Node] = []
    for value in values:
        if type(value) is dict:
            found.append(value)
        elif type(value) is list:
            found += _nodes_among(value)
    return found


def own_children(node: Node) -> list[Node]:
    """Return the children of `node` but the query of a subquery, whose names belong to another scope."""
    if node.get("class") != "SUBQUERY":
        return children(node)
    return [child for child in (node.get("child"), quantified_list(node)) if child]


def walk(root: Node, below: Callable[[Node], list[Node]] = children) -> Iterator[Node]:
    """Yield `root` and all that is below it, each node before its children."""
    pending = [root]
    while pending:
        yield (node := pending.pop())
        pending += reversed(below(node))


def location(node: Node) -> tuple[int, int] | None:
    """Return the bytes that the parser noted for a node, often just its operator; None for a node that it made up."""
    start = node.get("query_location", _NO_LOCATION)
    return (start, start + node.get("query_location_length", 0)) if start < _NO_LOCATION else None


def shape(node: Node) -> bytes:
    """Return a value that is equal for two expressions exactly if DuckDB reads them alike, whatever their aliases."""
    return _LOCATION.sub(b"", msgspec.json.encode({key: value for key, value in node.items() if key != "alias"}))


def other_keys(node: Node, *known: str) -> list[str]:
    """Return the keys of `node` that hold something and are not `known`, so that no clause goes unnoticed."""
    common = ("class", "type", "query_location", "query_location_length")
    return [key for key, value in node.items() if value and key not in known and key not in common]


def quantified_list(node: Node) -> Node | None:
    """Return the list in `x = ANY(list)`, which the parser turns into a subquery that unnests it."""
    first = node["subquery"]["node"].get("select_list", [{}])[0]
    return arguments(first)[0] if call_name(first) == "unnest" and not location(first) else None


def call_name(node: Node) -> str | None:
    """Return the folded name of the function or operator that `node` calls, window functions aside."""
    return fold(node["function_name"]) if node.get("class") == "FUNCTION" else None


def qualifier(call: Node) -> list[str]:
    """Return what stands before the name of a function: a column, as in `name.upper()`, or a schema."""
    path: list[str] = call["qualified_name"]["path"]
    return path[:-1]


def arguments(call: Node) -> list[Node]:
    return [argument["expression"] for argument in call.get("arguments", ())]


def plain_call(node: Node) -> tuple[str | None, list[Node]]:
    """Return the name and the arguments of a call that has nothing else to it; for any other node, None and none."""
    if node.get("class") != "FUNCTION" or qualifier(node) or any("name" in a for a in node.get("arguments", ())):
        return None, []
    return call_name(node), arguments(node)


def literal(node: Node, kind: str) -> str | None:
    """Return the text of a constant of this kind, such as STRING, INTEGER or BOOLEAN."""
    found = node.get("literal", {})
    return str(found.get("text", "")) if found.get("kind") == kind else None


def whole_number(node: Node) -> int | None:
    """Return the value of a bare whole number that is not negative, as in `ORDER BY 2` or `LIMIT 10`."""
    digits = (literal(node, "INTEGER") or "").replace("_", "")
    return int(digits) if digits.isdecimal() and len(digits) < 19 else None


def cast_type(node: Node) -> str | None:
    """Return the folded name of the type that a CAST gives. TRY_CAST has none."""
    if node.get("class") != "CAST" or node.get("try_cast"):
        return None
    return fold(node.get("type_expr", {}).get("type_name", ""))


def is_lambda(node: Node) -> bool:
    """Whether it is `lambda x: ...`. The parser makes a lambda of `a -> b` too, but that is the JSON operator."""
    return node.get("class") == "LAMBDA" and node.get("syntax_type") == "LAMBDA_KEYWORD"


def lambda_variables(node: Node) -> set[str]:
    return {fold(part["column_names"][0]) for part in walk(node["lhs"]) if "column_names" in part}


def is_order_by_all(key: Node) -> bool:
    return key["class"] == "STAR" and not location(key)


def sort_direction(order: Node) -> tuple[bool, bool]:
    """Return whether a key of ORDER BY is descending, and whether its NULLs come first."""
    return order["type"] == "DESCENDING", order["null_order"] == "NULLS FIRST"


def has_group_by(select: Node) -> bool:
    return "group_sets" in select or select["aggregate_handling"] != "STANDARD_HANDLING"


def ctes(query: Node) -> list[tuple[str, Node]]:
    """Return the name and the definition of each entry of a query's WITH."""
    return [(entry["key"], entry["value"]) for entry in query.get("cte_map", {}).get("map", ())]

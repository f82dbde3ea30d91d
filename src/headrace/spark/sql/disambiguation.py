"""Rewrites a query so that sqlglot, which parses it for Spark, can only read it as DuckDB does.

DuckDB's own tree says which words are names and what each operator applies to. Names get quotes, operands get
parentheses, and signs that DuckDB folds into a number go: `interval + -(-1) * a` becomes `"interval" + ((1) * "a")`.
"""

from collections.abc import Collection, Iterator

from headrace.spark.sql.refusal import Refused
from headrace.sql import nodes
from headrace.sql.nodes import Node
from headrace.sql.parser import Unparsable, parse
from headrace.sql.quoting import fold, quote_name
from headrace.sql.syntax import Syntax
from headrace.sql.tokens import replaced
from headrace.sql.vocabulary import BARE_FUNCTIONS

_OPERATIONS = ("BETWEEN", "CAST", "COLLATE", "COMPARISON", "CONJUNCTION", "OPERATOR", "SUBQUERY")
_CHAINS = ("+", "-", "*", "/", "||")
"""Both parsers group a run of one of these from the left. Parentheses would only nest it deeply."""


def disambiguated(sql: str, columns: Collection[str]) -> str:
    """Return the same query, line for line. `columns` are the folded names of the columns of its tables."""
    syntax = Syntax(sql)
    try:
        tree = syntax.tree
        texts = [token.text for token in syntax.tokens]
        everything = list(nodes.walk(tree))
        _quote_names(syntax, everything, {*columns, *_declared_names(everything)}, texts)
        _fold_signs(syntax, everything, texts)
        for operand in (operand for node in everything for operand in _operands(node)):
            if len(span := syntax.span(operand)) > 1:
                texts[span[0]] = "(" + texts[span[0]]
                texts[span[-1]] += ")"
        result = replaced(syntax.sql, dict(zip(syntax.tokens, texts, strict=True)))
        if nodes.shape(parse(result)) != nodes.shape(tree):
            raise Refused("this syntax")
    except Unparsable as error:
        raise Refused("this syntax") from error
    return result


def _declared_names(everything: list[Node]) -> Iterator[str]:
    for node in everything:
        names = (node.get("alias", ""), *node.get("column_name_alias", ()), *node.get("aliases", ()))
        yield from map(fold, names)


def _quote_names(syntax: Syntax, everything: list[Node], names: set[str], texts: list[str]) -> None:
    """Quote each name. A word such as `current_date` stays a call unless something has that name."""
    for node in everything:
        parts = node.get("column_names") if node.get("class") == "COLUMN_REF" else None
        if not parts or not (place := nodes.location(node)):
            continue
        first = syntax.token_at(place[0])
        is_call = len(parts) == 1 and fold(parts[0]) in BARE_FUNCTIONS.keys() - names
        for number, part in enumerate(parts):
            texts[first + 2 * number] = part if is_call else quote_name(part)


def _fold_signs(syntax: Syntax, everything: list[Node], texts: list[str]) -> None:
    """Drop the signs that DuckDB folds into a number: in ORDER BY and GROUP BY, `-(-1)` is the position 1."""
    for node in everything:
        if nodes.whole_number(node) is not None:
            for index in syntax.span(node):
                if texts[index] == "-":
                    texts[index] = ""


def _operands(node: Node) -> list[Node]:
    if node.get("class") in _OPERATIONS:
        return [child for child in nodes.own_children(node) if child.get("class") not in (None, "TYPE")]
    if not node.get("is_operator"):
        return []
    operands, name = nodes.arguments(node), nodes.call_name(node)
    is_chain = name in _CHAINS and len(operands) == 2 and nodes.call_name(operands[0]) == name
    return operands[1:] if is_chain else operands

"""Parses a query with sqlglot as DuckDB reads it. Every call keeps its name and its arguments as they were written.

First DuckDB's own tree says which words are names and what each operator applies to. Names get quotes, operands get
parentheses, and signs that DuckDB folds into a number go: `interval + -(-1) * a` becomes `"interval" + ((1) * "a")`.
"""

import re
from collections.abc import Callable, Collection, Iterator
from typing import Any, ClassVar

from sqlglot import TokenType, exp
from sqlglot.dialects.duckdb import DuckDB
from sqlglot.errors import SqlglotError
from sqlglot.parsers.duckdb import DuckDBParser

from headrace.spark.sql.values import Refused
from headrace.sql import nodes
from headrace.sql.nodes import Node
from headrace.sql.quoting import fold, quote_name
from headrace.sql.syntax import Syntax, Unparsable, replaced
from headrace.sql.syntax import parse as duckdb_tree
from headrace.sql.vocabulary import BARE_FUNCTIONS

_NAMES: dict[type[exp.Expr], str] = {
    exp.Array: "a list",
    exp.Bracket: "a subscript",
    exp.ByteString: "an escape string",
    exp.Dot: "a field or a method call",
    exp.RegexpFullMatch: "a regular expression",
    exp.RegexpLike: "a regular expression",
    exp.Table: "a table",
    exp.Tuple: "a row value",
}
_OPERATIONS = ("BETWEEN", "CAST", "COLLATE", "COMPARISON", "CONJUNCTION", "OPERATOR", "SUBQUERY")
_CHAINS = ("+", "-", "*", "/", "||")
"""Both parsers group a run of one of these from the left. Parentheses would only nest it deeply."""


def _noting_text(method: Callable[..., exp.Expr | None]) -> Any:
    def parse(parser: DuckDBParser, *args: object, **kwargs: object) -> exp.Expr | None:
        first = parser._curr
        node = method(parser, *args, **kwargs)
        if node is not None and first:
            node.meta["written"] = parser.sql[first.start : parser._prev.end + 1]
            node.meta["line"] = first.line
        return node

    return parse


class Plus(exp.Unary):
    """A plus sign before a value. sqlglot drops it, but `ORDER BY +a` is not `ORDER BY a`."""


class _Parser(DuckDBParser):
    UNARY_PARSERS: ClassVar[dict[TokenType, Any]] = DuckDBParser.UNARY_PARSERS | {
        TokenType.PLUS: lambda parser: Plus(this=parser._parse_unary())
    }
    FUNCTIONS: ClassVar[dict[str, Any]] = {}
    FUNCTION_PARSERS: ClassVar[dict[str, Any]] = {
        name: DuckDBParser.FUNCTION_PARSERS[name] for name in ("CAST", "TRY_CAST", "EXTRACT", "SUBSTRING", "POSITION")
    }
    NO_PAREN_FUNCTION_PARSERS: ClassVar[dict[str, Any]] = {"CASE": DuckDBParser.NO_PAREN_FUNCTION_PARSERS["CASE"]}
    LAMBDAS: ClassVar[dict[TokenType, Any]] = {}

    _parse_types = _noting_text(DuckDBParser._parse_types)
    _parse_unary = _noting_text(DuckDBParser._parse_unary)


def parse(sql: str) -> exp.Expr:
    dialect = DuckDB()
    try:
        tokens = dialect.tokenize(sql)
        [tree] = filter(None, _Parser(dialect=dialect).parse(tokens, sql))
    except (SqlglotError, AttributeError, LookupError, TypeError, ValueError, AssertionError) as error:
        detail = (getattr(error, "errors", None) or [{}])[0]
        place = f"the syntax at '{detail['highlight']}'" if detail.get("highlight") else "this syntax"
        raise Refused(place, (detail.get("line") or 1) - 1) from error
    for token in tokens:
        if token.token_type == TokenType.NUMBER and sql[token.end + 1 : token.end + 2].isalpha():
            raise Refused("a number that runs into a word", token.line - 1)
    return tree


def unwrap(node: exp.Expr) -> exp.Expr:
    while isinstance(node, exp.Paren):
        node = node.this
    return node


def is_query(node: exp.Expr) -> bool:
    return isinstance(node, exp.Query | exp.Values)


def own_nodes(root: exp.Expr) -> Iterator[exp.Expr]:
    """The nodes of an expression. A subquery is one node: what is inside it belongs to another scope."""
    return root.dfs(prune=is_query)


def operands(node: exp.Expr, kind: type[exp.Expr]) -> list[exp.Expr]:
    """The parts of a chain of ANDs or ORs, in order, through parentheses."""
    found, pending = [], [node]
    while pending:
        part = pending.pop()
        if isinstance(inner := unwrap(part), kind):
            pending += [inner.expression, inner.this]
        else:
            found.append(part)
    return found


def only(node: exp.Expr, *known: str) -> None:
    """Refuses a node that has any part but the known ones, so that no clause is ever dropped."""
    for key, part in node.args.items():
        if part and key not in known:
            raise Refused(f"{key.strip('_').replace('_', ' ').upper()} in {described(node)}")


def described(node: exp.Expr) -> str:
    if isinstance(node, exp.Anonymous):
        return f"the function {fold(node.name)}"
    return _NAMES.get(type(node)) or re.sub(r"(?<=[a-z])(?=[A-Z])", " ", type(node).__name__).upper()


def is_call(node: exp.Expr, *names: str) -> bool:
    return isinstance(node, exp.Anonymous) and fold(node.name) in names


def position(node: exp.Expr) -> int | None:
    """The index of the output that a number in GROUP BY or ORDER BY stands for."""
    if isinstance(node, exp.PositionalColumn):
        node = node.this
    return int(node.name) - 1 if isinstance(node, exp.Literal) and node.is_int else None


def bare_name(node: exp.Expr) -> str | None:
    return fold(node.name) if isinstance(node, exp.Column) and not node.table and not node.is_star else None


def disambiguated(sql: str, columns: Collection[str]) -> str:
    """Return the same query, line for line. `columns` are the folded names of the columns of its tables."""
    syntax = Syntax(sql)
    try:
        tree = syntax.tree
        texts = [token.text for token in syntax.tokens]
        everything = list(nodes.walk(tree))
        _quote_names(syntax, everything, columns, texts)
        _fold_signs(syntax, everything, texts)
        for operand in (operand for node in everything for operand in _operands(node)):
            if len(span := syntax.span(operand)) > 1:
                texts[span[0]] = "(" + texts[span[0]]
                texts[span[-1]] += ")"
        result = replaced(syntax.sql, dict(zip(syntax.tokens, texts, strict=True)))
        if nodes.shape(duckdb_tree(result)) != nodes.shape(tree):
            raise Refused("this syntax")
    except Unparsable as error:
        raise Refused("this syntax") from error
    return result


def _quote_names(syntax: Syntax, everything: list[Node], columns: Collection[str], texts: list[str]) -> None:
    """Quote each name. A word such as `current_date` stays a call unless something has that name."""
    names = set(columns)
    for node in everything:
        names.update(map(fold, (node.get("alias", ""), *node.get("column_name_alias", ()), *node.get("aliases", ()))))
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

"""Parses a query so that every call keeps its name and its arguments as they were written."""

import re
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

from sqlglot import TokenType, exp
from sqlglot.dialects.duckdb import DuckDB
from sqlglot.errors import SqlglotError
from sqlglot.parsers.duckdb import DuckDBParser

from headrace.spark.sql.refusal import Refused
from headrace.sql.quoting import fold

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

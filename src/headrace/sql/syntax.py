"""Parses DuckDB SQL into a sqlglot tree whose nodes remember the text that they came from.

SQL is never generated from a tree: sqlglot keeps syntax, not always meaning. Whatever runs is cut from the user's text.
"""

from __future__ import annotations

import logging
import re
import sys
from bisect import bisect_left
from collections.abc import Callable, Iterator
from itertools import pairwise, zip_longest
from typing import Any, ClassVar

from sqlglot import TokenType, exp
from sqlglot.dialects.duckdb import DuckDB
from sqlglot.errors import ParseError, TokenError
from sqlglot.parsers.duckdb import DuckDBParser
from sqlglot.tokenizer_core import Token

from headrace.errors import Code, ProjectError
from headrace.sql.quoting import fold

MAX_NESTING = 200
MAX_CHAIN = 900
MAX_LENGTH = 4_000_000

# sqlglot spends about thirty Python frames on each level of parentheses.
sys.setrecursionlimit(max(sys.getrecursionlimit(), 50 * MAX_NESTING))

# It logs a warning for each statement that it does not know; those get a diagnostic here.
logging.getLogger("sqlglot").setLevel(logging.ERROR)

_DIALECT = DuckDB()
_OPENING = (TokenType.L_PAREN, TokenType.L_BRACKET, TokenType.L_BRACE, TokenType.CASE)
_CLOSING = (TokenType.R_PAREN, TokenType.R_BRACKET, TokenType.R_BRACE, TokenType.END)
_OPERATORS = {*DuckDBParser.TERM, *DuckDBParser.FACTOR, TokenType.DPIPE, TokenType.DCOLON, TokenType.NOT}
_NAMING = (exp.Column, exp.Table, exp.Alias, exp.TableAlias, exp.Join, exp.PropertyEQ, exp.ColumnDef)
_BETWEEN_CHAINS = {TokenType.COMMA, TokenType.AND, TokenType.OR, TokenType.WHEN, TokenType.SELECT}
_NAMES = {"alter", "drop", "force", "grant", "insert", "install", "map", "regexp", "revoke", "rlike", "rollback", "xor"}
"""Keywords to sqlglot, and in a query of DuckDB's just names."""


def _with_span(method: Callable[..., exp.Expr | None]) -> Any:
    def parse(parser: DuckDBParser, *args: object, **kwargs: object) -> exp.Expr | None:
        first = parser._curr
        node = method(parser, *args, **kwargs)
        if node is not None and first:
            node.meta["span"] = (first.start, parser._prev.end + 1)
        return node

    return parse


class _Tokenizer(DuckDB.Tokenizer):
    # Otherwise a text that starts with a column named `release` or `call` is read as a command and one string.
    COMMANDS: ClassVar[set[TokenType]] = set()
    KEYWORDS: ClassVar[dict[str, TokenType]] = {
        word: TokenType.VAR if kind in (TokenType.COMMAND, TokenType.APPLY) else kind
        for word, kind in DuckDB.Tokenizer.KEYWORDS.items()
    }


class _Parser(DuckDBParser):
    # Without these two, sqlglot rewrites calls into its own forms, and reads the JSON arrow in a call as a lambda.
    FUNCTIONS: ClassVar[dict[str, Any]] = {}
    LAMBDAS: ClassVar[dict[TokenType, Any]] = {TokenType.FARROW: DuckDBParser.LAMBDAS[TokenType.FARROW]}
    # Those that are left out look their function up in FUNCTIONS.
    FUNCTION_PARSERS: ClassVar[dict[str, Any]] = {
        name: parser for name, parser in DuckDBParser.FUNCTION_PARSERS.items() if not re.match("ARG|M.._BY", name)
    }

    _parse_bitwise = _with_span(DuckDBParser._parse_bitwise)
    _parse_equality = _with_span(DuckDBParser._parse_equality)
    _parse_disjunction = _with_span(DuckDBParser._parse_disjunction)
    _parse_select = _with_span(DuckDBParser._parse_select)

    def _parse_field(self, *args: Any, **kwargs: Any) -> exp.Expr | None:
        """Before a method, as in `(a + b).abs()`, sqlglot takes every column for part of the function's name.

        In parentheses it does not see the method. After a plain name it may: `Expression` knows that form.
        """
        dot = self._index - 1
        while dot > 1 and self._tokens[dot].token_type == self._tokens[dot - 2].token_type == TokenType.DOT:
            dot -= 2
        has_operand = (
            dot > 0 and self._tokens[dot].token_type == TokenType.DOT and self._tokens[dot - 1].token_type in _CLOSING
        )
        field = super()._parse_field(*args, **kwargs)
        return exp.Paren(this=field) if has_operand and isinstance(field, exp.Func | exp.Window) else field


class Unparsable(Exception):
    def __init__(self, problem: str, line: int = 1) -> None:
        super().__init__(problem)
        self.lines_down = line - 1


class Syntax:
    """One text and its tokens. Raises Unparsable, or ProjectError past a stated limit."""

    def __init__(self, sql: str) -> None:
        if len(sql) > MAX_LENGTH:
            raise _over_limit(f"is longer than {MAX_LENGTH:,} characters")
        self.sql = sql
        self._statement: exp.Expr | None = None
        try:
            self.tokens: list[Token] = _Tokenizer(_DIALECT).tokenize(sql)
        except TokenError as error:
            raise Unparsable("a quote or a comment is never closed") from error
        self._starts = [token.start for token in self.tokens]
        for token, following in zip_longest(self.tokens, self.tokens[1:]):
            token.comments = []
            is_applied = following and following.token_type in (TokenType.L_PAREN, TokenType.L_BRACE)
            if sql[token.start : token.end + 1].lower() in _NAMES and not is_applied:
                token.token_type, token.text = TokenType.IDENTIFIER, sql[token.start : token.end + 1]
        _check_limits(self.tokens)

    def statement(self) -> exp.Expr:
        """The text as one statement, with or without a closing `;`."""
        if self._statement is None:
            self._statement = self._parse(self._without_closing(), DuckDBParser._parse_statement)
        return self._statement

    def expression(self) -> exp.Expr:
        """The text as one expression with no alias."""
        return self._parse(self.tokens, _Parser._parse_disjunction)

    def select_item(self) -> exp.Expr:
        return self._parse(self.tokens, DuckDBParser._parse_expression)

    def body(self) -> str:
        """The text up to its last token, so that it can stand in parentheses. Lines keep their numbers."""
        tokens = self._without_closing()
        return self.sql[: tokens[-1].end + 1] if tokens else ""

    def _without_closing(self) -> list[Token]:
        tokens = list(self.tokens)
        while tokens and tokens[-1].token_type == TokenType.SEMICOLON:
            tokens.pop()
        return tokens

    def _parse(self, tokens: list[Token], method: Callable[[Any], exp.Expr | None]) -> exp.Expr:
        if not tokens:
            raise Unparsable("it is empty")
        for token in tokens:
            if token.token_type == TokenType.SEMICOLON:
                raise Unparsable("it holds a ';'", token.line)
        try:
            [tree] = _Parser(dialect=_DIALECT)._parse(method, tokens, self.sql)
        except ParseError as error:
            if "recursion depth" in str(error):
                raise _over_limit(f"nests deeper than {MAX_NESTING} levels") from None
            detail = error.errors[0] if error.errors else {}
            raise Unparsable(f"it goes wrong at '{detail.get('highlight', '')}'", detail.get("line", 1)) from error
        except RecursionError:
            raise _over_limit(f"nests deeper than {MAX_NESTING} levels") from None
        except (AttributeError, LookupError, TypeError, ValueError, AssertionError) as error:
            raise Unparsable("it is malformed") from error
        if tree is None:
            raise Unparsable("it is empty")
        if len(tokens) > MAX_CHAIN and _depth(tree) > MAX_CHAIN:
            raise _over_limit(f"chains more than {MAX_CHAIN} operators")
        return tree

    def tokens_between(self, start: int, end: int) -> list[Token]:
        return self.tokens[bisect_left(self._starts, start) : bisect_left(self._starts, end)]

    def cut(self, start: int, end: int) -> str:
        """The text in a span on one line, without comments."""
        parts, position = [], start
        for token in self.tokens_between(start, end):
            parts += [" " * (token.start > position), self.sql[token.start : token.end + 1]]
            position = token.end + 1
        return "".join(parts) + " " * (position < end)

    def text(self, node: exp.Expr) -> str | None:
        found = span(node)
        return self.cut(*found) if found else None

    def lines_down(self, node: exp.Expr) -> int:
        """How many lines below the text's first one `node` starts."""
        found = span(node)
        return self.tokens[bisect_left(self._starts, found[0])].line - 1 if found else 0

    def words(self) -> set[str]:
        """Every token, and every word inside a quoted one."""
        texts = {fold(token.text) for token in self.tokens}
        return texts.union(*(re.findall(r"\w+", text) for text in texts))

    def keywords(self) -> set[str]:
        """Every token that is not in quotes."""
        quoted = (TokenType.STRING, TokenType.IDENTIFIER)
        return {fold(token.text) for token in self.tokens if token.token_type not in quoted}

    def calls(self) -> set[str]:
        """Each word before an opening parenthesis, and each pair of words, such as `distinct on`."""
        found = set()
        for token, following in pairwise(self.tokens):
            if token.token_type != TokenType.STRING:
                found.add(fold(f"{token.text} {following.text}"))
                if following.token_type == TokenType.L_PAREN or " " in token.text:
                    found.add(fold(token.text))
        return found

    @property
    def has_collation(self) -> bool:
        return any(token.token_type == TokenType.COLLATE for token in self.tokens)

    def unexplained_words(self, tree: exp.Expr) -> set[str]:
        """Words with no plain role in `tree`. If sqlglot misread one, it is a column all the same."""
        named = {node.meta.get("start") for node in tree.find_all(exp.Identifier) if _has_role(node)}
        start, end = span(tree) or (0, len(self.sql))
        tokens = self.tokens_between(start, end)
        applied = (TokenType.L_PAREN, TokenType.STRING)
        return {
            fold(token.text)
            for token, following in zip(tokens, [*tokens[1:], None], strict=True)
            if token.start not in named
            and token.token_type not in (TokenType.STRING, TokenType.NUMBER)
            and not (following and following.token_type in applied)
        }


def _has_role(name: exp.Identifier) -> bool:
    function = name.find_ancestor(exp.Lambda)
    is_variable = function is not None and any(variable.name == name.name for variable in function.expressions)
    return is_variable or isinstance(name.parent, _NAMING)


def span(node: exp.Expr) -> tuple[int, int] | None:
    if "span" not in node.meta and isinstance(node, exp.Literal) and node.is_string and "start" in node.meta:
        # sqlglot reads a bare argument of a call by a short cut, which notes only its token.
        return node.meta["start"], node.meta["end"] + 1
    found: tuple[int, int] | None = node.meta.get("span")
    return found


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


def _check_limits(tokens: list[Token]) -> None:
    """Refuses before the slow parse what is plainly past a limit. `_depth` decides on shorter chains."""
    operators = [0]
    for token in tokens:
        kind = token.token_type
        if kind in _OPENING:
            operators.append(0)
        elif kind in _CLOSING and len(operators) > 1:
            operators.pop()
        elif kind in _BETWEEN_CHAINS:
            operators[-1] = 0
        elif kind in _OPERATORS:
            operators[-1] += 1
        if len(operators) > MAX_NESTING + 1:
            raise _over_limit(f"nests deeper than {MAX_NESTING} levels")
        if operators[-1] > 20 * MAX_CHAIN:
            raise _over_limit(f"chains more than {MAX_CHAIN} operators")


def _depth(tree: exp.Expr) -> int:
    """DuckDB takes a run of ANDs, ORs or unions as one level, however long."""
    deepest, pending = 0, [(tree, 1)]
    while pending:
        node, depth = pending.pop()
        deepest = max(deepest, depth)
        is_flat = isinstance(node, exp.Connector | exp.Union)
        pending += (
            (child, depth + (not is_flat or type(child) is not type(node))) for child in node.iter_expressions()
        )
    return deepest


def _over_limit(problem: str) -> ProjectError:
    hint = "Flatten or split it. A long list of values can be a source of its own, to join with."
    return ProjectError(Code.OVER_LIMIT, f"This SQL {problem}, which is Headrace's limit.", hint)
